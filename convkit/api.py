"""The four steps: load, map, inspect, verify."""

from __future__ import annotations

import difflib
import os
from collections.abc import Iterable
from numbers import Integral
from typing import Any

from convkit import plugins
from convkit.comparison.difference import Tolerance
from convkit.comparison.parity import Parity
from convkit.mapping.conversion import Conversion
from convkit.mapping.inspection import Inspection
from convkit.mapping.route import Route
from convkit.mapping.rules import Rule, RuleSet
from convkit.mapping.source import Request, Source
from convkit.system.errors import ConvkitError, MismatchError
from convkit.system.files import PathLike, as_path


def load(
    what: Any,
    inputs: Any = None,
    *,
    other_inputs: Iterable[Any] = (),
    dynamic_shapes: Any = None,
    task: str | None = None,
    trust: bool = False,
) -> Source:
    """Read a model: a module with example `inputs`, a path, a Hugging Face id, or `"demo"`.

    `inputs` is a tensor, a tuple or a dict. Axes on which `other_inputs` differ from it become
    dynamic, as do those named in `dynamic_shapes`. `task` picks a Hugging Face head. `trust`
    allows a file to run code as it loads.
    """
    if isinstance(what, Source):
        if inputs is not None or other_inputs or dynamic_shapes is not None or task:
            raise ConvkitError(f"{what.name} is loaded already; pass inputs and options when you load it.")
        return what
    path = as_path(what) if isinstance(what, (str, os.PathLike)) else None
    if isinstance(what, str) and not what.strip():
        raise ConvkitError('Name a model: a path, a Hugging Face id, or "demo".')
    others = (other_inputs,) if hasattr(other_inputs, "shape") or hasattr(other_inputs, "keys") else tuple(other_inputs)
    request = Request(what, inputs, others, dynamic_shapes, task, trust, path)
    source = plugins.loader(request).load(request)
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

    `rules` take the place of built-in ones for this call. `options` belong to the route.
    """
    _expect(source, Source, "map", "ck.load(model)")
    overrides = RuleSet.of(rules)
    *before, route = plugins.path(source.format, to)
    for step in before:
        first = step.map(source, _opset(step, source, opset), overrides)
        if first.gaps:
            return first
        source, opset = route.continue_from(first), None
    conversion = route.map(source, _opset(route, source, opset), overrides, **options)
    if not before:
        conversion.notes.extend(_idle_rules(conversion))
    return conversion


def inspect(conversion: Conversion) -> Inspection:
    """A conversion's gaps, its ops with their rules, and the lowest opset that would do."""
    _expect(conversion, Conversion, "inspect", "ck.map(source)")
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
    Tolerances follow the dtype unless given. `options` belong to the route.
    """
    _expect(conversion, Conversion, "verify", "ck.map(source)")
    return conversion.route.verify(conversion, inputs, Tolerance(rtol, atol), layers, **options)


def convert(
    what: Any,
    out: PathLike,
    inputs: Any = None,
    *,
    to: str | None = None,
    opset: int | None = None,
    rules: Rule | Iterable[Rule] = (),
    other_inputs: Iterable[Any] = (),
    dynamic_shapes: Any = None,
    task: str | None = None,
    trust: bool = False,
    rtol: float | None = None,
    atol: float | None = None,
    layers: bool = True,
    **options: Any,
) -> Parity:
    """Load, map, verify and save. On a gap or a mismatch it raises, and writes nothing.

    `options` go to `verify`, such as `entry` for source code.
    """
    to = to or plugins.target_for(as_path(out))
    source = load(what, inputs, other_inputs=other_inputs, dynamic_shapes=dynamic_shapes, task=task, trust=trust)
    conversion = map(source, to, opset=opset, rules=rules)
    parity = verify(conversion, rtol=rtol, atol=atol, layers=layers, **options)
    if not parity.ok:
        raise MismatchError(repr(parity), parity)
    conversion.save(out)
    return parity


def _expect(value: Any, kind: type, step: str, maker: str) -> None:
    if not isinstance(value, kind):
        raise ConvkitError(f"{step} takes the result of {maker}, not a {type(value).__name__}.")


def _opset(route: Route, source: Source, opset: int | None) -> int | None:
    if opset is None:
        return (source.default_opset or route.default_opset) if route.opsets else None
    if not route.opsets:
        raise ConvkitError(f"The target {route.target_format} has no opsets, so opset={opset!r} means nothing.")
    if not isinstance(opset, Integral) or opset not in route.opsets:
        limits = f"{route.opsets[0]} to {route.opsets[-1]}"
        raise ConvkitError(
            f"Cannot map {source.name} at opset {opset!r}: the opset must be a whole number from {limits}."
        )
    return int(opset)


def _idle_rules(conversion: Conversion) -> list[str]:
    """A note for each of the user's rules whose op looks like a misspelling of one in the model."""
    ops = {op for node in conversion.source.graph.walk() for op in (node.op, *node.aliases)}
    known = ops | {op.rpartition(".")[0] for op in ops}
    notes = []
    for op in conversion.overrides.ops:
        if op not in known and op not in conversion.route.rules():
            if near := difflib.get_close_matches(op, ops, 1, cutoff=0.8):
                notes.append(f"The rule for {op} matches no op in the model. Did you mean {near[0]}?")
    return notes
