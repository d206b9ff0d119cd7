"""Keep images in MNN's packed layout between convolutions, then fold what follows each convolution into it."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from convkit.formats.mnn.dtypes import NO_FRACTIONS
from convkit.formats.mnn.emitter import is_real
from convkit.formats.mnn.rewriting import Rewriter, constant_operand, is_number, is_op, number_in
from convkit.formats.mnn.schema import PREFIX
from convkit.ir.graph import Array, Graph, Node, Value

# Packing pads the channels with zeros. These ops keep the padding finite; a NaN there would spread.
_UNARY = ("SIGMOID", "TANH", "SILU", "HARDSWISH", "GELU_STANDARD", "ERF", "NEG", "ABS", "SQUARE")
_BINARY = ("ADD", "SUB", "MUL", "MAXIMUM", "MINIMUM")
_CONVOLUTIONS = ("mnn.Convolution", "mnn.ConvolutionDepthwise", "mnn.Deconvolution")


def place_conversions(graph: Graph) -> Graph:
    """Move each unpacking past the ops that work in either layout, until it meets a packing and both go."""
    graph = Rewriter(Rewriter(graph).run(_stay_packed)).run(_fold_scale, _fold_activation)
    graph = Rewriter(graph).run(_fold_step)
    return Rewriter(graph).run(_fold_shortcut)  # last, because the other steps take an ADD for a plain sum


def _packed(g: Rewriter, value: Value) -> Value | None:
    node = g.made_by(value, "ConvertTensor", source="NC4HW4", dest="NCHW")
    return node.args[0] if node and len(value.dims or ()) == 4 else None


def _stay_packed(g: Rewriter, node: Node) -> Value | None:
    twins = [_packed(g, value) for value in node.args]
    if not any(twins):
        return None
    if is_op(node, "ConvertTensor", dest="NC4HW4"):
        return twins[0]
    op, kind, old = node.op.removeprefix(PREFIX), node.kwargs.get("opType"), node.outputs[0]
    if op == "Shape":
        return g.make(op, [twin for twin in twins if twin], old.dtype, old.dims)
    inputs: list[Any] = twins
    attributes = node.kwargs
    if op == "BinaryOp" and not all(twins):
        x, other = node.args if twins[0] else node.args[::-1]
        number, column = number_in(other, x), _per_channel(other, x)
        if (
            number is not None
            and np.isfinite(number)
            and (kind in _BINARY or (kind == "REALDIV" and twins[0] and number))
        ):
            inputs = [twin or g.reshape(other, []) for twin in twins]
        elif column is not None and kind in ("ADD", "MUL"):
            scale, shift = (column, np.zeros_like(column)) if kind == "MUL" else (np.ones_like(column), column)
            op, inputs = "Scale", [_packed(g, x)]
            attributes = {"channels": len(column), "scaleData": scale, "biasData": shift}
        else:
            return None
    elif not all(twins) or not (
        op in ("ReLU", "ReLU6", "TanH")
        or (op == "UnaryOp" and kind in _UNARY)
        or (op == "BinaryOp" and kind in _BINARY)
        or is_op(node, "Concat", axis=1)
    ):
        return None
    result = g.make(op, inputs, old.dtype, old.dims, **attributes)
    g.readers[result] = 1
    return g.make("ConvertTensor", [result], old.dtype, old.dims, source="NC4HW4", dest="NCHW")


def _per_channel(constant: Value, image: Value) -> Array | None:
    channels = image.shape[1]
    fits = constant.const is not None and constant.dims in ((channels, 1, 1), (1, channels, 1, 1))
    return constant.const.reshape(-1) if fits and constant.const is not None else None


def _sole_maker(g: Rewriter, x: Value, *ops: str) -> Node | None:
    node = g.makers.get(x)
    return node if node and node.op in ops and g.readers[x] == 1 else None


def _again(g: Rewriter, node: Node, **changes: Any) -> Value:
    old = node.outputs[0]
    return g.make(node.op.removeprefix(PREFIX), node.args, old.dtype, old.dims, **(node.kwargs | changes))


def _fold_scale(g: Rewriter, node: Node) -> Value | None:
    """A scale and a shift for each channel, as a batch norm is, go into the weights and the bias."""
    scale: Any
    shift: Any
    if is_op(node, "Scale"):
        x, scale, shift = node.args[0], node.kwargs["scaleData"], node.kwargs["biasData"]
    elif pair := constant_operand(node, "MUL") or constant_operand(node, "ADD"):
        x, number = pair[0], number_in(pair[1], pair[0])
        if number is None:
            return None
        scale, shift = np.array([number, 0] if node.kwargs["opType"] == "MUL" else [1, number], np.float32)
    else:
        return None
    maker = _sole_maker(g, x, "mnn.Scale", *_CONVOLUTIONS)
    if maker is None or maker.kwargs.get("relu") or maker.kwargs.get("relu6"):
        return None
    old = maker.kwargs
    if maker.op == "mnn.Scale":
        return _again(g, maker, scaleData=old["scaleData"] * scale, biasData=old["biasData"] * scale + shift)
    if "weight" not in old or "bias" not in old:
        return None
    weight = old["weight"]
    if np.any(scale != 1):
        following = weight.ndim - (2 if maker.op == "mnn.Deconvolution" else 1)
        weight = weight * np.reshape(scale, (-1, *[1] * following))
    return _again(g, maker, weight=weight, bias=old["bias"] * scale + shift)


def _fold_step(g: Rewriter, node: Node) -> Value | None:
    """The step of a quantized image goes into the weights of the convolutions that make it and that read it."""
    if is_op(node, "ReLU6") and (pair := g.operands(node.args[0], "REALDIV")) and g.readers[node.args[0]] == 1:
        maker, step = _sole_maker(g, pair[0], *_CONVOLUTIONS), number_in(pair[1], pair[0]) or 0
        if maker and step > 0 and {"weight", "bias"} <= maker.kwargs.keys() and not maker.kwargs.get("relu6"):
            steps = _again(g, maker, weight=maker.kwargs["weight"] / step, bias=maker.kwargs["bias"] / step)
            return g.make("ReLU6", [steps], steps.dtype, steps.dims, **node.kwargs)
    if node.op in _CONVOLUTIONS and "weight" in node.kwargs and (pair := g.operands(node.args[0], "MUL")):
        if g.beside(pair[0], "SUB", NO_FRACTIONS) and (step := number_in(pair[1], pair[0]) or 0) > 0:
            return _again(g, replace(node, args=(pair[0], *node.args[1:])), weight=node.kwargs["weight"] * step)
    return None


def _fold_activation(g: Rewriter, node: Node) -> Value | None:
    """max(0, ·) and min(6, ·) are flags of a convolution."""
    if node.op != "mnn.BinaryOp" or not is_real(node.outputs[0]):
        return None
    bound, x = node.args
    maker = _sole_maker(g, x, *_CONVOLUTIONS)
    if maker is None or maker.kwargs.get("relu6"):
        return None
    if node.kwargs["opType"] == "MAXIMUM" and is_number(bound, 0, x):
        return _again(g, maker, relu=True)
    if node.kwargs["opType"] == "MINIMUM" and is_number(bound, 6, x) and maker.kwargs.get("relu"):
        return _again(g, maker, relu=False, relu6=True)
    return None


def _fold_shortcut(g: Rewriter, node: Node) -> Value | None:
    """The ReLU after a convolution and its shortcut is a flag of their sum."""
    if not is_op(node, "BinaryOp", opType="MAXIMUM") or not is_real(node.outputs[0]):
        return None
    bound, x = node.args
    maker = _sole_maker(g, x, "mnn.BinaryOp")
    if maker is None or maker.kwargs != {"opType": "ADD"} or not is_number(bound, 0, x):
        return None
    is_shortcut = all(term.const is None for term in maker.args) and any(
        _sole_maker(g, term, *_CONVOLUTIONS) for term in maker.args
    )
    return _again(g, maker, activationType=1) if is_shortcut else None
