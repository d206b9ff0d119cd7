"""Convert neural networks, and see what happened.

A conversion is right, or it says exactly where and why it is not. The four steps are `load`,
`map`, `inspect` and `verify`; `convert` does them all.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from convkit.api import convert, inspect, load, map, verify
    from convkit.auditing import audit
    from convkit.core.conversion import Conversion
    from convkit.core.errors import (
        Cancelled,
        CaptureError,
        ConvkitError,
        ConvkitWarning,
        MismatchError,
        UnmappedError,
        Unsupported,
    )
    from convkit.core.inspection import Inspection
    from convkit.core.mapping import Gap
    from convkit.core.origin import Origin
    from convkit.core.parity import Layer, Parity
    from convkit.core.progress import watch
    from convkit.core.rules import Rule, rule
    from convkit.core.source import Source
    from convkit.routes.torch_paddle.weights import copy_weights
    from convkit.teaching.explanation import explain
    from convkit.tuning.benchmark import benchmark
    from convkit.tuning.optimize import optimize
    from convkit.tuning.quantize import quantize
    from convkit.tuning.sweep import sweep

__version__ = "0.1.0"

# Each name is imported on first use, so that `import convkit` costs nothing.
_MODULES = {
    "api": "convert inspect load map verify",
    "auditing": "audit",
    "core.conversion": "Conversion",
    "core.errors": "Cancelled CaptureError ConvkitError ConvkitWarning MismatchError UnmappedError Unsupported",
    "core.inspection": "Inspection",
    "core.mapping": "Gap",
    "core.origin": "Origin",
    "core.parity": "Layer Parity",
    "core.progress": "watch",
    "core.rules": "Rule rule",
    "core.source": "Source",
    "routes.torch_paddle.weights": "copy_weights",
    "teaching.explanation": "explain",
    "tuning.benchmark": "benchmark",
    "tuning.optimize": "optimize",
    "tuning.quantize": "quantize",
    "tuning.sweep": "sweep",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}
__all__ = sorted(_HOMES)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'convkit' has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f"convkit.{_HOMES[name]}"), name)
        return globals()[name]
