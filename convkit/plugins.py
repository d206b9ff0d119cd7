"""The routes and runtimes, ours and those of other packages, and the way from a source to a target."""

from __future__ import annotations

import warnings
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, TypeVar

from convkit import translate
from convkit.mapping.route import ContinuingRoute, Route
from convkit.mapping.source import Request
from convkit.routes import onnx_mnn, onnx_onnx, paddle_onnx, torch_onnx
from convkit.runtimes.runtime import Runtime
from convkit.system.errors import ConvkitError, ConvkitWarning, first_line
from convkit.system.files import check_model_file

_T = TypeVar("_T", Route, Runtime)


@cache
def routes() -> list[Route]:
    """Every route, in the order in which they are asked to load a model."""
    ours: list[Route] = [onnx_mnn.ROUTE, onnx_onnx.ROUTE, paddle_onnx.ROUTE, torch_onnx.ROUTE, translate.ROUTE]
    return sorted(_with_plugins(ours, "convkit.routes", Route), key=lambda route: route.last_resort)


@cache
def runtimes() -> list[Runtime]:
    """Every runtime, ours first."""
    from convkit.runtimes.mnn import MNN
    from convkit.runtimes.onnxruntime import ONNXRUNTIME
    from convkit.runtimes.openvino import OPENVINO
    from convkit.runtimes.reference import REFERENCE

    return _with_plugins([ONNXRUNTIME, REFERENCE, OPENVINO, MNN], "convkit.runtimes", Runtime)


def _with_plugins(ours: list[_T], group: str, kind: Any) -> list[_T]:
    """A broken package is named in a warning, and does not stop the work that needs none of it."""
    found = {each.name: each for each in ours}
    for entry in sorted(entry_points(group=group), key=lambda entry: entry.name):
        try:
            plugin: Any = entry.load()
            if not isinstance(plugin, kind):
                raise TypeError(f"it is no instance of {kind.__name__}")
            if found.setdefault(plugin.name, plugin) is not plugin:
                raise ValueError(f"the name {plugin.name!r} is taken")
        except Exception as error:
            warnings.warn(f"The plug-in {entry.value} is left out: {first_line(error)}", ConvkitWarning, stacklevel=2)
    return list(found.values())


def runtime(name: str, format: str) -> Runtime:
    """The runtime of this name, which must run `format`."""
    fitting = {each.name.lower(): each for each in runtimes() if each.format == format}
    if str(name).lower() not in fitting:
        known = " or ".join(repr(each.name) for each in fitting.values())
        raise ConvkitError(f"There is no runtime {name!r} for {format} models. Use {known}.")
    return fitting[name.lower()]


def loader(request: Request) -> Route:
    """The route that reads this model."""
    for route in routes():
        if route.claims(request):
            return route
    path = request.path
    if path is None:
        raise ConvkitError(f"Cannot load a {type(request.what).__name__}. Pass a model, a path or a Hugging Face id.")
    if not path.exists():
        raise ConvkitError(f"{path} does not exist.")
    if path.is_file():
        check_model_file(path)
    known = ", ".join(dict.fromkeys(suffix for route in routes() for suffix in route.source_suffixes))
    what = "holds no model that convkit knows" if path.is_dir() else "is of no format that convkit knows"
    raise ConvkitError(f"{path} {what}. It reads Hugging Face folders, and files that end in {known}.")


def way(source_format: str, target_format: str) -> list[Route]:
    """The route to a target, or the two that lead there."""
    firsts = [route for route in routes() if route.source_format == source_format]
    ways = [[route] for route in firsts]
    seconds = [route for route in routes() if isinstance(route, ContinuingRoute)]
    ways += [[a, b] for a in firsts for b in seconds if b.source_format == a.target_format]
    for way in ways:
        if str(target_format).lower() == way[-1].target_format:
            return way
    targets = " or ".join(dict.fromkeys(repr(way[-1].target_format) for way in ways))
    raise ConvkitError(f"A {source_format} source cannot be mapped to {target_format!r}, only to {targets}.")


def target_for(out: Path) -> str | None:
    """The target format that a file name asks for, if it asks for one."""
    return next((r.target_format for r in routes() if r.target_suffix and out.suffix.lower() == r.target_suffix), None)
