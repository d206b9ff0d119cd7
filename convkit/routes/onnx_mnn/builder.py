"""The `g` that this route's rules get."""

from __future__ import annotations

import difflib
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from convkit.formats.mnn import schema
from convkit.formats.mnn.builder import MnnBuilder
from convkit.formats.onnx import spec
from convkit.formats.onnx.emitter import Emitter
from convkit.formats.onnx.functions import call_of, expand
from convkit.formats.onnx.read import Call, parameters_of
from convkit.ir.graph import Node, Value, leaves
from convkit.mapping.binding import bind
from convkit.routes.onnx_mnn.registry import RULES
from convkit.system.errors import Unsupported

_SPELLING = 24
"""The opset in which `g.<OpType>` is read, whatever the model's own is."""


class _Checker(Emitter):
    """Checks a call against ONNX's schema and infers its types. Whether onnxruntime could run it does not matter."""

    def _emit_runnable(self, schema: spec.Schema, inputs: list[Any], attributes: dict[str, Any], count: int) -> Any:
        results = self._inference.outputs(schema, inputs, attributes, count)
        self.emit(spec.PREFIX + schema.op, inputs, attributes, results)
        return results


class Builder(MnnBuilder):
    """`g.<OpType>(*inputs, **attributes)` takes an ONNX op and emits the MNN nodes that are right for it.

    A name that only MNN has, such as `g.UnaryOp(x, opType="TANH")`, emits that very node, as
    `g.op(name, …)` does for any of MNN's ops. The lower-case methods are NumPy-like idioms.
    """

    def __init__(self, opset: int | None, draws_are_fixed: bool = False) -> None:
        super().__init__(opset)
        self.draws_are_fixed = draws_are_fixed
        """Whether random numbers come from `ir.draws`, for a comparison."""
        self.ordinals: dict[str, Iterator[int]] = defaultdict(itertools.count)
        """They number each layer's draws."""
        self._checker = _Checker(_SPELLING)
        self.unfilled: set[Value] = set()
        """The sequences that have no element yet, and so say nothing of their elements' shapes."""
        self.floored: set[Value] = set()
        """The tensors that are known to hold nothing far below zero."""

    @property
    def version(self) -> int:
        """The opset by which the node being mapped must be read. A function has its own."""
        return self.node.native.opsets[""] if isinstance(self.node.native, Call) else self.opset

    def alias(self, value: Value) -> Value:
        twin = super().alias(value)
        for marked in (self.unfilled, self.floored):
            if value in marked:
                marked.add(twin)
        return twin

    def __getattr__(self, op: str) -> Callable[..., Any]:
        if op[:1].isupper() and spec.versions(op):
            return partial(self._onnx, op)
        if op in schema.OPS:
            return partial(self.op, op)
        names = [*schema.OPS, *(name.removeprefix(spec.PREFIX) for name in RULES.ops)]
        near = " or ".join(difflib.get_close_matches(op, names, 3))
        raise AttributeError(f"neither ONNX nor MNN has an op {op}" + (f"; did you mean {near}?" if near else ""))

    def _onnx(self, op: str, /, *args: Any, **kwargs: Any) -> Any:
        checker, outer = self._checker, self.node
        checker.nodes, checker.node, checker.layer = [], outer, self.layer
        results = checker.op(op, *args, **kwargs)
        mapped: dict[Value, Value] = {}
        try:
            for node in checker.nodes:
                node = replace(node.rewritten(lambda value: mapped.get(value, value)), origin=outer.origin)
                mapped.update(zip(node.outputs, self._apply(declared(node, _SPELLING)), strict=False))
        finally:
            self.node = outer
        return [mapped[value] for value in results] if isinstance(results, list) else mapped.get(results, results)

    def _apply(self, node: Node) -> list[Value]:
        """The built-in rule, never the user's: a user's rule may use the op that it replaces."""
        self.node = node
        if rule := RULES.find(node.op, None):
            args, kwargs = bind(rule, node)
            return [self.values(item)[0] for item in leaves(rule(self, *args, **kwargs))]
        if (body := expand(node)) is None:
            raise Unsupported(f"it uses {node.op}, which has no rule")
        return self.inline(body, node.inputs)


def declared(node: Node, opset: int) -> Node:
    """A node that was built in memory, with the signature and the record that the reader would give it."""
    op = node.op.removeprefix(spec.PREFIX)
    return replace(node, parameters=parameters_of(op, "", opset), native=call_of(node, opset))
