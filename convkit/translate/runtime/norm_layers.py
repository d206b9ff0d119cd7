"""Normalisation layers, with torch's names for their weights and statistics."""

import copy
from typing import Any

import paddle

from convkit.translate.runtime import constant_, ones_, zeros_
from convkit.translate.runtime.base import new_parameter, ntuple
from convkit.translate.runtime.normalisation import batch_norm, group_norm, instance_norm, layer_norm, rms_norm
from convkit.translate.runtime.spatial import _batched

SERVES = ("torch.nn",)


class _Affine(paddle.nn.Layer):
    """A scale that starts at one and a shift that starts at zero, either of which may be absent."""

    def __init__(self, shape: Any, weight: Any, bias: Any, device: Any, dtype: Any) -> None:
        super().__init__()
        self.add_parameter("weight", new_parameter(*shape, device=device, dtype=dtype, fill=1) if weight else None)
        self.add_parameter("bias", new_parameter(*shape, device=device, dtype=dtype) if weight and bias else None)

    def _start(self) -> None:
        """The weights have torch's initial values already, unless a subclass has its own."""
        if type(self).reset_parameters.__module__ != __name__:
            self.reset_parameters()

    def reset_parameters(self) -> None:
        for held, value in ((self.weight, 1), (self.bias, 0)):
            if held is not None:
                constant_(held, value)


class LayerNorm(_Affine):
    """Normalise over the last axes, then scale and shift.

    The weight and bias have the normalised shape; Paddle's are flat.
    """

    def __init__(
        self,
        normalized_shape: Any,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(ntuple(normalized_shape, 1), elementwise_affine, bias, device, dtype)
        self.normalized_shape, self.eps, self.elementwise_affine = ntuple(normalized_shape, 1), eps, elementwise_affine
        self._start()

    def forward(self, input: Any) -> Any:
        return layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(_Affine):
    def __init__(
        self,
        normalized_shape: Any,
        eps: Any = None,
        elementwise_affine: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(ntuple(normalized_shape, 1), elementwise_affine, False, device, dtype)
        self.normalized_shape, self.eps = ntuple(normalized_shape, 1), eps
        self.elementwise_affine = elementwise_affine

    def forward(self, input: Any) -> Any:
        return rms_norm(input, self.normalized_shape, self.weight, self.eps)


class GroupNorm(_Affine):
    """Normalise each group of channels of each sample. The fourth argument switches the scale and shift off."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__([num_channels], affine, bias, device, dtype)
        self.num_groups, self.num_channels, self.eps, self.affine = num_groups, num_channels, eps, affine
        self._start()

    def forward(self, input: Any) -> Any:
        return group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


class _NormBase(_Affine):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: Any = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__([num_features], affine, bias, device, dtype)
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        for name, fill in (("running_mean", 0), ("running_var", 1)):
            start = new_parameter(num_features, device=device, dtype=dtype, fill=fill).detach()
            self.register_buffer(name, start if track_running_stats else None)
        self.register_buffer("num_batches_tracked", paddle.zeros([], "int64") if track_running_stats else None)
        self._start()

    def _check_input_dim(self, input: Any) -> None:
        """Subclasses call this. A wrong rank shows as soon as the channels do not fit."""

    def reset_running_stats(self) -> None:
        if self.track_running_stats:
            zeros_(self.running_mean)
            ones_(self.running_var)
            zeros_(self.num_batches_tracked)

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        super().reset_parameters()

    def extra_repr(self) -> str:
        return f"{self.num_features}, eps={self.eps}, momentum={self.momentum}"


class _BatchNorm(_NormBase):
    """Normalise each channel over the batch.

    `momentum` weighs the new statistics, and the running variance is unbiased.

    In Paddle, `momentum` weighs the old statistics and comes second, the variance is biased, and
    the statistics are parameters called `_mean` and `_variance`.
    """

    def forward(self, input: Any) -> Any:
        momentum, statistics = self.momentum, (self.running_mean, self.running_var)
        if self.training and self.track_running_stats:
            self.num_batches_tracked.add_(paddle.ones([], "int64"))
            momentum = 1 / int(self.num_batches_tracked) if momentum is None else momentum
        elif self.training:
            statistics = (None, None)
        from_batch = self.training or self.running_mean is None
        return batch_norm(input, *statistics, self.weight, self.bias, from_batch, momentum, self.eps)


class _InstanceNorm(_NormBase):
    """Normalise each channel of each sample.

    No parameters unless told, and it can track statistics. Paddle's always has `scale` and `bias`.
    """

    rank = 2

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: Any = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)

    def forward(self, input: Any) -> Any:
        held = self.running_mean, self.running_var, self.weight, self.bias
        from_input = self.training or not self.track_running_stats
        return _batched(instance_norm, self.rank, input, *held, from_input, self.momentum or 0.0, self.eps)


def _fuse_modules(model: Any, modules_to_fuse: Any, inplace: bool = False) -> Any:
    """Fold batch norms into the weights before them. The first layer of a group then does the work of all."""
    model = model if inplace else copy.deepcopy(model)
    for names in [modules_to_fuse] if isinstance(modules_to_fuse[0], str) else modules_to_fuse:
        layers = dict(model.named_sublayers(include_self=True, remove_duplicate=False))
        first, *rest = (layers[name] for name in names)
        if isinstance(rest[0], _BatchNorm):
            first, norm = copy.deepcopy(first), rest.pop(0)
            if first.training or norm.training:
                raise AssertionError("Fusion only for eval!")
            scale = (norm.running_var + norm.eps).rsqrt() * (norm.weight if norm.affine else 1)
            shift = ((0 if first.bias is None else first.bias) - norm.running_mean) * scale
            axes = first.weight.ndim - 1 - getattr(first, "transposed", False)
            first.weight = paddle.nn.Parameter((first.weight * scale.reshape([-1] + [1] * axes)).detach())
            first.bias = paddle.nn.Parameter((shift + (norm.bias if norm.affine else 0)).detach())
        for name in names:
            fused = paddle.nn.Sequential(first, *rest) if rest else first
            owner, _, own = name.rpartition(".")
            setattr(layers[owner], own, fused if name == names[0] else paddle.nn.Identity())
    return model
