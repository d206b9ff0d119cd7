"""Paddle inference models to ONNX."""

from __future__ import annotations

import sys
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from convkit.formats.paddle import locate
from convkit.mapping.conversion import Conversion
from convkit.mapping.examples import Example
from convkit.mapping.route import Route
from convkit.mapping.rules import RuleSet
from convkit.mapping.source import Request, Source
from convkit.system.errors import ConvkitError

if TYPE_CHECKING:
    from convkit.comparison.difference import Tolerance
    from convkit.comparison.parity import Parity


class PaddleToOnnx(Route):
    """One set of rules over both of Paddle's formats."""

    name = "paddle_onnx"
    source_format = "paddle"
    target_format = "onnx"
    framework = "Paddle"
    source_suffixes = (".pdmodel", ".json", ".pdiparams")
    target_suffix = ".onnx"
    opsets = range(7, 29)
    default_opset = 18

    def claims(self, request: Request) -> bool:
        if request.path is not None:
            return locate.claims(request.path)
        layer = getattr(getattr(sys.modules.get("paddle"), "nn", None), "Layer", None)
        return layer is not None and isinstance(request.what, layer)

    def load(self, request: Request) -> Source:
        from convkit.formats.paddle.model import read_model
        from convkit.formats.paddle.source import PaddleSource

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

    def rules(self) -> RuleSet:
        from convkit.routes.paddle_onnx.registry import RULES

        return RULES.filled_from(f"{__name__}.rules")

    def map(self, source: Source, opset: int | None, overrides: RuleSet, **options: Any) -> Conversion:
        from convkit.formats.onnx.target import OnnxTarget
        from convkit.mapping.dispatch import Toolkit, dispatch
        from convkit.routes.paddle_onnx.builder import PaddleBuilder, values_read

        assert opset is not None
        external_data = bool(options.pop("external_data", False))
        if options:
            raise ConvkitError(f"Mapping to ONNX takes no option {', '.join(options)}.")
        builder = partial(PaddleBuilder, read=values_read(source.graph))
        draft = dispatch(source.graph, Toolkit(builder, self.rules(), overrides, self.opsets), opset)
        target = OnnxTarget(source.graph, draft, opset, external_data=external_data)
        return Conversion(source, self, opset, draft.mappings, target, overrides)

    def verify(self, conversion: Conversion, inputs: Any, tolerance: Tolerance, layers: bool, **options: Any) -> Parity:
        """The option `reference` gives stored outputs, which take the place of running Paddle."""
        from convkit.formats.paddle.reference import paddle_is_installed
        from convkit.formats.paddle.source import PaddleSource
        from convkit.formats.paddle.stored import StoredSource, split_arrays

        source, reference = conversion.source, options.pop("reference", None)
        if inputs is None and isinstance(source, PaddleSource) and source.examples:
            own, outputs = source.examples[0], source.stored_outputs
        else:
            own, outputs = split_arrays(source.graph, inputs)
        if reference is None and not paddle_is_installed():
            reference = outputs
        if reference is None:
            return super().verify(conversion, inputs, tolerance, layers, **options)
        stored = StoredSource(source, reference, own)
        parity = super().verify(replace(conversion, source=stored), stored.feeds, tolerance, False, **options)
        return replace(parity, conversion=conversion)


ROUTE = PaddleToOnnx()
