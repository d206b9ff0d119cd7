"""The four steps: load, map, inspect, verify."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import fields, replace
from typing import Any

from convkit import plugins
from convkit.comparison import verification
from convkit.comparison.by_value import ByValue
from convkit.comparison.options import VerifyOptions
from convkit.comparison.parity import MismatchError, Parity
from convkit.mapping.conversion import Conversion, Correspondence, map_along
from convkit.mapping.inspection import Inspection
from convkit.mapping.options import MapOptions
from convkit.mapping.rules import Rule
from convkit.mapping.source import GraphSource, Request, Source, check_layout
from convkit.mapping.target import GraphTarget
from convkit.system.errors import ConvkitError, explained
from convkit.system.files import PathLike, as_path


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
    """Read a model: a module with example `inputs`, a path, a Hugging Face id, or `"demo"`.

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
    path = as_path(what) if isinstance(what, (str, os.PathLike)) else None
    if isinstance(what, str) and not what.strip():
        raise ConvkitError('Name a model: a path, a Hugging Face id, or "demo".')
    others = (other_inputs,) if hasattr(other_inputs, "shape") or hasattr(other_inputs, "keys") else tuple(other_inputs)
    request = Request(what, inputs, others, dynamic_shapes, task, trust, path, assume, state, revision, subfolder)
    request = replace(request, input_names=input_names, output_names=output_names, layout=layout)
    with explained(f"load {what if path else type(what).__name__}"):
        source = plugins.loader(request).load(request)
    if (input_names or output_names) and source.format != "torch":
        raise ConvkitError(f"input_names and output_names apply to torch models, and {source.name} is none.")
    source.request = request
    if path is not None and os.path.isfile(path):
        source.files.append(path.resolve())
    return source


def map(
    source: Source,
    to: str | None = None,
    *,
    opset: int | None = None,
    rules: Rule | Iterable[Rule] = (),
    **options: Any,
) -> Conversion:
    """Map every op that can be mapped, and record the others as gaps. It never captures again.

    `rules` take the place of built-in ones for this call. `options` are the other fields of `MapOptions`.
    """
    _expect(source, Source, "map", "ck.load(model)")
    asked = MapOptions.of("map", to=to, opset=opset, rules=rules, **options)
    with explained(f"map {source.name}"):
        return map_along(plugins.way(source.format, to or source.default_target), source, asked)


def inspect(conversion: Correspondence) -> Inspection:
    """A conversion's gaps, its ops with their rules, and the lowest opset that would do."""
    _expect(conversion, Correspondence, "inspect", "ck.map(source)")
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
    """Compare any exporter's ONNX file with `source`, and name the source layers that it gets wrong.

    A layer whose value cannot be found in the file, because it was fused away, is not compared.
    """
    from convkit.formats.onnx.foreign import OnnxFile

    _expect(source, Source, "audit", "ck.load(model)")
    if not isinstance(source, GraphSource):
        raise ConvkitError(f"audit compares a model with a file, and {source.name} is no model that can be run.")
    asked = VerifyOptions.of("audit", inputs=inputs, rtol=rtol, atol=atol, layers=layers, **options)
    source.require_unchanged()
    with explained(f"audit {path}"):
        runtime = plugins.runtime(asked.runtime or "onnxruntime", "onnx")
        return verification.compare(ByValue(source, OnnxFile(as_path(path)), asked, runtime), asked, Parity)


def convert(what: Any, out: PathLike, inputs: Any = None, **options: Any) -> Parity:
    """Load, map, verify and save. On a gap or a mismatch it raises, and writes nothing.

    It takes the keywords of all three steps, and gives each to its own.
    """
    loading = [field.name for field in fields(Request) if field.name not in ("what", "inputs", "path")]
    steps = (loading, MapOptions.names(), VerifyOptions.names())
    if unknown := [name for name in options if not any(name in names for names in steps)]:
        raise ConvkitError(f"convert takes no option {', '.join(unknown)}. It takes those of load, map and verify.")
    to_load, to_map, to_verify = ({name: options[name] for name in names if name in options} for names in steps)
    to_map["to"] = to_map.get("to") or plugins.target_for(as_path(out))
    conversion = map(load(what, inputs, **to_load), **to_map)
    parity = verify(conversion, **to_verify)
    if not parity.ok:
        raise MismatchError(repr(parity), parity)
    conversion.save(out, layout=options.get("layout"))
    return parity


def _expect(value: Any, kind: type, step: str, maker: str) -> None:
    if not isinstance(value, kind):
        raise ConvkitError(f"{step} takes the result of {maker}, not a {type(value).__name__}.")
