"""Learn what an op means: `CONCEPTS`, `TRAPS`, `pictures`, and the course's `check`, `solution` and `Exercise`."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from convkit.mapping.examples import call, literal
    from convkit.teaching.checker import Exercise
    from convkit.teaching.concepts import CONCEPTS
    from convkit.teaching.course import check, solution
    from convkit.teaching.draws import Draw
    from convkit.teaching.traps import TRAPS

_HOMES = {
    "CONCEPTS": "teaching.concepts",
    "TRAPS": "teaching.traps",
    "Draw": "teaching.draws",
    "Exercise": "teaching.checker",
    "call": "mapping.examples",
    "check": "teaching.course",
    "literal": "mapping.examples",
    "solution": "teaching.course",
}
__all__ = ["CONCEPTS", "TRAPS", "Draw", "Exercise", "call", "check", "literal", "pictures", "solution"]


def __getattr__(name: str) -> Any:
    """These import torch, which the panels should not wait for."""
    if name == "pictures":
        return importlib.import_module(f"{__name__}.pictures")
    if name in _HOMES:
        return getattr(importlib.import_module(f"convkit.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
