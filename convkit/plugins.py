"""The routes, and the way from a source to a target."""

from __future__ import annotations

import importlib
from functools import cache
from pathlib import Path

from convkit.mapping.route import Route
from convkit.mapping.source import Request
from convkit.system.errors import ConvkitError
from convkit.system.files import check_model_file


@cache
def routes() -> list[Route]:
    """Every route, in the order in which they are asked to load a model."""
    modules = (
        importlib.import_module(f"convkit.{name}")
        for name in ("routes.onnx_mnn", "routes.paddle_onnx", "routes.torch_onnx", "translate")
    )
    return sorted((module.ROUTE for module in modules), key=lambda route: route.last_resort)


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
    known = ", ".join(suffix for route in routes() for suffix in route.source_suffixes)
    what = "holds no model that convkit knows" if path.is_dir() else "is of no format that convkit knows"
    raise ConvkitError(f"{path} {what}. It reads Hugging Face folders, and files that end in {known}.")


def path(source_format: str, target_format: str | None) -> list[Route]:
    """The route to a target, or the two that lead there."""
    firsts = [route for route in routes() if route.source_format == source_format]
    ways = [[route] for route in firsts]
    ways += [[a, b] for a in firsts for b in routes() if b.source_format == a.target_format]
    for way in ways:
        if target_format is None or str(target_format).lower() == way[-1].target_format:
            return way
    targets = " or ".join(dict.fromkeys(repr(way[-1].target_format) for way in ways))
    raise ConvkitError(f"A {source_format} source cannot be mapped to {target_format!r}, only to {targets}.")


def target_for(out: Path) -> str | None:
    """The target format that a file name asks for, if it asks for one."""
    return next((r.target_format for r in routes() if r.target_suffix and out.suffix.lower() == r.target_suffix), None)
