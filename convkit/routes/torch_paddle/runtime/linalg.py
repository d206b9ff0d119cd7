"""Norms from `torch.linalg`."""

from typing import Any

import paddle

from convkit.routes.torch_paddle.runtime.base import cast, op
from convkit.routes.torch_paddle.runtime.reductions import norm

SERVES = ("torch.linalg",)
PREFIX = "linalg_"


@op
def vector_norm(input: Any, ord: Any = 2, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
    return norm(input, ord, dim, keepdim, dtype=dtype)


@op
def linalg_norm(input: Any, ord: Any = None, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
    """Over two axes, `ord` names a matrix norm."""
    axes = list(range(input.ndim)) if dim is None else list(dim) if isinstance(dim, (tuple, list)) else [dim]
    if ord is None or len(axes) == 1:
        return norm(input, ord, dim, keepdim, dtype=dtype)
    return paddle.linalg.matrix_norm(cast(input, dtype), ord, axes, keepdim)
