"""Places where one name means something else in another framework or opset, each on a smallest input."""

from __future__ import annotations

import difflib
from typing import Any

from convkit.mapping.examples import literal
from convkit.system.errors import ConvkitError
from convkit.teaching.concepts import CONCEPTS, Concept
from convkit.teaching.concepts.tensors import counting
from convkit.teaching.side_by_side import OPSETS
from convkit.teaching.trap import Gallery, Trap


def _trap(
    name: str, idea: str, lesson: str, given: dict[str, Any], opsets: tuple[int, int] = OPSETS, **ways: Any
) -> Trap:
    return Trap(name, lesson, CONCEPTS[idea].with_call(given, **ways), opsets)


def _integers(*numbers: Any) -> Any:
    return literal(numbers, "int64")


def _image(*row: float) -> Any:
    return literal([[[row]]])


_ONE_ROW = {"kernel": [1, 2], "stride": [1, 2], "padding": [0, 1]}

TRAPS = Gallery(
    _trap(
        "padding order",
        "padding",
        "torch pairs (before, after) from the last axis on. Given a pair for every axis, Paddle starts at the first. "
        "ONNX lists all the befores, and then all the afters.",
        {"x": literal([[7]]), "widths": [0, 1, 0, 0]},
        torch="F.pad(x, widths)",
        paddle="F.pad(x, widths)",
        onnx="Pad(x, widths)",
    ),
    _trap(
        "padding_idx",
        "embedding",
        "Paddle gives zeros for `padding_idx`. In torch it only stops the gradient, and the stored row is given.",
        {"table": literal([[7]]), "ids": _integers(0), "padding_idx": 0},
    ),
    _trap(
        "pooling divisor",
        "average pooling",
        "By default torch counts the padding when it divides. Paddle and ONNX leave it out.",
        {"x": _image(6), **_ONE_ROW},
        torch="F.avg_pool2d(x, kernel, stride, padding, ceil_mode)",
        paddle="F.avg_pool2d(x, kernel, stride, padding, ceil_mode)",
        onnx="AveragePool(x, kernel_shape=kernel, strides=stride, pads=twice(padding), ceil_mode=int(ceil_mode))",
    ),
    _trap(
        "ceil_mode's last window",
        "max pooling",
        "With `ceil_mode`, torch drops a last window that starts in the padding. Paddle keeps it.",
        {"x": _image(6), **_ONE_ROW, "ceil_mode": True},
        onnx=None,
    ),
    _trap(
        "same padding with dilation",
        "convolution",
        "When it works out `'same'` padding, Paddle sets the dilation to 1.",
        {"x": _image(1, 2, 3), "weight": _image(1, 1), "dilation": [1, 2], "padding": [0, 1]},
        torch="F.conv2d(x, weight, padding='same', dilation=dilation)",
        paddle="F.conv2d(x, weight, padding='same', dilation=dilation)",
    ),
    _trap(
        "nearest resize coordinates",
        "nearest resize",
        "torch and Paddle scale an output's corner and round down. By default ONNX scales its centre and rounds.",
        {"x": _image(1, 2, 3), "size": [1, 1]},
        (13, 22),
        onnx="Resize(x, sizes=after_batch_and_channels(size, x), mode='nearest')",
    ),
    _trap(
        "linear resize before opset 11",
        "linear resize",
        "At opset 10 a linear Resize lines up the first pixels. From 11 on it lines up the edges, as torch does.",
        {"x": _image(0, 4), "size": [1, 4]},
        (10, 22),
        onnx="Resize(x, scales=scales_for(size, x), mode='linear')",
    ),
    _trap(
        "align_corners by default",
        "grid sampling",
        "Paddle's `grid_sample` aligns corners by default: -1 is the first pixel's centre. Elsewhere it is its edge.",
        {"x": _image(4, 8), "grid": literal([[[[-1, 0]]]])},
        torch="F.grid_sample(x, grid)",
        paddle="F.grid_sample(x, grid)",
        onnx="GridSample(x, grid)",
    ),
    _trap(
        "softmax before opset 13",
        "softmax",
        "Before opset 13, Softmax covers `axis` and all later axes at once.",
        {"x": literal([[0, 0]]), "axis": 0},
    ),
    _trap(
        "softmax's default axis",
        "softmax",
        "With no axis, Softmax starts at axis 1 before opset 13. From 13 on it takes the last, as Paddle does.",
        {"x": literal([[[0], [0]]]), "axis": -1},
        paddle="F.softmax(x)",
        onnx="Softmax(x)",
    ),
    _trap(
        "rounding a tie",
        "nearest resize",
        "Halfway between two pixels, torch's `nearest-exact` rounds up. By default ONNX's Resize rounds down.",
        {"x": _image(1, 2), "size": [1, 1]},
        (13, 22),
        torch="F.interpolate(x, size, mode='nearest-exact')",
        aten="_upsample_nearest_exact2d.vec(x, size, None)",
        paddle=None,
        onnx="Resize(x, sizes=after_batch_and_channels(size, x), mode='nearest')",
    ),
    _trap(
        "integer division",
        "division",
        "Dividing integers gives floats in torch and Paddle. ONNX's Div gives integers.",
        {"a": _integers(1), "b": _integers(2)},
    ),
    _trap(
        "dividing a negative integer",
        "floor division",
        "`//` rounds down. ONNX's Div on integers rounds towards 0.",
        {"a": _integers(-1), "b": _integers(2)},
        onnx="Div(a, b)",
    ),
    _trap(
        "the sign of a remainder",
        "remainder",
        "`torch.fmod` has the sign of the dividend. Paddle's `mod` and ONNX's Mod have that of the divisor.",
        {"a": _integers(-1), "b": _integers(3)},
        torch="fmod(a, b)",
        aten="fmod.Tensor(a, b)",
        paddle="mod(a, b)",
    ),
    _trap(
        "mixed dtypes",
        "addition",
        "torch makes the sum of an integer and a float a float. Paddle and ONNX refuse it.",
        {"a": _integers(1), "b": literal([0.5])},
    ),
    _trap(
        "the sum of int32",
        "sum",
        "torch and Paddle sum int32 as int64. ONNX keeps the dtype.",
        {"x": literal([1, 2], "int32"), "axes": [0]},
    ),
    _trap(
        "MNN's floats",
        "subtraction",
        "MNN has no float64. It computes in float32, which has about 7 digits.",
        {"a": literal([100000001], "float64"), "b": literal([100000000], "float64")},
    ),
    _trap(
        "hard sigmoid's slope",
        "hard sigmoid",
        "The slope is 1/6 in torch and Paddle. In ONNX it is 0.2 by default.",
        {"x": literal([1.5])},
        onnx="HardSigmoid(x)",
    ),
    _trap(
        "gather",
        "gather",
        "torch's `gather` takes one element for each index. Paddle's and ONNX's take a whole slice.",
        {"x": counting(1, 2), "axis": 0, "index": _integers([0])},
        paddle="gather(x, index, axis)",
        onnx="Gather(x, index, axis=axis)",
    ),
    _trap(
        "scatter",
        "scatter",
        "torch's `scatter` writes one element for each index. Paddle's writes a whole row.",
        {"x": literal([[0, 0]]), "axis": 0, "index": _integers([0]), "src": counting(1, 2)},
        paddle="scatter(x, index, src)",
        onnx=None,
    ),
    _trap(
        "split",
        "splitting",
        "The number is the size of a piece in torch. In Paddle, and as ONNX's `num_outputs`, it counts the pieces.",
        {"x": counting(2), "size": 2},
        (18, 22),
        paddle="split(x, size, axis)",
        onnx="Split(x, axis=axis, num_outputs=size, outputs=size)",
    ),
    _trap(
        "flatten",
        "flatten",
        "torch and Paddle merge the axes from the given one on. ONNX merges those before it too, and gives a matrix.",
        {"x": counting(1, 1, 2), "axis": 2},
        torch="flatten(x, axis)",
        aten="flatten.using_ints(x, axis)",
        paddle="flatten(x, axis)",
        onnx="Flatten(x, axis=axis)",
    ),
    _trap(
        "a 0 in a shape",
        "reshape",
        "In torch a 0 is a size. In Paddle and ONNX it copies the input's size on that axis.",
        {"x": counting(2), "shape": [0, 1]},
    ),
    _trap(
        "keepdims by default",
        "mean",
        "ONNX's reductions keep the reduced axes by default. torch and Paddle drop them.",
        {"x": literal([2, 4]), "axes": [0]},
        torch="mean(x, axes)",
        paddle="mean(x, axes)",
        onnx="ReduceMean(x, axes=axes)",
    ),
    _trap(
        "argmax with no axis",
        "argmax",
        "With no axis, torch and Paddle search the whole tensor. ONNX searches along axis 0.",
        {"x": counting(1, 2)},
        torch="argmax(x)",
        aten="argmax(x)",
        paddle="argmax(x)",
        onnx="ArgMax(x, keepdims=0)",
    ),
    _trap(
        "max along an axis",
        "largest element",
        "With an axis, torch's `max` gives the values and their positions. The others give the values.",
        {"x": literal([1, 2]), "axis": 0},
        torch="max(x, axis)",
        aten="max.dim(x, axis)",
        paddle="max(x, axis)",
        onnx="ReduceMax(x, axes=listed(axis), keepdims=0)",
    ),
    _trap(
        "sort",
        "sorting",
        "torch's `sort` gives the values and their positions. Paddle's gives the values.",
        {"x": literal([2, 1]), "axis": 0},
        paddle="sort(x, axis, descending)",
    ),
    _trap(
        "median of an even count",
        "median",
        "torch takes the lower of the two middle values. Paddle takes their mean.",
        {"x": literal([1, 2])},
        paddle="median(x)",
    ),
    _trap(
        "the weight of a linear layer",
        "linear layer",
        "torch stores the weight as [out, in]. Paddle, and ONNX's Gemm by default, take [in, out].",
        {"x": literal([[1, 0]]), "weight": counting(2, 2), "bias": literal([0, 0])},
        paddle="F.linear(x, weight, bias)",
        onnx="Gemm(x, weight, bias)",
    ),
    _trap(
        "batch norm's arguments",
        "batch normalization",
        "torch and Paddle take the statistics first. ONNX takes the scale and the bias first.",
        {"x": _image(3)} | {n: literal([v]) for n, v in {"mean": 1, "variance": 4, "weight": 2, "bias": 1}.items()},
        onnx="BatchNormalization(x, mean, variance, weight, bias, epsilon=eps)",
    ),
    _trap(
        "attention's axes",
        "attention",
        "torch's axes are batch, head, position, feature. Paddle's have the position before the head.",
        {name: literal([[[[0], [0]]]]) for name in ("query", "key")} | {"value": counting(1, 1, 2, 1), "causal": False},
        paddle="F.scaled_dot_product_attention(query, key, value, is_causal=causal)",
    ),
    _trap(
        "the class axis",
        "cross entropy",
        "The classes are on axis 1 in torch and ONNX. In Paddle they are on the last axis.",
        {"scores": literal([[[0, 9], [0, 0]]]), "labels": _integers([0, 0])},
        (12, 22),
    ),
    _trap(
        "depth to space",
        "pixel shuffle",
        "`pixel_shuffle` takes a block from neighbouring channels. By default DepthToSpace takes channels far apart.",
        {"x": counting(1, 8, 1, 1)},
        onnx="DepthToSpace(x, blocksize=factor)",
    ),
    _trap(
        "nonzero",
        "nonzero",
        "torch and Paddle give a row for each element. ONNX gives a row for each axis.",
        {"x": literal([1, 1], "bool")},
        onnx="NonZero(x)",
    ),
    _trap(
        "squeezing a long axis",
        "squeeze",
        "torch and Paddle leave an axis alone if its length is not 1. ONNX refuses.",
        {"x": counting(2), "axis": 0},
    ),
    _trap(
        "-1 in expand",
        "expansion",
        "In torch and Paddle, -1 keeps an axis. ONNX's Expand broadcasts, so it wants a 1 there.",
        {"x": counting(2), "shape": [-1]},
    ),
    _trap(
        "equal",
        "equality",
        "`torch.equal` gives one answer for the whole tensor. Paddle's and ONNX's give one for each element.",
        {"a": _integers(1, 2), "b": _integers(1, 0)},
        torch="equal(a, b)",
    ),
)


def trap_named(name: str | Trap) -> Trap:
    if isinstance(name, Trap):
        return name
    if not isinstance(name, str) or name not in TRAPS:
        near = difflib.get_close_matches(str(name), TRAPS, 3, 0.4)
        advice = f"Did you mean {', '.join(map(repr, near))}?" if near else "convkit.teaching.TRAPS lists them."
        raise ConvkitError(f"There is no trap {name!r}. {advice}")
    return TRAPS[name]


def traps_of(concept: Concept) -> list[Trap]:
    return [trap for trap in TRAPS.values() if trap.concept.name == concept.name]
