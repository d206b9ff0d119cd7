"""The options of a comparison, which its parity keeps."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from convkit.comparison.difference import Tolerance
from convkit.mapping.options import Options
from convkit.system.errors import ConvkitError
from convkit.system.files import PathLike


@dataclass(frozen=True, eq=False)
class VerifyOptions(Options):
    """The keywords of `verify` and `compare`. Each pairing refuses those that it does not honour."""

    inputs: Any = None
    extra_inputs: tuple[Any, ...] = ()
    """More cases, beside the usual ones."""
    rtol: float | None = None
    atol: float | None = None
    layers: bool = True
    runtime: str | None = None
    providers: Sequence[Any] | None = None
    winograd: bool = True
    strict: bool = False
    """Whether an axis that is fixed on one side only fails a comparison."""
    reference: Any = None
    entry: str | None = None
    gradients: bool = False
    steps: int = 0
    weights: PathLike | None = None
    timeout: float | None = None
    partial: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.extra_inputs, (list, tuple)):
            raise ConvkitError("extra_inputs is a list, each item in a form that inputs takes.")
        object.__setattr__(self, "extra_inputs", tuple(self.extra_inputs))
        self.tolerance  # noqa: B018 - it refuses what is no tolerance

    @cached_property
    def tolerance(self) -> Tolerance:
        return Tolerance(self.rtol, self.atol)
