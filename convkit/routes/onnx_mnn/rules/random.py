"""Random ops. MNN's generator starts anew in every op and on every run, so each draw is scrambled with a key.

The key follows from the op, the rounds of the loops round it, and a count of the runs since the model was loaded.
"""

from __future__ import annotations

import math
import zlib
from typing import Any

import numpy as np

from convkit.formats.mnn.dtypes import FLOAT, INT64
from convkit.ir import draws
from convkit.ir.graph import Value
from convkit.mapping.examples import call, literal, tensor
from convkit.routes.onnx_mnn.builder import Builder
from convkit.routes.onnx_mnn.registry import rule

_HALF = 1 << 12


def _runs(g: Builder) -> Value:
    """How often this place was passed. MNN computes only once what depends on no input, but never a loop's step."""
    start = g.constant([0], INT64)
    (count,) = g.loop(1, True, [start], lambda step, go, _: [go, g.make("RunCount", [step], INT64, (1,))])
    return g.reshape(count, [1])


def _unit(g: Builder, count: Any, seed: float | None) -> Value:
    """`count` numbers in [0, 1): MNN's own, as 24 bits, through the rounds of a Feistel cipher."""
    name = f"{g.layer.name} {next(g.ordinals[g.layer.name])} {seed}"
    drawn = g.make("RandomUniform", [g.ints([count])], FLOAT, (g.dim(count),), type="DT_FLOAT", low=0.0, high=1.0)
    bits = g.cast(g.mul(drawn, _HALF**2), INT64)
    left, right = (g.binary("BITWISE_AND", half, _HALF - 1) for half in (g.binary("RIGHTSHIFT", bits, 12), bits))
    counts = (_runs(g), *g.rounds)
    steps = (g.binary("RIGHTSHIFT", step, shift) if shift else step for step in counts for shift in (0, 12))
    for salt in (*steps, *np.random.default_rng(zlib.crc32(name.encode())).integers(_HALF, size=4).tolist()):
        keyed = g.binary("BITWISE_AND", g.add(right, salt), _HALF - 1)
        mixed = g.binary("RIGHTSHIFT", g.mul(keyed, g.binary("BITWISE_XOR", keyed, 0xA75)), 5)
        left, right = right, g.binary("BITWISE_AND", g.add(left, mixed), _HALF - 1)
    return g.div(g.cast(g.add(g.mul(left, _HALF), right), FLOAT), _HALF**2)


def _drawn(g: Builder, kind: draws.Kind, shape: Value, seed: float | None) -> Value:
    count = g.scalar(g.reduce("PROD", g.maximum(1, g.concat([shape, g.ints([1])], 0)), [0]))
    if g.draws_are_fixed:
        start = draws.start(g.layer.name, next(g.ordinals[g.layer.name]))
        turns = (g.mul(g.binary("MOD", step, draws.PERIOD), draws.stride(depth)) for depth, step in enumerate(g.rounds))
        flat = g.gather(
            g.constant(draws.table(kind)), g.binary("MOD", g.add(g.arange(count), start, *turns), draws.PERIOD)
        )
    elif kind == "uniform":
        flat = _unit(g, count, seed)
    else:  # Box and Muller's transform
        radius = g.unary("SQRT", g.unary("ABS", g.mul(g.unary("LOG", g.sub(1, _unit(g, count, seed))), -2)))
        flat = g.mul(radius, g.unary("COS", g.mul(_unit(g, count, seed), 2 * math.pi)))
    return g.expand(g.reshape(flat, g.maximum(1, shape)), shape)


@rule(
    "onnx.RandomUniform",
    "onnx.RandomUniformLike",
    examples=[call(shape=[2, 3], low=-1.0, high=4.0), call(tensor(2, 3)).of("onnx.RandomUniformLike")],
)
def uniform(
    g: Builder,
    like: Value | None = None,
    *,
    shape: list[int] | None = None,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
    dtype: int | None = None,
) -> Value:
    """Uniform noise. It differs from op to op, from round to round of a loop, and from run to run."""
    unit = _drawn(g, "uniform", g.shape(like) if like else g.ints(shape), seed)
    return g.cast(g.add(g.mul(unit, high - low), low), g.result.dtype)


@rule(
    "onnx.RandomNormal",
    "onnx.RandomNormalLike",
    examples=[call(shape=[2, 3], mean=1.0, scale=3.0), call(tensor(2, 3)).of("onnx.RandomNormalLike")],
)
def normal(
    g: Builder,
    like: Value | None = None,
    *,
    shape: list[int] | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
    dtype: int | None = None,
) -> Value:
    """Normal noise, made of two uniform draws."""
    unit = _drawn(g, "normal", g.shape(like) if like else g.ints(shape), seed)
    return g.cast(g.add(g.mul(unit, scale), mean), g.result.dtype)


@rule("onnx.Bernoulli", examples=[call(tensor(3, 4, low=0, high=1))])
def bernoulli(g: Builder, chance: Value, *, seed: float | None = None, dtype: int | None = None) -> Value:
    """1 where a uniform draw is below the element, and else 0."""
    return g.cast(g.greater(g.cast(chance, FLOAT), _drawn(g, "uniform", g.shape(chance), seed)), g.result.dtype)


@rule("onnx.Multinomial", examples=[call(literal([[-99, 0, -99], [-99, -99, 2]]), sample_size=3, opset=21)])
def multinomial(g: Builder, x: Value, *, sample_size: int = 1, seed: float | None = None, dtype: int = 6) -> Value:
    """Classes by their log probabilities: how many of the running sums lie at or below a uniform draw."""
    sums = g.unsqueeze(g.running_sum(g.softmax(g.cast(x, FLOAT), 1), 1), 1)
    unit = g.unsqueeze(_drawn(g, "uniform", g.ints([g.size(x, 0), sample_size]), seed), 2)
    passed = g.cast(g.at_least(*g.broadcast(g.mul(unit, g.reduce("MAXIMUM", sums, [2], keep=True)), sums)), INT64)
    return g.cast(g.reduce("SUM", passed, [2]), np.dtype(g.result.dtype))
