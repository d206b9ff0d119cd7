"""ONNX to ONNX: the same model at another opset, or within a profile."""

from __future__ import annotations

from convkit.formats.onnx.loading import FromOnnx
from convkit.mapping.options import MapOptions
from convkit.mapping.rules import RuleSet
from convkit.mapping.source import Source
from convkit.mapping.target import Target


class OnnxToOnnx(FromOnnx):
    """One rule for every op, which leaves the differences between opsets to the builder."""

    name = "onnx_onnx"
    target_format = "onnx"
    target_suffix = ".onnx"
    opsets = range(11, 29)
    default_opset = 18
    options = ("external_data", "profile")

    def rules(self) -> RuleSet:
        from convkit.routes.onnx_onnx.rules import for_ops

        return for_ops()

    def map(self, source: Source, options: MapOptions) -> Target:
        from convkit.routes.onnx_onnx.rules import map_model

        return map_model(source, options, self.opsets)


ROUTE = OnnxToOnnx()
