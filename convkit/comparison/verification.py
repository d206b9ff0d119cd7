"""The one loop that every comparison goes through: run a pairing on each case, and measure what it gives."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import TypeVar

from convkit.comparison.by_provenance import ByProvenance
from convkit.comparison.damage import RankedParity
from convkit.comparison.difference import Check, Difference, Tolerance
from convkit.comparison.evidence import Replay, Run
from convkit.comparison.options import VerifyOptions
from convkit.comparison.pairing import Pairing, Pairs
from convkit.comparison.parity import Parity
from convkit.mapping.conversion import Conversion
from convkit.mapping.route import Route
from convkit.mapping.source import Case
from convkit.runtimes.runtime import Runtime
from convkit.system.errors import RunError
from convkit.system.progress import stage

_P = TypeVar("_P", bound=Parity)


class VerifyingRoute(Route):
    """A route whose target is no graph, so that it brings a pairing of its own."""

    @abstractmethod
    def verify(self, conversion: Conversion, options: VerifyOptions) -> Parity:
        """What `compare` gives for that pairing."""


def verify(conversion: Conversion, options: VerifyOptions, runtime: Runtime) -> Parity:
    """Compare a conversion's graph, in `runtime`, with its source."""
    conversion.require_complete()
    pairing = ByProvenance(conversion, options, runtime)
    lossy = pairing.target.lossy
    return compare(pairing, options, partial(RankedParity, quantized=lossy) if lossy else Parity)


def compare(pairing: Pairing, options: VerifyOptions, result: Callable[..., _P]) -> _P:
    """Measure every case. `result` is `Parity`, or a kind of it."""
    runs, checked = [], []
    with closing(pairing):
        with stage("Choosing inputs"):
            cases = pairing.cases()
        with stage("Verifying", len(cases)) as advance:
            for case in cases:
                try:
                    outputs = _measured(pairing.outputs(case))
                except RunError as error:
                    if not case.generated:
                        raise
                    if not case.probe:
                        pairing.notes.append(f"Case '{case.name}' was not compared: {error}")
                else:
                    runs.append(_run(pairing, case, outputs, options))
                    checked.append(case)
                advance()
        subjects = pairing.subjects()
    notes = list(dict.fromkeys(pairing.notes))
    if options.inputs is None and len(checked) and checked[0].expected is None:
        notes += _untried_axes([pairing.sizes(case) for case in checked])
    return result(pairing.conversion, options, runs, subjects, Replay(pairing, checked), pairing.runtime, notes)


def _run(pairing: Pairing, case: Case, outputs: dict[str, Difference], options: VerifyOptions) -> Run:
    run = Run(case.name, outputs, shapes=", ".join(f"{axis}={size}" for axis, size in pairing.sizes(case).items()))
    failed = not _pass(outputs, options.tolerance)
    if failed:
        run = replace(run, unoptimized=_measured(pairing.unoptimized(case)), captured=_measured(pairing.captured(case)))
    if options.layers and case.expected is None and (failed or not case.probe):
        try:
            for layer, value, isolated, pair in pairing.layers(case):
                (run.isolated if isolated else run.accumulated).setdefault(layer, {})[value] = pair.measure()
        except RunError as error:
            pairing.notes.append(f"Not every layer was compared on case '{case.name}': {error}")
        run = replace(run, has_layers=True)
    return run


def _measured(pairs: Pairs) -> dict[str, Difference]:
    return {name: pair.measure() for name, pair in pairs.items()}


def _pass(differences: dict[str, Difference], tolerance: Tolerance) -> bool:
    return all(Check(difference, tolerance).ok for difference in differences.values())


def _untried_axes(sizes: Sequence[dict[str, int]]) -> list[str]:
    axes = ", ".join(axis for axis in sizes[0] if len({each[axis] for each in sizes}) == 1)
    note = f"Only one size was checked on {axes}: the source took no other that we tried. Pass other_inputs."
    return [note] if axes else []
