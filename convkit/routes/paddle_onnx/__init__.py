"""Paddle inference models to ONNX."""

from __future__ import annotations

import sys
from functools import partial

from convkit.formats.paddle import locate
from convkit.mapping.examples import Example
from convkit.mapping.options import MapOptions
from convkit.mapping.route import ExampleRoute
from convkit.mapping.rules import RuleSet
from convkit.mapping.source import Request, Source
from convkit.mapping.target import Target
from convkit.system.errors import ConvkitError


class PaddleToOnnx(ExampleRoute):
    """One set of rules over both of Paddle's formats."""

    name = "paddle_onnx"
    source_format = "paddle"
    target_format = "onnx"
    framework = "Paddle"
    source_suffixes = (".pdmodel", ".json", ".pdiparams")
    target_suffix = ".onnx"
    opsets = range(7, 29)
    default_opset = 18
    options = ("profile", "external_data")

    def claims(self, request: Request) -> bool:
        if request.path is not None:
            return locate.claims(request.path)
        layer = getattr(getattr(sys.modules.get("paddle"), "nn", None), "Layer", None)
        return layer is not None and isinstance(request.what, layer)

    def load(self, request: Request) -> Source:
        from convkit.formats.paddle.model import read_model
        from convkit.formats.paddle.source import PaddleSource

        request.refuse("a Paddle model", "assume", "state", "revision", "subfolder")
        if request.task is not None:
            raise ConvkitError("task does not apply to a Paddle model.")
        if request.path is None:
            from convkit.formats.paddle.live import load_layer

            return load_layer(request)
        if request.dynamic_shapes is not None:
            raise ConvkitError(f"dynamic_shapes does not apply to {request.path}: its axes were fixed on export.")
        file = locate.program_file(request.path)
        generic = file.stem.lower() in ("model", "__model__", "inference")
        name = (file.absolute().parent.name if generic else "") or file.stem
        source = PaddleSource(name, read_model(file), request.inputs, request.other_inputs)
        file = file.absolute()
        apart = [file.parent / weight for weight in source.model.weights]
        source.files += [file, *([combined] if (combined := locate.weights_file(file)) else apart)]
        return source

    def example_source(self, op: str, example: Example) -> Source:
        from convkit.formats.paddle.single import single_op

        return single_op(op, example)

    def dynamic_example_source(self, op: str, example: Example) -> Source:
        from convkit.formats.paddle.single import single_op

        return single_op(op, example, dynamic=True)

    def rules(self) -> RuleSet:
        from convkit.routes.paddle_onnx.registry import RULES

        return RULES.filled_from(f"{__name__}.rules")

    def map(self, source: Source, options: MapOptions) -> Target:
        from convkit.formats.onnx.profiles import within_profile
        from convkit.formats.onnx.target import OnnxTarget
        from convkit.mapping.dispatch import Toolkit, dispatch
        from convkit.routes.paddle_onnx.builder import PaddleBuilder, values_read

        assert options.opset is not None
        builder = partial(PaddleBuilder, read=values_read(source.graph))
        draft = dispatch(source.graph, Toolkit(builder, self.rules(), options.overrides, self.opsets), options.opset)
        draft = within_profile(source.graph, draft, options)
        return OnnxTarget(source.graph, draft, options.opset, external_data=bool(options.external_data))


ROUTE = PaddleToOnnx()
