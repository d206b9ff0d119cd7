"""One example call as a source file, for the tests and the playground."""

from __future__ import annotations

import ast
import importlib.util
import inspect
import math
import re
import textwrap
from pathlib import Path
from typing import Any

import numpy as np

from convkit.formats.python.documents import Document
from convkit.formats.python.project import Project
from convkit.ir.graph import REQUIRED, Graph, Node, Parameter
from convkit.mapping.examples import Example, Sample
from convkit.translate.catalogue import entries
from convkit.translate.examples import frames
from convkit.translate.source import PythonSource

_MODULE = """{imports}


class Example(torch.nn.Module):
    def __init__(self):
        super().__init__()
{build}
    def forward({parameters}):
{body}
"""
FED = "inputs."
"""Before the name of a keyword that a layer is called with, rather than built with."""
_NOT_FOR_PLAY = {"device", "dtype", "layout", "memory_format", "pin_memory", "requires_grad", "generator", "verbose"}
_NOT_FOR_PLAY |= {"foreach", "fused", "capturable", "differentiable", "size_average", "last_epoch", "non_blocking"}
"""Parameters that change no number on a CPU, or are old spellings of another."""


class ExampleSource(PythonSource):
    """A module that makes one call, with an entry and inputs, so that `verify` needs nothing more."""

    def __init__(self, op: str, text: str, inputs: dict[str, Any]) -> None:
        path = Path("<example>", "example.py")
        project = Project(path, path.parent, [Document(path, path.name, text.encode())])
        super().__init__(project, tuple(inputs.values()), "example:Example()")
        nodes = [node for node in self.graph.nodes if node.op != op]
        self.graph = Graph([], [*nodes, Node(op, op, parameters=_parameters(op))], [])
        self.obstacle = frames.obstacle(op)
        if not self.obstacle and "torchvision" in text and importlib.util.find_spec("torchvision") is None:
            self.obstacle = "torchvision is not installed"


def single_call(op: str, example: Example) -> ExampleSource:
    """Each `Sample` becomes an input. For a layer, `inputs` holds what it is called with."""
    random = np.random.default_rng(0)
    inputs: dict[str, Any] = {}

    def written(value: Any) -> str:
        if isinstance(value, Sample):
            inputs[name := f"x{len(inputs)}"] = value.draw(random)
            return name
        if isinstance(value, (list, tuple)):
            items = ", ".join(map(written, value))
            return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
        if isinstance(value, np.dtype):
            return f"torch.{value.name}"
        return f'float("{value}")' if isinstance(value, float) and not math.isfinite(value) else repr(value)

    op = example.op or op
    arguments = [written(value) for value in example.args]
    fed = []
    for name, value in example.kwargs.items():
        if name == "inputs":
            fed.append(", ".join(map(written, value if isinstance(value, (list, tuple)) else [value])))
        else:
            (fed if name.startswith(FED) else arguments).append(f"{name.removeprefix(FED)}={written(value)}")
    build, _, body = _lines(op, arguments, fed).rpartition("---\n")
    if re.search(r"\bx\d", build):  # a tensor among the constructor's arguments, such as a loss's weights
        build, body = "", build + body
    parameters = ", ".join(["self", *(f"{name}: torch.Tensor" for name in inputs)])
    imports = "import torch" + "\nimport torchvision" * op.startswith("torchvision")
    build, body = (textwrap.indent(part, " " * 8) for part in (build, body.rstrip("\n")))
    return ExampleSource(op, _MODULE.format(imports=imports, parameters=parameters, build=build, body=body), inputs)


def _lines(op: str, arguments: list[str], fed: list[str]) -> str:
    space, _, name = op.rpartition(".")
    if op in frames.BY_OP:
        more = "".join(f", {argument}" for argument in arguments)
        return frames.BY_OP[op].format(op=op, name=name, arguments=more[2:], more=more, inputs=", ".join(fed))
    if name in frames.OPERATORS:
        return frames.OPERATORS[name].format(*arguments)
    if space == "torch.Tensor" and arguments:
        op, arguments = f"{arguments[0]}.{name}", arguments[1:]
    call = f"{op}({', '.join(arguments)})"
    return f"self.layer = {call}\n---\nreturn self.layer({', '.join(filter(None, fed))})" if fed else f"return {call}"


def _parameters(op: str) -> tuple[Parameter, ...]:
    """torch's names for the op's arguments, as far as its helper or its table row knows them."""
    entry = entries().get(op)
    signature = entry.helper.signature if entry and entry.helper else None
    if signature is None:
        return tuple(map(Parameter, entry.plain.keywords)) if entry and entry.plain else ()
    frame = frames.BY_OP.get(op, "{arguments}")
    if "{arguments}" not in frame and "{more}" not in frame:
        return ()
    found, by_name = [], False
    for parameter in list(signature.parameters.values())["{more}" in frame :]:
        hidden = parameter.name in _NOT_FOR_PLAY or parameter.name.startswith("_") or parameter.name == "reduce"
        by_name |= hidden or parameter.kind is not inspect.Parameter.POSITIONAL_OR_KEYWORD
        if not hidden and parameter.kind not in (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD):
            found.append(Parameter(parameter.name, _default(parameter.default), by_name))
    return tuple(found)


def _default(text: Any) -> Any:
    try:
        return ast.literal_eval(text)
    except ValueError:
        return REQUIRED
