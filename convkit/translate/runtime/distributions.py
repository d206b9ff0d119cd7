"""The commonest distributions. Paddle's `Categorical` takes its logits for probabilities in places."""

import math
from typing import Any

import paddle

from convkit.translate.runtime import rand
from convkit.translate.runtime.base import broadcast_tensors, promote
from convkit.translate.runtime.losses import binary_cross_entropy_with_logits

SERVES = ("torch.distributions",)


class Normal:
    """The normal distribution. `sample` has no gradient and `rsample` has one."""

    def __init__(self, loc: Any, scale: Any, validate_args: Any = None) -> None:
        dtype = next((x.dtype for x in (loc, scale) if paddle.is_tensor(x)), paddle.get_default_dtype())
        given = (x if paddle.is_tensor(x) else paddle.full([], x, dtype) for x in (loc, scale))
        self.loc, self.scale = self.mean, self.stddev = broadcast_tensors(*given)
        self.variance = self.scale * self.scale

    def rsample(self, sample_shape: Any = ()) -> Any:
        return self.loc + self.scale * paddle.randn([*sample_shape, *self.loc.shape], self.loc.dtype)

    def sample(self, sample_shape: Any = ()) -> Any:
        return self.rsample(sample_shape).detach()

    def log_prob(self, value: Any) -> Any:
        return -((value - self.loc) ** 2) / (2 * self.variance) - paddle.log(self.scale * math.sqrt(2 * math.pi))

    def entropy(self) -> Any:
        return 0.5 + paddle.log(self.scale * math.sqrt(2 * math.pi))


class Categorical:
    """A choice among classes. Probabilities come first; in Paddle, logits do."""

    def __init__(self, probs: Any = None, logits: Any = None, validate_args: Any = None) -> None:
        if logits is None:
            tiny = paddle.finfo(probs.dtype).eps
            self.probs = probs / probs.sum(-1, keepdim=True)
            self.logits = paddle.log(self.probs.clip(tiny, 1 - tiny))
        else:
            self.logits = logits - paddle.logsumexp(logits, -1, keepdim=True)
            self.probs = paddle.exp(self.logits)

    def sample(self, sample_shape: Any = ()) -> Any:
        rows = self.probs.detach().reshape([-1, self.probs.shape[-1]])
        draws = paddle.multinomial(rows, math.prod(sample_shape), True)
        return draws.t().reshape([*sample_shape, *self.probs.shape[:-1]])

    def log_prob(self, value: Any) -> Any:
        chosen = value.astype("int64").unsqueeze(-1) == paddle.arange(self.probs.shape[-1])
        return paddle.where(chosen, self.logits, paddle.zeros_like(self.logits)).sum(-1)

    def entropy(self) -> Any:
        return -(self.probs * self.logits.clip(paddle.finfo(self.logits.dtype).min)).sum(-1)


class Bernoulli:
    """A coin for each element, given by its probability or by its logit."""

    def __init__(self, probs: Any = None, logits: Any = None, validate_args: Any = None) -> None:
        self.probs = self.mean = paddle.nn.functional.sigmoid(logits) if probs is None else promote(probs)[0]
        self.logits = paddle.logit(self.probs, paddle.finfo(self.probs.dtype).eps) if logits is None else logits

    def sample(self, sample_shape: Any = ()) -> Any:
        draws = rand([*sample_shape, *self.probs.shape], dtype=self.probs.dtype)
        return (draws < self.probs.detach()).astype(self.probs.dtype)

    def log_prob(self, value: Any) -> Any:
        return -binary_cross_entropy_with_logits(self.logits, value, reduction="none")

    def entropy(self) -> Any:
        return -self.log_prob(self.probs)
