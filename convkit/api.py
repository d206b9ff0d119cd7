"""The four steps, load, map, inspect and verify, and what is made of them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import fields, replace
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, overload

from convkit import plugins
from convkit.comparison import sides, verification
from convkit.comparison.by_outputs import Compared, Opaque
from convkit.comparison.foreign import Candidate, Foreign
from convkit.comparison.options import VerifyOptions
from convkit.comparison.parity import MismatchError, Parity
from convkit.mapping.conversion import Conversion, Correspondence, map_along
from convkit.mapping.inspection import Inspection
from convkit.mapping.options import MapOptions
from convkit.mapping.overview import Overview
from convkit.mapping.rules import Rule
from convkit.mapping.source import GraphSource, Request, Source, check_layout
from convkit.mapping.target import GraphTarget
from convkit.runtimes.runtime import RunOptions
from convkit.system.errors import ConvkitError, explained
from convkit.system.files import PathLike, as_path

if TYPE_CHECKING:
    from convkit.formats.onnx.shrinking import Shrunk

_LOADS_ALONE = (str, os.PathLike, Conversion)


def load(
    what: Any,
    inputs: Any = None,
    *,
    other_inputs: Iterable[Any] = (),
    dynamic_shapes: Any = None,
    task: str | None = None,
    trust: bool = False,
    assume: bool = False,
    state: bool | None = None,
    revision: str | None = None,
    subfolder: str | None = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    layout: str | None = None,
) -> Source:
    """Read a model: a module with example `inputs`, a path, a Hugging Face id, `"demo"`, or a conversion to ONNX.

    `inputs` is a tensor, a tuple or a dict. Axes on which `other_inputs` differ from it become
    dynamic, as do those named in `dynamic_shapes`. `task` picks a Hugging Face head. `trust`
    allows a file to run code as it loads. With `assume`, a branch on a value that cannot be converted
    keeps the example's path, and the file checks that it is taken. With `state=True`, what a call
    leaves for the next becomes inputs and outputs; with `state=False`, every call is like the first.
    `revision` and `subfolder` say where a Hugging Face model's files are. `input_names` and `output_names`
    rename the first inputs and outputs. `layout` names the client that it is for, which wants a KV cache.
    """
    check_layout(layout)
    if isinstance(what, Source):
        given = (inputs, dynamic_shapes, state, revision, subfolder, input_names, output_names)
        if other_inputs or task or assume or any(each is not None for each in given):
            raise ConvkitError(f"{what.name} is loaded already; pass inputs and options when you load it.")
        return what
    if isinstance(what, Conversion):
        from convkit.formats.onnx.foreign import as_source
        from convkit.formats.onnx.renamed import as_requested

        request = Request(what, inputs, (), dynamic_shapes, task, False, None, assume, state, revision, subfolder)
        request.refuse(what.title, "dynamic_shapes", "task", "assume", "state", "revision", "subfolder")
        if other_inputs:
            raise ConvkitError(f"{what.title} is converted already, and takes only inputs and names.")
        request = replace(request, input_names=input_names, output_names=output_names)
        with explained(f"load {what.title}"):
            converted = as_requested(as_source(what), request)
        converted.request = request
        return converted
    path = as_path(what) if isinstance(what, (str, os.PathLike)) else None
    if isinstance(what, str) and not what.strip():
        raise ConvkitError('Name a model: a path, a Hugging Face id, or "demo".')
    others = (other_inputs,) if hasattr(other_inputs, "shape") or hasattr(other_inputs, "keys") else tuple(other_inputs)
    request = Request(what, inputs, others, dynamic_shapes, task, trust, path, assume, state, revision, subfolder)
    request = replace(request, input_names=input_names, output_names=output_names, layout=layout)
    with explained(f"load {what if path else type(what).__name__}"):
        source = plugins.loader(request).load(request)
        if isinstance(source, Request):
            source = load(**{each.name: getattr(source, each.name) for each in fields(source) if each.name != "path"})
            source.name = source.name if path and path.is_dir() else str(what)
    if (input_names or output_names) and source.format not in ("torch", "onnx"):
        raise ConvkitError(f"input_names and output_names apply to torch and ONNX models, and {source.name} is none.")
    source.request = request
    if path is not None and os.path.isfile(path):
        source.files.append(path.resolve())
    return source


def map(
    source: Source,
    to: str | None = None,
    *,
    opset: int | None = None,
    rules: Rule | ModuleType | Iterable[Rule | ModuleType] = (),
    **options: Any,
) -> Conversion:
    """Map every op that can be mapped, and record the others as gaps. It never captures again.

    `rules` take the place of built-in ones for this call. `options` are the other fields of `MapOptions`,
    such as `style="native"` for source code.
    """
    _expect(source, Source, "map", "ck.load(model)")
    asked = MapOptions.of("map", to=to, opset=opset, rules=rules, **options)
    with explained(f"map {source.name}"):
        return map_along(plugins.way(source.format, to or source.default_target), source, asked)


@overload
def inspect(conversion: Correspondence) -> Inspection: ...
@overload
def inspect(conversion: Source | PathLike) -> Overview: ...
def inspect(conversion: Correspondence | Source | PathLike) -> Inspection | Overview:
    """A conversion's gaps, ops and lowest opset; or a source's inputs, outputs, opset, size, ops and weights."""
    if isinstance(conversion, (Source, str, os.PathLike)) or hasattr(conversion, "opset_import"):
        return Overview(load(conversion))
    _expect(conversion, Correspondence, "inspect", "ck.load(model) or ck.map(source)")
    return Inspection(conversion)


def verify(
    conversion: Conversion,
    inputs: Any = None,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    layers: bool = True,
    **options: Any,
) -> Parity:
    """Run the source and the converted model, and compare their outputs and every layer.

    Without `inputs` it uses the examples, a second size on every dynamic axis and a padded mask.
    Tolerances follow each tensor unless given. `options` are the other fields of `VerifyOptions`.
    """
    _expect(conversion, Conversion, "verify", "ck.map(source)")
    asked = VerifyOptions.of("verify", inputs=inputs, rtol=rtol, atol=atol, layers=layers, **options)
    route, target = conversion.route, conversion.target
    with explained(f"verify {conversion.source.name}"):
        if isinstance(route, verification.VerifyingRoute):
            return route.verify(conversion, asked)
        assert isinstance(target, GraphTarget)
        runtime = target.runtime if asked.runtime is None else plugins.runtime(asked.runtime, target.format)
        return verification.verify(conversion, asked, runtime)


def compare(
    reference: Any,
    candidate: Any,
    inputs: Any = None,
    *,
    runtime: str | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    layers: bool = True,
    **options: Any,
) -> Parity:
    """The parity of any two of a source, a conversion and a model file. `runtime` runs the candidate.

    Culprits are the reference's layers. Without `inputs`, the cases are made to suit both sides. With `strict`, an
    axis that is fixed on one side only fails.
    """
    asked = VerifyOptions.of("compare", inputs=inputs, runtime=runtime, rtol=rtol, atol=atol, layers=layers, **options)
    if isinstance(candidate, Conversion) and candidate.source is reference:
        return verify(candidate, **replace(asked, strict=False).keywords())  # it has the source's own axes
    with explained("compare these models"):
        second = _candidate(candidate, inputs)
        first = as_reference(reference, inputs, second)
        first.require_unchanged()
        second.require_unchanged()
        if runtime is not None and isinstance(second, sides.Running):
            raise ConvkitError(f"{second.name} runs in {second.format}, so runtime={runtime!r} means nothing.")
        chosen = second.runtime if runtime is None else plugins.runtime(runtime, second.format)
        return sides.compare(first, second, asked, chosen)


def audit(
    source: Source,
    path: PathLike,
    inputs: Any = None,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    layers: bool = True,
    **options: Any,
) -> Parity:
    """`compare` for any exporter's file: it names the source layers that the file gets wrong.

    A layer whose value cannot be found in the file, because it was fused away, is not compared.
    """
    _expect(source, Source, "audit", "ck.load(model)")
    return compare(source, as_path(path), inputs, rtol=rtol, atol=atol, layers=layers, **options)


def as_reference(what: Any, inputs: Any = None, other: Candidate | None = None) -> GraphSource:
    """A file has no example of its own, so it takes that of the other side if it can."""
    if is_opaque(what):
        return Opaque(_candidate(what, inputs))
    source = what if isinstance(what, Source) else load(what, None if isinstance(what, _LOADS_ALONE) else inputs)
    if not isinstance(source, GraphSource):
        raise ConvkitError(f"{source.name} is no model that can be run, so it cannot be compared.")
    if source.parts:
        raise ConvkitError(f"{source.name} has several parts. Load it without -with-past, or verify its conversion.")
    if other is not None and inputs is None and source.format == "onnx" and isinstance(what, (str, os.PathLike)):
        sides.borrow_example(source, other)
    return source


def is_opaque(what: Any) -> bool:
    """Whether a model can be compared, but not loaded."""
    if isinstance(what, Conversion):
        return isinstance(what.target, GraphTarget) and what.target.format != "onnx"
    return isinstance(what, (str, os.PathLike)) and as_path(what).suffix.lower() == ".mnn"


def _candidate(what: Any, inputs: Any) -> Candidate:
    from convkit.formats.mnn.foreign import MnnFile
    from convkit.formats.onnx.foreign import InMemory, OnnxFile
    from convkit.formats.onnx.source import OnnxSource

    if is_opaque(what):
        return sides.Converted(what) if isinstance(what, Conversion) else MnnFile(as_path(what))
    if isinstance(what, (str, os.PathLike)) and _may_be_onnx(path := as_path(what)):
        return OnnxFile(path)
    source = as_reference(what, inputs)
    if isinstance(source, OnnxSource):
        return InMemory(source, what)
    return (sides.Resuming if source.resumes else sides.Running)(source, what)


def _may_be_onnx(path: Path) -> bool:
    """So is a file that no route knows by its name."""
    claimed = (route.claims(Request(path, path=path)) for route in plugins.routes())
    return path.suffix.lower() == ".onnx" or (os.path.isfile(path) and not any(claimed))


def extract(source: Any, *, inputs: Any = None, outputs: Any = None, module: str | None = None) -> Source:
    """The part of a model between some of its values, or one submodule. Its examples are what reaches it in the whole.

    Values are given by their own names, or by those of their layers. Either end defaults to the model's own.
    """
    from convkit.formats import excerpt
    from convkit.formats.onnx.source import OnnxSource

    if (module is None) == (inputs is None and outputs is None):
        raise ConvkitError("extract takes either module=, or inputs= and outputs=.")
    if not isinstance(whole := load(source), GraphSource):
        raise ConvkitError(f"{whole.name} is no model that can be run, so it cannot be cut.")
    with explained(f"cut {whole.name}"):
        whole.require_unchanged()
        graph = excerpt.between(whole, inputs, outputs) if module is None else excerpt.of_module(whole, module)
        name = f"{module or 'part'} of {whole.name}"
        if isinstance(whole, OnnxSource):
            return whole.excerpt(name, graph, excerpt.real_cases(whole, graph.inputs))
        return excerpt.Excerpt(name, whole, graph)


def shrink(parity: Parity) -> Shrunk:
    """The fewest nodes of an ONNX model on which its runtime still fails, for a fault that no single layer shows."""
    from convkit.formats.onnx import shrinking

    _expect(parity, Parity, "shrink", "ck.verify or ck.compare")
    sides_of, failing = parity.conversion, [check.case for x in parity.outputs for check in x.checks if check.failed]
    if sides_of.opset is None or sides_of.source.parts:
        raise ConvkitError(f"shrink works on one ONNX model, and {parity.title} has none on its second side.")
    if not failing:
        raise ConvkitError("Every output matches, so there is nothing to shrink.")
    runtime, options = plugins.runtime(parity.runtime, "onnx"), RunOptions(providers=parity.options.providers)
    with explained(f"shrink {parity.title}"):
        sides_of.source.require_unchanged()
        feeds, inputs = parity.replay.feeds(failing[0]), sides_of.source.graph.inputs
        if isinstance(sides_of, Compared):
            given = Foreign(sides_of.file, sides_of.source.graph, runtime, options).given(feeds)
        else:
            given = {theirs: feeds[ours.name] for ours, theirs in zip(inputs, sides_of.graph.inputs, strict=True)}
        feeds = {value.name: data for value, data in given.items()}
        return shrinking.shrink(sides_of.graph, sides_of.opset, feeds, runtime, options, parity.tolerance)


def convert(what: Any, out: PathLike, inputs: Any = None, **options: Any) -> Parity:
    """Load, map, verify and save. On a gap or a mismatch it raises, and writes nothing.

    It takes the keywords of all three steps, and gives each to its own. For a model file from Python code,
    `entry` builds the module, and `weights` names its checkpoint.
    """
    loading = [field.name for field in fields(Request) if field.name not in ("what", "inputs", "path")]
    steps = (loading, MapOptions.names(), VerifyOptions.names())
    if unknown := [name for name in options if not any(name in names for names in steps)]:
        raise ConvkitError(f"convert takes no option {', '.join(unknown)}. It takes those of load, map and verify.")
    to_load, to_map, to_verify = ({name: options[name] for name in names if name in options} for names in steps)
    to_map["to"] = to_map.get("to") or plugins.target_for(as_path(out))
    with ExitStack() as held:
        if to_verify.get("entry") and to_map["to"] not in (None, "paddle"):
            entry, weights = to_verify.pop("entry"), to_verify.pop("weights", None)
            source = held.enter_context(from_code(what, entry, weights, inputs, **to_load))
        else:
            source = load(what, inputs, **to_load)
        conversion = map(source, **to_map)
        parity = verify(conversion, **to_verify)
    if not parity.ok:
        raise MismatchError(repr(parity), parity)
    conversion.save(out, layout=options.get("layout"))
    return parity


@contextmanager
def from_code(code: PathLike, entry: str, weights: PathLike | None, inputs: Any, **options: Any) -> Iterator[Source]:
    """The module that `entry` builds, as a source. Its code can import its own project until the block ends."""
    from convkit.formats.torch.entry import built

    path, checkpoint = as_path(code), None if weights is None else as_path(weights)
    with built(path, entry, checkpoint, trust=bool(options.get("trust"))) as model:
        source = load(model, inputs, **options)
        source.files += [file.resolve() for file in (path, checkpoint) if file and file.is_file()]
        if checkpoint is None and next(model.parameters(), None) is not None:
            source.warn(f"No weights were given, so {source.name} has those that {entry} leaves it with.")
        yield source


def _expect(value: Any, kind: type, step: str, maker: str) -> None:
    if not isinstance(value, kind):
        raise ConvkitError(f"{step} takes the result of {maker}, not a {type(value).__name__}.")
