"""Recurrent layers, as ONNX's own ops, so that the time axis stays dynamic."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from convkit.formats.onnx.builder import OnnxBuilder
from convkit.ir.graph import Value
from convkit.mapping.examples import Example, call, literal, tensor
from convkit.routes.torch_onnx.rules import named, rule
from convkit.system.errors import Unsupported

# torch's op: ONNX's op, the place in torch's weights of each gate in ONNX's order, and the explanation
_KINDS = {
    "lstm": (
        "LSTM",
        (0, 3, 1, 2),
        "Run an LSTM over a sequence.\n\ntorch stacks the gates as input, forget, cell, output, and ONNX as input, "
        "output, forget, cell, so the weights are reordered.",
    ),
    "gru": (
        "GRU",
        (1, 0, 2),
        "Run a GRU over a sequence.\n\ntorch stacks the reset gate first and ONNX the update gate. torch also applies "
        "the reset after the hidden state's linear map, which in ONNX is `linear_before_reset`.",
    ),
    "rnn_tanh": ("RNN", (0,), "Run a plain recurrent layer over a sequence: h = tanh(W·x + R·h + b)."),
    "rnn_relu": ("RNN", (0,), "Run a plain recurrent layer over a sequence: h = relu(W·x + R·h + b)."),
}


def _in_order(g: OnnxBuilder, weight: Value, order: Sequence[int], width: int) -> Value:
    rows = np.concatenate([np.arange(gate * width, (gate + 1) * width) for gate in order])
    return g.Gather(weight, rows) if weight.const is None else g.constant(weight.const[rows])


def _stacked(g: OnnxBuilder, parts: Sequence[Value]) -> Value:
    """Stored weights are joined now, since onnxruntime packs only those that are constants."""
    data = [part.const for part in parts if part.const is not None]
    if len(data) == len(parts):
        return g.constant(np.stack(data))
    return g.concat([g.unsqueeze(part, 0) for part in parts], 0)


def _layer(
    g: OnnxBuilder,
    kind: str,
    x: Value,
    states: Sequence[Value],
    directions: Sequence[Sequence[Value]],
    lengths: Value | None,
) -> list[Value]:
    """One layer. Each direction has two weights, and two biases if any."""
    op, order, _ = _KINDS[kind]
    width = states[0].shape[-1]
    if not isinstance(width, int):
        raise Unsupported(f"{op} needs a fixed hidden size")
    columns = zip(*directions, strict=True)
    forward, recurrent, *biases = (_stacked(g, [_in_order(g, w, order, width) for w in column]) for column in columns)
    options: dict[str, Any] = {"linear_before_reset": 1} if op == "GRU" else {}
    if op == "RNN":
        options["activations"] = [kind.removeprefix("rnn_").capitalize()] * len(directions)
    direction = "bidirectional" if len(directions) == 2 else "forward"
    bias = g.concat(biases, 1) if biases else None
    y, *finals = g.op(
        op,
        x,
        forward,
        recurrent,
        bias,
        lengths,
        *states,
        hidden_size=width,
        direction=direction,
        outputs=1 + len(states),
        **options,
    )
    # ONNX gives [time, direction, batch, hidden]; torch puts the directions side by side.
    y = g.squeeze(y, 1) if len(directions) == 1 else g.Reshape(g.swap(y, 1, 2), [0, 0, 2 * width])
    return [y, *finals]


def _projected(g: OnnxBuilder, x: Value, states: Sequence[Value], directions: Sequence[Sequence[Value]]) -> list[Value]:
    """An LSTM layer with `proj_size`, which ONNX's LSTM lacks, as a Loop over time."""
    length, results = g.size(x, 0), []
    for backward, (forward, recurrent, *biases, projection) in enumerate(directions):
        driven = g.MatMul(x, g.swap(forward, 0, 1))
        driven = g.Add(driven, g.Add(*biases)) if biases else driven

        def step(
            i: Value, _: Value, h: Value, c: Value, *, own: Any = (backward, driven, recurrent, projection)
        ) -> Any:
            reverse, inputs, weight, narrowing = own
            gates = g.Add(g.Gather(inputs, g.Sub(-1, i) if reverse else i), g.MatMul(h, g.swap(weight, 0, 1)))
            write, keep, new, show = g.Split(gates, axis=1, outputs=4)
            c = g.Add(g.Mul(g.Sigmoid(keep), c), g.Mul(g.Sigmoid(write), g.Tanh(new)))
            h = g.MatMul(g.Mul(g.Sigmoid(show), g.Tanh(c)), g.swap(narrowing, 0, 1))
            return [g.constant(True), h, c, h]

        start, going = [g.Gather(state, backward) for state in states], g.constant(True)
        body = g.subgraph([g.constant(0, np.int64), going, *start], step)
        h, c, y = g.Loop(g.cast(length, np.int64), going, *start, body=body, outputs=3)
        y = g.Gather(y, g.arange(-1, g.sub(length, 1), -1)) if backward else y
        results.append((y, g.unsqueeze(h, 0), g.unsqueeze(c, 0)))
    return [g.concat(parts, axis) for parts, axis in zip(zip(*results, strict=True), (2, 0, 0), strict=True)]


def _with_rows(g: OnnxBuilder, x: Value, count: Value) -> Value:
    """`x` with so many more rows of zeros in its batch."""
    padded: Value = g.Pad(x, g.ints([0, 0, 0, 0, count, 0]))
    padded.dims = (x.shape[0], None, x.shape[2])
    return padded


def _examples(kind: str) -> list[Example]:
    rows = 4 * len(_KINDS[kind][1])
    weights = [tensor(*shape, low=-0.5, high=0.5) for shape in ((rows, 3), (rows, 4), (rows,), (rows,))]
    state = [tensor(2, 2, 4)] * 2 if kind == "lstm" else tensor(2, 2, 4)
    return [call(tensor(5, 2, 3), state, weights * 2, True, 1, 0.0, False, True, False)]


@rule(
    "convkit.padded_rnn.default",
    examples=[
        call(tensor(5, 2, 3), literal([3, 5], "int64"), [tensor(2, 2, 4)], each.args[2], "gru", True, 1, True)
        for each in _examples("gru")
    ],
)
def padded_rnn(
    g: OnnxBuilder,
    x: Value,
    lengths: Value | None,
    states: Sequence[Value],
    weights: Sequence[Value],
    kind: str,
    has_biases: bool,
    layers: int,
    bidirectional: bool,
) -> list[Value]:
    """A recurrent layer on a packed sequence. ONNX takes the padded batch, time first, and each row's length."""
    count, finals = 1 + bidirectional, []
    each = len(weights) // (layers * count)
    if lengths and each % 2:
        raise Unsupported("ONNX's LSTM has no projection, and the Loop that stands in for it takes no lengths")
    directions = [weights[start : start + each] for start in range(0, len(weights), each)]
    batch, lengths = g.size(x, 1), lengths and g.cast(lengths, np.int32)
    if may_be_empty := isinstance(batch, Value) and kind in ("lstm", "gru"):  # which would abort onnxruntime
        row = g.cast(g.Equal(batch, 0), np.int64)
        x, *states = (_with_rows(g, item, row) for item in (x, *states))
        lengths = lengths and g.concat([lengths, g.full([row], 1, np.int32)], 0)
    for first in range(0, layers * count, count):
        own = [g.slice(item, 0, first, first + count) if layers > 1 else item for item in states]
        parts = directions[first : first + count]
        x, *last = _projected(g, x, own, parts) if each % 2 else _layer(g, kind, x, own, parts, lengths)
        finals.append(last)
    results = [x, *(g.concat(parts, 0) for parts in zip(*finals, strict=True))]
    return [g.slice(item, 1, 0, batch) for item in results] if may_be_empty else results


def _recurrent(kind: str) -> None:
    def recurrent(
        g: OnnxBuilder,
        x: Value,
        state: Value | Sequence[Value],
        weights: Sequence[Value],
        has_biases: bool,
        layers: int,
        dropout: float,
        train: bool,
        bidirectional: bool,
        batch_first: bool,
    ) -> list[Value]:
        if train and dropout and layers > 1:
            raise Unsupported("dropout between the layers is on, so the result is random")
        states, x = [state] if isinstance(state, Value) else state, g.swap(x, 0, 1) if batch_first else x
        x, *last = padded_rnn(g, x, None, states, weights, kind, has_biases, layers, bidirectional)
        return [g.swap(x, 0, 1) if batch_first else x, *last]

    rule(f"aten.{kind}.input", examples=_examples(kind))(named(recurrent, kind, _KINDS[kind][2]))


for _kind in _KINDS:
    _recurrent(_kind)
