"""Layers without weights: activations, dropout and distances."""

from typing import Any

import paddle

from convkit.translate.runtime.functional import (
    alpha_dropout,
    celu,
    cosine_similarity,
    dropout,
    dropout1d,
    dropout2d,
    dropout3d,
    elu,
    glu,
    hardsigmoid,
    hardswish,
    hardtanh,
    leaky_relu,
    log_softmax,
    mish,
    pairwise_distance,
    relu,
    relu6,
    rrelu,
    selu,
    silu,
    softmax,
    softmin,
    threshold,
)
from convkit.translate.runtime.normalisation import local_response_norm

SERVES = ("torch.nn",)


class ReLU(paddle.nn.Layer):
    """Zero below zero, and `x` above.

    With `inplace`, the input is overwritten, and code that reads it later sees that.
    """

    def __init__(self, inplace: bool = False) -> None:
        super().__init__()
        self.inplace = inplace

    def forward(self, input: Any) -> Any:
        return relu(input, self.inplace)


class ReLU6(paddle.nn.Layer):
    def __init__(self, inplace: bool = False) -> None:
        super().__init__()
        self.inplace = inplace

    def forward(self, input: Any) -> Any:
        return relu6(input, self.inplace)


class SELU(paddle.nn.Layer):
    def __init__(self, inplace: bool = False) -> None:
        super().__init__()
        self.inplace = inplace

    def forward(self, input: Any) -> Any:
        return selu(input, self.inplace)


class SiLU(paddle.nn.Layer):
    def __init__(self, inplace: bool = False) -> None:
        super().__init__()
        self.inplace = inplace

    def forward(self, input: Any) -> Any:
        return silu(input, self.inplace)


class Mish(paddle.nn.Layer):
    def __init__(self, inplace: bool = False) -> None:
        super().__init__()
        self.inplace = inplace

    def forward(self, input: Any) -> Any:
        return mish(input, self.inplace)


class Hardswish(paddle.nn.Layer):
    def __init__(self, inplace: bool = False) -> None:
        super().__init__()
        self.inplace = inplace

    def forward(self, input: Any) -> Any:
        return hardswish(input, self.inplace)


class Hardsigmoid(paddle.nn.Layer):
    def __init__(self, inplace: bool = False) -> None:
        super().__init__()
        self.inplace = inplace

    def forward(self, input: Any) -> Any:
        return hardsigmoid(input, self.inplace)


class LeakyReLU(paddle.nn.Layer):
    """A small slope below zero, and `x` above.

    With `inplace`, the input is overwritten, and code that reads it later sees that.
    """

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        super().__init__()
        self.negative_slope, self.inplace = negative_slope, inplace

    def forward(self, input: Any) -> Any:
        return leaky_relu(input, self.negative_slope, self.inplace)


class RReLU(paddle.nn.Layer):
    def __init__(self, lower: Any = 1 / 8, upper: Any = 1 / 3, inplace: bool = False) -> None:
        super().__init__()
        self.lower, self.upper, self.inplace = lower, upper, inplace

    def forward(self, input: Any) -> Any:
        return rrelu(input, self.lower, self.upper, self.training, self.inplace)


class ELU(paddle.nn.Layer):
    def __init__(self, alpha: Any = 1.0, inplace: bool = False) -> None:
        super().__init__()
        self.alpha, self.inplace = alpha, inplace

    def forward(self, input: Any) -> Any:
        return elu(input, self.alpha, self.inplace)


class CELU(paddle.nn.Layer):
    def __init__(self, alpha: Any = 1.0, inplace: bool = False) -> None:
        super().__init__()
        self.alpha, self.inplace = alpha, inplace

    def forward(self, input: Any) -> Any:
        return celu(input, self.alpha, self.inplace)


class Hardtanh(paddle.nn.Layer):
    def __init__(self, min_val: Any = -1.0, max_val: Any = 1.0, inplace: bool = False) -> None:
        super().__init__()
        self.min_val, self.max_val, self.inplace = min_val, max_val, inplace

    def forward(self, input: Any) -> Any:
        return hardtanh(input, self.min_val, self.max_val, self.inplace)


class Threshold(paddle.nn.Layer):
    def __init__(self, threshold: Any, value: Any, inplace: bool = False) -> None:
        super().__init__()
        self.threshold, self.value, self.inplace = threshold, value, inplace

    def forward(self, input: Any) -> Any:
        return threshold(input, self.threshold, self.value, self.inplace)


class GLU(paddle.nn.Layer):
    def __init__(self, dim: Any = -1) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, input: Any) -> Any:
        return glu(input, self.dim)


class Softmax(paddle.nn.Layer):
    """Exponentials that sum to 1 along an axis. With no axis, torch picks 0 or 1 by rank, and Paddle the last."""

    def __init__(self, dim: Any = None) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, input: Any) -> Any:
        return softmax(input, self.dim)


class LogSoftmax(paddle.nn.Layer):
    """The logarithm of the softmax. With no axis, torch picks 0 or 1 by rank, and Paddle the last."""

    def __init__(self, dim: Any = None) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, input: Any) -> Any:
        return log_softmax(input, self.dim)


class Softmin(paddle.nn.Layer):
    """The softmax of minus the input. With no axis, torch picks 0 or 1 by rank, and Paddle the last."""

    def __init__(self, dim: Any = None) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, input: Any) -> Any:
        return softmin(input, self.dim)


class Softmax2d(paddle.nn.Layer):
    """A softmax over the channels of each pixel."""

    def forward(self, input: Any) -> Any:
        return softmax(input, -3)


class Dropout(paddle.nn.Layer):
    """In training, zero a share `p` of the elements, and scale up the rest.

    The second argument is `inplace`; in Paddle it is an axis.
    """

    def __init__(self, p: Any = 0.5, inplace: bool = False) -> None:
        super().__init__()
        self.p, self.inplace = p, inplace

    def forward(self, input: Any) -> Any:
        return dropout(input, self.p, self.training, self.inplace)


class Dropout1d(paddle.nn.Layer):
    """Drops whole channels."""

    def __init__(self, p: Any = 0.5, inplace: bool = False) -> None:
        super().__init__()
        self.p, self.inplace = p, inplace

    def forward(self, input: Any) -> Any:
        return dropout1d(input, self.p, self.training, self.inplace)


class Dropout2d(paddle.nn.Layer):
    """Drops whole channels."""

    def __init__(self, p: Any = 0.5, inplace: bool = False) -> None:
        super().__init__()
        self.p, self.inplace = p, inplace

    def forward(self, input: Any) -> Any:
        return dropout2d(input, self.p, self.training, self.inplace)


class Dropout3d(paddle.nn.Layer):
    """Drops whole channels."""

    def __init__(self, p: Any = 0.5, inplace: bool = False) -> None:
        super().__init__()
        self.p, self.inplace = p, inplace

    def forward(self, input: Any) -> Any:
        return dropout3d(input, self.p, self.training, self.inplace)


class AlphaDropout(paddle.nn.Layer):
    def __init__(self, p: Any = 0.5, inplace: bool = False) -> None:
        super().__init__()
        self.p, self.inplace = p, inplace

    def forward(self, input: Any) -> Any:
        return alpha_dropout(input, self.p, self.training, self.inplace)


class LocalResponseNorm(paddle.nn.Layer):
    def __init__(self, size: Any, alpha: Any = 1e-4, beta: Any = 0.75, k: Any = 1.0) -> None:
        super().__init__()
        self.size, self.alpha, self.beta = size, alpha, beta
        self.k = k

    def forward(self, input: Any) -> Any:
        return local_response_norm(input, self.size, self.alpha, self.beta, self.k)


class CosineSimilarity(paddle.nn.Layer):
    def __init__(self, dim: Any = 1, eps: float = 1e-8) -> None:
        super().__init__()
        self.dim, self.eps = dim, eps

    def forward(self, x1: Any, x2: Any) -> Any:
        return cosine_similarity(x1, x2, self.dim, self.eps)


class PairwiseDistance(paddle.nn.Layer):
    def __init__(self, p: Any = 2.0, eps: float = 1e-6, keepdim: bool = False) -> None:
        super().__init__()
        self.p, self.eps, self.keepdim = p, eps, keepdim

    def forward(self, x1: Any, x2: Any) -> Any:
        return pairwise_distance(x1, x2, self.p, self.eps, self.keepdim)
