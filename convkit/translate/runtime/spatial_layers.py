"""Pooling and padding, as layers. `families` writes each kind of padding, and the rarer pools."""

from typing import Any

import paddle

from convkit.translate.runtime.base import ntuple
from convkit.translate.runtime.spatial import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_avg_pool3d,
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
    max_pool1d,
    max_pool2d,
    max_pool3d,
    pad,
)

SERVES = ("torch.nn",)


class _MaxPool(paddle.nn.Layer):
    """The largest value of each window.

    The fourth argument is dilation, not `return_mask`. With `ceil_mode`, no window starts in the padding.
    """

    def __init__(
        self,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        dilation: Any = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__()
        self.kernel_size, self.stride, self.padding = kernel_size, stride or kernel_size, padding
        self.dilation, self.return_indices, self.ceil_mode = dilation, return_indices, ceil_mode

    def forward(self, input: Any) -> Any:
        return self.function(
            input, self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode, self.return_indices
        )


class MaxPool1d(_MaxPool):
    function = staticmethod(max_pool1d)


class MaxPool2d(_MaxPool):
    function = staticmethod(max_pool2d)


class MaxPool3d(_MaxPool):
    function = staticmethod(max_pool3d)


class _AvgPool(paddle.nn.Layer):
    """The mean of each window. The padding counts toward the mean unless told otherwise; in Paddle it does not."""

    def __init__(
        self,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: Any = None,
    ) -> None:
        super().__init__()
        self.kernel_size, self.stride, self.padding = kernel_size, stride or kernel_size, padding
        self.ceil_mode, self.count_include_pad, self.divisor_override = ceil_mode, count_include_pad, divisor_override

    def forward(self, input: Any) -> Any:
        return self.function(
            input,
            self.kernel_size,
            self.stride,
            self.padding,
            self.ceil_mode,
            self.count_include_pad,
            self.divisor_override,
        )


class AvgPool1d(_AvgPool):
    function = staticmethod(avg_pool1d)


class AvgPool2d(_AvgPool):
    function = staticmethod(avg_pool2d)


class AvgPool3d(_AvgPool):
    function = staticmethod(avg_pool3d)


class _AdaptiveAvgPool(paddle.nn.Layer):
    """Average down to a size. `None` keeps an axis, and the batch axis may be missing."""

    def __init__(self, output_size: Any) -> None:
        super().__init__()
        self.output_size = output_size

    def forward(self, input: Any) -> Any:
        return self.function(input, self.output_size)


class AdaptiveAvgPool1d(_AdaptiveAvgPool):
    function = staticmethod(adaptive_avg_pool1d)


class AdaptiveAvgPool2d(_AdaptiveAvgPool):
    function = staticmethod(adaptive_avg_pool2d)


class AdaptiveAvgPool3d(_AdaptiveAvgPool):
    function = staticmethod(adaptive_avg_pool3d)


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
