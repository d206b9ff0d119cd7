"""Recurrent networks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from convkit.ir.graph import Value
from convkit.mapping.examples import Example, Sample, call, literal, tensor
from convkit.routes.paddle_onnx.builder import PaddleBuilder
from convkit.routes.paddle_onnx.registry import rule
from convkit.system.errors import Unsupported

# The ONNX op, and for each of its gates the position of that gate in Paddle's weights.
_CELLS = {"LSTM": ("LSTM", [0, 3, 1, 2]), "GRU": ("GRU", [1, 0, 2]), "RNN_TANH": ("RNN", [0]), "RNN_RELU": ("RNN", [0])}


def _example(mode: str, layers: int = 1, directions: int = 1, lengths: Sample | None = None) -> Example:
    rows, cells = 3 * len(_CELLS[mode][1]), layers * directions
    widths = [width for cell in range(cells) for width in (2 if cell < directions else 3 * directions, 3)]
    weights = [tensor(rows, width, low=-1, high=1) for width in widths] + [tensor(rows, low=-1, high=1)] * 2 * cells
    states = [tensor(cells, 2, 3)] * (2 if mode == "LSTM" else 1)
    sizes = {"input_size": 2, "hidden_size": 3, "num_layers": layers, "is_bidirec": directions == 2}
    return call(tensor(4, 2, 2), states, weights, lengths, **sizes, mode=mode, is_test=True)


@rule(
    "rnn",
    examples=[
        _example("LSTM"),
        _example("LSTM", 2, 2, literal([4, 2], "int32")),
        _example("GRU", 1, 2, literal([1, 3], "int32")),
        _example("RNN_TANH", 2),
        _example("RNN_RELU", 1, 2),
    ],
)
def rnn(
    g: PaddleBuilder,
    x: Value,
    states: Sequence[Value],
    weights: Sequence[Value],
    lengths: Value | None,
    *,
    dropout_prob: float,
    is_bidirec: bool,
    hidden_size: int,
    num_layers: int,
    mode: str,
    is_test: bool,
) -> list[Value | None]:
    """An LSTM, GRU or plain RNN over [time, batch, features]: one ONNX node a layer.

    The gates are stored in another order: an LSTM's i, f, c, o become i, o, f, c, and a GRU's r, z
    swap. Past its length, a sequence's outputs are zero and its state stands still.
    """
    if dropout_prob and num_layers > 1 and not is_test:
        raise Unsupported("it was exported in training mode", hint="call layer.eval() before exporting")
    (op, gates), directions = _CELLS[mode], 2 if is_bidirec else 1
    order = g.flat(g.Gather(g.reshape(g.arange(hidden_size * len(gates)), [len(gates), hidden_size]), gates))
    settings: dict[str, Any] = {"hidden_size": hidden_size, "direction": "bidirectional" if is_bidirec else "forward"}
    settings["linear_before_reset"] = 1 if mode == "GRU" else None
    settings["activations"] = ["Relu"] * directions if mode == "RNN_RELU" else None
    lengths = lengths and g.cast(lengths, np.int32)

    def packed(first: int) -> Value:
        return g.concat([g.unsqueeze(g.Gather(weights[first + 2 * way], order), 0) for way in range(directions)], 0)

    finals = []
    for layer in range(num_layers):
        matrices, biases = 2 * directions * layer, 2 * directions * (layer + num_layers)
        bias = g.concat([packed(biases), packed(biases + 1)], 1) if biases < len(weights) else None
        start = [g.slice(state, 0, directions * layer, directions * (layer + 1)) for state in states]
        steps, *final = g.op(
            op, x, packed(matrices), packed(matrices + 1), bias, lengths, *start, **settings, outputs=1 + len(states)
        )
        x = g.Reshape(g.Transpose(steps, perm=[0, 2, 1, 3]), [0, 0, directions * hidden_size])
        finals.append(final)
    ends = [g.concat(each, 0) for each in zip(*finals, strict=True)]
    if lengths is not None and any(g.wanted(2 + index) for index in range(len(ends))):
        started = g.unsqueeze(g.cast(lengths, bool), 1)  # onnxruntime zeroes the state of an empty sequence
        ends = [g.Where(started, end, state) for end, state in zip(ends, states, strict=True)]
    return [x, None, *ends]
