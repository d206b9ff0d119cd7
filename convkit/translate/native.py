"""The native style: a call as a Paddle user would write it, wherever that computes the same."""

from __future__ import annotations

import ast
import inspect
import re
from typing import Any

import libcst as cst

from convkit.formats.python import tree
from convkit.translate import native_tables, tables
from convkit.translate.builder import Builder, Code
from convkit.translate.catalogue import entries
from convkit.translate.kinds import NO_TENSORS, TENSORS, Kind
from convkit.translate.ledger import Ledger
from convkit.translate.library import BASE, helpers
from convkit.translate.rules import NUMPY_KEYWORDS
from convkit.translate.survey import BATCH_NORMS, LAYERS, Survey, classes_of, is_tested
from convkit.translate.templates import HOLE, OVERWRITING, Unknown, defaults_of, rows

_WHOLE = re.compile(
    r"long|int|byte|bool|eq|ne|[gl][te]|arange|arg\w+|one_hot|\w*(Long|Int|Byte|Bool)Tensor|is(nan|inf|finite)|randint"
)
_FLOATING = re.compile(r"float|double|half|type_as|to|type|mean|exp|log|sqrt|sin|cos")
_DTYPE = re.compile(r"\.(dtype|float\d*|double|half)$")
_SAME_CALLS = {"torch.Tensor": "paddle.Tensor", **{f"torch.{n}Tensor": f"paddle.{n}Tensor" for n in ("Float", "Long")}}
_FALSE = cst.Name("False")
_TIGHT = cst.AssignEqual(cst.SimpleWhitespace(""), cst.SimpleWhitespace(""))


class Native:
    """The part of a translation that applies the native rows. Each method gives nothing where none applies."""

    def __init__(self, translation: Ledger, survey: Survey) -> None:
        self.translation, self.survey, self.ownership = translation, survey, translation.ownership
        self.kinds, self.scopes = translation.kinds, translation.scopes
        self._rebound: dict[cst.Call, Any] = {}
        """The calls that were written without their change in place, and the name that is to take each result."""

    def reference(self, node: Any, op: str) -> str:
        """What stands for a name that is not called."""
        entry, parent = entries().get(op), self.scopes.parent[node]
        if entry is None or op in self.survey.exact:
            return ""
        has_inplace = bool(entry.helper and entry.helper.signature and "inplace" in entry.helper.signature.parameters)
        if op in LAYERS and is_tested(self.kinds, node):
            return rows(op)[0].paddles if rows(op)[0].paddles.startswith("paddle.nn") else ""
        if op == BATCH_NORMS and is_tested(self.kinds, node):
            return "paddle.nn.layer.norm._BatchNormBase"
        if op in LAYERS and isinstance(self.scopes.parent[parent], cst.ClassDef):
            return entry.value + BASE
        if has_inplace and self.survey.facts.get("passes_inplace"):
            return entry.value + (OVERWRITING if entry.value + OVERWRITING in helpers() else "!")
        if op.startswith("torch.nn.init.") and rows(op):
            return rows(op)[0].function
        keywords = entry.plain.keywords if entry.plain else {}
        is_alike = "input" in keywords and all(theirs in ("input", ours) for theirs, ours in keywords.items())
        return entry.plain.function if entry.plain and is_alike else ""

    def attribute(self, node: cst.Attribute, new: Any) -> Any:
        """A convolution's settings, under Paddle's names."""
        if node.attr.value not in native_tables.ATTRIBUTES or node in self.scopes.targets:
            return new
        classes = classes_of(self.kinds, node.value) or set()
        if classes and all("Conv" in op for op in classes) and not classes & self.survey.exact:
            return new.with_changes(attr=cst.Name(native_tables.ATTRIBUTES[node.attr.value]))
        self.survey.exact |= classes  # of several kinds, one of which has only torch's name
        return new

    def call(self, old: cst.Call, g: Builder) -> Code | None:
        """A call by the first row that fits it."""
        op, function = g.op, old.func
        owner = function.value if g.is_method and isinstance(function, cst.Attribute) else None
        originals = [*([cst.Arg(owner)] if owner else []), *old.args]
        if op in self.survey.exact or len(originals) != len(g.arguments):
            return None
        if op in _SAME_CALLS:
            return g.redirect(_SAME_CALLS[op]) if self._are_sizes_or_data(old) else None
        if op.endswith((".Tensor.to", ".Tensor.cuda")):
            return g.unchanged() if op.endswith("to") and not self.translation.is_model(old, owner) else None
        if op.startswith("torch.Tensor.") and owner is not None and not self._is_tensor(old, owner):
            return None
        helper = entries()[op].helper if op in entries() and (rows(op) or rows(op.removesuffix("_"))) else None
        if helper is None or helper.signature is None:
            return None
        bound = _bind(helper.signature, list(zip(originals, g.arguments, strict=True)))
        if bound is None and op.startswith("torch.nn.init.") and isinstance(self.scopes.parent[old], cst.Expr):
            return g.redirect(rows(op)[0].function)
        if bound is None:
            is_plain = op in LAYERS and not any(tree.dotted(each.keyword) == "inplace" for each in old.args)
            return g.redirect(helper.name + "!" * (not is_plain)) if op in LAYERS else None
        was, flag = bound.pop("inplace", (_FALSE, _FALSE))
        writes = tree.literal(was) is not False and "ropout" not in op
        if op in LAYERS:
            made = self._by_row(op, old, g, bound, helper.signature)
            if made is not None and op in self.survey.described:
                return g.redirect(helper.name)
            if made is None:
                return None if entries()[op].plain and flag is _FALSE else g.redirect(f"{helper.name}!")
            if not writes or self.ownership.gets_spent_inputs(old, not self.translation.shared.opens_chains()):
                return made
            return g.call("InPlace", made, *([] if tree.literal(was) is True else [Code(flag)]))
        if op.endswith("_") and (made := self._by_row(op, old, g, bound, helper.signature)) is not None:
            return made
        op, writes = op.removesuffix("_"), writes or op.endswith("_")
        if not writes or "input" not in bound or self.ownership.is_spent(bound["input"][0]):
            return self._by_row(op, old, g, bound, helper.signature)
        target, written = bound["input"]
        if not _is_simple(target) or self.ownership.has_views(target):
            return None
        plain = self._by_row(op, old, g, bound, helper.signature)
        is_sure = flag is _FALSE or tree.literal(was) is True
        is_alone = isinstance(self.scopes.parent[old], cst.Expr) and self.ownership.is_private(target)
        if plain is not None and is_sure and is_alone:
            self._rebound[old] = target
            return plain
        bound["input"] = target, cst.Call(cst.Attribute(tree.atom(written), cst.Name("clone")))
        made = self._by_row(op, old, g, bound, helper.signature)
        if made is None or plain is None:
            return None
        if self.is_stored_data(target) and is_sure:
            return g.call("paddle.assign", plain, Code(written.deep_clone()))
        made = g.call("overwritten", Code(written.deep_clone()), made)
        return made if is_sure else Code(cst.IfExp(tree.atom(flag), made.node, plain.node))

    def is_stored_data(self, node: Any) -> bool:
        """Whether this is the `data` of a weight, outside `forward`: no gradient and no export is concerned."""
        return bool(re.search(r"\.(weight|bias)\.data$", tree.dotted(node))) and not self._runs_in_model(node)

    def statement(self, node: cst.Expr) -> Any:
        """`x.add_(y)` as `x = x + y`, if nothing else holds `x`."""
        if not isinstance(node.value, cst.Call):
            return None
        if tree.dotted(getattr(node.value.func, "attr", None)) == "flatten_parameters" and self._runs_in_model(node):
            return cst.Pass(node.semicolon)  # Paddle's layers do it themselves, and cannot while they are exported
        new = self.translation.inside(node)
        target = self._rebound.get(node.value)
        return new if target is None else cst.Assign([cst.AssignTarget(target.deep_clone())], new.value, new.semicolon)

    def _by_row(self, op: str, old: cst.Call, g: Builder, bound: dict[str, Any], signature: Any) -> Code | None:
        defaults = defaults_of(signature)
        literals = {name: tree.literal(original) for name, (original, _) in bound.items()}
        given = {name: Unknown() if value is tree.NOT_LITERAL else value for name, value in literals.items()}
        for row in rows(op):
            facts = {name: fact for name in row.names if (fact := self._fact(name, old, bound)) is not None}
            if row.fits(given, defaults, self.survey.facts | facts):
                try:
                    filled = row.filled(given, defaults)
                except (TypeError, ValueError, LookupError, NameError):
                    continue
                holes = [each.id[len(HOLE) :] for each in ast.walk(filled) if getattr(each, "id", "").startswith(HOLE)]  # type: ignore[attr-defined]
                missing = {each.id for each in ast.walk(filled) if isinstance(each, ast.Name)} & set(
                    signature.parameters
                )
                if not missing and all(holes.count(name) == 1 or _is_simple(bound[name][0]) for name in holes):
                    return Code(self._written(cst.parse_expression(ast.unparse(filled).replace("'", '"')), g, bound))
        return None

    def _fact(self, name: str, call: cst.Call, bound: dict[str, Any]) -> bool | None:
        """What a row's condition may ask. `whole_x`, `tensor_x` and `plain_x` are about the argument `x`."""
        kind, _, parameter = name.partition("_")
        argument = bound[parameter][0] if parameter in bound else None
        match name:
            case _ if kind == "whole":
                return argument is not None and self.is_whole(argument)
            case _ if kind == "tensor" and parameter:
                if isinstance(argument, (cst.List, cst.Tuple)):
                    return any(self.kinds.of(item.value) in TENSORS for item in argument.elements)
                return argument is not None and self.kinds.of(argument) in (*TENSORS, Kind.LIKELY)
            case _ if kind == "plain" and parameter:
                return argument is not None and (
                    self.kinds.of(argument) in NO_TENSORS or "finfo(" in tree.code(argument)
                )
            case "near_write":
                return self.ownership.is_near_write(call)
            case "spent":
                return self.ownership.is_spent(bound["input"][0]) and not isinstance(self.scopes.parent[call], cst.Expr)
            case "setup":  # no gradient and no export is concerned
                scope = self.scopes.scope[call].enclosing(cst.FunctionDef)
                is_init = scope is not None and bool(re.search("init|reset", scope.node.name.value))
                return is_init or (".data." in tree.code(call.func) and not self._runs_in_model(call))
            case "sized":
                return len(call.args) > 1 or any(self._is_size(each.value) for each in call.args)
            case "typed" if len(call.args) != 1:
                return False
            case "typed":
                given = call.args[0].value
                values = [binding.value or given for binding in self.kinds.bindings(given)] or [given]
                return all(_DTYPE.search(tree.code(value)) for value in values)
            case "in_layer":  # or in a function that a layer may call
                return self.kinds.is_in_forward(call)
            case "subscripted":
                return isinstance(self.scopes.parent[call], cst.Subscript)
            case "unused":
                return isinstance(self.scopes.parent[call], cst.Expr)
        return None

    def _runs_in_model(self, node: Any) -> bool:
        scope = self.scopes.scope[node].enclosing(cst.FunctionDef)
        return scope is not None and scope.node.name.value == "forward"

    def _written(self, node: Any, g: Builder, bound: dict[str, Any], is_operand: bool = False) -> Any:
        """A filled row, with the user's code in its holes."""
        name = tree.dotted(node)
        if isinstance(node, cst.Name) and name.startswith(HOLE):
            value = bound[name[len(HOLE) :]][1]
            return tree.atom(value) if is_operand and not isinstance(value, cst.BaseNumber) else value
        if name.startswith("paddle.") or (name in helpers() and helpers()[name].part is helpers()["mixed"].part):
            return g.refer(name)
        if isinstance(node, cst.Call):
            written = []
            for argument in node.args:
                value = self._written(argument.value, g, bound)
                equal = _TIGHT if argument.keyword else cst.MaybeSentinel.DEFAULT
                spread = [
                    cst.Arg(item.value, star="*" if isinstance(item, cst.StarredElement) else "")
                    for item in getattr(value, "elements", ())
                ]
                written += spread if argument.star else [cst.Arg(value, argument.keyword, equal)]
            return cst.Call(self._written(node.func, g, bound), written)
        if isinstance(node, cst.Attribute):
            return node.with_changes(value=self._written(node.value, g, bound, True))
        return tree.rebuilt(node, lambda child: self._written(child, g, bound, True))

    def _is_tensor(self, call: cst.Call, owner: Any) -> bool:
        """Whether to take a method's object for a tensor. If it is none, Paddle raises."""
        if self.kinds.of(owner) in TENSORS or call.func.attr.value.endswith(("_", *tables.TELLTALE_METHODS)):  # type: ignore[attr-defined]
            return True
        is_used = not isinstance(self.scopes.parent[call], cst.Expr)
        return (
            is_used
            and self.kinds.is_in_forward(call)
            and "numpy" not in tree.code(owner)
            and (
                self._runs_in_model(call)
                or not re.search(r"\bnp\.|numpy", tree.code(self.scopes.scope[call].enclosing(cst.FunctionDef).node))  # type: ignore[union-attr]
            )
        )

    def _are_sizes_or_data(self, call: cst.Call) -> bool:
        """Paddle's constructors take a shape for data, and keep the dtype of an array."""
        values = [argument.value for argument in call.args]
        if not values or any(argument.keyword for argument in call.args):
            return False
        return len(values) > 1 or bool(call.args[0].star) or isinstance(values[0], cst.List) or self._is_size(values[0])

    def _is_size(self, node: Any) -> bool:
        is_named = re.search(
            r"(size|dim|channels?|features|planes|height|width|num\w*|\bn_\w+|heads?)$", tree.code(node)
        )
        return isinstance(node, cst.Integer) or (bool(is_named) and self.kinds.of(node) not in TENSORS)

    def is_whole(self, node: Any, depth: int = 0) -> bool:
        """Whether an expression looks like a tensor of integers or booleans."""
        if self.kinds.of(node) not in (Kind.TENSOR, Kind.LIKELY, Kind.UNKNOWN) or depth > 6:
            return False
        parts: list[Any] = []
        if isinstance(node, cst.Call):
            name = tree.dotted(getattr(node.func, "attr", node.func))
            dtypes = [tree.code(each.value) for each in node.args if tree.dotted(each.keyword) == "dtype"]
            if dtypes or _FLOATING.fullmatch(name):
                return any(re.search(r"long|int|bool", text) for text in dtypes or map(tree.code, node.args))
            if _WHOLE.fullmatch(name):
                return True
            is_function = bool(self.translation.names.of(node.func))
            parts = [each.value for each in node.args[:1]] if is_function else [getattr(node.func, "value", None)]
        elif isinstance(node, (cst.Name, cst.Attribute)):
            values = [binding.value for binding in self.kinds.bindings(node) if binding.value]
            if not values:
                return bool(re.search(r"mask|len(gth)?s$|(ids|idx|index|indices)$", tree.dotted(node)))
            parts = values
        elif isinstance(node, cst.Subscript):
            parts = [node.value]
        elif isinstance(node, (cst.BinaryOperation, cst.UnaryOperation)):
            parts = [] if isinstance(node.operator, cst.Divide) else list(tree.children(node))
        return isinstance(node, cst.Comparison) or any(
            self.is_whole(p, depth + 1) for p in parts if isinstance(p, cst.CSTNode)
        )


def _is_simple(node: Any) -> bool:
    """Whether code can stand twice, and needs no translation."""
    return all(not isinstance(part, (cst.Call, cst.NamedExpr, cst.Subscript)) for part in tree.descendants(node))


def _bind(signature: inspect.Signature, pairs: list[tuple[cst.Arg, cst.Arg]]) -> dict[str, Any] | None:
    """Each parameter's argument, as it was and as it is translated. Those that `*sizes` takes become one list."""
    gathers = next((name for name, each in signature.parameters.items() if each.kind is each.VAR_POSITIONAL), "")
    if any(
        old.star == "**"
        or (old.star and (gathers not in ("sizes", "operands") or (old is pairs[0][0] and gathers == "operands")))
        for old, _ in pairs
    ):
        return None
    named = {tree.dotted(old.keyword): (old, new) for old, new in pairs if old.keyword}
    named = {name if name in signature.parameters else NUMPY_KEYWORDS.get(name, name): v for name, v in named.items()}
    try:
        found = signature.bind(*(pair for pair in pairs if not pair[0].keyword), **named).arguments
    except TypeError:
        return None
    bound = {}
    if gathers == "operands" and len(found.get(gathers, ())) == 1 and len(pairs) == 2:
        listed = found[gathers][0]
        if isinstance(listed[0].value, (cst.List, cst.Tuple)):
            found[gathers] = [
                tuple(cst.Arg(e.value) for e in items)
                for items in zip(*(a.value.elements for a in listed), strict=True)
            ]
    for name, given in found.items():
        if name == gathers and (
            len(given) > 1 or given[0][0].star or name == "operands" or isinstance(given[0][0].value, cst.Integer)
        ):
            sides = (
                [(cst.StarredElement if a.star else cst.Element)(a.value) for a in side]
                for side in zip(*given, strict=True)
            )
            bound[name] = tuple(map(cst.List, sides))
        elif isinstance(given, dict):
            return None
        else:
            bound[name] = tuple(argument.value for argument in (given[0] if name == gathers else given))
    return bound
