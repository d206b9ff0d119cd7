"""What a target supports."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from convkit.system.errors import ConvkitError


@dataclass(frozen=True)
class Profile:
    """The ONNX that a runtime or a device takes. None allows any.

    `dtypes` and `max_rank` hold for the values that are computed, and not for stored shapes and axes.
    """

    ops: Collection[str] | None = None
    dtypes: Collection[str] | None = None
    max_rank: int | None = None
    dynamic: bool = True
    """Whether an axis may have a size that is not fixed."""
    name: str = "the profile"

    def __post_init__(self) -> None:
        for name in ("ops", "dtypes"):
            if isinstance(given := getattr(self, name), str) or not isinstance(given, (Iterable, type(None))):
                raise ConvkitError('A profile takes lists, as in Profile(ops=["Add", "Mul"], dtypes=["float32"]).')
        if self.max_rank is not None and (not isinstance(self.max_rank, Integral) or self.max_rank < 0):
            raise ConvkitError(f"A profile's max_rank is a number of axes, not {self.max_rank!r}.")
        if self.ops is not None:
            ops = {str(op).replace("::", ".").removeprefix("ai.onnx.").removeprefix("onnx.") for op in self.ops}
            object.__setattr__(
                self, "ops", tuple(sorted(f"ai.onnx.{op}" if op.startswith("ml.") else op for op in ops))
            )
        if self.dtypes is not None:
            object.__setattr__(self, "dtypes", tuple(sorted({_dtype_name(dtype) for dtype in self.dtypes})))


def _dtype_name(dtype: Any) -> str:
    name = str(dtype).removeprefix("torch.")
    try:
        return name if name.startswith(("bfloat16", "float8")) else np.dtype(dtype if name == str(dtype) else name).name
    except TypeError as error:
        raise ConvkitError(f"A profile's dtypes are NumPy's, such as float32: {error}") from error
