"""What the routes from ONNX share."""

from __future__ import annotations

import os
import sys

from convkit.mapping.route import Route
from convkit.mapping.source import Request, Source
from convkit.system.errors import ConvkitError


class FromOnnx(Route):
    """A route that loads `.onnx` files and `ModelProto`s."""

    framework = "onnxruntime"
    source_format = "onnx"
    source_suffixes = (".onnx",)

    def claims(self, request: Request) -> bool:
        if request.path is None:
            onnx = sys.modules.get("onnx")
            return onnx is not None and isinstance(request.what, onnx.ModelProto)
        return request.path.suffix.lower() == ".onnx" and os.path.isfile(request.path)

    def load(self, request: Request) -> Source:
        from convkit.formats.onnx.read import open_model
        from convkit.formats.onnx.renamed import as_requested
        from convkit.formats.onnx.source import OnnxSource

        path = request.path
        name = path.name if path else request.what.graph.name or "model"
        if request.task or request.dynamic_shapes is not None:
            raise ConvkitError(
                f"{name} is an ONNX model, which fixes its own axes and head: drop task and dynamic_shapes."
            )
        request.refuse(name, "assume", "state", "revision", "subfolder")
        return as_requested(OnnxSource(open_model(path) if path else request.what, name, path), request)
