"""The child's side of one call of Paddle's Python API."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
import paddle

from convkit.formats.paddle.predictor import paddles_complaint
from convkit.ir.graph import Array, leaves


def call(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Array]:
    """The tensors that `paddle.<name>` gives. Each array among the arguments is a tensor."""
    with paddles_complaint(), paddle.base.dygraph.guard(paddle.CPUPlace()):  # other calls leave the child static
        results = operator.attrgetter(name)(paddle)(*_entered(args), **{k: _entered(v) for k, v in kwargs.items()})
        return [np.array(each.numpy()) for each in leaves(results)]


def _entered(argument: Any) -> Any:
    if isinstance(argument, (list, tuple)):
        return [_entered(item) for item in argument]
    if isinstance(argument, np.ndarray):
        return paddle.to_tensor(argument)
    return argument.name if isinstance(argument, np.dtype) else argument
