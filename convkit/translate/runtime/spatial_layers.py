"""Pooling, padding and resizing, as layers."""

from typing import Any

import paddle

from convkit.translate.runtime.base import ntuple
from convkit.translate.runtime.resizing import interpolate, upsample_bilinear, upsample_nearest
from convkit.translate.runtime.spatial import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_avg_pool3d,
    adaptive_max_pool1d,
    adaptive_max_pool2d,
    adaptive_max_pool3d,
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
    fold,
    lp_pool1d,
    lp_pool2d,
    max_pool1d,
    max_pool2d,
    max_pool3d,
    max_unpool1d,
    max_unpool2d,
    max_unpool3d,
    pad,
    pixel_shuffle,
    pixel_unshuffle,
    unfold_patches,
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


class _AdaptiveMaxPool(paddle.nn.Layer):
    """Take maxima down to a size. Indices are int64; Paddle's are int32."""

    def __init__(self, output_size: Any, return_indices: bool = False) -> None:
        super().__init__()
        self.output_size, self.return_indices = output_size, return_indices

    def forward(self, input: Any) -> Any:
        return self.function(input, self.output_size, self.return_indices)


class AdaptiveMaxPool1d(_AdaptiveMaxPool):
    function = staticmethod(adaptive_max_pool1d)


class AdaptiveMaxPool2d(_AdaptiveMaxPool):
    function = staticmethod(adaptive_max_pool2d)


class AdaptiveMaxPool3d(_AdaptiveMaxPool):
    function = staticmethod(adaptive_max_pool3d)


class _MaxUnpool(paddle.nn.Layer):
    """Put each value back where `indices` says that it came from."""

    def __init__(self, kernel_size: Any, stride: Any = None, padding: Any = 0) -> None:
        super().__init__()
        self.kernel_size, self.stride, self.padding = kernel_size, stride, padding

    def forward(self, input: Any, indices: Any, output_size: Any = None) -> Any:
        return self.function(input, indices, self.kernel_size, self.stride, self.padding, output_size)


class MaxUnpool1d(_MaxUnpool):
    function = staticmethod(max_unpool1d)


class MaxUnpool2d(_MaxUnpool):
    function = staticmethod(max_unpool2d)


class MaxUnpool3d(_MaxUnpool):
    function = staticmethod(max_unpool3d)


class LPPool1d(paddle.nn.Layer):
    """The `norm_type`th root of each window's sum of powers."""

    function = staticmethod(lp_pool1d)

    def __init__(self, norm_type: Any, kernel_size: Any, stride: Any = None, ceil_mode: bool = False) -> None:
        super().__init__()
        self.norm_type, self.kernel_size, self.stride, self.ceil_mode = norm_type, kernel_size, stride, ceil_mode

    def forward(self, input: Any) -> Any:
        return self.function(input, self.norm_type, self.kernel_size, self.stride, self.ceil_mode)


class LPPool2d(LPPool1d):
    function = staticmethod(lp_pool2d)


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


class ConstantPad1d(_ConstantPad):
    rank = 1


class ZeroPad1d(_Pad):
    rank = 1


class ReflectionPad1d(_Pad):
    mode, rank = "reflect", 1


class ReplicationPad1d(_Pad):
    mode, rank = "replicate", 1


class CircularPad1d(_Pad):
    mode, rank = "circular", 1


class ConstantPad2d(_ConstantPad):
    rank = 2


class ZeroPad2d(_Pad):
    rank = 2


class ReflectionPad2d(_Pad):
    mode, rank = "reflect", 2


class ReplicationPad2d(_Pad):
    mode, rank = "replicate", 2


class CircularPad2d(_Pad):
    mode, rank = "circular", 2


class ConstantPad3d(_ConstantPad):
    rank = 3


class ZeroPad3d(_Pad):
    rank = 3


class ReflectionPad3d(_Pad):
    mode, rank = "reflect", 3


class ReplicationPad3d(_Pad):
    mode, rank = "replicate", 3


class CircularPad3d(_Pad):
    mode, rank = "circular", 3


class Upsample(paddle.nn.Layer):
    """Resize with torch's sampling positions, which follow `scale_factor` rather than the sizes."""

    def __init__(
        self,
        size: Any = None,
        scale_factor: Any = None,
        mode: str = "nearest",
        align_corners: Any = None,
        recompute_scale_factor: Any = None,
    ) -> None:
        super().__init__()
        self.size, self.scale_factor, self.mode = size, scale_factor, mode
        self.align_corners, self.recompute_scale_factor = align_corners, recompute_scale_factor

    def forward(self, input: Any) -> Any:
        return interpolate(
            input, self.size, self.scale_factor, self.mode, self.align_corners, self.recompute_scale_factor
        )


class UpsamplingNearest2d(paddle.nn.Layer):
    """Resize an image to the nearest cell."""

    def __init__(self, size: Any = None, scale_factor: Any = None) -> None:
        super().__init__()
        self.size, self.scale_factor = size, scale_factor

    def forward(self, input: Any) -> Any:
        return upsample_nearest(input, self.size, self.scale_factor)


class UpsamplingBilinear2d(paddle.nn.Layer):
    """Resize an image bilinearly, with the corners aligned."""

    def __init__(self, size: Any = None, scale_factor: Any = None) -> None:
        super().__init__()
        self.size, self.scale_factor = size, scale_factor

    def forward(self, input: Any) -> Any:
        return upsample_bilinear(input, self.size, self.scale_factor)


class PixelShuffle(paddle.nn.Layer):
    def __init__(self, upscale_factor: int) -> None:
        super().__init__()
        self.upscale_factor = upscale_factor

    def forward(self, input: Any) -> Any:
        return pixel_shuffle(input, self.upscale_factor)


class PixelUnshuffle(paddle.nn.Layer):
    def __init__(self, downscale_factor: int) -> None:
        super().__init__()
        self.downscale_factor = downscale_factor

    def forward(self, input: Any) -> Any:
        return pixel_unshuffle(input, self.downscale_factor)


class Unfold(paddle.nn.Layer):
    def __init__(self, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1) -> None:
        super().__init__()
        self.kernel_size, self.dilation, self.padding = kernel_size, dilation, padding
        self.stride = stride

    def forward(self, input: Any) -> Any:
        return unfold_patches(input, self.kernel_size, self.dilation, self.padding, self.stride)


class Fold(paddle.nn.Layer):
    def __init__(
        self, output_size: Any, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1
    ) -> None:
        super().__init__()
        self.output_size, self.kernel_size, self.dilation = output_size, kernel_size, dilation
        self.padding, self.stride = padding, stride

    def forward(self, input: Any) -> Any:
        return fold(input, self.output_size, self.kernel_size, self.dilation, self.padding, self.stride)
