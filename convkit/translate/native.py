"""The native style: a call as a Paddle user would write it, wherever that computes the same."""

from __future__ import annotations

import ast
import inspect
import re
from typing import Any

import libcst as cst

from convkit.formats.python import tree
from convkit.translate import native_tables, tables
from convkit.translate.builder import TIGHT, Builder, Code
from convkit.translate.catalogue import entries
from convkit.translate.kinds import LIKELY_TENSORS, NO_TENSORS, SETUP, TENSORS, Kind
from convkit.translate.ledger import Ledger, Rewriter
from convkit.translate.library import BASE, helpers
from convkit.translate.rules import NUMPY_KEYWORDS
from convkit.translate.survey import BATCH_NORMS, LAYERS, Survey, classes_of, is_tested
from convkit.translate.templates import HOLE, OVERWRITING, Unknown, defaults_of, rows

_WHOLE = re.compile(
    r"long|int|byte|bool|eq|ne|[gl][te]|arange|arg\w+|one_hot|\w*(Long|Int|Byte|Bool)Tensor|is(nan|inf|finite)|randint"
)
_FLOATING = re.compile(r"float|double|half|type_as|to|type|mean|exp|log|sqrt|sin|cos")
_DTYPE = re.compile(r"\.(dtype|float\d*|double|half)$")
_SIZE = re.compile(r"(size|dim|channels?|features|planes|height|width|num\w*|\bn_\w+|heads?)$")
_SAME_CALLS = {"torch.Tensor": "paddle.Tensor", **{f"torch.{n}Tensor": f"paddle.{n}Tensor" for n in ("Float", "Long")}}
_STARS: dict[type, Any] = {cst.Element: "", cst.StarredElement: "*"}
_FALSE = cst.Name("False")


class Native(Rewriter):
    """The part of a translation that applies the native rows. Each method gives nothing where none applies."""

    def __init__(self, ledger: Ledger, survey: Survey) -> None:
        super().__init__(ledger)
        self.survey = survey
        self._rebound: dict[cst.Call, Any] = {}
        """The calls that were written without their change in place, and the name that is to take each result."""

    def reference(self, node: Any, op: str) -> str:
        """What stands for a name that is not called."""
        entry, parent = entries().get(op), self.parent[node]
        if entry is None or op in self.survey.exact:
            return ""
        has_inplace = bool(entry.helper and entry.helper.signature and "inplace" in entry.helper.signature.parameters)
        if op in LAYERS and is_tested(self.kinds, node):
            return rows(op)[0].paddles if rows(op)[0].paddles.startswith("paddle.nn") else ""
        if op == BATCH_NORMS and is_tested(self.kinds, node):
            return "paddle.nn.layer.norm._BatchNormBase"
        if op in LAYERS and isinstance(self.parent[parent], cst.ClassDef):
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
            return g.unchanged() if op.endswith("to") and not self.ledger.is_model(old, owner) else None
        if op.startswith("torch.Tensor.") and owner is not None and not self._is_tensor(old, owner):
            return None
        helper = entries()[op].helper if op in entries() and (rows(op) or rows(op.removesuffix("_"))) else None
        if helper is None or helper.signature is None:
            return None
        bound = _bind(helper.signature, list(zip(originals, g.arguments, strict=True)))
        if bound is None and op.startswith("torch.nn.init.") and isinstance(self.parent[old], cst.Expr):
            return g.redirect(rows(op)[0].function)
        if bound is None:
            has_inplace = any(tree.dotted(each.keyword) == "inplace" for each in old.args)
            return g.redirect(f"{helper.name}!" if has_inplace else helper.name) if op in LAYERS else None
        was, flag = bound.pop("inplace", (_FALSE, _FALSE))
        writes = tree.literal(was) is not False and "ropout" not in op
        if op in LAYERS:
            made = self._by_row(op, old, g, bound, helper.signature)
            if made is not None and op in self.survey.described:
                return g.redirect(helper.name)
            if made is None:
                return None if entries()[op].plain and flag is _FALSE else g.redirect(f"{helper.name}!")
            if not writes or self.ownership.gets_spent_inputs(old):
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
        is_alone = isinstance(self.parent[old], cst.Expr) and self.ownership.is_private(target)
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
        return bool(re.search(r"\.(weight|bias)\.data$", tree.dotted(node))) and not self.kinds.is_in(node, "forward")

    def statement(self, node: cst.Expr) -> Any:
        """`x.add_(y)` as `x = x + y`, if nothing else holds `x`."""
        if not isinstance(node.value, cst.Call):
            return None
        if tree.last_name(node.value.func) == "flatten_parameters" and self.kinds.is_in(node, "forward"):
            return cst.Pass(node.semicolon)  # Paddle's layers do it themselves, and cannot while they are exported
        new = self.ledger.inside(node)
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
                names = [each.id for each in ast.walk(filled) if isinstance(each, ast.Name)]
                repeated = (bound[name][0] for name in bound if names.count(HOLE + name) > 1)
                if signature.parameters.keys().isdisjoint(names) and all(map(_is_simple, repeated)):
                    return Code(self._written(cst.parse_expression(ast.unparse(filled).replace("'", '"')), g, bound))
        return None

    def _fact(self, name: str, call: cst.Call, bound: dict[str, Any]) -> bool | None:
        """What a row's condition may ask. `whole_x`, `tensor_x` and `plain_x` are about the argument `x`."""
        kind, _, parameter = name.partition("_")
        argument = bound[parameter][0] if parameter in bound else None
        match name:
            case _ if kind == "whole":
                return self.is_whole(argument)
            case _ if kind == "tensor" and parameter:
                if isinstance(argument, (cst.List, cst.Tuple)):
                    return any(self.kinds.of(item.value) in TENSORS for item in argument.elements)
                return self.kinds.of(argument) in LIKELY_TENSORS
            case _ if kind == "plain" and parameter:
                return self.kinds.of(argument) in NO_TENSORS or bool(argument and "finfo(" in tree.code(argument))
            case "near_write":
                return self.ownership.writes_shared(self.kinds.function(call))
            case "spent":
                return self.ownership.is_spent(bound["input"][0]) and not isinstance(self.parent[call], cst.Expr)
            case "setup":  # no gradient and no export is concerned
                is_of_data = ".data." in tree.code(call.func) and not self.kinds.is_in(call, "forward")
                return is_of_data or self.kinds.is_in(call, SETUP)
            case "sized":
                return len(call.args) > 1 or any(self._is_size(each.value) for each in call.args)
            case "typed" if len(call.args) != 1:
                return False
            case "typed":
                given = call.args[0].value
                values = [value or given for value in self.kinds.values(given)] or [given]
                return all(_DTYPE.search(tree.code(value)) for value in values)
            case "in_layer":  # or in a function that a layer may call
                return self.kinds.is_in_forward(call)
            case "subscripted":
                return isinstance(self.parent[call], cst.Subscript)
            case "unused":
                return isinstance(self.parent[call], cst.Expr)
        return None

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
                equal = TIGHT if argument.keyword else cst.MaybeSentinel.DEFAULT
                if argument.star and isinstance(value, (cst.List, cst.Tuple)):
                    written += [cst.Arg(each.value, star=_STARS[type(each)]) for each in value.elements]
                else:
                    written.append(cst.Arg(value, argument.keyword, equal, star=argument.star))
            return cst.Call(self._written(node.func, g, bound), written)
        if isinstance(node, cst.Attribute):
            return node.with_changes(value=self._written(node.value, g, bound, True))
        return tree.rebuilt(node, lambda child: self._written(child, g, bound, True))

    def _is_tensor(self, call: cst.Call, owner: Any) -> bool:
        """Whether to take a method's object for a tensor. If it is none, Paddle raises."""
        if self.kinds.of(owner) in TENSORS or tree.last_name(call.func).endswith(("_", *tables.TELLTALE_METHODS)):
            return True
        if isinstance(self.parent[call], cst.Expr) or not self.kinds.is_in_forward(call) or "numpy" in tree.code(owner):
            return False
        return self.kinds.is_in(call, "forward") or not re.search(r"\bnp\.|numpy", tree.code(self.kinds.function(call)))

    def _are_sizes_or_data(self, call: cst.Call) -> bool:
        """Paddle's constructors take a shape for data, and keep the dtype of an array."""
        values = [argument.value for argument in call.args]
        if not values or any(argument.keyword for argument in call.args):
            return False
        return len(values) > 1 or bool(call.args[0].star) or isinstance(values[0], cst.List) or self._is_size(values[0])

    def _is_size(self, node: Any) -> bool:
        is_named = bool(_SIZE.search(tree.code(node)))
        return isinstance(node, cst.Integer) or (is_named and self.kinds.of(node) not in TENSORS)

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
            is_function = bool(self.names.of(node.func))
            parts = [each.value for each in node.args[:1]] if is_function else [getattr(node.func, "value", None)]
        elif isinstance(node, (cst.Name, cst.Attribute)):
            parts = list(filter(None, self.kinds.values(node)))
            if not parts:
                return bool(re.search(r"mask|len(gth)?s$|(ids|idx|index|indices)$", tree.dotted(node)))
        elif isinstance(node, cst.Subscript):
            parts = [node.value]
        elif isinstance(node, (cst.BinaryOperation, cst.UnaryOperation)):
            parts = [] if isinstance(node.operator, cst.Divide) else list(tree.children(node))
        return isinstance(node, cst.Comparison) or any(self.is_whole(part, depth + 1) for part in parts)


def _is_simple(node: Any) -> bool:
    """Whether code can stand twice, and needs no translation."""
    return all(not isinstance(part, (cst.Call, cst.NamedExpr, cst.Subscript)) for part in tree.descendants(node))


def _bind(signature: inspect.Signature, pairs: list[tuple[cst.Arg, cst.Arg]]) -> dict[str, Any] | None:
    """Each parameter's argument, as it was and as it is translated. Those that `*sizes` takes become one list."""
    gathers = next((name for name, each in signature.parameters.items() if each.kind is each.VAR_POSITIONAL), "")
    starred = [at for at, (old, _) in enumerate(pairs) if old.star]
    takes_stars = gathers == "sizes" or (gathers == "operands" and 0 not in starred)
    if any(pairs[at][0].star == "**" or not takes_stars for at in starred):
        return None
    named = {tree.dotted(old.keyword): (old, new) for old, new in pairs if old.keyword}
    named = {name if name in signature.parameters else NUMPY_KEYWORDS.get(name, name): v for name, v in named.items()}
    try:
        found = signature.bind(*(pair for pair in pairs if not pair[0].keyword), **named).arguments
    except TypeError:
        return None
    bound = {}
    for name, given in found.items():
        if isinstance(given, dict):
            return None
        old, new = zip(*(given if name == gathers else [given]), strict=True)
        first = old[0].value
        is_list = isinstance(first, (cst.List, cst.Tuple)) if name == "operands" else not isinstance(first, cst.Integer)
        is_gathered = name == gathers and (len(old) > 1 or old[0].star or not is_list)
        bound[name] = (_as_list(old), _as_list(new)) if is_gathered else (first, new[0].value)
    return bound


def _as_list(arguments: tuple[cst.Arg, ...]) -> cst.List:
    return cst.List([(cst.StarredElement if each.star else cst.Element)(each.value) for each in arguments])
