"""What is known about branches in the libraries that models are written with."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from types import FrameType
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from convkit.ir.origin import Origin

_IS_EXPORTING = torch.compiler.is_exporting


def only_picks_a_kernel(frame: FrameType) -> bool:
    """Whether a branch on a size chooses between two ways to the same result, so that one way serves all sizes.

    transformers' attention has shortcuts for a single query. They differ from the long way only if
    attention is causal with no mask, and there are more keys than queries. Its KV cache has one
    for the length of an empty past. diffusers makes large images contiguous before it enlarges them, and
    a UNet's way for odd sizes serves even ones too.
    """
    if frame.f_globals.get("__name__", "").startswith("diffusers."):
        return _in_diffusers(frame.f_code.co_qualname, frame.f_locals)
    if frame.f_globals.get("__name__") == "transformers.cache_utils":
        return frame.f_code.co_qualname == "DynamicLayer.get_seq_length"
    if frame.f_globals.get("__name__") != "transformers.integrations.sdpa_attention":
        return False
    names = dict(frame.f_locals)
    if frame.f_code.co_name != "sdpa_attention_forward" or not {"query", "key", "attention_mask"} <= names.keys():
        return False
    causal = getattr(names.get("module"), "is_causal", True) if names.get("is_causal") is None else names["is_causal"]
    if names["attention_mask"] is not None or causal is False:
        return True
    return statically_known_true(names["query"].shape[2] == names["key"].shape[2])


def _in_diffusers(function: str, names: Mapping[str, Any]) -> bool:
    if function == "UNet2DConditionModel.forward" and "dim" in names and "emb" not in names:
        return bool(getattr(names["dim"], "node", None) and names["dim"].node.hint % names["default_overall_up_factor"])
    return function in ("Upsample2D.forward", "ResnetBlock2D.forward")


def is_exporting() -> bool:
    """In place of `torch.compiler.is_exporting`. transformers would unroll a triangular solve, which has a rule."""
    asker = sys._getframe(3)
    return asker.f_code.co_name != "torch_chunk_gated_delta_rule" and _IS_EXPORTING()


def is_a_shortcut(origin: Origin) -> bool:
    """Whether what a branch assigns only spares work. transformers keeps the rotary table of its longest input."""
    return origin.file.endswith(os.path.join("transformers", "modeling_rope_utils.py"))
