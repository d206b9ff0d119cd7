"""Which assignments, imports and parameters a name can refer to."""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import dataclass, field
from typing import Any, Literal

import libcst as cst

from convkit.formats.python.tree import children, dotted

How = Literal["import", "assign", "update", "unpack", "loop", "parameter", "define", "other"]
_COMPREHENSIONS = (cst.ListComp, cst.SetComp, cst.DictComp, cst.GeneratorExp)
_FARTHEST = 64  # with more bindings in play than this, the nearest ones speak for the rest


@dataclass(eq=False)
class Binding:
    """One place where a name gets a value."""

    name: str
    how: How
    node: Any
    """The statement, import alias or parameter."""
    order: int
    block: cst.CSTNode
    """The block that it stands in. It surely precedes only what follows it in that block."""
    value: Any = None
    """The expression that is assigned, unpacked or looped over."""
    imported: str = ""
    """The dotted name that an import binds, with its leading dots."""


@dataclass(eq=False)
class Scope:
    """The names of a module, class, function or comprehension."""

    node: Any
    parent: Scope | None
    bindings: dict[str, list[Binding]] = field(default_factory=dict)
    stars: list[Binding] = field(default_factory=list)
    declared: dict[str, Scope] = field(default_factory=dict)
    """Where `global` and `nonlocal` names live."""
    attributes: dict[str, list[Binding]] = field(default_factory=dict)
    """For a class, what its methods assign to `self`."""

    def enclosing(self, kind: type) -> Scope | None:
        """The innermost scope of this kind of node, which may be this one."""
        if isinstance(self.node, kind):
            return self
        return self.parent.enclosing(kind) if self.parent else None


class Scopes:
    """The parents, scopes and bindings of one module, from a single pass over it."""

    def __init__(self, module: cst.Module) -> None:
        self.top = Scope(module, None)
        self.parent: dict[cst.CSTNode, Any] = {}
        self.scope: dict[cst.CSTNode, Scope] = {}
        self.order: dict[cst.CSTNode, int] = {}
        self.reads: list[cst.Name] = []
        self.targets: set[cst.CSTNode] = set()
        """Names, attributes and subscripts that are assigned or deleted."""
        self.defined: set[str] = set()
        """The names of all functions and methods."""
        self._ends: dict[cst.CSTNode, int] = {}
        self._visit(module, None, self.top, module)

    def reaching(self, name: cst.Name) -> list[Binding]:
        """The bindings whose value `name` may have where it is read, the latest first."""
        start = self.scope[name]
        scope: Scope | None = start.declared.get(name.value, start)
        immediate = scope is start
        while scope:
            bindings = scope.bindings.get(name.value)
            if bindings and (scope is start or not isinstance(scope.node, cst.ClassDef)):
                found = self._before(name, bindings) if immediate else self.final(scope, name.value)
                if found or isinstance(scope.node, (cst.FunctionDef, cst.Lambda)):
                    return found
            immediate &= not isinstance(scope.node, (cst.FunctionDef, cst.Lambda))
            scope = scope.parent
        return []

    def final(self, scope: Scope, name: str) -> list[Binding]:
        """The bindings that code which runs later, such as a function's body, may see."""
        return scope.bindings.get(name, [])[: -_FARTHEST - 1 : -1]

    def surely_precedes(self, binding: Binding, node: cst.CSTNode) -> bool:
        """Whether an earlier binding has always run when `node` does, rather than in one branch only."""
        return self.order[binding.block] <= self.order[node] <= self._ends[binding.block]

    def _before(self, name: cst.Name, bindings: list[Binding]) -> list[Binding]:
        at = self.order[name]
        split = bisect_left(bindings, at, key=lambda binding: binding.order)
        found, since = [], -1
        for binding in reversed(bindings[max(0, split - _FARTHEST) : split]):
            found.append(binding)
            if self.surely_precedes(binding, name):
                since = binding.order
                break
        node, end = self.parent[name], -1
        while node is not None and self.order[node] >= since:
            if isinstance(node, (cst.For, cst.While)):
                end = self._ends[node]
            node = self.parent[node]
        return found + [binding for binding in bindings[split : split + _FARTHEST] if binding.order <= end]

    def _bind(self, scope: Scope, name: str, how: How, node: Any, block: Any, value: Any = None) -> Binding:
        binding = Binding(name, how, node, len(self.order) - 1, block, value)
        scope.declared.get(name, scope).bindings.setdefault(name, []).append(binding)
        return binding

    def _assign(self, target: Any, scope: Scope, how: How, node: Any, block: Any, value: Any = None) -> None:
        self.targets.add(target)
        if isinstance(target, cst.Name):
            self._bind(scope, target.value, how, node, block, value)
        elif isinstance(target, (cst.Tuple, cst.List)):
            paired = how == "assign" and isinstance(value, cst.Tuple) and len(value.elements) == len(target.elements)
            for index, element in enumerate(target.elements):
                if paired and not isinstance(element, cst.StarredElement):
                    self._assign(element.value, scope, how, node, block, value.elements[index].value)
                else:
                    self._assign(element.value, scope, "unpack" if value else how, node, block, value)
        elif isinstance(target, cst.Attribute) and dotted(target.value) == "self":
            if owner := scope.enclosing(cst.ClassDef):
                name = target.attr.value
                owner.attributes.setdefault(name, []).append(Binding(name, how, node, 0, block, value))

    def _visit(self, node: Any, parent: Any, scope: Scope, block: cst.CSTNode) -> None:
        self.parent[node], self.scope[node], self.order[node] = parent, scope, len(self.order)
        kind = type(node)
        if kind is cst.Name:
            self.reads.append(node)
        elif kind is cst.Attribute:
            self._visit(node.value, node, scope, block)
        elif kind in (cst.FunctionDef, cst.Lambda, cst.ClassDef):
            self._definition(node, scope, block)
        elif kind in _COMPREHENSIONS:
            self._comprehension(node, scope, block)
        elif kind in (cst.Import, cst.ImportFrom):
            self._import(node, scope, block)
        elif kind in (cst.Global, cst.Nonlocal):
            outer = scope.parent.enclosing(cst.FunctionDef) if kind is cst.Nonlocal and scope.parent else None
            scope.declared.update((item.name.value, outer or self.top) for item in node.names)
        else:
            if kind is cst.For:
                self._assign(node.target, scope, "loop", node, node, node.iter)
            inner = node if kind in (cst.IndentedBlock, cst.SimpleStatementSuite) else block
            if type(parent) is cst.With:  # its body always runs
                inner = block
            for child in children(node):
                self._visit(child, node, scope, inner)
            self._bind_targets(node, scope, block)
        self._ends[node] = len(self.order) - 1

    def _bind_targets(self, node: Any, scope: Scope, block: cst.CSTNode) -> None:
        kind = type(node)
        if kind is cst.Assign:
            for target in node.targets:
                self._assign(target.target, scope, "assign", node, block, node.value)
        elif kind in (cst.AnnAssign, cst.NamedExpr, cst.AugAssign) and node.value:
            self._assign(node.target, scope, "update" if kind is cst.AugAssign else "assign", node, block, node.value)
        elif kind is cst.AsName or (kind in (cst.MatchAs, cst.MatchStar) and node.name):
            self._assign(node.name, scope, "other", node, block)
        elif kind in (cst.Del, cst.AnnAssign):
            self.targets.add(node.target)

    def _definition(self, node: Any, scope: Scope, block: cst.CSTNode) -> None:
        inner = Scope(node, scope)
        name = getattr(node, "name", None)
        for child in children(node):
            if isinstance(child, cst.Parameters):
                self.parent[child] = node
                for parameter in children(child):
                    if isinstance(parameter, cst.Param):
                        self.parent[parameter], self.scope[parameter] = node, inner
                        self.order[parameter] = len(self.order)
                        for part in filter(None, (parameter.annotation, parameter.default)):
                            self._visit(part, parameter, scope, block)
                        self._bind(inner, parameter.name.value, "parameter", parameter, node)
            elif child is not node.body and child is not name:
                self._visit(child, node, scope, block)
        self._visit(node.body, node, inner, node)
        if name:
            self.defined.add(name.value)
            self._bind(scope, name.value, "define", node, block)

    def _comprehension(self, node: Any, scope: Scope, block: cst.CSTNode) -> None:
        inner, loop, parent = Scope(node, scope), node.for_in, node
        while loop:
            self.parent[loop], self.scope[loop], self.order[loop] = parent, inner, len(self.order)
            self._visit(loop.iter, loop, scope if loop is node.for_in else inner, block)
            self._assign(loop.target, inner, "loop", loop, node, loop.iter)
            for part in (loop.target, *loop.ifs):
                self._visit(part, loop, inner, block)
            loop, parent = loop.inner_for_in, loop
        for child in children(node):
            if child is not node.for_in:
                self._visit(child, node, inner, block)

    def _import(self, node: Any, scope: Scope, block: cst.CSTNode) -> None:
        if isinstance(node.names, cst.ImportStar):
            scope.stars.append(Binding("*", "import", node, len(self.order), block, imported=imported_from(node)))
            return
        for alias in node.names:
            name, imported = bound_by(node, alias)
            self._bind(scope, name, "import", node, block).imported = imported


def imported_from(node: cst.ImportFrom) -> str:
    """The module of a `from` import, with its leading dots."""
    return "." * len(node.relative) + dotted(node.module)


def bound_by(node: cst.Import | cst.ImportFrom, alias: cst.ImportAlias) -> tuple[str, str]:
    """The name that one part of an import binds, and the dotted name of what it is bound to."""
    full, local = dotted(alias.name), dotted(alias.asname.name) if alias.asname else ""
    if isinstance(node, cst.ImportFrom):
        return local or full, imported_from(node) + ("." if node.module else "") + full
    root = full.partition(".")[0]
    return (local, full) if local else (root, root)
