"""Convert neural networks, and see what happened.

A conversion is right, or it says exactly where and why it is not. The four steps are `load`,
`map`, `inspect` and `verify`; `convert` does them all.
"""

import importlib
from typing import Any

from convkit.api import convert, inspect, load, map, verify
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

__version__ = "0.1.0"

__all__ = [
    "Cancelled",
    "CaptureError",
    "Conversion",
    "ConvkitError",
    "ConvkitWarning",
    "Gap",
    "Inspection",
    "Layer",
    "MismatchError",
    "Origin",
    "Parity",
    "Rule",
    "Source",
    "UnmappedError",
    "Unsupported",
    "convert",
    "inspect",
    "load",
    "map",
    "rule",
    "verify",
    "watch",
]

# These import a framework, so they load on first use.
_LAZY = {
    "audit": "convkit.auditing",
    "benchmark": "convkit.tuning.benchmark",
    "copy_weights": "convkit.routes.torch_paddle.weights",
    "explain": "convkit.teaching.explanation",
    "optimize": "convkit.tuning.optimize",
    "quantize": "convkit.tuning.quantize",
    "sweep": "convkit.tuning.sweep",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'convkit' has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY[name]), name)
