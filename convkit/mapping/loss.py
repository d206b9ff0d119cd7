"""What `verify` must know about a target that was made less exact on purpose."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from convkit.ir.graph import Tensors
from convkit.mapping.draft import Mapping
from convkit.mapping.source import Case

IN_FP16, IN_INT8, IN_STATIC_INT8, IN_INT4 = 0.01, 0.1, 0.2, 0.35
"""The error that each kind of quantization is allowed."""


@dataclass(frozen=True)
class Loss:
    """How much error is as intended, and how to find where more of it comes from."""

    allowed: float
    """The relative error of an output beyond which the model counts as broken."""
    damage: Callable[[Sequence[str], Tensors], dict[str, float]]
    """For each of some changed layers, the relative error of the answer when it alone is changed."""
    overflows: Callable[[Tensors], dict[str, float]]
    """The layers that hold more than their type can on these inputs, each with its largest value."""
    is_float: bool
    """Whether the layers compute in a shorter float, and not with integers."""
    min_agreement: float | None = None
    calibration: Sequence[Case] = ()
    """If the target has fixed ranges, some of the examples that gave them."""
    unrounded: Sequence[Mapping] = ()
    """The changed layers as they were, since the room for their rounding would hide a wrong rule."""
