"""`ck.optimize`: a conversion in onnxruntime's fused form."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace

from convkit.formats.onnx.builder import OnnxBuilder
from convkit.formats.onnx.profiles import within_profile
from convkit.mapping.conversion import Conversion
from convkit.mapping.dispatch import Toolkit, dispatch
from convkit.mapping.rules import RuleSet
from convkit.mapping.source import GraphSource
from convkit.system.errors import ConvkitError
from convkit.tuning import kernels, patterns
from convkit.tuning.matching import Group
from convkit.tuning.tuned import Tuned, onnx_target


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Optimized(Tuned):
    """What `optimize` returns. In its mappings and its parity, each fused group is one layer."""

    fused: Counter[str]
    """How many groups became each of onnxruntime's ops."""

    @property
    def summary(self) -> str:
        """What fused, and what that did to the number of nodes."""
        counts = ", ".join(f"{count} {op}" for op, count in self.fused.items()) or "nothing"
        return f"fused {counts}; {len(self.base.target.graph.nodes)} → {len(self.target.graph.nodes)} nodes"


def optimize(conversion: Conversion) -> Optimized:
    """Fuse attention, rotary positions, embeddings, residual norms and GELUs into onnxruntime's own ops.

    The result runs only in onnxruntime. `conversion` stays as it was, and a node that one of your
    own rules mapped is never fused.
    """
    if isinstance(conversion, Optimized):
        return conversion
    target = onnx_target(conversion, "optimize")
    source = conversion.source
    if isinstance(conversion, Tuned):
        raise ConvkitError(f"{conversion.title} is quantized. Optimize first: ck.quantize(ck.optimize(conversion)).")
    draft, groups = target.draft, list[Group]()
    if isinstance(source, GraphSource) and source.format == "torch":
        graph, groups = patterns.fuse(source.graph, {m.node.name for m in conversion.mappings if m.status == "custom"})
        rules = RuleSet.of([*conversion.route.rules(), *kernels.RULES])
        toolkit = Toolkit(
            OnnxBuilder, rules, conversion.overrides, decompose=source.decompose, checks=conversion.options.checks
        )
        draft = dispatch(graph, toolkit, conversion.opset)
    draft = within_profile(source.graph, draft, replace(conversion.options, opset=conversion.opset))
    if gaps := [gap for mapping in draft.mappings for gap in mapping.gaps if conversion.options.profile]:
        raise ConvkitError(f"Cannot optimize {conversion.title} within its profile: {gaps[0].reason}.")
    nothing = [] if groups else ["Nothing was fused: fusion knows the float32 transformer blocks of torch models."]
    return Optimized(
        source,
        conversion.opset,
        [*conversion.notes, *nothing],
        conversion.options,
        conversion.way,
        conversion.route,
        target.with_draft(draft),
        step=("optimize", {}),
        redo=optimize,
        base=conversion,
        variant="optimized",
        absorbed={member.name: group.fused.name for group in groups for member in group.members},
        fused=Counter(group.fused.op.partition(".")[2] for group in groups),
    )
