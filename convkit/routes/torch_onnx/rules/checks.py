"""The checks at which a file stops when an assumption of the capture is broken."""

from __future__ import annotations

import numpy as np

from convkit.formats.onnx.builder import OnnxBuilder
from convkit.ir.assumption import PREFIX
from convkit.ir.graph import Value
from convkit.mapping.examples import call, literal, tensor
from convkit.routes.torch_onnx.rules import rule


@rule("convkit.assume.default", examples=[call(literal(flag, "bool"), flag, "it holds") for flag in (True, False)])
def assume(g: OnnxBuilder, flag: Value, expected: bool, text: str) -> Value:
    """Stop unless a condition of the model's Python code is as it was when the model was captured.

    ONNX has no assertion, so this is a Reshape that fits only then. Its name says what was assumed, and where.
    """
    truth = g.cast(flag, np.bool_)
    return g.gate(truth if expected else g.Not(truth), f"{PREFIX}: {text}")


@rule("convkit.after.default", examples=[call(tensor(2, 3), literal([1], "int64"))])
def after(g: OnnxBuilder, x: Value, gate: Value) -> Value:
    """`x` unchanged, but only once a check has passed. A runtime would drop a check that nothing waits for."""
    return g.after(x, gate)
