"""Search for a call that a learner's rule gets wrong, and shrink it to the smallest one."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from markupsafe import Markup

from convkit import api
from convkit.formats.torch.turns import quiet_turn
from convkit.mapping.conversion import Conversion
from convkit.mapping.examples import Example
from convkit.mapping.route import Route
from convkit.mapping.rules import Rule
from convkit.mapping.source import GraphSource, Source
from convkit.report.markup import banner, styled, tag, ticked
from convkit.system.errors import Cancelled, ConvkitError, first_line
from convkit.system.progress import without_bars
from convkit.teaching import illustration
from convkit.teaching.arguments import feeds_of, spell_call, without_values
from convkit.teaching.drawing import above, beside
from convkit.teaching.draws import FILLINGS, Draw, filled, plainer
from convkit.teaching.ops import model_of, route_of
from convkit.teaching.trial import Trial

_SHRINKS = 30  # simpler calls that are tried; each costs a capture
_PLAINER = 30  # simpler values that are tried
_KEPT = 300  # captures that an exercise keeps for the next check


@dataclass(frozen=True, eq=False)
class Exercise:
    """An op for which a learner writes the rule, and the calls on which it must be right.

    `calls` makes one call from a `Draw`; the checker asks for `draws` of them, and skips those
    that the framework rejects. `examples` are tried as well, at every one of `opsets`.
    """

    op: str
    calls: Callable[[Draw], Example] | None = None
    examples: Sequence[Example] = ()
    opsets: Sequence[int] = ()
    solution: Rule | None = None
    hint: str = ""
    """Shown when the rule gives no result at all."""
    draws: int = 36
    build: Callable[[str, Example], Source] | None = None
    """Makes the model that holds a call, where the route's own will not do, as with dynamic sizes."""
    _sources: dict[str, GraphSource] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        if self.calls is None and not self.examples:
            raise ConvkitError(f"The exercise on {self.op} needs calls or examples to check a rule on.")
        if unknown := [opset for opset in self.opsets if opset not in self.route.opsets]:
            raise ConvkitError(f"The route {self.route.name}, which maps {self.op}, has no opset {unknown[0]}.")

    @cached_property
    def route(self) -> Route:
        return route_of(self.op)

    def source(self, example: Example) -> GraphSource:
        """The model for a call. Calls that differ only in their tensors' values share one."""
        if (key := without_values(example)) not in self._sources:
            source = self.build(self.op, example) if self.build else model_of(self.route, self.op, example)
            if not isinstance(source, GraphSource):
                raise ConvkitError("Exercises are about the ops of a graph.")
            if len(self._sources) >= _KEPT:
                self._sources.popitem()
            self._sources[key] = source
        return self._sources[key]


@dataclass(frozen=True, repr=False)
class Grade:
    """What `check` returns. `failure` is the smallest call found that the rule gets wrong."""

    exercise: str
    passed: int
    total: int
    failure: Trial | None = None
    opset: int | None = None
    hint: str = ""

    @property
    def ok(self) -> bool:
        return self.failure is None

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        if self.failure is None:
            return f"{self.exercise}: all {self.total} checks pass."
        wrong = next((result.check for result in self.failure.results if not result.check.ok), None)
        why = re.sub(r"; pass opset=\d+", "", self.failure.problem) or repr(wrong)  # here the exercise chooses it
        why = why.replace("This call cannot be run", "What the rule emitted cannot be run")
        if "raised NotImplementedError" in why and not self.passed:
            return f"{self.exercise}: not written yet. Replace the line that raises, and run the cell again."
        at = f" at opset {self.opset}" if self.opset else ""
        lines = [f"{self.exercise}: {spell_call(self.failure.op, self.failure.example)} fails{at}.", why]
        return "\n".join([*lines, f"Hint: {self.hint}"] if self.hint else lines)

    def _repr_html_(self) -> str:
        trial = self.failure
        if trial is None or "not written yet" in repr(self):
            return styled(banner("good" if self.ok else "plain", repr(self)))
        drawing = above(beside(*illustration.inputs(trial)), *(beside(*row) for row in illustration.outputs(trial)))
        emitted = "" if trial.problem else tag("pre", trial.emitted)
        lines = (tag("div", ticked(line)) for line in repr(self).splitlines())
        return styled(banner("bad", *lines), Markup(drawing.svg()), emitted)


@dataclass(frozen=True)
class Attempt:
    """One check: a call with its values, an opset, and the draw that made the call, if one did."""

    example: Example
    opset: int | None
    draw: Draw | None = None


class Search:
    """Runs one rule on one exercise."""

    def __init__(self, exercise: Exercise, rule: Rule) -> None:
        self.exercise = exercise
        self.rule = Rule(rule.function, rule.ops)  # with `since`, the built-in rule would answer for the learner
        self.passed, self.rejection = 0, ""
        self._conversions: dict[tuple[Source, int | None], Conversion] = {}

    def attempts(self) -> Iterator[Attempt]:
        """Every drawn call meets every opset and every kind of values."""
        exercise = self.exercise
        opsets: Sequence[int | None] = exercise.opsets or [exercise.route.default_opset]
        for seed in range(exercise.draws if exercise.calls else 0):
            example = self._call(draw := Draw(seed))
            for turn in range(max(len(opsets), len(FILLINGS))):
                values = filled(example, FILLINGS[(seed + turn) % len(FILLINGS)], seed * 100 + turn)
                yield Attempt(values, opsets[turn % len(opsets)], draw)
        for example in exercise.examples:
            for opset in opsets:
                yield Attempt(filled(example, FILLINGS[0], 0), opset)

    def first_failure(self) -> Attempt | None:
        return next((each for each in self.attempts() if self.fails(each.example, each.opset)), None)

    def fails(self, example: Example, opset: int | None) -> bool:
        """A call that the framework itself rejects says nothing against the rule."""
        try:
            source = self.exercise.source(example)
            with quiet_turn():  # torch prints a traceback if one of a branch's graphs fails
                source.run(feeds := feeds_of(source, example))
        except Cancelled:
            raise
        except Exception as error:
            self.rejection = first_line(error)
            return False
        try:
            if (source, opset) not in self._conversions:
                target = self.exercise.route.target_format
                self._conversions[source, opset] = api.map(source, target, opset=opset, rules=self.rule)
            conversion = self._conversions[source, opset]
            if conversion.gaps or not api.verify(conversion, feeds, layers=False).ok:
                return True
        except Cancelled:
            raise
        except (Exception, SystemExit):  # the rule's nodes can break any later step
            return True
        if any(mapping.status == "custom" for mapping in conversion.mappings):
            self.passed += 1
        else:
            self.rejection = f"the model holds no {self.exercise.op}"
        return False

    def shrink(self, failing: Attempt) -> Attempt:
        tried: set[str] = set()
        while failing.draw and (smaller := self._smaller(failing.draw, failing.opset, tried)):
            failing = smaller
        return replace(failing, example=plainer(failing.example, lambda e: self.fails(e, failing.opset), _PLAINER))

    def _smaller(self, draw: Draw, opset: int | None, tried: set[str]) -> Attempt | None:
        for simpler in draw.simpler():
            example = self._call(simpler)
            if repr(example) in tried or len(tried) >= _SHRINKS:
                continue
            tried.add(repr(example))
            for seed, filling in enumerate((*FILLINGS, *FILLINGS[2:])):
                if self.fails(values := filled(example, filling, seed), opset):
                    return Attempt(values, opset, simpler)
        return None

    def _call(self, draw: Draw) -> Example:
        assert self.exercise.calls is not None
        if not isinstance(example := self.exercise.calls(draw), Example):
            raise ConvkitError(f"An exercise's calls must return call(...), not {type(example).__name__}.")
        return example


@without_bars()
def grade(name: str, exercise: Exercise, rule: Rule) -> Grade:
    """Check `rule` up to the first call that it gets wrong."""
    op = exercise.op
    if not isinstance(rule, Rule) or not {op, op.rpartition(".")[0]} & set(rule.ops):
        raise ConvkitError(f'The exercise {name} needs a function decorated with @ck.rule("{op}").')
    search = Search(exercise, rule)
    failing, passed = search.first_failure(), search.passed
    if failing is None:
        if not passed:
            raise ConvkitError(f"None of the calls of the exercise {name} can be checked: {search.rejection}")
        return Grade(name, passed, passed)
    failing = search.shrink(failing)
    example, opset = failing.example, failing.opset
    trial = Trial.run(exercise.route, op, example, opset, [search.rule], exercise.source(example))
    return Grade(name, passed, len([*search.attempts()]), trial, opset, exercise.hint if trial.problem else "")
