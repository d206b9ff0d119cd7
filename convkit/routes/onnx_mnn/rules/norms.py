"""Normalisation."""

from __future__ import annotations

from collections.abc import Sequence

from convkit.formats.mnn.dtypes import FLOAT
from convkit.formats.mnn.movement import axis_of
from convkit.ir.graph import Value
from convkit.mapping.examples import call, literal, tensor
from convkit.routes.onnx_mnn.builder import Builder
from convkit.routes.onnx_mnn.registry import rule
from convkit.system.errors import Unsupported

IMAGE, CHANNELS, POSITIVE = tensor(2, 4, 3, 3), tensor(4), tensor(4, low=0.1)


def _standardise(g: Builder, x: Value, first: int, epsilon: float, centre: bool = True) -> Value:
    """Unit variance over the axes from `first` on. The fused kernel is given one axis, the last."""
    first = axis_of(x, first)
    if first == x.rank - 1:
        return g.op("LayerNorm", x, axis=[-1], epsilon=epsilon, group=1, useRMSNorm=not centre)
    sizes = g.sizes(x)
    rows = g.reshape(x, [g.mul(*sizes[:first]), g.mul(*sizes[first:])])
    return g.reshape(_standardise(g, rows, 1, epsilon, centre), sizes)


def _moments(g: Builder, x: Value, axes: Sequence[int], keep: bool) -> tuple[Value, Value]:
    mean = g.reduce("MEAN", x, axes, keep=True)
    return mean if keep else g.squeeze(mean, axes), g.reduce("MEAN", g.unary("SQUARE", g.sub(x, mean)), axes, keep)


@rule(
    "onnx.LayerNormalization",
    examples=[call(tensor(2, 4), CHANNELS, CHANNELS), call(IMAGE, tensor(3, 3), axis=-2, outputs=3)],
)
def layer_norm(
    g: Builder,
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Value]:
    """Normalise the axes from `axis` on. A stored scale and bias end up inside MNN's LayerNorm."""
    results = [g.add(g.mul(_standardise(g, x, axis, epsilon), scale), bias or 0)]
    if len(g.node.outputs) > 1:
        mean, variance = _moments(g, x, range(axis_of(x, axis), x.rank), True)
        extra = (mean, g.unary("RSQRT", g.add(variance, epsilon)))
        results += [g.retyped(value, wanted.dtype) for value, wanted in zip(extra, g.node.outputs[1:], strict=False)]
    return results


@rule("onnx.RMSNormalization", examples=[call(tensor(2, 4), CHANNELS, opset=23)])
def rms_norm(
    g: Builder, x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Value:
    """A layer norm that does not subtract the mean. MNN's LayerNorm has a flag for it."""
    return g.mul(g.retyped(_standardise(g, x, axis, epsilon, centre=False), scale.dtype), scale)


@rule("onnx.InstanceNormalization", examples=[call(IMAGE, CHANNELS, CHANNELS)])
def instance_norm(g: Builder, x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    """Normalise each channel of each image over its pixels."""
    return g.add(g.mul(_standardise(g, x, 2, epsilon), g.along(scale, 1, x.rank)), g.along(bias, 1, x.rank))


@rule("onnx.GroupNormalization", examples=[call(IMAGE, CHANNELS, CHANNELS, num_groups=2)])
def group_norm(
    g: Builder, x: Value, scale: Value, bias: Value, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Value:
    """Normalise groups of channels. The scale is per group at opset 18, and per channel from 21."""
    groups = _standardise(g, g.reshape(x, [g.size(x, 0), num_groups, -1]), 2, epsilon)
    y = groups if g.version < 21 else g.reshape(groups, g.sizes(x))
    y = g.add(g.mul(y, g.along(scale, 1, y.rank)), g.along(bias, 1, y.rank))
    return g.reshape(y, g.sizes(x)) if g.version < 21 else y


@rule(
    "onnx.BatchNormalization",
    examples=[
        call(IMAGE, CHANNELS, CHANNELS, CHANNELS, POSITIVE),
        call(IMAGE, CHANNELS, CHANNELS, CHANNELS, POSITIVE, training_mode=1, outputs=3),
    ],
)
def batch_norm(
    g: Builder,
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    is_test: int = 1,
) -> list[Value]:
    """With stored statistics this is a scale and a shift for each channel, which a convolution before it absorbs."""
    running = []
    if training_mode:
        current = _moments(g, x, [0, *range(2, x.rank)], False)
        for old, new in zip((mean, variance), current, strict=True):
            running.append(g.add(g.mul(old, momentum), g.mul(new, 1 - momentum)))
        mean, variance = current
    elif len(g.node.outputs) > 1:
        raise Unsupported("it is in training mode", hint="export the model in eval mode")
    scale, bias, mean, variance = (g.cast(value, FLOAT) for value in (scale, bias, mean, variance))
    factor = g.div(scale, g.unary("SQRT", g.add(variance, epsilon)))
    shift = g.sub(bias, g.mul(mean, factor))
    y = g.add(g.mul(x, g.along(factor, 1, x.rank)), g.along(shift, 1, x.rank))
    return [y, *running][: len(g.node.outputs)]


@rule("onnx.LpNormalization", examples=[call(tensor(2, 4)), call(literal([[0, 0], [1, -3]]), p=1)])
def lp_norm(g: Builder, x: Value, *, axis: int = -1, p: int = 2) -> Value:
    """Divide by the L1 or L2 norm along an axis. A vector of zeros stays zero."""
    norm = g.reduce("SUM", g.abs(x) if p == 1 else g.unary("SQUARE", x), [axis], keep=True)
    return g.div(x, g.where(g.equal(norm, 0), 1, norm if p == 1 else g.unary("SQRT", norm)))


@rule("onnx.LRN", examples=[call(IMAGE, size=3, alpha=0.5)])
def local_response_norm(
    g: Builder, x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    """Divide by the energy of the `size` neighbouring channels, as AlexNet does."""
    squares = g.pad(g.unary("SQUARE", x), [((size - 1) // 2, size // 2), *[(0, 0)] * (x.rank - 2)])
    energy = g.add(*(g.slice(squares, 1, start, g.add(g.size(x, 1), start)) for start in range(size)))
    return g.div(x, g.binary("POW", g.add(g.mul(energy, alpha / size), bias), beta))
