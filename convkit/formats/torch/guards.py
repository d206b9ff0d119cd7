"""The conditions on sizes under which an exported program holds, read from its guards without running them."""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind

from convkit.formats.torch.compat import guard_code, pytree
from convkit.mapping.source import CaptureError

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.USub: operator.neg,
    ast.Not: torch.sym_not,
    **{ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv},
    **{ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod, ast.And: operator.and_, ast.Or: operator.or_},
    **{ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le},
    **{ast.Gt: operator.gt, ast.GtE: operator.ge},
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("max", "torch.sym_max"), lambda *sizes: reduce(torch.sym_max, sizes)),
    **dict.fromkeys(("min", "torch.sym_min"), lambda *sizes: reduce(torch.sym_min, sizes)),
    **{"math.trunc": math.trunc, "math.floor": math.floor, "math.ceil": math.ceil, "abs": abs, "round": round},
    **{"torch.sym_float": torch.sym_float, "math.sqrt": torch.sym_sqrt, "torch._sym_sqrt": torch.sym_sqrt},
}
_ABOUT_MEMORY = (".stride(", ".storage_offset(")


def conditions_of(program: ExportedProgram) -> list[Any]:
    """What torch itself checks before it runs the program. Its graph may hold one side of a branch alone."""
    found = []
    for symbol, bounds in program.range_constraints.items():
        found += [symbol >= int(bounds.lower)] if 2 < bounds.lower < 2**62 else []
        found += [symbol <= int(bounds.upper)] if -(2**62) < bounds.upper < 2**62 else []
    for text in (text for text in guard_code(program) if not any(word in text for word in _ABOUT_MEMORY)):
        try:
            flag = _value(ast.parse(text, mode="eval").body, _arguments(program))
        except Exception as error:
            raise CaptureError(
                f"The program holds only if `{text[:200]}`, which a file cannot check. Convert the module itself."
            ) from error
        found += [flag.node.expr] if isinstance(flag, torch.SymBool) else []
    return list(dict.fromkeys(each.canonical if each.is_Relational else each for each in found))


def _arguments(program: ExportedProgram) -> dict[str, Any]:
    """The data-free inputs, under each name that torch may have for them."""
    specs = zip(program.graph_signature.input_specs, program.graph.find_nodes(op="placeholder"), strict=True)
    flat = [node.meta.get("val") for spec, node in specs if spec.kind is InputKind.USER_INPUT]
    args, kwargs = pytree.tree_unflatten(flat, program.call_spec.in_spec)
    signature = program.module_call_graph[0].signature
    named = dict(zip((signature and signature.forward_arg_names) or (), args, strict=False))
    return {"flat_args": flat} | dict(_starred(named)) | named | kwargs


def _starred(named: dict[str, Any]) -> Iterator[tuple[str, list[Any]]]:
    """`*args`, whose items torch names `args_0` and so on."""
    for stem in {name.removesuffix("_0") for name in named if name.endswith("_0")}:
        yield stem, [value for name, value in named.items() if name.rpartition("_")[0] == stem]


def _value(node: ast.expr, inputs: dict[str, Any]) -> Any:
    def number(part: ast.expr) -> Any:
        if not isinstance(value := _value(part, inputs), (int, float, torch.SymInt, torch.SymFloat, torch.SymBool)):
            raise TypeError("not a number")
        return value

    match node:
        case ast.Constant(value=constant):
            return constant
        case ast.Name(id="L"):
            return inputs
        case ast.Subscript(value=ast.Name(id="L"), slice=ast.Constant(value=name)):
            return inputs.get(str(name), inputs)  # what is not there is the name of **kwargs
        case ast.Subscript(value=whole, slice=ast.Constant(value=key)):
            return _value(whole, inputs)[key]
        case ast.Call(func=ast.Attribute(value=tensor, attr="size"), args=[]):
            return _value(tensor, inputs).shape
        case ast.Attribute(value=whole, attr=name) if not name.startswith("_"):
            record = _value(whole, inputs)
            return getattr(record, name) if isinstance(record, tuple) else vars(record)[name]
        case ast.Call(func=function, args=args):
            return _FUNCTIONS[ast.unparse(function)](*map(number, args))
        case ast.UnaryOp(op=op, operand=operand):
            return _OPERATORS[type(op)](number(operand))
        case ast.BinOp(left=left, op=ast.Pow(), right=ast.Constant(value=2 | 3 as power)) if isinstance(
            base := number(left), torch.SymInt
        ):
            return base**power
        case ast.BinOp(left=left, op=op, right=right):
            return _OPERATORS[type(op)](number(left), number(right))
        case ast.BoolOp(op=op, values=values):
            return reduce(_OPERATORS[type(op)], map(number, values))
        case ast.Compare(left=left, ops=ops, comparators=rest):
            sides = [*map(number, (left, *rest))]
            return reduce(operator.and_, (_OPERATORS[type(op)](*sides[i : i + 2]) for i, op in enumerate(ops)))
    raise TypeError(type(node).__name__)
