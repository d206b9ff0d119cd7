"""Branches and loops. They run in MNN's Module API only."""

from __future__ import annotations

from convkit.formats.mnn.dtypes import INT_MAX
from convkit.formats.mnn.emitter import fixed
from convkit.ir.graph import Graph, Value
from convkit.mapping.examples import call, literal, tensor
from convkit.routes.onnx_mnn.builder import Builder
from convkit.routes.onnx_mnn.registry import rule
from convkit.system.errors import Unsupported

X = tensor(3, 2)
_BODY = """g (int64 i, bool c, float[3,2] s) => (bool d, float[3,2] t, float[3,2] u) {
    d = Identity (c)  t = Add (s, x2)  u = Neg (t)
}"""


@rule(
    "onnx.If",
    examples=[
        call(
            literal(flag, "bool"),
            then_branch="g () => (float[2] a) { a = Constant <value_floats = [1.0, 2.0]> () }",
            else_branch="g () => (float[1] b) { b = Constant <value_floats = [3.0]> () }",
        )
        for flag in (True, False)
    ],
)
def if_(g: Builder, condition: Value, *, then_branch: Graph, else_branch: Graph) -> list[Value]:
    """MNN's If. Its subgraphs cannot see their surroundings, so what they read is passed in.

    When the condition is known before running, only the branch that it picks is kept.
    """
    return g.branch(condition, lambda: g.inline(then_branch, []), lambda: g.inline(else_branch, []))


@rule("onnx.Loop", examples=[call(literal(count, "int64"), True, X, body=_BODY, outputs=2) for count in (3, 1)])
def loop(g: Builder, count: Value | None, go: Value | None, *state: Value, body: Graph) -> list[Value]:
    """MNN's While has the same form: a step count, a condition, carried values, and results that are stacked.

    It crashes when it stacks the results of no steps, so an If guards a loop that has any.
    """

    def step(index: Value, going: Value, *carried: Value) -> list[Value]:
        g.unfilled.update(inner for inner, outer in zip(carried, state, strict=True) if outer in g.unfilled)
        again, *results = g.inline(body, [index, going, *carried])
        return [going if go is None and count is not None else again, *results]

    return g.loop(count or INT_MAX, go or True, state, step)[: len(g.node.outputs)]


@rule(
    "onnx.Scan",
    examples=[
        call(
            tensor(3),
            X,
            body="g (float[3] s, float[3] x) => (float[3] t, float[3] u) { t = Add (s, x) u = Neg (t) }",
            num_scan_inputs=1,
            scan_input_axes=[1],
            scan_input_directions=[1],
            scan_output_axes=[-1],
            outputs=2,
        )
    ],
)
def scan(
    g: Builder,
    *inputs: Value,
    body: Graph,
    num_scan_inputs: int,
    scan_input_axes: list[int] | None = None,
    scan_input_directions: list[int] | None = None,
    scan_output_axes: list[int] | None = None,
    scan_output_directions: list[int] | None = None,
) -> list[Value]:
    """A While whose body reads one slice of each scanned input at every step."""
    if g.version < 9:
        raise Unsupported("Scan had a batch axis at opset 8", hint="convert the model to opset 9 or later")
    state, scanned = inputs[:-num_scan_inputs], inputs[-num_scan_inputs:]
    axes, backward = (given or [0] * num_scan_inputs for given in (scan_input_axes, scan_input_directions))
    count = g.size(scanned[0], axes[0])

    def step(index: Value, go: Value, *carried: Value) -> list[Value]:
        places = [g.sub(g.sub(count, 1), index) if flag else index for flag in backward]
        slices = [g.gather(x, at, axis) for x, at, axis in zip(scanned, places, axes, strict=True)]
        # Unlike a Loop's, a Scan's state keeps its shape.
        steady = [g.reshape(x, first.dims) if fixed(first.dims) else x for x, first in zip(carried, state, strict=True)]
        return [go, *g.inline(body, [*steady, *slices])]

    results = g.loop(count, True, state, step)
    for index, stack in enumerate(results[len(state) :]):
        if scan_output_directions and scan_output_directions[index]:
            stack = g.gather(stack, g.arange(-1, g.sub(count, 1), -1))
        axis = scan_output_axes[index] if scan_output_axes else 0
        results[len(state) + index] = g.move(stack, 0, axis) if axis else stack
    return results[: len(g.node.outputs)]
