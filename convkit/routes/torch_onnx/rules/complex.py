"""Ops that make complex numbers or take them apart. A complex tensor is held as reals with a last axis of 2."""

from __future__ import annotations

from convkit.formats.onnx.builder import OnnxBuilder
from convkit.formats.onnx.pairs import paired
from convkit.ir.graph import Value
from convkit.mapping.examples import call, tensor
from convkit.routes.torch_onnx.rules import rule

_Z = tensor(2, 3, dtype="complex64")


@rule("aten.view_as_complex.default", examples=[call(tensor(3, 2))])
def view_as_complex(g: OnnxBuilder, x: Value) -> Value:
    """Nothing. onnxruntime has no complex tensors, so each is held as it is here: as pairs in a last axis."""
    return x


@rule("aten.view_as_real.default", examples=[call(_Z)])
def view_as_real(g: OnnxBuilder, z: Value) -> Value:
    """Nothing, since a complex tensor is held as pairs in a last axis already."""
    return z


@rule("aten.real.default", examples=[call(_Z), call(tensor(3))])
def real(g: OnnxBuilder, z: Value) -> Value:
    """The first of each pair. A real tensor is its own real part."""
    return g.Gather(z, 0, axis=z.rank - 1) if z.rank > g.result.rank else z


@rule("aten.imag.default", examples=[call(_Z)])
def imag(g: OnnxBuilder, z: Value) -> Value:
    """The second of each pair."""
    return g.Gather(z, 1, axis=z.rank - 1)


@rule("aten.complex.default", examples=[call(tensor(2, 3), tensor(2, 3)), call(tensor(2, 1), tensor(3))])
def complex_(g: OnnxBuilder, real: Value, imag: Value) -> Value:
    """Pair two tensors in a new last axis. torch broadcasts them, which Concat does not."""
    if real.dims != imag.dims or None in real.shape:
        real, imag = g.expand(real, g.Shape(imag)), g.expand(imag, g.Shape(real))
        real.dims = imag.dims = g.result.shape[:-1]
    return paired(g, real, imag)


@rule("aten.polar.default", examples=[call(tensor(2, 3), tensor(3, low=-7, high=7))])
def polar(g: OnnxBuilder, length: Value, angle: Value) -> Value:
    """length·cos(angle) paired with length·sin(angle)."""
    return paired(g, g.Mul(length, g.Cos(angle)), g.Mul(length, g.Sin(angle)))
