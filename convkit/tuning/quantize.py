"""`ck.quantize`: a conversion with int8, int4 or float16 weights."""

from __future__ import annotations

import difflib
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import partial
from numbers import Real
from typing import Any

from convkit import api
from convkit.formats.onnx.draws import has_draws
from convkit.formats.onnx.profiles import objections
from convkit.formats.onnx.target import OnnxTarget
from convkit.ir.graph import Graph, Node, Tensors
from convkit.mapping.conversion import Conversion
from convkit.mapping.loss import Loss
from convkit.mapping.options import Options
from convkit.mapping.source import Case, GraphSource, Source
from convkit.system.errors import Cancelled, ConvkitError, explained, first_line
from convkit.tuning.quantization import examples
from convkit.tuning.quantization.fp16 import Fp16
from convkit.tuning.quantization.integers import STATIC, Integers
from convkit.tuning.quantization.mixing import Mixer, Plan
from convkit.tuning.quantization.search import Search, Switchboard, search
from convkit.tuning.text import short
from convkit.tuning.tuned import Tuned, onnx_target, weight_bytes

_MODES = {"int8": "int8", "int4": "int4", "fp16": "fp16", "float16": "fp16"}
_CHECKED = 4  # calibration examples that `verify` uses, where the source's own are random


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Quantized(Tuned):
    """What `quantize` returns. Its inputs and outputs keep their types."""

    schemes: dict[str, str]
    """How each layer that was changed computes, by its name."""
    excluded: tuple[str, ...]
    search: Search | None = None
    """What was measured, if `min_agreement` was asked for."""

    @property
    def quantized(self) -> tuple[str, ...]:
        """The names of the layers that were changed."""
        return tuple(self.schemes)

    @property
    def summary(self) -> str:
        """How many layers changed, and what that did to the size."""
        before, after = (weight_bytes(each.target.graph) / 1e6 for each in (self.base, self))
        counts = Counter(self.schemes.values()).most_common()
        mix = f" ({', '.join(f'{count} {scheme}' for scheme, count in counts)})" if len(counts) > 1 else ""
        excluded = f", {len(self.excluded)} excluded" if self.excluded else ""
        held_out = f"; on held-out examples, {self.search.held_out}" if self.search else ""
        sizes = f"weights {short(before)} → {short(after)} MB"
        return f"{len(self.schemes)} layers quantized{mix}{excluded}; {sizes}{held_out}"


@dataclass(frozen=True, eq=False)
class QuantizeOptions(Options):
    """The keywords of `quantize`."""

    mode: str
    exclude: Any = ()
    calibration: Any = None
    min_agreement: float | None = None
    prefer: str = "size"
    per_channel: bool = True
    reduce_range: bool | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.mode, str) or self.mode.lower() not in _MODES:
            raise ConvkitError(f'quantize knows the modes "int8", "int4" and "fp16", not {self.mode!r}.')
        object.__setattr__(self, "mode", _MODES[self.mode.lower()])
        if (given := self.calibration) is not None:
            is_one = isinstance(given, (str, bytes, Mapping)) or hasattr(given, "shape") or hasattr(given, "keys")
            if is_one or not isinstance(given, Iterable):
                raise ConvkitError("calibration is a list of examples, each in a form that inputs takes.")
            object.__setattr__(self, "calibration", given if isinstance(given, list) else list(given))
            if not self.calibration:
                raise ConvkitError("calibration is empty. Give it examples, or leave it out.")
        if (least := self.min_agreement) is not None:
            if isinstance(least, bool) or not isinstance(least, Real) or not 0 < float(least) <= 1:
                raise ConvkitError(f"min_agreement must be above 0 and at most 1, such as 0.99; not {least!r}.")
            object.__setattr__(self, "min_agreement", float(least))
        if self.prefer not in ("size", "speed"):
            raise ConvkitError(f'prefer is "size" or "speed", not {self.prefer!r}.')
        if self.prefer != "size" and least is None:
            raise ConvkitError("prefer steers the search, so it needs min_agreement.")


def quantize(
    conversion: Any = None,
    mode: str = "int8",
    exclude: Any = (),
    *,
    calibration: Iterable[Any] | None = None,
    min_agreement: float | None = None,
    prefer: str = "size",
    per_channel: bool = True,
    reduce_range: bool | None = None,
    model: Any = None,
) -> Quantized:
    """A smaller model, in `"int8"`, `"int4"` or `"fp16"`, from a conversion, a source or an ONNX file.

    The first argument may also be called `model`. One that is quantized already starts again from its base.
    `exclude` keeps layers in float32: layers from a parity, and names or glob patterns of layers, modules and ops.

    `calibration` is a list of examples, each in a form that `inputs` takes; it makes convolutions static.
    `min_agreement` searches for the mix that reaches it at the least cost in what you `prefer`, `"size"` or `"speed"`.

    `per_channel=False` gives each 8-bit weight one scale. The 16-bit sums of x86 without VNNI saturate, which the
    default range avoids; `reduce_range=True` uses 7 bits, and `False` all 8.
    """
    if conversion is not None and model is not None:
        raise ConvkitError("quantize takes one model, as its first argument or as model=.")
    asked = QuantizeOptions(mode, exclude, calibration, min_agreement, prefer, per_channel, reduce_range)
    base = _base(model if conversion is None else conversion, asked)
    target = onnx_target(base, "quantize")
    with explained(f"quantize {base.source.name}"):
        return _quantized(base, target, asked)


def _base(model: Any, asked: QuantizeOptions) -> Conversion:
    if isinstance(model, (str, os.PathLike)) or type(model).__name__ == "ModelProto":
        model = api.load(model, asked.calibration[0] if asked.calibration else None)
    if isinstance(model, Source):
        return api.map(model, "onnx")
    if not isinstance(model, Conversion):
        raise ConvkitError(f"quantize takes the result of ck.map or ck.load, or a file; not a {type(model).__name__}.")
    return model.base if isinstance(model, Quantized) else model


def _quantized(base: Conversion, target: OnnxTarget, asked: QuantizeOptions) -> Quantized:
    source, excluded, notes = base.source, _excluded(base, asked.exclude), list(base.notes)
    assert isinstance(source, GraphSource)
    given = examples.given(source, asked.calibration or ())
    halves = examples.halves(source, given) if asked.min_agreement else None
    if halves and not given:
        notes.append("With no calibration, min_agreement was judged on the model's own few examples.")
    fitted = halves[0] if halves else given
    try:
        # No agreement on a CPU shows an overflow, so float16 looks at the held-out examples too.
        seen = fitted if fitted and asked.mode != "fp16" else [*given, *examples.own(source)]
        mixer = _mixer(target, asked, excluded, seen)
    except Cancelled:
        raise
    except ConvkitError as error:  # as for a file with an op that only the user's own runtime has
        if fitted:
            raise
        notes.append(f"The model was not run, so outliers and overflows were not looked for: {first_line(error)}")
        mixer = _mixer(target, asked, excluded, [])
    build = partial(_target, target, mixer, asked, fitted)
    plan, found = mixer.plan, None
    if halves and asked.min_agreement:
        plan, found = search(mixer, lambda plan: build(plan)[0], target, halves, asked.min_agreement, asked.prefer)
    result, schemes = build(plan)
    if STATIC in schemes.values() and not any(map(examples.varies, fitted)) and not examples.has_real_ones(source):
        raise ConvkitError(
            "Each calibration example holds one value throughout, so it gives no ranges. Use real inputs."
        )
    if base.options.profile is not None:
        _require_profile(base, result, asked.mode)
    if not schemes:
        notes.append(f"No layer was quantized: none that is left can be held in {asked.mode}.")
    tuned = base if isinstance(base, Tuned) else None
    absorbed = {name: mixer.absorbed.get(layer, layer) for name, layer in (tuned.absorbed if tuned else {}).items()}
    kept = tuple(layer.node.name for layer in base.mappings if layer.node.name in excluded)
    # Under another rule a group may not fuse, so a step names the group's members.
    members = (name for name, layer in absorbed.items() if layer in kept and name != layer)
    keywords = replace(asked, exclude=(*kept, *members)).keywords()
    return Quantized(
        source,
        base.opset,
        notes,
        base.options,
        base.way,
        base.route,
        result,
        step=("quantize", keywords),
        redo=partial(quantize, **keywords),
        base=base,
        variant=f"{tuned.variant} {asked.mode}" if tuned else asked.mode,
        absorbed=absorbed | mixer.absorbed,
        schemes=schemes,
        excluded=kept,
        search=found,
    )


def _require_profile(base: Conversion, result: OnnxTarget, mode: str) -> None:
    if reason := next(filter(None, objections(result.graph, base.options.profile)), ""):
        raise ConvkitError(f"Cannot quantize {base.title} to {mode} within its profile: {reason}.")


def _mixer(target: OnnxTarget, asked: QuantizeOptions, excluded: set[str], cases: Sequence[Case]) -> Mixer:
    if asked.mode == "fp16":
        return Fp16(target, excluded, cases)
    return Integers(
        target,
        excluded,
        cases,
        bits=4 if asked.mode == "int4" else 8,
        calibrated=asked.calibration is not None,
        per_channel=asked.per_channel,
        span="pairs" if asked.reduce_range is None else "half" if asked.reduce_range else "full",
    )


def _target(
    base: OnnxTarget, mixer: Mixer, asked: QuantizeOptions, fitted: Sequence[Case], plan: Plan
) -> tuple[OnnxTarget, dict[str, str]]:
    draft, schemes = mixer.draft(plan)
    result = base.with_draft(draft)
    result.graph = mixer.finish(result.graph)

    def damage(layers: Sequence[str], feeds: Tensors) -> dict[str, float]:
        board = Switchboard(base, mixer.exact, draft, layers)
        return dict(zip(layers, board.damage([[name] for name in layers], [feeds]), strict=True))

    if schemes:
        ranges = [*filter(examples.varies, fitted)][:_CHECKED] if STATIC in schemes.values() else ()
        unrounded = [x for x in mixer.exact.mappings if x.node.name in schemes and _is_repeatable(x.nodes)]
        result.lossy, result.precision = frozenset(schemes), "float16" if asked.mode == "fp16" else ""
        result.loss = Loss(
            mixer.allowed,
            damage,
            partial(mixer.overflows, list(schemes)),
            asked.mode == "fp16",
            asked.min_agreement,
            ranges,
            () if asked.mode == "fp16" else unrounded,
        )
    return result, schemes


def _is_repeatable(nodes: Sequence[Node]) -> bool:
    """`verify` bounds loops and fixes random numbers, but only in the result."""
    return not any(node.subgraphs for node in nodes) and not has_draws(nodes)


def _excluded(conversion: Conversion, exclude: Any) -> set[str]:
    """The names of the layers that `exclude` means. A fused layer, a branch or a loop answers for all of its parts."""
    labels: dict[str, set[str]] = {}
    made = {mapping.node.name: mapping.nodes for mapping in conversion.mappings}
    for node in (*conversion.source.graph.nodes, *(mapping.node for mapping in conversion.mappings)):
        if mapping := conversion.mapping(node.name):
            inside = list(Graph([], [node], []).walk())
            stored = (v.name.rpartition(".")[0] for v in node.inputs if node.subgraphs and v.const is not None)
            paths = [module.split(".") for module in (*(each.origin.module for each in inside), *stored)]
            modules = (".".join(parts[:end]) for parts in paths for end in range(1, len(parts) + 1))
            every = Graph([], list(made.get(node.name, ())), []).walk()
            ours = (label for n in every for label in (n.name, n.op, n.op.rpartition(".")[2]))
            for label in filter(None, (*(x for each in inside for x in (each.name, each.op)), *modules, *ours)):
                labels.setdefault(label, set()).add(mapping.node.name)
    several = isinstance(exclude, Iterable) and not isinstance(exclude, str)
    names: set[str] = set()
    for item in exclude if several else [] if exclude is None else [exclude]:
        wish = getattr(item, "name", getattr(item, "module", item))
        if not isinstance(wish, str):
            raise ConvkitError(f"exclude takes layers of a parity and names, not a {type(item).__name__}.")
        matches = [wish] if wish in labels else [label for label in labels if fnmatchcase(label, wish)]
        if not matches:
            near = difflib.get_close_matches(wish, labels, 1) or [x for x in labels if x.endswith(f".{wish}")]
            advice = f" Did you mean {near[0]!r}?" if near else ""
            raise ConvkitError(
                f"exclude names {wish!r}, which is no layer, module or op of {conversion.title}.{advice}"
            )
        names.update(*(labels[label] for label in matches))
    return names
