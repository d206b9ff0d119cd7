"""ONNX to MNN."""

from __future__ import annotations

from convkit.formats.onnx.loading import FromOnnx
from convkit.mapping.examples import Example
from convkit.mapping.options import MapOptions
from convkit.mapping.route import ContinuingRoute, ExampleRoute
from convkit.mapping.rules import RuleSet
from convkit.mapping.source import Source
from convkit.mapping.target import Target


class OnnxToMnn(FromOnnx, ExampleRoute, ContinuingRoute):
    """Rules that write MNN's FlatBuffer themselves. Only verifying needs MNN."""

    name = "onnx_mnn"
    target_format = "mnn"
    target_suffix = ".mnn"
    examples_are_nodes = True
    options = ("float16",)

    def example_source(self, op: str, example: Example) -> Source:
        from convkit.formats.onnx.single import single_op

        return single_op(op, example)

    def dynamic_example_source(self, op: str, example: Example) -> Source:
        from convkit.formats.onnx.single import single_op

        return single_op(op, example, dynamic=True)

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
