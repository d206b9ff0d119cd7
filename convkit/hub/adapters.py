"""PEFT adapters: put one on its base model, and fold it into the weights."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from convkit.hub import checkpoint
from convkit.hub.checkpoint import Loaded
from convkit.hub.repository import Repository, is_processor, read_settings
from convkit.hub.tasks import Task
from convkit.system.errors import ConvkitError, require

CONFIG = "adapter_config.json"
_HEADS = {
    "CAUSAL_LM": "AutoModelForCausalLM",
    "SEQ_2_SEQ_LM": "AutoModelForSeq2SeqLM",
    "SEQ_CLS": "AutoModelForSequenceClassification",
    "TOKEN_CLS": "AutoModelForTokenClassification",
    "QUESTION_ANS": "AutoModelForQuestionAnswering",
    "FEATURE_EXTRACTION": "AutoModel",
}
_CLASSIFIERS = (".classifier.weight", ".classifier.out_proj.weight", ".score.weight")


def from_repository(adapter: Repository, task: Task) -> tuple[Loaded, Repository]:
    """The base model with the adapter on it, and where the processors are: the adapter's own, if it brings any."""
    peft, path = require("peft", "peft"), adapter.file(CONFIG)
    assert path is not None
    settings = read_settings(path)
    if not isinstance(name := settings.get("base_model_name_or_path"), str) or not name:
        raise ConvkitError(f"{adapter.location} is an adapter that names no base model. Pass the live PEFT model.")
    with checkpoint.explained(adapter):
        state = adapter.state("adapter_")
    try:
        base = Repository.open(name, trust=adapter.trust, revision=settings.get("revision"))
    except ConvkitError as error:
        raise ConvkitError(f"{adapter.location} is an adapter, whose base model is missing. {error}") from error
    if not task.head:
        declared = (settings.get("auto_mapping") or {}).get("base_model_class", "")
        task = replace(task, head=_HEADS.get(str(settings.get("task_type")), ""), declared=declared)
    labels = next((len(weight) for key, weight in state.items() if key.endswith(_CLASSIFIERS)), None)
    loaded = checkpoint.from_repository(base, task, labels=labels)
    with checkpoint.loading(adapter):
        _fit_vocabulary(loaded.model, state)
        tuned = peft.PeftModel.from_pretrained(
            loaded.model, path.parent, strict_adapter_check="error", torch_device="cpu"
        )
    return unwrapped(replace(loaded, model=tuned.eval())), adapter if any(
        map(is_processor, adapter.companions())
    ) else base


def _fit_vocabulary(model: Any, state: Mapping[str, torch.Tensor]) -> None:
    """An adapter that was trained with added tokens holds the whole, longer table."""
    if model.main_input_name != "input_ids":
        return
    table = model.get_input_embeddings()
    places = [f".{name}.weight" for name, part in model.named_modules(remove_duplicate=False) if part is table]
    for key, weight in state.items():
        if key.replace(".base_layer", "").endswith(tuple(places)) and len(weight) != table.num_embeddings:
            model.resize_token_embeddings(len(weight), mean_resizing=False)
            return


def unwrapped(loaded: Loaded) -> Loaded:
    """The transformers model in a PEFT model, with each adapter folded in that can be. Any other model as it is."""
    peft, model, wrapper = sys.modules.get("peft"), loaded.model, None
    if peft is None:
        return loaded
    if isinstance(model, peft.PeftModel):
        config = model.active_peft_config
        if config.is_prompt_learning or getattr(config, "alora_invocation_tokens", None):
            wrapper = model  # its own forward does part of the work
        model = model.get_base_model()
    for layer in list(model.modules()):
        if isinstance(layer, peft.tuners.tuners_utils.BaseTunerLayer) and not (layer.merged or layer.disable_adapters):
            _merge(layer)
    return replace(loaded, model=model, wrapper=wrapper)


def _merge(layer: Any) -> None:
    """The layer gets weights of its own first, since they may be tied to another layer's, or be the user's."""
    inner = layer.get_base_layer()
    before = dict(inner.named_parameters(recurse=False))
    if (
        type(inner).__name__ not in ("Linear", "Conv1D", "Conv1d", "Conv2d", "Embedding")
        or inner is not layer.base_layer
    ):
        return
    for name, weight in before.items():
        setattr(inner, name, nn.Parameter(weight.detach().clone(), requires_grad=False))
    try:
        layer.merge()
    except (NotImplementedError, ValueError, RuntimeError):  # this kind of adapter stays as layers of its own
        layer.merged_adapters.clear()
        for name, weight in before.items():
            setattr(inner, name, weight)
