"""Load a Hugging Face model from its name, its folder or the live object."""

from __future__ import annotations

import inspect
from typing import Any

import torch
import transformers

from convkit.core.errors import ConvkitError, first_line
from convkit.core.progress import stage
from convkit.core.source import Request
from convkit.formats.torch.snapshot import snapshot
from convkit.formats.torch.source import ModuleSource
from convkit.hub import catalogue


def load_pretrained(request: Request) -> ModuleSource:
    """The model with the head that its config names, on example inputs made from that config."""
    entry = catalogue.find(request.what) if isinstance(request.what, str) else None
    if request.path is None:
        model, name = snapshot(request.what), type(request.what).__name__
    else:
        folder = request.path.parent if request.path.is_file() else request.path
        name = folder.resolve().name if folder.is_dir() else request.what
        model = _download(str(folder) if folder.is_dir() else name, request.trust)
    inputs, axes = _example(model, entry.inputs if entry else None)
    if request.inputs is not None:
        inputs, axes = request.inputs, None
    if "use_cache" in inspect.signature(model.forward).parameters and isinstance(inputs, dict):
        inputs = {"use_cache": False} | inputs
    dynamic = axes if request.dynamic_shapes is None else request.dynamic_shapes
    source = ModuleSource(model, inputs, request.other_inputs, dynamic, name=name, share=True)
    if entry:
        source.default_opset, source.external_data = entry.opset, entry.external_data
    return source


def _download(name: str, trust: bool) -> Any:
    try:
        with stage(f"Loading {name}"):
            config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=trust)
            head = getattr(transformers, (config.architectures or ["AutoModel"])[0], transformers.AutoModel)
            return head.from_pretrained(name, dtype=torch.float32, trust_remote_code=trust).eval()
    except (OSError, ValueError) as error:
        raise ConvkitError(f"Cannot load {name}: {first_line(error)}") from error


def _example(model: Any, names: list[str] | None) -> tuple[Any, Any]:
    config, random = model.config, torch.Generator().manual_seed(0)
    if model.main_input_name == "pixel_values":
        side = getattr(config, "image_size", 224)
        pixels = torch.randn(2, getattr(config, "num_channels", 3), side, side, generator=random)
        return {"pixel_values": pixels}, {"pixel_values": {0: "batch"}}
    ids = torch.randint(3, config.vocab_size, (2, 16), generator=random)
    made = {"input_ids": ids, "attention_mask": torch.ones_like(ids), "token_type_ids": torch.zeros_like(ids)}
    inputs = {name: made[name] for name in names or ("input_ids", "attention_mask")}
    return inputs, {name: {0: "batch", 1: "sequence"} for name in inputs}
