"""What a user can pick from: named models, kinds of file, targets and opsets."""

from __future__ import annotations

import sys
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from convkit import plugins
from convkit.hub import DEMOS, catalogue
from convkit.mapping.conversion import Conversion, Correspondence
from convkit.mapping.source import Request, Source
from convkit.system.errors import ConvkitWarning
from convkit.system.files import as_path
from convkit.system.quiet import without_warnings

_TARGETS = {"onnx": "ONNX", "mnn": "MNN", "paddle": "Paddle source"}


def demos() -> dict[str, str]:
    """The built-in models, each with a line about it."""
    return dict(DEMOS)


def families() -> dict[str, list[str]]:
    """The catalogue's Hub ids by family."""
    grouped: dict[str, list[str]] = {}
    for entry in catalogue.entries():
        grouped.setdefault(entry.family, []).append(entry.id)
    return grouped


def targets() -> dict[str, str]:
    """Each target format with its name."""
    formats = {route.target_format for route in plugins.routes()}
    return {name: _TARGETS.get(name, name) for name in dict.fromkeys([*_TARGETS, *formats]) if name in formats}


def opsets() -> list[int]:
    """Every opset that some route writes."""
    return sorted({opset for route in plugins.routes() for opset in route.opsets})


def runtimes(format: str | None = None) -> list[str]:
    """The names of the runtimes for a target format, the default first; or of all."""
    return [runtime.name for runtime in plugins.runtimes() if format in (None, runtime.format)]


def is_model_file(path: Path) -> bool:
    """Whether a file browser should offer this file."""
    suffixes = {suffix for route in plugins.routes() for suffix in route.source_suffixes}
    return path.suffix.lower() in suffixes or path.name in suffixes


def is_model(value: Any) -> bool:
    """Whether a notebook's variable can be loaded. Of functions, the notebook's own are offered."""
    if isinstance(value, (str, Path, dict, type, type(sys))):
        return False
    if is_function(value) and getattr(value, "__module__", "") != "__main__":  # such as `exit`, or an import
        return False
    return isinstance(value, Source) or any(route.claims(Request(value)) for route in plugins.routes())


def is_function(value: Any) -> bool:
    """Whether a variable can be called, and is no module."""
    return callable(value) and not hasattr(value, "forward")


def is_comparable(value: Any) -> bool:
    """Whether a notebook's variable can be one side of a comparison."""
    return isinstance(value, Conversion) or is_model(value)


def is_code(path: str) -> bool:
    """Whether a path is Python source, which is verified on a model that the user names."""
    request = Request(path, path=as_path(path))
    return bool(path) and next((r.needs_entry for r in plugins.routes() if r.claims(request)), False)


def megabytes(conversion: Conversion) -> float:
    """The size of the weights that it stores."""
    from convkit.tuning.tuned import weight_bytes

    return weight_bytes(conversion.graph) / 1e6


def can_tune(conversion: Correspondence | None) -> bool:
    """Whether `optimize` and `quantize` take it."""
    from convkit.formats.onnx.target import OnnxTarget

    return isinstance(conversion, Conversion) and isinstance(conversion.target, OnnxTarget) and not conversion.gaps


def providers() -> list[str]:
    """onnxruntime's providers that compute on this machine."""
    import onnxruntime

    return [name for name in onnxruntime.get_available_providers() if name != "AzureExecutionProvider"]


def notes_unannounced() -> AbstractContextManager[None]:
    """For a panel's work, in its own thread: the panel shows our warnings as notes, so they are not given."""
    return without_warnings(ConvkitWarning)
