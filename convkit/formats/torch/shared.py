"""`numpy()` and `from_numpy` share memory. In a trace the tensor has none, so writes to the array are passed on."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from convkit.formats.torch import compat
from convkit.formats.torch.dynamic.series import Unconvertible


@dataclass
class _Pair:
    tensor: torch.Tensor
    array: np.ndarray
    agreed: np.ndarray
    """The array's elements when the tensor last had them too."""
    version: int
    """The tensor's at that time."""
    is_from_tensor: bool


@dataclass
class SharedArrays:
    """Those that the model has been given in one trace."""

    doubt: Callable[[], None]
    """Asks for real runs, to show whether an array is read that has missed a write to its tensor."""
    pairs: list[_Pair] = field(default_factory=list)

    def array_of(self, tensor: torch.Tensor, array: np.ndarray) -> np.ndarray:
        self.pairs.append(_Pair(tensor, array, array.copy(), compat.version(tensor), True))
        return array

    def tensor_of(self, make: Callable[..., Any], array: Any, *args: Any, **kwargs: Any) -> Any:
        """`make` is `from_numpy` or `as_tensor`."""
        if not isinstance(array, np.ndarray) or array.dtype == object:
            return make(array, *args, **kwargs)
        agreed = array.copy()
        tensor = make(agreed.copy(), *args, **kwargs)
        if str(tensor.dtype) == f"torch.{array.dtype}":
            self.pairs.append(_Pair(tensor, array, agreed, compat.version(tensor), False))
        return tensor

    def before_reading(self, values: Any) -> None:
        """Give the tensors among `values` what has been written to their arrays."""
        leaves = compat.pytree.tree_leaves(values) if self.pairs else ()
        read = {compat.storage(x) for x in leaves if isinstance(x, torch.Tensor)}
        for pair in self.pairs:
            if compat.storage(pair.tensor) in read and pair.array.tobytes() != pair.agreed.tobytes():
                is_written = torch.tensor(pair.array != pair.agreed)
                pair.agreed = pair.array.copy()
                pair.tensor.copy_(torch.where(is_written, torch.tensor(pair.agreed), pair.tensor))
                pair.version = compat.version(pair.tensor)

    def require_current(self) -> None:
        """The other way round is not possible, since the tensor has no elements yet."""
        for pair in (pair for pair in self.pairs if pair.version != compat.version(pair.tensor)):
            if pair.is_from_tensor:
                raise Unconvertible(
                    "a tensor is changed in place after numpy(), whose array shares its memory",
                    rewrite="give NumPy a tensor of its own, as in x.clone().numpy()",
                )
            pair.version = compat.version(pair.tensor)
            self.doubt()

    def finish(self) -> None:
        """The model may return any of the tensors."""
        self.before_reading([pair.tensor for pair in self.pairs])
        self.require_current()
