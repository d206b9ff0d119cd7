"""ONNX to MNN."""

from __future__ import annotations

import os
import sys

from convkit.mapping.examples import Example
from convkit.mapping.options import MapOptions
from convkit.mapping.route import ContinuingRoute, ExampleRoute
from convkit.mapping.rules import RuleSet
from convkit.mapping.source import Request, Source
from convkit.mapping.target import Target
from convkit.system.errors import ConvkitError


class OnnxToMnn(ExampleRoute, ContinuingRoute):
    """Rules that write MNN's FlatBuffer themselves. Only verifying needs MNN."""

    name = "onnx_mnn"
    source_format = "onnx"
    target_format = "mnn"
    framework = "onnxruntime"
    source_suffixes = (".onnx",)
    target_suffix = ".mnn"
    examples_are_nodes = True
    options = ("float16",)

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
        request.refuse(name, "assume", "state", "revision", "subfolder")
        return OnnxSource(open_model(path) if path else request.what, name, path, request.inputs, request.other_inputs)

    def example_source(self, op: str, example: Example) -> Source:
        from convkit.formats.onnx.single import single_op

        return single_op(op, example)

    def rules(self) -> RuleSet:
        from convkit.routes.onnx_mnn.registry import RULES

        return RULES.filled_from(f"{__name__}.rules")

    def map(self, source: Source, options: MapOptions) -> Target:
        from convkit.routes.onnx_mnn.mapping import map_model

        return map_model(source, self.rules(), options)

    def map_on(self, first: Target, options: MapOptions) -> Target:
        from convkit.routes.onnx_mnn.mapping import map_second_leg

        return map_second_leg(first, self.rules(), options)


ROUTE = OnnxToMnn()
