"""Read the layers that a sentence-transformers checkpoint puts after its network."""

from __future__ import annotations

import json
from pathlib import PurePosixPath
from typing import Any

import torch
from torch import nn

from convkit.hub.models.pooling import POOLINGS, Normalize, SentenceHead
from convkit.hub.repository import Repository, read_settings
from convkit.system.errors import ConvkitError
from convkit.system.limits import read_whole

_FLAGS = ("cls_token", "max_tokens", "mean_tokens", "mean_sqrt_len_tokens", "weightedmean_tokens", "lasttoken")
"""Older configs have `pooling_mode_<flag>` for each of `POOLINGS`."""
_USUAL = {"module_input_name": "sentence_embedding", "module_output_name": "sentence_embedding", "use_residual": False}


def read_head(repository: Repository) -> SentenceHead | None:
    """What `modules.json` lists after the network, if anything. It reads files, and may download them."""
    listing = repository.file("modules.json")
    modules = json.loads(read_whole(listing)) if listing else []
    kinds, stages = [_kind(module) for module in modules], modules[1:]
    if not stages:
        return None
    if kinds[:2] != ["Transformer", "Pooling"] or {*kinds[2:]} - {"Dense", "LayerNorm", "Normalize"}:
        raise _refusal(repository, f"the modules {', '.join(kinds)}")
    settings = _settings(repository, stages[0])
    flagged = [mode for mode, flag in zip(POOLINGS, _FLAGS, strict=True) if settings.get(f"pooling_mode_{flag}")]
    modes = settings.get("pooling_mode") or flagged or "mean"
    modes = [modes] if isinstance(modes, str) else modes
    if unknown := [mode for mode in modes if mode not in POOLINGS]:
        raise _refusal(repository, f"the pooling {unknown[0]!r}")
    if not settings.get("include_prompt", True):
        raise _refusal(repository, "a pooling that skips the prompt, whose length a file cannot know")
    overall = repository.file("config_sentence_transformers.json")
    width = read_settings(overall).get("truncate_dim") if overall else None
    return SentenceHead(modes, [_layer(repository, stage) for stage in stages[1:]], width)


def _layer(repository: Repository, stage: dict[str, Any]) -> nn.Module:
    kind, settings = _kind(stage), _settings(repository, stage)
    if odd := [f"{key}={settings[key]!r}" for key, usual in _USUAL.items() if settings.get(key) not in (None, usual)]:
        raise _refusal(repository, f"a {kind} with {odd[0]}")
    if kind == "Normalize":
        return Normalize()
    layer = nn.Sequential()
    if kind == "LayerNorm":
        layer.norm = nn.LayerNorm(settings["dimension"], device="meta")
    else:
        sizes = settings["in_features"], settings["out_features"]
        layer.linear = nn.Linear(*sizes, bias=settings.get("bias", True), device="meta")
        name = settings.get("activation_function", "torch.nn.Tanh")
        curve = getattr(nn, name.rpartition(".")[2], None)
        if not (name.startswith("torch.nn.") and isinstance(curve, type) and issubclass(curve, nn.Module)):
            raise _refusal(repository, f"the activation {name}")
        layer.activation = curve()
    layer.load_state_dict(repository.state(_folder(stage)), assign=True)
    return layer.to(torch.float32)


def _kind(stage: dict[str, Any]) -> str:
    name: str = stage["type"]
    return name.rpartition(".")[2] if name.startswith("sentence_transformers.") else name


def _folder(stage: dict[str, Any]) -> str:
    path = PurePosixPath(stage["path"])
    if path.is_absolute() or ".." in path.parts:
        raise ValueError(f"modules.json names {path}, which is outside the model's folder.")
    return f"{path}/"


def _settings(repository: Repository, stage: dict[str, Any]) -> dict[str, Any]:
    path = repository.file(f"{_folder(stage)}config.json")
    if path is None and _kind(stage) != "Normalize":
        raise FileNotFoundError(f"it lacks {_folder(stage)}config.json, which modules.json calls for.")
    return read_settings(path) if path else {}


def _refusal(repository: Repository, what: str) -> ConvkitError:
    return ConvkitError(
        f"Cannot load {repository.location}: its embedding is made with {what}, and convkit cannot convert that. "
        'Pass task="AutoModel" for the network alone.'
    )
