"""Layers that are more than a function with settings. Their weights' names, shapes and initial values are torch's."""

import math
from typing import Any

import paddle

from convkit.translate.runtime import constant_, zeros_
from convkit.translate.runtime.base import new_parameter, ntuple, refuse
from convkit.translate.runtime.functional import bilinear, embedding, embedding_bag, linear, prelu, softmax
from convkit.translate.runtime.initializers import init_normal_, init_uniform_
from convkit.translate.runtime.shapes import unflatten
from convkit.translate.runtime.spatial import _last_first, _margins, pad

SERVES = ("torch.nn",)


def _reset_uniform(layer: Any, fan_in: Any) -> None:
    bound = 1 / math.sqrt(fan_in or 1)
    for held in (layer.weight, layer.bias):
        if held is not None:
            init_uniform_(held, -bound, bound)


class Linear(paddle.compat.nn.Linear):
    """`input @ weight.T + bias`.

    The weight is [out, in], so it can be tied to an embedding. That of `paddle.nn.Linear` is [in, out].
    """

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, device: Any = None, dtype: Any = None
    ) -> None:
        paddle.nn.Layer.__init__(self)  # Paddle's own takes the fan of the wrong axis
        self.in_features, self.out_features = in_features, out_features
        self.weight = new_parameter(out_features, in_features, device=device, dtype=dtype)
        self.add_parameter("bias", new_parameter(out_features, device=device, dtype=dtype) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        _reset_uniform(self, self.in_features)

    def forward(self, input: Any) -> Any:
        return linear(input, self.weight, self.bias)


class Bilinear(paddle.nn.Layer):
    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.in1_features, self.in2_features, self.out_features = in1_features, in2_features, out_features
        self.weight = new_parameter(out_features, in1_features, in2_features, device=device, dtype=dtype)
        self.add_parameter("bias", new_parameter(out_features, device=device, dtype=dtype) if bias else None)
        _reset_uniform(self, in1_features)

    def forward(self, input1: Any, input2: Any) -> Any:
        return bilinear(input1, input2, self.weight, self.bias)


class _ConvNd(paddle.nn.Layer):
    """Slide learned filters over the input.

    The weight starts uniform and the bias random; in Paddle they start normal and zero.
    """

    rank, transposed = 2, False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        if in_channels % groups or out_channels % groups:
            raise ValueError("in_channels and out_channels must be divisible by groups")
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size, self.stride, self.dilation = (ntuple(v, self.rank) for v in (kernel_size, stride, dilation))
        self.padding = padding if isinstance(padding, str) else ntuple(padding, self.rank)
        self.padding_mode, self.output_padding = padding_mode, ntuple(0, self.rank)
        first, second = (in_channels, out_channels) if self.transposed else (out_channels, in_channels)
        self.weight = new_parameter(first, second // groups, *self.kernel_size, device=device, dtype=dtype)
        self.add_parameter("bias", new_parameter(out_channels, device=device, dtype=dtype) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        _reset_uniform(self, math.prod(self.weight.shape[1:]))

    @property
    def _reversed_padding_repeated_twice(self) -> Any:
        return _last_first(_margins(self.padding, self.kernel_size, self.dilation))

    def _conv_forward(self, input: Any, weight: Any, bias: Any) -> Any:
        padding = self.padding
        if self.padding_mode != "zeros":
            input, padding = pad(input, self._reversed_padding_repeated_twice, self.padding_mode), 0
        return self.function(input, weight, bias, self.stride, padding, self.dilation, self.groups)

    def forward(self, input: Any) -> Any:
        return self._conv_forward(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}, stride={self.stride}"


class _ConvTransposeNd(_ConvNd):
    """Spread each input cell over the output through learned filters.

    `bias` comes before `dilation`, and the initial values are torch's.
    """

    transposed = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Any = 1,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        if padding_mode != "zeros":
            raise ValueError('Only "zeros" padding mode is supported for a transposed convolution')
        super().__init__(
            in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias, "zeros", device, dtype
        )
        self.output_padding = ntuple(output_padding, self.rank)

    def _output_padding(self, input: Any, output_size: Any, *settings: Any) -> Any:
        """What makes the result this large. Subclasses pass settings that the layer holds anyway."""
        if output_size is None:
            return self.output_padding
        sizes = list(output_size)[-self.rank :], input.shape[-self.rank :]
        spans = zip(*sizes, self.stride, self.padding, self.dilation, self.kernel_size)  # noqa: B905, for the exporter
        return [wanted - ((n - 1) * s - 2 * p + d * (k - 1) + 1) for wanted, n, s, p, d, k in spans]

    def forward(self, input: Any, output_size: Any = None) -> Any:
        extra = self._output_padding(input, output_size)
        return self.function(
            input, self.weight, self.bias, self.stride, self.padding, extra, self.groups, self.dilation
        )


class Embedding(paddle.nn.Layer):
    """Look rows up in a table.

    At `padding_idx` it gives the stored row, with no gradient; Paddle gives zeros. Rows start standard normal.
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: Any = None,
        max_norm: Any = None,
        norm_type: Any = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Any = None,
        _freeze: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.padding_idx = None if padding_idx is None else padding_idx % num_embeddings
        self.max_norm, self.norm_type = max_norm, norm_type
        self.scale_grad_by_freq, self.sparse = scale_grad_by_freq, sparse
        if _weight is None:
            self.weight = new_parameter(num_embeddings, embedding_dim, device=device, dtype=dtype)
            self.reset_parameters()
        else:
            self.weight = paddle.nn.Parameter(_weight)
        self.weight.stop_gradient = _freeze

    @classmethod
    def from_pretrained(cls, embeddings: Any, freeze: bool = True, *args: Any, **kwargs: Any) -> Any:
        return cls(*embeddings.shape, *args, **{**kwargs, "_weight": embeddings, "_freeze": freeze})

    def reset_parameters(self) -> None:
        init_normal_(self.weight)
        if self.padding_idx is not None:
            zeros_(self.weight.detach()[self.padding_idx])

    def forward(self, input: Any) -> Any:
        return embedding(input, self.weight, self.padding_idx, self.max_norm, self.norm_type, self.scale_grad_by_freq)


class EmbeddingBag(Embedding):
    """Looks up bags of rows, and gives the sum, mean or maximum of each. Paddle has no such layer."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        max_norm: Any = None,
        norm_type: Any = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        _weight: Any = None,
        include_last_offset: bool = False,
        padding_idx: Any = None,
        device: Any = None,
        dtype: Any = None,
        _freeze: bool = False,
    ) -> None:
        refuse(scale_grad_by_freq=scale_grad_by_freq)
        sizes = num_embeddings, embedding_dim
        super().__init__(*sizes, padding_idx, max_norm, norm_type, False, sparse, _weight, _freeze, device, dtype)
        self.mode, self.include_last_offset = mode, include_last_offset

    def forward(self, input: Any, offsets: Any = None, per_sample_weights: Any = None) -> Any:
        rest = per_sample_weights, self.include_last_offset, self.padding_idx
        return embedding_bag(input, self.weight, offsets, self.max_norm, self.norm_type, False, self.mode, False, *rest)


class PReLU(paddle.nn.Layer):
    """A leaky ReLU with a learned slope. The slope is called `weight`; Paddle's is `_weight`."""

    def __init__(self, num_parameters: int = 1, init: Any = 0.25, device: Any = None, dtype: Any = None) -> None:
        super().__init__()
        self.num_parameters = num_parameters
        self.weight = constant_(new_parameter(num_parameters, device=device, dtype=dtype), init)

    def forward(self, input: Any) -> Any:
        return prelu(input, self.weight)


class Identity(paddle.nn.Identity):
    """Gives its input. It takes any arguments, so that it can stand in for another layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()


class Unflatten(paddle.nn.Layer):
    def __init__(self, dim: Any, unflattened_size: Any) -> None:
        super().__init__()
        self.dim, self.unflattened_size = dim, unflattened_size

    def forward(self, input: Any) -> Any:
        return unflatten(input, self.dim, self.unflattened_size)


class Softmax2d(paddle.nn.Layer):
    """A softmax over the channels of each pixel."""

    def forward(self, input: Any) -> Any:
        return softmax(input, -3)


class _Pad(paddle.nn.Layer):
    """Widen the edges. Widths run from the last axis back. A negative one crops, and the batch axis may be missing."""

    mode, rank, value = "constant", 2, None

    def __init__(self, padding: Any) -> None:
        super().__init__()
        self.padding = ntuple(padding, 2 * self.rank)

    def forward(self, input: Any) -> Any:
        return pad(input, self.padding, self.mode, self.value)


class _ConstantPad(_Pad):
    def __init__(self, padding: Any, value: Any) -> None:
        super().__init__(padding)
        self.value = value
