"""Tell the kinds of torch source apart, and load each."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from convkit.formats.torch.archive import checkpoint_error, load_program
from convkit.formats.torch.axes import Nth
from convkit.formats.torch.callables import Called, title_of
from convkit.formats.torch.composed import Renamed
from convkit.formats.torch.dynamic.plans import ExportPath
from convkit.formats.torch.module import ModuleSource
from convkit.formats.torch.program import ProgramSource
from convkit.formats.torch.scripted import is_script, load_script
from convkit.formats.torch.source import TorchSource
from convkit.formats.torch.stateful import with_state
from convkit.hub import DEMOS
from convkit.mapping.naming import as_names
from convkit.mapping.source import CaptureError, Request, Source
from convkit.system.errors import ConvkitError, first_line
from convkit.system.files import check_model_file

_OF_THE_HUB = ("task", "revision", "subfolder", "layout")


def load(request: Request, has_gaps: Callable[[Source], bool]) -> Source | Request:
    """A module, an exported program or its file, a demo, or a Hugging Face model, under the names asked for."""
    inputs, outputs = as_names(request.input_names, "input_names"), as_names(request.output_names, "output_names")
    if not inputs and not outputs:
        return _load(request, has_gaps)
    if request.layout:
        raise ConvkitError(f"{request.layout} knows a model's inputs and outputs by their own names: rename none.")
    if isinstance(axes := request.dynamic_shapes, Mapping):
        request = replace(request, dynamic_shapes={Nth(inputs.index(k)) if k in inputs else k: axes[k] for k in axes})
    source = _load(request, has_gaps)
    return Renamed(source, inputs, outputs) if isinstance(source, TorchSource) else source


def _load(request: Request, has_gaps: Callable[[Source], bool]) -> Source | Request:
    what, path = request.what, request.path
    if isinstance(what, dict):
        raise checkpoint_error("This dict")
    is_called = callable(what) and not isinstance(what, torch.export.ExportedProgram)
    if is_called and not (isinstance(what, torch.nn.Module) and _is_pretrained(what)):
        module = what if isinstance(what, torch.nn.Module) else Called(what)
        return _load_module(module, request, has_gaps)
    if isinstance(what, torch.export.ExportedProgram):
        request.refuse("an exported program", *_OF_THE_HUB, "dynamic_shapes")
        return ProgramSource(what, request.inputs, request.other_inputs, "ExportedProgram", request.state)
    if isinstance(what, str) and what in DEMOS:
        from convkit.hub.demos import load_demo

        request.refuse(what, *_OF_THE_HUB)
        return load_demo(request)
    if path is not None and os.path.isfile(path) and path.name != "config.json":
        check_model_file(path)
        if is_script(path):
            return _load_module(load_script(path, trust=request.trust), request, has_gaps, path.name)
        if path.suffix.lower() != ".pt2":
            raise checkpoint_error(path)
        request.refuse(str(path), *_OF_THE_HUB, "dynamic_shapes")
        return _load_file(path, request)
    from convkit.hub.loading import load_pretrained

    found = load_pretrained(request)
    return replace(request, what=found, path=found, revision=None, subfolder=None) if isinstance(found, Path) else found


def _load_module(
    module: torch.nn.Module, request: Request, has_gaps: Callable[[Source], bool], name: str = ""
) -> Source:
    """The path that the model's authors wrote for export is taken only where the usual one falls short."""
    request.refuse(name or title_of(module), *_OF_THE_HUB)
    examples = request.inputs, request.other_inputs, request.dynamic_shapes
    load = partial(ModuleSource, module, *examples, name=name, assume=request.assume, state=request.state)
    usual, failure, source = ExportPath(), None, None
    try:
        source = load(export_path=usual)
    except CaptureError as error:
        failure = error
    if usual.was_asked and (source is None or has_gaps(source)):
        with suppress(CaptureError):
            source = load(export_path=ExportPath(is_taken=True))
            source.notes.append(
                "The code behind torch.onnx.is_in_onnx_export() was converted, as the rest could not be."
            )
    if source is None:
        raise failure  # type: ignore[misc]
    return with_state(source) if request.state else source


def _load_file(path: Path, request: Request) -> Source:
    program = load_program(path, trust=request.trust)
    try:
        return ProgramSource(program, request.inputs, request.other_inputs, path.name, request.state)
    except ConvkitError:
        raise
    except Exception as error:  # torch loads programs whose parts do not fit together
        raise ConvkitError(f"{path} holds a damaged program: {type(error).__name__}: {first_line(error)}") from error


def _is_pretrained(module: torch.nn.Module) -> bool:
    if any(base.__name__ == "PeftModel" for base in type(module).__mro__):
        module = module.get_base_model()  # type: ignore[operator]
    return any(base.__name__ == "PreTrainedModel" for base in type(module).__mro__)
