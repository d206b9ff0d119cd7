"""Tell the kinds of torch source apart, and load each."""

from __future__ import annotations

import os
from pathlib import Path

import torch

from convkit.formats.torch.archive import checkpoint_error, load_program
from convkit.formats.torch.module import ModuleSource
from convkit.formats.torch.program import ProgramSource
from convkit.formats.torch.stateful import with_state
from convkit.hub import DEMOS
from convkit.mapping.source import Request, Source
from convkit.system.errors import ConvkitError, first_line
from convkit.system.files import check_model_file

_OF_THE_HUB = ("task", "revision", "subfolder")


def load(request: Request) -> Source:
    """A module, an exported program or its file, a demo, or a Hugging Face model."""
    what, path = request.what, request.path
    if isinstance(what, dict):
        raise checkpoint_error("This dict")
    if isinstance(what, torch.nn.Module) and not _is_pretrained(what):
        request.refuse(type(what).__name__, *_OF_THE_HUB)
        examples = request.inputs, request.other_inputs, request.dynamic_shapes
        source = ModuleSource(what, *examples, assume=request.assume, state=request.state)
        return with_state(source) if request.state else source
    if isinstance(what, torch.export.ExportedProgram):
        request.refuse("an exported program", *_OF_THE_HUB, "dynamic_shapes")
        return ProgramSource(what, request.inputs, request.other_inputs, "ExportedProgram", request.state)
    if isinstance(what, str) and what in DEMOS:
        from convkit.hub.demos import load_demo

        request.refuse(what, *_OF_THE_HUB)
        return load_demo(request)
    if path is not None and os.path.isfile(path) and path.name != "config.json":
        check_model_file(path)
        if path.suffix.lower() != ".pt2":
            raise checkpoint_error(path)
        request.refuse(str(path), *_OF_THE_HUB, "dynamic_shapes")
        return _load_file(path, request)
    from convkit.hub.pretrained import load_pretrained

    return load_pretrained(request)


def _load_file(path: Path, request: Request) -> Source:
    program = load_program(path, trust=request.trust)
    try:
        return ProgramSource(program, request.inputs, request.other_inputs, path.name, request.state)
    except ConvkitError:
        raise
    except Exception as error:  # torch loads programs whose parts do not fit together
        raise ConvkitError(f"{path} holds a damaged program: {type(error).__name__}: {first_line(error)}") from error


def _is_pretrained(module: torch.nn.Module) -> bool:
    return any(base.__name__ == "PreTrainedModel" for base in type(module).__mro__)
