"""Run the torch code and its translation on the same weights, and compare them module by module."""

from __future__ import annotations

import ast
import importlib.util
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, TypeVar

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
from convkit.mapping.conversion import Conversion, map_along
from convkit.mapping.source import Case
from convkit.system.errors import ConvkitError, RunError, install_advice
from convkit.system.files import PathLike, as_path, check_model_file
from convkit.system.progress import stage
from convkit.system.writer import staged
from convkit.translate import probe
from convkit.translate.names import Names
from convkit.translate.probe import Job, Record
from convkit.translate.source import PythonSource
from convkit.translate.target import PaddleCode
from convkit.translate.workspace import Workspace, module_name, runnable_name

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DEFAULT_STEPS = 5
DEFAULT_TIMEOUT = 600
"""Seconds for each side: a crash in a library may hang rather than end its process."""
_OPTIONS = ("inputs", "rtol", "atol", "layers", "entry", "gradients", "steps", "weights", "timeout", "partial")
_T = TypeVar("_T")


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
        entry = f"{pairing.job.expression} in {pairing.document.name}"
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
        self.source, self.timeout = source, options.timeout or DEFAULT_TIMEOUT
        self.document, expression = _entry(source, options.entry or source.entry)
        if importlib.util.find_spec("paddle") is None:
            raise ConvkitError(install_advice("paddle", "paddle"))
        job = _job(source, expression, options.inputs, options.weights)
        count = DEFAULT_STEPS if steps is True else steps
        self.job = replace(job, layers=options.layers, gradients=bool(options.gradients), steps=count)
        self._kept: Pairs = {}

    @cached_property
    def records(self) -> tuple[Record, Record]:
        theirs, ours = _run_both(self.conversion, self.document, self.job, self.timeout)
        self._kept = {
            name: pair for name, pair in _paired(theirs.outputs, ours.outputs).items() if pair.actual is not None
        }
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
        documents = {runnable_name(each): each for each in self.source.project.documents}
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
                yield from (
                    LayerPair(layer, value, isolated, pair._replace(second_look=look)) for value, pair in pairs.items()
                )

    def close(self) -> None:
        vars(self).pop("records", None)


def _job(source: PythonSource, expression: str, inputs: Any, weights: PathLike | None) -> Job:
    if weights is not None:
        check_model_file(weights := as_path(weights).resolve())
    args, kwargs = _arguments(source, source.inputs if inputs is None else inputs)
    return Job([], "", expression, args, kwargs, False, False, 0, str(weights) if weights else None)


def run_in_torch(
    source: PythonSource, changed: dict[str, str], function: Callable[[Job], _T], how: VerifyOptions
) -> _T:
    """What `function` gives in the child, for the entry in `how`, with some files' text changed."""
    document, expression = _entry(source, how.entry or source.entry)
    job = _job(source, expression, how.inputs, how.weights)
    timeout = how.timeout or DEFAULT_TIMEOUT
    return Workspace(source.project, document).call("torch code", function, job, texts=changed, timeout=timeout)


def save_checkpoint(conversion: Conversion, entry: str, weights: PathLike, path: Path) -> Path:
    """Write a torch checkpoint as the `.pdparams` file that the translated model of `entry` takes. That code runs."""
    source, target = conversion.source, conversion.target
    assert isinstance(source, PythonSource) and isinstance(target, PaddleCode)
    document, expression = _entry(source, entry)
    target, job = _with_entry(conversion, source, document, expression) or target, _job(source, expression, (), weights)
    texts = target.texts | {target.helper_name: target.helper}
    with staged(path, [*source.files, as_path(weights)]) as scratch:
        place = str(scratch.absolute())
        Workspace(source.project, document).call(
            "Paddle code", probe.checkpoint, job, place, texts=texts, timeout=DEFAULT_TIMEOUT
        )
    return path


def _gap_lines(conversion: Conversion, source: PythonSource) -> dict[str, set[int]]:
    names = {document.name: runnable_name(document) for document in source.project.documents}
    found: dict[str, set[int]] = {}
    for site in (mapping.node.native for mapping in conversion.mappings if mapping.gaps):
        found.setdefault(names[site.file], set()).update(range(site.line, site.end_line + 1))
    return found


def _entry(source: PythonSource, entry: Any) -> tuple[Document, str]:
    documents = source.project.documents
    example = f'entry="{PurePosixPath(documents[0].name).stem if len(documents) == 1 else "model"}:Net(10)"'
    if not isinstance(entry, str) or not entry.strip():
        raise ConvkitError(f"To verify {source.name}, name the model to build, as in {example}. That runs its code.")
    module, colon, expression = entry.partition(":")
    if not colon or "(" in module:
        module, expression = "", entry
    names = {d: (d.name, name := str(PurePosixPath(d.name).with_suffix("")), module_name(name)) for d in documents}
    found = [document for document in documents if module.strip() in names[document] or not module]
    unread = (why for name, why in source.project.unread.items() if module_name(name.rpartition(".")[0]) == module)
    if not found and (reason := next(unread, "")):
        raise ConvkitError(f"The entry {entry!r} names a file that was not translated. {reason}")
    if len(found) != 1:
        listed = ", ".join(spellings[2] for spellings in list(names.values())[:10])
        raise ConvkitError(f"The entry {entry!r} names no file of {source.name}, which has {listed}. Write {example}.")
    try:
        ast.parse(expression.strip(), mode="eval")
    except (SyntaxError, ValueError) as error:
        raise ConvkitError(
            f"The entry {entry!r} for {source.name} is no Python expression. Write {example}."
        ) from error
    return found[0], expression.strip()


def _arguments(source: PythonSource, inputs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """One array or tensor, a tuple of arguments, or a dict of keywords."""

    def plain(value: Any) -> Any:
        if hasattr(value, "detach"):
            return value.detach().cpu().numpy()
        if isinstance(value, Mapping):
            return {key: plain(item) for key, item in value.items()}
        if isinstance(value, list) and value and not any(hasattr(item, "shape") for item in value):
            array = np.array(value)
            return array.astype("float32") if array.dtype == np.float64 else array
        return (
            (tuple if isinstance(value, tuple) else list)(map(plain, value))
            if isinstance(value, (tuple, list))
            else value
        )

    if inputs is None:
        raise ConvkitError(
            f"To verify {source.name}, pass inputs: an array, a tuple of arguments or a dict of keywords."
        )
    try:
        given = plain(inputs)
    except (ValueError, TypeError) as error:
        raise ConvkitError(f"The inputs for {source.name} are not arrays: {error}") from error
    return (
        ((), given) if isinstance(given, dict) else (tuple(given) if isinstance(given, (tuple, list)) else (given,), {})
    )


def _run_both(conversion: Conversion, document: Document, job: Job, timeout: float | None) -> tuple[Record, Record]:
    source, target = conversion.source, conversion.target
    assert isinstance(source, PythonSource) and isinstance(target, PaddleCode)
    target = _with_entry(conversion, source, document, job.expression) or target
    workspace = Workspace(source.project, document)
    with stage("Verifying", 2) as advance:
        first = replace(job, gaps=_gap_lines(conversion, source))
        theirs = workspace.call("torch code", probe.reference, first, texts={}, timeout=timeout)
        if theirs.met_gap:
            conversion.require_complete()
        advance()
        texts = target.texts | {target.helper_name: target.helper}
        try:
            ours = workspace.call("Paddle code", probe.candidate, job, theirs, texts=texts, timeout=timeout)
        except RunError as error:
            ours = Record(error=str(error))
        advance()
    return theirs, ours


def _with_entry(conversion: Conversion, source: PythonSource, document: Document, expression: str) -> PaddleCode | None:
    """The translation with the entry in it, if the entry uses torch itself, as in `Net(act=nn.GELU)`."""
    names, scopes = Names(source.project, document), document.scopes
    used = {node.id for node in ast.walk(ast.parse(expression)) if isinstance(node, ast.Name)}
    imported = (names.imported(binding.imported) for name in used for binding in scopes.final(scopes.top, name))
    if not any(name.startswith("torch") for name in imported):
        return None
    text = f"{document.runnable(document.text)}\n{probe.ENTRY} = lambda: ({expression})\n"
    extended = Document(document.path, document.name, text.encode(getattr(document, "encoding", "utf-8")))
    documents = [extended if each is document else each for each in source.project.documents]
    again = map_along(conversion.way, PythonSource(replace(source.project, documents=documents)), conversion.options)
    if len(again.gaps) > len(conversion.gaps):
        again.require_complete()
    assert isinstance(again.target, PaddleCode)
    return again.target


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
        pairs["loss curve"] = Pair(
            np.array(theirs.losses, "float32"),
            absent if ours.error else np.array(ours.losses, "float32"),
        )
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
