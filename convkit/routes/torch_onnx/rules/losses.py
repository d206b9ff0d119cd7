"""Losses and bags that pick by class or by id. The other losses decompose into arithmetic."""

from __future__ import annotations

import numpy as np

from convkit.formats.onnx.builder import Int, OnnxBuilder
from convkit.ir.graph import Value
from convkit.mapping.examples import call, indices, literal, tensor
from convkit.routes.torch_onnx.promotion import widened
from convkit.routes.torch_onnx.rules import rule
from convkit.routes.torch_onnx.rules.ordering import searchsorted
from convkit.routes.torch_onnx.rules.reductions import average, vector_norm
from convkit.routes.torch_onnx.rules.scattering import index_add, index_fill, index_reduce

_NONE, _MEAN, _SUM = range(3)
_SCORES, _CLASSES = tensor(4, 3), literal([0, 2, -100, 1], "int64")


@rule(
    "aten.nll_loss_nd.default",
    "aten.nll_loss.default",
    "aten.nll_loss2d.default",
    "aten.nll_loss_forward.default",
    "aten.nll_loss2d_forward.default",
    examples=[call(_SCORES, _CLASSES), call(_SCORES, _CLASSES, tensor(3, low=0.5), _NONE)],
)
def nll_loss(
    g: OnnxBuilder, x: Value, target: Value, weight: Value | None = None, reduction: int = _MEAN, ignored: Int = -100
) -> list[Value]:
    """Minus the score of each true class. The mean divides by the weights of the targets that count."""
    x, axis = widened(g, x), min(x.rank - 1, 1)
    target = g.cast(target if axis else g.reshape(target, []), np.int64)
    counts = g.Not(g.Equal(target, ignored))
    classes = g.Where(counts, target, 0)
    shares = g.Where(counts, g.cast(1, x.dtype) if weight is None else g.Gather(widened(g, weight), classes), 0)
    picked = g.squeeze(g.GatherElements(x, g.unsqueeze(classes, axis), axis=axis), axis)
    losses, total = g.Where(counts, g.Neg(g.Mul(picked, shares)), 0), g.reduce("ReduceSum", shares, None)
    if reduction == _NONE:
        return [losses, g.cast(0, x.dtype) if axis else total]
    loss = g.reduce("ReduceSum", losses, None)
    return [g.Div(loss, total) if reduction == _MEAN else loss, total]


@rule(
    "aten.cross_entropy_loss.default",
    examples=[
        call(_SCORES, _CLASSES, tensor(3, low=0.5), _MEAN, -100, 0.1),
        call(_SCORES, tensor(4, 3, low=0, high=1)),
    ],
)
def cross_entropy(
    g: OnnxBuilder,
    x: Value,
    target: Value,
    weight: Value | None = None,
    reduction: int = _MEAN,
    ignored: Int = -100,
    smoothing: float = 0.0,
) -> Value:
    """`nll_loss` of the log-softmax. A target may also give a chance for each class.

    Label smoothing mixes in the loss against all classes alike.
    """
    axis = min(x.rank - 1, 1)
    logs = g.softmax(widened(g, x), axis, "LogSoftmax")
    spread = g.Div(smoothing, g.cast(g.size(x, axis), logs.dtype))
    costs = g.Neg(logs)
    if weight is not None:
        costs = g.Mul(costs, g.unsqueeze(widened(g, weight), list(range(1, x.rank - axis))))
    if target.dtype.kind not in "iu":
        chances = g.Add(g.Mul(g.cast(target, logs.dtype), 1 - smoothing), spread)
        losses = g.reduce("ReduceSum", g.Mul(costs, chances), [axis])
        if reduction == _MEAN:
            return average(g, losses, range(losses.rank), False)
        return g.reduce("ReduceSum", losses, None) if reduction == _SUM else losses
    loss, total = nll_loss(g, logs, target, weight, reduction, ignored)
    if not smoothing:
        return loss
    uniform = g.Where(g.Equal(g.cast(target, np.int64), ignored), 0, g.reduce("ReduceSum", costs, [axis]))
    uniform = uniform if reduction == _NONE and axis else g.reduce("ReduceSum", uniform, None)
    uniform = g.Div(uniform, total) if reduction == _MEAN else uniform
    return g.Add(g.Mul(loss, 1 - smoothing), g.Mul(uniform, spread))


@rule(
    "aten.embedding_bag.padding_idx",
    "aten.embedding_bag.default",
    examples=[
        call(tensor(5, 3), indices(6, below=5), literal([0, 2, 2], "int64"), False, mode, False, None, False, 1)
        for mode in range(3)
    ],
)
def embedding_bag(
    g: OnnxBuilder,
    table: Value,
    ids: Value,
    offsets: Value,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    weights: Value | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Value:
    """The sum, mean or maximum of the rows in each bag. An empty bag gives zeros.

    Each id finds its bag among the offsets, and padding goes to an extra bag that is dropped. The
    op's other results serve only the gradient.
    """
    ids, offsets, table = g.cast(ids, np.int64), g.cast(offsets, np.int64), widened(g, table)
    count = g.sub(g.size(offsets, 0), int(include_last_offset))
    bags = g.Sub(searchsorted(g, offsets, g.arange(g.size(ids, 0)), right=True), 1)
    if padding_idx is not None:
        bags = g.Where(g.Equal(ids, g.Mod(g.cast(padding_idx, np.int64), g.size(table, 0))), count, bags)
    rows, empty = g.Gather(table, ids), g.full([g.add(count, 1), g.size(table, 1)], 0, table.dtype)
    rows = rows if weights is None else g.Mul(rows, g.unsqueeze(widened(g, weights), 1))
    if mode == 0:
        return g.slice(index_add(g, empty, 0, bags, rows), 0, 0, count)
    return g.slice(index_reduce(g, empty, 0, bags, rows, ("mean", "amax")[mode - 1], include_self=False), 0, 0, count)


@rule("aten.embedding_renorm.default", examples=[call(tensor(5, 3), indices(3, below=5), 1.0, 2.0)])
def embedding_renorm(g: OnnxBuilder, table: Value, ids: Value, max_norm: float, order: float) -> Value:
    """The table, with the rows that are looked up scaled down to `max_norm` if they are longer."""
    norms = vector_norm(g, table, order, 1, True)
    used = index_fill(g, g.full_like(norms, False, bool), 0, ids, True)
    factors = g.Where(g.And(used, g.Greater(norms, max_norm)), g.Div(max_norm, g.Add(norms, 1e-7)), 1)
    return g.Mul(widened(g, table), factors)
