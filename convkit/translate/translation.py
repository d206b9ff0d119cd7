"""Translate one file: find each use of torch, apply its rule, and record what became of it."""

from __future__ import annotations

import traceback
from typing import Any

import libcst as cst

from convkit.formats.python import tree
from convkit.formats.python.printing import printed
from convkit.mapping.rules import Rule
from convkit.system.errors import Unsupported, first_line
from convkit.translate import tables
from convkit.translate.builder import Builder, Code, Uses
from convkit.translate.catalogue import entries, namespace_name, namespaces
from convkit.translate.imports import Imports
from convkit.translate.kinds import NO_TENSORS, TENSORS, Kind
from convkit.translate.ledger import Ledger, Shared
from convkit.translate.library import helpers
from convkit.translate.native import Native
from convkit.translate.operators import Operators
from convkit.translate.order import Order
from convkit.translate.ownership import Ownership
from convkit.translate.rules import Misfit, built_in
from convkit.translate.views import Views


class Translation(Ledger):
    """One pass over a file. `text` is the result, with a comment above each gap."""

    def __init__(self, ownership: Ownership, shared: Shared) -> None:
        super().__init__(ownership, shared)
        self.imports = Imports(self)
        self.views, self.order = Views(self), Order(self)
        self.native = Native(self, shared.survey) if shared.survey else None
        self.operators = Operators(self, self.native)
        self._handlers: dict[type, Any] = {
            cst.Name: self._reference,
            cst.Attribute: self._reference,
            cst.Call: self._call,
            cst.Subscript: self.views.subscript,
            cst.Expr: lambda node: (self.native and self.native.statement(node)) or self.views.docstring(node),
            cst.Assign: self._assignment,
            cst.List: self.order.display,
            cst.Tuple: self.order.display,
            cst.Return: self.order.result,
            cst.Annotation: self._annotation,
            cst.Import: self.imports.statement,
            cst.ImportFrom: self.imports.statement,
            cst.BinaryOperation: self.operators.binary,
            **dict.fromkeys((cst.UnaryOperation, cst.NamedExpr, cst.IfExp), self.inside),  # they may be conditions
            cst.BooleanOperation: self.views.choice,
            cst.Comparison: self.operators.comparison,
            cst.AugAssign: self.operators.update,
        }
        module = self.rewrite(self.document.module)
        finished = self.imports.finish(module)
        self.text = self.document.text if finished is self.document.module else printed(finished, finished)
        if self.document.text.endswith("\r") and not self.text.endswith("\r"):  # libcst drops it
            self.text += "\r"
        self.mappings.sort(key=lambda mapping: mapping.node.native.line)

    def rewrite(self, node: Any) -> Any:
        """The translation of any node."""
        if handler := self._handlers.get(type(node)):
            return self.order.operand(node, self.views.condition(node, handler(node)))
        if not hasattr(node, "leading_lines") or isinstance(node, cst.SimpleStatementSuite):
            return self.inside(node)
        outer, self._comments = self._comments, []
        self._is_one_line = isinstance(node, cst.SimpleStatementLine) and self._fits_one_line(node)
        new = self.inside(node)
        if self._comments:
            added = [cst.EmptyLine(comment=cst.Comment(text)) for text in self._comments]
            new = new.with_changes(leading_lines=[*new.leading_lines, *added])
        self._comments, self._is_one_line = outer, False
        return new

    def _fits_one_line(self, node: cst.SimpleStatementLine) -> bool:
        lines = self.document.positions
        return lines.of(node.body[0])[0] == lines.of(node.body[-1])[1]

    def _op(self, node: Any) -> str:
        """The torch name of a node, unless it reaches into a known object, as `nn.Module.__init__` does."""
        op = self.names.torch(node)
        if op and op not in entries() and op not in self.shared.overrides and isinstance(node, cst.Attribute):
            owners = (op.rsplit(".", depth)[0] for depth in range(1, op.count(".")))
            if any(owner in entries() and owner != "torch.Tensor" for owner in owners) or op.endswith("__dict__"):
                return ""
        return op

    def _reference(self, node: Any) -> Any:
        op = self._op(node)
        if not op:
            return node if isinstance(node, cst.Name) else self._attribute(node)
        if op in tables.SETTINGS:
            self.record(node, op, ["compat.settings"])
            name = cst.Name(op.removeprefix("torch.backends.").replace(".", "_"))
            return self.replace(node, cst.Attribute(self.uses.refer("settings"), name))
        if node in self.scopes.targets:
            self.gap(node, op, "assigning to a name in torch cannot be translated", "remove the assignment")
            return node
        if op in namespaces():
            return self.replace(node, self._namespace(node, op))
        own = self.native.reference(node, op) if self.native else ""
        value = self.uses.chosen(own or entries()[op].value) if op in entries() else ""
        if op in self.shared.overrides:
            self.gap(node, op, "your rule translates calls, and here it is not called", "wrap it in a lambda")
        elif not value:
            self.no_rule(node, op)
        else:
            self.record(node, op, [f"compat.{value}" if value in helpers() else value])
            if value.startswith("paddle.nn.init."):
                return self.replace(node, self.call("returning", self.uses.refer(value)))
            return node if self.imports.keeps(node) and not own else self.replace(node, self.uses.refer(value))
        return node

    def _attribute(self, node: cst.Attribute) -> Any:
        value = self.rewrite(node.value)
        new = node if value is node.value else node.with_changes(value=value)
        name = node.attr.value
        if name in tables.PADDLES_OWN and node in self.scopes.targets and self._is_layer_member(node):
            reason = f"Paddle's layers have a method called {name}, which would hide this attribute"
            self.gap(node, "torch.nn.Module.__setattr__", reason, "give the attribute another name")
        elif name in tables.MISSING_ATTRIBUTES and self.kinds.of(node.value) in TENSORS:
            self.no_rule(node, f"torch.Tensor.{name}")
        elif name in ("real", "imag") and self.kinds.of(node.value) not in NO_TENSORS and self._is_read(node):
            self.record(node, f"torch.Tensor.{name}", [f"compat.{name}_part"], built_in().find(f"torch.{name}", None))
            return self.replace(node, self.call(f"{name}_part", tree.atom(value)))
        elif name == "is_floating_point" and tree.last_name(node.value) == "dtype":
            self.record(node, "torch.dtype.is_floating_point", ["compat.is_floating_point"])
            return self.replace(node, self.call("is_floating_point", value))
        return self.views.attribute(node, self.native.attribute(node, new) if self.native else new)

    def _is_layer_member(self, node: cst.Attribute) -> bool:
        """Whether this stores what may be a layer or a parameter on a layer."""
        owner = self.scopes.scope[node].enclosing(cst.ClassDef)
        value = getattr(self.scopes.parent[self.scopes.parent[node]], "value", None)
        if owner is None or tree.dotted(node.value) != "self" or not isinstance(value, cst.Call):
            return False
        bases = (self.names.torch(base.value) for base in owner.node.bases)
        is_layer = "forward" in owner.bindings or any(base.startswith("torch.nn.") for base in bases)
        return is_layer and self.kinds.of(value) not in NO_TENSORS

    def _is_read(self, node: cst.Attribute) -> bool:
        """Whether an attribute of some other object is read, rather than assigned or called."""
        called = getattr(self.scopes.parent[node], "func", None) is node
        return not called and node not in self.scopes.targets and tree.dotted(node.value) != "self"

    def _namespace(self, node: Any, op: str) -> Any:
        """A module that is used as a value: a table of its names, unless it is only tested for being there."""
        if isinstance(self.scopes.parent[node], (cst.Comparison, cst.ComparisonTarget, cst.If, cst.Expr, cst.IfExp)):
            self.record(node, op, ["paddle"])
            return self.uses.refer("paddle")
        self.uses.namespaces.add(op)
        self.uses.needs_compat = True
        self.record(node, op, [f"compat.{namespace_name(op)}"])
        return tree.path(f"{self.uses.compat}.{namespace_name(op)}")

    def _annotation(self, node: cst.Annotation) -> Any:
        """Types in quotes are never run, but they should not name a library that is gone."""
        if isinstance(node.annotation, cst.SimpleString):
            text = node.annotation.value
            for theirs, ours in tables.QUOTED_TYPES.items():
                text = text.replace(theirs, ours)
            return node if text == node.annotation.value else node.with_changes(annotation=cst.SimpleString(text))
        return self._tensors_named(node)

    def _tensors_named(self, node: Any) -> Any:
        """An annotation, or a part of one, in which every type of tensor is Paddle's one class."""
        if self.names.torch(node).lower().endswith("tensor") and not self.imports.keeps(node):
            return self.uses.refer("paddle.Tensor")
        is_leaf = isinstance(node, (cst.Name, cst.Attribute, cst.Call))
        return self.rewrite(node) if is_leaf else tree.rebuilt(node, self._tensors_named)

    def _assignment(self, node: cst.Assign) -> Any:
        ops = [self.names.torch(target.target) for target in node.targets]
        if self.names.is_alias(node):
            return self.imports.removed(node)
        if all(op in tables.SETTINGS and op not in self.shared.passed_around for op in ops):
            for op in ops:
                self.record(node, op, [])
            has_effect = any(isinstance(part, cst.Call) for part in tree.descendants(node.value))
            return cst.Expr(self.rewrite(node.value)) if has_effect else self.imports.removed(node)
        if tree.dotted(node.value) == "None":
            return self.imports.fallback(node)
        return self.inside(node)

    def _call(self, node: cst.Call) -> Any:
        function = node.func
        if self.names.torch(node):  # getattr(nn, "ReLU")
            return self._reference(node)
        if (op := self._op(function)) and op not in namespaces():
            return self._apply(op, node, node.with_changes(args=[self.rewrite(a) for a in node.args]), method=False)
        if self.names.is_builtin(function, "hasattr") and len(node.args) == 2:
            space, name = self.names.torch(node.args[0].value), tree.literal(node.args[1].value)
            op = f"{space}.{name}"
            if space in namespaces() and (op in entries() or op in namespaces()):
                self.record(node, op, ["True"])
                return self.replace(node, cst.Name("True"))
        new = self.inside(node)
        if self.names.is_builtin(function, "isinstance") and len(node.args) == 2:
            return self._instance_test(node, new)
        if isinstance(function, cst.Attribute) and not self.kinds.is_numpy_on_tensor(node):
            return self._method(node, new, function.value, function.attr.value)
        if isinstance(function, cst.Call) and self.names.is_builtin(function.func, "getattr"):
            return self._looked_up(node, new, function)
        return self.operators.builtin(node, new)

    def _instance_test(self, node: cst.Call, new: cst.Call) -> Any:
        """While a model is exported, its tensors are of another class than `paddle.Tensor`."""
        wanted = node.args[1].value
        if self.names.torch(wanted) == "torch.Tensor":
            return new.with_changes(func=self.uses.refer("paddle.is_tensor"), args=[cst.Arg(new.args[0].value)])
        if self.names.torch(wanted) == "torch.utils.data.Dataset":  # only Paddle's is the base of them all
            return new.with_changes(args=[new.args[0], cst.Arg(self.uses.refer("paddle.io.Dataset"))])
        if any(self.names.torch(item.value) == "torch.Tensor" for item in getattr(wanted, "elements", ())):
            listed: Any = new.args[1].value
            more = listed.with_changes(elements=[*listed.elements, cst.Element(self.uses.refer("paddle.pir.Value"))])
            return new.with_changes(args=[new.args[0], new.args[1].with_changes(value=more)])
        return new

    def _looked_up(self, node: cst.Call, new: Any, lookup: cst.Call) -> Any:
        """`getattr(x, "max")(1)` is `x.max(1)`."""
        if len(lookup.args) != 2 or any(argument.star for argument in lookup.args):
            return new
        owner, name = lookup.args[0].value, tree.literal(lookup.args[1].value)
        if isinstance(name, str) and name.isidentifier():
            spelled = new.with_changes(func=cst.Attribute(tree.atom(new.func.args[0].value), cst.Name(name)))
            translated = self._method(node, spelled, owner, name)
            return new if translated is spelled else self.replace(new, translated)
        if self.kinds.of(owner) in TENSORS:
            reason = "the name of this method is not known before running, and Paddle's may differ"
            self.gap(node, "torch.Tensor.__getattr__", reason, "call the method by its name")
        return new

    def _method(self, node: cst.Call, new: cst.Call, owner: Any, name: str) -> Any:
        kind, at = self.kinds.of(owner), getattr(node.func, "attr", node)
        self._calls[at] = node
        owners = ["torch.Tensor", "torch.nn.Module"]
        if tree.dotted(owner) == "self":
            owners = [] if name in self.scopes.defined or self.kinds.of(node.func) is not Kind.UNKNOWN else owners[1:]
        elif kind in NO_TENSORS or (self.names.of(owner) and self._is_module(owner)):
            return new
        if name in tables.FLOAT_CASTS and kind not in TENSORS and self.is_model(node, owner):
            owners.reverse()  # the layer's method comes first
        if name in ("train", "eval") and "train" not in self.shared.defined:
            return new  # Paddle's differ only in not calling a child's own `train`
        if name == "parameters" and not self._is_iterated(node):
            return new
        ops = [f"{each}.{name}" for each in owners]
        op = next((op for op in ops if op in self.shared.overrides or op in entries()), "")
        if not op:
            sure = kind in TENSORS or ("_" in name and name not in self.shared.defined)
            if sure and (missing := next((op for op in ops if op in tables.MISSING_METHODS), "")):
                self.no_rule(at, missing)
            return new
        if kind not in TENSORS and name not in tables.TEXT_METHODS:
            if any(isinstance(a.value, cst.BaseString) and not a.keyword for a in node.args):
                return new
        if name == "view" and len(node.args) == 1 and self.names.torch(node.args[0].value):
            self.gap(at, op, "Paddle reads the bits as another dtype than the one named", "go through NumPy")
            return new
        if op not in self.shared.overrides and (spelled := self.views.method(node, new, name)):
            return spelled
        return self._apply(op, node, new, method=True, sure=kind in TENSORS and len(owners) > 1)

    def _is_module(self, node: Any) -> bool:
        """Whether an imported name is a library's, and so no tensor of the project's."""
        name = self.names.of(node)
        ours = self.names.project.find(name.rpartition(".")[0] or name, self.document)
        return not name.startswith(".") and ours is None

    def _is_iterated(self, node: cst.Call) -> bool:
        """Paddle's `parameters()` is a list, which only `next` cannot take."""
        parent = self.scopes.parent[node]
        if isinstance(parent, cst.Arg):
            return tree.dotted(getattr(self.scopes.parent[parent], "func", None)) == "next"
        return isinstance(parent, cst.Attribute)

    def _apply(self, op: str, old: cst.Call, call: cst.Call, *, method: bool, sure: bool = True) -> Any:
        at = old.func.attr if method and isinstance(old.func, cst.Attribute) else old
        custom = self.shared.overrides.find(op, None)
        rule = custom or built_in().find(op, None)
        if rule is None:
            self.no_rule(at, op)
            return call
        if self.native and not custom:
            g = Builder(op, call, self.uses, method=method)
            if (made := self.native.call(old, g)) is not None:
                self.record(at, op, g.becomes or [op.replace("torch", "paddle")], rule)
                is_loose = isinstance(self.scopes.parent[old], (cst.Arg, cst.Assign, cst.Return, cst.Expr))
                return self.replace(call, made.node if is_loose else tree.atom(made.node))
        if not self.native and not custom:
            call = self.views.unshared(op, old, call)
        kept = not custom and self.imports.keeps(old.func) and not (entries()[op].renamed and entries()[op].helper)
        is_exact = self.native is None or op in self.native.survey.exact
        plain = not kept and not (is_exact and op in self.shared.passed_around)
        g = Builder(op, call, Uses() if kept else self.uses, method=method, plain=plain)
        try:
            new = g.result(_run(rule, g) if custom else rule(g))
        except Unsupported as refusal:
            if sure or not isinstance(refusal, Misfit):
                self.gap(at, op, refusal.reason, refusal.hint, rule=rule)
            return call
        except Exception as error:
            reason = f"the rule {rule.name} raised {type(error).__name__}: {first_line(error)}"
            self.gap(at, op, reason, trace=traceback.format_exc(), rule=rule)
            return call
        if sure or new is not call:
            self.record(at, op, g.becomes, rule, "custom" if custom else "mapped")
        if kept:  # the import binds the name, and only the keywords may have changed
            return call.with_changes(args=new.args)
        return self.replace(call, tree.atom(new))


def _run(rule: Rule, g: Builder) -> Any:
    """Call a user's rule with the arguments as they are written."""
    if any(argument.star for argument in g.arguments):
        raise Unsupported("a rule cannot see what * or ** passes", hint="write the arguments out")
    keywords = {a.keyword.value: Code(a.value) for a in g.arguments if a.keyword}
    return rule(g, *(Code(a.value) for a in g.arguments if not a.keyword), **keywords)
