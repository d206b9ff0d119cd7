"""Half precision, with onnxruntime's list of unsafe ops and its rounding of weights.

Each node is wrapped in casts, so that every layer can still be cut out and compared in float32.
In the saved graph the casts between two half-precision nodes cancel.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import TensorProto
from onnxruntime.transformers.float16 import DEFAULT_OP_BLOCK_LIST, convert_np_to_float16

from convkit.formats.onnx import spec
from convkit.formats.onnx.target import OnnxTarget
from convkit.ir.graph import Array, Graph, Node, Tensors, Value
from convkit.ir.passes import prune, substitute
from convkit.mapping.draft import Draft, Mapping
from convkit.mapping.loss import IN_FP16
from convkit.mapping.source import Case
from convkit.system.progress import track
from convkit.tuning.kernels import DOMAIN
from convkit.tuning.quantization.mixing import EXACT, Mixer, Plan, Rung
from convkit.tuning.quantization.watching import computed, watch_nodes
from convkit.tuning.tuned import memory_of

FP16 = "fp16"
_HALF, _SINGLE = np.dtype(np.float16), np.dtype(np.float32)
_LARGEST, _SMALLEST = float(np.finfo(np.float16).max), float(np.finfo(np.float16).tiny)
_KEPT = {*DEFAULT_OP_BLOCK_LIST, "Cast", "CastLike", "Identity", "Pow", "ReduceMean", "ReduceSum", "Sqrt", "Reciprocal"}
"""A norm that is spelled out squares its input, which overflows from 256 up."""
_HEADROOM = 4  # later inputs may be larger than those that were seen
_MASK = 1e30  # beyond this lie the fills of masks, which are followed from their constants
_SQUARING = (
    "LayerNorm",
    "RMSNorm",
    "InstanceNorm",
    "GroupNorm",
    "LpNorm",
    "MeanVarianceNorm",
    "ReduceL2",
    "LRN",
)
_ROUNDED_AT_ONCE = 1 << 16  # elements; onnxruntime's rounding makes many passes, which are quick in the cache


class Fp16(Mixer):
    """A unit is a layer. One whose values were seen to come near either end of float16's range stays in float32."""

    allowed = IN_FP16

    def __init__(self, target: OnnxTarget, excluded: Collection[str], cases: Sequence[Case]) -> None:
        self._source, self.opset, self.exact, self.absorbed = target.source, target.opset, target.draft, {}
        self._layers = {mapping.node.name: mapping for mapping in self.exact.mappings}
        self._weights: dict[Hashable, Value] = {}
        rewriter = _Rewriter(self.opset, self._weights)
        self._narrowed = {mapping.node.name: rewriter.narrowed(mapping) for mapping in self.exact.mappings}
        """The nodes of each layer that compute in float16 unless their values forbid it."""
        peaks = self._peaks(self._layers.keys() - set(excluded), cases)
        unfit = {
            node.layer
            for node, sizes in peaks.items()
            if max(sizes) > _LARGEST / _HEADROOM or any(0 < size < _SMALLEST for size in sizes)
        }
        wanted = dict.fromkeys(self._layers.keys() - unfit - set(excluded), FP16)
        self.plan = dict(self.draft(wanted)[1])

    def layers(self, unit: Any) -> Sequence[str]:
        return [unit]

    def ladder(self, unit: Any) -> list[Rung]:
        stored = Graph([], computed(self._layers[unit].nodes), []).free_values()
        size = sum(value.const.nbytes for value in stored if value.const is not None)
        return [Rung(FP16, 1, size / 2, size / 2), Rung(EXACT, 0, size, size)]

    def draft(self, plan: Plan) -> tuple[Draft, dict[str, str]]:
        rewriter, mappings, schemes = _Rewriter(self.opset, self._weights), [], {}
        for layer in track(self.exact.mappings, "Quantizing"):
            mappings.append(replace(layer, nodes=rewriter.rewrite(layer, plan.get(layer.node.name, EXACT) == EXACT)))
            if mappings[-1].nodes != layer.nodes:
                schemes[layer.node.name] = FP16
        return replace(self.exact, mappings=mappings), schemes

    def finish(self, graph: Graph) -> Graph:
        """Drop each cast to float32 that is cast straight back."""
        casts = [node for node in graph.nodes if node.op == "onnx.Cast"]
        halves = {n.outputs[0]: n.args[0] for n in casts if (n.args[0].dtype, n.outputs[0].dtype) == (_HALF, _SINGLE)}
        swaps = {n.outputs[0]: halves[n.args[0]] for n in casts if n.args[0] in halves and n.outputs[0].dtype == _HALF}
        return prune(substitute(graph, swaps))

    def overflows(self, layers: Sequence[str], feeds: Tensors) -> dict[str, float]:
        found: dict[str, float] = {}
        for node, sizes in self._peaks(layers, [Case("", feeds, generated=True)]).items():
            if max(sizes) > _LARGEST:
                found[node.layer] = max(found.get(node.layer, 0), *sizes)
        return found

    def _peaks(self, layers: Collection[str], cases: Sequence[Case]) -> dict[Node, list[float]]:
        """For each node of these layers, the largest magnitude in each tensor that it reads, makes or holds inside."""
        chosen = {node.outputs[0] for name in layers for node in self._narrowed[name]}
        peaks: dict[Node, list[float]] = {}
        for _, node, values in watch_nodes(self._source, self.exact, self.opset, chosen, cases):
            sizes = [_peak(values.get(value)) for value in (*node.inputs, *node.outputs)]
            sizes.append(max(_inner_peak(node, values), 1))
            peaks[node] = list(map(max, sizes, peaks.get(node, sizes)))
        return peaks


class _Rewriter:
    """Rewrites every layer that computes in float32. Layers must come in execution order."""

    def __init__(self, opset: int, weights: dict[Hashable, Value]) -> None:
        self.opset, self._weights = opset, weights
        self._wide: set[Value] = set()
        """Values that may not fit, such as masks filled with the lowest float32."""
        self._fixed: set[Value] = set()
        self._views: dict[Value, Node] = {}

    def narrowed(self, layer: Mapping) -> list[Node]:
        """Those of the layer's nodes that can compute in float16."""
        spelled_out_norm = "norm" in layer.node.op and not any("Normalization" in node.op for node in layer.nodes)
        return [node for node in layer.nodes if self._note(node) and not spelled_out_norm]

    def rewrite(self, layer: Mapping, excluded: bool) -> tuple[Node, ...]:
        """The layer's nodes in float16."""
        narrowed = self.narrowed(layer)
        return tuple(
            new
            for node in layer.nodes
            for new in (self._wrapped(node) if node in narrowed and not excluded else [node])
        )

    def _note(self, node: Node) -> bool:
        """Keep track of what the node makes, and say whether it can run in float16."""
        op = node.op.rpartition(".")[2]
        floats = [value for value in node.inputs if value.dtype == np.float32]
        wide = any(value in self._wide or _overflows(value.const) for value in floats)
        if wide and op not in ("Softmax", "Attention", "MultiHeadAttention", "Shape"):
            self._wide.update(node.outputs)
        if all(value.const is not None or value in self._fixed for value in node.inputs):
            self._fixed.update(node.outputs)
            if op in ("Transpose", "Identity"):
                self._views[node.outputs[0]] = node
            return False
        epsilon = any(v.const is not None and v.const.size == 1 and 0 < abs(v.const).max() < _SMALLEST for v in floats)
        tensors = all(value.kind != "sequence" for value in (*node.inputs, *node.outputs)) and not node.subgraphs
        order = node.kwargs.get("perm", ())
        if op == "Transpose" and len(order) > 2 and order[0] == 1:
            return False  # before a MatMul, such a Transpose in float16 ends onnxruntime's process as it loads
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
            return inputs, outputs[::3] if op.startswith("Skip") else outputs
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


def _peak(data: object) -> float:
    if not isinstance(data, np.ndarray) or data.dtype != _SINGLE:
        return 0.0
    peak = max(float(data.max(initial=0)), -float(data.min(initial=0)))
    return peak if peak < _MASK else float(np.abs(data[np.abs(data) < _MASK]).max(initial=0))


def _inner_peak(node: Node, values: dict[Value, Any]) -> float:
    """What a kernel holds that no tensor shows: a norm's squares, or a bound on attention's scores."""
    op = node.op.rpartition(".")[2]
    data = [arg and values.get(arg, arg.const) for arg in node.args]
    if any(word in op for word in _SQUARING) and "Embed" not in op:
        return sum(map(_peak, data[: 2 if "Skip" in op else 1])) ** 2
    if not op.endswith("Attention") or data[0].dtype != _SINGLE or not data[0].size:
        return 0.0
    is_projected = node.op == f"{DOMAIN}.Attention"
    query, key, *rest = np.array_split(data[0] @ data[1], 3, -1) if is_projected else data[:2]
    key = query if key is None else key
    width = query.shape[-1] // (node.kwargs.get("num_heads") or node.kwargs.get("q_num_heads") or 1)
    lengths = [np.linalg.norm(x.reshape(-1, width) if x.size % width == 0 else x, axis=-1).max() for x in (query, key)]
    return max([float(lengths[0] * lengths[1]), *map(_peak, rest)])


def _strips(data: Array) -> Iterator[Array]:
    flat = data.reshape(-1)
    return (flat[start : start + _ROUNDED_AT_ONCE] for start in range(0, max(flat.size, 1), _ROUNDED_AT_ONCE))


def _overflows(data: Array | None) -> bool:
    if data is None or not data.size or max(-data.min(), data.max()) <= _LARGEST:
        return False
    return bool((np.isfinite(data) & (abs(data) > _LARGEST)).any())


def _twin(value: Value) -> Value:
    return Value(f"{value.name}_fp16", _HALF, value.dims, None, value.kind)


def _cast(beside: Node, place: str, value: Value, result: Value) -> Node:
    to = TensorProto.FLOAT16 if result.dtype == _HALF else TensorProto.FLOAT
    name = f"{beside.name}/{place}/Cast"
    return Node(name, "onnx.Cast", (value,), {"to": to}, (result,), beside.origin, layer=beside.layer)
