"""The padding of a sliding window, which convolutions and pools share."""

from __future__ import annotations

from collections.abc import Sequence

from convkit.ir.graph import Dim
from convkit.system.errors import Unsupported


def window_padding(
    sizes: Sequence[Dim], kernel: Sequence[Dim], strides: Sequence[int], paddings: Sequence[int], algorithm: str
) -> tuple[list[int], list[int]] | None:
    """The padding before and after each spatial axis; None if it depends on a size that is not fixed.

    Paddle lists one number an axis, or before and after axis by axis: top, bottom, left, right.
    """
    count = len(strides)
    if algorithm == "VALID":
        return [0] * count, [0] * count
    if algorithm == "EXPLICIT" and len(paddings) in (count, 2 * count):
        every = len(paddings) // count
        return list(paddings[::every]), list(paddings[every - 1 :: every])
    if algorithm != "SAME":
        raise Unsupported(f"padding {algorithm} {list(paddings)} does not fit {count} spatial axes")
    totals = []
    for size, width, stride in zip(sizes, kernel, strides, strict=True):
        if not isinstance(width, int) or (not isinstance(size, int) and stride > 1 and width > 1):
            return None
        last = (size - 1) % stride + 1 if isinstance(size, int) else 1  # what the last window has of the input
        totals.append(max(width - last, 0))
    return [total // 2 for total in totals], [total - total // 2 for total in totals]


def covers(kernel: Sequence[Dim], strides: Sequence[int]) -> bool:
    """Whether the windows leave no gaps. Only then is onnxruntime's `auto_pad` right."""
    return all(isinstance(width, int) and width >= stride for width, stride in zip(kernel, strides, strict=True))
