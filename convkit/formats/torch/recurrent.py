"""Keep a recurrent layer's time axis dynamic while it is captured."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch

from convkit.formats.torch.compat import is_fake, is_recording, wrapped_kernels

LAYERS = [getattr(torch.ops.aten, name).input for name in ("lstm", "gru", "rnn_tanh", "rnn_relu")]


def without_unrolling() -> AbstractContextManager[None]:
    """torch finds such a layer's shapes by running it step by step, which fixes the number of steps."""
    return wrapped_kernels(LAYERS, _shapes)


def _shapes(unrolled: Any, x: torch.Tensor, state: Any, *rest: Any) -> Sequence[torch.Tensor]:
    if not is_fake(x) or is_recording():
        return unrolled(x, state, *rest)
    *_, bidirectional, batch_first = rest
    states = [state] if isinstance(state, torch.Tensor) else state
    first, second = x.shape[:2]
    width = states[0].shape[-1] * (1 + bidirectional)
    # The real result is laid out with time first, which decides what a later view may do.
    y = x.new_empty(second, first, width).transpose(0, 1) if batch_first else x.new_empty(first, second, width)
    return (y, *(x.new_empty(item.shape) for item in states))
