"""Find the groups of torch ops that onnxruntime has one kernel for.

Matching is done on the source graph, where attention is one op or five at every opset. In the
ONNX graph it would be dozens, spelled differently by each rule and opset.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from convkit.ir.graph import Graph, Node, Value
from convkit.ir.passes import prune
from convkit.tuning.matching import RESHAPES, Group, Matcher, arguments, is_weight, kind, need, swaps


def fuse(graph: Graph, fixed: Collection[str]) -> tuple[Graph, list[Group]]:
    """`graph` with every group replaced. Nodes named in `fixed` join no group."""
    matcher = _Matcher(graph, fixed)
    attending = (matcher.decoder_attention, matcher.attention, matcher.cached_attention, matcher.any_attention)
    norms = (matcher.embed_layer_norm, matcher.skip_layer_norm, matcher.skip_rms_norm)
    activations = (matcher.bias_gelu, matcher.swiglu)
    groups = list(matcher.groups(*attending, matcher.rotary, *norms, *activations, matcher.quantizer))
    fused = {group.fused.name: group.fused for group in groups}
    gone = {node.name for group in groups for node in group.members} - fused.keys()
    nodes = [fused.get(node.name, node) for node in graph.nodes if node.name not in gone]
    return prune(replace(graph, nodes=nodes)), groups


class _Matcher(Matcher):
    def core(self, merge: Node) -> tuple[Node, list[Value], Value | None, dict[str, Any]]:
        """The attention whose heads `merge` joins, with its query, key and value, its mask and its options."""
        need(kind(merge) in RESHAPES and merge.outputs[0].rank == 3)
        swap = self.take(merge.args[0], "transpose", "permute")
        need(swaps(swap, 1, 2) and swap.outputs[0].shape[:2] == merge.outputs[0].shape[:2])
        core = self.take(swap.args[0], "scaled_dot_product_attention", "matmul")
        return core, *(self.spelled_out(core) if kind(core) == "matmul" else self.one_op(core))

    def over_any_keys(self, merge: Node) -> tuple[Node, list[Value], Value | None, dict[str, Any]]:
        """As `core`, with keys and values of any length, and before their heads were repeated."""
        core, (query, key, value), mask, options = self.core(merge)
        need(query.rank == 4 and key.type == value.type and None not in (*query.shape, *key.shape))
        batch, heads, length, width = query.shape
        need(isinstance(heads, int) and isinstance(width, int) and not options.pop("causal", False))
        need(key.rank == 4 and key.shape[::3] == (batch, width) and isinstance(key.shape[1], int))
        need(key.shape[1] == heads or arguments(core).get("enable_gqa"))
        if mask is not None:
            need(mask.rank == 4 and mask.dtype in (np.float32, np.bool_) and mask.shape[2:] == (length, key.shape[2]))
            need(mask.shape[0] in (1, batch) and mask.shape[1] in (1, heads))
        if mask is None or mask.shape[1] == 1:
            key, value = self.maybe(lambda: self.both(self.unrepeated, key, value)) or (key, value)
        need(key.shape[1] == heads or mask is None or mask.shape[1] == 1)
        return core, [query, key, value], mask, options

    def any_attention(self, merge: Node) -> Node:
        """Attention over keys and values that are made elsewhere, such as an encoder's."""
        core, (query, key, value), mask, options = self.over_any_keys(merge)
        if key.shape[1] != (heads := query.shape[1]):
            return self.node("GroupedAttention", merge, core, query, key, value, mask, **options)
        key, value = self.maybe(lambda: self.both(self.unsplit, key, value)) or (key, value)
        query = self.maybe(lambda: self.unsplit(query)) or query
        return self.node("MultiHeadAttention", merge, core, query, key, value, mask, heads=heads, **options)

    def cached_attention(self, merge: Node) -> Node:
        """Attention that adds its keys and values to a cache."""
        core, (query, key, value), mask, options = self.over_any_keys(merge)
        need(key.shape[1] == (heads := query.shape[1]))
        past, new, present = zip(*(self.appended(each, query) for each in (key, value)), strict=True)
        key, value = self.both(self.unsplit, *new)
        query = self.maybe(lambda: self.unsplit(query)) or query
        fused = self.node("MultiHeadAttention", merge, core, query, key, value, mask, past, heads=heads, **options)
        return replace(fused, outputs=(*fused.outputs, *present))

    def decoder_attention(self, last: Node) -> Node:
        """All of Llama's: three projections, rotary positions, attention over the cache, and the last projection."""
        need(kind(last) == "linear")
        ending = self.with_weights(last)
        core, (query, key, value), mask, options = self.over_any_keys(self.take(ending["input"], *RESHAPES))
        past, new, present = zip(*(self.appended(each, query) for each in (key, value)), strict=True)
        (query, cos, sin), (key, *angles) = (self.rotary(self.take(each, "add")).args for each in (query, new[0]))
        linears = [self.projection(each)[0] for each in (query, key, new[1])]
        x = linears[0]["input"]
        need(angles[0] is cos and angles[1] is sin and all(each["input"] is x for each in linears))
        weights, biases = ([each[name] for each in (*linears, ending)] for name in ("weight", "bias"))
        fused = self.node("DecoderAttention", last, core, x, weights, biases, cos, sin, mask, past, **options)
        return replace(fused, outputs=(*fused.outputs, *present))

    def appended(self, value: Value, query: Value) -> tuple[Value, Value, Value]:
        """The past that the model is given, the part for the tokens of `query`, and the two joined."""
        join = self.take(value, "cat")
        given = arguments(join)
        need(given["dim"] in (-2, 2) and len(given["tensors"]) == 2)
        past, new = given["tensors"]
        need(past in self.graph.inputs and past.rank == 4 and past.dtype == new.dtype == np.float32)
        need(new.rank == 4 and new.shape[2] == query.shape[2])
        return past, new, join.outputs[0]

    def both(self, part: Callable[[Value], Value], key: Value, value: Value) -> tuple[Value, Value]:
        key, value = part(key), part(value)
        need(key.type == value.type)
        return key, value

    def unsplit(self, value: Value) -> Value:
        """What `value` was before it was split into heads."""
        swap = self.take(value, "transpose", "permute")
        need(swaps(swap, 1, 2))
        split = self.take(swap.args[0], *RESHAPES)
        whole: Value = split.args[0]
        need(whole.rank == 3 and whole.shape[:2] == split.outputs[0].shape[:2])
        return whole

    def unrepeated(self, value: Value) -> Value:
        """What `value` was before each head was repeated for its group of queries."""
        spread = self.take(self.take(value, *RESHAPES).args[0], "expand")
        widened = self.take(spread.args[0], "unsqueeze")
        few: Value = widened.args[0]
        need(widened.args[1] == 2 and few.rank == 4 and spread.outputs[0].shape[:2] == few.shape[:2])
        need((few.shape[0], *few.shape[2:]) == (value.shape[0], *value.shape[2:]) and isinstance(few.shape[1], int))
        return few

    def rotary(self, node: Node) -> Node:
        """x·cos + [-second half, first half]·sin, where both halves turn by the same angles."""
        need(kind(node) == "add" and node.outputs[0].rank == 4)
        (x, cos), (turned, sin) = (self.take(each, "mul").args for each in self.summands(node))
        need(all(isinstance(each, Value) and each.dtype == np.float32 for each in (x, cos, sin)))
        batch, _, length, width = node.outputs[0].shape
        need(x.type == node.outputs[0].type and None not in x.shape and isinstance(width, int) and not width % 2)
        need(cos.type == sin.type and cos.shape in ((batch, 1, length, width), (1, 1, length, width)))
        join = arguments(self.take(turned, "cat"))
        need(join["dim"] in (-1, 3) and len(join["tensors"]) == 2 and all(map(self.has_equal_halves, (cos, sin))))
        halves = self.take(join["tensors"][0], "neg").args[0], join["tensors"][1]
        for half, start in zip(halves, (x.shape[3] // 2, 0), strict=True):
            cut = arguments(self.take(half, "slice"))
            need(next(iter(cut.values())) is x and cut["dim"] in (-1, 3) and cut["step"] == 1)
            need((cut["start"] or 0) == start and half.shape[3] == x.shape[3] // 2)
        return self.node("RotaryEmbedding", node, node, x, cos, sin)

    def has_equal_halves(self, value: Value) -> bool:
        if (node := self.peek(value)) is None:
            return False
        if kind(node) == "cat":
            given = arguments(node)
            return given["dim"] == -1 and len(given["tensors"]) == 2 and given["tensors"][0] is given["tensors"][1]
        keeps = kind(node) in ("cos", "sin") or (kind(node) == "mul" and isinstance(node.args[1], Real))
        return (keeps or (kind(node) == "unsqueeze" and node.args[1] in (0, 1))) and self.has_equal_halves(node.args[0])

    def attention(self, merge: Node) -> Node:
        core, parts, mask, options = self.core(merge)
        linears, splits = zip(*map(self.projection, parts), strict=True)
        x = linears[0]["input"]
        batch, length, heads, _ = splits[0]
        need(all(each["input"] is x for each in linears) and len(set(splits)) == 1 and isinstance(heads, int))
        if mask is not None:  # the kernel broadcasts over the batch and the heads alone
            dims = (1,) * (4 - mask.rank) + mask.shape
            need(len(dims) == 4 and mask.dtype in (np.float32, np.bool_) and None not in dims)
            need(all(d in (1, full) for d, full in zip(dims, (batch, heads, length, length), strict=True)))
        weights, biases = ([each[name] for each in linears] for name in ("weight", "bias"))
        return self.node("Attention", merge, core, x, weights, biases, mask, heads=heads, **options)

    def one_op(self, node: Node) -> tuple[list[Value], Value | None, dict[str, Any]]:
        given = arguments(node)
        need(not given["dropout_p"] and not isinstance(given["scale"], Value) and given["scale"] != 0)
        need(not (given["is_causal"] and given["attn_mask"] is not None))
        options = {"scale": given["scale"], "causal": given["is_causal"], "zero_blind_rows": True}
        return [given["query"], given["key"], given["value"]], given["attn_mask"], options

    def spelled_out(self, product: Node) -> tuple[list[Value], Value | None, dict[str, Any]]:
        """softmax(q·kᵀ·scale + mask)·v."""
        softmax = self.take(product.args[0], "softmax")
        need(softmax.args[1] in (-1, 3))
        scores, mask, scale = softmax.args[0], None, 1.0
        if self.is_made_by(scores, "add"):
            scores, mask = self.summands(self.take(scores, "add"))
            need(mask.dtype == np.float32)
        if self.is_made_by(scores, "mul", "div"):
            scaling = self.take(scores, "mul", "div")
            scores, factor = scaling.args
            need(isinstance(factor, Real) and factor and not scaling.kwargs)
            scale = factor if kind(scaling) == "mul" else 1 / factor
        query, keys = self.take(scores, "matmul").args
        flip = self.take(keys, "transpose", "permute")
        need(swaps(flip, 2, 3))
        return [query, flip.args[0], product.args[1]], mask, {"scale": float(scale)}

    def projection(self, value: Value) -> tuple[dict[str, Any], tuple[Any, ...]]:
        """A linear layer whose result is split into heads: its arguments, and the split shape."""
        swap = self.take(value, "transpose", "permute")
        need(swaps(swap, 1, 2))
        split = self.take(swap.args[0], *RESHAPES)
        linear = self.with_weights(self.take(split.args[0], "linear"))
        x, shape = linear["input"], split.outputs[0].shape
        need(x.rank == 3 and x.shape[:2] == shape[:2] and None not in shape)
        return linear, shape

    def with_weights(self, linear: Node) -> dict[str, Any]:
        """The arguments of a linear layer whose weights are stored."""
        given = arguments(linear)
        need(is_weight(given["weight"], 2) and (given["bias"] is None or is_weight(given["bias"], 1)))
        return given

    def summands(self, add: Node) -> tuple[Value, Value]:
        given = arguments(add)
        need(given.get("alpha", 1) == 1 and all(isinstance(arg, Value) for arg in add.args[:2]))
        return add.args[0], add.args[1]

    def norm(self, node: Node) -> tuple[Value, Value, Value, float]:
        """The input, scale, bias and epsilon of a layer norm over the last of three axes."""
        need(kind(node) == "layer_norm" and node.outputs[0].rank == 3)
        given = arguments(node)
        need(is_weight(given["weight"], 1) and is_weight(given["bias"], 1))
        return given["input"], given["weight"], given["bias"], given["eps"]

    def lookups(self, value: Value) -> list[tuple[Value, Value]]:
        """The table and the ids of each embedding in a sum of them."""
        node = self.take(value, "add", "embedding")
        if kind(node) == "add":
            return [lookup for summand in self.summands(node) for lookup in self.lookups(summand)]
        return [(node.args[0], node.args[1])]

    def embed_layer_norm(self, node: Node) -> Node:
        x, scale, bias, eps = self.norm(node)
        lookups = self.lookups(x)
        batch, length, width = x.shape
        need(len(lookups) in (2, 3) and all(is_weight(table, 2) and table.shape[1] == width for table, _ in lookups))
        # Only the positions may be one row for the whole batch.
        *per_token, position = sorted(lookups, key=lambda lookup: lookup[1].shape != (batch, length))
        need(all(ids.shape == (batch, length) for _, ids in per_token))
        need(position[1].shape in ((batch, length), (1, length), (length,)))
        word, segment = (*per_token, (None, None))[:2]
        return self.node("EmbedLayerNormalization", node, node, *word, *position, *segment, scale, bias, eps=eps)

    def skip_layer_norm(self, node: Node) -> Node:
        x, scale, bias, eps = self.norm(node)
        return self.after_a_sum("SkipLayerNormalization", node, x, scale, bias, eps=eps)

    def skip_rms_norm(self, node: Node) -> Node:
        """scale · x / √(mean(x²) + eps), as transformers spells it."""
        need(kind(node) == "mul" and node.outputs[0].rank == 3)
        scale, normed = node.args if is_weight(node.args[0], 1) else node.args[::-1]
        x, factor = self.take(normed, "mul").args
        shifted = self.take(self.take(factor, "rsqrt").args[0], "add")
        mean = self.take(shifted.args[0], "mean")
        square = self.take(mean.args[0], "pow")
        need(square.args[0] is x and square.args[1] == 2 and arguments(shifted).get("alpha", 1) == 1)
        need(
            arguments(mean).get("dim") in ([-1], [2])
            and arguments(mean)["keepdim"]
            and isinstance(shifted.args[1], Real)
        )
        need(is_weight(scale, 1) and x.type == node.outputs[0].type and scale.shape == x.shape[2:])
        return self.after_a_sum("SkipSimplifiedLayerNormalization", node, x, scale, eps=float(shifted.args[1]))

    def after_a_sum(self, op: str, node: Node, x: Value, *weights: Value, eps: float) -> Node:
        first, second = self.summands(self.take(x, "add"))
        need(first.type == second.type == x.type and None not in x.shape)
        fused = self.node(op, node, node, first, second, *weights, eps=eps)
        # A pre-norm block goes on with the sum, which the kernel gives too.
        inner = (value for member in self.members[1:] for value in member.outputs)
        wanted = [value for value in inner if not self.is_inner(value) and self.peek(value) is self.peek(x)]
        return replace(fused, outputs=(*fused.outputs, *wanted[:1]))

    def quantizer(self, node: Node) -> Node:
        need(node.op == "convkit.fake_quantize.default")
        return self.node("QuantizeLinear", node, node, *node.args)

    def bias_gelu(self, node: Node) -> Node:
        need(kind(node) == "gelu")
        linear = self.take(node.args[0], "linear")
        given = arguments(linear)
        need(is_weight(given["weight"], 2) and is_weight(given["bias"], 1))
        op = "BiasGelu" if arguments(node)["approximate"] == "none" else "FastGelu"
        return self.node(op, node, linear, given["input"], given["weight"], given["bias"])

    def swiglu(self, node: Node) -> Node:
        """silu(gate(x)) · up(x), in either order."""
        need(kind(node) == "mul")
        gated, other = node.args if self.is_made_by(node.args[0], "silu") else node.args[::-1]
        gate, up = (self.with_weights(self.take(each, "linear")) for each in (self.take(gated, "silu").args[0], other))
        need(gate["input"] is up["input"] and gate["weight"].shape == up["weight"].shape)
        need(gate["weight"] is not up["weight"])  # joined to itself, it would be stored and multiplied twice
        return self.node("SwiGLU", node, node, up["input"], *((gate[name], up[name]) for name in ("weight", "bias")))
