"""Resizing and resampling images."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from convkit.formats.onnx.builder import Int
from convkit.formats.onnx.versions import needs
from convkit.ir.graph import Value
from convkit.mapping.examples import call, literal, tensor
from convkit.routes.paddle_onnx.builder import PaddleBuilder
from convkit.routes.paddle_onnx.registry import rule
from convkit.system.errors import Unsupported

_IMAGE = tensor(1, 2, 5, 6)
_LOOSE = {"align_corners": False}
_SIZE = literal([7, 4], "int32")


def _target(
    g: PaddleBuilder, x: Value, tensors: Sequence[Any], out: Sequence[int], scale: Any
) -> tuple[list[Int] | None, Value | None]:
    """The output's sizes, or else the scales. Paddle has five ways to say it, in this order of rank."""
    out_size, size_tensor, scale_tensor = tensors
    count = x.rank - 2
    if size_tensor or out_size:
        return g.integers(size_tensor or out_size), None
    factors = [float(each) for each in np.ravel(scale) if each > 0]
    if scale_tensor is None and not factors:
        return list(out[-count:]), None
    if scale_tensor is None or scale_tensor.const is not None:
        known = factors if scale_tensor is None else scale_tensor.const.ravel()
        return None, g.constant(np.broadcast_to(np.array(known[:count]), count), np.float32)
    return None, g.expand(g.flat(g.cast(scale_tensor, np.float32)), [count])


def _scaled(g: PaddleBuilder, x: Value, scales: Value) -> list[Int]:
    sizes: list[Int] = []
    for index, size in enumerate(g.sizes(x)[2:]):
        if isinstance(size, int) and scales.const is not None:
            sizes.append(int(np.float32(size) * scales.const[index]))
        else:
            sizes.append(g.cast(g.Mul(g.cast(size, np.float32), g.Gather(scales, index)), np.int64))
    return sizes


def _nearest(g: PaddleBuilder, x: Value, sizes: Sequence[Int], scales: Value | None, align_corners: bool) -> Value:
    """Paddle's own float32 arithmetic: Resize rounds otherwise, and picks the neighbour at some sizes."""
    for axis, count in enumerate(sizes, start=2):
        old, new = (g.cast(size, np.float32) for size in (g.size(x, axis), count))
        if align_corners:
            ratio = g.Div(g.Sub(old, 1), g.Clip(g.Sub(new, 1), 1.0, 3e38))
        else:
            ratio = g.Div(old, new) if scales is None else g.Reciprocal(g.Gather(scales, axis - 2))
        places = g.Mul(g.cast(g.arange(count), np.float32), ratio)
        x = g.Gather(x, g.cast(g.Add(places, 0.5) if align_corners else places, np.int64), axis=axis)
    return x


@rule(
    *(f"{method}_interp" for method in ("bilinear", "nearest", "linear", "trilinear", "bicubic")),
    "bilinear_interp_v1",
    "nearest_interp_v1",
    examples=[
        call(_IMAGE, out_h=8, out_w=9, align_corners=False, align_mode=0),
        call(_IMAGE, out_h=8, out_w=3, align_corners=False, align_mode=1),
        call(_IMAGE, out_h=1, out_w=4, align_corners=False, align_mode=0),
        call(_IMAGE, _SIZE, align_corners=True),
        call(_IMAGE, scale=[1.5, 0.7], align_corners=True),
        call(_IMAGE, scale=[1.5, 0.7], align_corners=False, align_mode=0),
        call(_IMAGE, None, [literal([7], "int32"), literal([9], "int32")], **_LOOSE, data_format="NHWC"),
        call(_IMAGE, scale=[2.0, 3.0], **_LOOSE).of("nearest_interp"),
        call(_IMAGE, None, None, literal([1.5, 2.5]), **_LOOSE).of("nearest_interp"),
        call(tensor(1, 1, 14, 26), out_h=46, out_w=22, **_LOOSE).of("nearest_interp"),
        call(_IMAGE, _SIZE, align_corners=True).of("nearest_interp"),
        call(tensor(1, 2, 5), out_w=8, **_LOOSE, align_mode=0).of("linear_interp"),
        call(tensor(1, 1, 3, 4, 5), out_d=4, out_h=6, out_w=3, **_LOOSE, align_mode=0).of("trilinear_interp"),
        call(_IMAGE, out_h=8, out_w=9, **_LOOSE).of("bicubic_interp"),
        call(_IMAGE, out_h=8, out_w=4, align_corners=True).of("bicubic_interp"),
        call(_IMAGE, scale=1.5, **_LOOSE, align_mode=0).of("bilinear_interp_v1"),
        call(_IMAGE, scale=1.5, **_LOOSE).of("nearest_interp_v1"),
    ],
)
def interpolate(
    g: PaddleBuilder,
    x: Value,
    out_size: Value | None,
    size_tensor: Sequence[Value] | None,
    scale_tensor: Value | None,
    *,
    data_format: str,
    out_d: int,
    out_h: int,
    out_w: int,
    scale: Any,
    align_corners: bool,
    align_mode: int,
) -> Value:
    """Resize an image. The conventions differ in where an output pixel i lies in the input.

    With `align_corners` the corner pixels coincide. Otherwise `align_mode` 0 puts it at
    (i + ½) · ratio − ½, as torch does, and 1 at i · ratio, which shifts the image. Nearest always
    uses the latter, and bicubic the former.
    """
    method = g.node.op.removeprefix("paddle.").partition("_")[0]
    x = g.channels_first(x, data_format)
    sizes, scales = _target(g, x, (out_size, size_tensor, scale_tensor), (out_d, out_h, out_w), scale)
    whole = scales is not None and scales.const is not None and bool(np.all(scales.const % 1 == 0))
    if scales is not None and align_corners:
        sizes, scales = _scaled(g, x, scales), None  # there, the ratio comes from the rounded sizes
    if method == "nearest" and not (scales is not None and whole and g.opset >= 11):
        sizes = _scaled(g, x, scales) if scales is not None else sizes
        return g.channels_back(_nearest(g, x, sizes or [], scales, align_corners), data_format)
    if g.opset < 11:
        raise needs("Resize with a choice of convention", 11)
    if method == "bicubic" and not align_corners and sizes and 1 in sizes:
        raise Unsupported("for a bicubic output of size 1, Paddle reads half a pixel outside the image")
    centred = method == "bicubic" or (method != "nearest" and align_mode == 0)
    result = g.Resize(
        x,
        None,
        scales and g.concat([g.constant([1.0, 1.0]), scales], 0),
        sizes and g.ints(g.sizes(x)[:2] + sizes),
        mode={"nearest": "nearest", "bicubic": "cubic"}.get(method, "linear"),
        nearest_mode="floor" if method == "nearest" else None,
        coordinate_transformation_mode="align_corners" if align_corners else _CENTRED if centred else "asymmetric",
    )
    result.dims = result.dims or (*x.shape[:2], *[None] * (x.rank - 2))
    return g.channels_back(result, data_format)


_CENTRED = "pytorch_half_pixel"
_GRID = tensor(1, 3, 4, 2, low=-1.3, high=1.3)


@rule(
    "grid_sample",
    examples=[
        call(_IMAGE, _GRID),
        call(_IMAGE, _GRID, padding_mode="reflection", align_corners=False),
        call(_IMAGE, _GRID, mode="nearest", padding_mode="border"),
    ],
)
def grid_sample(g: PaddleBuilder, x: Value, grid: Value, *, mode: str, padding_mode: str, align_corners: bool) -> Value:
    """Read an image at the points of a grid, whose coordinates run from -1 to 1."""
    if x.rank > 4 and g.opset < 20:
        raise needs("GridSample on volumes", 20)
    mode = "linear" if mode == "bilinear" and g.opset >= 20 else mode
    return g.GridSample(x, grid, mode=mode, padding_mode=padding_mode, align_corners=int(align_corners))
