"""Run the torch code and its translation on the same weights, and compare them module by module."""

from __future__ import annotations

import ast
import importlib.util
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from convkit.comparison.difference import Difference, Tolerance, measure
from convkit.comparison.parity import Parity, Replay, Run, Subject
from convkit.formats.python.documents import Document
from convkit.ir.origin import Origin
from convkit.mapping.conversion import Conversion
from convkit.system.errors import ConvkitError, RunError, install_advice
from convkit.system.files import PathLike, as_path, check_model_file
from convkit.system.progress import stage
from convkit.translate import probe
from convkit.translate.names import Names
from convkit.translate.probe import Job, Record
from convkit.translate.source import PythonSource
from convkit.translate.target import PaddleCode
from convkit.translate.workspace import Workspace, module_name, runnable_name

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CASE = "given inputs"
DEFAULT_STEPS = 5
Pairs = dict[str, tuple[Any, Any]]
_T = TypeVar("_T")


@dataclass(frozen=True, eq=False, repr=False)
class CodeParity(Parity):
    """A parity that also holds the loss at each optimizer step, by framework, if steps were taken."""

    losses: dict[str, list[float]] = field(default_factory=dict)
    is_random: bool = False
    """The torch model gave other numbers on its second call."""
    options: dict[str, Any] = field(default_factory=dict)
    """The arguments with which `verify` would run the same check again."""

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


def verify(
    conversion: Conversion,
    inputs: Any,
    tolerance: Tolerance,
    layers: bool,
    *,
    entry: str | None = None,
    gradients: bool = False,
    steps: int = 0,
    weights: PathLike | None = None,
    timeout: float | None = None,
    partial: bool = False,
    **unknown: Any,
) -> CodeParity:
    """Naming an `entry` runs the user's code: its file is imported, and the expression is evaluated there."""
    source = conversion.source
    assert isinstance(source, PythonSource)
    if unknown:
        known = "entry, gradients, steps, weights, timeout and partial"
        raise ConvkitError(f"Verifying source code takes no option {', '.join(unknown)}; it takes {known}.")
    if source.obstacle:
        raise ConvkitError(f"{source.obstacle}.")
    if not isinstance(steps, int) or steps < 0:
        raise ConvkitError(f"steps must be a whole number of 0 or more, not {steps!r}.")
    if not partial or not (entry or source.entry):
        conversion.require_complete()
    document, expression = _entry(source, entry or source.entry)
    if importlib.util.find_spec("paddle") is None:
        raise ConvkitError(install_advice("paddle", "paddle"))
    count = DEFAULT_STEPS if steps is True else steps
    job = replace(_job(source, expression, inputs, weights), layers=layers, gradients=bool(gradients), steps=count)
    options = {"inputs": inputs, "entry": entry or source.entry, "weights": weights, "timeout": timeout}
    options |= {"gradients": gradients, "steps": steps, "partial": partial}

    def run() -> tuple[Record, Record]:
        return _run_both(conversion, document, job, timeout)

    theirs, ours = run()
    if not theirs.outputs:
        raise ConvkitError(f"{expression} in {document.name} returns no tensor, so there is nothing to compare.")
    accumulated, isolated = (
        {name: _measured(pairs) for name, pairs in _layer_pairs(theirs, ours, alone).items()} for alone in (False, True)
    )
    if ours.failed_in in theirs.calls:
        isolated[ours.failed_in] = {"output": Difference("error", ours.error, math.inf)}
    by_name = {runnable_name(each): each for each in source.project.documents}
    subjects = [Subject(name, call.op, _origin(by_name, name, *call.place)) for name, call in theirs.calls.items()]
    notes = [*source.notes, *conversion.notes]
    if conversion.gaps:
        files = ", ".join(dict.fromkeys(m.node.native.file for m in conversion.mappings if m.gaps))
        notes.append(f"The model ran none of the gaps that remain in {files}. They still keep it from being saved.")
    if theirs.is_random:
        notes.append("The torch model gives other numbers on each call, so no translation of it can match.")
    runs = [Run(CASE, _measured(_output_pairs(theirs, ours)), accumulated, isolated)]
    losses = {"torch": theirs.losses, "Paddle": ours.losses} if count else {}
    replay = _Replay(run, _paired(theirs.outputs, ours.outputs) if not ours.error else {})
    return CodeParity(
        conversion.title,
        runs,
        subjects,
        tolerance,
        replay,
        conversion,
        "Paddle",
        notes,
        losses,
        theirs.is_random,
        options,
    )


def _job(source: PythonSource, expression: str, inputs: Any, weights: PathLike | None) -> Job:
    if weights is not None:
        check_model_file(weights := as_path(weights).resolve())
    args, kwargs = _arguments(source, source.inputs if inputs is None else inputs)
    return Job([], "", expression, args, kwargs, False, False, 0, str(weights) if weights else None)


def run_in_torch(source: PythonSource, changed: dict[str, str], function: Callable[[Job], _T], **how: Any) -> _T:
    """What `function` gives in the child, for the entry in `how`, with some files' text changed."""
    document, expression = _entry(source, how.get("entry") or source.entry)
    job = _job(source, expression, how.get("inputs"), how.get("weights"))
    workspace = Workspace(source.project, document)
    return workspace.call("torch code", function, job, texts=changed, timeout=how.get("timeout"))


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
    again = conversion.route.map(PythonSource(replace(source.project, documents=documents)), None, conversion.overrides)
    if len(again.gaps) > len(conversion.gaps):
        again.require_complete()
    assert isinstance(again.target, PaddleCode)
    return again.target


def _origin(documents: dict[str, Document], module: str, file: str, line: int) -> Origin:
    origin = documents[file].origin(line) if file in documents else Origin()
    return replace(origin, module=" ".join(filter(None, (origin.module, module.partition("#")[0]))))


def _paired(theirs: dict[str, Any], ours: dict[str, Any], prefix: str = "", absent: Any = None) -> Pairs:
    return {prefix + name: (value, ours.get(name, absent)) for name, value in theirs.items()}


def _output_pairs(theirs: Record, ours: Record) -> Pairs:
    absent = RunError(ours.error or "the Paddle code does not give this value")
    pairs = _paired(theirs.outputs, ours.outputs, absent=absent)
    pairs |= {name: (np.zeros(0), value) for name, value in ours.outputs.items() if name not in pairs}
    # Paddle may report no gradient where torch reports zeros.
    zeros = {} if ours.error else {name: np.zeros_like(value) for name, value in theirs.gradients.items()}
    pairs |= _paired(theirs.gradients, zeros | ours.gradients, "gradient of ", absent)
    if theirs.losses:
        pairs["loss curve"] = (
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


def _measured(pairs: Pairs) -> dict[str, Difference]:
    return {name: measure(*pair) for name, pair in pairs.items()}


class _Replay(Replay):
    """The model's outputs are kept. Gradients and layers are too large for that, and are computed again."""

    def __init__(self, run: Callable[[], tuple[Record, Record]], outputs: Pairs) -> None:
        self.run, self.outputs = run, {name: pair for name, pair in outputs.items() if pair[1] is not None}

    def output(self, name: str, case: str) -> tuple[Any, Any]:
        if name in self.outputs:
            return self.outputs[name]
        return _values(_output_pairs(*self.run()).get(name))

    def layer(self, name: str, value: str, case: str, isolated: bool) -> tuple[Any, Any]:
        return _values(_layer_pairs(*self.run(), isolated).get(name, {}).get(value))


def _values(pair: tuple[Any, Any] | None) -> tuple[Any, Any]:
    if pair is None or isinstance(pair[1], Exception):
        raise pair[1] if pair else RunError("The Paddle code fails before it gives this value.")
    return pair
