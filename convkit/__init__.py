"""Convert neural networks, and see what happened.

A conversion is right, or it says exactly where and why it is not. The four steps are `load`,
`map`, `inspect` and `verify`; `convert` does them all.
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from convkit.api import audit, compare, convert, extract, inspect, load, map, shrink, verify
    from convkit.comparison.evidence import Layer
    from convkit.comparison.parity import MismatchError, Parity
    from convkit.formats.onnx.builder import OnnxBuilder
    from convkit.ir.graph import Value
    from convkit.ir.origin import Origin
    from convkit.mapping.conversion import Conversion
    from convkit.mapping.draft import Gap, UnmappedError
    from convkit.mapping.examples import Example
    from convkit.mapping.inspection import Inspection
    from convkit.mapping.overview import Overview
    from convkit.mapping.profile import Profile
    from convkit.mapping.rules import Rule, rule
    from convkit.mapping.source import CaptureError, Source
    from convkit.system.errors import (
        Cancelled,
        ConvkitError,
        ConvkitWarning,
        Unsupported,
    )
    from convkit.system.progress import watch
    from convkit.teaching.explanation import explain
    from convkit.teaching.rule_check import check_rule
    from convkit.translate.weights import copy_weights
    from convkit.tuning.benchmark import benchmark
    from convkit.tuning.optimize import optimize
    from convkit.tuning.quantize import quantize
    from convkit.tuning.sweep import sweep

__version__ = "0.1.0"

# onnxruntime reads this as it starts. It is the one variable that we set, and child processes inherit it.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

# Each name is imported on first use, so that `import convkit` costs nothing.
_MODULES = {
    "api": "audit compare convert extract inspect load map shrink verify",
    "formats.onnx.builder": "OnnxBuilder",
    "ir.graph": "Value",
    "mapping.examples": "Example",
    "mapping.overview": "Overview",
    "teaching.rule_check": "check_rule",
    "mapping.conversion": "Conversion",
    "system.errors": "Cancelled ConvkitError ConvkitWarning Unsupported",
    "mapping.inspection": "Inspection",
    "mapping.draft": "Gap UnmappedError",
    "ir.origin": "Origin",
    "comparison.evidence": "Layer",
    "comparison.parity": "MismatchError Parity",
    "system.progress": "watch",
    "mapping.profile": "Profile",
    "mapping.rules": "Rule rule",
    "mapping.source": "CaptureError Source",
    "translate.weights": "copy_weights",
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
