"""A guess at what each expression holds, so that only what may be a tensor is rewritten.

`PLAIN` and `CONTAINER` are certain. The others only decide how much is routed through helpers
that look at the value as the code runs: a wrong guess of `FLOAT` ends in Paddle's own TypeError,
not in a wrong number.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from itertools import takewhile
from typing import Any

import libcst as cst

from convkit.formats.python.scopes import Binding, Scope
from convkit.formats.python.tree import children, code, descendants, dotted, last_name
from convkit.translate import tables
from convkit.translate.catalogue import entries
from convkit.translate.names import Names, remembered


class Kind(Enum):
    PLAIN = auto()
    """A number, string, shape or NumPy array: no tensor, and nothing taken from it is one."""
    CONTAINER = auto()
    """No tensor itself, but it may hold some."""
    SETTING = auto()
    """Most likely a number, such as a constructor's argument."""
    UNKNOWN = auto()
    LIKELY = auto()
    """A parameter of a function that works on tensors."""
    TENSOR = auto()
    FLOAT = auto()


TENSORS = (Kind.TENSOR, Kind.FLOAT)
LIKELY_TENSORS = (*TENSORS, Kind.LIKELY)
NO_TENSORS = (Kind.PLAIN, Kind.CONTAINER)
SETUP = r"\w*(init|reset)\w*"
"""The functions that give weights their first values."""
_WIDER = {Kind.CONTAINER: NO_TENSORS, Kind.TENSOR: TENSORS, Kind.SETTING: (Kind.PLAIN, Kind.SETTING)}
_PLAIN_MODULES = {"numpy", "math", "os", "re", "sys", "time", "string", "json", "pathlib", "glob", "argparse", "PIL"}
_PLAIN_MODULES |= {"logging", "datetime", "cv2", "scipy", "pandas", "matplotlib"}
_PLAIN_CALLS = ("int", "float", "str", "bool", "len", "range", "repr", "open", "input", "isinstance", "ord", "bytes")
_CONTAINER_CALLS = ("list", "dict", "set", "tuple", "sorted", "zip", "enumerate", "map", "filter", "frozenset")
_PLAIN_MEMBERS = {"shape", "ndim", "size", "dim", "item", "tolist", "numel", "numpy", "dtype", "device", "__name__"}
_PLAIN_MEMBERS |= {"strip", "rstrip", "lower", "upper", "format", "join", "read", "readline", "parse_args", "nelement"}
_LITERALS = (cst.BaseNumber, cst.BaseString, cst.Ellipsis)
_DISPLAYS = (cst.List, cst.Tuple, cst.Set, cst.Dict, cst.BaseComp, cst.Lambda)
_NUMBER_TYPES = re.compile(r"(Optional\[)?(int|float|str|bool|(np|numpy)\.ndarray)\]?( \| None)?")


class Kinds:
    """The kinds of one file's expressions."""

    def __init__(self, names: Names) -> None:
        self.names, self.scopes = names, names.scopes
        self.known: dict[Any, Any] = {}
        # Going through the names in order keeps the recursion shallow in a long chain of assignments.
        for name in self.scopes.reads:
            if name not in self.scopes.targets:
                self.of(name)

    @remembered(Kind.UNKNOWN)
    def of(self, node: Any) -> Kind:
        if type(node) in (cst.Name, cst.Attribute):
            return self._named(node)
        if isinstance(node, _LITERALS):
            return Kind.PLAIN
        if isinstance(node, _DISPLAYS):
            return Kind.CONTAINER
        if isinstance(node, cst.Call):
            return self._result(node)
        if isinstance(node, cst.Subscript):
            return Kind.UNKNOWN if (kind := self.of(node.value)) is Kind.CONTAINER else kind
        if isinstance(node, cst.BinaryOperation):
            kind = _arithmetic(self.of(node.left), self.of(node.right))
            floating = isinstance(node.operator, cst.Divide) or cst.Float in (type(node.left), type(node.right))
            return Kind.FLOAT if floating and kind in (Kind.TENSOR, Kind.LIKELY) else kind
        if isinstance(node, cst.UnaryOperation):
            return Kind.PLAIN if isinstance(node.operator, cst.Not) else self.of(node.expression)
        if isinstance(node, cst.Comparison):
            kind = _arithmetic(self.of(node.left), self.of(node.comparisons[0].comparator))
            return Kind.TENSOR if kind is Kind.FLOAT else kind
        if isinstance(node, cst.IfExp):
            return _either({self.of(side) for side in (node.body, node.orelse) if dotted(side) != "None"})
        if isinstance(node, cst.BooleanOperation):
            return _either({self.of(node.left), self.of(node.right)})
        return Kind.UNKNOWN

    def starts_plain(self, target: Any) -> bool:
        """Whether the target of `+=` began as a number or a list, so that no tensor is its alias."""
        bindings = self.bindings(target)
        if isinstance(target, cst.Name) and all(binding.how == "update" for binding in bindings):
            bindings = self.scopes.scope[target].bindings.get(target.value, [])
        return self._join([b for b in bindings if b.how != "update"]) in (*NO_TENSORS, Kind.SETTING)

    def is_from_numpy(self, node: Any) -> bool:
        """Whether this may be an array or a scalar that NumPy computed."""
        if self.of(node) is not Kind.PLAIN:
            return False
        parts = (part for value in (node, *filter(None, self.values(node))) for part in descendants(value))
        return any(isinstance(part, cst.Call) and self.names.of(part.func).startswith("numpy") for part in parts)

    def above(self, node: Any) -> Iterator[Any]:
        """All that holds `node`, the innermost first."""
        while (node := self.scopes.parent[node]) is not None:
            yield node

    def can_be_named(self, node: Any) -> bool:
        """Python allows no `:=` in what a comprehension goes through, nor in one that stands in a class's body."""
        holders = list(takewhile(lambda each: not isinstance(each, cst.FunctionDef), self.above(node)))
        is_in_class = any(isinstance(each, cst.ClassDef) for each in holders)
        return not any(isinstance(each, cst.BaseComp if is_in_class else cst.CompFor) for each in holders)

    def function(self, node: Any) -> Any:
        """The function around `node`, or else the module."""
        return (self.scopes.scope[node].enclosing(cst.FunctionDef) or self.scopes.top).node

    def is_in(self, node: Any, functions: str) -> bool:
        """Whether `node` is in a function whose name matches a pattern."""
        return bool(re.fullmatch(functions, dotted(getattr(self.function(node), "name", None))))

    def is_in_forward(self, node: Any) -> bool:
        """Whether `node` is in a function that works on tensors."""
        scope = self.scopes.scope[node].enclosing(cst.FunctionDef)
        return scope is not None and self._usage(scope)[0]

    def is_numpy_on_tensor(self, call: cst.Call) -> bool:
        """Whether this is one of NumPy's elementwise functions, given a tensor."""
        is_ufunc = tables.UFUNCS.fullmatch(self.names.of(call.func))
        return bool(is_ufunc) and any(self.of(argument.value) in TENSORS for argument in call.args)

    def bindings(self, node: Any) -> list[Binding]:
        """Where a name, or an attribute of `self`, may have got its value."""
        if isinstance(node, cst.Name):
            return self.scopes.reaching(node)
        if isinstance(node, cst.Attribute) and dotted(node.value) == "self":
            owner = self.scopes.scope[node].enclosing(cst.ClassDef)
            return owner.attributes.get(node.attr.value, []) if owner else []
        return []

    def values(self, node: Any) -> list[Any]:
        """What each of its bindings gives it: `None` where that is no expression, as for a parameter."""
        return [binding.value for binding in self.bindings(node)]

    def _join(self, bindings: list[Binding]) -> Kind:
        return _either(map(self._bound, bindings))

    @remembered(Kind.UNKNOWN)
    def _bound(self, binding: Binding) -> Kind | None:
        if binding.how == "parameter":
            return self._parameter(binding.node)
        if binding.how == "define" or isinstance(binding.node, cst.Import):
            return Kind.CONTAINER
        if binding.value is None:
            return Kind.UNKNOWN
        if dotted(binding.value) == "None":
            return None
        if binding.how == "unpack" and self.names.is_builtin(getattr(binding.value, "func", None), "enumerate"):
            target: Any = getattr(binding.node, "target", None)
            if dotted(target and getattr(next(children(target)), "value", None)) == binding.name:
                return Kind.PLAIN
        value = self.of(binding.value)
        if binding.how == "update":
            if value in (Kind.PLAIN, Kind.SETTING) and isinstance(binding.node.target, cst.Attribute):
                return None
            return _arithmetic(self.of(binding.node.target), value)
        return Kind.UNKNOWN if binding.how != "assign" and value is Kind.CONTAINER else value

    def _parameter(self, parameter: cst.Param) -> Kind:
        name, scope = parameter.name.value, self.scopes.scope[parameter]
        annotation = code(parameter.annotation.annotation) if parameter.annotation else ""
        if parameter.star in ("*", "**") or name in ("self", "cls"):
            return Kind.CONTAINER
        if _NUMBER_TYPES.fullmatch(annotation):
            return Kind.SETTING
        works_on_tensors, fed_to_layers = self._usage(scope)
        if name in fed_to_layers:
            return Kind.FLOAT
        if annotation.endswith("Tensor"):
            return Kind.TENSOR
        if dotted(getattr(scope.node, "name", None)) == "__init__":
            return Kind.SETTING
        if parameter.default and self.of(parameter.default) is Kind.PLAIN and dotted(parameter.default) != "None":
            return Kind.SETTING
        return Kind.LIKELY if works_on_tensors else Kind.UNKNOWN

    @remembered(None)
    def _usage(self, scope: Scope) -> tuple[bool, set[str]]:
        """Whether a function works on tensors, and the names that it feeds to layers that take floats."""
        works, fed = dotted(getattr(scope.node, "name", None)) in ("forward", "__call__"), set()
        for call in (node for node in descendants(scope.node.body) if isinstance(node, cst.Call)):
            op = self.names.torch(call.func)
            method = "" if op else last_name(call.func)
            works |= op.rpartition(".")[0] in tables.TENSOR_NAMESPACES or f"torch.Tensor.{method}" in entries()
            made = [self.names.called(value) for value in self.values(call.func) if isinstance(value, cst.Call)]
            if call.args and made and method and all(map(tables.FLOAT_LAYERS.match, made)):
                fed.add(dotted(call.args[0].value))
        return works, fed

    def _named(self, node: Any) -> Kind:
        if dotted(node) in ("None", "True", "False"):
            return Kind.PLAIN
        root = self.names.of(node).partition(".")[0]
        if root in _PLAIN_MODULES or root in ("torch", "torchvision"):
            return Kind.PLAIN if root in _PLAIN_MODULES else Kind.CONTAINER
        if bindings := self.bindings(node):
            return self._join(bindings)
        if isinstance(node, cst.Name):
            return Kind.UNKNOWN
        owner, name = self.of(node.value), node.attr.value
        if name in ("shape", "ndim", "dtype", "device", "__name__") or owner is Kind.PLAIN:
            return Kind.PLAIN
        if name in ("weight", "bias", "grad") and dotted(node.value) != "self" and owner is not Kind.SETTING:
            return Kind.FLOAT
        if name in ("data", "T", "mT", "values", "real") and owner in TENSORS:
            return owner
        return Kind.SETTING if owner is Kind.SETTING else Kind.UNKNOWN

    def _result(self, call: cst.Call) -> Kind:
        function = call.func
        if self.names.is_builtin(function, *_PLAIN_CALLS):
            return Kind.PLAIN
        if self.names.is_builtin(function, *_CONTAINER_CALLS, "super"):
            return Kind.CONTAINER
        if self.names.is_builtin(function, "max", "min", "abs", "round"):
            return _either({self.of(argument.value) for argument in call.args} - {Kind.CONTAINER})
        if op := self.names.torch(function):
            space, _, name = op.rpartition(".")
            if op == "torch.nn.Parameter":
                return Kind.FLOAT
            if space not in tables.TENSOR_NAMESPACES and op != "torch.autograd.Variable":
                return Kind.UNKNOWN
            first = self.of(call.args[0].value) if call.args else Kind.UNKNOWN
            return _made_by(name, first, call, space == "torch.nn.functional")
        if self.is_numpy_on_tensor(call):
            return Kind.LIKELY
        if self.of(function) is Kind.PLAIN:
            return Kind.PLAIN
        made = self.values(function)
        if isinstance(function, cst.Attribute) and dotted(function.value) == "self":
            return Kind.FLOAT if any(isinstance(value, cst.Call) for value in made) else Kind.UNKNOWN
        if isinstance(function, cst.Attribute):
            owner, name = self.of(function.value), function.attr.value
            if name in _PLAIN_MEMBERS and name not in self.scopes.defined and name != "read":
                return Kind.PLAIN
            if f"torch.Tensor.{name}" in entries() and owner is not Kind.CONTAINER:
                if owner in TENSORS or name in tables.TELLTALE_METHODS:
                    return _made_by(name, owner, call, False)
                return Kind.LIKELY if owner is Kind.LIKELY else Kind.UNKNOWN
        layers = [self.names.called(value).startswith("torch.nn.") for value in made]
        return Kind.FLOAT if layers and all(layers) else Kind.UNKNOWN


def _made_by(name: str, first: Kind, call: cst.Call, functional: bool) -> Kind:
    if name in _PLAIN_MEMBERS:
        return Kind.PLAIN
    if name.startswith(("is_", "get_")) or name in tables.NOT_TENSOR_RESULTS:
        return Kind.UNKNOWN
    if any(dotted(argument.keyword) == "dtype" for argument in call.args):
        return Kind.TENSOR
    if name in tables.FLOAT_RESULTS or (functional and name not in ("one_hot", "pad")):
        return Kind.FLOAT
    return Kind.FLOAT if first is Kind.FLOAT and name in tables.SAME_DTYPE_RESULTS else Kind.TENSOR


def _either(found: Iterable[Kind | None]) -> Kind:
    kinds = {kind for kind in found if kind}
    if len(kinds) == 1:
        return kinds.pop()
    for kind, group in _WIDER.items():
        if kinds and kinds <= set(group):
            return kind
    return Kind.LIKELY if kinds & set(LIKELY_TENSORS) else Kind.UNKNOWN


def _arithmetic(left: Kind, right: Kind) -> Kind:
    order = (Kind.FLOAT, Kind.TENSOR, Kind.LIKELY, Kind.UNKNOWN, Kind.SETTING, Kind.CONTAINER, Kind.PLAIN)
    return next(kind for kind in order if kind in (left, right))
