"""RNN, GRU and LSTM, each as a While over time. The product with the input is taken once, before the loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from convkit.ir.graph import Value
from convkit.mapping.examples import call, literal, tensor
from convkit.routes.onnx_mnn.builder import Builder
from convkit.routes.onnx_mnn.registry import rule
from convkit.routes.onnx_mnn.rules.sequences import reverse_sequence
from convkit.system.errors import Unsupported

Activation = Callable[[Value], Value]
X, LENGTHS = tensor(4, 2, 3), literal([4, 2], "int32")
_PARAMETERS = {
    "Relu": (),
    "Tanh": (),
    "Sigmoid": (),
    "Softsign": (),
    "Softplus": (),
    "LeakyRelu": ("alpha",),
    "ThresholdedRelu": ("alpha",),
    "Elu": ("alpha",),
    "HardSigmoid": ("alpha", "beta"),
    "Affine": ("alpha", "beta"),
    "ScaledTanh": ("alpha", "beta"),
}


def _examples(gates: int, outputs: int, **special: Any) -> list[Any]:
    def weights(directions: int) -> list[Any]:
        return [tensor(directions, 2 * gates, 3), tensor(directions, 2 * gates, 2), tensor(directions, 4 * gates)]

    both = {"direction": "bidirectional", "clip": 1.5, **special}
    return [
        call(X, *weights(1), hidden_size=2, outputs=outputs),
        call(X, *weights(2), LENGTHS, tensor(2, 2, 2), hidden_size=2, outputs=outputs, **both),
    ]


@dataclass(frozen=True)
class _Direction:
    """What one direction's cell computes with."""

    index: int
    recurrence: Value
    bias: Value | None
    activations: list[Activation]
    clip: Activation


def _activations(g: Builder, names: list[str], alphas: list[float], betas: list[float]) -> list[Activation]:
    """Each activation takes its parameters from the front of the two lists."""
    left, spelled = {"alpha": list(alphas), "beta": list(betas)}, {name.lower(): name for name in _PARAMETERS}

    def build(name: str) -> Activation:
        if name.lower() not in spelled:
            raise Unsupported(f"ONNX has no recurrent activation {name!r}")
        name = spelled[name.lower()]
        given = {key: left[key].pop(0) for key in _PARAMETERS[name] if left[key]}
        if name == "Affine":
            return lambda x: g.add(g.mul(x, given.get("alpha", 1.0)), given.get("beta", 0.0))
        if name == "ScaledTanh":
            return lambda x: g.mul(g.unary("TANH", g.mul(x, given.get("beta", 1.0))), given.get("alpha", 1.0))
        return lambda x: getattr(g, name)(x, **given)

    return [build(name) for name in names]


def _recur(
    g: Builder,
    cell: Callable[..., list[Value]],
    defaults: list[str],
    inputs: Sequence[Value | None],
    initial: Sequence[Value | None],
    *,
    hidden_size: int | None = None,
    direction: str = "forward",
    layout: int = 0,
    clip: float | None = None,
    activations: list[str] | None = None,
    activation_alpha: list[float] | None = None,
    activation_beta: list[float] | None = None,
    output_sequence: int = 0,
) -> list[Value]:
    x, weight, recurrence, bias, lengths = inputs
    assert x and weight and recurrence
    if layout:
        x, initial = g.move(x, 0, 1), [state and g.move(state, 0, 1) for state in initial]
    backward = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
    functions = _activations(g, activations or defaults * 2, activation_alpha or [], activation_beta or [])
    steps, batch, hidden = g.size(x, 0), g.size(x, 1), hidden_size or g.size(recurrence, 2)

    def reverse(value: Value) -> Value:
        return reverse_sequence(g, value, lengths) if lengths else g.gather(value, g.arange(-1, g.sub(steps, 1), -1))

    def run(index: int) -> list[Value]:
        projected = g.matmul(reverse(x) if backward[index] else x, g.transpose(g.gather(weight, index), [1, 0]))
        first, second = (None, None) if bias is None else _split(g, g.gather(bias, index), 2)
        projected = g.add(projected, first or 0)
        matrix, own = g.transpose(g.gather(recurrence, index), [1, 0]), functions[index * len(defaults) :]
        parts = _Direction(index, matrix, second, own, lambda v: v if clip is None else g.clip(v, -clip, clip))

        def step(time: Value, go: Value, *carried: Value) -> list[Value]:
            state = [g.reshape(value, [-1, hidden]) for value in carried]
            new = cell(parts, g.gather(projected, time), *state)
            if lengths is None:
                return [go, *new, new[0]]
            live = g.unsqueeze(g.greater(lengths, time), 1)
            return [go, *(g.where(live, a, b) for a, b in zip(new, state, strict=True)), g.where(live, new[0], 0)]

        start = [g.gather(state, index) if state else g.full([batch, hidden], 0, x.dtype) for state in initial]
        *last, history = g.loop(steps, True, start, step)
        if lengths is not None:
            last = [g.where(g.unsqueeze(g.greater(lengths, 0), 1), state, 0) for state in last]
        history = g.reshape(history, [steps, batch, hidden])
        return [reverse(history) if backward[index] else history, *last]

    histories, *states = zip(*map(run, range(len(backward))), strict=True)
    y = g.stack(histories, 1)
    results = [g.move(y, 2, 0) if layout else y, *(g.stack(state, layout) for state in states)]
    return results[: len(g.node.outputs)]


def _split(g: Builder, x: Value, count: int) -> list[Value]:
    size = g.div(g.size(x, -1), count)
    return [g.slice(x, -1, g.mul(size, index), g.mul(size, index + 1)) for index in range(count)]


@rule("onnx.RNN", examples=_examples(1, 2, activations=["Relu", "Tanh"]))
def rnn(
    g: Builder,
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    initial: Value | None = None,
    **attributes: Any,
) -> list[Value]:
    """h = f(x·W + h·R + b). A row that has reached its length keeps its state and gives zeros."""

    def cell(parts: _Direction, projected: Value, h: Value) -> list[Value]:
        return [parts.activations[0](parts.clip(g.add(projected, g.matmul(h, parts.recurrence), parts.bias or 0)))]

    return _recur(g, cell, ["Tanh"], (x, w, r, bias, lengths), [initial], **attributes)


@rule("onnx.GRU", examples=_examples(3, 2, linear_before_reset=1))
def gru(
    g: Builder,
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    initial: Value | None = None,
    *,
    linear_before_reset: int = 0,
    **attributes: Any,
) -> list[Value]:
    """The gates are in the order update, reset, new. With `linear_before_reset`, as in torch, the reset comes last."""

    def cell(parts: _Direction, projected: Value, h: Value) -> list[Value]:
        gate, squash = parts.activations[:2]
        given, own = _split(g, projected, 3), _split(g, g.add(g.matmul(h, parts.recurrence), parts.bias or 0), 3)
        update, reset = (gate(parts.clip(g.add(given[index], own[index]))) for index in (0, 1))
        if linear_before_reset:
            memory = g.mul(reset, own[2])
        else:
            memory = g.matmul(g.mul(reset, h), _split(g, parts.recurrence, 3)[2])
            memory = g.add(memory, _split(g, parts.bias, 3)[2] if parts.bias else 0)
        return [g.add(g.mul(g.sub(1, update), squash(parts.clip(g.add(given[2], memory)))), g.mul(update, h))]

    return _recur(g, cell, ["Sigmoid", "Tanh"], (x, w, r, bias, lengths), [initial], **attributes)


@rule("onnx.LSTM", examples=_examples(4, 3, input_forget=1))
def lstm(
    g: Builder,
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    initial_h: Value | None = None,
    initial_c: Value | None = None,
    peepholes: Value | None = None,
    *,
    input_forget: int = 0,
    **attributes: Any,
) -> list[Value]:
    """The gates are in the order input, output, forget, cell; torch's order is input, forget, cell, output."""

    def cell(parts: _Direction, projected: Value, h: Value, c: Value) -> list[Value]:
        gate, squash, finish = parts.activations[:3]
        sums = _split(g, g.add(projected, g.matmul(h, parts.recurrence), parts.bias or 0), 4)
        peeks = _split(g, g.gather(peepholes, parts.index), 3) if peepholes else None

        def opened(index: int, memory: Value) -> Value:
            return gate(parts.clip(g.add(sums[index], g.mul(peeks[index], memory) if peeks else 0)))

        enter = opened(0, c)
        keep = g.sub(1, enter) if input_forget else opened(2, c)
        c = g.add(g.mul(keep, c), g.mul(enter, squash(parts.clip(sums[3]))))
        return [g.mul(opened(1, c), finish(c)), c]

    return _recur(g, cell, ["Sigmoid", "Tanh", "Tanh"], (x, w, r, bias, lengths), [initial_h, initial_c], **attributes)
