"""Half precision, with onnxruntime's list of unsafe ops and its rounding of weights.

Each node is wrapped in casts, so that every layer can still be cut out and compared in float32.
In the saved graph the casts between two half-precision nodes cancel.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
from onnx import TensorProto
from onnxruntime.transformers.float16 import DEFAULT_OP_BLOCK_LIST, convert_np_to_float16

from convkit.comparison.windows import Windows, source_values
from convkit.formats.onnx import spec
from convkit.ir.graph import Array, Graph, Node, Value
from convkit.ir.passes import prune, substitute
from convkit.mapping.draft import Mapping
from convkit.mapping.source import GraphSource
from convkit.system.errors import RunError
from convkit.tuning.kernels import DOMAIN
from convkit.tuning.tuned import memory_of

_HALF, _SINGLE = np.dtype(np.float16), np.dtype(np.float32)
_LIMITS = np.finfo(np.float16)
_KEPT = {*DEFAULT_OP_BLOCK_LIST, "Cast", "CastLike", "Identity", "Pow", "ReduceMean", "ReduceSum", "Sqrt", "Reciprocal"}
"""A norm that is spelled out squares its input, which overflows from 256 up."""
_HEADROOM = 4  # later inputs may be larger than those that were seen
_MASK = 1e30  # beyond this lie the fills of masks, which are followed from their constants
_ROUNDED_AT_ONCE = 1 << 16  # elements; onnxruntime's rounding makes many passes, which are quick in the cache


class Fp16:
    """Rewrites every layer that computes in float32. Layers must come in execution order."""

    def __init__(self, opset: int, large: Collection[str]) -> None:
        self.opset, self._large = opset, large
        self._wide: set[Value] = set()
        """Values that may not fit, such as masks filled with the lowest float32."""
        self._fixed: set[Value] = set()
        self._views: dict[Value, Node] = {}
        self._weights: dict[Hashable, Value] = {}

    def rewrite(self, layer: Mapping, excluded: bool) -> tuple[Node, ...]:
        """The layer's nodes in float16."""
        spelled_out_norm = "norm" in layer.node.op and not any("Normalization" in node.op for node in layer.nodes)
        large = any(value.name in self._large for value in (*layer.node.inputs, *layer.node.outputs))
        nodes: list[Node] = []
        for node in layer.nodes:
            safe = self._note(node) and not (excluded or spelled_out_norm or large)
            nodes += self._wrapped(node) if safe else [node]
        return tuple(nodes)

    def finish(self, graph: Graph) -> Graph:
        """Drop each cast to float32 that is cast straight back."""
        casts = [node for node in graph.nodes if node.op == "onnx.Cast"]
        halves = {n.outputs[0]: n.args[0] for n in casts if (n.args[0].dtype, n.outputs[0].dtype) == (_HALF, _SINGLE)}
        swaps = {n.outputs[0]: halves[n.args[0]] for n in casts if n.args[0] in halves and n.outputs[0].dtype == _HALF}
        return prune(substitute(graph, swaps))

    def _note(self, node: Node) -> bool:
        """Keep track of what the node makes, and say whether it can run in float16."""
        op = node.op.rpartition(".")[2]
        floats = [value for value in node.inputs if value.dtype == np.float32]
        wide = any(value in self._wide or _overflows(value.const) for value in floats)
        if wide and op not in ("Softmax", "Attention", "Shape"):
            self._wide.update(node.outputs)
        if all(value.const is not None or value in self._fixed for value in node.inputs):
            self._fixed.update(node.outputs)
            if op in ("Transpose", "Identity"):
                self._views[node.outputs[0]] = node
            return False
        epsilon = any(
            v.const is not None and v.const.size == 1 and 0 < abs(v.const).max() < _LIMITS.tiny for v in floats
        )
        tensors = all(value.kind != "sequence" for value in (*node.inputs, *node.outputs)) and not node.subgraphs
        return bool(floats) and tensors and not wide and not epsilon and op not in _KEPT

    def _wrapped(self, node: Node) -> list[Node]:
        narrow_inputs, narrow_outputs = self._places(node)
        before: list[Node] = []
        args = tuple(self._half(arg, node, before) if i in narrow_inputs else arg for i, arg in enumerate(node.args))
        outputs = tuple(_twin(value) if i in narrow_outputs else value for i, value in enumerate(node.outputs))
        after = [_cast(node, f"out{i}", outputs[i], node.outputs[i]) for i in narrow_outputs]
        return [*before, replace(node, args=args, outputs=outputs), *after]

    def _places(self, node: Node) -> tuple[list[int], list[int]]:
        """The inputs and the outputs that become float16. Resize's scales, for one, must not."""
        inputs, outputs = (
            [i for i, value in enumerate(side) if value is not None and value.dtype == np.float32]
            for side in (node.args, node.outputs)
        )
        domain, _, op = node.op.rpartition(".")
        if domain == DOMAIN:
            return inputs, outputs[::3] if op == "SkipLayerNormalization" else outputs
        schema = spec.schema(op, self.opset) if domain == "onnx" else None
        if schema is None:
            return [], []
        inputs = [i for i in inputs if spec.type_string(_HALF) in schema.allowed.get(schema.input_type(i), ())]
        return inputs, [i for i in outputs if schema.output_type(i) in map(schema.input_type, inputs)]

    def _half(self, value: Value, reader: Node, before: list[Node]) -> Value:
        if value.const is None:
            before.append(_cast(reader, f"in{len(before)}", value, _twin(value)))
            return before[-1].outputs[0]
        if view := self._views.get(value):  # so that a tied table and its transpose stay one weight
            whole = self._half(view.args[0], reader, before)
            if view.op == "onnx.Identity" or whole.const is None:
                return whole if view.op == "onnx.Identity" else self._weight(value)
            result = Value.of(f"{value.name}_fp16", whole.const.transpose(view.kwargs.get("perm")))
            name = f"{reader.name}/in{len(before)}/Transpose"
            before.append(replace(view, name=name, args=(whole,), outputs=(result,), layer=reader.layer))
            return result
        return self._weight(value)

    def _weight(self, value: Value) -> Value:
        assert value.const is not None
        key = memory_of(value.const)
        if key not in self._weights:
            rounded = np.concatenate([convert_np_to_float16(strip) for strip in _strips(value.const)])
            self._weights[key] = Value.of(f"{value.name}_fp16", rounded.reshape(value.const.shape))
        return self._weights[key]


def large_values(source: GraphSource) -> set[str]:
    """The source's values that come near the largest float16 on its own cases. Raises if it cannot be run."""
    found = set()
    for case in (case for case in source.cases() if not case.probe):
        windows, known = Windows(source, source.graph.nodes, case.feeds), case.feeds
        for window in windows:
            with suppress(*([RunError] if case.generated else [])):
                made = (value for node in source.graph.nodes[window] for value in node.outputs)
                known = source_values(source, made, known)
                found |= {name for name, data in known.items() if _is_large(data)}
                known = windows.carried(window, known)
    return found


def _is_large(data: object) -> bool:
    if not isinstance(data, np.ndarray) or data.dtype != _SINGLE:
        return False
    size = np.abs(data)
    return bool(((size > _LIMITS.max / _HEADROOM) & (size < _MASK)).any())


def _strips(data: Array) -> Iterator[Array]:
    flat = data.reshape(-1)
    return (flat[start : start + _ROUNDED_AT_ONCE] for start in range(0, max(flat.size, 1), _ROUNDED_AT_ONCE))


def _overflows(data: Array | None) -> bool:
    if data is None or not data.size or max(-data.min(), data.max()) <= _LIMITS.max:
        return False
    return bool((np.isfinite(data) & (abs(data) > _LIMITS.max)).any())


def _twin(value: Value) -> Value:
    return Value(f"{value.name}_fp16", _HALF, value.dims, None, value.kind)


def _cast(beside: Node, place: str, value: Value, result: Value) -> Node:
    to = TensorProto.FLOAT16 if result.dtype == _HALF else TensorProto.FLOAT
    name = f"{beside.name}/{place}/Cast"
    return Node(name, "onnx.Cast", (value,), {"to": to}, (result,), beside.origin, layer=beside.layer)
