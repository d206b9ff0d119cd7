"""The one loop that every comparison goes through: run a pairing on each case, and measure what it gives."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from typing import TypeVar

from convkit.comparison.agreement import Score, score
from convkit.comparison.by_generation import ByGeneration
from convkit.comparison.by_provenance import ByProvenance
from convkit.comparison.by_rounding import ByRoundedGeneration, ByRounding
from convkit.comparison.difference import Check, Difference, Tolerance, passes
from convkit.comparison.evidence import Replay, Run
from convkit.comparison.options import VerifyOptions
from convkit.comparison.pairing import Differences, Pairing, Pairs
from convkit.comparison.parity import Parity
from convkit.ir.assumption import PREFIX, Assumption
from convkit.mapping.conversion import Conversion
from convkit.mapping.route import Route
from convkit.mapping.source import Case
from convkit.mapping.target import GraphTarget
from convkit.runtimes.runtime import Runtime
from convkit.system.errors import RunError
from convkit.system.progress import meanwhile, stage

_ByLayer = dict[str, Differences]
_Layers = tuple[_ByLayer, _ByLayer, bool]
"""The accumulated and the isolated differences, and whether no layer is wrong under the default tolerance."""
_P = TypeVar("_P", bound=Parity)


class VerifyingRoute(Route):
    """A route whose target is no graph, so that it brings a pairing of its own."""

    @abstractmethod
    def verify(self, conversion: Conversion, options: VerifyOptions) -> Parity:
        """What `compare` gives for that pairing."""


def verify(conversion: Conversion, options: VerifyOptions, runtime: Runtime) -> Parity:
    """Compare a conversion's graph, in `runtime`, with its source."""
    conversion.require_complete()
    target = conversion.target
    assert isinstance(target, GraphTarget)
    generates = hasattr(conversion.source, "transcript")
    kinds = (ByRounding, ByRoundedGeneration) if target.loss else (ByProvenance, ByGeneration)
    pairing = kinds[generates](conversion, options, runtime)
    parity = compare(pairing, options, pairing.parity if isinstance(pairing, ByRounding) else Parity)
    return replace(parity, generations=pairing.generations) if isinstance(pairing, ByGeneration) else parity


def compare(pairing: Pairing, options: VerifyOptions, result: Callable[..., _P]) -> _P:
    """Measure every case. `result` is `Parity`, or a kind of it."""
    runs, checked = [], []
    with closing(pairing):
        with stage("Choosing inputs"):
            cases = pairing.cases()
        with stage("Verifying", len(cases)) as advance:
            for case in cases:
                layers = _layers_ahead(pairing, case, options) if case is cases[0] else None
                try:
                    outputs, scores = _outputs(pairing, case)
                except RunError as error:
                    if not case.generated:
                        raise
                    if not case.probe:
                        pairing.notes.append(f"Case '{case.name}' was not compared: {error}")
                else:
                    broken = None if _pass(outputs, options.tolerance) else pairing.broken(case)
                    if case.generated and (stop := _stop(pairing, case, outputs, broken)):
                        pairing.notes.append(stop)
                    else:
                        runs.append(replace(_run(pairing, case, outputs, options, broken, layers), scores=scores))
                        checked.append(case)
                advance()
        subjects = pairing.subjects()
    notes = list(dict.fromkeys(pairing.notes))
    if options.inputs is None and len(checked) and checked[0].expected is None:
        notes += _untried_axes([pairing.sizes(case) for case in checked])
    return result(pairing.conversion, options, runs, subjects, Replay(pairing, checked), pairing.runtime, notes)


def _outputs(pairing: Pairing, case: Case) -> tuple[Differences, dict[str, Score]]:
    pairs = pairing.outputs(case)
    return _measured(pairs), {name: score(name, x.reference, x.actual, case.feeds) for name, x in pairs.items()}


def _stop(pairing: Pairing, case: Case, outputs: Differences, broken: Assumption | None) -> str:
    """A note, if the converted model gives no result on inputs that we made up, and so no wrong one."""
    conversion = pairing.conversion
    error = next((each.detail for each in outputs.values() if Check(each, Tolerance()).status == "error"), "")
    if broken and isinstance(conversion, Conversion) and not conversion.options.checks:
        return f"Inputs that break the assumption {broken} were not compared."
    if broken and PREFIX in error:
        return f"The file stops, as it should, on inputs that break the assumption {broken}."
    empty = [axis for axis, size in pairing.sizes(case).items() if not size]
    if empty and error and "crashed" not in error:
        return f"The file does not take {empty[0]}=0, which the source does. {pairing.runtime} stops: {error}"
    return ""


def _run(
    pairing: Pairing,
    case: Case,
    outputs: Differences,
    options: VerifyOptions,
    broken: Assumption | None,
    layers: _Layers | None,
) -> Run:
    sizes = pairing.sizes(case)
    shapes = ", ".join(f"{axis}={size}" for axis, size in sizes.items())
    run = Run(case.name, outputs, shapes=shapes, is_empty=0 in sizes.values(), broken=broken)
    if broken:
        return run
    doubted = any(difference.kind == "values" and not passes(difference) for difference in outputs.values())
    shown = options.layers and case.expected is None and not (case.probe and _pass(outputs, options.tolerance))
    if case.expected is not None:
        run = replace(run, outputs={name: each.with_noise(each.unit_atol) for name, each in outputs.items()})
    elif shown or doubted:
        accumulated, isolated, are_right = layers or _layers(pairing, case, until_a_fault=not shown)
        if are_right:
            accumulated = {
                layer: {v: d.with_noise(d.unit_atol) for v, d in each.items()} for layer, each in accumulated.items()
            }
            if doubted:
                by_value = {value: each for values in accumulated.values() for value, each in values.items()}
                run = replace(run, outputs=pairing.reconsider(case, outputs, by_value))
        if shown:
            run = replace(run, accumulated=accumulated, isolated=isolated, has_layers=True)
    explained = any(Check(d, options.tolerance).failed for each in run.isolated.values() for d in each.values())
    if not explained and not _pass(run.outputs, options.tolerance):
        run = replace(run, unoptimized=_measured(pairing.unoptimized(case)), captured=_measured(pairing.captured(case)))
    return run


def _layers_ahead(pairing: Pairing, case: Case, options: VerifyOptions) -> _Layers | None:
    """Layers that are wanted whatever the outputs do come first, while one core is busy opening the file."""
    are_wanted = options.layers and case.expected is None and not (case.generated or case.probe)
    if not (pairing.head_start and are_wanted) or pairing.broken(case):
        return None
    with meanwhile(pairing.head_start, "Opening the file"):
        return _layers(pairing, case, until_a_fault=False)


def _layers(pairing: Pairing, case: Case, *, until_a_fault: bool) -> _Layers:
    found: tuple[_ByLayer, _ByLayer] = ({}, {})
    are_right = True
    try:
        for layer, value, isolated, pair in pairing.layers(case):
            difference, within_model = pair.measure(), found[False].get(layer, {}).get(value)
            if isolated and difference.kind == "error" and within_model and passes(within_model):
                # A runtime may need to know an input that is fixed in the whole model, and fed in a cut.
                difference = Difference("not compared", f"{pairing.runtime} runs it only within the model")
            found[isolated].setdefault(layer, {})[value] = difference
            del pair  # its second look holds the whole window, and the next one is made before the loop goes on
            are_right &= not (isolated and Check(difference, Tolerance()).failed)
            if until_a_fault and not are_right:
                break
    except RunError as error:
        pairing.notes.append(f"Not every layer was compared on case '{case.name}': {error}")
    return *found, are_right


def _measured(pairs: Pairs) -> Differences:
    return {name: pair.measure() for name, pair in pairs.items()}


def _pass(differences: Differences, tolerance: Tolerance) -> bool:
    return all(Check(difference, tolerance).ok for difference in differences.values())


def _untried_axes(sizes: Sequence[dict[str, int]]) -> list[str]:
    axes = ", ".join(axis for axis in sizes[0] if len({each[axis] for each in sizes}) == 1)
    note = f"Only one size was checked on {axes}: the source took no other that we tried. Pass other_inputs."
    return [note] if axes else []
