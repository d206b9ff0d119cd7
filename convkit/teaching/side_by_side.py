"""One call in torch, in Paddle, in ONNX at two opsets and in MNN, on the same inputs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from convkit.mapping.examples import Example
from convkit.mapping.route import Route
from convkit.mapping.rules import Rule
from convkit.mapping.source import GraphSource
from convkit.system.errors import Cancelled, ConvkitError, first_line
from convkit.teaching.arguments import feeds_of, spell, spell_call
from convkit.teaching.concepts import Concept
from convkit.teaching.concepts.concept import WAYS
from convkit.teaching.frameworks import at_opset, in_paddle, in_torch, with_stored_weights
from convkit.teaching.lookup import namesake
from convkit.teaching.ops import Op, call_on, counterpart, model_of, route_named
from convkit.teaching.spelling import Arguments, code
from convkit.teaching.trial import Result, Trial

OPSETS = (11, 22)
"""The two that are shown unless others are asked for."""


@dataclass(frozen=True)
class Column:
    """One framework's part. `problem` says why it has no `outputs`."""

    title: str
    code: str = ""
    outputs: list[Any] = field(default_factory=list)
    problem: str = ""
    note: str = ""
    is_refused: bool = False
    """The framework itself rejects the call, as against one that could not be put to it."""
    results: list[Result] = field(default_factory=list)
    """Each output beside that of the first column that ran."""
    expected: int = 0
    """How many outputs that column has."""

    @property
    def difference(self) -> str:
        """How it departs from the first column that ran; nothing if it does not."""
        if self.is_refused:
            return "refuses"
        if self.outputs and len(self.outputs) != self.expected:
            return "number of results"
        kinds = (result.check.difference.kind for result in self.results if result.check.failed)
        return next(({"nan": "values", "inf": "values"}.get(kind, kind) for kind in kinds), "")


@dataclass(frozen=True)
class Call:
    """A concept with arguments: a call that belongs to no framework."""

    concept: Concept
    arguments: Arguments

    @classmethod
    def of(cls, trial: Trial, concept: Concept) -> Call | None:
        """The trial's call in the concept's terms, if its spelling on that route can say it."""
        spelling = concept.on(trial.route.name)
        found = spelling and spelling.read(trial.example, trial.parameters, concept.arguments)
        return cls(concept, concept.arguments | found) if found else None

    def written(self, way: str) -> Example:
        return self.concept.spellings[way].write(self.arguments)

    def lost_on(self, route: str) -> list[str]:
        """The arguments that were given, and that the route's op does not take."""
        spelling, usual = self.concept.on(route), self.concept.arguments
        left = (name for name in usual if spelling is None or name not in spelling.names)
        return [name for name in left if spell(self.arguments[name]) != spell(usual[name])]


def call_in(trial: Trial, meant: Concept | None = None) -> Call | None:
    """The trial's call, free of its framework. Where that is not sure, it is proved by writing it back and running."""
    for concept in Op(trial.route, trial.op, meant).concepts:
        if (call := Call.of(trial, concept)) is None:
            continue
        spelling = concept.on(trial.route.name)
        if spelling and spelling.op == trial.op and not trial.results:
            return call  # the framework rejects it; the others may not
        way = next(way for way in concept.spellings if WAYS[way] == trial.route.name)
        again = _onnx(call, trial.example.kwargs.get("opset")) if way == "onnx" else _eager(call, _EAGER[way])
        if _agree(trial, again.outputs):
            return call
    return None


def _agree(trial: Trial, outputs: list[Any]) -> bool:
    checks = [Result.of(ran.reference, output).check for ran, output in zip(trial.results, outputs, strict=False)]
    return bool(checks) and all(check.ok for check in checks)


def carried(op: Op, trial: Trial, route: Route) -> tuple[Op, list[Example], str]:
    """The same op on another route, the same call of it if there is one, and a note on what did not come along."""
    if route is op.route:
        return op, [trial.example.of(trial.op)] if trial.is_alone else [], ""
    call = call_in(trial, op.meant) if trial.is_alone else None
    twin = namesake(op, route)
    if twin and not call and trial.is_alone:
        again = Trial.run(route, twin.name, example := trial.example.of(twin.name))
        if _agree(trial, [result.reference for result in again.results]):
            return twin, [example], ""
    concept = call.concept if call else op.concept
    found = (concept and counterpart(concept, route)) or twin
    if found is None:
        raise ConvkitError(
            f"The route {route.name} has no op like {op.name}. Choose an op, or go back to keep the call."
        )
    with suppress(ConvkitError):
        if call and (written := call_on(route, call.concept, call.arguments)) and written.op == found.name:
            lost = call.lost_on(route.name)
            return found, [written], f"{found.name} takes no {', '.join(lost)}, so that is left out." if lost else ""
    return found, [], f"This is an example: the arguments of {op.name} have no form for {found.name}."


_EAGER = {"torch": "torch", "aten": "torch", "paddle": "paddle", "paddle_op": "paddle"}
_RUNNERS: dict[str, tuple[str, Callable[[Example], list[Any]]]] = {
    "torch": ("torch", in_torch),
    "paddle": ("Paddle", in_paddle),
}


def spellings(concept: Concept) -> dict[str, str]:
    """The concept's own call, as each framework writes it."""
    titles = {"torch": "torch", "paddle": "Paddle", "onnx": "ONNX"}
    written = {way: each.write(concept.arguments) for way, each in concept.spellings.items() if way in titles}
    return {titles[way]: _code(example) for way, example in written.items()}


def spelled_columns(call: Call, opsets: Sequence[int] = OPSETS, rules: Sequence[Rule] = ()) -> list[Column]:
    """Each framework runs its own spelling. Where ONNX has none, it runs what torch's is converted to."""
    converted, mnn = _Converted(call, rules), route_named(WAYS["onnx"])
    columns = [_eager(call, way) for way in _RUNNERS]
    for opset in dict.fromkeys(opsets):
        column = _onnx(call, opset)
        columns.append(column if column.code else converted.column(column.title, opset, column.problem))
    example = _versioned(call, opsets[-1])
    if isinstance(example, str):
        columns.append(converted.column("MNN", None, "", mnn.target_format))
    else:
        trial = Trial.run(mnn, example.op, with_stored_weights(example), rules=rules)
        columns.append(_target("MNN", trial, f"Converted from opset {opsets[-1]}."))
    return _compared(columns)


def converted_columns(trial: Trial, opsets: Sequence[int] = OPSETS, rules: Sequence[Rule] = ()) -> list[Column]:
    """For a call of no concept: its framework, and what it is converted to. Nothing, if the trial says it all."""
    route = trial.route
    if not (route.opsets and trial.results and trial.is_alone) or trial.is_random:
        return []
    own = Column(
        route.framework, spell_call(trial.op, trial.example, values=False), [r.reference for r in trial.results]
    )
    targets: list[tuple[str, int | None, str | None]] = [(f"ONNX {n}", n, None) for n in dict.fromkeys(opsets)]
    targets.append(("MNN", None, route_named(WAYS["onnx"]).target_format))
    others = (
        _target(title, Trial.run(route, trial.op, trial.example, opset, rules, trial.source, to=to), "Converted.")
        for title, opset, to in targets
    )
    return _compared([own, *others])


class _Converted:
    """A call's ATen op, which is captured once for all the columns that need it."""

    def __init__(self, call: Call, rules: Sequence[Rule]) -> None:
        self.call, self.rules, self.route = call, rules, route_named(WAYS["aten"])

    @cached_property
    def _captured(self) -> Trial:
        example = self.call.written("aten")
        trial = Trial.run(self.route, example.op, example, rules=self.rules)
        if trial.conversion is None:  # for these arguments, torch's function calls another overload
            example = self.call.written("torch")
            trial = Trial.run(self.route, example.op, example, rules=self.rules)
        return trial

    def column(self, title: str, opset: int | None, why: str, to: str | None = None) -> Column:
        try:
            first = self._captured
        except ConvkitError as error:
            return Column(title, problem=str(error))
        trial = Trial.run(self.route, first.op, first.example, opset, self.rules, first.source, to=to)
        return _target(title, trial, f"{why}, so this is converted from torch." if why else "Converted from torch.")


def _target(title: str, trial: Trial, note: str) -> Column:
    return Column(title, trial.emitted, [result.converted for result in trial.results], trial.problem, note)


def _eager(call: Call, way: str) -> Column:
    title, run = _RUNNERS[way]
    if way not in call.concept.spellings:
        return Column(title, problem=f"{title} has no such call.")
    try:
        example = call.written(way)
    except ConvkitError as error:
        return Column(title, problem=str(error))
    return _ran(Column(title, _code(example)), lambda: run(example))


def _versioned(call: Call, opset: int | None) -> Example | str:
    if "onnx" not in call.concept.spellings:
        return "ONNX has no one op for it"
    with suppress(ConvkitError):
        return at_opset(call.written("onnx"), opset)
    return "ONNX's op does not take these arguments"


def _onnx(call: Call, opset: int | None) -> Column:
    """A column with no code, if this opset cannot spell the call."""
    if isinstance(example := _versioned(call, opset), str):
        return Column(f"ONNX {opset}", problem=example)

    def run() -> list[Any]:
        source = model_of(route_named(WAYS["onnx"]), example.op, example)
        assert isinstance(source, GraphSource)
        return source.run(feeds_of(source, example))

    lost = call.lost_on(WAYS["onnx"])
    return _ran(Column(f"ONNX {opset}", _code(example), note=f"It takes no {', '.join(lost)}." if lost else ""), run)


def _ran(column: Column, run: Callable[[], list[Any]]) -> Column:
    try:
        return replace(column, outputs=run())
    except Cancelled:
        raise
    except Exception as error:  # a framework may raise anything at arguments that it dislikes
        is_missing = isinstance(error, ImportError) or type(error) is ConvkitError or "NOT_IMPLEMENTED" in str(error)
        return replace(column, problem=first_line(error), is_refused=not is_missing)


def _code(example: Example) -> str:
    package, _, name = example.op.partition(".")
    short = name.replace("nn.functional.", "F.") if name.startswith("nn.functional.") else ""
    return code(short or (name if package == "onnx" else example.op), example)


def _compared(columns: list[Column]) -> list[Column]:
    first = next((column.outputs for column in columns if column.outputs), [])

    def results(column: Column) -> Iterator[Result]:
        return (Result.of(*pair) for pair in zip(first, column.outputs, strict=False))

    return [replace(column, results=list(results(column)), expected=len(first)) for column in columns]
