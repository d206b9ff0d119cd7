"""Layers without weights: activations, dropout and distances."""

import paddle

from convkit.routes.torch_paddle.runtime.functional import (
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
    local_response_norm,
    log_softmax,
    mish,
    pairwise_distance,
    relu,
    relu6,
    selu,
    silu,
    softmax,
    softmin,
    threshold,
)

SERVES = ("torch.nn",)


class ReLU(paddle.nn.Layer):
    """With `inplace`, the input is overwritten, and code that reads it later sees that."""

    def __init__(self, inplace=False):
        super().__init__()
        self.inplace = inplace

    def forward(self, input):
        return relu(input, self.inplace)


class ReLU6(paddle.nn.Layer):
    def __init__(self, inplace=False):
        super().__init__()
        self.inplace = inplace

    def forward(self, input):
        return relu6(input, self.inplace)


class SELU(paddle.nn.Layer):
    def __init__(self, inplace=False):
        super().__init__()
        self.inplace = inplace

    def forward(self, input):
        return selu(input, self.inplace)


class SiLU(paddle.nn.Layer):
    def __init__(self, inplace=False):
        super().__init__()
        self.inplace = inplace

    def forward(self, input):
        return silu(input, self.inplace)


class Mish(paddle.nn.Layer):
    def __init__(self, inplace=False):
        super().__init__()
        self.inplace = inplace

    def forward(self, input):
        return mish(input, self.inplace)


class Hardswish(paddle.nn.Layer):
    def __init__(self, inplace=False):
        super().__init__()
        self.inplace = inplace

    def forward(self, input):
        return hardswish(input, self.inplace)


class Hardsigmoid(paddle.nn.Layer):
    def __init__(self, inplace=False):
        super().__init__()
        self.inplace = inplace

    def forward(self, input):
        return hardsigmoid(input, self.inplace)


class LeakyReLU(paddle.nn.Layer):
    """With `inplace`, the input is overwritten, and code that reads it later sees that."""

    def __init__(self, negative_slope=0.01, inplace=False):
        super().__init__()
        self.negative_slope, self.inplace = negative_slope, inplace

    def forward(self, input):
        return leaky_relu(input, self.negative_slope, self.inplace)


class ELU(paddle.nn.Layer):
    def __init__(self, alpha=1.0, inplace=False):
        super().__init__()
        self.alpha, self.inplace = alpha, inplace

    def forward(self, input):
        return elu(input, self.alpha, self.inplace)


class CELU(paddle.nn.Layer):
    def __init__(self, alpha=1.0, inplace=False):
        super().__init__()
        self.alpha, self.inplace = alpha, inplace

    def forward(self, input):
        return celu(input, self.alpha, self.inplace)


class Hardtanh(paddle.nn.Layer):
    def __init__(self, min_val=-1.0, max_val=1.0, inplace=False):
        super().__init__()
        self.min_val, self.max_val, self.inplace = min_val, max_val, inplace

    def forward(self, input):
        return hardtanh(input, self.min_val, self.max_val, self.inplace)


class Threshold(paddle.nn.Layer):
    def __init__(self, threshold, value, inplace=False):
        super().__init__()
        self.threshold, self.value, self.inplace = threshold, value, inplace

    def forward(self, input):
        return threshold(input, self.threshold, self.value, self.inplace)


class GLU(paddle.nn.Layer):
    def __init__(self, dim=-1):
        super().__init__()
        self.dim = dim

    def forward(self, input):
        return glu(input, self.dim)


class Softmax(paddle.nn.Layer):
    """With no axis, torch picks 0 or 1 by rank, and Paddle the last."""

    def __init__(self, dim=None):
        super().__init__()
        self.dim = dim

    def forward(self, input):
        return softmax(input, self.dim)


class LogSoftmax(paddle.nn.Layer):
    """With no axis, torch picks 0 or 1 by rank, and Paddle the last."""

    def __init__(self, dim=None):
        super().__init__()
        self.dim = dim

    def forward(self, input):
        return log_softmax(input, self.dim)


class Softmin(paddle.nn.Layer):
    """With no axis, torch picks 0 or 1 by rank, and Paddle the last."""

    def __init__(self, dim=None):
        super().__init__()
        self.dim = dim

    def forward(self, input):
        return softmin(input, self.dim)


class Softmax2d(paddle.nn.Layer):
    def forward(self, input):
        return softmax(input, -3)


class Dropout(paddle.nn.Layer):
    """The second argument is `inplace`; in Paddle it is an axis."""

    def __init__(self, p=0.5, inplace=False):
        super().__init__()
        self.p, self.inplace = p, inplace

    def forward(self, input):
        return dropout(input, self.p, self.training, self.inplace)


class Dropout1d(paddle.nn.Layer):
    """Drops whole channels."""

    def __init__(self, p=0.5, inplace=False):
        super().__init__()
        self.p, self.inplace = p, inplace

    def forward(self, input):
        return dropout1d(input, self.p, self.training, self.inplace)


class Dropout2d(paddle.nn.Layer):
    """Drops whole channels."""

    def __init__(self, p=0.5, inplace=False):
        super().__init__()
        self.p, self.inplace = p, inplace

    def forward(self, input):
        return dropout2d(input, self.p, self.training, self.inplace)


class Dropout3d(paddle.nn.Layer):
    """Drops whole channels."""

    def __init__(self, p=0.5, inplace=False):
        super().__init__()
        self.p, self.inplace = p, inplace

    def forward(self, input):
        return dropout3d(input, self.p, self.training, self.inplace)


class LocalResponseNorm(paddle.nn.Layer):
    def __init__(self, size, alpha=1e-4, beta=0.75, k=1.0):
        super().__init__()
        self.size, self.alpha, self.beta = size, alpha, beta
        self.k = k

    def forward(self, input):
        return local_response_norm(input, self.size, self.alpha, self.beta, self.k)


class CosineSimilarity(paddle.nn.Layer):
    def __init__(self, dim=1, eps=1e-8):
        super().__init__()
        self.dim, self.eps = dim, eps

    def forward(self, x1, x2):
        return cosine_similarity(x1, x2, self.dim, self.eps)


class PairwiseDistance(paddle.nn.Layer):
    def __init__(self, p=2.0, eps=1e-6, keepdim=False):
        super().__init__()
        self.p, self.eps, self.keepdim = p, eps, keepdim

    def forward(self, x1, x2):
        return pairwise_distance(x1, x2, self.p, self.eps, self.keepdim)
