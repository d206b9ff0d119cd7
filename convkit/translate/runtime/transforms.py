"""torchvision's transforms, for Pillow images and for tensors whose last axes are channel, height and width."""

import enum
import math
from typing import Any

import numpy as np
import paddle
from PIL import Image

from convkit.translate.runtime.aliasing import write
from convkit.translate.runtime.base import cast, category, dtype_name, ntuple
from convkit.translate.runtime.resizing import interpolate
from convkit.translate.runtime.shapes import flip
from convkit.translate.runtime.spatial import pad

SERVES = ("torchvision.transforms", "torchvision.transforms.functional")
PREFIX = "image_"


class InterpolationMode(enum.Enum):
    """torchvision's names for the ways to resize."""

    NEAREST = "nearest"
    NEAREST_EXACT = "nearest-exact"
    BILINEAR = "bilinear"
    BICUBIC = "bicubic"
    BOX = "box"
    HAMMING = "hamming"
    LANCZOS = "lanczos"


def _resampling(interpolation: Any) -> Any:
    """The mode's name, also from one of Pillow's numbers."""
    return (
        Image.Resampling(interpolation).name.lower()
        if isinstance(interpolation, int)
        else InterpolationMode(interpolation).value
    )


def _height_width(img: Any) -> Any:
    return tuple(img.shape[-2:]) if paddle.is_tensor(img) else img.size[::-1]


def _uniform(low: Any = 0.0, high: Any = 1.0) -> Any:
    return low + (high - low) * paddle.rand([]).item()


def pil_to_tensor(pic: Any) -> Any:
    """A Pillow image as a tensor with its channels first, not scaled."""
    array = np.array(pic)
    array = array.astype("int32") if array.dtype == np.uint16 else array
    return paddle.to_tensor(array.reshape(*array.shape[:2], -1).transpose(2, 0, 1).copy())


def to_tensor(pic: Any) -> Any:
    """A tensor of an image. Channels first. Bytes are scaled to [0, 1], and other types are left as they are."""
    result = pil_to_tensor(pic.convert("L") if getattr(pic, "mode", "") == "1" else pic)
    return result.astype(paddle.get_default_dtype()) / 255 if result.dtype == paddle.uint8 else result


def to_pil_image(pic: Any, mode: Any = None) -> Any:
    """A Pillow image of a tensor or an array. Floats in [0, 1] become bytes."""
    array = np.asarray(pic)
    array = array.transpose(1, 2, 0) if paddle.is_tensor(pic) and array.ndim == 3 else array
    array = (array * 255).astype("uint8") if array.dtype.kind == "f" and mode != "F" else array
    array = array[..., 0] if array.ndim == 3 and array.shape[2] == 1 else array
    image = Image.fromarray(array.astype("uint16") if array.dtype == np.int16 else array)
    return image if mode in (None, image.mode) else Image.frombytes(mode, image.size, image.tobytes())


def image_normalize(tensor: Any, mean: Any, std: Any, inplace: bool = False) -> Any:
    """`(tensor - mean) / std` for each channel. A single value serves every channel."""
    if category(tensor.dtype) != 2:
        raise TypeError(f"Input tensor should be a float tensor. Got {tensor.dtype}.")
    mean, std = (paddle.to_tensor(np.array(each), tensor.dtype).reshape([-1, 1, 1]) for each in (mean, std))
    result = (tensor - mean) / std
    return write(tensor, result) if inplace else result


def image_resize(
    img: Any, size: Any, interpolation: Any = InterpolationMode.BILINEAR, max_size: Any = None, antialias: bool = True
) -> Any:
    """Resize an image. One number is the shorter side. Tensors are antialiased, as Pillow's images are."""
    (height, width), size, mode = _height_width(img), ntuple(size, 1), _resampling(interpolation)
    if len(size) == 1:
        short, long = size[0], int(size[0] * max(height, width) / min(height, width))
        if max_size is not None and long > max_size:
            short, long = int(max_size * short / long), max_size
        size = (long, short) if width <= height else (short, long)
    if size == (height, width):
        return img
    if not paddle.is_tensor(img):
        return img.resize(size[::-1], Image.Resampling[mode.removesuffix("-exact").upper()])
    planes = cast(img, None if category(img.dtype) == 2 else "float32").reshape([1, -1, height, width])
    result = interpolate(planes, size, mode=mode, antialias=bool(antialias)).reshape([*img.shape[:-2], *size])
    result = result.clip(0, 255) if dtype_name(img.dtype) == "uint8" else result
    return result if category(img.dtype) == 2 else cast(result.round(), img.dtype)


def image_crop(img: Any, top: Any, left: Any, height: Any, width: Any) -> Any:
    """Cut a part out of an image. What lies outside the image is black."""
    if not paddle.is_tensor(img):
        return img.crop((left, top, left + width, top + height))
    return pad(img, [-left, left + width - img.shape[-1], -top, top + height - img.shape[-2]])


def center_crop(img: Any, output_size: Any) -> Any:
    """Cut out the middle. An image that is too small is padded; Paddle's is not."""
    sizes = ntuple(output_size, 2)
    spare = (have - want for have, want in zip(_height_width(img), sizes, strict=True))
    return image_crop(img, *(round(n / 2) if n >= 0 else -(-n // 2) for n in spare), *sizes)


def image_pad(img: Any, padding: Any, fill: Any = 0, padding_mode: Any = "constant") -> Any:
    """Widen the edges. Four widths are left, top, right and bottom."""
    left, top, right, bottom = (ntuple(padding, 2) * 2)[:4]
    if not paddle.is_tensor(img):
        colour = tuple(fill) if isinstance(fill, (tuple, list)) else (fill,) * len(img.getbands())
        return paddle.vision.transforms.pad(img, (left, top, right, bottom), colour, padding_mode)
    if padding_mode == "constant":
        return pad(img, [left, right, top, bottom], value=fill)
    rows = np.pad(range(img.shape[-2]), (top, bottom), padding_mode)
    columns = np.pad(range(img.shape[-1]), (left, right), padding_mode)
    return img[..., rows, :][..., columns]


def hflip(img: Any) -> Any:
    """Mirror left to right."""
    return flip(img, -1) if paddle.is_tensor(img) else img.transpose(Image.Transpose.FLIP_LEFT_RIGHT)


def vflip(img: Any) -> Any:
    """Mirror top to bottom."""
    return flip(img, -2) if paddle.is_tensor(img) else img.transpose(Image.Transpose.FLIP_TOP_BOTTOM)


class Compose:
    """Apply transforms in turn. Paddle's treats a tuple as several images."""

    def __init__(self, transforms: Any) -> None:
        self.transforms = transforms

    def __call__(self, img: Any) -> Any:
        for transform in self.transforms:
            img = transform(img)
        return img


class Lambda:
    """A function of yours as a transform."""

    def __init__(self, lambd: Any) -> None:
        self.lambd = lambd

    def __call__(self, img: Any) -> Any:
        return self.lambd(img)


class CenterCrop(paddle.nn.Layer):
    """Cut out the middle. An image that is too small is padded; Paddle's is not."""

    def __init__(self, size: Any) -> None:
        super().__init__()
        self.size = ntuple(size, 2)

    def forward(self, img: Any) -> Any:
        return center_crop(img, self.size)


def _grey(img: Any, num_output_channels: Any = 1) -> Any:
    """Grey, by the weights of ITU-R 601, in one channel or three."""
    if not paddle.is_tensor(img):
        return img.convert("L").convert("RGB" if num_output_channels == 3 else "L")
    if img.shape[-3] == 3:
        red, green, blue = paddle.split(cast(img, None if category(img.dtype) == 2 else "float32"), 3, -3)
        img = cast(0.2989 * red + 0.587 * green + 0.114 * blue, img.dtype)
    return paddle.concat([img] * num_output_channels, -3)


class RandomCrop(paddle.nn.Layer):
    """A part of this size from a random place, after padding if that is asked for."""

    def __init__(
        self, size: Any, padding: Any = None, pad_if_needed: bool = False, fill: Any = 0, padding_mode: str = "constant"
    ) -> None:
        super().__init__()
        self.size, self.padding, self.pad_if_needed = ntuple(size, 2), padding, pad_if_needed
        self.fill, self.padding_mode = fill, padding_mode

    @staticmethod
    def get_params(img: Any, output_size: Any) -> Any:
        spare = [have - want for have, want in zip(_height_width(img), output_size, strict=True)]
        if min(spare) < 0:
            raise ValueError(f"Required crop size {output_size} is larger than input image size {_height_width(img)}")
        return (*(int(_uniform(0, n + 1)) for n in spare), *output_size)

    def forward(self, img: Any) -> Any:
        if self.padding is not None:
            img = image_pad(img, self.padding, self.fill, self.padding_mode)
        if self.pad_if_needed:
            lacking = [max(0, want - have) for have, want in zip(_height_width(img), self.size, strict=True)]
            img = image_pad(img, lacking[::-1], self.fill, self.padding_mode)
        return image_crop(img, *self.get_params(img, self.size))


class RandomResizedCrop(paddle.nn.Layer):
    """A part of random area and proportions, resized. After ten misses it takes the middle."""

    def __init__(
        self,
        size: Any,
        scale: Any = (0.08, 1.0),
        ratio: Any = (3 / 4, 4 / 3),
        interpolation: Any = InterpolationMode.BILINEAR,
        antialias: bool = True,
    ) -> None:
        super().__init__()
        self.size, self.scale, self.ratio = ntuple(size, 2), scale, ratio
        self.interpolation, self.antialias = interpolation, antialias

    @staticmethod
    def get_params(img: Any, scale: Any, ratio: Any) -> Any:
        height, width = _height_width(img)
        for _ in range(10):
            area, aspect = height * width * _uniform(*scale), math.exp(_uniform(*map(math.log, ratio)))
            h, w = round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))
            if 0 < w <= width and 0 < h <= height:
                return RandomCrop.get_params(img, (h, w))
        h, w = min(height, round(width / min(ratio))), min(width, round(height * max(ratio)))
        return (height - h) // 2, (width - w) // 2, h, w

    def forward(self, img: Any) -> Any:
        part = image_crop(img, *self.get_params(img, self.scale, self.ratio))
        return image_resize(part, self.size, self.interpolation, antialias=self.antialias)
