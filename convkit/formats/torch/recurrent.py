"""Keep a recurrent layer's time axis dynamic while it is captured."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch._C import DispatchKey
from torch._decomp import decomposition_table
from torch._subclasses.fake_tensor import is_fake

_OPS = [getattr(torch.ops.aten, name).input for name in ("lstm", "gru", "rnn_tanh", "rnn_relu")]
_KEYS = (DispatchKey.CompositeImplicitAutograd, DispatchKey.Autograd)


@contextmanager
def without_unrolling() -> Iterator[None]:
    """torch finds such a layer's shapes by running it step by step, which fixes the number of steps."""
    saved = {op: dict(op.py_kernels) for op in _OPS}
    recipes = {op: decomposition_table[op] for op in _OPS}
    try:
        decomposition_table.update({op: partial(_shapes, recipe) for op, recipe in recipes.items()})
        for op, kernels in saved.items():
            op.py_kernels.update({key: partial(_shapes, kernels[key]) for key in _KEYS if key in kernels})
            op._dispatch_cache.clear()
        yield
    finally:
        decomposition_table.update(recipes)
        for op, kernels in saved.items():
            op.py_kernels.clear()
            op.py_kernels.update(kernels)
            op._dispatch_cache.clear()


def _shapes(unrolled: Any, x: torch.Tensor, state: Any, *rest: Any) -> Sequence[torch.Tensor]:
    if not is_fake(x):
        return unrolled(x, state, *rest)
    *_, bidirectional, batch_first = rest
    states = [state] if isinstance(state, torch.Tensor) else state
    first, second = x.shape[:2]
    width = states[0].shape[-1] * (1 + bidirectional)
    # The real result is laid out with time first, which decides what a later view may do.
    y = x.new_empty(second, first, width).transpose(0, 1) if batch_first else x.new_empty(first, second, width)
    return (y, *(x.new_empty(item.shape) for item in states))
