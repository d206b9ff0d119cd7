"""ONNX to MNN."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING, Any

from convkit.mapping.conversion import Conversion
from convkit.mapping.examples import Example
from convkit.mapping.route import Route
from convkit.mapping.rules import RuleSet
from convkit.mapping.source import Request, Source
from convkit.system.errors import ConvkitError

if TYPE_CHECKING:
    from convkit.comparison.difference import Tolerance
    from convkit.comparison.parity import Parity


class OnnxToMnn(Route):
    """Rules that write MNN's FlatBuffer themselves. Only verifying needs MNN."""

    name = "onnx_mnn"
    source_format = "onnx"
    target_format = "mnn"
    framework = "onnxruntime"
    source_suffixes = (".onnx",)
    target_suffix = ".mnn"

    def claims(self, request: Request) -> bool:
        if request.path is None:
            onnx = sys.modules.get("onnx")
            return onnx is not None and isinstance(request.what, onnx.ModelProto)
        return request.path.suffix.lower() == ".onnx" and os.path.isfile(request.path)

    def load(self, request: Request) -> Source:
        from convkit.formats.onnx.read import open_model
        from convkit.formats.onnx.source import OnnxSource

        path = request.path
        name = path.name if path else request.what.graph.name or "model"
        if request.task or request.dynamic_shapes is not None:
            raise ConvkitError(
                f"{name} is an ONNX model, which fixes its own axes and head: drop task and dynamic_shapes."
            )
        return OnnxSource(open_model(path) if path else request.what, name, path, request.inputs, request.other_inputs)

    def example_source(self, op: str, example: Example) -> Source:
        from convkit.formats.onnx.single import single_op

        return single_op(op, example)

    def continue_from(self, conversion: Conversion) -> Source:
        from convkit.routes.onnx_mnn.chain import Halfway

        return Halfway(conversion)

    def rules(self) -> RuleSet:
        from convkit.routes.onnx_mnn.registry import RULES

        return RULES.filled_from(f"{__name__}.rules")

    def map(self, source: Source, opset: int | None, overrides: RuleSet, **options: Any) -> Conversion:
        """`float16=True` stores the weights in half the room."""
        from convkit.routes.onnx_mnn.mapping import map_source

        float16 = bool(options.pop("float16", False))
        if options:
            raise ConvkitError(f"Mapping to MNN takes no option {', '.join(options)}. It takes float16.")
        return map_source(self, source, overrides, float16)

    def verify(self, conversion: Conversion, inputs: Any, tolerance: Tolerance, layers: bool, **options: Any) -> Parity:
        from convkit.routes.onnx_mnn.mapping import tolerance_for

        return super().verify(conversion, inputs, tolerance_for(conversion, tolerance), layers, **options)


ROUTE = OnnxToMnn()
