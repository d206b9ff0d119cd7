"""One measurement of a benchmark."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Timing:
    """One variant at one shape. A size is None where the model has no such dynamic axis."""

    variant: str
    batch: int | None
    length: int | None
    milliseconds: float
    """The median of the runs."""
    fastest: float
    slowest: float
