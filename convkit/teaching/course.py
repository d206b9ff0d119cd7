"""The course's exercises, and the checker that runs a learner's rule on them."""

from __future__ import annotations

import math
import textwrap
from dataclasses import dataclass

from markupsafe import Markup

from convkit.mapping.examples import Example, call, indices, literal, tensor
from convkit.mapping.rules import Rule
from convkit.report.markup import banner, code, styled, tag
from convkit.system.errors import ConvkitError
from convkit.teaching import illustration, solutions
from convkit.teaching.arguments import spell_call
from convkit.teaching.drawing import above, beside
from convkit.teaching.lookup import find
from convkit.teaching.trial import Trial


@dataclass(frozen=True)
class Exercise:
    """A rule must get these calls right, easy ones first, at each of these opsets."""

    solution: Rule
    examples: list[Example]
    opsets: tuple[int, ...] = (18,)


_X, _IMAGE, _TABLE = tensor(2, 3), tensor(1, 1, 4, 4), tensor(5, 3)
EXERCISES = {
    "silu": Exercise(solutions.silu, [call(_X), call(literal([-100, 0, 100]))]),
    "leaky_relu": Exercise(solutions.leaky_relu, [call(_X), call(_X, 0.3), call(_X, 2.0)]),
    "hardswish": Exercise(solutions.hardswish, [call(_X), call(literal([-5, -3, 0, 3, 5]))], (18, 11)),
    "softmax": Exercise(solutions.softmax, [call(_X, -1), call(tensor(2, 2, 3), 1), call(_X, 0)], (18, 11)),
    "pad": Exercise(solutions.pad, [call(_X, [1, 1, 1, 1]), call(_X, [1, 0, 2, 3]), call(_X, [2, 1], 7.0)]),
    "conv2d": Exercise(
        solutions.conv2d,
        [
            call(_IMAGE, tensor(1, 1, 3, 3)),
            call(_IMAGE, tensor(1, 1, 3, 3), tensor(1), [2, 1], [0, 1]),
            call(tensor(1, 2, 5, 5), tensor(2, 1, 2, 2), None, [1, 1], [1, 0], [2, 1], 2),
        ],
    ),
    "embedding": Exercise(
        solutions.embedding, [call(_TABLE, indices(2, 2, below=5)), call(_TABLE, literal([3, 0, 1], "int64"), 0)]
    ),
    "gather": Exercise(
        solutions.gather, [call(tensor(4), 0, indices(3, below=4)), call(_X, 1, literal([[2, 0], [1, 1]], "int64"))]
    ),
    "stack": Exercise(solutions.stack, [call([_X, _X]), call([_X, _X, _X], -1)]),
    "cond": Exercise(
        solutions.cond,
        [call(literal(flag, "bool"), lambda x: x + 1, lambda x: x * 2, (tensor(3),)) for flag in (True, False)],
    ),
    "logsumexp": Exercise(
        solutions.logsumexp, [call(_X, [1]), call(_X, [0], True), call(literal([[100, 101], [-200, -201]]), [1])]
    ),
    "gelu": Exercise(
        solutions.gelu, [call(_X), *(call(literal([-math.e, -2, 0, 2]), approximate=form) for form in ("none", "tanh"))]
    ),
}


@dataclass(frozen=True, repr=False)
class Grade:
    """What `check` returns. `failure` is the first call that the rule gets wrong."""

    exercise: str
    passed: int
    total: int
    failure: Trial | None = None
    opset: int | None = None

    @property
    def ok(self) -> bool:
        return self.failure is None

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        if self.failure is None:
            return f"{self.exercise}: all {self.total} checks pass."
        wrong = next((result.check for result in self.failure.results if not result.check.ok), None)
        why = self.failure.problem or repr(wrong)
        if "NotImplementedError" in why:
            return f"{self.exercise}: not written yet. Replace the line that raises, and run the cell again."
        called = spell_call(self.failure.op, self.failure.example)
        score = f"{self.exercise}: {self.passed} of {self.total} checks pass"
        return f"{score}, then {called} fails at opset {self.opset}.\n{why}"

    def _repr_html_(self) -> str:
        trial = self.failure
        if trial is None or "not written yet" in repr(self):
            return styled(banner("good" if self.ok else "plain", repr(self)))
        drawing = above(beside(*illustration.inputs(trial)), *(beside(*row) for row in illustration.outputs(trial)))
        emitted = "" if trial.problem else tag("pre", trial.emitted)
        return styled(banner("bad", repr(self)), Markup(drawing.svg()), emitted)


@dataclass(frozen=True, repr=False)
class Solution:
    """What `solution` returns: it shows the code, and `rule` can be passed to `check`."""

    rule: Rule

    def __repr__(self) -> str:
        return textwrap.dedent(self.rule.source).replace("@rule(", "@ck.rule(", 1)

    def _repr_html_(self) -> str:
        return styled(tag("pre", code(repr(self))))


def check(name: str, rule: Rule) -> Grade:
    """Run a rule on an exercise's inputs, in torch and in onnxruntime, up to the first that fails."""
    exercise = _exercise(name)
    op = exercise.solution.ops[0]
    if not isinstance(rule, Rule) or not {op, op.rpartition(".")[0]} & set(rule.ops):
        raise ConvkitError(f'The exercise {name} needs a function decorated with @ck.rule("{op}").')
    route = find("aten.relu.default").route
    sources = [route.example_source(op, example) for example in exercise.examples]
    calls = [(opset, *pair) for opset in exercise.opsets for pair in zip(exercise.examples, sources, strict=True)]
    always = Rule(rule.function, rule.ops)  # with `since`, the built-in rule would answer for the learner
    for passed, (opset, example, source) in enumerate(calls):
        trial = Trial.run(route, op, example, opset, [always], source)
        if not trial.ok:
            return Grade(name, passed, len(calls), trial, opset)
    return Grade(name, len(calls), len(calls))


def solution(name: str) -> Solution:
    """One right answer to an exercise."""
    return Solution(_exercise(name).solution)


def _exercise(name: str) -> Exercise:
    if name not in EXERCISES:
        raise ConvkitError(f"There is no exercise {name!r}. There are: {', '.join(EXERCISES)}.")
    return EXERCISES[name]
