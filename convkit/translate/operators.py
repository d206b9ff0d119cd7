"""Operators whose meaning differs: Paddle does not mix integer and float tensors, and its `+=` rebinds."""

from __future__ import annotations

import re
from typing import Any

import libcst as cst

from convkit.formats.python import tree
from convkit.translate.kinds import LIKELY_TENSORS, NO_TENSORS, TENSORS, Kind
from convkit.translate.ledger import Ledger, Rewriter
from convkit.translate.native import Native

_NAMES = {
    **{"Add": "add", "Subtract": "sub", "Multiply": "mul", "Divide": "truediv", "FloorDivide": "floordiv"},
    **{"Modulo": "mod", "Power": "pow", "BitAnd": "and", "BitOr": "or", "BitXor": "xor"},
    **{"Equal": "eq", "NotEqual": "ne", "LessThan": "lt", "LessThanEqual": "le"},
    **{"GreaterThan": "gt", "GreaterThanEqual": "ge"},
}
_UNSHARED = cst.ensure_type(cst.parse_expression("f(unshared=True)"), cst.Call).args[0]


class Operators(Rewriter):
    """The part of a translation that rewrites operators."""

    def __init__(self, ledger: Ledger, native: Native | None) -> None:
        super().__init__(ledger)
        self.native = native

    def binary(self, node: cst.BinaryOperation) -> Any:
        new = self.ledger.inside(node)
        name = _NAMES.get(type(node.operator).__name__)
        if not name or not (node in self.ledger.late or self._may_mix(node.left, node.right, name)):
            return new
        call = self._call(node, f"__{name}__", f"op_{name}", new.left, new.right)
        if node in self.ledger.late:
            both = cst.List([cst.Element(argument.value) for argument in call.args[-2:]])
            call = call.with_changes(args=[*call.args[:-2], cst.Arg(self.ledger.call("latest", both), star="*")])
        return self.ledger.replace(new, call)

    def comparison(self, node: cst.Comparison) -> Any:
        new = self.ledger.inside(node)
        if len(node.comparisons) > 1:
            return new
        operator, other = node.comparisons[0].operator, node.comparisons[0].comparator
        right = new.comparisons[0].comparator
        name = _NAMES.get(type(operator).__name__)
        if isinstance(operator, (cst.In, cst.NotIn)) and self.kinds.of(other) in TENSORS:
            call = self._call(node, "__contains__", "op_contains", right, new.left)
            negated = tree.atom(cst.UnaryOperation(cst.Not(), call))
            return self.ledger.replace(new, call if isinstance(operator, cst.In) else negated)
        if not name or not self._may_mix(node.left, other):
            return new
        return self.ledger.replace(new, self._call(node, f"__{name}__", f"op_{name}", new.left, right))

    def update(self, node: cst.AugAssign) -> Any:
        """`a += b` becomes `a = compat.op_iadd(a, b)` wherever `a` may be a tensor with an alias."""
        new = self.ledger.inside(node)
        name, target = _NAMES.get(type(node.operator).__name__.removesuffix("Assign")), node.target
        if not name or self.kinds.of(target) in NO_TENSORS or self.kinds.of(node.value) is Kind.CONTAINER:
            return new
        if isinstance(node.value, cst.BaseString) or self.kinds.starts_plain(target):
            return new
        helper = f"op_i{name}"
        if self.native and self.ownership.is_private(target):
            if not self._may_mix(target, node.value, name):
                return new
            helper = f"op_{name}"
        if self.native and self.native.is_stored_data(target) and self.kinds.of(node.value) not in TENSORS:
            operator = getattr(cst, type(node.operator).__name__.removesuffix("Assign"))()
            result = cst.BinaryOperation(new.target.deep_clone(), operator, tree.atom(new.value))
            self.ledger.record(node, f"torch.Tensor.__i{name}__", ["paddle.assign"])
            call = self.ledger.call("paddle.assign", result, new.target)
            return self.ledger.replace(new, cst.Expr(call, new.semicolon))
        if isinstance(target, cst.Subscript):
            if self.kinds.of(target.value) in TENSORS:  # assigning to a tensor's slice writes in place in Paddle too
                if not self._may_mix(target, node.value, name):
                    return new
                helper = f"op_{name}"
            elif self.kinds.of(node.value) is Kind.PLAIN and not self._may_hold_tensors(target.value):
                return new
        read = written = new.target
        if any(isinstance(part, (cst.Call, cst.NamedExpr)) for part in tree.descendants(target)):
            read, written = _computed_once(new.target)
        value = self._call(node, f"__i{name}__", helper, read, new.value)
        if not self.native and self.ownership.is_private(target):
            value = value.with_changes(args=[*value.args, _UNSHARED])
        return self.ledger.replace(new, cst.Assign([cst.AssignTarget(written)], value, new.semicolon))

    def builtin(self, node: cst.Call, new: cst.Call) -> Any:
        """Calls of other libraries on a tensor. Paddle's `float(x)` takes only one with no axes, and NumPy's none."""
        if self.kinds.is_numpy_on_tensor(node):
            return new.with_changes(func=self._call(node, "__array_wrap__", "through_numpy", new.func))
        if len(node.args) != 1 or not self.names.is_builtin(node.func, "float", "int"):
            return new
        if node.args[0].star or self.kinds.of(node.args[0].value) not in LIKELY_TENSORS:
            return new
        value = self._call(node, f"__{tree.dotted(node.func)}__", "op_number", new.args[0].value)
        return new.with_changes(args=[new.args[0].with_changes(value=value)])

    def _may_hold_tensors(self, container: Any) -> bool:
        bindings = self.scopes.reaching(container) if isinstance(container, cst.Name) else []
        items = (item.value for binding in bindings for item in getattr(binding.value, "elements", ()))
        return any(self.kinds.of(item) not in NO_TENSORS for item in items)

    def _may_mix(self, left: Any, right: Any, name: str = "") -> bool:
        kinds = {self.kinds.of(left), self.kinds.of(right)}
        is_bitwise = name in ("and", "or", "xor")
        is_whole = self.native is None or self.native.is_whole(left) or self.native.is_whole(right)
        if not is_whole and not (is_bitwise and Kind.PLAIN in kinds):
            return False
        if is_bitwise and Kind.LIKELY in kinds and Kind.PLAIN in kinds:
            return True
        if Kind.TENSOR in kinds and (is_bitwise or any(map(self.kinds.is_from_numpy, (left, right)))):
            return True  # Paddle's bitwise operators take no number, and it truncates NumPy's float32 to fit
        if kinds & {*NO_TENSORS, Kind.SETTING} or kinds == {Kind.FLOAT}:
            return False
        return bool(kinds & set(LIKELY_TENSORS))

    def _call(self, at: Any, method: str, helper: str, *operands: Any) -> cst.Call:
        if self.native and (match := re.fullmatch(r"op_(i?)(add|sub|mul|truediv|eq|ne|[lg][te])", helper)):
            has_views = match[1] and self.ownership.has_views(at.target)
            if not has_views and (match[1] or not any(map(self.kinds.is_from_numpy, tree.children(at)))):
                helper, operands = "updated" if match[1] else "mixed", (cst.SimpleString(f'"{match[2]}"'), *operands)
        return self.ledger.through(at, method, helper, *map(_bare, operands))


def _computed_once(target: Any) -> tuple[Any, Any]:
    """`table[f(i)]` as it is read, naming what the call gives, and as it is then written."""
    names: dict[Any, cst.Name] = {}

    def spelled(node: Any, is_read: bool) -> Any:
        if node is target or isinstance(node, (cst.SubscriptElement, cst.BaseSlice)):
            return tree.rebuilt(node, lambda child: spelled(child, is_read))
        if not any(isinstance(part, (cst.Call, cst.NamedExpr)) for part in tree.descendants(node)):
            return node
        name = names.setdefault(node, cst.Name(f"_part{len(names)}"))
        return tree.atom(cst.NamedExpr(name, tree.atom(node))) if is_read else name

    return spelled(target, True), spelled(target, False)


def _bare(node: Any) -> Any:
    """An operand without the parentheses that an argument does not need, or with those that it does."""
    if isinstance(node, (cst.Tuple, cst.Yield, cst.GeneratorExp)):
        return tree.atom(node)
    if node.lpar and "\n" not in tree.code(node):
        return node.with_changes(lpar=[], rpar=[])
    return node
