"""What holds of a number in every round of the loops that are running."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import sympy
import torch

from convkit.formats.torch import compat


def is_never_negative(gap: Any, ranges: Mapping[Any, Any]) -> bool:
    """Whether it is so at the worst round of each loop, given that there is one. `ranges` has their lengths."""
    if compat.known_truth(gap >= 0):
        return True
    lowest = sympy.expand(expression(gap))
    for symbol, count in reversed(list(ranges.items())):
        if not (slope := lowest.coeff(symbol)).is_number or (lowest - slope * symbol).has(symbol):
            return False
        lowest = sympy.expand(lowest.xreplace({symbol: _at_most(count) - 1 if slope < 0 else sympy.S.Zero}))
    return bool(lowest.is_nonnegative)


def expression(number: Any) -> Any:
    return number.node.expr if isinstance(number, torch.SymInt) else sympy.Integer(number)


def _at_most(count: Any) -> Any:
    """A bound on a number of rounds that is 1 or more, without the rounding and the floor of 0."""
    offset, rest = expression(count).as_coeff_Add()
    if type(rest).__name__ == "Max" and len(rest.args) == 2 and 0 in rest.args:
        offset, rest = (offset + sympy.Add(*rest.args)).as_coeff_Add()
    if type(rest).__name__ in ("FloorDiv", "CleanDiv") and rest.args[1].is_number:
        rest = rest.args[0] / rest.args[1]
    return offset + rest
