"""Run the torch code and its translation on the same weights, and compare them module by module."""

from __future__ import annotations

import importlib.util
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from convkit.comparison.difference import Difference
from convkit.comparison.options import VerifyOptions
from convkit.comparison.pairing import LayerPair, Pair, Pairing, Pairs, Subject
from convkit.comparison.parity import Parity
from convkit.comparison.rounding import ULPS, epsilon, peak
from convkit.comparison.verification import compare
from convkit.formats.python.documents import Document
from convkit.ir.graph import is_float
from convkit.ir.origin import Origin
from convkit.mapping.conversion import Conversion
from convkit.mapping.source import Case
from convkit.system.errors import ConvkitError, RunError, install_advice
from convkit.system.files import PathLike, as_path
from convkit.system.progress import stage
from convkit.system.writer import staged
from convkit.translate import probe
from convkit.translate.probe import Record
from convkit.translate.source import PythonSource
from convkit.translate.workspace import Workspace, runnable_name

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DEFAULT_STEPS = 5
_OPTIONS = ("inputs", "rtol", "atol", "layers", "entry", "gradients", "steps", "weights", "timeout", "partial")


@dataclass(frozen=True, eq=False, repr=False)
class CodeParity(Parity):
    """A parity that also holds the loss at each optimizer step, by framework, if steps were taken."""

    losses: dict[str, list[float]] = field(default_factory=dict)
    is_random: bool = False
    """The torch model gave other numbers on its second call."""

    def plot_losses(self) -> Figure:
        """Both loss curves."""
        from matplotlib.figure import Figure

        if not self.losses:
            raise ConvkitError("No optimizer steps were taken. Verify with steps=5.")
        figure = Figure(figsize=(5, 3), layout="constrained")
        axes = figure.subplots()
        for (name, losses), style in zip(self.losses.items(), ("o-", "x--"), strict=True):
            axes.plot(range(1, len(losses) + 1), losses, style, label=name, markersize=8)
        axes.set(xlabel="optimizer step", ylabel="loss", xticks=range(1, len(self.losses["torch"]) + 1))
        axes.legend()
        return figure


def verify(conversion: Conversion, options: VerifyOptions) -> CodeParity:
    """Naming an `entry` runs the user's code: its file is imported, and the expression is evaluated there."""
    pairing = ByModuleCall(conversion, options)
    theirs, ours = pairing.records
    if not theirs.outputs:
        entry = f"{pairing.workspace.job.expression} in {pairing.workspace.entry.name}"
        raise ConvkitError(f"{entry} returns no tensor, so there is nothing to compare.")
    losses = {"torch": theirs.losses, "Paddle": ours.losses} if options.steps else {}
    return compare(pairing, options, partial(CodeParity, losses=losses, is_random=theirs.is_random))


class ByModuleCall(Pairing):
    """The torch code and its translation, each in a process of its own. A layer is one call of a module."""

    runtime = "Paddle"
    conversion: Conversion

    def __init__(self, conversion: Conversion, options: VerifyOptions) -> None:
        super().__init__(conversion)
        source, steps = conversion.source, options.steps
        assert isinstance(source, PythonSource)
        options.require_only(_OPTIONS, "Verifying source code")
        if source.obstacle:
            raise ConvkitError(f"{source.obstacle}.")
        if not isinstance(steps, int) or steps < 0:
            raise ConvkitError(f"steps must be a whole number of 0 or more, not {steps!r}.")
        if not options.partial or not (options.entry or source.entry):
            conversion.require_complete()
        count = DEFAULT_STEPS if steps is True else steps
        self.workspace = Workspace(conversion, options, layers=options.layers, gradients=options.gradients, steps=count)
        if importlib.util.find_spec("paddle") is None:
            raise ConvkitError(install_advice("paddle", "paddle"))
        self._kept: Pairs = {}

    @cached_property
    def records(self) -> tuple[Record, Record]:
        texts, sites = self.workspace.translated(), [m.node.native for m in self.conversion.mappings if m.gaps]
        names = {document.name: runnable_name(document) for document in self.workspace.project.documents}
        gaps = {(names[site.file], line) for site in sites for line in range(site.line, site.end_line + 1)}
        with stage("Verifying", 2) as advance:
            theirs = self.workspace.call("torch code", probe.reference, gaps, texts={})
            if theirs.met_gap:
                self.conversion.require_complete()
            advance()
            try:
                ours = self.workspace.call("Paddle code", probe.candidate, theirs, texts=texts)
            except RunError as error:
                ours = Record(error=str(error))
            advance()
        outputs = _paired(theirs.outputs, ours.outputs)
        self._kept = {name: pair for name, pair in outputs.items() if pair.actual is not None}
        return theirs, ours

    def cases(self) -> list[Case]:
        if self.conversion.gaps:
            files = ", ".join(dict.fromkeys(m.node.native.file for m in self.conversion.mappings if m.gaps))
            self.notes.append(
                f"The model ran none of the gaps that remain in {files}. They still keep it from being saved."
            )
        if self.records[0].is_random:
            self.notes.append("The torch model gives other numbers on each call, so no translation of it can match.")
        return [Case("given inputs", {})]

    def subjects(self) -> list[Subject]:
        documents = {runnable_name(each): each for each in self.workspace.project.documents}
        calls = self.records[0].calls
        return [Subject(name, call.op, _origin(documents, name, *call.place)) for name, call in calls.items()]

    def outputs(self, case: Case) -> Pairs:
        return _output_pairs(*self.records)

    def output(self, case: Case, name: str) -> Pair:
        """The model's outputs are kept. Gradients and layers are too large for that, and are computed again."""
        return self._kept.get(name) or super().output(case, name)

    def layers(self, case: Case, only: str = "") -> Iterator[LayerPair]:
        theirs, ours = self.records
        for isolated in (False, True):
            layers = _layer_pairs(theirs, ours, isolated)
            if isolated and ours.failed_in in theirs.calls:
                layers[ours.failed_in] = {"output": Pair(None, RunError(ours.error))}
            for layer, pairs in layers.items():
                look = partial(_with_noise_of, theirs.calls[layer].inputs) if isolated else None
                for value, pair in pairs.items():
                    yield LayerPair(layer, value, isolated, pair._replace(second_look=look))

    def close(self) -> None:
        vars(self).pop("records", None)


def save_checkpoint(conversion: Conversion, entry: str, weights: PathLike, path: Path) -> Path:
    """Write a torch checkpoint as the `.pdparams` file that the translated model of `entry` takes. That code runs."""
    workspace = Workspace(conversion, VerifyOptions(inputs=(), entry=entry, weights=weights))
    texts = workspace.translated()
    with staged(path, [*conversion.source.files, as_path(weights)]) as scratch:
        workspace.call("Paddle code", probe.checkpoint, str(scratch.absolute()), texts=texts)
    return path


def _origin(documents: dict[str, Document], module: str, file: str, line: int) -> Origin:
    origin = documents[file].origin(line) if file in documents else Origin()
    return replace(origin, module=" ".join(filter(None, (origin.module, module.partition("#")[0]))))


def _paired(theirs: dict[str, Any], ours: dict[str, Any], prefix: str = "", absent: Any = None) -> Pairs:
    return {prefix + name: Pair(value, ours.get(name, absent)) for name, value in theirs.items()}


def _output_pairs(theirs: Record, ours: Record) -> Pairs:
    absent = RunError(ours.error or "the Paddle code does not give this value")
    pairs = _paired(theirs.outputs, ours.outputs, absent=absent)
    pairs |= {name: Pair(np.zeros(0), value) for name, value in ours.outputs.items() if name not in pairs}
    # Paddle may report no gradient where torch reports zeros.
    zeros = {} if ours.error else {name: np.zeros_like(value) for name, value in theirs.gradients.items()}
    pairs |= _paired(theirs.gradients, zeros | ours.gradients, "gradient of ", absent)
    if theirs.losses:
        curve = absent if ours.error else np.array(ours.losses, "float32")
        pairs["loss curve"] = Pair(np.array(theirs.losses, "float32"), curve)
    return pairs


def _layer_pairs(theirs: Record, ours: Record, isolated: bool) -> dict[str, Pairs]:
    """A module's own work is its result, and what it passes to the modules that it calls."""
    calls = ours.isolated if isolated else ours.calls
    pairs = {name: _paired(call.outputs, calls[name].outputs) for name, call in theirs.calls.items() if name in calls}
    for name, call in theirs.calls.items() if isolated else ():
        if name in calls and call.parent in pairs:
            shared = {key: value for key, value in call.inputs.items() if key in calls[name].inputs}
            if not theirs.calls[call.parent].op.startswith(("torch.nn.Transformer", "torch.nn.Sequential")):
                pairs[call.parent] |= _paired(shared, calls[name].inputs, f"{name} ")
    return pairs


def _with_noise_of(inputs: Mapping[str, Any], difference: Difference) -> Difference:
    """A module is many ops, so its small result may carry the rounding of numbers as large as 1 or its inputs."""
    size = max([1.0, *(peak(data) for data in inputs.values() if is_float(data.dtype))])
    noise = 2 * ULPS * epsilon(difference.precision or "float64") * size
    return difference.with_noise(min(difference.unit_atol, noise))
