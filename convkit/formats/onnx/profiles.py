"""Keep a draft to a profile: rewrite the nodes that can be, and make the others gaps."""

from __future__ import annotations

import difflib
import inspect
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from importlib import resources
from typing import Any

from onnx import defs

from convkit.formats.onnx import spec
from convkit.formats.onnx.builder import OnnxBuilder
from convkit.formats.onnx.finish import finish
from convkit.formats.onnx.functions import call_of, expand
from convkit.formats.onnx.kernels import kernels
from convkit.formats.onnx.narrowing import InInt32, with_fewer_axes
from convkit.formats.onnx.opsets import moved
from convkit.formats.onnx.read import Call
from convkit.formats.onnx.substitutes import SUBSTITUTES
from convkit.ir.assumption import PREFIX
from convkit.ir.graph import Graph, Node, Value, leaves
from convkit.mapping.dispatch import GAP
from convkit.mapping.draft import Draft, Gap, Mapping
from convkit.mapping.options import MapOptions
from convkit.mapping.profile import Profile
from convkit.system.errors import ConvkitError, Unsupported

_NOT_IN_OPENVINO = """
Bernoulli BitCast CausalConvWithState ConcatFromSequence CumProd DequantizePacked Det Expm1 GeGLU GroupedMatMul
ImageDecoder LinearAttention Log1p LogCumSumExp MelWeightMatrix Optional OptionalGetElement OptionalHasElement Pack
RegexFullMatch SequenceConstruct SequenceErase SequenceInsert SequenceLength SequenceMap SplitToSequence StringConcat
StringNormalizer StringSplit SwiGLU TfIdfVectorizer Unpack
"""
_LISTED_BY_ONNXRUNTIME = {
    "coreml": ("Core ML", "coreml_supported_mlprogram_ops.md"),
    "nnapi": ("NNAPI", "nnapi_supported_ops.md"),
}
_OVERFLOWING = ("onnx.Softplus", "onnx.ReduceLogSumExp")  # ONNX's functions for these take exp of any number
_DEEPEST = 5


@cache
def shipped() -> dict[str, Profile]:
    """The profiles that have a name. Each lists the ops that its runtime has, by the runtime's own account."""
    every = {schema.name for schema in defs.get_all_schemas() if not schema.domain}
    found = {
        "onnxruntime": Profile(kernels().keys() & every, name="onnxruntime's CPU provider"),
        "openvino": Profile(every - set(_NOT_IN_OPENVINO.split()), name="OpenVINO"),
    }
    for name, (label, file) in _LISTED_BY_ONNXRUNTIME.items():
        if (page := resources.files("onnxruntime") / "tools" / "mobile_helpers" / file).is_file():
            listed = re.findall(r"^\|ai\.onnx:(\w+)", page.read_text(encoding="utf-8").lower(), re.MULTILINE)
            found[name] = Profile([op for op in every if op.lower() in listed], name=f"onnxruntime's {label} provider")
    return found


def within_profile(source: Graph, draft: Draft, options: MapOptions) -> Draft:
    """The draft as the options' profile allows it. Nodes that are folded away before saving do not count."""
    if options.profile is None:
        return draft
    assert options.opset is not None
    profile, g = _profile(options.profile), OnnxBuilder(options.opset)
    for mapping in draft.mappings:
        for node in Graph([], list(mapping.nodes), []).walk():
            g.names.fresh(node.name)
    kept = {node.name for node in finish(source, draft, options.opset).walk()}
    for way in _ways_round(profile):
        other = replace(draft, mappings=[_narrowed(g, mapping, way) for mapping in draft.mappings], has_detours=True)
        names = {node.name for node in finish(source, other, options.opset).walk()}
        if not any(name.startswith(PREFIX) for name in kept - names):  # no check of an assumption may be lost
            draft, kept = other, names
    mappings = []
    for mapping in draft.mappings:
        g.layer = mapping.node
        mappings.append(replace(mapping, nodes=tuple(_Rewriter(g, profile, kept).all(list(mapping.nodes)))))
    saved = finish(source, replace(draft, mappings=mappings), options.opset)
    objections = {node.name: _objection(node, profile) for node in saved.walk() if not node.op.startswith(f"{GAP}.")}
    reasons = {node.layer: reason for node in reversed([*saved.walk()]) if (reason := objections.get(node.name))}
    for index, mapping in enumerate(mappings):
        if mapping.node.name in reasons and not mapping.gaps:
            mappings[index] = _refused(mapping, reasons[mapping.node.name])
    if not reasons:
        mappings += [_refused(Mapping(node, "unmapped"), why) for node, why in _at_the_edges(saved, profile)]
    return replace(draft, mappings=mappings)


def _ways_round(profile: Profile) -> Iterator[Callable[[OnnxBuilder, Node], Any]]:
    if profile.dtypes is not None and "int32" in profile.dtypes and "int64" not in profile.dtypes:
        yield InInt32()
    if profile.max_rank is not None:
        yield partial(with_fewer_axes, most=profile.max_rank)


def _narrowed(g: OnnxBuilder, mapping: Mapping, way: Callable[[OnnxBuilder, Node], Any]) -> Mapping:
    g.layer, nodes = mapping.node, []
    for node in mapping.nodes:
        is_computed = any(value.const is None for value in node.outputs)
        nodes += (is_computed and _written(g, node, partial(way, g, node))) or [node]
    return replace(mapping, nodes=tuple(nodes))


def _written(g: OnnxBuilder, node: Node, write: Callable[[], Any]) -> list[Node]:
    """The nodes that `write` emits, ending in the node's own outputs; none if it declines."""
    g.node, g.nodes = node, []
    with suppress(Unsupported):
        if len(results := list(leaves(write()))) == len(node.outputs):
            copy = replace(node, op=g.identity, kwargs={}, native=None)
            pairs = zip(results, node.outputs, strict=True)
            return [
                *g.nodes,
                *(replace(copy, name=g.names.fresh(node.name), args=(a,), outputs=(b,)) for a, b in pairs),
            ]
    return []


def _refused(mapping: Mapping, reason: str) -> Mapping:
    node, hint = mapping.node, "write a rule that keeps to the profile, or widen the profile"
    gap = Gap(node.op, reason, hint, node.origin, node.name, ", ".join(value.type for value in node.outputs))
    return replace(mapping, status="unmapped", gaps=(gap,))


def _at_the_edges(saved: Graph, profile: Profile) -> Iterator[tuple[Node, str]]:
    """The writer copies an output that is an input, a constant or another output, and keeps inputs that are unused."""
    unnamed = {value for node in saved.nodes for value in node.outputs}
    for value, name in zip(saved.outputs, saved.output_names, strict=True):
        copy = Node(name, "onnx.Identity", (value,), outputs=(value,))
        if value not in unnamed and value.name != name and (reason := _objection(copy, profile)):
            yield copy, f"the output {name!r} is a copy: {reason}"
        unnamed.discard(value)
    for value in saved.inputs:
        entry = Node(value.name, "onnx.Identity", (value,))
        if reason := _objection(entry, replace(profile, ops=None)):
            yield entry, reason.replace("it needs Identity on", f"the input {value.name!r} is")


def objections(graph: Graph, profile: Any) -> Iterator[str]:
    """For each node of a finished graph, why the profile does not allow it; empty if it does."""
    limits = _profile(profile)
    return (_objection(node, limits) for node in graph.walk())


def _profile(given: Any) -> Profile:
    if isinstance(given, str) and given.lower() in shipped():
        return shipped()[given.lower()]
    if not isinstance(given, Profile):
        raise ConvkitError(f"profile takes a ck.Profile, or one of {', '.join(map(repr, shipped()))}; not {given!r}.")
    for op in given.ops or ():
        if "." not in op and not defs.has(op):
            near = difflib.get_close_matches(op, [schema.name for schema in defs.get_all_schemas()], 1)
            advice = f" Did you mean {near[0]}?" if near else ""
            raise ConvkitError(f"The profile lists {op!r}, which is no ONNX op.{advice}")
    return given


def _lacks(node: Node, profile: Profile) -> bool:
    return profile.ops is not None and node.op.removeprefix(spec.PREFIX) not in profile.ops


def _objection(node: Node, profile: Profile) -> str:
    op = node.op.removeprefix(spec.PREFIX)
    if _lacks(node, profile):
        return f"it needs {op}, which {profile.name} lacks"
    for value in (value for value in (*node.inputs, *node.outputs) if value.const is None):
        if profile.dtypes is not None and value.dtype.name not in profile.dtypes:
            return f"it needs {op} on {value.dtype.name}, which {profile.name} lacks"
        if profile.max_rank is not None and (value.dims is None or value.rank > profile.max_rank):
            return f"it needs {op} on {value.type}, and {profile.name} allows {profile.max_rank} axes"
        if not profile.dynamic and (value.dims is None or not all(isinstance(dim, int) for dim in value.dims)):
            return f"it needs {op} on {value.type}, and {profile.name} allows only fixed sizes"
    return ""


def _takes(way: Callable[..., Any], node: Node) -> bool:
    """A way that does not take one of the node's attributes would drop it."""
    try:
        inspect.signature(way).bind(None, *node.args, **node.kwargs)
    except TypeError:
        return False
    return True


class _Rewriter:
    def __init__(self, g: OnnxBuilder, profile: Profile, kept: set[str]) -> None:
        self.g, self.profile, self.kept = g, profile, kept

    def all(self, nodes: list[Node]) -> list[Node]:
        found = []
        for node in nodes:
            node = node.rewritten(
                lambda arg: replace(arg, nodes=self.all(arg.nodes)) if isinstance(arg, Graph) else arg
            )
            # A twin of a node that is kept may be merged into it, and must not bring the op back.
            is_computed = node.name in self.kept or any(value.const is None for value in node.inputs)
            found += (is_computed and self.one(node, (), set())) or [node]
        return found

    def one(self, node: Node, trying: tuple[str, ...], stored: set[Value]) -> list[Node] | None:
        """Allowed nodes that make the node's outputs. `stored` holds values that follow from constants alone."""
        if trying and all(value.const is not None or value in stored for value in node.inputs):
            stored.update(node.outputs)
            return [node]
        if node.op == self.g.identity or not _lacks(node, self.profile):
            return [node]
        if node.op in trying or len(trying) > _DEEPEST or node.subgraphs or not node.op.startswith(spec.PREFIX):
            return None
        for nodes in self.ways(node):
            parts = []
            for part in nodes:
                if (allowed := self.one(part, (*trying, node.op), stored)) is None:
                    break
                parts += allowed
            else:
                return parts
        return None

    def ways(self, node: Node) -> Iterator[list[Node]]:
        g = self.g
        ways = [way for way in SUBSTITUTES.get(node.op.removeprefix(spec.PREFIX), ()) if _takes(way, node)]
        if node.op not in _OVERFLOWING:
            ways.append(lambda g, *args, **_: self.by_function(node, args))
        return filter(None, (_written(g, node, partial(way, g, *node.args, **node.kwargs)) for way in ways))

    def by_function(self, node: Node, args: Any) -> list[Value]:
        """The function that ONNX defines the op by, moved to the builder's opset."""
        call = node if isinstance(node.native, Call) else replace(node, native=call_of(node, self.g.opset))
        if (body := expand(call)) is None or any(inner.subgraphs for inner in body.nodes):
            raise Unsupported("it has no function")
        values = dict(zip(body.inputs, (arg for arg in args if arg is not None), strict=True))
        values |= {value: self.g.constant(value.const) for value in body.free_values()}
        for inner in body.nodes:
            given = [arg and values[arg] for arg in inner.args]
            try:
                results = moved(self.g, inner, given)
            except Unsupported:
                results = self.by_function(inner, given)
            values.update(zip(inner.outputs, leaves(results), strict=False))
        return [values[value] for value in body.outputs]
