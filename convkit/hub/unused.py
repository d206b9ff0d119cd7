"""A checkpoint's tensors that the model did not take. Each belongs to a head that is left out, or is an error."""

from __future__ import annotations

import copy
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import torch
import transformers

from convkit.system.errors import listed

_DERIVED = re.compile(
    r"(^|\.)(position_ids|token_type_ids|masked_bias|(attn|attention)\.bias|causal_mask|attn_mask|inv_freq|version"
    r"|num_batches_tracked|relative_position_index|_float_tensor|embed_positions(\.weights)?)$"
)
"""Constants that older transformers stored, and that the model now computes."""


def require_used(model: Any, unused: Iterable[str], *, any_head: bool) -> None:
    """Raise unless all of `unused` is another of transformers' heads; with `any_head`, anybody's head."""
    prefix, buffers = f"{model.base_model_prefix}.", dict(model.named_buffers(remove_duplicate=False))
    computed = {name.removeprefix(prefix) for name in buffers}
    left = sorted(key for key in unused if not _DERIVED.search(key) and key.removeprefix(prefix) not in computed)
    body = (prefix, *(f"{name}." for name, _ in model.base_model.named_children()))
    left = [key for key in left if key.startswith(body) or not any_head]
    for sibling in _siblings(model) if left else ():
        names = {name.removeprefix(prefix) for name in sibling.state_dict()}
        if not (left := [key for key in left if key.removeprefix(prefix) not in names]):
            break
    if not left:
        return
    if getattr(model.config, "quantization_config", None):
        advice = "The checkpoint is quantized in a way that transformers does not read. Use its float weights."
    elif any(key.startswith(body) for key in left):
        advice = "Without them it is another model. Build it with its own code, and pass the module."
    else:
        advice = "Build it with its own code and pass the module, or pass a task to leave that head out."
    raise ValueError(f"{type(model).__name__} has no place for its weights {listed(left, 4)}. {advice}")


def _siblings(model: Any) -> Iterator[Any]:
    """The same config under each other head, without memory. The one for pretraining holds the most."""
    kinds = [
        kind
        for kind in vars(sys.modules[type(model).__module__]).values()
        if isinstance(kind, type) and issubclass(kind, transformers.PreTrainedModel)
        if getattr(kind, "config_class", None) is type(model.config) and kind is not type(model)
    ]
    for kind in sorted(kinds, key=lambda kind: "PreTraining" not in kind.__name__):
        sibling = None
        with suppress(Exception), torch.device("meta"):  # a head may need settings that this config lacks
            sibling = kind(copy.deepcopy(model.config))
        if sibling is not None:
            yield sibling
