"""How results show themselves in a notebook."""

from __future__ import annotations

import importlib
from typing import Any


def report(module: str) -> Any:
    """A module of `convkit.report`, which sits above the core and is imported only to draw."""
    return importlib.import_module(f"convkit.report.{module}")


class Displayed:
    """A result with an HTML form."""

    def _repr_html_(self) -> str:
        return str(report("html").render(self))
