"""Pictures of the ops that people get wrong. Every number in them comes from running the op."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec

import numpy as np
import torch
from torch.nn import functional as F

from convkit.system.errors import ConvkitError, first_line
from convkit.system.quiet import without_warnings
from convkit.teaching import diagrams
from convkit.teaching.arguments import MAX_ELEMENTS
from convkit.teaching.drawing import VERMILION, Drawing, above, beside, grid, place_in, text

__all__ = [
    "attention",
    "broadcasting",
    "convolution",
    "embedding",
    "gather",
    "pad_order",
    "pooling",
    "promotion",
    "resize",
    "scatter",
    "sequence",
]
_P = ParamSpec("_P")
Sizes = int | Sequence[int]


def _explained(draw: Callable[_P, Drawing]) -> Callable[_P, Drawing]:
    @functools.wraps(draw)
    def picture(*args: _P.args, **kwargs: _P.kwargs) -> Drawing:
        try:
            return draw(*args, **kwargs)
        except (RuntimeError, IndexError, ValueError, TypeError, ZeroDivisionError) as error:
            raise ConvkitError(f"These arguments give no {draw.__name__}: {first_line(error)}") from error

    return picture


def _digits(*shape: int, low: int = 0, high: int = 10) -> torch.Tensor:
    if math.prod(shape) > MAX_ELEMENTS:
        raise ValueError(f"a tensor here has at most {MAX_ELEMENTS:,} elements")
    return torch.from_numpy(np.random.default_rng(1).integers(low, high, shape)).float()


def _pair(name: str, sizes: Sizes) -> list[int]:
    """One number stands for both the rows and the columns."""
    listed = np.ravel(sizes)
    if listed.size not in (1, 2) or listed.dtype.kind not in "iu":
        raise ValueError(f"{name} is a whole number or a pair of them, not {sizes!r}")
    return [int(size) for size in np.resize(listed, 2)]


@_explained
def convolution(
    size: Sizes = 5,
    kernel: Sizes = 3,
    *,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    channels: int = 1,
    groups: int = 1,
    bias: bool = False,
    at: Sequence[int] = (0, 0, 0),
) -> Drawing:
    """A convolution, with the receptive field of the output `at` (channel, row, column) lit."""
    kernel, stride, dilation = _pair("kernel", kernel), _pair("stride", stride), _pair("dilation", dilation)
    image = _digits(channels, *_pair("size", size))
    weight = _digits(channels, channels // groups, *kernel, low=-1, high=2)
    biases = _digits(channels, low=1) if bias else None
    if isinstance(padding, str):
        reach = [gap * (length - 1) if padding == "same" else 0 for gap, length in zip(dilation, kernel, strict=True)]
        pads = [total // 2 for total in reach] + [total - total // 2 for total in reach]
    else:
        pads = (padding := _pair("padding", padding)) * 2
    with without_warnings():  # that an uneven 'same' takes a copy
        result = F.conv2d(image, weight, biases, stride, padding, dilation, groups).numpy()
    filters = diagrams.Filters(weight.numpy(), None if biases is None else biases.numpy())
    return diagrams.window(image.numpy(), result, at, diagrams.Window(kernel, stride, pads, dilation), filters)


@_explained
def pad_order(top: int = 1, bottom: int = 2, left: int = 3, right: int = 0) -> Drawing:
    """One padding, in the order of torch, of Paddle and of ONNX."""
    return diagrams.pad_order(top, bottom, left, right)


@_explained
def pooling(
    size: Sizes = 5,
    kernel: Sizes = 3,
    *,
    stride: Sizes | None = 2,
    padding: Sizes = 1,
    ceil_mode: bool = False,
    at: Sequence[int] = (0, 0),
) -> Drawing:
    """Max pooling with one window lit, and the two averages that differ in whether padding counts."""
    kernel, padding = _pair("kernel", kernel), _pair("padding", padding)
    image, stride = _digits(1, *_pair("size", size)), kernel if stride is None else _pair("stride", stride)
    result = F.max_pool2d(image, kernel, stride, padding, ceil_mode=ceil_mode).numpy()
    at = (0, *place_in(result.shape[1:], at))
    window = diagrams.window(image.numpy(), result, at, diagrams.Window(kernel, stride, padding * 2), "max")
    counted, excluded = (
        F.avg_pool2d(image, kernel, stride, padding, ceil_mode, counts)[0].numpy() for counts in (True, False)
    )
    titles = {"average, padding counted (torch)": counted, "padding left out (ONNX, Paddle)": excluded}
    averages = (grid(data, title, lit=counted != excluded, tone=VERMILION) for title, data in titles.items())
    return above(window, beside(*averages), text("The two averages differ where they are lit."))


@_explained
def embedding(ids: Sequence[int] = (2, 0, 3, 0), padding_idx: int | None = 0, *, at: int = 0) -> Drawing:
    """A lookup, and the same with the padding id masked, which is what Paddle's embedding gives."""
    table, index = _digits(5, 3, low=1), torch.tensor(ids)
    padding = None if padding_idx is None else place_in([len(table)], [padding_idx])[0]
    rows = F.embedding(index, table, padding).numpy()
    masked = np.where(np.asarray(index.numpy() == padding)[..., None], 0, rows)
    return diagrams.lookup(table.numpy(), index.numpy(), {"torch, ONNX": rows, "Paddle": masked}, at, padding)


@_explained
def resize(size: int = 4, to: int = 7) -> Drawing:
    """Where each convention samples. Resizing the ramp 0, 1, 2, … gives the places; only a cubic bends it."""
    ramp = torch.arange(size, dtype=torch.float32)[None, None]
    conventions: dict[str, dict[str, Any]] = {
        "linear, align_corners=False (ONNX: half_pixel)": {"mode": "linear", "align_corners": False},
        "linear, align_corners=True (ONNX: align_corners)": {"mode": "linear", "align_corners": True},
        "nearest (ONNX: asymmetric, floor)": {"mode": "nearest"},
        "nearest-exact (ONNX: half_pixel, round_prefer_ceil)": {"mode": "nearest-exact"},
    }
    places = {title: F.interpolate(ramp, to, **how)[0, 0].numpy() for title, how in conventions.items()}
    places["bicubic, align_corners=False (ONNX: half_pixel)"] = diagrams.coordinates("half_pixel", size, to, to / size)
    return diagrams.sampling(size, places)


@_explained
def gather(axis: int = 1, *, at: Sequence[int] = (0, 0)) -> Drawing:
    """torch's gather, which ONNX calls GatherElements."""
    data, index = torch.arange(10, 19).reshape(3, 3), torch.tensor([[2, 0], [1, 1], [0, 2]])
    return diagrams.picking(data.numpy(), index.numpy(), data.gather(axis, index).numpy(), axis, at)


@_explained
def scatter(axis: int = 1, *, at: Sequence[int] = (0, 0)) -> Drawing:
    """torch's scatter, which ONNX calls ScatterElements."""
    data, index = torch.zeros(3, 3, dtype=torch.int64), torch.tensor([[2, 0], [1, 2], [0, 1]])
    values = torch.arange(1, 7).reshape(3, 2)
    result = data.scatter(axis, index, values).numpy()
    target = diagrams.destination(index.numpy(), result.shape, axis, at)
    return diagrams.placing(index.numpy(), values.numpy(), result, axis, target)


@_explained
def broadcasting(first: Sequence[int] = (3, 1), second: Sequence[int] = (4,)) -> Drawing:
    """The sum of two tensors of these shapes."""
    a, b = _digits(*first, low=1).long() * 10, _digits(*second)
    return diagrams.stretching([a.numpy(), b.numpy()], (a + b).numpy())


def promotion() -> Drawing:
    """The dtype of a + b in torch. ONNX has no promotion, so each lit cell needs a Cast."""
    tensors = {
        name: torch.ones(2, dtype=getattr(torch, name)) for name in ("bool", "int32", "int64", "float16", "float32")
    }
    others: dict[str, Any] = {**tensors, "0-d float64": torch.ones((), dtype=torch.float64), "Python 2.5": 2.5}
    rows = {name: [str((a + b).dtype)[6:] for a in tensors.values()] for name, b in others.items()}
    lit = [[name != head and not (name == "Python 2.5" and "float" in head) for head in tensors] for name in rows]
    return diagrams.matrix(
        "The dtype of a + b. Lit cells mix dtypes, which ONNX's Add refuses.", list(tensors), rows, lit
    )


@_explained
def attention(length: int = 4, *, left_padding: int = 1, causal: bool = True) -> Drawing:
    """A mask and its weights, in torch's attention and after a plain Softmax."""
    allowed = torch.ones(length, length, dtype=torch.bool)
    allowed = allowed.tril() if causal else allowed
    if left_padding < 0:
        raise ValueError("left_padding counts keys, so it is 0 or more")
    allowed[:, :left_padding] = False
    query = key = _digits(length, 2, high=3)
    weights = F.scaled_dot_product_attention(query, key, torch.eye(length), allowed, scale=1)
    plain = (query @ key.T).masked_fill(~allowed, -torch.inf).softmax(-1)
    return diagrams.attending(allowed.numpy(), {"torch's attention": weights.numpy(), "a plain Softmax": plain.numpy()})


def sequence() -> Drawing:
    """Sequence ops step by step, beside the TensorArray ops that they become in MNN."""
    from onnx import parser

    from convkit import api
    from convkit.teaching.illustration import sequence_steps

    model = parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        steps (float[n, 2] x, float[1, 2] extra, int64 where) => (float[m, 2] joined) {
            rows = SplitToSequence(x)
            longer = SequenceInsert(rows, extra, where)
            shorter = SequenceErase(longer)
            joined = ConcatFromSequence<axis = 0>(shorter)
        }""")
    feeds = {
        "x": np.arange(1, 7, dtype=np.float32).reshape(3, 2),
        "extra": np.zeros((1, 2), np.float32),
        "where": np.array(1),
    }
    return sequence_steps(api.map(api.load(model, feeds), to="mnn"), feeds)
