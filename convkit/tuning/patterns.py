"""Find the groups of torch ops that onnxruntime has one kernel for.

Matching is done on the source graph, where attention is one op or five at every opset. In the
ONNX graph it would be dozens, spelled differently by each rule and opset.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, TypeVar

import numpy as np

from convkit.ir.graph import Graph, Node, Value
from convkit.ir.passes import prune

FUSED = "fused"
"""The namespace of the nodes that stand for a group."""
_T = TypeVar("_T")
_RESHAPES = {"view", "reshape", "_unsafe_view", "flatten", "unflatten"}
_COPIES = {"contiguous", "clone", "alias", "detach", "to", "type_as", "lift_fresh_copy", *_RESHAPES}


class _NoMatch(Exception):
    pass


@dataclass(frozen=True)
class Group:
    """Source nodes, and the one node that does their work. It has the name of the last of them."""

    fused: Node
    members: tuple[Node, ...]


def fuse(graph: Graph, fixed: Collection[str]) -> tuple[Graph, list[Group]]:
    """`graph` with every group replaced. Nodes named in `fixed` join no group."""
    matcher = _Matcher(graph, fixed)
    groups = list(matcher.groups())
    fused = {group.fused.name: group.fused for group in groups}
    gone = {node.name for group in groups for node in group.members} - fused.keys()
    nodes = [fused.get(node.name, node) for node in graph.nodes if node.name not in gone]
    return prune(replace(graph, nodes=nodes)), groups


def _kind(node: Node) -> str:
    """`add` for `aten.add.Tensor` and `aten.add_.Tensor`."""
    namespace, name, *_ = (*node.op.split("."), "")
    return name.rstrip("_") if namespace == "aten" else ""


def _arguments(node: Node) -> dict[str, Any]:
    defaults = {parameter.name: parameter.default for parameter in node.parameters}
    return defaults | dict(zip(defaults, node.args, strict=False)) | node.kwargs


def _need(condition: object) -> None:
    if not condition:
        raise _NoMatch


def _is_weight(value: Any, rank: int) -> bool:
    return isinstance(value, Value) and value.const is not None and value.rank == rank and value.dtype == np.float32


def _passes_on(node: Node) -> bool:
    """Whether the node's result is its first argument, as with dropout in eval mode."""
    if not node.args or len(node.outputs) != 1 or not isinstance(node.args[0], Value):
        return False
    if _kind(node) == "dropout":
        return not _arguments(node)["train"]
    if _kind(node) == "slice":
        given = _arguments(node)
        return not given["start"] and given["end"] in (None, 2**63 - 1) and given["step"] == 1
    return _kind(node) in _COPIES and node.args[0].type == node.outputs[0].type and None not in node.args[0].shape


def _swaps(node: Node, first: int, second: int) -> bool:
    """Whether the node exchanges these two of four axes."""
    if _kind(node) == "transpose" and node.args[0].rank == 4:
        return {axis % 4 for axis in node.args[1:]} == {first, second}
    order = [{first: second, second: first}.get(axis, axis) for axis in range(4)]
    return _kind(node) == "permute" and [axis % 4 for axis in node.args[1]] == order


class _Matcher:
    def __init__(self, graph: Graph, fixed: Collection[str]) -> None:
        self.graph, self.taken = graph, set(fixed)
        self.position = {node: index for index, node in enumerate(graph.nodes)}
        self.maker = {value: node for node in graph.nodes for value in node.outputs}
        self.readers: dict[Value, list[Node]] = defaultdict(list)
        for node in graph.nodes:
            for value in set(node.inputs):
                self.readers[value].append(node)
        self.members: list[Node] = []

    def groups(self) -> Iterator[Group]:
        """Each pattern is tried from the node that ends it."""
        attending = (self.attention, self.any_attention, self.rotary)
        norms = (self.embed_layer_norm, self.skip_layer_norm, self.skip_rms_norm)
        for pattern in (*attending, *norms, self.bias_gelu, self.quantizer):
            for node in self.graph.nodes:
                self.members = [node]
                try:
                    _need(len(node.outputs) == 1 and node.outputs[0].dtype == np.float32 and node.outputs[0].dims)
                    fused = pattern(node)
                    _need(self.is_closed(fused, node))
                except _NoMatch:
                    continue
                self.taken.update(member.name for member in self.members)
                yield Group(fused, tuple(self.members))

    def is_closed(self, fused: Node, last: Node) -> bool:
        """Whether everything that others read from the group is given by `fused`, and in time."""
        for member in self.members:
            for value in member.outputs:
                outside = [reader for reader in self.readers[value] if reader not in self.members]
                if value not in fused.outputs and (outside or value in self.graph.outputs):
                    return False
                if any(self.position[reader] < self.position[last] for reader in outside):
                    return False
        return self.taken.isdisjoint(member.name for member in self.members)

    def peek(self, value: Any) -> Node | None:
        """The node that makes `value`, looking through those that only pass it on."""
        node = self.maker.get(value) if isinstance(value, Value) else None
        return self.peek(node.args[0]) if node and _passes_on(node) else node

    def is_made_by(self, value: Any, *kinds: str) -> bool:
        node = self.peek(value)
        return node is not None and _kind(node) in kinds

    def take(self, value: Any, *kinds: str) -> Node:
        """Add the maker of `value` to the group, with the nodes in between."""
        _need(self.is_made_by(value, *kinds))
        while _passes_on(node := self.maker[value]):
            self.members.append(node)
            value = node.args[0]
        self.members.append(node)
        return node

    def node(self, op: str, last: Node, about: Node, *args: Any, **kwargs: Any) -> Node:
        return Node(last.name, f"{FUSED}.{op}", args, kwargs, last.outputs, about.origin)

    def maybe(self, part: Callable[[], _T]) -> _T | None:
        """A part of a pattern that it can do without."""
        before = len(self.members)
        try:
            found = part()
            added = self.members[before:]
            _need(all(self.is_inner(value) for member in added for value in member.outputs))
            _need(self.taken.isdisjoint(member.name for member in added))
        except _NoMatch:
            del self.members[before:]
            return None
        return found

    def is_inner(self, value: Value) -> bool:
        return value not in self.graph.outputs and all(reader in self.members for reader in self.readers[value])

    def core(self, merge: Node) -> tuple[Node, list[Value], Value | None, dict[str, Any]]:
        """The attention whose heads `merge` joins, with its query, key and value, its mask and its options."""
        _need(_kind(merge) in _RESHAPES and merge.outputs[0].rank == 3)
        swap = self.take(merge.args[0], "transpose", "permute")
        _need(_swaps(swap, 1, 2) and swap.outputs[0].shape[:2] == merge.outputs[0].shape[:2])
        core = self.take(swap.args[0], "scaled_dot_product_attention", "matmul")
        return core, *(self.spelled_out(core) if _kind(core) == "matmul" else self.one_op(core))

    def any_attention(self, merge: Node) -> Node:
        """Attention over keys and values that are made elsewhere: a cache's, or an encoder's."""
        core, (query, key, value), mask, options = self.core(merge)
        _need(query.rank == 4 and key.type == value.type and None not in (*query.shape, *key.shape))
        batch, heads, length, width = query.shape
        _need(isinstance(heads, int) and isinstance(width, int) and not options.pop("causal", False))
        _need(key.rank == 4 and key.shape[::3] == (batch, width) and isinstance(key.shape[1], int))
        _need(key.shape[1] == heads or _arguments(core).get("enable_gqa"))
        if mask is not None:
            _need(mask.rank == 4 and mask.dtype in (np.float32, np.bool_) and mask.shape[2:] == (length, key.shape[2]))
            _need(mask.shape[0] in (1, batch) and mask.shape[1] in (1, heads))
        if mask is None or mask.shape[1] == 1:
            key, value = self.maybe(lambda: self.both(self.unrepeated, key, value)) or (key, value)
        if key.shape[1] != heads:
            _need(mask is None or mask.shape[1] == 1)
            return self.node("GroupedAttention", merge, core, query, key, value, mask, **options)
        key, value = self.maybe(lambda: self.both(self.unsplit, key, value)) or (key, value)
        query = self.maybe(lambda: self.unsplit(query)) or query
        return self.node("MultiHeadAttention", merge, core, query, key, value, mask, heads=heads, **options)

    def both(self, part: Callable[[Value], Value], key: Value, value: Value) -> tuple[Value, Value]:
        key, value = part(key), part(value)
        _need(key.type == value.type)
        return key, value

    def unsplit(self, value: Value) -> Value:
        """What `value` was before it was split into heads."""
        swap = self.take(value, "transpose", "permute")
        _need(_swaps(swap, 1, 2))
        split = self.take(swap.args[0], *_RESHAPES)
        whole: Value = split.args[0]
        _need(whole.rank == 3 and whole.shape[:2] == split.outputs[0].shape[:2])
        return whole

    def unrepeated(self, value: Value) -> Value:
        """What `value` was before each head was repeated for its group of queries."""
        spread = self.take(self.take(value, *_RESHAPES).args[0], "expand")
        widened = self.take(spread.args[0], "unsqueeze")
        few: Value = widened.args[0]
        _need(widened.args[1] == 2 and few.rank == 4 and spread.outputs[0].shape[:2] == few.shape[:2])
        _need((few.shape[0], *few.shape[2:]) == (value.shape[0], *value.shape[2:]) and isinstance(few.shape[1], int))
        return few

    def rotary(self, node: Node) -> Node:
        """x·cos + [-second half, first half]·sin, where both halves turn by the same angles."""
        _need(_kind(node) == "add" and node.outputs[0].rank == 4)
        (x, cos), (turned, sin) = (self.take(each, "mul").args for each in self.summands(node))
        _need(all(isinstance(each, Value) and each.dtype == np.float32 for each in (x, cos, sin)))
        batch, _, length, width = node.outputs[0].shape
        _need(x.type == node.outputs[0].type and None not in x.shape and isinstance(width, int) and not width % 2)
        _need(cos.type == sin.type and cos.shape in ((batch, 1, length, width), (1, 1, length, width)))
        join = _arguments(self.take(turned, "cat"))
        _need(join["dim"] in (-1, 3) and len(join["tensors"]) == 2 and all(map(self.has_equal_halves, (cos, sin))))
        halves = self.take(join["tensors"][0], "neg").args[0], join["tensors"][1]
        for half, start in zip(halves, (x.shape[3] // 2, 0), strict=True):
            cut = _arguments(self.take(half, "slice"))
            _need(next(iter(cut.values())) is x and cut["dim"] in (-1, 3) and cut["step"] == 1)
            _need((cut["start"] or 0) == start and half.shape[3] == x.shape[3] // 2)
        return self.node("RotaryEmbedding", node, node, x, cos, sin)

    def has_equal_halves(self, value: Value) -> bool:
        if (node := self.peek(value)) is None:
            return False
        if _kind(node) == "cat":
            given = _arguments(node)
            return given["dim"] == -1 and len(given["tensors"]) == 2 and given["tensors"][0] is given["tensors"][1]
        keeps = _kind(node) in ("cos", "sin") or (_kind(node) == "mul" and isinstance(node.args[1], Real))
        return (keeps or (_kind(node) == "unsqueeze" and node.args[1] in (0, 1))) and self.has_equal_halves(
            node.args[0]
        )

    def attention(self, merge: Node) -> Node:
        core, parts, mask, options = self.core(merge)
        linears, splits = zip(*map(self.projection, parts), strict=True)
        x = linears[0]["input"]
        batch, length, heads, _ = splits[0]
        _need(all(each["input"] is x for each in linears) and len(set(splits)) == 1 and isinstance(heads, int))
        if mask is not None:  # the kernel broadcasts over the batch and the heads alone
            dims = (1,) * (4 - mask.rank) + mask.shape
            _need(len(dims) == 4 and mask.dtype in (np.float32, np.bool_) and None not in dims)
            _need(all(d in (1, full) for d, full in zip(dims, (batch, heads, length, length), strict=True)))
        weights, biases = ([each[name] for each in linears] for name in ("weight", "bias"))
        return self.node("Attention", merge, core, x, weights, biases, mask, heads=heads, **options)

    def one_op(self, node: Node) -> tuple[list[Value], Value | None, dict[str, Any]]:
        given = _arguments(node)
        _need(not given["dropout_p"] and not isinstance(given["scale"], Value) and given["scale"] != 0)
        _need(not (given["is_causal"] and given["attn_mask"] is not None))
        options = {"scale": given["scale"], "causal": given["is_causal"], "zero_blind_rows": True}
        return [given["query"], given["key"], given["value"]], given["attn_mask"], options

    def spelled_out(self, product: Node) -> tuple[list[Value], Value | None, dict[str, Any]]:
        """softmax(q·kᵀ·scale + mask)·v."""
        softmax = self.take(product.args[0], "softmax")
        _need(softmax.args[1] in (-1, 3))
        scores, mask, scale = softmax.args[0], None, 1.0
        if self.is_made_by(scores, "add"):
            scores, mask = self.summands(self.take(scores, "add"))
            _need(mask.dtype == np.float32)
        if self.is_made_by(scores, "mul", "div"):
            scaling = self.take(scores, "mul", "div")
            scores, factor = scaling.args
            _need(isinstance(factor, Real) and factor and not scaling.kwargs)
            scale = factor if _kind(scaling) == "mul" else 1 / factor
        query, keys = self.take(scores, "matmul").args
        flip = self.take(keys, "transpose", "permute")
        _need(_swaps(flip, 2, 3))
        return [query, flip.args[0], product.args[1]], mask, {"scale": float(scale)}

    def projection(self, value: Value) -> tuple[dict[str, Any], tuple[Any, ...]]:
        """A linear layer whose result is split into heads: its arguments, and the split shape."""
        swap = self.take(value, "transpose", "permute")
        _need(_swaps(swap, 1, 2))
        split = self.take(swap.args[0], *_RESHAPES)
        linear = _arguments(self.take(split.args[0], "linear"))
        x, shape = linear["input"], split.outputs[0].shape
        _need(x.rank == 3 and x.shape[:2] == shape[:2] and None not in shape and _is_weight(linear["weight"], 2))
        _need(linear["bias"] is None or _is_weight(linear["bias"], 1))
        return linear, shape

    def summands(self, add: Node) -> tuple[Value, Value]:
        given = _arguments(add)
        _need(given.get("alpha", 1) == 1 and all(isinstance(arg, Value) for arg in add.args[:2]))
        return add.args[0], add.args[1]

    def norm(self, node: Node) -> tuple[Value, Value, Value, float]:
        """The input, scale, bias and epsilon of a layer norm over the last of three axes."""
        _need(_kind(node) == "layer_norm" and node.outputs[0].rank == 3)
        given = _arguments(node)
        _need(_is_weight(given["weight"], 1) and _is_weight(given["bias"], 1))
        return given["input"], given["weight"], given["bias"], given["eps"]

    def lookups(self, value: Value) -> list[tuple[Value, Value]]:
        """The table and the ids of each embedding in a sum of them."""
        node = self.take(value, "add", "embedding")
        if _kind(node) == "add":
            return [lookup for summand in self.summands(node) for lookup in self.lookups(summand)]
        return [(node.args[0], node.args[1])]

    def embed_layer_norm(self, node: Node) -> Node:
        x, scale, bias, eps = self.norm(node)
        lookups = self.lookups(x)
        batch, length, width = x.shape
        _need(len(lookups) in (2, 3) and all(_is_weight(table, 2) and table.shape[1] == width for table, _ in lookups))
        # Only the positions may be one row for the whole batch.
        *per_token, position = sorted(lookups, key=lambda lookup: lookup[1].shape != (batch, length))
        _need(all(ids.shape == (batch, length) for _, ids in per_token))
        _need(position[1].shape in ((batch, length), (1, length), (length,)))
        word, segment = (*per_token, (None, None))[:2]
        return self.node("EmbedLayerNormalization", node, node, *word, *position, *segment, scale, bias, eps=eps)

    def skip_layer_norm(self, node: Node) -> Node:
        x, scale, bias, eps = self.norm(node)
        return self.after_a_sum("SkipLayerNormalization", node, x, scale, bias, eps=eps)

    def skip_rms_norm(self, node: Node) -> Node:
        """scale · x / √(mean(x²) + eps), as transformers spells it."""
        _need(_kind(node) == "mul" and node.outputs[0].rank == 3)
        scale, normed = node.args if _is_weight(node.args[0], 1) else node.args[::-1]
        x, factor = self.take(normed, "mul").args
        shifted = self.take(self.take(factor, "rsqrt").args[0], "add")
        mean = self.take(shifted.args[0], "mean")
        square = self.take(mean.args[0], "pow")
        _need(square.args[0] is x and square.args[1] == 2 and _arguments(shifted).get("alpha", 1) == 1)
        _need(
            _arguments(mean).get("dim") in ([-1], [2])
            and _arguments(mean)["keepdim"]
            and isinstance(shifted.args[1], Real)
        )
        _need(_is_weight(scale, 1) and x.type == node.outputs[0].type and scale.shape == x.shape[2:])
        return self.after_a_sum("SkipSimplifiedLayerNormalization", node, x, scale, eps=float(shifted.args[1]))

    def after_a_sum(self, op: str, node: Node, x: Value, *weights: Value, eps: float) -> Node:
        first, second = self.summands(self.take(x, "add"))
        _need(first.type == second.type == x.type and None not in x.shape)
        fused = self.node(op, node, node, first, second, *weights, eps=eps)
        # A pre-norm block goes on with the sum, which the kernel gives too.
        inner = (value for member in self.members[1:] for value in member.outputs)
        wanted = [value for value in inner if not self.is_inner(value) and self.peek(value) is self.peek(x)]
        return replace(fused, outputs=(*fused.outputs, *wanted[:1]))

    def quantizer(self, node: Node) -> Node:
        _need(node.op == "convkit.fake_quantize.default")
        return self.node("QuantizeLinear", node, node, *node.args)

    def bias_gelu(self, node: Node) -> Node:
        _need(_kind(node) == "gelu")
        linear = self.take(node.args[0], "linear")
        given = _arguments(linear)
        _need(_is_weight(given["weight"], 2) and _is_weight(given["bias"], 1))
        op = "BiasGelu" if _arguments(node)["approximate"] == "none" else "FastGelu"
        return self.node(op, node, linear, given["input"], given["weight"], given["bias"])
