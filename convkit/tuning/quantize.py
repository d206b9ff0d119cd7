"""`ck.quantize`: a conversion with int8 or float16 weights."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

from convkit.mapping.conversion import Conversion
from convkit.mapping.draft import Draft
from convkit.mapping.source import GraphSource
from convkit.system.errors import Cancelled, ConvkitError, first_line
from convkit.system.progress import track
from convkit.tuning.fp16 import Fp16, large_values
from convkit.tuning.int8 import Int8
from convkit.tuning.text import short
from convkit.tuning.tuned import Tuned, onnx_target, weight_bytes

_MODES = {"int8": "int8", "fp16": "fp16", "float16": "fp16"}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Quantized(Tuned):
    """What `quantize` returns. Its inputs and outputs keep their types."""

    quantized: tuple[str, ...]
    """The names of the layers that were changed."""
    excluded: tuple[str, ...]

    @property
    def summary(self) -> str:
        """How many layers changed, and what that did to the size."""
        before, after = (weight_bytes(each.target.graph) / 1e6 for each in (self.base, self))
        excluded = f", {len(self.excluded)} excluded" if self.excluded else ""
        return f"{len(self.quantized)} layers quantized{excluded}; weights {short(before)} → {short(after)} MB"


def quantize(
    conversion: Conversion,
    mode: str = "int8",
    exclude: Any = (),
    *,
    per_channel: bool = True,
    reduce_range: bool = True,
) -> Quantized:
    """A smaller model: `"int8"` is onnxruntime's dynamic quantization, and `"fp16"` half precision.

    `exclude` keeps layers in float32. It takes layers from a parity, and names or glob patterns
    of layers, modules and ops. A conversion that is quantized already starts again from its base.

    For int8, `per_channel` gives each output column its own scale, and `reduce_range` uses 7 bits,
    since the 8-bit sums of x86 processors without VNNI saturate.
    """
    conversion = conversion.base if isinstance(conversion, Quantized) else conversion
    target = onnx_target(conversion, "quantize")
    if not isinstance(mode, str) or mode.lower() not in _MODES:
        raise ConvkitError(f'quantize knows the modes "int8" and "fp16", not {mode!r}.')
    mode = _MODES[mode.lower()]
    excluded = _excluded(conversion, exclude)
    tool: Fp16 | Int8
    notes = list(conversion.notes)
    if mode == "int8":
        tool = Int8(target.opset, per_channel=per_channel, reduce_range=reduce_range)
    else:
        assert isinstance(conversion.source, GraphSource)
        try:
            large = large_values(conversion.source)
        except Cancelled:
            raise
        except ConvkitError as error:  # as for a Paddle model where Paddle is not installed
            large = set()
            notes.append(f"Values that overflow float16 were not looked for: {first_line(error)}")
        tool = Fp16(target.opset, large)
    mappings = [
        replace(layer, nodes=tool.rewrite(layer, layer.node.name in excluded))
        for layer in track(target.draft.mappings, "Quantizing")
    ]
    pairs = zip(mappings, target.draft.mappings, strict=True)
    changed = tuple(new.node.name for new, old in pairs if new.nodes != old.nodes)
    result = target.with_draft(Draft(mappings, target.draft.bound))
    result.graph = tool.finish(result.graph)
    tuned = conversion if isinstance(conversion, Tuned) else None
    result.lossy, result.precision = frozenset(changed), "float16" if mode == "fp16" and changed else ""
    kept = tuple(layer.node.name for layer in mappings if layer.node.name in excluded)
    # Under another rule a group may not fuse, so a step names the group's members.
    parts = (
        *kept,
        *(name for name, layer in (tuned.absorbed if tuned else {}).items() if layer in kept and name != layer),
    )
    keywords: dict[str, Any] = {"mode": mode} | ({"exclude": parts} if parts else {})
    keywords |= {name: False for name, on in (("per_channel", per_channel), ("reduce_range", reduce_range)) if not on}
    return Quantized(
        conversion.source,
        conversion.opset,
        notes + ([] if changed else [f"No layer was quantized: none that is left can be held in {mode}."]),
        conversion.options,
        conversion.way,
        conversion.route,
        result,
        step=("quantize", keywords),
        redo=partial(quantize, **keywords),
        base=conversion,
        variant=f"{tuned.variant} {mode}" if tuned else mode,
        absorbed=tuned.absorbed if tuned else {},
        quantized=changed,
        excluded=kept,
    )


def _excluded(conversion: Conversion, exclude: Any) -> set[str]:
    """The names of the layers that `exclude` means. A fused layer answers for all of its parts."""
    labels: dict[str, set[str]] = {}
    made = {mapping.node.name: mapping.nodes for mapping in conversion.mappings}
    for node in (*conversion.source.graph.nodes, *(mapping.node for mapping in conversion.mappings)):
        if mapping := conversion.mapping(node.name):
            parts = node.origin.module.split(".")
            modules = (".".join(parts[:end]) for end in range(1, len(parts) + 1))
            ours = (label for n in made.get(node.name, ()) for label in (n.name, n.op, n.op.rpartition(".")[2]))
            for label in filter(None, (node.name, node.op, *modules, *ours)):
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
