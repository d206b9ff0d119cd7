"""Indexing, shapes and conditions, where Paddle's tensors, or its exporter, treat the same syntax otherwise."""

from __future__ import annotations

import re
from itertools import islice
from typing import Any

import libcst as cst

from convkit.formats.python import tree
from convkit.translate import tables
from convkit.translate.catalogue import entries
from convkit.translate.kinds import LIKELY_TENSORS, NO_TENSORS, SETUP, TENSORS, Kind
from convkit.translate.ledger import Rewriter
from convkit.translate.names import remembered

_SIGNED = {"min", "max", "sum", "mean", "prod", "dot", "det", "trace", "sign"}
_QUESTIONS = re.compile(r"(is|has)_\w+|is(nan|inf|finite)|any|all|allclose|eq|equal|ne|[lg][te]|bool|hasattr|callable")


class Views(Rewriter):
    """The part of a translation that rewrites what is no call of a function or an operator."""

    def subscript(self, node: cst.Subscript) -> Any:
        """`x[ids]` goes through `compat.reading`, and `x[0] = y` through `compat.writing` if `x` may be shared."""
        new, kind = self.ledger.inside(node), self.kinds.of(node.value)
        items = [getattr(element.slice, "value", None) for element in node.slice]
        if kind in NO_TENSORS or any(isinstance(item, cst.BaseString) for item in items) or self._is_type(node):
            return self._as_tuple(node, new)
        is_sure = len(items) > 1 or kind in TENSORS
        picks = any(item is not None and self._may_pick(item, is_sure) for item in items)
        if node not in self.scopes.targets or isinstance(self.parent[node], cst.Del):
            return self._through("reading", "__getitem__", node, new) if picks else new
        is_setup = tree.last_name(node.value) == "data" and not self.kinds.is_in_forward(node)
        if self.shared.survey and not picks and tree.dotted(node.value) == f"self.{tree.last_name(node.value)}":
            is_setup |= self.kinds.is_in(node, "__init__")  # where no gradient and no export is concerned
        copied = getattr(self.parent[self.parent[node]], "value", None)
        is_shift = isinstance(copied, cst.Subscript) and tree.code(copied.value) == tree.code(node.value)
        is_alone = not is_shift and (is_setup or self.ownership.is_private(node.value))
        if picks and is_alone and len(items) == 1 and self._is_dense(node.value):
            return new
        is_tensor = is_sure or kind is Kind.LIKELY or (items == [None] and self.kinds.is_in_forward(node))
        if not picks and (is_alone or not is_tensor):
            return new
        is_simple = not is_shift and (not picks or sum(item is not None for item in items) == 1)
        is_simple &= bool(tree.dotted(node.value)) and not self.ownership.has_views(node.value)
        helper = "changing" if is_simple and self.shared.survey else "writing"
        return self._through(helper, "__setitem__", node, new)

    def unshared(self, op: str, old: cst.Call, new: cst.Call) -> cst.Call:
        """An activation with `inplace="unshared"` for `True`, if its input has no view for the helpers to look for."""
        space, _, name = op.rpartition(".")
        if space not in ("torch.nn", "torch.nn.functional") or not tables.ACTIVATIONS.fullmatch(name.lower()):
            return new
        helper = entries()[op].helper
        if not helper or not helper.signature or any(argument.star for argument in old.args):
            return new
        given = [tree.dotted(a.keyword) or each for a, each in zip(old.args, helper.signature.parameters, strict=False)]
        if "inplace" not in given or tree.literal(old.args[at := given.index("inplace")].value) is not True:
            return new
        if space == "torch.nn":
            is_read = any(".inplace" in each.text for each in self.names.project.documents)
            is_alone = not is_read and self.ownership.gets_spent_inputs(old)
        else:
            is_alone = given[0] == "input" and self.ownership.is_spent(old.args[0].value)
        flag = new.args[at].with_changes(value=cst.SimpleString('"unshared"'))
        return new.with_changes(args=[*new.args[:at], flag, *new.args[at + 1 :]]) if is_alone else new

    def _through(self, helper: str, method: str, node: cst.Subscript, new: cst.Subscript) -> Any:
        return new.with_changes(value=self.ledger.through(node, method, helper, tree.atom(new.value)))

    def _is_type(self, node: Any) -> bool:
        while isinstance(node, (cst.Subscript, cst.SubscriptElement, cst.Index, cst.BinaryOperation)):
            if self.names.of(getattr(node, "value", None)).startswith("typing"):
                return True
            node = self.parent[node]
        return isinstance(node, cst.Annotation)

    def _may_pick(self, item: Any, of_tensor: bool) -> bool:
        """Whether a part of an index may be a tensor, an array or a list."""
        kind = self.kinds.of(item)
        if kind in TENSORS or isinstance(item, cst.List):
            return True
        return of_tensor and (
            kind is not Kind.PLAIN or self.kinds.is_from_numpy(item) or tree.code(item).startswith("range(")
        )

    def _is_dense(self, node: Any) -> bool:
        made = (tree.last_name(getattr(value, "func", None)) for value in self.kinds.values(node))
        return all(name.endswith(("zeros", "ones", "_like", "full", "clone", "empty")) for name in made)

    def method(self, node: cst.Call, new: Any, name: str) -> Any:
        """`size` and `view`, which `paddle.jit.save` cannot take, as `shape` and `reshape`; else nothing."""
        owner, given = new.func.value, [argument.value for argument in node.args]
        is_tensor = self.kinds.of(getattr(node.func, "value", node)) in TENSORS or self.kinds.is_in_forward(node)
        if name == "size" and len(given) < 2 and name not in self.shared.defined and (given or is_tensor):
            if any(argument.star for argument in node.args):
                return None
            result: Any = cst.Attribute(owner, cst.Name("shape"))
            index = [cst.SubscriptElement(cst.Index(argument.value)) for argument in new.args]
            result = cst.Subscript(result, index) if index else self._as_tuple(node, result)
        elif name == "view" and given and not any(argument.keyword for argument in node.args):
            if len(given) == 1 and not (is_tensor and not self.names.of(given[0])):
                return None
            result = new.with_changes(func=new.func.with_changes(attr=cst.Name("reshape")))
        else:
            return None
        becomes = "paddle.Tensor.shape" if name == "size" else "paddle.Tensor.reshape"
        self.ledger.record(getattr(node.func, "attr", node), f"torch.Tensor.{name}", [becomes])
        return self.ledger.replace(new, result)

    def _as_tuple(self, node: Any, new: Any) -> Any:
        """A shape beside a tuple. While a model is exported it is a list, which a tuple neither joins nor equals."""
        parent, text = self.parent[node], tree.code(node)
        if not isinstance(parent, (cst.BinaryOperation, cst.Comparison)) or not (".size()" in text or ".shape" in text):
            return new
        others = [getattr(part, "comparator", part) for part in tree.children(parent)]
        is_slice = not isinstance(node, cst.Subscript) or isinstance(node.slice[0].slice, cst.Slice)
        beside_tuple = any(isinstance(part, cst.Tuple) for part in others)
        return cst.Call(cst.Name("tuple"), [cst.Arg(new)]) if is_slice and beside_tuple else new

    def attribute(self, node: cst.Attribute, new: Any) -> Any:
        """`shape` and `data`, as an exported model needs them."""
        name, parent = node.attr.value, self.parent[node]
        if name == "shape":
            return self._as_tuple(node, new)
        is_read = node not in self.scopes.targets and parent not in self.scopes.targets
        asks = tree.last_name(parent) in ("size", "shape", "new")
        if name != "data" or not is_read or not self._is_exported(node) or tree.dotted(node.value) == "self":
            return new
        kind, inner = self.kinds.of(node.value), tree.last_name(node.value)
        may_be_packed = "pack" in self.ledger.document.text
        if (kind in TENSORS and inner != "grad") or (asks and kind is Kind.LIKELY and not may_be_packed):
            return self.ledger.replace(new, cst.Call(cst.Attribute(new.value, cst.Name("detach"))))
        return new

    def docstring(self, node: cst.Expr) -> Any:
        """A method's docstring, indented throughout. Paddle cannot export one that is not, as where tabs crept in."""
        text, document = node.value, self.ledger.document
        if not isinstance(text, cst.SimpleString) or "\n" not in text.value or not self._is_exported(node):
            return self.ledger.inside(node)
        line = document.lines[document.positions.of(node)[0] - 1]
        indent = line[: len(line) - len(line.lstrip())]
        even = re.sub(rf"\n(?!{indent[: len(indent) // 2]})[ \t]*(?=\S)", f"\n{indent}", text.value)
        return node if even == text.value else node.with_changes(value=text.with_changes(value=even))

    def _is_exported(self, node: Any) -> bool:
        return self.kinds.is_in_forward(node) and not self.kinds.is_in(node, SETUP)

    def condition(self, node: Any, new: Any) -> Any:
        """`if total:`, where `total` is a tensor that may be negative."""
        if isinstance(node, cst.BooleanOperation) or not self._is_tested(node) or not self._may_be_negative(node):
            return new
        return self.ledger.through(node, "__bool__", "truth", new)

    def choice(self, node: cst.BooleanOperation) -> Any:
        """`total or 1` as a value. It gives `total` itself, so the test is written out beside it."""
        if self._is_tested(node) or not self._may_be_negative(node.left):
            return self.ledger.inside(node)
        operands = [node.left, node.right]
        while isinstance(first := operands[0], cst.BooleanOperation) and type(first.operator) is type(node.operator):
            operands[:1] = first.left, first.right
        if not all(map(tree.dotted, operands[:-1])) and not self.kinds.can_be_named(node):
            return self.ledger.inside(node)
        *earlier, written = map(self.ledger.rewrite, operands)
        for old, new in reversed(list(zip(operands, earlier, strict=False))):
            kept = new if tree.dotted(new) else cst.Name("_tested")
            test: Any = self.ledger.through(old, "__bool__", "truth", new if kept is new else cst.NamedExpr(kept, new))
            test = test if isinstance(node.operator, cst.Or) else cst.UnaryOperation(cst.Not(), test)
            written = cst.IfExp(test, kept, written)
        return self.ledger.replace(node, tree.atom(written))

    @remembered(False)
    def _is_tested(self, node: Any) -> bool:
        """Whether only the truth of an expression matters."""
        parent: Any = self.parent.get(node)
        if isinstance(parent, cst.BooleanOperation):
            return self._is_tested(parent)
        if isinstance(parent, cst.Element) or getattr(parent, "elt", None) is node:
            return self._is_given_to(self.parent[parent] if isinstance(parent, cst.Element) else parent, "any", "all")
        if isinstance(parent, cst.Arg):
            return self._is_given_to(node, "bool", "any", "all")
        return getattr(parent, "test", None) is node or isinstance(getattr(parent, "operator", None), cst.Not)

    def _is_given_to(self, node: Any, *builtins: str) -> bool:
        return self.names.is_builtin(getattr(self.parent.get(self.parent[node]), "func", None), *builtins)

    @remembered(False)
    def _may_be_negative(self, node: Any) -> bool:
        if isinstance(node, cst.NamedExpr):
            return self._may_be_negative(node.value)
        if isinstance(node, cst.BooleanOperation):
            return self._may_be_negative(node.left) or self._may_be_negative(node.right)
        method = tree.last_name(getattr(node, "func", None))
        if isinstance(node, cst.Comparison) or _QUESTIONS.fullmatch(method) or self.kinds.of(node) in NO_TENSORS:
            return False
        is_likely = self.kinds.of(node) in LIKELY_TENSORS and not tree.code(node).endswith("bias")
        return is_likely or any(map(self._may_give_tensor, self._calls_behind(node)))

    def _may_give_tensor(self, call: cst.Call) -> bool:
        """Such as `x.min()`, where `x` is not known to be a tensor, or a function of a tensor that is no question."""
        name = tree.last_name(call.func) or tree.dotted(call.func)
        takes_tensor = any(self._may_be_negative(argument.value) for argument in call.args)
        return name in _SIGNED or (takes_tensor and not _QUESTIONS.fullmatch(name))

    def _calls_behind(self, node: Any) -> list[cst.Call]:
        found = [node]
        for part in islice(found, 32):  # the nearest sources speak for the rest
            is_computed = isinstance(part, (cst.BinaryOperation, cst.UnaryOperation))
            sources = tree.children(part) if is_computed else self.kinds.values(part)
            found += [each for each in sources if each not in found and self.kinds.of(each) not in NO_TENSORS]
        return [part for part in found if isinstance(part, cst.Call)]
