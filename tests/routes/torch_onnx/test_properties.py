"""Random shapes, dtypes and arguments against torch. A model may be refused for its opset, and never be wrong."""

import math
import os

import numpy as np
import onnxruntime
import torch
import torch.nn.functional as F
from hypothesis import Phase, assume, given, settings
from hypothesis import strategies as st
from torch.utils._pytree import tree_leaves

import convkit as ck
from tests.torch_cases import load

thorough = settings(
    max_examples=int(os.environ.get("EXAMPLES", 12)), phases=[Phase.generate]
)  # a capture is too slow to shrink
DTYPES = [torch.float32, torch.int64, torch.bool, torch.float16, torch.int32, torch.uint8, torch.float64]
EDGES = [math.nan, math.inf, -math.inf, 0.0, -0.0]


def shapes(rank=(1, 3), size=(1, 5)):
    return st.lists(st.integers(*size), min_size=rank[0], max_size=rank[1])


@st.composite
def tensors(draw, shape=None, dtypes=DTYPES, edges=True):
    shape = draw(shapes()) if shape is None else shape
    dtype = draw(st.sampled_from(dtypes))
    random = torch.Generator().manual_seed(draw(st.integers(0, 99)))
    if not dtype.is_floating_point:
        return torch.randint(-5 if dtype.is_signed else 0, 2 if dtype == torch.bool else 6, shape, generator=random).to(
            dtype
        )
    x = torch.randn(shape, generator=random) * 3
    if edges and draw(st.booleans()):
        special = torch.tensor(EDGES)[torch.randint(len(EDGES), shape, generator=random)]
        x = x.where(torch.rand(shape, generator=random) < 0.7, special)
    return x.to(dtype)


def check(data, function, *inputs):
    """Convert on other values than those that are compared, so that none can be baked in."""
    try:
        expected = tree_leaves(function(*(x.clone() for x in inputs)))
    except (RuntimeError, IndexError, ValueError, TypeError):
        assume(False)
    source = load(function, *(x.flip(list(range(x.ndim))) for x in inputs))
    conversion = ck.map(source, opset=data.draw(st.sampled_from([18, 11, 13, 16, 22]), "opset"))
    if conversion.gaps:
        needed = max(gap.needs_opset or 0 for gap in conversion.gaps)
        assert needed or "float64" in conversion.gaps[0].reason, ck.inspect(conversion)
        assume(needed)
        conversion = ck.map(source, opset=needed)
    outline = conversion.target.outline
    outline.check()
    session = onnxruntime.InferenceSession(outline.with_weights_as_inputs().SerializeToString())
    feeds = {value.name: x.numpy() for value, x in zip(source.graph.inputs, inputs, strict=True)}
    for ours, theirs in zip(session.run(None, feeds | outline.weights), expected, strict=True):
        tolerance = 1e-2 if theirs.dtype == torch.float16 else 1e-4 * theirs.is_floating_point()
        np.testing.assert_allclose(ours, theirs.numpy(), rtol=tolerance, atol=tolerance, strict=True)


BOUNDS = st.none() | st.integers(-7, 7)
SLICES = st.builds(slice, BOUNDS, BOUNDS, st.integers(1, 3))


@thorough
@given(
    st.data(), tensors(), st.lists(SLICES | st.integers(-1, 0) | st.sampled_from([None, ...]), min_size=1, max_size=3)
)
def test_slicing_reads_and_writes(data, x, key):
    def function(x):
        y = x.clone()
        y[tuple(key)] = x.flip(0)[tuple(key)]
        return x[tuple(key)], y

    assume(key.count(...) < 2)
    check(data, function, x)


@thorough
@given(st.data(), tensors(), st.booleans())
def test_indexing_by_tensors_and_masks(data, x, accumulate):
    kinds = data.draw(st.lists(st.sampled_from(["list", "column", "mask", "all"]), min_size=1, max_size=x.ndim))
    random, picks = np.random.default_rng(0), []
    for kind, size in zip(kinds, x.shape, strict=False):
        if kind == "mask":
            picks.append(torch.arange(size) >= size - 2)
        elif kind != "all":
            picks.append(torch.tensor(random.integers(-size, size, (2,) if kind == "list" else (3, 1))))

    def function(x, *picks):
        given = iter(picks)
        key = [None if kind == "all" else next(given) for kind in kinds]
        read = torch.ops.aten.index(x, key)
        return read, torch.ops.aten.index_put(x * 0 if x.dtype != torch.bool else ~x, key, read, accumulate)

    assume(picks and ("mask" not in kinds or len(picks) == 1))  # torch cannot capture a mask beside a list
    check(data, function, x, *picks)


@thorough
@given(st.data(), tensors(), st.sampled_from(["sum", "prod", "mean", "amax", "amin"]), st.booleans())
def test_scatter_reductions(data, x, how, include_self):
    axis = data.draw(st.integers(-x.ndim, x.ndim - 1))
    index = torch.randint(x.shape[axis], x.shape, generator=torch.Generator().manual_seed(0))
    source = data.draw(tensors(x.shape, [x.dtype]))
    check(data, lambda x, i, s: x.scatter_reduce(axis, i, s, how, include_self=include_self), x, index, source)


@thorough
@given(st.data(), st.integers(1, 3), st.sampled_from(["avg", "max", "where", "adaptive"]), st.booleans(), st.booleans())
def test_pooling(data, rank, kind, ceil_mode, flag):
    def each(low, high):
        return data.draw(shapes((rank, rank), (low, high)))

    x = data.draw(tensors([2] * data.draw(st.integers(1, 2)) + each(3, 8), [torch.float32]))
    kernel, stride, dilation = each(1, 4), each(1, 4), each(1, 2)
    padding = [min(pad, size // 2) for pad, size in zip(each(0, 2), kernel, strict=True)]
    divisor = [data.draw(st.sampled_from([None, 3]))] if rank > 1 else []
    average, largest = getattr(F, f"avg_pool{rank}d"), getattr(F, f"max_pool{rank}d")
    functions = {
        "avg": lambda x: average(x, kernel, stride, padding, ceil_mode, flag, *divisor),
        "max": lambda x: largest(x, kernel, stride, padding, dilation, ceil_mode),
        "where": lambda x: largest(x, kernel, stride, padding, dilation, ceil_mode, True),
        "adaptive": lambda x: getattr(F, f"adaptive_{'avg' if flag else 'max'}_pool{rank}d")(x, kernel),
    }
    check(data, functions[kind], x)


@thorough
@given(st.data(), st.integers(1, 3), st.sampled_from(["constant", "reflect", "replicate", "circular"]))
def test_padding(data, rank, mode):
    x = data.draw(tensors([1, 2, *data.draw(shapes((rank, rank), (3, 5)))]))
    widths = data.draw(shapes((2 * rank, 2 * rank), (-1, 2)))
    check(data, lambda x: F.pad(x, widths, mode, 1 if mode == "constant" else None), x)


@thorough
@given(st.data(), st.integers(1, 3), st.sampled_from(["linear", "nearest", "nearest-exact", "cubic", "area"]))
def test_resizing(data, rank, mode):
    rank = 2 if mode == "cubic" else rank
    x = data.draw(tensors([1, 2, *data.draw(shapes((rank, rank), (1, 12)))], [torch.float32], edges=False))
    factors = st.lists(st.sampled_from([0.3, 0.5, 0.75, 1.0, 1.1, 1.5, 2.0, 2.1, 3.0]), min_size=rank, max_size=rank)
    options = data.draw(
        st.fixed_dictionaries({"size": shapes((rank, rank), (1, 20))})
        | st.fixed_dictionaries({"scale_factor": factors, "recompute_scale_factor": st.booleans()})
    )
    if mode in ("linear", "cubic"):
        options |= {"align_corners": data.draw(st.booleans()), "antialias": rank == 2 and data.draw(st.booleans())}
        mode = ["", "bi", "tri"][rank - 1] + mode
    check(data, lambda x: F.interpolate(x, mode=mode, **options), x)


REDUCTIONS = [
    "sum",
    "mean",
    "prod",
    "amax",
    "amin",
    "max",
    "min",
    "argmax",
    "argmin",
    "any",
    "all",
    "var",
    "logsumexp",
    "nansum",
    "median",
    "nanmedian",
]
SCANS = ["cumsum", "cumprod", "cummax", "cummin", "logcumsumexp", "softmax"]


@thorough
@given(
    st.data(), shapes((0, 3), (0, 4)), st.lists(st.sampled_from(REDUCTIONS + SCANS + ["sort"]), min_size=1, max_size=2)
)
def test_reductions(data, shape, names):
    x, keepdim = data.draw(tensors(shape)), data.draw(st.booleans())
    axis = data.draw(st.integers(-max(x.ndim, 1), max(x.ndim - 1, 0)))

    def function(x):
        extras = [{"keepdim": keepdim} if name in REDUCTIONS else {} for name in names]
        return [getattr(torch, name)(x, dim=axis, **extra) for name, extra in zip(names, extras, strict=True)]

    check(data, function, x)


BINARY = [
    "add",
    "sub",
    "mul",
    "div",
    "floor_divide",
    "remainder",
    "fmod",
    "pow",
    "maximum",
    "minimum",
    "fmax",
    "eq",
    "lt",
    "ge",
    "atan2",
    "hypot",
    "logaddexp",
    "xlogy",
    "logical_and",
    "bitwise_xor",
    "clamp_min",
]


@thorough
@given(
    st.data(),
    st.sampled_from(BINARY),
    tensors([2, 3]) | tensors([]),
    tensors([3]) | tensors([]) | st.sampled_from([2, -3, 0.5, True]),
)
def test_type_promotion(data, name, x, y):
    function = getattr(torch, name)
    if isinstance(y, torch.Tensor):
        check(data, function, x, y)
    else:
        check(data, lambda x: function(x, y), x)
