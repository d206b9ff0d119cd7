"""The checker passes right rules, and finds the smallest call that a wrong one fails."""

import math
import re
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import convkit as ck
from convkit.teaching import Exercise, call, check, literal, solution
from convkit.teaching.arguments import values_of
from convkit.teaching.checker import Search
from convkit.teaching.exercises import EXERCISES
from tests.teaching.mutants import mutants


def answer(name, function):
    return ck.rule(EXERCISES[name].op)(function)


def is_rejected(name, rule):
    return Search(EXERCISES[name], rule).first_failure() is not None


@pytest.mark.parametrize("name", EXERCISES)
def test_what_solution_prints_runs_as_it_stands_and_passes(name):
    namespace = {}
    exec(repr(solution(name)), namespace)
    grade = check(name, namespace[name])
    assert grade.ok and grade.passed == grade.total == len([*Search(EXERCISES[name], namespace[name]).attempts()])


EQUIVALENT = {
    "hardswish": {"g.opset >= 14 → False", "14 → 15"},  # spelled out, it is right at every opset
    "flatten": {"first % x.rank → first", "last % x.rank + 1 → 1 + last % x.rank"},
    "per_channel": {"1 → 0"},  # a 0 in Reshape keeps the length, as -1 does
}


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
@pytest.mark.parametrize("name", EXERCISES)
def test_only_equivalent_mutants_of_a_solution_pass(name):
    survivors = {change for change, rule in mutants(repr(solution(name))) if not is_rejected(name, rule)}
    assert survivors == EQUIVALENT.get(name, set())


def moved_last(g, x, axis, back):
    order = [*(a for a in range(x.rank) if a != axis % x.rank), axis % x.rank]
    return g.Transpose(g.Softmax(g.Transpose(x, perm=order), axis=-1), perm=back(order))


def normalised(g, x, axis):
    return g.Div(g.Exp(x), g.ReduceSum(g.Exp(x), axes=[axis]))


def shifted(g, x, axes, keepdim, shift):
    total = g.Add(g.Log(g.ReduceSum(g.Exp(g.Sub(x, shift)), axes=axes)), shift)
    return total if keepdim else g.Squeeze(total, axes=axes)


def padded(g, x, widths, fill):
    return solution("pad").rule(g, x, widths, fill)


def convolved(**changes):
    """The right Conv, but for `changes`: each gives an attribute from the right ones."""

    def conv2d(g, x, weight, bias, stride, padding, dilation, groups):
        right = {"strides": stride, "pads": padding * 2, "dilations": dilation, "group": groups}
        known = SimpleNamespace(x=x, weight=weight, **right)
        return g.Conv(x, weight, bias, **right | {name: change(known) for name, change in changes.items()})

    return conv2d


def levels(g, level, scale, zero, low, high):
    return g.Mul(g.Sub(g.Clip(level, low, high), zero), scale)


def branches(g, yes, no, operands):
    return g.subgraph([], lambda: g.inline(yes, operands)), g.subgraph([], lambda: g.inline(no, operands))


MISTAKES = {
    "silu: overflows": lambda g, x: g.Div(g.Mul(x, g.Exp(x)), g.Add(g.Exp(x), 1)),
    "silu: clips its input": lambda g, x: g.Mul(g.Clip(x, -500, 500), g.Sigmoid(x)),
    "silu: is hard swish": lambda g, x: g.HardSwish(x),
    "leaky_relu: a maximum": lambda g, x, slope: g.Max(x, g.Mul(x, slope)),
    "leaky_relu: a positive slope": lambda g, x, slope: g.LeakyRelu(x, alpha=abs(slope)),
    "leaky_relu: 0 is no slope": lambda g, x, slope: g.LeakyRelu(x, alpha=slope or 0.01),
    "hardswish: ONNX's slope": lambda g, x: g.Mul(x, g.HardSigmoid(x)),
    "hardswish: a rounded sixth": lambda g, x: g.Mul(x, g.HardSigmoid(x, alpha=0.166)),
    "hardswish: too early": lambda g, x: g.HardSwish(x) if g.opset > 12 else g.Mul(x, g.HardSigmoid(x, alpha=1 / 6)),
    "softmax: the same permutation back": lambda g, x, axis: moved_last(g, x, axis, list),
    "softmax: no maximum": normalised,
    "softmax: one maximum for all": lambda g, x, axis: normalised(g, g.Sub(x, g.ReduceMax(x)), axis),
    "softmax: the mean": lambda g, x, axis: normalised(g, g.Sub(x, g.ReduceMean(x, axes=[axis])), axis),
    "softmax: clipped": lambda g, x, axis: normalised(g, g.Clip(x, -80, 80), axis),
    "softmax: from opset 12": lambda g, x, a: g.Softmax(x, axis=a) if g.opset > 11 else g.softmax(x, a),
    "pad: rank 2 only": lambda g, x, w, fill: g.Pad(x, [*[*w, 0, 0][2::-2], *[*w, 0, 0][3::-2]], fill),
    "pad: from the first axis": lambda g, x, w, fill: g.Pad(
        x, [n for side in (w[::2], w[1::2]) for n in side + [0] * (x.rank - len(side))], fill
    ),
    "pad: never cuts": lambda g, x, w, fill: padded(g, x, [max(n, 0) for n in w], fill),
    "pad: two axes at most": lambda g, x, w, fill: padded(g, x, w[:4], fill),
    "pad: a whole fill": lambda g, x, w, fill: padded(g, x, w, int(fill)),
    "conv2d: no groups": convolved(group=lambda c: 1),
    "conv2d: groups are depthwise": convolved(group=lambda c: c.x.shape[1] if c.group > 1 else 1),
    "conv2d: pads by axis": convolved(pads=lambda c: [c.pads[0], c.pads[0], c.pads[1], c.pads[1]]),
    "conv2d: one stride": convolved(strides=lambda c: c.strides[:1] * 2),
    "conv2d: a square kernel": convolved(kernel_shape=lambda c: [c.weight.shape[2]] * 2),
    "conv2d: no bias": lambda g, x, w, b, s, p, d, n: convolved()(g, x, w, None, s, p, d, n),
    "embedding: Paddle's padding": lambda g, t, ids, p: g.Where(
        g.Unsqueeze(g.Equal(ids, p), axes=[-1]), 0, g.Gather(t, ids)
    ),
    "embedding: ids in a byte": lambda g, t, ids, p: g.Gather(t, g.cast(g.cast(ids, np.int8), np.int64)),
    "gather: no axis": lambda g, x, axis, index: g.GatherElements(x, index),
    "gather: the last axis": lambda g, x, axis, index: g.GatherElements(x, index, axis=-1),
    "gather: no negative axis": lambda g, x, axis, index: g.GatherElements(x, index, axis=abs(axis)),
    "stack: reversed": lambda g, parts, a: g.Concat(*(g.Unsqueeze(p, axes=[a]) for p in parts[::-1]), axis=a),
    "stack: by the parts' rank": lambda g, parts, a: solution("stack").rule(g, parts, a % max(parts[0].rank, 1)),
    "stack: a reshape": lambda g, parts, a: g.Reshape(
        solution("stack").rule(g, parts, 0), list(np.stack([np.zeros(parts[0].shape)] * len(parts), a).shape)
    ),
    "cond: runs both": lambda g, c, yes, no, x: [
        g.Where(g.Reshape(c, []), *pair) for pair in zip(g.inline(yes, x), g.inline(no, x), strict=True)
    ],
    "logsumexp: the minimum": lambda g, x, axes, keep: shifted(g, x, axes, keep, g.ReduceMin(x, axes=axes)),
    "logsumexp: one maximum for all": lambda g, x, axes, keep: shifted(g, x, axes, keep, g.ReduceMax(x)),
    "logsumexp: the first axis only": lambda g, x, axes, keep: shifted(g, x, axes, keep, g.ReduceMax(x, axes=axes[:1])),
    "logsumexp: the largest size": lambda g, x, axes, keep: shifted(g, x, axes, keep, g.ReduceMax(g.Abs(x), axes=axes)),
    "logsumexp: never below 0": lambda g, x, axes, keep: shifted(g, x, axes, keep, g.Relu(g.ReduceMax(x, axes=axes))),
    "logsumexp: in float64": lambda g, x, axes, keep: g.cast(
        g.Log(g.ReduceSum(g.Exp(g.cast(x, np.float64)), axes=axes, keepdims=int(keep))), np.float32
    ),
    "gelu: always exact": lambda g, x, *, approximate: solution("gelu").rule(g, x),
    "gelu: always tanh": lambda g, x, *, approximate: solution("gelu").rule(g, x, approximate="tanh"),
    "flatten: to a matrix": lambda g, x, first, last: g.Flatten(x, axis=first),
    "flatten: 0 copies a size": lambda g, x, first, last: g.Reshape(
        x, [0] * (first % x.rank) + [-1] + [0] * (x.rank - 1 - last % x.rank)
    ),
    "mean: the example's sizes": lambda g, x, axes, keep: g.Div(
        g.ReduceSum(x, axes=axes, keepdims=int(keep)), math.prod(6 + axis % x.rank for axis in axes)
    ),
    "fake_quantize: rounds late": lambda g, x, s, z, *r: levels(g, g.Round(g.Add(g.Div(x, s), z)), s, z, *r),
    "fake_quantize: half up": lambda g, x, s, z, *r: levels(g, g.Floor(g.Add(g.Div(x, s), z + 0.5)), s, z, *r),
    "fake_quantize: always int8": lambda g, x, s, z, *r: solution("fake_quantize").rule(g, x, s, z, -128, 127),
    "per_channel: the last axis": lambda g, x, s, z, a, *r: solution("per_channel").rule(g, x, s, z, x.rank - 1, *r),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_the_mistakes_of_students_are_rejected(mistake):
    name = mistake.partition(":")[0]
    search = Search(EXERCISES[name], answer(name, MISTAKES[mistake]))
    failing = search.first_failure()
    assert failing is not None
    gaps = ck.map(EXERCISES[name].source(failing.example), opset=failing.opset, rules=search.rule).gaps
    assert not any(re.search("(Type|Name|Attribute)Error|takes? .*argument", gap.reason) for gap in gaps), "a typo"


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("silu", lambda g, x: g.Div(x, g.Add(g.Exp(g.Neg(x)), 1))),
        ("softmax", lambda g, x, axis: moved_last(g, x, axis, lambda order: np.argsort(order).tolist())),
        ("softmax", lambda g, x, axis: normalised(g, g.Sub(x, g.ReduceMax(x, axes=[axis])), axis)),
        ("stack", lambda g, parts, axis: g.Concat(*(g.Unsqueeze(part, axes=[axis]) for part in parts), axis=axis)),
    ],
)
def test_other_right_answers_pass(name, function):
    assert check(name, answer(name, function)).ok


@pytest.mark.parametrize(
    ("mistake", "most"),
    [("softmax: no maximum", 1), ("leaky_relu: a maximum", 1), ("gather: no axis", 4), ("logsumexp: the minimum", 2)],
)
def test_a_failure_is_shrunk_and_shown_on_the_values_that_fail(mistake, most):
    name = mistake.partition(":")[0]
    grade = check(name, answer(name, MISTAKES[mistake]))
    assert not grade and not grade.failure.ok and values_of(grade.failure.example)[0].size <= most
    assert "fails at opset" in repr(grade) and "<svg" in grade._repr_html_()


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("cond", lambda g, c, yes, no, operands: g.If(c, then_branch=yes, else_branch=no)),
        ("cond", lambda g, c, yes, no, operands: g.If(c, *branches(g, yes, no, operands))),
        ("pad", lambda g, x, widths, fill: 1 / 0),
        ("pad", lambda g, x, widths, fill: sys.exit(1)),
        ("pad", lambda g, x, widths, fill: None),
        ("pad", lambda g, x: g.NoSuchOp(x)),
        ("pad", lambda g, x, widths, fill: g.Pad(x, "wide")),
    ],
)
def test_whatever_a_rule_raises_becomes_a_hint(name, function):
    grade = check(name, answer(name, function))
    assert not grade.ok and "Hint: " in repr(grade) and "Traceback" not in grade._repr_html_()
    assert __file__ not in repr(grade)


def test_a_rule_for_another_op_is_not_let_off_by_the_built_in_one():
    with pytest.raises(ck.ConvkitError, match=r"aten\.silu\.default"):
        check("silu", solution("gelu").rule)
    assert not check("silu", ck.rule("aten.silu.default", since=25)(lambda g, x: x))


@pytest.mark.parametrize(
    ("op", "right", "wrong"),
    [
        ("aten.sub.Tensor", lambda g, a, b: g.Sub(a, b), lambda g, a, b: g.Sub(b, a)),
        ("paddle.subtract", lambda g, a, b: g.Sub(a, b), lambda g, a, b: g.Sub(b, a)),
    ],
)
def test_a_teacher_writes_an_exercise(op, right, wrong):
    def calls(draw):
        shape = draw.shape(max_rank=3)
        return call(draw.tensor(*shape), draw.tensor(*shape))

    exercise = Exercise(op, calls, [call(literal([1, 2]), literal([5]))], draws=4, solution=ck.rule(op)(right))
    assert check(exercise, solution(exercise).rule).ok
    assert values_of(check(exercise, ck.rule(op)(wrong)).failure.example)[0].size == 1


def test_an_exercise_whose_calls_cannot_run_passes_nobody():
    exercise = Exercise("aten.softmax.int", lambda draw: call(draw.tensor(2), 5), draws=2)
    with pytest.raises(ck.ConvkitError, match="None of the calls"):
        check(exercise, solution("softmax").rule)


def same_upper(g, x, w, b, stride, padding, dilation, groups):
    if dilation == [1, 1] and padding == [k // 2 for k in w.shape[2:]] and all(k % 2 for k in w.shape[2:]):
        return g.Conv(x, w, b, strides=stride, auto_pad="SAME_UPPER", group=groups)
    return g.Conv(x, w, b, strides=stride, pads=padding * 2, dilations=dilation, group=groups)


def solved(name):
    return solution(name).rule.function


@pytest.mark.parametrize(
    ("name", "wrong"),
    [
        ("conv2d", same_upper),
        ("gather", lambda g, x, axis, i: g.cast(g.GatherElements(g.cast(x, "float64"), i, axis=axis), x.dtype)),
        ("softmax", lambda g, x, axis: solved("softmax")(g, g.Clip(x, -1000, 1000), axis)),
        ("fake_quantize", lambda g, x, s, z, *grid: solved("fake_quantize")(g, x, s, min(z, 127), *grid)),
        ("fake_quantize", lambda g, x, s, *rest: solved("fake_quantize")(g, x, 1 / int(1 / s) if s < 1 else s, *rest)),
        ("per_channel", lambda g, x, s, z, *rest: solved("per_channel")(g, x, s, g.cast(z, "int8"), *rest)),
    ],
)
def test_a_rule_that_is_right_only_in_a_range_is_rejected(name, wrong):
    assert not check(name, ck.rule(*solution(name).rule.ops)(wrong)).ok
