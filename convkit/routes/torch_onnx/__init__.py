"""PyTorch and Hugging Face to ONNX."""

from __future__ import annotations

import os
import re
import sys
from pathlib import Path

from convkit.mapping.examples import Example
from convkit.mapping.options import MapOptions
from convkit.mapping.route import ExampleRoute
from convkit.mapping.rules import RuleSet
from convkit.mapping.source import GraphSource, Request, Source
from convkit.mapping.target import Target

CHECKPOINTS = (".pt", ".pth", ".bin", ".ckpt", ".safetensors")
_SCRIPTS = (".torchscript", ".ts", ".jit")
_FOLDER_MARKS = ("config.json", "adapter_config.json", "model_index.json", "model.safetensors", "pytorch_model.bin")
_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_FILE_ENDING = re.compile(
    r"\.(onnx|mnn|pt2|pth?|bin|ckpt|safetensors|json|pd\w+|py|ipynb|npz|txt|h5|pb)$", re.IGNORECASE
)


class TorchToOnnx(ExampleRoute):
    """Rules over the graph that `torch.export` captures."""

    name = "torch_onnx"
    source_format = "torch"
    target_format = "onnx"
    framework = "torch"
    source_suffixes = (".pt2",)
    target_suffix = ".onnx"
    opsets = range(11, 29)
    default_opset = 18
    options = ("profile", "external_data")
    last_resort = True

    def claims(self, request: Request) -> bool:
        what, path = request.what, request.path
        if path is None:
            torch = sys.modules.get("torch")
            is_called = callable(what) and not isinstance(what, type)
            return torch is not None and (is_called or isinstance(what, (torch.export.ExportedProgram, dict)))
        if os.path.isfile(path) and path.suffix.lower() in (".pt2", *CHECKPOINTS, *_SCRIPTS):
            return True
        if request.subfolder and os.path.isdir(path):
            return True
        if any(os.path.isfile(path / name) for name in _FOLDER_MARKS) or (
            path.name == "config.json" and os.path.isfile(path)
        ):
            return True
        return isinstance(what, str) and self.is_name(what, path)

    @staticmethod
    def is_name(text: str, path: Path) -> bool:
        """Whether a string names a demo or a model on the Hub. A mistyped path must not go there."""
        from convkit.hub import DEMOS

        local = os.path.exists(path) or _FILE_ENDING.search(text)
        return text in DEMOS or (not local and bool(_HUB_ID.fullmatch(text)))

    def load(self, request: Request) -> Source | Request:
        from convkit.routes.torch_onnx.loading import load

        return load(request, self._has_gaps)

    def _has_gaps(self, source: Source) -> bool:
        return any(each.gaps for each in self.map(source, MapOptions(opset=self.default_opset)).mappings)

    def example_source(self, op: str, example: Example) -> Source:
        from convkit.formats.torch.single import single_op

        return single_op(op, example)

    def dynamic_example_source(self, op: str, example: Example) -> Source:
        from convkit.formats.torch.single import single_op

        return single_op(op, example, dynamic=True)

    def rules(self) -> RuleSet:
        from convkit.routes.torch_onnx.registry import RULES

        return RULES.filled_from(f"{__name__}.rules")

    def map(self, source: Source, options: MapOptions) -> Target:
        from convkit.formats.onnx.builder import OnnxBuilder
        from convkit.formats.onnx.parts import PartsTarget
        from convkit.formats.onnx.profiles import within_profile
        from convkit.formats.onnx.target import OnnxTarget
        from convkit.mapping.dispatch import Toolkit, dispatch

        assert isinstance(source, GraphSource) and options.opset is not None
        toolkit = Toolkit(OnnxBuilder, self.rules(), options.overrides, self.opsets, source.decompose, options.checks)
        draft = within_profile(source.graph, dispatch(source.graph, toolkit, options.opset), options)
        apart = source.external_data if options.external_data is None else bool(options.external_data)
        kind = PartsTarget if source.parts else OnnxTarget
        target = kind(source.graph, draft, options.opset, external_data=apart, companions=source.write_companions)
        target.parts = source.parts
        return target


ROUTE = TorchToOnnx()
