"""What was measured for each output and layer, and whether that is within the tolerance."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from markupsafe import Markup

from convkit.comparison.agreement import Score
from convkit.comparison.difference import Check, Difference, Tolerance, worst
from convkit.comparison.generation import Generation
from convkit.comparison.options import VerifyOptions
from convkit.comparison.pairing import Pair, Pairing, Subject
from convkit.ir.assumption import Assumption
from convkit.ir.origin import Origin
from convkit.mapping.conversion import Correspondence
from convkit.mapping.reproducer import reproducer_folder, state_runtime
from convkit.mapping.source import Case
from convkit.mapping.target import Tolerances
from convkit.report.code import source_context
from convkit.report.markup import Displayed, code, join, muted, table
from convkit.system.errors import ConvkitError, RunError
from convkit.system.files import PathLike, as_path

_NOT_COMPARED = Difference("not compared")


@dataclass(frozen=True)
class Run:
    """What was measured on one case. Layers map to the differences of their outputs, by name."""

    case: str
    outputs: dict[str, Difference]
    accumulated: dict[str, dict[str, Difference]] = field(default_factory=dict)
    isolated: dict[str, dict[str, Difference]] = field(default_factory=dict)
    unoptimized: dict[str, Difference] = field(default_factory=dict)
    """The outputs with the runtime's optimizer off; measured only if they failed with it on."""
    captured: dict[str, Difference] = field(default_factory=dict)
    """The source's graph against the original model, where these are two things."""
    shapes: str = ""
    has_layers: bool = False
    is_empty: bool = False
    """Whether a dynamic axis has size 0."""
    broken: Assumption | None = None
    """What the inputs break, if that is why the outputs fail."""
    scores: dict[str, Score] = field(default_factory=dict)
    """The outputs in the terms of the task."""


class Replay:
    """Computes tensors again on demand, so that a parity holds statistics only."""

    def __init__(self, pairing: Pairing, cases: Sequence[Case]) -> None:
        self._pairing, self._cases, self._lock = pairing, {case.name: case for case in cases}, threading.Lock()

    def output(self, name: str, case: str) -> tuple[Any, Any]:
        """The reference and the converted value of an output."""
        with self._open() as pairing:
            return _tensors(pairing.output(self._cases[case], name), name)

    def layer(self, name: str, value: str, case: str, isolated: bool) -> tuple[Any, Any]:
        """The reference and the converted value of one of a layer's outputs."""
        with self._open() as pairing:
            found = (x.pair for x in pairing.layers(self._cases[case], name) if x[:3] == (name, value, isolated))
            return _tensors(next(found, Pair(None, None)), value)

    def write_reproducer(self, name: str, case: str, tolerances: Tolerances, folder: Path) -> None:
        with self._open() as pairing:
            pairing.write_reproducer(self._cases[case], name, tolerances, folder)
            state_runtime(folder, pairing.runtime, pairing.providers)

    def feeds(self, case: str) -> dict[str, Any]:
        return self._cases[case].feeds

    @contextmanager
    def _open(self) -> Iterator[Pairing]:
        with self._lock, closing(self._pairing):
            self._pairing.require_unchanged()
            yield self._pairing


def _tensors(pair: Pair, name: str) -> tuple[Any, Any]:
    if isinstance(pair.actual, Exception):
        raise pair.actual
    if pair.reference is None or pair.actual is None:
        raise RunError(f"Only one side gives {name!r}.")
    return pair.reference, pair.actual


@dataclass(frozen=True, eq=False, repr=False)
class Output(Displayed):
    """A model output; `error` is its worst check over all cases."""

    name: str
    checks: list[Check]
    _replay: Replay

    @cached_property
    def error(self) -> Check:
        return worst(self.checks)

    @property
    def ok(self) -> bool:
        return self.error.ok

    def tensors(self) -> tuple[Any, Any]:
        """The reference and converted values in the worst case, computed again."""
        return self._replay.output(self.name, self.error.case)

    def html(self) -> Markup:
        return table(["output", "case", "error"], [(code(self.name), c.case, c.html()) for c in self.checks])

    def __repr__(self) -> str:
        return f"<Output {self.name} {self.error!r}>"


@dataclass(frozen=True, eq=False, repr=False)
class Layer(Displayed):
    """A source node, with its worst errors over all cases.

    `accumulated` is measured in a run of the whole model. `isolated` is measured with the layer
    fed the reference's inputs, so it holds the layer's own error alone.
    """

    name: str
    op: str
    origin: Origin
    accumulated: Check
    isolated: Check
    _isolated: list[Check]
    _replay: Replay

    @property
    def ok(self) -> bool:
        return self.isolated.ok

    @property
    def failing_cases(self) -> list[str]:
        """The cases on which the layer's own error fails."""
        return list(dict.fromkeys(check.case for check in self._isolated if check.failed))

    def tensors(self, *, isolated: bool = False) -> tuple[Any, Any]:
        """The reference and converted values in the worst case, computed again."""
        check = self.isolated if isolated else self.accumulated
        if not check.compared:
            raise ConvkitError(f"Layer {self.name} was {check!r}.")
        return self._replay.layer(self.name, check.value, check.case, isolated)

    def save_reproducer(self, folder: PathLike) -> Path:
        """Write this layer alone, its inputs, the expected values and a `run.py` into `folder`.

        `run.py` needs no convkit. It exits 1 while the mismatch stands, and 0 otherwise.
        """
        if not self.isolated.compared:
            raise ConvkitError(f"Layer {self.name} was {self.isolated!r}, so there is nothing to reproduce.")
        checks = [check for check in self._isolated if check.case == self.isolated.case and check.compared]
        checks.sort(key=lambda check: check is not self.isolated)
        tolerances = {check.value: check.tolerance.resolve(check.difference) for check in checks}
        with reproducer_folder(as_path(folder)) as scratch:
            self._replay.write_reproducer(self.name, self.isolated.case, tolerances, scratch)
        return as_path(folder)

    def errors(self) -> Markup:
        """Both errors, on one line."""
        return join(
            [muted("· isolated error"), self.isolated.html(), muted("· accumulated"), self.accumulated.html()], " "
        )

    def html(self) -> Markup:
        return join([layer_table([self]), source_context(self.origin)])

    def __repr__(self) -> str:
        return f"<Layer {self.op} at {str(self.origin) or self.name}, isolated {self.isolated!r}>"


@dataclass(frozen=True, eq=False, repr=False)
class Evidence:
    """What was asked of a comparison, with its measurements."""

    conversion: Correspondence
    options: VerifyOptions
    runs: list[Run]
    subjects: list[Subject]
    replay: Replay
    runtime: str
    notes: list[str]
    generations: tuple[Generation, ...] = field(default=(), kw_only=True)
    """Of a model that generates: one for the usual or the given inputs, then one for each of `extra_inputs`."""

    @property
    def title(self) -> str:
        return self.conversion.title

    @property
    def tolerance(self) -> Tolerance:
        return self.options.tolerance

    @cached_property
    def outputs(self) -> list[Output]:
        names = dict.fromkeys(name for run in self.runs for name in run.outputs)
        return [
            Output(name, [self.judge(run.outputs.get(name), run.case, name) for run in self.runs], self.replay)
            for name in names
        ]

    @cached_property
    def layers(self) -> list[Layer]:
        """Every source node, in execution order; empty if verified with `layers=False`."""
        runs = [run for run in self.runs if run.has_layers]
        layers = []
        for subject in self.subjects if runs else []:
            accumulated, isolated = (
                [
                    self.judge(difference, run.case, value)
                    for run in runs
                    for value, difference in (getattr(run, which).get(subject.name) or {"": None}).items()
                ]
                for which in ("accumulated", "isolated")
            )
            identity = (subject.name, subject.op, subject.origin)
            layers.append(Layer(*identity, worst(accumulated), worst(isolated), isolated, self.replay))
        return layers

    @cached_property
    def culprits(self) -> list[Layer]:
        """The layers whose isolated error fails, in execution order. A branch or loop gives way to those inside it."""
        failed = {layer.name: layer for layer in self.layers if layer.isolated.failed}
        outer = {subject.outer for subject in self.subjects if subject.name in failed}
        return [layer for name, layer in failed.items() if name not in outer]

    @property
    def ok(self) -> bool:
        """True if every output was compared and matches, no layer is a culprit, and generation agrees."""
        if any(each.first_failure(self.tolerance) is not None for each in self.generations):
            return False
        return bool(self.outputs) and all(output.ok for output in self.outputs) and not self.culprits

    def judge(self, difference: Difference | None, case: str = "", value: str = "") -> Check:
        """A difference under this parity's tolerance."""
        return Check(difference or _NOT_COMPARED, self.tolerance, case, value)


def layer_table(layers: Sequence[Layer]) -> Markup:
    rows = [
        (code(x.op), x.origin.location, muted(x.origin.module), x.isolated.html(), x.accumulated.html()) for x in layers
    ]
    return table(["op", "line", "module", "isolated error", "accumulated error"], rows) if rows else Markup()
