"""What the native style lacks in Paddle. Each is small, and builds on Paddle's own layers and kernels."""

import functools
import operator
from typing import Any

import paddle

from convkit.translate.runtime.aliasing import overwritten
from convkit.translate.runtime.reductions import _Ranked


def mixed(function: str, a: Any, b: Any) -> Any:
    """An operator on values of two kinds, such as floats and a mask. Paddle's raises."""
    if paddle.is_tensor(a) and paddle.is_tensor(b):
        ranks = [x.is_complex() * 3 + x.is_floating_point() * 2 + x.is_integer() for x in (a, b)]
        a, b = (a.astype(b.dtype), b) if ranks[0] < ranks[1] else (a, b.astype(a.dtype) if ranks[0] > ranks[1] else b)
    return getattr(operator, function)(a, b)


def updated(function: str, target: Any, value: Any) -> Any:
    """`target += value` and its kin. In torch they change the tensor for all that hold it; in Paddle they do not."""
    if not paddle.is_tensor(target):
        return getattr(operator, f"i{function}")(target, value)
    return overwritten(target, getattr(operator, function)(target.clone(), value.clone() if value is target else value))


class changing:
    """`target[index] = value`. In Paddle it corrupts memory on a view, and an export loses it for other names."""

    def __init__(self, target: Any) -> None:
        self.target, self.copy = target, target.clone() if paddle.is_tensor(target) else target

    def __getitem__(self, index: Any) -> Any:
        return self.copy[index]

    def __setitem__(self, index: Any, value: Any) -> None:
        if isinstance(self.copy, paddle.pir.Value):
            self.copy = paddle.static.setitem(self.copy, index, value)
        else:
            self.copy[index] = value
        if self.copy is not self.target:
            overwritten(self.target, self.copy)


class InPlace(paddle.nn.Layer):
    """A layer that overwrites its input, which other code may read afterwards."""

    def __init__(self, layer: Any, inplace: Any = True) -> None:
        super().__init__()
        self.layer, self.inplace = layer, inplace

    def forward(self, input: Any) -> Any:
        return overwritten(input, self.layer(input.clone())) if self.inplace else self.layer(input)


def unclipped_log_softmax(input: Any, axis: Any) -> Any:
    """The logarithm of the softmax. Paddle's CPU kernel gives nothing below -64."""
    axis = int(input.ndim not in (0, 1, 3)) if axis is None else axis
    shifted = input - input.detach().max(axis, keepdim=True)
    return shifted - shifted.exp().sum(axis, keepdim=True).log()


class UnclippedLogSoftmax(paddle.nn.LogSoftmax):
    def forward(self, input: Any) -> Any:
        return unclipped_log_softmax(input, self._axis)


class UnclippedSoftmax(paddle.nn.Softmax):
    def forward(self, input: Any) -> Any:
        return unclipped_log_softmax(input, self._axis).exp()


def reduced_nll(input: Any, target: Any, weight: Any = None, ignore_index: int = -100, reduction: str = "mean") -> Any:
    """Where Paddle's `nll_loss` reduces, an ignored label corrupts memory, and the mean of none is 0 and not NaN."""
    losses, counts = paddle.nn.functional.nll_loss(input, target, weight, ignore_index, "none"), target != ignore_index
    if reduction != "mean":
        return {"none": losses, "sum": losses.sum()}[reduction]
    shares = counts.astype(losses.dtype) * (1 if weight is None else weight[target * counts.astype(target.dtype)])
    return losses.sum() / shares.sum()


class ReducedNLLLoss(paddle.nn.NLLLoss):
    def forward(self, input: Any, target: Any) -> Any:
        return reduced_nll(input, target, self._weight, self._ignore_index, self._reduction)


class UnclippedCrossEntropy(paddle.nn.NLLLoss):
    def forward(self, input: Any, target: Any) -> Any:
        return reduced_nll(unclipped_log_softmax(input, 1), target, self._weight, self._ignore_index, self._reduction)


@functools.cache
def unbiased(kind: Any) -> Any:
    """One of Paddle's batch norms, made to keep an unbiased running variance, as torch's does."""

    def forward(self: Any, input: Any) -> Any:
        kept, result = self._variance * self._momentum, kind.forward(self, input)
        if self.training and paddle.in_dynamic_mode() and input.place.is_cpu_place():  # the CPU's kernel is at fault
            count = input.size // input.shape[1]
            self._variance.set_value(kept + (self._variance - kept) * (count / (count - 1)))
        return result

    return type(kind)(kind.__name__, (kind,), {"forward": forward})


def buffered(norm: Any) -> Any:
    """A batch norm whose statistics are buffers. Paddle's lists them among its parameters."""
    norm._buffers.update((name, norm._parameters.pop(name).detach()) for name in ("_mean", "_variance"))
    return norm


@functools.cache
def any_batch(kind: Any) -> Any:
    """One of Paddle's layers, made to take an input with no batch axis too, as torch's does."""

    def forward(self: Any, input: Any, *args: Any, **kwargs: Any) -> Any:
        if input.ndim == (4 if "3D" in kind.__name__ else 2):
            return kind.forward(self, input[None], *args, **kwargs)[0]
        return kind.forward(self, input, *args, **kwargs)

    return type(kind)(kind.__name__, (kind,), {"forward": forward})


class ScaledGroupNorm(paddle.nn.GroupNorm):
    """Paddle's gradient is wrong without a scale, and reads the result, so a write must get a copy."""

    def forward(self, input: Any) -> Any:
        scale = paddle.ones([self._num_channels], input.dtype) if self.weight is None else self.weight
        return paddle.nn.functional.group_norm(input, self._num_groups, scale, self.bias, self._epsilon).clone()


class PaddedEmbedding(paddle.nn.Embedding):
    """At `padding_idx` it gives the stored row, with no gradient. Paddle's gives zeros, whatever is stored."""

    def __init__(self, num_embeddings: int, embedding_dim: int, padding_idx: Any) -> None:
        super().__init__(num_embeddings, embedding_dim)
        self.unlearned = -1 if padding_idx is None else padding_idx % num_embeddings
        if padding_idx is not None:
            self.weight.detach()[self.unlearned] = 0

    def forward(self, input: Any) -> Any:
        rows = paddle.nn.functional.embedding(input, self.weight)
        return paddle.where((input == self.unlearned).unsqueeze(-1), rows.detach(), rows)


def pieces(input: Any, count: int, axis: Any = 0) -> Any:
    """torch's `chunk`: the last piece may be smaller, where Paddle's must all be equal."""
    length = input.shape[axis]
    if length < 0 or length % count == 0:
        return tuple(paddle.chunk(input, count, axis))
    return paddle.compat.split(input, -(-length // count), axis)


def scheduled(optimizer: Any, schedule: Any, *args: Any, **kwargs: Any) -> Any:
    """One of Paddle's schedules, which starts at the rate that `optimizer` has, and sets it from now on."""
    if not isinstance(optimizer._learning_rate, float):
        raise NotImplementedError("Paddle's optimizers take one schedule. Translate this in the exact style.")
    optimizer.set_lr_scheduler(made := schedule(optimizer.get_lr(), *args, **kwargs))
    return made


def returning(initializer: Any) -> Any:
    """One of Paddle's initialisers, which return nothing, made to return the tensor."""
    return lambda tensor, *args, **kwargs: (initializer(tensor, *args, **kwargs), tensor)[1]


def topmost(input: Any, k: Any, axis: Any, largest: bool) -> Any:
    """`topk`, with the names `values` and `indices` for its results."""
    return _Ranked(*paddle.topk(input, k, axis, largest))


def extreme(position: Any, input: Any, axis: Any, keepdim: bool = False) -> Any:
    """torch's `max` or `min` along an axis: values and indices. That of `paddle.compat` cannot be exported."""
    if paddle.is_tensor(axis):
        return (paddle.maximum if position is paddle.argmax else paddle.minimum)(input, axis)
    indices = position(input, axis, keepdim=True).detach()
    both = paddle.take_along_axis(input, indices, axis, broadcast=False), indices
    return _Ranked(*(each if keepdim else each.squeeze(axis) for each in both))


def indexed(pooled: Any) -> Any:
    """A pool's values and indices. Paddle's indices are int32."""
    return pooled[0], pooled[1].detach().astype("int64")


def passing_dropout(input: Any, p: Any, training: bool) -> Any:
    """Where it drops nothing, torch gives the input itself, so a later change in place reaches both."""
    return paddle.nn.functional.dropout(input, p) if training and p else input


class PassingDropout(paddle.nn.Dropout):
    def forward(self, input: Any) -> Any:  # as in torch, a later change in place to the result reaches the input
        return paddle.nn.Dropout.forward(self, input) if self.training and self.p else input


class PassingDropout2D(paddle.nn.Dropout2D):
    def forward(self, input: Any) -> Any:
        return paddle.nn.Dropout2D.forward(self, input) if self.training and self.p else input


def any_rank(function: Any, input: Any, *args: Any, **kwargs: Any) -> Any:
    """One of Paddle's functions that go wrong along an axis of a tensor that has none."""
    return function(input, *args, **kwargs) if input.ndim else function(input[None], *args, **kwargs).reshape([])


def masked(input: Any, mask: Any, value: Any) -> Any:
    """`masked_fill` with what may be a tensor. Paddle's gives that no gradient."""
    if paddle.is_tensor(value):
        return paddle.where(mask.astype("bool"), value.astype(input.dtype), input)
    return paddle.masked_fill(input, mask, value)


def unit(input: Any, p: Any, axis: Any, eps: float) -> Any:
    """Divide by the norm, or by `eps` if that is larger. Paddle's `normalize` also adds `eps` in the gradient."""
    return input / any_rank(paddle.linalg.vector_norm, input, p, axis, True).clip(eps)


def cosine(x1: Any, x2: Any, axis: Any, eps: float) -> Any:
    """The cosine of the angle between vectors. `eps` bounds each norm; in Paddle it bounds their product."""
    x1, x2 = x1 + paddle.zeros_like(x2), x2 + paddle.zeros_like(x1)  # the gradient of `broadcast_tensors` crashes
    return (unit(x1, 2, axis, eps) * unit(x2, 2, axis, eps)).sum(axis)
