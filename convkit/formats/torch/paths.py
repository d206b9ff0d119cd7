"""From one trace of a model to a graph that is right on every path, or that stops where it would not be.

Each decision of a trace is given its other answer in a new trace. If the two graphs can be joined, the branch is
converted. If they cannot, or the other side raises, the graph checks that the decision goes as it did.
A loop's body is settled on its own, in the same way.
"""

from __future__ import annotations

import dis
import re
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from convkit.comparison.state import Suspect
from convkit.formats.torch import conditions, interpreter
from convkit.formats.torch.axes import Guard, Symbols
from convkit.formats.torch.branches import Disagreement, joined
from convkit.formats.torch.capture import Capture
from convkit.formats.torch.checks import with_check
from convkit.formats.torch.conditions import Point
from convkit.formats.torch.decisions import Decision, Steering
from convkit.formats.torch.dynamic.series import Unconvertible
from convkit.formats.torch.frames import is_model_code
from convkit.formats.torch.libraries import is_a_shortcut
from convkit.formats.torch.merging import Onward, continued
from convkit.formats.torch.reader import Reader
from convkit.formats.torch.rolling import rolled
from convkit.formats.torch.tensors import shape_of
from convkit.formats.torch.traces import Trace, read_trace
from convkit.ir.assumption import Assumption
from convkit.ir.graph import Graph
from convkit.ir.origin import Origin
from convkit.ir.passes import prune
from convkit.system.errors import Cancelled, first_line

Retrace = Callable[[Steering, Point], Capture]
"""Captures the model again, with other answers and at other sizes."""
_MAX_TRACES = 40
_MAX_NODES = 8000  # in all further traces together; a few are made however large the model is
_MIN_TRACES = 3
_TRACES_A_QUESTION = 4  # more, for each question about data on the example's path
_MAX_ROUNDS = 4  # of a `while` or a recursion, beyond those of the example
_MAX_ELEMENTS = 2**27
_RECURSION = "the function may call itself any number of times"


class Unconverted(Exception):
    """A decision on data that no graph can follow, and that the user has not allowed to be assumed."""

    def __init__(self, decision: Decision, reason: str) -> None:
        super().__init__(reason)
        self.decision, self.reason = decision, reason
        self.loop: Hashable = None
        """The key of the innermost loop round it."""


class _Raises(Disagreement):
    """The model's own code raises on the other side."""


@dataclass
class Resolved:
    """A model's graph, with what `verify` needs to know about its paths."""

    graph: Graph
    reader: Reader
    symbols: Symbols
    first: Trace
    draws: bool
    notes: list[str] = field(default_factory=list)
    checked: list[Decision] = field(default_factory=list)
    """The decisions on sizes that the first trace's path checks."""
    assigned: dict[str, Suspect] = field(default_factory=dict)
    """What only the other side of a branch on a value assigns."""
    assigns: bool = False
    """Whether any path assigns something."""
    written: list[str] = field(default_factory=list)
    """The weights and buffers that any path writes to; an empty name for an input."""
    has_scripts: bool = False
    """Whether some of it is TorchScript, whose ops have no line when they run."""
    inferred_at: Origin | None = None
    """The first loop, branch that was not traced on every path, or doubt. Real runs should confirm such a graph."""

    @property
    def pins(self) -> list[Decision]:
        """The checks that leave a dynamic axis one size."""
        return [each for each in self.checked if conditions.pinned(each.condition)]


def resolve(name: str, captured: Capture, retrace: Retrace | None = None, *, assume: bool = False) -> Resolved:
    """With `assume`, a decision on data that cannot be converted becomes a check. Else it raises `Unconverted`."""
    symbols = Symbols.name(captured.fakes, captured.axes, captured.symbols)
    reader = Reader(symbols.names, wrapped=captured.wrapped)
    inputs = [reader.value(input_name, fake) for input_name, fake in captured.fakes.items()]
    first = read_trace(name, captured, reader, inputs)
    explorer = _Explorer(name, first, reader, symbols, retrace, assume)
    explorer.output_names = captured.output_names
    graph = explorer.resolve(first, 0, None)
    symbols.guards += first.guards
    symbols.branches += captured.doubts
    assigned = {name: each for name, each in explorer.assigned.items() if name not in captured.assigned}
    written = list(dict.fromkeys(explorer.written))
    return Resolved(
        prune(graph),
        reader,
        symbols,
        first,
        explorer.draws,
        checked=explorer.checked,
        assigned=assigned,
        assigns=explorer.assigns or bool(captured.assigned),
        written=written,
        inferred_at=explorer.inferred_at or next((doubt.origin for doubt in captured.doubts), None),
    )


class _Explorer:
    output_names: list[str]

    def __init__(
        self, name: str, first: Trace, reader: Reader, symbols: Symbols, retrace: Retrace | None, assume: bool
    ) -> None:
        self.name, self.first, self.reader, self.symbols = name, first, reader, symbols
        self.retrace, self.assume = retrace, assume
        self.traces_left = max(_MIN_TRACES, min(_MAX_TRACES, _MAX_NODES // (len(first.graph.nodes) + 1)))
        self.traces_left += _TRACES_A_QUESTION * sum(bool(each.situation) for each in first.decisions)
        self.settled: dict[Hashable, tuple[Onward, Graph]] = {}
        """For each situation, a trace that was in it, and the graph for all paths from there."""
        self.likely: dict[Hashable, Any] = {}
        self.inferred_at: Origin | None = None
        self.checked: list[Decision] = []
        self.draws, self.written = first.draws, list(first.written)
        self.assigned: dict[str, Suspect] = {}
        self.assigns = False
        self.recursive: set[Origin] = set()

    def resolve(self, trace: Trace, start: int, loop: int | None) -> Graph:
        """The graph for all paths that share the first `start` decisions of `trace`, whose flags it still gives.

        It ends where the loop at the decision `loop` does, if that is given.
        """
        graph, results = trace.scope(loop)
        own, pending = graph.outputs, []
        for index in trace.outermost(start, len(own) - results):
            onward = Onward(trace, index, own[:results] + own[results + index :])
            known = self.settled.get(self._situation(trace, index, loop))
            if known and (rest := continued(onward, *known, results, self.reader)):
                graph = replace(rest, outputs=rest.outputs + own[results : results + index])
                self.inferred_at = trace.decisions[index].origin
                break
            pending.append(onward)
        for onward in reversed(pending):
            index, decision = onward.index, trace.decisions[onward.index]
            graph = replace(graph, outputs=graph.outputs[: results + index + 1])
            if decision.end:
                graph = self._rolled(trace, index, graph)
                continue
            if self._is_open(trace, index):
                graph = self._settle(trace, index, prune(graph), loop)
            if decision.situation:
                self.settled.setdefault(self._situation(trace, index, loop), (onward, graph))
                self.likely.setdefault(decision.situation, decision.answer)
            graph = replace(graph, outputs=graph.outputs[:-1])
        return graph

    def _situation(self, trace: Trace, index: int, loop: int | None) -> Hashable:
        scope = None if loop is None else trace.decisions[loop].key
        return trace.decisions[index].situation, trace.left, scope, *_conditions(trace.before(index))

    def _rolled(self, trace: Trace, index: int, graph: Graph) -> Graph:
        decision = trace.decisions[index]
        try:
            try:
                graph = rolled(graph, self.resolve(trace, index + 1, index), trace, index, self.reader)
            except Disagreement as error:
                raise Unconverted(decision, str(error)) from None
        except Unconverted as error:
            error.loop = error.loop or decision.key
            raise
        self.inferred_at = decision.origin
        return graph

    def _is_open(self, trace: Trace, index: int) -> bool:
        """Whether some input could make the decision go the other way."""
        decision, earlier = trace.decisions[index], trace.before(index)
        if decision.condition is None:
            return trace.follows_from_inputs(trace.flag(index))
        known = _conditions(earlier)
        if not decision.condition.free_symbols or any(other.key == decision.key for other in earlier):
            return False
        return decision.condition not in known and not conditions.is_impossible(~decision.condition, known)

    def _settle(self, trace: Trace, index: int, graph: Graph, loop: int | None) -> Graph:
        decision = trace.decisions[index]
        if decision.condition is not None:
            path = _conditions(trace.before(index))
            self.symbols.branches.append(
                Guard(decision.condition, decision.origin, tuple(path), trace.point, decision.words)
            )
        try:
            if decision.other_raises:
                raise _Raises
            if not decision.branches:
                raise Disagreement("a number is taken into Python")
            other = prune(self.resolve(self._flipped(trace, index), index + 1, loop))
            if len(other.outputs) != len(graph.outputs):
                raise Disagreement("its two sides change different tensors in place")
            return joined(graph, other, self.reader, decision.expected, decision.origin)
        except (Disagreement, Unconverted) as error:
            about_data = decision.condition is None and not decision.by_op
            if about_data and not isinstance(error, _Raises) and not self.assume:
                raise error if isinstance(error, Unconverted) else Unconverted(decision, str(error)) from None
        if trace is self.first and decision.condition is not None:
            self.checked.append(decision)
        assumption = Assumption(self._in_words(decision), decision.origin)
        results = len(graph.outputs) - index - 1
        return with_check(graph, self.reader, decision.expected, assumption, results, decision.late)

    def _in_words(self, decision: Decision) -> str:
        if decision.condition is not None and not decision.words:
            return self.symbols.in_words(decision.condition)
        if decision.words:  # with no source text, since the saved file holds these words
            return f"the statement {decision.words}"
        if not decision.branches:
            return f"the statement gets the number {decision.answer}"
        return "the code does not raise" if decision.other_raises else "the code takes the path that was captured"

    def _flipped(self, trace: Trace, index: int) -> Trace:
        """A trace that goes the other way at one decision."""
        decision = trace.decisions[index]
        rounds = [sum(each.origin == decision.origin for each in one.decisions) for one in (trace, self.first)]
        if decision.origin.text.startswith("while") and rounds[0] > rounds[1] + _MAX_ROUNDS:
            raise Disagreement("the loop may go on for any number of rounds")
        if decision.origin in self.recursive:
            raise Disagreement(_RECURSION)
        if self.retrace is None or self.traces_left <= 0:
            raise Disagreement("the model has too many paths")
        likely = {each.key: each.answer for each in trace.decisions if each.condition is None} | self.likely
        answers = {each.key: each.answer for each in trace.decisions[:index]} | {decision.key: not decision.answer}
        failure = Disagreement("its other side was not captured")
        for point in self._points(trace, index):
            try:
                while True:
                    other = self._checked(self._capture(answers, likely, point), trace, index)
                    if (wrong := wrongly_guessed(other)) is None:
                        return other
                    answers[wrong.key] = wrong.answer
            except Disagreement as error:
                failure = error
                if isinstance(error, _Raises):
                    break
        raise failure

    def _points(self, trace: Trace, index: int) -> Iterator[Point]:
        """Sizes to trace the other side at. At 0 or 1, torch would take a broadcast for the reason, and fix them."""
        decision = trace.decisions[index]
        if decision.condition is not None:
            path = _conditions(trace.before(index))
            valid = [guard.condition for guard in trace.guards[: decision.guards]]
            points = [
                point
                for point in conditions.meeting(~decision.condition, trace.point, path)
                if min(point.values()) > 1 and conditions.holds(path, point) and self._is_small(point)
            ]
            if points:
                # Among larger sizes, a part of one is less often 1.
                points.sort(key=lambda point: any(point[axis] < size for axis, size in trace.point.items()))
                yield next((point for point in points if conditions.holds(valid, point)), points[0])
        yield trace.point

    def _is_small(self, point: Point) -> bool:
        sizes = (conditions.evaluated(size, point) for size in self.first.input_elements)
        return sum(size or 0 for size in sizes) <= _MAX_ELEMENTS

    def _capture(self, answers: dict[Hashable, Any], likely: dict[Hashable, Any], point: Point) -> Capture:
        retrace = self.retrace
        assert retrace
        try:
            captured = with_guesses(lambda steering: retrace(steering, point), answers, likely)
        except Cancelled:
            raise
        except Exception as error:
            if _is_raised_by_the_model(error):
                raise _Raises from None
            self.traces_left -= 1
            if isinstance(error, Unconvertible):
                raise Disagreement(f"on its other side {error}") from None
            raise Disagreement(f"its other side cannot be captured: {plain_words(error, 120)}") from None
        self.traces_left -= 1
        return captured

    def _checked(self, captured: Capture, trace: Trace, index: int) -> Trace:
        keys = ([decision.key for decision in each.decisions[: index + 1]] for each in (captured, trace))
        if next(keys) != next(keys):
            raise Disagreement("the model does not come to it the same way twice")
        deepest, usual = (max(each.depth for each in one.decisions) for one in (captured, self.first))
        if deepest > usual + (_MAX_ROUNDS if trace.decisions[index].condition is None else 0):
            self.recursive.add(trace.decisions[index].origin)
            raise Disagreement(_RECURSION)
        inputs = self.first.graph.inputs
        if [tuple(map(self.reader.dim, fake.shape)) for fake in captured.fakes.values()] != [*map(shape_of, inputs)]:
            raise Disagreement("its other side needs other sizes of the inputs")
        if captured.output_names != self.output_names:
            raise Disagreement("its two sides return different outputs")
        other = read_trace(self.name, captured, self.reader, inputs)
        self.draws |= other.draws
        self.written += other.written
        self.assigns |= bool(captured.assigned)
        self.inferred_at = self.inferred_at or next((doubt.origin for doubt in captured.doubts), None)
        if (decision := trace.decisions[index]).condition is None and not is_a_shortcut(decision.origin):
            for name, change in captured.assigned.items():
                self.assigned.setdefault(name, Suspect(change.store, change.key, decision.origin))
        return other


def with_guesses(
    attempt: Callable[[Steering], Capture], answers: Mapping[Hashable, Any], likely: Mapping[Hashable, Any]
) -> Capture:
    """If the model raises or gives nothing after a question that `answers` leave open, that gets the other answer."""
    tried = set(answers)
    while True:
        steering = Steering(answers, likely=likely, guess=False)
        failure: Exception | None = None
        try:
            captured = attempt(steering)
        except Exception as error:
            failure = error
        last = next(
            (
                each
                for each in reversed(steering.decisions)
                if each.branches and not each.other_raises and each.key not in tried
            ),
            None,
        )
        if last is None or not (_is_raised_by_the_model(failure) if failure else not captured.output_names):
            if failure:
                raise failure
            return captured
        tried.add(last.key)
        answers = {**answers, **{each.key: each.answer for each in steering.decisions}, last.key: not last.answer}


def plain_words(error: BaseException, limit: int = 300) -> str:
    """An exception's first line, unless that is about torch's symbols."""
    text = first_line(error, limit)
    is_about_data = re.search(
        r"DataDependent|data-dependent|[uU]nbacked|Sym[A-Z]|FakeTensor", f"{type(error).__name__} {text}"
    )
    return "an op needs a size or a number that depends on the data" if is_about_data else text


def wrongly_guessed(trace: Trace) -> Decision | None:
    """The first decision that the weights alone make, if it got the wrong answer; with the right one."""
    for index, decision in enumerate(trace.decisions):
        if (decision.is_array or decision.situation) and not trace.follows_from_inputs(flag := trace.flag(index)):
            value: Any = interpreter.trace(trace.wiring, {}, {flag.name}).get(flag.name, flag.const)
            if not decision.is_array:
                if bool(value) != decision.expected:
                    return replace(decision, answer=not decision.answer)
            elif value.dtype != decision.answer.dtype or not np.array_equal(value, decision.answer, equal_nan=True):
                return replace(decision, answer=np.asarray(value))
    return None


def _conditions(decisions: Sequence[Decision]) -> list[Any]:
    return [decision.condition for decision in decisions if decision.condition is not None]


def _is_raised_by_the_model(error: BaseException) -> bool:
    """Whether a `raise` or an `assert` in the model's code is the cause, or a `stack` or `cat` of no tensors."""
    if re.search("non-empty (TensorList|list of Tensors)", str(error)):
        return True
    if error.__cause__ or error.__context__:  # it may pass on a failure of the capture
        return False
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    if last is None or not is_model_code(last.tb_frame.f_code.co_filename):
        return False
    return dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
