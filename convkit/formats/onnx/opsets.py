"""Write a node of one opset at another. The builder knows the spellings; here are the ops whose meaning changed."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from convkit.formats.onnx import spec
from convkit.formats.onnx.backports import BACKPORTS, REDUCTIONS, items
from convkit.formats.onnx.builder import END, OnnxBuilder
from convkit.formats.onnx.functions import call_of, expand
from convkit.formats.onnx.kernels import kernels
from convkit.formats.onnx.shapes import POOLS, floor_pads
from convkit.formats.onnx.versions import needs
from convkit.ir.graph import Graph, Node, Value, is_float
from convkit.system.errors import Unsupported

_RENAMED = {"Scatter": "ScatterElements", "Upsample": "Resize"}
_FOR_8_BIT_FLOATS = ("saturate", "round_mode")
_GRID_MODES = {"bilinear": "linear", "bicubic": "cubic"}
_LOST_TYPES = ("onnx.Optional", "ai.onnx.ml.ZipMap", "ai.onnx.ml.CastMap", "ai.onnx.ml.DictVectorizer")


def moved(g: OnnxBuilder, node: Node, args: list[Any]) -> Any:
    """What `node`, which was read from a model, computes on `args`, in nodes of the builder's opset."""
    domain, _, op = node.op.rpartition(".")
    if node.op.startswith(_LOST_TYPES):
        raise Unsupported("optionals and maps cannot be written, only tensors and sequences")
    if domain != "onnx":
        return _as_it_is(g, node, args)
    opset = node.native.opsets.get("", 1)
    old = spec.schema(op, opset) or next((v for v in reversed(spec.versions(op)) if v.since <= opset), None)
    new = spec.schema(op, g.opset)
    if old is None or (op == "Scan" and old.since < 9) or "broadcast" in old.attributes:
        raise Unsupported(f"{op} of opset {opset} has no counterpart")
    if op == "Identity":
        return args[0]
    if new is not None and g.opset != opset and op not in kernels() and not _function_fits(node, g.opset):
        raise Unsupported(f"onnxruntime runs it through its function, which does not fit opset {g.opset}")
    if op in POOLS and g.opset < 22 and _drops_a_window(node):
        return _floored(g, old, node, args[0])
    if new is not None and (new.since == old.since or node.subgraphs):
        if g.opset < 13 and node.subgraphs and any(v.kind == "sequence" for v in node.outputs):
            raise needs(f"{op} on sequences", 13)
        return _as_it_is(g, node, args)
    if node.subgraphs:
        raise needs(op, old.since)
    attributes = old.defaults | node.kwargs
    if not any("float8" in value.dtype.name or "float4" in value.dtype.name for value in node.outputs):
        attributes = {name: value for name, value in attributes.items() if name not in _FOR_8_BIT_FLOATS}
    start = len(g.nodes)
    try:
        return _CHANGED.get(op, _respelled)(g, old, node, *args, **attributes)
    except Unsupported as refusal:
        del g.nodes[start:]
        if op in BACKPORTS:
            with suppress(Unsupported):
                return BACKPORTS[op](g, *args, **attributes)
        raise refusal from None


def _function_fits(node: Node, opset: int) -> bool:
    """onnxruntime reads a function's body at the model's opset, whichever it was written for."""
    body = None if node.subgraphs else expand(replace(node, native=call_of(node, opset)))
    inner = ((each.op.removeprefix(spec.PREFIX), each.native.opsets[""]) for each in (body.walk() if body else ()))
    versions = ((spec.schema(op, own), spec.schema(op, opset)) for op, own in inner)
    return all(one and other and one.since == other.since for one, other in versions)


def _as_it_is(g: OnnxBuilder, node: Node, args: list[Any]) -> list[Value]:
    def inner(graph: Graph) -> Graph:
        formal = [value.like(value.name) for value in graph.inputs]
        for value in formal[:2] if node.op == "onnx.Loop" else ():  # a runtime needs their shapes
            value.dims = value.dims or ()
        return g.subgraph(formal, lambda *given: [g.alias(value) for value in g.inline(graph, given)])

    attributes = {name: inner(value) if isinstance(value, Graph) else value for name, value in node.kwargs.items()}
    results = [value.like("") for value in node.outputs]
    g.emit(node.op, args, attributes, results)
    if not node.op.startswith(spec.PREFIX):
        g.nodes[-1] = replace(g.nodes[-1], native=node.native)  # it holds the version of the op's domain
    return results


def _respelled(g: OnnxBuilder, old: spec.Schema, node: Node, /, *args: Any, **attributes: Any) -> list[Value]:
    """An attribute at its default is left out, unless the other version's default is another."""
    op = _RENAMED.get(old.op, old.op)
    new = spec.schema(op, g.opset)
    theirs = new.defaults if new else {}

    def is_idle(name: str, value: Any) -> bool:
        is_default = name in old.defaults and np.array_equal(old.defaults[name], value)
        return is_default and name not in (new.inputs if new else ()) and np.array_equal(theirs.get(name, value), value)

    kept = {name: value for name, value in attributes.items() if not is_idle(name, value)}
    return list(g.op(op, *args, outputs=len(node.outputs), **kept))


def _drops_a_window(node: Node) -> bool:
    """Whether a pool with `ceil_mode` gives a fixed size that ONNX infers wrongly before opset 22."""
    if not floor_pads(given := node.kwargs) or node.args[0].dims is None:
        return False
    ones = [1] * len(kernel := given["kernel_shape"])
    pads, strides, steps = (
        given.get("pads", [0] * 2 * len(ones)),
        given.get("strides", ones),
        given.get("dilations", ones),
    )
    for axis, size in enumerate(node.args[0].dims[2:]):
        if isinstance(size, int):
            room = size + pads[axis] + pads[axis + len(ones)] - (kernel[axis] - 1) * steps[axis] - 1
            if room + -room % strides[axis] >= size + pads[axis]:
                return True
    return False


def _floored(g: OnnxBuilder, old: spec.Schema, node: Node, x: Value) -> Any:
    given, pads = node.kwargs, floor_pads(node.kwargs)
    too_wide = any(pad >= size for pad, size in zip(pads, [*given["kernel_shape"]] * 2, strict=True))
    if too_wide or (given.get("count_include_pad") and pads != list(given.get("pads", [0] * len(pads)))):
        raise needs(f"this {old.op} with ceil_mode, whose last window would start in the padding,", 22)
    return _respelled(g, old, node, x, **given | {"ceil_mode": 0, "pads": pads})


def _softmax(g: OnnxBuilder, old: spec.Schema, node: Node, x: Value, *, axis: int) -> Any:
    """Before opset 13 it covers its axis and all later ones, as one."""
    is_last = axis == -1 or (x.dims is not None and axis == x.rank - 1)
    if is_last or (old.since < 13) == (g.opset < 13):
        return g.op(old.op, x, axis=axis)
    if old.since >= 13:
        return g.softmax(x, axis, old.op)
    flat = g.op(old.op, g.op("Flatten", x, axis=axis), axis=-1)
    return g.op("Reshape", flat, g.op("Shape", x), allowzero=int(g.opset >= 14) or None)


def _resize(g: OnnxBuilder, old: spec.Schema, node: Node, x: Value, *rest: Any, **attributes: Any) -> Any:
    """Before opset 11 it has only scales, counts from the corner, and takes the nearest pixel towards its result."""
    if old.since < 11:
        scales = rest[0] if rest else g.constant(attributes["scales"])
        known = np.ones(1) if attributes["mode"] != "nearest" or old.op == "Upsample" else scales.const
        if known is None or known.min() < 1 < known.max():
            raise Unsupported(f"a nearest {old.op} of opset {old.since} needs fixed scales, all up or all down")
        mode, side = attributes["mode"].removeprefix("bi"), "ceil" if known.min() < 1 else "floor"
        return g.Resize(x, None, scales, mode=mode, coordinate_transformation_mode="asymmetric", nearest_mode=side)
    if attributes["coordinate_transformation_mode"] == "tf_half_pixel_for_nn":
        raise Unsupported("tf_half_pixel_for_nn ended with opset 12")
    roi, scales, sizes = (None if v is None or v.dims == (0,) else v for v in (*rest, None, None, None)[:3])
    if (axes := attributes.get("axes")) and g.opset < 18 and roi is None:
        places, attributes = [axis % x.rank for axis in axes], attributes | {"axes": None}
        if sizes is None:
            scales = g.op("ScatterElements", np.ones(x.rank, np.float32), places, scales)
        else:
            sizes = g.op("ScatterElements", g.op("Shape", x), places, sizes)
    return _respelled(g, old, node, x, roi, scales, sizes, **attributes)


def _roi_align(g: OnnxBuilder, old: spec.Schema, node: Node, *args: Any, **attributes: Any) -> Any:
    """Opset 16 moved the default by half a pixel."""
    mode = attributes.pop("coordinate_transformation_mode", "output_half_pixel")
    if g.opset < 16 and mode != "output_half_pixel":
        raise needs("RoiAlign with half_pixel", 16)
    return g.op("RoiAlign", *args, **attributes, coordinate_transformation_mode=mode if g.opset >= 16 else None)


def _grid_sample(g: OnnxBuilder, old: spec.Schema, node: Node, x: Value, grid: Value, *, mode: str, **rest: Any) -> Any:
    """Opset 20 renamed the modes, and allowed any rank."""
    if g.opset < 20 and x.rank != 4:
        raise needs(f"GridSample in {x.rank - 2} dimensions", 20)
    names = _GRID_MODES if g.opset >= 20 else {new: earlier for earlier, new in _GRID_MODES.items()}
    return g.op("GridSample", x, grid, mode=names.get(mode, mode), **rest)


def _dft(
    g: OnnxBuilder, old: spec.Schema, node: Node, x: Value, length: Any = None, at: Any = None, **rest: Any
) -> Any:
    """The axis was an attribute that defaults to 1, and is now an input that defaults to -2."""
    axis = rest.pop("axis", -2 if at is None else at)
    return g.op("DFT", x, length, axis=axis, **rest)


def _split(g: OnnxBuilder, old: spec.Schema, node: Node, x: Value, sizes: Any = None, **attributes: Any) -> Any:
    """From opset 18 the last part may be smaller."""
    count, axis, sizes = len(node.outputs), attributes["axis"], attributes.get("split") or sizes
    length = x.dims[axis] if x.dims else None
    if sizes is None and old.since >= 18 > g.opset and not (isinstance(length, int) and length % count == 0):
        whole = length if isinstance(length, int) else g.op("Gather", g.op("Shape", x), axis)
        part = g.div(g.add(whole, count - 1), count)
        return [g.slice(x, axis, g.mul(part, index), g.mul(part, index + 1)) for index in range(count)]
    return g.op("Split", x, *([] if sizes is None else [sizes]), axis=axis, outputs=count)


def _shape(g: OnnxBuilder, old: spec.Schema, node: Node, x: Value, *, start: int = 0, end: int = END) -> Any:
    return g.slice(g.op("Shape", x), 0, start, end)


def _reshape(g: OnnxBuilder, old: spec.Schema, node: Node, x: Value, shape: Any = None, **attributes: Any) -> Any:
    """Before opset 14, a size of 0 always means the input's own."""
    if attributes.get("allowzero") and g.opset < 14:
        if shape.const is not None:
            return g.reshape(x, items(g, shape))
        # The first 0 is left to be inferred, and any other is broadcast from 1. No -1 may stand beside a 0.
        zero = g.op("Equal", shape, 0)
        first = g.op("Equal", g.op("CumSum", g.cast(zero, np.int64), 0), 1)
        spelled = g.op("Where", zero, g.op("Sub", 1, g.op("Mul", g.cast(first, np.int64), 2)), shape)
        return g.op("Expand", g.op("Reshape", x, spelled), g.cast(g.op("Not", zero), np.int64))
    return _respelled(g, old, node, x, shape, **attributes)


def _reduce(g: OnnxBuilder, old: spec.Schema, node: Node, x: Value, axes: Any = None, /, **attributes: Any) -> Any:
    """With no axes, `noop_with_empty_axes` reduces over an axis of one element."""
    if axes is not None and axes.dims == (0,):
        axes = None
    new = spec.schema(old.op, g.opset)
    if attributes.get("noop_with_empty_axes") and new and "noop_with_empty_axes" not in new.attributes:
        if axes is None:
            return g.op(old.op, g.unsqueeze(x, 0), axes=[0], keepdims=0)
        attributes["noop_with_empty_axes"] = None
    return _respelled(g, old, node, x, axes, **attributes)


def _mod(g: OnnxBuilder, old: spec.Schema, node: Node, a: Value, b: Value, *, fmod: int) -> Any:
    """Before opset 28, the remainder of floats always has the dividend's sign."""
    if fmod or not is_float(a.dtype) or g.opset >= 28:
        return g.op("Mod", a, b, fmod=fmod)
    rest = g.op("Mod", a, b, fmod=1)
    return g.op("Where", g.op("Less", g.op("Mul", g.op("Sign", rest), g.op("Sign", b)), 0), g.op("Add", rest, b), rest)


def _dropout(
    g: OnnxBuilder, old: spec.Schema, node: Node, x: Value, ratio: Any = None, on: Any = None, /, **_: Any
) -> Any:
    """Outside training it does nothing, and its mask is all true."""
    if on is not None and (on.const is None or on.const):
        return _respelled(g, old, node, x, ratio, on, **node.kwargs)
    return [x, *(g.full_like(x, True, mask.dtype) for mask in node.outputs[1:])]


def _quantization(
    g: OnnxBuilder, old: spec.Schema, node: Node, x: Value, scale: Value, *rest: Any, **given: Any
) -> Any:
    """Before opset 13 there is one scale for the whole tensor, though no schema says so."""
    if g.opset < 13 <= old.since and scale.dims not in ((), (1,)):
        raise needs(f"{old.op} with a scale for each channel", 13)
    return _respelled(g, old, node, x, scale, *rest, **given | ({"axis": None} if g.opset < 13 else {}))


def _batch_norm(g: OnnxBuilder, old: spec.Schema, node: Node, *args: Any, **attributes: Any) -> Any:
    """The outputs of training differ from version to version."""
    if len(node.outputs) > 1 and min(old.since, g.opset) < 14:
        raise Unsupported("in training mode, the outputs of BatchNormalization changed with opset 14")
    return _respelled(g, old, node, *args, **attributes)


_CHANGED: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("Softmax", "LogSoftmax", "Hardmax"), _softmax),
    **dict.fromkeys(("Resize", "Upsample"), _resize),
    **dict.fromkeys(REDUCTIONS, _reduce),
    **dict.fromkeys(("QuantizeLinear", "DequantizeLinear"), _quantization),
    "BatchNormalization": _batch_norm,
    "DFT": _dft,
    "Dropout": _dropout,
    "GridSample": _grid_sample,
    "Mod": _mod,
    "Reshape": _reshape,
    "RoiAlign": _roi_align,
    "Shape": _shape,
    "Split": _split,
}
