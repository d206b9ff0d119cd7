"""ONNX's shape inference over a whole model, kept from filling the memory.

It holds every entry of a shape that it computes and every axis that it infers, and one node can double either.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from onnx import GraphProto, ModelProto, NodeProto, helper, inliner, shape_inference

from convkit.formats.onnx.tensors import all_graphs, all_nodes, subgraphs
from convkit.system.limits import RANK

_PROPAGATING = {"Add", "Cast", "Concat", "Gather", "Mul", "Shape", "Size", "Slice", "Squeeze", "Sub", "Unsqueeze"}
_LONGEST_UNKNOWN = 1024  # ONNX follows the entries of any vector up to this length
_MOST_ENTRIES = 1 << 21  # in all; each takes about 60 bytes
_MOST_AXES = 2048  # that a value may have gained before we look at what has become of it
POOLS = ("MaxPool", "AveragePool", "LpPool")


def infer_shapes(model: ModelProto) -> ModelProto:
    """`model` with its values' types. Computed shapes are followed too, unless they are too long to be shapes."""
    originals = {}
    for index, node in enumerate(all_nodes(model.graph.node)):
        is_pool = node.op_type in POOLS and node.domain in ("", "ai.onnx")
        given = {each.name: helper.get_attribute_value(each) for each in node.attribute} if is_pool else {}
        if pads := floor_pads(given):
            originals[index] = NodeProto.FromString(node.SerializeToString())
            del node.attribute[:]
            node.attribute.extend(helper.make_attribute(*x) for x in (given | {"ceil_mode": 0, "pads": pads}).items())
    result = _inferred(model)
    for each in (model, result) if originals else ():
        for index, node in enumerate(all_nodes(each.graph.node)):
            if index in originals:
                node.CopyFrom(originals[index])
    return result


def floor_pads(pool: Mapping[str, Any]) -> list[int]:
    """The pads that give a pool with `ceil_mode` the same windows without it; none unless that matters.

    Runtimes drop a window that starts in the padding. Before opset 22, ONNX's inference counts it.
    """
    if not pool.get("ceil_mode") or pool.get("auto_pad", "NOTSET") not in ("NOTSET", b"NOTSET"):
        return []
    rank = len(kernel := pool["kernel_shape"])
    pads, strides = list(pool.get("pads") or [0] * 2 * rank), pool.get("strides") or [1] * rank
    reaches = [(size - 1) * step for size, step in zip(kernel, pool.get("dilations") or [1] * rank, strict=True)]
    ends = [pad + stride - 1 for pad, stride in zip(pads[rank:], strides, strict=True)]
    kept = list(map(min, ends, reaches))
    return [] if kept == ends else pads[:rank] + kept


def _inferred(model: ModelProto) -> ModelProto:
    flat = inliner.inline_local_functions(model) if model.functions else model
    stages = _stages(flat)

    def inferred(whole: ModelProto, follow: bool) -> ModelProto:
        for reached in range(1, max((stage for stage, _ in stages), default=0) + 1):
            waiting = [(node, node.op_type) for stage, node in stages if stage >= reached]
            for node, _ in waiting:
                node.op_type = "NotYet"  # inference leaves the result of an unknown op open
            try:
                _checked(shape_inference.infer_shapes(flat, data_prop=follow))
            finally:
                for node, op in waiting:
                    node.op_type = op
        return _checked(shape_inference.infer_shapes(whole, data_prop=follow))

    return inferred(model, _entries(flat) <= _MOST_ENTRIES or _entries(inferred(flat, False)) <= _MOST_ENTRIES)


def _stored(model: ModelProto) -> dict[str, Sequence[int]]:
    """The shapes of the constants."""
    shapes: dict[str, Sequence[int]] = {t.name: t.dims for graph in all_graphs(model) for t in graph.initializer}
    for node in all_nodes(model.graph.node):
        for value in node.attribute if node.op_type == "Constant" else ():
            shapes[node.output[0]] = [len(value.ints)] if value.ints else value.t.dims
    return shapes


def _entries(model: ModelProto) -> int:
    """An upper bound on the entries of all the vectors that inference would follow."""
    known = {name: math.prod(dims) if len(dims) < 2 else 1 for name, dims in _stored(model).items()}
    for graph in all_graphs(model):
        for value in (*graph.input, *graph.value_info):
            shape = value.type.tensor_type.shape.dim
            if len(shape) > 1:
                known.setdefault(value.name, 1)
            elif value.type.tensor_type.HasField("shape") and all(dim.HasField("dim_value") for dim in shape):
                known.setdefault(value.name, min(max(shape[0].dim_value, 1) if shape else 1, _LONGEST_UNKNOWN))
    lengths: dict[str, int] = {}
    total = 0
    for node in all_nodes(model.graph.node):
        if node.op_type in _PROPAGATING:
            given = [lengths.get(name) or known.get(name, _LONGEST_UNKNOWN) for name in node.input if name]
            lengths[node.output[0]] = length = _length(node, given)
            if (total := total + length) > _MOST_ENTRIES:
                break
    return total


def _length(node: NodeProto, given: list[int]) -> int:
    if node.op_type == "Concat":
        return 1 if any(attribute.i > 0 for attribute in node.attribute) else sum(given)
    return {"Shape": RANK.most, "Size": 1, "Gather": given[-1]}.get(node.op_type) or max(given)


def _stages(model: ModelProto) -> list[tuple[int, NodeProto]]:
    """The nodes that must wait until the ranks before them are checked, each with its turn. Few models have any."""
    stored = _stored(model)
    bounds = {name: (0, len(dims)) for name, dims in stored.items()}  # a stage, and the most axes within it
    stages = []
    for node in _inside_out(model.graph):
        inner = [value.name for graph in subgraphs(node) for value in graph.output]
        if not (given := [bounds.get(value, (0, RANK.most)) for value in (*node.input, *inner)]):
            continue
        stage = max(given)[0]
        ranks = [rank if own == stage else min(rank, RANK.most) for own, rank in given]
        most = 1 if node.op_type == "Shape" else max(ranks)
        if node.op_type in ("Gather", "GatherND"):
            most = sum(ranks) - 1
        elif node.op_type == "Unsqueeze":
            listed = stored.get(node.input[-1], ())
            most += sum(len(axes.ints) for axes in node.attribute) + math.prod(listed)
        if most > _MOST_AXES:
            stage, most = stage + 1, 2 * RANK.most
            stages.append((stage, node))
        bounds.update(dict.fromkeys(filter(None, node.output), (stage, most)))
    return stages


def _inside_out(graph: GraphProto) -> Iterator[NodeProto]:
    for node in graph.node:
        for inner in subgraphs(node):
            yield from _inside_out(inner)
        yield node


def _checked(model: ModelProto) -> ModelProto:
    for graph in all_graphs(model):
        for value in (*graph.input, *graph.value_info, *graph.output):
            if (rank := len(value.type.tensor_type.shape.dim)) > RANK.most:
                RANK.check(rank, f"the value {value.name!r}")
    return model
