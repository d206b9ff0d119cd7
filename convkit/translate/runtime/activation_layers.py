"""The layers without weights that other helpers build on. `families` writes the rest."""

from typing import Any

import paddle

from convkit.translate.runtime.functional import dropout, relu, relu6, softmax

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


class Dropout(paddle.nn.Layer):
    """In training, zero a share `p` of the elements, and scale up the rest.

    The second argument is `inplace`; in Paddle it is an axis.
    """

    def __init__(self, p: Any = 0.5, inplace: bool = False) -> None:
        super().__init__()
        self.p, self.inplace = p, inplace

    def forward(self, input: Any) -> Any:
        return dropout(input, self.p, self.training, self.inplace)


class Softmax2d(paddle.nn.Layer):
    """A softmax over the channels of each pixel."""

    def forward(self, input: Any) -> Any:
        return softmax(input, -3)
