"""Learn what an op means: `pictures`, and the course's `check` and `solution`."""

import importlib
from typing import Any

__all__ = ["check", "pictures", "solution"]


def __getattr__(name: str) -> Any:
    """These import torch, which the panels should not wait for."""
    if name == "pictures":
        return importlib.import_module(f"{__name__}.pictures")
    if name in __all__:
        return getattr(importlib.import_module(f"{__name__}.course"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
