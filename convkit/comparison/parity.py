"""The verdict of a verification, with the evidence for each output and layer."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from convkit.comparison.difference import Check, Difference, Tolerance, worst
from convkit.comparison.findings import Finding, diagnose
from convkit.ir.origin import Origin
from convkit.mapping.conversion import Conversion
from convkit.mapping.display import Displayed, report
from convkit.mapping.reproducer import reproducer_folder
from convkit.system.errors import ConvkitError
from convkit.system.files import PathLike, as_path

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_NOT_COMPARED = Difference("not compared")
_SHOWN = 8  # findings in a repr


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


@dataclass(frozen=True)
class Subject:
    """A layer's identity."""

    name: str
    op: str
    origin: Origin


class Replay(ABC):
    """Recomputes tensors on demand, so that a parity holds statistics only."""

    @abstractmethod
    def output(self, name: str, case: str) -> tuple[Any, Any]:
        """The reference and the converted value of an output."""

    @abstractmethod
    def layer(self, name: str, value: str, case: str, isolated: bool) -> tuple[Any, Any]:
        """The reference and the converted value of one of a layer's outputs."""

    def write_reproducer(self, name: str, case: str, tolerances: dict[str, tuple[float, float]], folder: Path) -> None:
        """Write a layer's reproducer into an empty folder."""
        raise ConvkitError("This comparison cannot be written as a reproducer.")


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
        tolerances = {check.value: check.tolerance.resolve(check.difference) for check in checks}
        with reproducer_folder(as_path(folder)) as scratch:
            self._replay.write_reproducer(self.name, self.isolated.case, tolerances, scratch)
        return as_path(folder)

    def __repr__(self) -> str:
        return f"<Layer {self.op} at {self.origin or self.name}, isolated {self.isolated!r}>"


@dataclass(frozen=True, eq=False, repr=False)
class Parity(Displayed):
    """What `verify` returns."""

    title: str
    runs: list[Run]
    subjects: list[Subject]
    tolerance: Tolerance
    replay: Replay
    conversion: Conversion | None = None
    runtime: str = "the runtime"
    notes: list[str] = field(default_factory=list)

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
        runs = [run for run in self.runs if run.accumulated or run.isolated]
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
        """The layers whose isolated error fails, in execution order."""
        return [layer for layer in self.layers if layer.isolated.failed]

    @property
    def ok(self) -> bool:
        """True if every output was compared and matches, and no layer is a culprit."""
        return bool(self.outputs) and all(output.ok for output in self.outputs) and not self.culprits

    @cached_property
    def findings(self) -> list[Finding]:
        """Why it fails, and what weakens the check if it passes."""
        return diagnose(self)

    @property
    def warnings(self) -> list[str]:
        """The findings that are no failure, such as a check that proves little."""
        return [finding.message for finding in self.findings if not finding.fails]

    def judge(self, difference: Difference | None, case: str = "", value: str = "") -> Check:
        """A difference under this parity's tolerance."""
        return Check(difference or _NOT_COMPARED, self.tolerance, case, value)

    def with_tolerance(self, *, rtol: float | None = None, atol: float | None = None) -> Parity:
        """The same measurements under another tolerance. Nothing is run."""
        return replace(self, tolerance=Tolerance(rtol, atol))

    def plot(self, tensor: Layer | Output | str | None = None) -> Figure:
        """Error by layer, and one tensor in detail: by default the first culprit, else the worst output."""
        figure: Figure = report("plots").overview(self, tensor)
        return figure

    def to_dict(self) -> dict[str, Any]:
        """The JSON report, as plain data."""
        return dict(report("data").as_dict(self.conversion, self))

    def save_report(self, path: PathLike) -> Path:
        """Write one self-contained HTML page, or JSON if `path` ends in `.json`."""
        return Path(report("page").save(path, self.conversion, self))

    @property
    def verdict(self) -> str:
        """The result in one sentence."""
        counts = [_count(len(self.outputs), "output")]
        if self.ok:
            if self.layers:
                counts.append(_count(sum(layer.ok or layer.accumulated.ok for layer in self.layers), "layer"))
            error = max(output.error.max_abs for output in self.outputs)
            cases = _count(len(self.runs), "case")
            verb = "agrees" if counts == ["1 output"] else "agree"
            return f"Match: {' and '.join(counts)} {verb} on {cases}; largest output error {error:.2g}."
        wrong = sum(not output.ok for output in self.outputs)
        culprits = f"; {_count(len(self.culprits), 'culprit')}" if self.layers else ""
        return f"Mismatch: {wrong} of {counts[0]} failed{culprits}."

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        lines = [f"{self.title}. {self.verdict}"]
        lines += ["  " + finding.message.replace("\n", "\n      ") for finding in self.findings[:_SHOWN]]
        if len(self.findings) > _SHOWN:
            lines.append(f"  … and {len(self.findings) - _SHOWN} more in parity.findings")
        return "\n".join(lines)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
