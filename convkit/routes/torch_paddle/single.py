"""One example call as a source file, for the tests and the playground."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from convkit.core.examples import Example, Sample
from convkit.formats.python.documents import Document
from convkit.formats.python.project import Project
from convkit.routes.torch_paddle.source import PythonSource

_MODULE = """import torch


class Example(torch.nn.Module):
{build}    def forward({parameters}):
        return {result}
"""
_BUILD = """    def __init__(self):
        super().__init__()
        self.layer = {layer}

"""


def single_call(op: str, example: Example) -> PythonSource:
    """A module that makes this one call, with an entry and inputs, so that `verify` needs nothing more."""
    random = np.random.default_rng(0)
    inputs: dict[str, Any] = {}

    def written(value: Any) -> str:
        if isinstance(value, Sample):
            inputs[name := f"x{len(inputs)}"] = value.draw(random)
            return name
        if isinstance(value, (list, tuple)):
            items = ", ".join(map(written, value))
            return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
        return repr(value)

    op, keywords = example.op or op, dict(example.kwargs)
    fed = keywords.pop("inputs", None)
    arguments = [*map(written, example.args), *(f"{name}={written(value)}" for name, value in keywords.items())]
    if op.startswith("torch.Tensor."):
        op = f"{arguments.pop(0)}.{op.rpartition('.')[2]}"
    result, build = f"{op}({', '.join(arguments)})", ""
    if fed is not None:
        result, build = f"self.layer({', '.join(map(written, fed))})", _BUILD.format(layer=result)
    text = _MODULE.format(build=build, parameters=", ".join(["self", *inputs]), result=result)
    path = Path("<example>", "example.py")
    project = Project(path, path.parent, [Document(path, path.name, text.encode())])
    return PythonSource(project, tuple(inputs.values()), "example:Example()")
