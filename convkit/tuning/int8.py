"""Dynamic int8 quantization by onnxruntime's quantizer, one node at a time.

A model of one node keeps every new node tied to its layer, and never nears protobuf's 2 GiB.
"""

from __future__ import annotations

import logging
import tempfile
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from onnxruntime.quantization import QuantType, quantize_dynamic

from convkit.formats.onnx.builder import OnnxBuilder
from convkit.formats.onnx.read import read_graph
from convkit.formats.onnx.write import outline
from convkit.ir.graph import Graph, Node, Value
from convkit.ir.passes import substitute
from convkit.mapping.draft import Mapping
from convkit.system.errors import ConvkitError, first_line
from convkit.system.quiet import without_logs
from convkit.tuning.tuned import memory_of

_WEIGHT_AT = {
    "onnx.MatMul": 1,
    "onnx.Gemm": 1,
    "onnx.Conv": 1,
    "onnx.Gather": 0,
    "com.microsoft.Attention": 1,
    "com.microsoft.EmbedLayerNormalization": 2,
}


class Int8:
    """Rewrites the layers that have weights. Activations are quantized as the model runs."""

    def __init__(self, opset: int, *, per_channel: bool, reduce_range: bool) -> None:
        self.opset, self.per_channel, self.reduce_range = opset, per_channel, reduce_range
        self._templates: dict[Hashable, Graph] = {}

    def rewrite(self, layer: Mapping, excluded: bool) -> tuple[Node, ...]:
        """The layer's nodes in int8."""
        if excluded:
            return layer.nodes
        return tuple(new for node in layer.nodes for new in (self._spliced(node) if _applies(node, layer) else [node]))

    def finish(self, graph: Graph) -> Graph:
        return graph

    def _spliced(self, node: Node) -> list[Node]:
        live = [arg for arg in node.args if arg is not None and arg.const is None]
        stored = tuple(arg and (arg.rank if arg.const is None else memory_of(arg.const)) for arg in node.args)
        key = (node.op, repr(node.kwargs), stored)
        if key not in self._templates:  # layers that share a weight share its int8 form
            self._templates[key] = self._quantized(node)
        template = self._templates[key]
        swaps = dict(zip((*template.inputs, *template.outputs), (*live, *node.outputs), strict=True))
        for inner in template.nodes:
            for value in inner.outputs:
                swaps.setdefault(value, value.like(f"{node.name}/{value.name}"))
        return [
            replace(
                inner,
                name=f"{node.name}/{index}/{inner.op.rpartition('.')[2]}",
                outputs=tuple(swaps[value] for value in inner.outputs),
                origin=node.origin,
                layer=node.layer,
                native=None,
            )
            for index, inner in enumerate(substitute(template, swaps).nodes)
        ]

    def _quantized(self, node: Node) -> Graph:
        args = tuple(
            arg and (arg.like(f"in{i}") if arg.const is None else Value.of(f"{arg.name}.{i}", arg.const))
            for i, arg in enumerate(node.args)
        )
        outputs = [value.like(f"out{i}") for i, value in enumerate(node.outputs)]
        inputs = [arg for arg in args if arg is not None and arg.const is None]
        nodes = [replace(node, args=args, outputs=tuple(outputs))]
        if node.op == "com.microsoft.Attention" and len(args) > 3:
            nodes = _with_projection_apart(nodes[0], self.opset)
        alone = Graph(inputs, nodes, outputs, [value.name for value in outputs])
        convolution = node.op == "onnx.Conv"
        with tempfile.TemporaryDirectory(prefix="convkit-") as folder, _silent():
            path = Path(folder, "layer.onnx")
            outline(alone, self.opset).write(path)
            try:
                quantize_dynamic(
                    path,
                    path,
                    # MatMulInteger takes a scale for each column of a matrix, but not of a batch of them.
                    per_channel=self.per_channel and not (node.op == "onnx.MatMul" and node.args[1].rank > 2),
                    # ConvInteger has an unsigned kernel in every release, and that one cannot saturate.
                    reduce_range=self.reduce_range and not convolution,
                    weight_type=QuantType.QUInt8 if convolution else QuantType.QInt8,
                    extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
                )
            except Exception as error:
                raise ConvkitError(
                    f"onnxruntime cannot quantize {node.op} at {node.origin}: {first_line(error)}. "
                    f"Pass exclude=[{node.layer!r}]."
                ) from error
            return read_graph(onnx.load(path))


def _with_projection_apart(attention: Node, opset: int) -> list[Node]:
    """QAttention has no input for a bias on the scores, and the quantizer would drop ours in silence."""
    x, weight, bias, _, _, scores_bias = attention.args
    g = OnnxBuilder(opset)
    g.layer = g.node = attention
    parts = g.Split(g.MatMul(x, weight), axis=2, outputs=3)
    g.emit("com.microsoft.MultiHeadAttention", [*parts, bias, None, scores_bias], attention.kwargs, attention.outputs)
    return g.nodes


def _applies(node: Node, layer: Mapping) -> bool:
    if node.op not in _WEIGHT_AT or node.outputs[0].const is not None:
        return False
    position = _WEIGHT_AT[node.op]
    weight, data = node.args[position], node.args[0 if position else 1]
    if weight.const is None or weight.dtype != np.float32 or weight.rank < 2 or data.const is not None:
        return False
    if node.op == "onnx.Gather":
        return "embedding" in layer.node.op or "lookup_table" in layer.node.op
    if node.op == "onnx.Gemm":  # the quantizer takes only a Gemm that is a plain product and a sum
        return node.kwargs.get("alpha", 1) == node.kwargs.get("beta", 1) == 1 and not node.kwargs.get("transA")
    return True


@contextmanager
def _silent() -> Iterator[None]:
    """The quantizer logs advice on the root logger, which would also give that logger a handler."""
    handler = logging.NullHandler()
    logging.root.addHandler(handler)
    try:
        with without_logs("root"):
            yield
    finally:
        logging.root.removeHandler(handler)
