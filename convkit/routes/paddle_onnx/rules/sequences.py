"""Ops on LoD tensors. A rule gets the rows end to end, and the sequences' `lengths`, and pads them as it needs."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from convkit.formats.onnx.builder import Int
from convkit.ir.graph import Value
from convkit.mapping.examples import call, tensor
from convkit.routes.paddle_onnx.builder import PaddleBuilder
from convkit.routes.paddle_onnx.registry import rule
from convkit.system.errors import Unsupported

_ACTIVATIONS = {"sigmoid": "Sigmoid", "tanh": "Tanh", "relu": "Relu"}
_ROWS = tensor(3, 4, 2)


def longest(g: PaddleBuilder, lengths: Value) -> Value:
    """At least 1, so that no axis is empty."""
    return g.cast(g.larger(g.reduce("ReduceMax", g.cast(lengths, np.float32), None), 1), np.int64)


def within(g: PaddleBuilder, lengths: Value, steps: Int) -> Value:
    """[batch, steps]: whether a step belongs to its sequence."""
    return g.Less(g.arange(steps), g.unsqueeze(g.cast(lengths, np.int64), 1))


def spread(g: PaddleBuilder, rows: Value, lengths: Value, fill: float | Value = 0, steps: Int | None = None) -> Value:
    """Rows that lie end to end as [batch, time, ...], with `fill` after each sequence."""
    lengths = g.cast(lengths, np.int64)
    steps = longest(g, lengths) if steps is None else steps
    places = g.Add(g.unsqueeze(g.CumSum(lengths, 0, exclusive=1), 1), g.arange(steps))
    shape = [1, *g.sizes(rows)[1:]]
    spare = g.expand(g.cast(fill, rows.dtype), shape) if isinstance(fill, Value) else g.full(shape, fill, rows.dtype)
    return g.Gather(g.concat([rows, spare], 0), g.Where(within(g, lengths, steps), places, -1))


def chosen(g: PaddleBuilder, x: Value, mask: Value) -> Value:
    """The entries of `x` where a mask over its first axes holds, end to end."""
    rest = g.sizes(x)[mask.rank :]
    rows = g.Compress(g.reshape(x, [g.mul(*g.sizes(x)[: mask.rank]), *rest]), g.flat(mask), axis=0)
    rows.dims = (None, *(size if isinstance(size, int) else None for size in rest))
    return rows


def _packed(g: PaddleBuilder, padded: Value, lengths: Value) -> Value:
    return chosen(g, padded, within(g, lengths, g.size(padded, 1)))


@rule("sequence_unpad", examples=[call(tensor(3, 4, 1))])
def unpad(g: PaddleBuilder, x: Value, length: Value) -> Value:
    """The rows of a padded batch, end to end. It comes first in a model that takes a LoD tensor."""
    length = g.cast(g.flat(length), np.int64)
    fits = g.And(g.Greater(length, -1), g.Less(length, g.add(g.size(x, 1), 1)))
    return _packed(g, g.require(x, fits, "each length lies within the padded batch"), length)


@rule("sequence_pad", examples=[call(tensor(3, 4, 1))])
def pad(g: PaddleBuilder, x: Value, pad_value: Value, *, padded_length: int | Value, lengths: Value) -> list[Value]:
    """A padded batch, and its lengths. It comes last in a model that gives a LoD tensor."""
    steps = (
        g.size(padded_length, 1) if isinstance(padded_length, Value) else None if padded_length < 0 else padded_length
    )
    return [spread(g, x, lengths, pad_value, steps), g.cast(lengths, np.int64)][: len(g.node.outputs)]


@rule("lod_reset", examples=[call(tensor(9, 2), _ROWS)])
def lod_reset(
    g: PaddleBuilder, x: Value, y: Value, *, target_lod: Sequence[int], append: bool, lengths: Value
) -> Value:
    """The same rows, with the offsets of `y`. Only the rules that follow are concerned."""
    if append:
        raise Unsupported("it nests sequences in sequences")
    return x


@rule(
    "sequence_pool",
    examples=[call(_ROWS, pooltype=kind) for kind in ("SUM", "AVERAGE", "SQRT", "MAX", "FIRST", "LAST")],
)
def pool(g: PaddleBuilder, x: Value, *, pooltype: str, pad_value: float, lengths: Value) -> Value:
    """One row for each sequence. That of an empty one is `pad_value`."""
    counts = g.along(g.cast(lengths, x.dtype), 0, x.rank)
    if pooltype in ("FIRST", "LAST"):
        ends = g.CumSum(g.cast(lengths, np.int64), 0, exclusive=int(pooltype == "FIRST"))
        rows = g.concat([x, g.full([1, *g.sizes(x)[1:]], 0, x.dtype)], 0)
        pooled = g.Gather(rows, g.Sub(ends, int(pooltype == "LAST")))
    elif pooltype == "MAX":
        pooled = g.reduce("ReduceMax", spread(g, x, lengths, -np.inf), [1])
    else:
        pooled = g.reduce("ReduceSum", spread(g, x, lengths), [1])
        pooled = pooled if pooltype == "SUM" else g.Div(pooled, g.Sqrt(counts) if pooltype == "SQRT" else counts)
    return g.Where(g.Greater(counts, 0), pooled, float(pad_value))


@rule("sequence_softmax", examples=[call(tensor(3, 4, 1))])
def softmax(g: PaddleBuilder, x: Value, *, lengths: Value) -> Value:
    """A softmax over the steps of each sequence."""
    return _packed(g, g.softmax(spread(g, x, lengths, -np.inf), 1), lengths)


@rule("sequence_conv", examples=[call(_ROWS, None, tensor(6, 5), context_start=start) for start in (-1, 0, -3)])
def conv(
    g: PaddleBuilder,
    x: Value,
    padding_data: Value | None,
    weight: Value,
    *,
    context_length: int,
    context_start: int,
    context_stride: int,
    lengths: Value,
) -> Value:
    """A convolution along each sequence, with zeros beyond its ends."""
    if padding_data is not None or context_stride != 1:
        raise Unsupported("it has a learned padding, or a stride")
    padded, margin = spread(g, x, lengths), abs(context_start) + context_length
    steps, wide = g.size(padded, 1), g.pad(padded, [margin, 0], [margin, 0])
    starts = range(margin + context_start, margin + context_start + context_length)
    return g.MatMul(_packed(g, g.concat([g.slice(wide, 1, at, g.add(steps, at)) for at in starts], 2), lengths), weight)


@rule("sequence_expand", examples=[call(tensor(3, 5), _ROWS, ref_level=0)])
def expand(g: PaddleBuilder, x: Value, y: Value, *, ref_level: int, lengths: Value) -> Value:
    """Each row of `x`, once for each step of a sequence of `y`."""
    rows = g.expand(g.unsqueeze(g.arange(g.size(x, 0)), 1), [1, longest(g, lengths)])
    return g.Gather(x, _packed(g, rows, lengths))


def _recur(
    g: PaddleBuilder, op: str, x: Value, lengths: Value, feed: Value, rest: list[Value | None], **settings: object
) -> list[Value]:
    """Paddle's ops take the input's share of the gates, so ONNX's input weights only put the gates in its order."""
    steps = g.swap(spread(g, x, lengths), 0, 1)
    recurrent, bias, *state = rest
    first = [each and g.unsqueeze(each, 0) for each in (feed, recurrent, bias)]
    later = [each and g.unsqueeze(each, 0) for each in state]
    hidden = g.op(op, steps, *first, g.cast(lengths, np.int32), *later, outputs=1, **settings)
    return [_packed(g, g.swap(g.squeeze(hidden[0] if isinstance(hidden, (list, tuple)) else hidden, 1), 0, 1), lengths)]


def _named(*activations: str) -> list[str]:
    if unknown := set(activations) - _ACTIVATIONS.keys():
        raise Unsupported(f"ONNX's recurrent ops have no activation {unknown.pop()!r}")
    return [_ACTIVATIONS[name] for name in activations]


@rule(
    "gru",
    examples=[
        call(tensor(3, 4, 6), None, tensor(2, 6), tensor(1, 6)),
        call(tensor(3, 4, 6), tensor(3, 2), tensor(2, 6), None, is_reverse=True, origin_mode=True),
    ],
)
def gru(
    g: PaddleBuilder,
    x: Value,
    h0: Value | None,
    weight: Value,
    bias: Value | None,
    *,
    activation: str,
    gate_activation: str,
    is_reverse: bool,
    origin_mode: bool,
    lengths: Value,
) -> list[Value]:
    """A GRU whose input is projected already. The weight's memory holds a matrix for the gates, then the candidate's.

    Unless `origin_mode`, the update gate weighs the new state where ONNX's weighs the old, so its sign is turned.
    """
    size, flat = g.known_size(weight, 0), g.flat(weight)
    if not origin_mode and gate_activation != "sigmoid":
        raise Unsupported("its update gate is no sigmoid, and weighs the new state")
    signs = np.repeat([1 if origin_mode else -1, 1, 1], size)
    gates, candidate = g.slice(flat, 0, 0, 2 * size * size), g.slice(flat, 0, 2 * size * size)
    recurrent = g.concat([g.reshape(gates, [size, 2 * size]), g.reshape(candidate, [size, size])], 1)
    recurrent = g.swap(g.Mul(recurrent, g.constant(signs, x.dtype)), 0, 1)
    return _recur(
        g,
        "GRU",
        g.Add(x, bias) if bias else x,
        lengths,
        g.constant(np.diag(signs), x.dtype),
        [recurrent, None, h0],
        hidden_size=size,
        activations=_named(gate_activation, activation),
        direction="reverse" if is_reverse else "forward",
    )


@rule(
    "lstm",
    examples=[
        call(tensor(3, 4, 8), None, None, tensor(2, 8), tensor(1, 14)),
        call(
            tensor(3, 4, 8),
            tensor(3, 2),
            tensor(3, 2),
            tensor(2, 8),
            tensor(1, 8),
            use_peepholes=False,
            is_reverse=True,
        ),
    ],
)
def lstm(
    g: PaddleBuilder,
    x: Value,
    h0: Value | None,
    c0: Value | None,
    weight: Value,
    bias: Value,
    *,
    use_peepholes: bool,
    is_reverse: bool,
    gate_activation: str,
    cell_activation: str,
    candidate_activation: str,
    lengths: Value,
) -> list[Value]:
    """An LSTM whose input is projected already. Its gates c, i, f, o become i, o, f, c; peepholes follow the bias."""
    if g.wanted(1):
        raise Unsupported("ONNX's LSTM gives the cell state of the last step alone")
    size, bias = g.known_size(weight, 0), g.flat(bias)
    order = np.arange(4 * size).reshape(4, size)[[1, 3, 2, 0]].ravel()
    peepholes = (
        g.Gather(bias, g.constant(np.arange(4 * size, 7 * size).reshape(3, size)[[0, 2, 1]].ravel()))
        if use_peepholes
        else None
    )
    return _recur(
        g,
        "LSTM",
        g.Add(x, g.slice(bias, 0, 0, 4 * size)),
        lengths,
        g.constant(np.eye(4 * size)[order], x.dtype),
        [g.Gather(g.swap(weight, 0, 1), g.constant(order)), None, h0, c0, peepholes],
        hidden_size=size,
        activations=_named(gate_activation, candidate_activation, cell_activation),
        direction="reverse" if is_reverse else "forward",
    )


@rule("crf_decoding", examples=[call(tensor(3, 4, 5), tensor(7, 5))])
def crf_decoding(
    g: PaddleBuilder,
    emission: Value,
    transition: Value,
    label: Value | None,
    length: Value | None,
    *,
    lengths: Value | None = None,
) -> Value:
    """The likeliest tags, by Viterbi's method: one Loop forwards for the scores, and one backwards for the path.

    The first two rows of `transition` score a sequence's first and last tag. With `length`, the input is padded.
    """
    if label is not None:
        raise Unsupported("it compares with labels, which serves evaluation", hint="export it without labels")
    counts = g.cast(lengths or g.flat(length), np.int64)  # type: ignore[arg-type]
    scores = emission if lengths is None else spread(g, emission, counts)
    (batch, steps, tags), moves = g.sizes(scores), g.slice(transition, 0, 2)
    live, by_step = g.unsqueeze(g.swap(within(g, counts, steps), 0, 1), 2), g.swap(scores, 0, 1)

    def forwards(step: Value, best: Value, came: Value) -> list[Value]:
        at, ways = g.Add(step, 1), g.Add(g.unsqueeze(best, 2), moves)
        better = g.Add(g.reduce("ReduceMax", ways, [1]), g.Gather(by_step, at))
        earlier = g.Where(g.Gather(live, at), g.ArgMax(ways, axis=1, keepdims=0), g.arange(tags))
        return [
            g.Where(g.Gather(live, at), better, best),
            g.ScatterND(came, g.reshape(step, [1, 1]), g.unsqueeze(earlier, 0)),
        ]

    unmoved = g.expand(g.arange(tags), [steps, batch, tags])
    best, came = g.loop(g.sub(steps, 1), [g.Add(g.Gather(by_step, 0), g.Gather(transition, 0)), unmoved], forwards)

    def backwards(step: Value, tag: Value, path: Value) -> list[Value]:
        at = g.Sub(g.cast(g.sub(steps, 1), np.int64), step)
        tag = g.GatherElements(g.Gather(came, at), tag, axis=1)
        return [tag, g.ScatterND(path, g.reshape(at, [1, 1]), g.unsqueeze(tag, 0))]

    last = g.ArgMax(g.Add(best, g.Gather(transition, 1)), axis=1, keepdims=1)
    path = g.swap(g.Where(live, g.loop(steps, [last, g.full([steps, batch, 1], 0, np.int64)], backwards)[1], 0), 0, 1)
    return g.squeeze(path, 2) if lengths is None else _packed(g, path, counts)
