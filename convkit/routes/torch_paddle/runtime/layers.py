"""Layers with weights. Their names, shapes and initial values are torch's, so a checkpoint fits as it is."""

import math

import paddle

from convkit.routes.torch_paddle.runtime.base import new_parameter, ntuple, refuse
from convkit.routes.torch_paddle.runtime.functional import (
    batch_norm,
    bilinear,
    embedding,
    group_norm,
    instance_norm,
    layer_norm,
    linear,
    prelu,
    rms_norm,
)
from convkit.routes.torch_paddle.runtime.initializers import constant_, init_normal_, init_uniform_, ones_, zeros_
from convkit.routes.torch_paddle.runtime.shapes import unflatten
from convkit.routes.torch_paddle.runtime.spatial import (
    _batched,
    _last_first,
    _margins,
    conv1d,
    conv2d,
    conv3d,
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
    pad,
)

SERVES = ("torch.nn",)


def _reset_uniform(layer, fan_in):
    bound = 1 / math.sqrt(fan_in or 1)
    for held in (layer.weight, layer.bias):
        if held is not None:
            init_uniform_(held, -bound, bound)


class Linear(paddle.nn.Layer):
    """The weight is [out, in], so it can be tied to an embedding. That of `paddle.nn.Linear` is [in, out]."""

    def __init__(self, in_features, out_features, bias=True, device=None, dtype=None):
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        self.weight = new_parameter(out_features, in_features, device=device, dtype=dtype)
        self.add_parameter("bias", new_parameter(out_features, device=device, dtype=dtype) if bias else None)
        Linear.reset_parameters(self)

    def reset_parameters(self):
        _reset_uniform(self, self.in_features)

    def forward(self, input):
        return linear(input, self.weight, self.bias)

    def extra_repr(self):
        return f"in_features={self.in_features}, out_features={self.out_features}, bias={self.bias is not None}"


class Bilinear(paddle.nn.Layer):
    def __init__(self, in1_features, in2_features, out_features, bias=True, device=None, dtype=None):
        super().__init__()
        self.weight = new_parameter(out_features, in1_features, in2_features, device=device, dtype=dtype)
        self.add_parameter("bias", new_parameter(out_features, device=device, dtype=dtype) if bias else None)
        _reset_uniform(self, in1_features)

    def forward(self, input1, input2):
        return bilinear(input1, input2, self.weight, self.bias)


class _ConvNd(paddle.nn.Layer):
    """The weight starts uniform and the bias random; in Paddle they start normal and zero."""

    rank, transposed = 2, False

    def __init__(
        self, in_channels, out_channels, kernel_size, stride=1, padding=0, dilation=1, groups=1, bias=True,
        padding_mode="zeros", device=None, dtype=None,
    ):  # fmt: skip
        super().__init__()
        if in_channels % groups or out_channels % groups:
            raise ValueError("in_channels and out_channels must be divisible by groups")
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size, self.stride, self.dilation = (ntuple(v, self.rank) for v in (kernel_size, stride, dilation))
        self.padding = padding if isinstance(padding, str) else ntuple(padding, self.rank)
        self.padding_mode = padding_mode
        first, second = (in_channels, out_channels) if self.transposed else (out_channels, in_channels)
        self.weight = new_parameter(first, second // groups, *self.kernel_size, device=device, dtype=dtype)
        self.add_parameter("bias", new_parameter(out_channels, device=device, dtype=dtype) if bias else None)
        _ConvNd.reset_parameters(self)

    def reset_parameters(self):
        _reset_uniform(self, math.prod(self.weight.shape[1:]))

    def _conv_forward(self, input, weight, bias):
        padding = self.padding
        if self.padding_mode != "zeros":
            widths = _last_first(_margins(padding, self.kernel_size, self.dilation))
            input, padding = pad(input, widths, self.padding_mode), 0
        return self.function(input, weight, bias, self.stride, padding, self.dilation, self.groups)

    def forward(self, input):
        return self._conv_forward(input, self.weight, self.bias)

    def extra_repr(self):
        return f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}, stride={self.stride}"


class _ConvTransposeNd(_ConvNd):
    """`bias` comes before `dilation`, and the initial values are torch's."""

    transposed = True

    def __init__(
        self, in_channels, out_channels, kernel_size, stride=1, padding=0, output_padding=0, groups=1, bias=True,
        dilation=1, padding_mode="zeros", device=None, dtype=None,
    ):  # fmt: skip
        if padding_mode != "zeros":
            raise ValueError('Only "zeros" padding mode is supported for a transposed convolution')
        super().__init__(
            in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias, "zeros", device, dtype
        )
        self.output_padding = ntuple(output_padding, self.rank)

    def forward(self, input, output_size=None):
        extra = self.output_padding
        if output_size is not None:
            sizes = list(output_size)[-self.rank :], input.shape[-self.rank :]
            spans = zip(*sizes, self.stride, self.padding, self.dilation, self.kernel_size, strict=True)
            extra = [wanted - ((n - 1) * s - 2 * p + d * (k - 1) + 1) for wanted, n, s, p, d, k in spans]
        return self.function(
            input, self.weight, self.bias, self.stride, self.padding, extra, self.groups, self.dilation
        )


class Conv1d(_ConvNd):
    rank, function = 1, staticmethod(conv1d)


class ConvTranspose1d(_ConvTransposeNd):
    rank, function = 1, staticmethod(conv_transpose1d)


class Conv2d(_ConvNd):
    rank, function = 2, staticmethod(conv2d)


class ConvTranspose2d(_ConvTransposeNd):
    rank, function = 2, staticmethod(conv_transpose2d)


class Conv3d(_ConvNd):
    rank, function = 3, staticmethod(conv3d)


class ConvTranspose3d(_ConvTransposeNd):
    rank, function = 3, staticmethod(conv_transpose3d)


class Embedding(paddle.nn.Layer):
    """At `padding_idx` it gives the stored row, with no gradient; Paddle gives zeros. Rows start standard normal."""

    def __init__(
        self, num_embeddings, embedding_dim, padding_idx=None, max_norm=None, norm_type=2.0, scale_grad_by_freq=False,
        sparse=False, _weight=None, _freeze=False, device=None, dtype=None,
    ):  # fmt: skip
        super().__init__()
        refuse(scale_grad_by_freq=scale_grad_by_freq)
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.padding_idx = None if padding_idx is None else padding_idx % num_embeddings
        self.max_norm, self.norm_type = max_norm, norm_type
        if _weight is None:
            self.weight = new_parameter(num_embeddings, embedding_dim, device=device, dtype=dtype)
            Embedding.reset_parameters(self)
        else:
            self.weight = paddle.nn.Parameter(_weight)
        self.weight.stop_gradient = _freeze

    @classmethod
    def from_pretrained(cls, embeddings, freeze=True, *args, **kwargs):
        return cls(*embeddings.shape, *args, _weight=embeddings, _freeze=freeze, **kwargs)

    def reset_parameters(self):
        init_normal_(self.weight)
        if self.padding_idx is not None:
            zeros_(self.weight.detach()[self.padding_idx])

    def forward(self, input):
        return embedding(input, self.weight, self.padding_idx, self.max_norm, self.norm_type)


class PReLU(paddle.nn.Layer):
    """The slope is called `weight`; Paddle's is `_weight`."""

    def __init__(self, num_parameters=1, init=0.25, device=None, dtype=None):
        super().__init__()
        self.num_parameters = num_parameters
        self.weight = constant_(new_parameter(num_parameters, device=device, dtype=dtype), init)

    def forward(self, input):
        return prelu(input, self.weight)


class _Affine(paddle.nn.Layer):
    """A scale that starts at one and a shift that starts at zero, either of which may be absent."""

    def __init__(self, shape, weight, bias, device, dtype):
        super().__init__()
        self.add_parameter("weight", new_parameter(*shape, device=device, dtype=dtype, fill=1) if weight else None)
        self.add_parameter("bias", new_parameter(*shape, device=device, dtype=dtype) if weight and bias else None)

    def reset_parameters(self):
        for held, value in ((self.weight, 1), (self.bias, 0)):
            if held is not None:
                constant_(held, value)


class LayerNorm(_Affine):
    """The weight and bias have the normalised shape; Paddle's are flat."""

    def __init__(self, normalized_shape, eps=1e-5, elementwise_affine=True, bias=True, device=None, dtype=None):
        super().__init__(ntuple(normalized_shape, 1), elementwise_affine, bias, device, dtype)
        self.normalized_shape, self.eps, self.elementwise_affine = ntuple(normalized_shape, 1), eps, elementwise_affine

    def forward(self, input):
        return layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(_Affine):
    def __init__(self, normalized_shape, eps=None, elementwise_affine=True, device=None, dtype=None):
        super().__init__(ntuple(normalized_shape, 1), elementwise_affine, False, device, dtype)
        self.normalized_shape, self.eps = ntuple(normalized_shape, 1), eps

    def forward(self, input):
        return rms_norm(input, self.normalized_shape, self.weight, self.eps)


class GroupNorm(_Affine):
    """The fourth argument switches the scale and shift off."""

    def __init__(self, num_groups, num_channels, eps=1e-5, affine=True, device=None, dtype=None, *, bias=True):
        super().__init__([num_channels], affine, bias, device, dtype)
        self.num_groups, self.num_channels, self.eps, self.affine = num_groups, num_channels, eps, affine

    def forward(self, input):
        return group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


class _NormBase(_Affine):
    def __init__(
        self, num_features, eps=1e-5, momentum=0.1, affine=True, track_running_stats=True, device=None, dtype=None,
        *, bias=True,
    ):  # fmt: skip
        super().__init__([num_features], affine, bias, device, dtype)
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        for name, fill in (("running_mean", 0), ("running_var", 1)):
            start = new_parameter(num_features, device=device, dtype=dtype, fill=fill).detach()
            self.register_buffer(name, start if track_running_stats else None)
        self.register_buffer("num_batches_tracked", paddle.zeros([], "int64") if track_running_stats else None)

    def reset_running_stats(self):
        if self.track_running_stats:
            zeros_(self.running_mean)
            ones_(self.running_var)
            zeros_(self.num_batches_tracked)

    def reset_parameters(self):
        self.reset_running_stats()
        super().reset_parameters()

    def extra_repr(self):
        return f"{self.num_features}, eps={self.eps}, momentum={self.momentum}"


class _BatchNorm(_NormBase):
    """`momentum` weighs the new statistics, and the running variance is unbiased.

    In Paddle, `momentum` weighs the old statistics and comes second, the variance is biased, and
    the statistics are parameters called `_mean` and `_variance`.
    """

    def forward(self, input):
        momentum, statistics = self.momentum, (self.running_mean, self.running_var)
        if self.training and self.track_running_stats:
            self.num_batches_tracked.add_(paddle.ones([], "int64"))
            momentum = 1 / int(self.num_batches_tracked) if momentum is None else momentum
        elif self.training:
            statistics = (None, None)
        from_batch = self.training or self.running_mean is None
        return batch_norm(input, *statistics, self.weight, self.bias, from_batch, momentum, self.eps)


class BatchNorm1d(_BatchNorm):
    pass


class BatchNorm2d(_BatchNorm):
    pass


class BatchNorm3d(_BatchNorm):
    pass


class _InstanceNorm(_NormBase):
    """No parameters unless told, and it can track statistics. Paddle's always has `scale` and `bias`."""

    rank = 2

    def __init__(
        self, num_features, eps=1e-5, momentum=0.1, affine=False, track_running_stats=False, device=None, dtype=None,
        *, bias=True,
    ):  # fmt: skip
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)

    def forward(self, input):
        held = self.running_mean, self.running_var, self.weight, self.bias
        from_input = self.training or not self.track_running_stats
        return _batched(instance_norm, self.rank, input, *held, from_input, self.momentum or 0.0, self.eps)


class InstanceNorm1d(_InstanceNorm):
    rank = 1


class InstanceNorm2d(_InstanceNorm):
    rank = 2


class InstanceNorm3d(_InstanceNorm):
    rank = 3


class Identity(paddle.nn.Identity):
    """It takes any arguments, so that it can stand in for another layer."""

    def __init__(self, *args, **kwargs):
        super().__init__()


class Unflatten(paddle.nn.Layer):
    def __init__(self, dim, unflattened_size):
        super().__init__()
        self.dim, self.unflattened_size = dim, unflattened_size

    def forward(self, input):
        return unflatten(input, self.dim, self.unflattened_size)


class ParameterList(paddle.nn.ParameterList):
    """Unlike Paddle's, it takes negative indices and slices, and can be extended."""

    def __init__(self, values=None):
        super().__init__()
        self.extend(values or ())

    def __getitem__(self, index):
        return list(self._parameters.values())[index]

    def extend(self, values):
        for value in values:
            self.append(value if isinstance(value, paddle.nn.Parameter) else paddle.nn.Parameter(value))
        return self


class ParameterDict(paddle.nn.ParameterDict):
    """Paddle's has no `keys`, `values`, `items`, `get` or `pop`."""

    def __contains__(self, key):
        return key in self._parameters

    def keys(self):
        return self._parameters.keys()

    def values(self):
        return self._parameters.values()

    def items(self):
        return self._parameters.items()

    def get(self, key, default=None):
        return self._parameters.get(key, default)

    def pop(self, key):
        return self._parameters.pop(key)
