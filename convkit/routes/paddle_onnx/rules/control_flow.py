"""Branches, loops, and the tensor arrays that loops fill."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from convkit.formats.onnx.versions import needs
from convkit.ir.graph import Graph, Value
from convkit.mapping.examples import call, literal, tensor
from convkit.routes.paddle_onnx.builder import PaddleBuilder
from convkit.routes.paddle_onnx.registry import rule
from convkit.system.errors import Unsupported

_X, _THREE = tensor(2, 3), literal([3], "int64")


def _require_sequences(g: PaddleBuilder, values: Sequence[Value]) -> None:
    if g.opset < 13 and any(value.kind == "sequence" for value in values):
        raise needs("a tensor array in a branch or loop", 13)


def _choose(
    g: PaddleBuilder, condition: Value, yes: Callable[[], list[Value]], no: Callable[[], list[Value]]
) -> list[Value]:
    first, second = g.subgraph([], yes), g.subgraph([], no)
    _require_sequences(g, first.outputs)
    if g.opset < 11 and [value.dims for value in first.outputs] != [value.dims for value in second.outputs]:
        raise needs("If with branches of different shapes", 11)
    return list(g.If(g.scalar(condition, bool), then_branch=first, else_branch=second, outputs=len(first.outputs)))


@rule("if", examples=[call(literal([flag], "bool"), _X) for flag in (True, False)])
def branch(g: PaddleBuilder, condition: Value, on_true: Graph, on_false: Graph) -> list[Value]:
    """Run one of two blocks; the example is `x + 1 if flag else 2 * x`. In both, a block reads outer values.

    The legacy format stores two conditional blocks and a `select_input`, which the reader joins.
    """
    return _choose(g, condition, lambda: g.inline(on_true, []), lambda: g.inline(on_false, []))


@rule("select_input", examples=[call(literal([index], "int32"), _X, _X) for index in (0, 1)])
def select_input(g: PaddleBuilder, mask: Value, choices: Sequence[Value]) -> Value:
    """Pass on the choice whose number is `mask`. It is an If, not a Where, because their shapes may differ."""
    index = g.scalar(mask, np.int64)

    def pick(first: int) -> list[Value]:
        if first == len(choices) - 1:
            return [choices[first]]
        return _choose(g, g.Equal(index, first), lambda: [choices[first]], lambda: pick(first + 1))

    return pick(0)[0]


@rule("while", examples=[call(tensor(3, low=0.5, high=1), literal([limit])) for limit in (20, 0)])
def loop(g: PaddleBuilder, condition: Value, carried: Sequence[Value], body: Graph) -> list[Value]:
    """Repeat a block while a condition holds; the example doubles x until its mean reaches a limit.

    Paddle's body overwrites variables. Loop's cannot, so each of those is carried: it goes in as an
    argument, and its new value comes out as a result.
    """
    _require_sequences(g, carried)

    def step(iteration: Value, going: Value, *state: Value) -> list[Value]:
        following, *results = g.inline(body, state)
        return [g.scalar(following, bool), *results]

    first = g.scalar(condition, bool)
    graph = g.subgraph([Value("iteration", np.dtype(np.int64), ()), first, *body.inputs], step)
    results = list(g.Loop(None, first, *carried, body=graph, outputs=len(carried)))
    for result, formal in zip(results, body.inputs, strict=True):
        result.dims = formal.dims if result.kind == "tensor" else None
    return results


@rule("create_array", examples=[call(_X, _THREE)])
def create_array(g: PaddleBuilder) -> Value:
    """An empty list of tensors, which ONNX calls a sequence. The array examples fill one with x, x², x³."""
    return g.SequenceEmpty(dtype=g.result.dtype)


@rule("array_write", examples=[call(_X, _THREE, literal([index], "int64")) for index in (1, 3)])
def array_write(g: PaddleBuilder, array: Value, x: Value, index: Value) -> Value:
    """array[i] = x, which appends when i is the length. SequenceInsert only ever adds, so an old entry is erased."""
    position = g.scalar(index, np.int64)
    (result,) = _choose(
        g,
        g.Less(position, g.SequenceLength(array)),
        lambda: [g.SequenceInsert(g.SequenceErase(array, position), x, position)],
        lambda: [g.SequenceInsert(array, x, position)],
    )
    result.dims = None
    return result


@rule(
    "array_read",
    "slice_array_dense",
    examples=[
        call(_X, _THREE, literal([1], "int64")),
        call(_X, _THREE, literal([-1], "int64")).of("slice_array_dense"),
    ],
)
def array_read(g: PaddleBuilder, array: Value, index: Value) -> Value:
    """array[i]."""
    return g.SequenceAt(array, g.scalar(index, np.int64))


@rule("array_pop", examples=[call(_X, _THREE), call(_X, _THREE, index=0)])
def array_pop(g: PaddleBuilder, array: Value, *, index: int) -> list[Value]:
    """Python's list.pop: the array without one entry, and that entry."""
    return [g.SequenceErase(array, index), g.SequenceAt(array, index)]


@rule("array_length", examples=[call(_X, _THREE)])
def array_length(g: PaddleBuilder, array: Value) -> Value:
    """len(array), as a tensor of one element."""
    return g.reshape(g.SequenceLength(array), [1])


@rule("array_to_tensor", examples=[call(_X, _THREE, axis=1, use_stack=stacked) for stacked in (True, False)])
def array_to_tensor(g: PaddleBuilder, array: Value, *, axis: int, use_stack: bool) -> Value:
    """Stack or concatenate the entries of an array."""
    if g.wanted(1):
        raise Unsupported("ONNX does not give the sizes of the entries that it joins")
    return g.ConcatFromSequence(array, axis=axis, new_axis=int(use_stack))
