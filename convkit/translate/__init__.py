"""PyTorch source code to Paddle source code."""

from __future__ import annotations

import os
import re
from pathlib import Path

from convkit.comparison.options import VerifyOptions
from convkit.comparison.parity import Parity
from convkit.comparison.verification import VerifyingRoute
from convkit.mapping.conversion import Conversion
from convkit.mapping.examples import Example
from convkit.mapping.options import MapOptions
from convkit.mapping.route import ExampleRoute
from convkit.mapping.rules import RuleSet
from convkit.mapping.source import Request, Source
from convkit.mapping.target import Target
from convkit.system.errors import ConvkitError
from convkit.system.folders import files_under, is_clutter

_WEIGHTS = re.compile(r"(\w*model|consolidated)\b.*\.(safetensors|bin|h5|msgpack)(\.index\.json)?")


class TorchToPaddle(ExampleRoute, VerifyingRoute):
    """Rules over the places where code uses torch."""

    name = "torch_paddle"
    source_format = "python"
    target_format = "paddle"
    framework = "torch"
    source_suffixes = (".py", ".ipynb")
    options = ("style",)
    needs_entry = True

    def claims(self, request: Request) -> bool:
        path = request.path
        if path is None:
            return False
        if not os.path.isdir(path):
            return path.suffix.lower() in self.source_suffixes and os.path.isfile(path)
        if request.subfolder or _is_model_folder(path):
            return False
        return any(name.lower().endswith(self.source_suffixes) for name in files_under(path))

    def load(self, request: Request) -> Source:
        assert request.path is not None
        if request.other_inputs or request.dynamic_shapes is not None or request.task:
            raise ConvkitError(f"{request.path} is source code: other_inputs, dynamic_shapes and task mean nothing.")
        request.refuse("source code", "assume", "state", "revision", "subfolder")
        from convkit.formats.python.project import read_project
        from convkit.translate.source import PythonSource

        return PythonSource(read_project(request.path), request.inputs)

    def example_source(self, op: str, example: Example) -> Source:
        from convkit.translate.single import single_call

        return single_call(op, example)

    def rules(self) -> RuleSet:
        from convkit.translate.rules import built_in

        return built_in()

    def map(self, source: Source, options: MapOptions) -> Target:
        from convkit.translate.source import PythonSource
        from convkit.translate.target import PaddleCode

        assert isinstance(source, PythonSource)
        if options.style not in ("exact", "native"):
            raise ConvkitError(f'style must be "exact" or "native", not {options.style!r}.')
        return PaddleCode(source, source.translations(options.overrides, options.style))

    def verify(self, conversion: Conversion, options: VerifyOptions) -> Parity:
        from convkit.translate.verification import verify

        return verify(conversion, options)


def _is_model_folder(folder: Path) -> bool:
    """A saved Paddle or Hugging Face model may have scripts beside it; a project may have a config.json."""
    try:
        names = {name for name in os.listdir(folder) if not is_clutter(name)}
        programs = {name.removesuffix(".pdiparams") + ".json" for name in names if name.endswith(".pdiparams")}
        if programs & names or "__model__" in names or any(name.endswith(".pdmodel") for name in names):
            return True
        has_weights = any(_WEIGHTS.fullmatch(name) for name in names)
        return has_weights and "config.json" in names and b'"model_type"' in (folder / "config.json").read_bytes()
    except OSError:
        return True  # nothing here can be read, so there is nothing to claim


ROUTE = TorchToPaddle()
