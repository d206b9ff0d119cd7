"""torchvision's changes of colour and angle."""

import math
from typing import Any

import numpy as np
import paddle
from PIL import Image, ImageEnhance

from convkit.translate.runtime import conv2d
from convkit.translate.runtime.base import as_float, cast, category, ntuple
from convkit.translate.runtime.resizing import grid_sample
from convkit.translate.runtime.spatial import pad
from convkit.translate.runtime.transforms import (
    Compose,
    InterpolationMode,
    _grey,
    _resampling,
    _uniform,
    pil_to_tensor,
    to_pil_image,
)

SERVES = ("torchvision.transforms", "torchvision.transforms.functional")


def _blend(img: Any, other: Any, factor: Any) -> Any:
    mixed = factor * as_float(img) + (1 - factor) * as_float(other)
    return cast(mixed.clip(0, 1 if category(img.dtype) == 2 else 255), img.dtype)


def adjust_brightness(img: Any, brightness_factor: Any) -> Any:
    """Blend with black: 0 gives black, and 1 the image."""
    if not paddle.is_tensor(img):
        return ImageEnhance.Brightness(img).enhance(brightness_factor)
    return _blend(img, paddle.zeros_like(img), brightness_factor)


def adjust_contrast(img: Any, contrast_factor: Any) -> Any:
    """Blend with the image's mean grey."""
    if not paddle.is_tensor(img):
        return ImageEnhance.Contrast(img).enhance(contrast_factor)
    return _blend(img, as_float(_grey(img)).mean([-3, -2, -1], keepdim=True), contrast_factor)


def adjust_saturation(img: Any, saturation_factor: Any) -> Any:
    """Blend with the image in grey."""
    if not paddle.is_tensor(img):
        return ImageEnhance.Color(img).enhance(saturation_factor)
    return _blend(img, _grey(img), saturation_factor)


def adjust_hue(img: Any, hue_factor: Any) -> Any:
    """Turn the colours by a share of the whole circle, from -0.5 to 0.5."""
    if not -0.5 <= hue_factor <= 0.5:
        raise ValueError(f"hue_factor ({hue_factor}) is not in [-0.5, 0.5].")
    if not paddle.is_tensor(img):
        return paddle.vision.transforms.adjust_hue(img, hue_factor)
    if img.shape[-3] == 1:
        return img
    colours = img if category(img.dtype) == 2 else as_float(img) / 255  # Paddle's would round bytes otherwise
    result = paddle.vision.transforms.adjust_hue(colours.reshape([-1, *img.shape[-3:]]), hue_factor).reshape(img.shape)
    return result if category(img.dtype) == 2 else cast(result * 255.999, img.dtype)


def rotate(
    img: Any,
    angle: Any,
    interpolation: Any = InterpolationMode.NEAREST,
    expand: bool = False,
    center: Any = None,
    fill: Any = None,
) -> Any:
    """Turn anticlockwise by `angle` degrees. Corners that come into view get `fill`."""
    mode = _resampling(interpolation)
    if not paddle.is_tensor(img):
        colour = tuple(map(int, fill)) if isinstance(fill, (tuple, list)) else (int(fill or 0),) * len(img.getbands())
        colour = colour if len(colour) > 1 else colour * len(img.getbands())
        return img.rotate(angle, Image.Resampling[mode.upper()], expand, center, fillcolor=colour)
    if expand and center is not None:
        raise NotImplementedError("a tensor is expanded only when it turns about its middle")
    size = new = np.array(img.shape[:-3:-1])
    cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
    back = np.array([[cos, sin], [-sin, cos]])
    if expand:
        reach = size @ np.abs(back) / 2
        new = (np.ceil(np.round(size / 2 + reach, 4)) - np.floor(np.round(size / 2 - reach, 4))).astype(int)
    pivot = 0 if center is None else np.array(center) - size / 2
    points = np.stack(np.meshgrid(*(np.arange(n) - (n - 1) / 2 for n in new)), -1)
    planes = as_float(img).reshape([1, -1, *img.shape[-2:]])
    grid = paddle.to_tensor(((points - pivot) @ back + pivot)[None] / (size / 2), planes.dtype)
    result = grid_sample(planes, grid, mode).reshape([*img.shape[:-2], *new[::-1].tolist()])
    if fill is not None:
        inside = grid_sample(paddle.ones_like(planes[:, :1]), grid, mode)[0]
        result = result * inside + (1 - inside) * paddle.to_tensor(fill, result.dtype).reshape([-1, 1, 1])
    return result if category(img.dtype) == 2 else cast(result.round(), img.dtype)


def gaussian_blur(img: Any, kernel_size: Any, sigma: Any = None) -> Any:
    """Blur with mirrored edges. Sizes and deviations are given as width, then height."""
    if not paddle.is_tensor(img):
        return to_pil_image(gaussian_blur(pil_to_tensor(img), kernel_size, sigma), img.mode)
    sizes = ntuple(kernel_size, 2)
    sigmas = [size * 0.15 + 0.35 for size in sizes] if sigma is None else np.broadcast_to(sigma, 2)
    across, down = (np.exp(-0.5 * ((np.arange(n) - n // 2) / s) ** 2) for n, s in zip(sizes, sigmas, strict=True))
    planes = pad(as_float(img).reshape([-1, 1, *img.shape[-2:]]), [n // 2 for n in sizes for _ in range(2)], "reflect")
    kernel = paddle.to_tensor(np.outer(down, across)[None, None] / (down.sum() * across.sum()), planes.dtype)
    result = conv2d(planes, kernel).reshape(img.shape)
    return result if category(img.dtype) == 2 else cast(result.round(), img.dtype)


def _around(value: Any, middle: Any, lowest: Any = -math.inf) -> Any:
    return tuple(value) if isinstance(value, (tuple, list)) else (max(middle - value, lowest), middle + value)


class ColorJitter(paddle.nn.Layer):
    """Random changes of brightness, contrast, saturation and hue, in a random order."""

    def __init__(self, brightness: Any = 0, contrast: Any = 0, saturation: Any = 0, hue: Any = 0) -> None:
        super().__init__()
        ranges = [*(_around(each, 1, 0) for each in (brightness, contrast, saturation)), _around(hue, 0)]
        changes = zip(
            (adjust_brightness, adjust_contrast, adjust_saturation, adjust_hue), ranges, (1, 1, 1, 0), strict=True
        )
        self.changes = [(change, span) for change, span, neutral in changes if span != (neutral, neutral)]

    def forward(self, img: Any) -> Any:
        for change, span in sorted(self.changes, key=lambda _: _uniform()):
            img = change(img, _uniform(*span))
        return img


class RandomRotation(paddle.nn.Layer):
    """Turn by a random angle. One number is the largest, in both directions."""

    def __init__(
        self,
        degrees: Any,
        interpolation: Any = InterpolationMode.NEAREST,
        expand: bool = False,
        center: Any = None,
        fill: Any = 0,
    ) -> None:
        super().__init__()
        self.degrees, self.interpolation, self.expand = _around(degrees, 0), interpolation, expand
        self.center, self.fill = center, fill

    @staticmethod
    def get_params(degrees: Any) -> Any:
        return _uniform(*degrees)

    def forward(self, img: Any) -> Any:
        return rotate(img, self.get_params(self.degrees), self.interpolation, self.expand, self.center, self.fill)


def _maybe_all(img: Any, transforms: Any, p: Any = 0.5) -> Any:
    """All the transforms with probability `p`, else none."""
    return Compose(transforms)(img) if _uniform() < p else img


def _maybe_grey(img: Any, p: Any = 0.1) -> Any:
    """Grey with probability `p`, with as many channels as before."""
    channels = img.shape[-3] if paddle.is_tensor(img) else len(img.getbands())
    return _grey(img, channels) if _uniform() < p else img


class GaussianBlur(paddle.nn.Layer):
    """Blur with a deviation that is drawn from a range."""

    def __init__(self, kernel_size: Any, sigma: Any = (0.1, 2.0)) -> None:
        super().__init__()
        self.kernel_size, self.sigma = kernel_size, np.broadcast_to(sigma, 2).tolist()

    def forward(self, img: Any) -> Any:
        return gaussian_blur(img, self.kernel_size, _uniform(*self.sigma))
