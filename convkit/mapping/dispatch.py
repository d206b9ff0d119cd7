"""Walk a source graph, apply a rule to each node, and record what happened."""

from __future__ import annotations

import difflib
import inspect
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from convkit.ir.graph import Graph, Node, Value, leaves
from convkit.ir.origin import Origin
from convkit.mapping.binding import bind, describe, skeleton
from convkit.mapping.builder import Builder
from convkit.mapping.draft import Draft, Gap, Mapping, Status
from convkit.mapping.rules import Rule, RuleSet
from convkit.system.errors import Cancelled, Unsupported, first_line
from convkit.system.progress import track

GAP = "gap"
"""The namespace of the node that stands in for an unmapped one, so that the graph still draws."""
_MAX_DECOMPOSITION_DEPTH = 12


@dataclass(frozen=True)
class Toolkit:
    """What a route maps with."""

    builder: Callable[[int | None], Builder]
    rules: RuleSet
    overrides: RuleSet
    opsets: range = range(0)
    decompose: Callable[[Node], Graph | None] = lambda node: None
    """The node as simpler source ops. The graph's inputs stand for `node.inputs`, in order."""
    checks: bool = True


class _Refused(Exception):
    def __init__(self, cause: Unsupported, rule: Rule | None = None, trace: str = "") -> None:
        self.cause, self.rule, self.trace = cause, rule, trace


def dispatch(graph: Graph, toolkit: Toolkit, opset: int | None) -> Draft:
    """Map every node that can be mapped. A gap never stops the nodes after it."""
    return _Dispatcher(graph, toolkit, opset).run()


class _Dispatcher:
    def __init__(self, graph: Graph, toolkit: Toolkit, opset: int | None) -> None:
        self.graph, self.toolkit, self.opset = graph, toolkit, opset
        self.g = toolkit.builder(opset)
        self.g.inline, self.g.checks = self.inline, toolkit.checks
        self.bound: dict[Value, Value] = {}
        self.gaps: list[Gap] = []
        self.inner: dict[Node, Mapping] = {}
        self.decomposing: list[str] = []
        self.dynamic = frozenset(d for v in graph.inputs for d in v.dims or () if isinstance(d, str))
        self.used: set[Value] = set()

    def run(self) -> Draft:
        self.note_uses(self.graph)
        for value in self.graph.inputs:
            self.lookup(value)
        mappings = []
        for node in track(self.graph.nodes, "Mapping"):
            self.g.layer, self.g.nodes, self.gaps, self.inner = node, [], [], {}
            mapping = self.mapping(node)
            inner = (self.inner[each] for graph in node.subgraphs for each in graph.walk() if each in self.inner)
            mappings.append(replace(mapping, inner=tuple(inner)) if self.inner else mapping)
        for value in self.graph.outputs:
            self.lookup(value)
        return Draft(mappings, self.bound)

    def mapping(self, node: Node) -> Mapping:
        first_node, first_gap = len(self.g.nodes), len(self.gaps)
        status, rule = self.map_or_mark(node)
        gaps = tuple(self.gaps[first_gap:])
        return Mapping(node, "unmapped" if gaps else status, rule, tuple(self.g.nodes[first_node:]), gaps)

    def note_uses(self, graph: Graph) -> None:
        self.used.update(graph.outputs, (value for node in graph.nodes for value in node.inputs))

    def lookup(self, arg: Any) -> Any:
        if isinstance(arg, Value) and arg not in self.bound:
            self.bound[arg] = self.g.adopt(arg)
        return self.bound[arg] if isinstance(arg, Value) else arg

    def inline(self, graph: Graph, inputs: Sequence[Value]) -> list[Value]:
        self.note_uses(graph)
        self.bound.update(zip(graph.inputs, inputs, strict=True))
        for node in graph.nodes:
            if not self.decomposing:
                self.inner[node] = self.mapping(node)
                continue
            try:
                self.map(node)
            except _Refused as refused:
                cause = refused.cause
                if not cause.reason.startswith("it decomposes"):
                    reason = f"it decomposes into {node.op}: {cause.reason}"
                    refused.cause = Unsupported(reason, needs_opset=cause.needs_opset)
                raise
        return [self.lookup(value) for value in graph.outputs]

    def map_or_mark(self, node: Node) -> tuple[Status, Rule | None]:
        try:
            return self.map(node)
        except _Refused as refused:
            self.gaps.append(self.gap(node, refused))
            outputs = [replace(v.like(""), dtype=self.g.stored_dtype(v.dtype)) for v in node.outputs]
            inputs = [self.bound[value] for value in node.inputs if value in self.bound]
            self.g.emit(f"{GAP}.{node.op}", inputs, {}, outputs)
            self.bound.update(zip(node.outputs, outputs, strict=True))
            return "unmapped", refused.rule

    def map(self, node: Node) -> tuple[Status, Rule | None]:
        """Try the user's rule alone if there is one; else the built-in rule, then a decomposition."""
        ops = (node.op, *node.aliases)
        families = [op.rpartition(".")[0] for op in ops]
        if custom := self.find(self.toolkit.overrides, (*ops, *families)):
            self.apply(node, custom, custom=True)
            return "custom", custom
        refused = None
        if node.refusal:
            refused = _Refused(Unsupported(node.refusal))
        elif rule := self.find(self.toolkit.rules, ops):
            try:
                self.apply(node, rule, custom=False)
                return "mapped", rule
            except _Refused as error:
                if error.trace:  # a bug in our rule, which a fallback would hide
                    raise
                refused = error
        sets = (self.toolkit.rules, self.toolkit.overrides)
        later = [r.since for rules in sets for op in ops for r in rules.versions(op) if r.since]
        if refused is None and later:
            refused = _Refused(Unsupported(f"needs opset {min(later)}", needs_opset=min(later)))
        try:
            if not node.refusal and self.decompose(node):
                return "decomposed", None
        except _Refused as error:
            needs = error.cause.needs_opset
            if refused is None:
                refused = _Refused(Unsupported(f"no rule, and {error.cause.reason}", needs_opset=needs))
                refused = error if self.decomposing else refused
            elif needs and needs < (refused.cause.needs_opset or needs + 1):
                refused.cause.needs_opset = needs
        raise refused or _Refused(Unsupported("no rule"))

    def find(self, rules: RuleSet, ops: Sequence[str]) -> Rule | None:
        return next(filter(None, (rules.find(op, self.opset) for op in ops)), None)

    def decompose(self, node: Node) -> bool:
        if len(self.decomposing) >= _MAX_DECOMPOSITION_DEPTH or self.decomposing.count(node.op) > 1:
            return False

        def expand() -> list[Value] | None:
            graph = self.toolkit.decompose(node)
            return None if graph is None else self.inline(graph, [self.lookup(value) for value in node.inputs])

        self.decomposing.append(node.op)
        try:
            return self.attempt(node, expand, optional=True)
        except Unsupported as error:
            raise _Refused(error) from None
        finally:
            self.decomposing.pop()

    def apply(self, node: Node, rule: Rule, *, custom: bool) -> None:
        def call() -> Any:
            self.g.node = node
            args, kwargs = bind(rule, node.rewritten(self.lookup))
            return rule(self.g, *args, **kwargs)

        try:
            self.attempt(node, call)
        except Cancelled:
            raise
        except Exception as error:
            declined = isinstance(error, Unsupported)
            if isinstance(error, Unsupported) and not custom:
                raise _Refused(error, rule) from None
            place, trace = _locate(rule, error)
            what = str(error) if declined else f"raised {type(error).__name__}: {first_line(error)}"
            cause = Unsupported(f"rule {rule.name} ({place.location}): {what}")
            if isinstance(error, Unsupported):
                cause.hint, cause.needs_opset = error.hint, error.needs_opset
            if not cause.hint and place.file:
                cause.hint = f"fix the rule at {place.file}:{place.line}: {place.text}"
            raise _Refused(cause, rule, trace) from None

    def attempt(self, node: Node, build: Callable[[], Any], optional: bool = False) -> bool:
        """Run `build` and bind its results to the node's outputs, or leave no node behind."""
        g, outer = self.g, self.g.node
        start, gaps = len(g.nodes), len(self.gaps)
        try:
            result = build()
            if result is None and optional:
                return False
            g.node = node
            self.settle(node, result, start)
            return True
        except BaseException:
            del g.nodes[start:], self.gaps[gaps:]
            raise
        finally:
            g.node = outer

    def settle(self, node: Node, result: Any, start: int) -> None:
        results = list(leaves(result)) if node.outputs else []
        if any(value in self.used for value in node.outputs[len(results) :]) or len(results) > len(node.outputs):
            raise Unsupported(f"it returned {len(results)} values where the op gives {len(node.outputs)}")
        own = {value for made in self.g.nodes[start:] for value in made.outputs}
        for got, wanted in zip(results, node.outputs, strict=False):
            if wanted not in self.used:
                continue
            if isinstance(got, (bool, int, float, np.ndarray, np.generic)):
                got = self.g.constant(got, self.g.stored_dtype(wanted.dtype))
            if not isinstance(got, Value):
                raise Unsupported(f"it returned {got!r} where the op gives {wanted.type}")
            self.g.check(got, wanted, self.dynamic)
            # Each source value gets a target value of its own, so that any layer can be cut out.
            if got in own:
                own.remove(got)
            else:
                got = self.g.alias(got)
            got.kind = wanted.kind
            if wanted.dims is not None and got.const is None:
                known = got.dims or wanted.dims
                got.dims = tuple(k if w is None else w for w, k in zip(wanted.dims, known, strict=True))
            if node is self.g.layer:
                got.name = self.g.names.fresh(wanted.name)
            self.bound[wanted] = got

    def gap(self, node: Node, refused: _Refused) -> Gap:
        cause = refused.cause
        reason, hint = cause.reason, cause.hint
        needs = cause.needs_opset and self.first_opset_for(node, cause.needs_opset)
        if needs:
            reason = reason if f"needs opset {needs}" in reason else f"needs opset {needs} ({reason})"
            hint = f"pass opset={needs}"
        if refused.rule is None and (near := self.near_miss(node)):
            reason += (
                f"; your rule {self.toolkit.overrides.versions(near)[0].name} is for {near}, which is not {node.op}"
            )
        arguments = [describe(arg) for arg in node.args]
        arguments += [f"{name}={describe(arg)}" for name, arg in node.kwargs.items()]
        signature = f"({', '.join(arguments)}) → {', '.join(value.type for value in node.outputs)}"
        layer = self.g.layer
        origin = node.origin if node.origin.file else layer.origin
        return Gap(node.op, reason, hint or skeleton(node), origin, layer.name, signature, needs or None, refused.trace)

    def near_miss(self, node: Node) -> str | None:
        """The op of a user's rule that serves no node, and looks as if it was meant for this one."""

        def words(op: str) -> str:
            return (op.split(".")[1] if op.count(".") in (1, 2) else op.rpartition(".")[2]).lower().replace("_", "")

        def likeness(op: str) -> float:
            if words(op) == words(node.op):
                return 1.0
            return difflib.SequenceMatcher(None, words(op), words(node.op)).ratio()

        near = sorted((op for op in self.toolkit.overrides.ops if likeness(op) >= 0.75), key=likeness, reverse=True)
        ops = {op for each in self.graph.walk() for op in (each.op, *each.aliases)} if near else set()
        served = ops | {op.rpartition(".")[0] for op in ops} | {node.op}
        return next((op for op in near if op not in served), None)

    def first_opset_for(self, node: Node, lowest: int) -> int | None:
        """The opset that really maps the node: a rule reports only the first need that it meets."""
        for opset in self.toolkit.opsets:
            if opset >= lowest and opset != self.opset:
                trial = _Dispatcher(self.graph, replace(self.toolkit, opsets=range(0)), opset)
                trial.used, trial.g.layer = self.used, node
                trial.bound = {value: self.bound[value] for value in node.inputs if value in self.bound}
                trial.map_or_mark(node)
                if not trial.gaps:
                    return opset
        return None


def _locate(rule: Rule, error: Exception) -> tuple[Origin, str]:
    """The rule's line that raised, or else its first line, and the traceback from there on."""
    code = getattr(inspect.unwrap(rule.function), "__code__", None)
    if code is None:
        return Origin(), "".join(traceback.format_exception(error))
    frames = traceback.extract_tb(error.__traceback__)
    inside = [index for index, frame in enumerate(frames) if frame.filename == code.co_filename]
    line = frames[inside[-1]].lineno if inside else code.co_firstlineno
    shown = traceback.format_list(frames[inside[0] :]) if inside else []
    text = "".join(shown + traceback.format_exception_only(error))
    return Origin.at(code.co_filename, line or 0), text
