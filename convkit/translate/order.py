"""Tensors that wait within an expression, where no helper can find them, and results that an export would lose."""

from __future__ import annotations

from typing import Any

import libcst as cst

from convkit.formats.python import tree
from convkit.translate import tables
from convkit.translate.catalogue import entries
from convkit.translate.kinds import LIKELY_TENSORS, Kind
from convkit.translate.ledger import Rewriter
from convkit.translate.ownership import FACTS

_ARITHMETIC = (cst.Add, cst.Subtract, cst.Multiply, cst.Divide)
_DISPLAYS = (cst.List, cst.Tuple)
_PASSING = (cst.Arg, cst.Element, *_DISPLAYS)


class Order(Rewriter):
    """In `y + f(y)`, `f` may change `y` in place. An export would miss that, and so would a view's gradient."""

    waiting = 0
    """How many operands were found to wait."""

    def operand(self, node: Any, new: Any) -> Any:
        """A name is read again where that is simple. Anything else that waits gets a name, for the helpers to see."""
        if not (user := self._waits_in(node)):
            return new
        self.waiting += 1
        if not self.shared.writes:
            return new
        is_term = isinstance(getattr(user, "operator", None), _ARITHMETIC) and user.left is node
        if tree.dotted(node) and (is_term or (isinstance(user, _DISPLAYS) and self.parent[self.parent[node]] is user)):
            self.ledger.late.add(user)
            return new
        held = tree.atom(cst.NamedExpr(cst.Name(f"_waiting{self.waiting}"), cst.List([cst.Element(new)])))
        return cst.Subscript(held, [cst.SubscriptElement(cst.Index(cst.Integer("0")))])

    def display(self, node: Any) -> Any:
        new = self.ledger.inside(node)
        return self._through("latest", new) if node in self.ledger.late else new

    def result(self, node: cst.Return) -> Any:
        """What a `forward` returns, if that may hold one tensor twice, or need not all of its inputs."""
        new, scope = self.ledger.inside(node), self.scopes.scope[node]
        if node.value is None or tree.dotted(getattr(scope.node, "name", None)) != "forward":
            return new
        leaves, unused = _leaves(node.value), self._unused(scope.node)
        groups = [self._kin(leaf) for leaf in leaves if self.kinds.of(leaf) is not Kind.PLAIN]
        repeats = any(sum(name in group for group in groups) > 1 for name in map(tree.dotted, leaves) if name)
        return new.with_changes(value=self._through("returned", new.value, *unused)) if repeats or unused else new

    def _unused(self, forward: Any) -> list[cst.Name]:
        """The inputs of which a `forward` reads the shape at most, unless its file uses the class as a part."""
        scopes, taken = self.scopes, forward.params.params
        owner = scopes.scope[forward].node
        if not isinstance(owner, cst.ClassDef) or not taken or taken[0].name.value != "self":
            return []
        parts = (scopes.scope[name].enclosing(cst.ClassDef) for name in scopes.reads if name.value == owner.name.value)
        if any(part and part.node is not owner for part in parts):
            return []
        names = (each for each in tree.descendants(forward.body) if isinstance(each, cst.Name) and each in self.parent)
        read = {each.value for each in names if tree.last_name(self.parent[each]) not in (*FACTS, each.value)}
        return [cst.Name(each.name.value) for each in taken[1:] if not each.default and each.name.value not in read]

    def _through(self, helper: str, *values: Any) -> Any:
        return self.ledger.call(helper, *(tree.atom(each) if isinstance(each, cst.Tuple) else each for each in values))

    def _kin(self, node: Any) -> set[str]:
        """The names whose very tensor an expression may be, or hold."""
        if isinstance(node, cst.Subscript):
            return self._kin(node.value) if self.kinds.of(node.value) not in (Kind.TENSOR, Kind.LIKELY) else set()
        bindings = [each for each in self.kinds.bindings(node) if each.value is not None]
        sources = [leaf for each in bindings for leaf in _leaves(each.value)]
        for each in bindings if self.kinds.of(node) is Kind.CONTAINER else ():
            calls = tree.descendants(self.scopes.scope[each.node].node)
            adds = (call for call in calls if tree.dotted(getattr(call, "func", None)) == f"{each.name}.append")
            sources += [argument.value for call in adds for argument in call.args]  # type: ignore[attr-defined]
        return {tree.dotted(each) for each in (node, *sources)} - {""}

    def _waits_in(self, node: Any) -> Any:
        """The expression in which a tensor, or a view of it, is followed by a call that may change it."""
        parent = self.parent.get(node)
        is_receiver = isinstance(parent, cst.Attribute) and f"torch.Tensor.{parent.attr.value}" in entries()
        if not is_receiver and not isinstance(parent, (cst.BinaryOperation, cst.Comparison, cst.Arg, cst.Element)):
            return None
        if node in self.scopes.targets or self.kinds.of(node) not in LIKELY_TENSORS:
            return None
        if not (name := self.ownership.viewed(node)):
            return None
        step: Any = parent if is_receiver else node
        while isinstance(user := self.parent[step], (*_PASSING, cst.BinaryOperation, cst.Comparison, cst.Call)):
            later = (each for each in tree.children(user) if self.scopes.order.get(each, -1) > self.scopes.order[step])
            calls = [call for each in later for call in tree.descendants(each) if isinstance(call, cst.Call)]
            if any(self._may_change(call, self._kin(node) | {name}) for call in calls):
                return user if self.kinds.can_be_named(user) else None
            if not isinstance(step := user, _PASSING):
                break
        return None

    def _may_change(self, call: cst.Call, names: set[str]) -> bool:
        op, method = self.names.of(call.func), tree.last_name(call.func)
        operands = [argument.value for argument in call.args]
        if op.startswith("torch.") or (f"torch.Tensor.{method}" in entries() and "self." not in tree.dotted(call.func)):
            name = op.rpartition(".")[2] or method
            if not name.endswith("_") and not (len(operands) > 1 and tables.ACTIVATIONS.fullmatch(name)):
                return False
            operands = operands[:1] if op else [call.func.value]  # type: ignore[attr-defined]
        elif self._only_reads(call.func):
            return False
        return any(({self.ownership.viewed(each)} | self._kin(each)) & names for each in operands)

    def _only_reads(self, layer: Any) -> bool:
        """Whether this is a built-in, or a layer or a chain that starts by making a new tensor."""
        if isinstance(layer, cst.Call):
            op = self.names.torch(layer.func)
            is_chain = op == "torch.nn.Sequential" and bool(layer.args)
            return self._only_reads(layer.args[0].value) if is_chain else bool(tables.MAKERS.match(op))
        made = self.kinds.values(layer)
        if not made:
            return isinstance(layer, cst.Name)
        return all(isinstance(value, cst.Call) and self._only_reads(value) for value in made)


def _leaves(node: Any) -> list[Any]:
    return [leaf for item in node.elements for leaf in _leaves(item.value)] if isinstance(node, _DISPLAYS) else [node]
