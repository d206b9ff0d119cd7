"""Apply the rules, and account for what MNN cannot take in or give out."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from convkit.comparison.difference import DEFAULTS, Tolerance
from convkit.formats.mnn.dtypes import held_as, misfit
from convkit.formats.mnn.target import MnnTarget
from convkit.formats.onnx.source import OnnxSource
from convkit.ir.graph import Graph, Node, Value
from convkit.mapping.conversion import Conversion
from convkit.mapping.dispatch import Toolkit, dispatch
from convkit.mapping.draft import Draft, Gap, Mapping
from convkit.mapping.route import Route
from convkit.mapping.rules import RuleSet
from convkit.mapping.source import Source
from convkit.routes.onnx_mnn.builder import Builder
from convkit.routes.onnx_mnn.chain import Halfway
from convkit.system.errors import ConvkitError


def map_source(route: Route, source: Source, overrides: RuleSet, float16: bool) -> Conversion:
    """The conversion of an ONNX model, or of the model that a first leg turned into ONNX."""
    if not isinstance(source, (OnnxSource, Halfway)):
        raise ConvkitError(f'{source.name} is no ONNX model. ck.map(source, to="mnn") takes it through ONNX.')
    draft = dispatch(source.graph, Toolkit(Builder, route.rules(), overrides, range(0), source.decompose), source.opset)
    notes = []
    if isinstance(source, Halfway):
        draft, notes, source = source.join(draft), list(source.first.notes), source.first.source
    target = MnnTarget(source.graph, draft, float16=float16)
    if float16:
        notes.append("Weights are stored as float16, so verify uses float16's tolerance unless it is given one.")
    if _has_float64(target):
        notes.append("MNN computes float64 in float32, so verify uses float32's tolerance unless it is given one.")
    return Conversion(source, route, None, _with_boundary_gaps(source.graph, draft), target, overrides, notes)


def tolerance_for(conversion: Conversion, asked: Tolerance) -> Tolerance:
    """The default tolerance follows the precision that the model has in MNN, where that is below its source's."""
    target = conversion.target
    assert isinstance(target, MnnTarget)
    if not target.float16 and not _has_float64(target):
        return asked
    rtol, atol = DEFAULTS["float16" if target.float16 else "float32"]
    return Tolerance(rtol if asked.rtol is None else asked.rtol, atol if asked.atol is None else asked.atol)


def _has_float64(target: MnnTarget) -> bool:
    values = (*target.source.inputs, *(value for node in target.source.nodes for value in node.outputs))
    return any(value.dtype.name == "float64" for value in values)


def _problems(graph: Graph, draft: Draft) -> Iterator[tuple[Value, str, str]]:
    for side, values in (("input", graph.inputs), ("output", graph.outputs)):
        for value in values:
            data = draft.bound[value].const
            if value.kind == "sequence":
                hint = "build the sequence inside the model, and end it with ConcatFromSequence or SequenceAt"
                yield value, f"the {side} {value.name!r} is a sequence, and an MNN model's {side}s are tensors", hint
            elif held_as(value.dtype) is None:
                kind = "text or a map" if value.dtype.kind == "O" else value.dtype.name
                yield (
                    value,
                    f"the {side} {value.name!r} is {kind}, for which MNN has no type",
                    "do this step outside the model",
                )
            elif data is not None and (problem := misfit(data)):
                yield value, f"the {side} {value.name!r} {problem}", "compute this value outside the model"


def _with_boundary_gaps(graph: Graph, draft: Draft) -> list[Mapping]:
    """A problem with an input or output is a gap of the first node that touches it."""
    mappings = list(draft.mappings)
    for value, reason, hint in _problems(graph, draft):
        touching = (i for i, m in enumerate(mappings) if value in m.node.outputs or value in m.node.inputs)
        index = next(touching, len(mappings))
        if index == len(mappings):
            mappings.append(Mapping(Node(value.name, "onnx.Identity", (value,)), "unmapped"))
        node = mappings[index].node
        if not mappings[index].gaps:
            gap = Gap(node.op, reason, hint, node.origin, node.name, value.type)
            mappings[index] = replace(mappings[index], status="unmapped", gaps=(gap,))
    return mappings
