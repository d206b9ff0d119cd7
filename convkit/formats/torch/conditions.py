"""Conditions on the sizes of the inputs: how they read, and which sizes meet them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

import sympy
from sympy.printing.precedence import PRECEDENCE
from sympy.printing.str import StrPrinter

from convkit.formats.torch.compat import FloorDiv

Point = dict[sympy.Symbol, int]
"""A size for each dynamic axis."""
_NEARBY = 33
_MOST_TIMES = 300
_LARGEST = 2**31
_REMAINDERS = ("Mod", "PythonMod")
_CALLS = {
    **dict.fromkeys(("TruncToInt", "TruncToFloat"), "int"),
    **dict.fromkeys(("RoundToInt", "RoundDecimal"), "round"),
    **{"Min": "min", "Max": "max", "CeilToInt": "ceil", "FloorToInt": "floor", "Abs": "abs"},
}
_OPERATORS = {
    **dict.fromkeys(("Mod", "PythonMod"), "%"),
    **dict.fromkeys(("FloorDiv", "CleanDiv"), "//"),
    **dict.fromkeys(("IntTrueDiv", "FloatTrueDiv"), "/"),
    **dict.fromkeys(("PowByNatural", "FloatPow"), "**"),
}


class _Python(StrPrinter):
    """Writes torch's functions of sizes as the Python that makes them."""

    printmethod = ""

    def _print(self, expr: Any, **options: Any) -> str:
        name = type(expr).__name__
        if name in _OPERATORS:
            return f" {_OPERATORS[name]} ".join(self.parenthesize(arg, PRECEDENCE["Mul"]) for arg in expr.args)
        if name in _CALLS or name.startswith("OpaqueUnaryFn_"):
            return f"{_CALLS.get(name) or name.partition('_')[2]}({', '.join(map(self._print, expr.args))})"
        if name == "ToFloat":
            return self.parenthesize(expr.args[0], PRECEDENCE["Mul"])
        if isinstance(expr, sympy.Rel):
            return f"{self._print(expr.lhs)} {expr.rel_op} {self._print(expr.rhs)}"
        if isinstance(expr, (sympy.And, sympy.Or)):
            parts = (self._print(arg) if isinstance(arg, sympy.Rel) else f"({self._print(arg)})" for arg in expr.args)
            return f" {name.lower()} ".join(parts)
        if isinstance(expr, sympy.Not):
            return f"not ({self._print(expr.args[0])})"
        return repr(float(expr)) if isinstance(expr, sympy.Float) else str(super()._print(expr, **options))

    def parenthesize(self, item: Any, level: int, strict: bool = False) -> str:
        if type(item).__name__ in _OPERATORS:
            return f"({self._print(item)})"
        return str(super().parenthesize(item, level, strict))


def in_words(condition: Any, names: Mapping[sympy.Symbol, str]) -> str:
    """Such as `length % 8 == 0`."""
    if isinstance(condition, sympy.Rel) and condition.lhs.is_number:
        condition = condition.reversed
    named = {symbol: sympy.Symbol(name, **symbol.assumptions0) for symbol, name in names.items()}
    return str(_Python().doprint(condition.xreplace(named)))


@lru_cache(4096)
def _as_multiple(total: Any) -> Any:
    for term in total.args:
        sign, remainder = term.as_coeff_Mul()
        if type(remainder).__name__ in _REMAINDERS and (step := remainder.args[1]).is_Integer and step > 1:
            rest = total - term
            same = remainder.args[0].xreplace(
                {
                    x: x.args[0]
                    for x in (each.as_coeff_Mul()[1] for each in sympy.Add.make_args(remainder.args[0]))
                    if type(x).__name__ in _REMAINDERS and x.args[1] == step
                }
            )
            if abs(sign) == 1 and (gap := sympy.expand(rest + sign * same)).is_Integer and gap % step == 0:
                return step * FloorDiv(rest + step - 1 if sign > 0 else rest, step)
    return None


def _smaller(one: Any, other: Any) -> Any:
    for size, multiple in ((one, other), (other, one)):
        step, count = multiple.as_coeff_Mul()
        if isinstance(count, FloorDiv) and step > 1 and count.args[1] == step:
            if (added := count.args[0] - size) in (0, step - 1):
                return size if added else multiple
    return None


def simplified(size: Any) -> Any:
    """`8*((n + 7)//8)` for `n + (8 - n%8)%8`, `8*(n//8)` for `n - n%8`, and the smaller of `n` and one of those.

    Padded sizes are divided, taken modulo and cut again, which torch works out at once in this form alone.
    """
    is_pair = type(size).__name__ == "Min" and len(size.args) == 2
    found = _as_multiple(size) if size.is_Add else _smaller(*size.args) if is_pair else None
    return size if found is None else found


def evaluated(expression: Any, point: Point) -> Any:
    """The value at these sizes; None where it has none, as after a division by zero."""
    try:
        value = expression.xreplace({symbol: sympy.Integer(size) for symbol, size in point.items()})
    except (ArithmeticError, AssertionError, TypeError, ValueError):
        return None
    if value in (sympy.true, sympy.false):
        return bool(value)
    return float(value) if value.is_number and value.is_real else None


def size_at(size: Any, point: Point) -> int:
    """A size of a tensor in a trace, at other sizes of the inputs; 1 if it depends on data."""
    value = size if isinstance(size, int) else evaluated(size.node.expr, point)
    return 1 if value is None else int(value)


def holds(conditions: Sequence[Any], point: Point) -> bool:
    """Whether every condition is true at these sizes."""
    return all(evaluated(condition, point) is True for condition in conditions)


def outgrowing(condition: Any, point: Point) -> int | None:
    """For an equality that holds only since a part of an axis is 1, how many times as long the axis must be."""
    parts = condition.atoms(FloorDiv) if condition.is_Equality else ()
    if not (short := [part for part in parts if evaluated(part, point) in (0, 1)]):
        return None
    for times in range(2, _MOST_TIMES):
        larger = {symbol: size * times for symbol, size in point.items()}
        if all((evaluated(part, larger) or 0) > 1 for part in short):
            return times if evaluated(condition, larger) is False else None
    return None


def meeting(condition: Any, start: Point, path: Sequence[Any] = ()) -> Iterator[Point]:
    """Sizes that meet `condition`, the nearest to `start` first. One axis moves, or else all that it names.

    Those also move together to where the conditions on the `path` change, as to the one square of a given area.
    """
    symbols = sorted(condition.free_symbols & start.keys(), key=str)
    moves = [(symbol, size) for symbol in symbols for size in _candidates(condition, start, symbol)]
    moves.sort(key=lambda move: abs(move[1] - start[move[0]]))
    points = [start | {symbol: size} for symbol, size in moves]
    points += [start | dict.fromkeys(symbols, size) for _, size in moves if len(symbols) > 1]
    for relation in (x for each in (condition, *path) for x in each.atoms(sympy.Rel) if len(symbols) > 1):
        gap = partial(_along_diagonal, relation.lhs - relation.rhs, start, symbols)
        points += [
            start | dict.fromkeys(symbols, size) for size in _crossings(gap, min(map(start.__getitem__, symbols)))
        ]
    return (point for point in points if holds([condition], point))


def _along_diagonal(gap: Any, start: Point, symbols: Sequence[sympy.Symbol], size: int) -> Any:
    return evaluated(gap, start | dict.fromkeys(symbols, size))


def _candidates(condition: Any, start: Point, symbol: sympy.Symbol) -> list[int]:
    own = start[symbol]
    edges = {1, *(abs(int(number)) for number in condition.atoms(sympy.Integer))}
    for relation in condition.atoms(sympy.Rel):
        gap = relation.lhs - relation.rhs
        edges.update(_crossings(lambda size, gap=gap: evaluated(gap, start | {symbol: size}), own))  # type: ignore[misc]
    sizes = {edge + step for edge in edges for step in (-1, 0, 1)} | {*range(own - _NEARBY, own + _NEARBY)}
    sizes |= {math.ceil(own / edge) * edge for edge in edges if edge}
    return sorted(size for size in sizes if 0 <= size <= _LARGEST)


def _crossings(gap: Callable[[int], float | None], own: int) -> Iterator[int]:
    """Where the two sides of a comparison change places, below `own` and above it."""

    def sign(size: int) -> int | None:
        value = gap(size)
        return None if value is None else (value > 0) - (value < 0)

    for end in (0, 1, _LARGEST):
        for same in (sign(own), 0):
            near, far = own, end
            if (first := sign(near)) is None or sign(far) in (first, same, None):
                continue
            while abs(far - near) > 1:
                middle = (near + far) // 2
                near, far = (middle, far) if sign(middle) in (first, same) else (near, middle)
            yield far


def is_impossible(condition: Any, known: Sequence[Any]) -> bool:
    """Whether no size meets `condition` beside what is `known`. Only bounds on one axis are reasoned about."""
    if not _is_bound(condition):
        return False
    (symbol,) = condition.free_symbols
    bounds = [condition, *(each for each in known if each.free_symbols == {symbol} and _is_bound(each))]
    gaps = [bound.lhs - bound.rhs for bound in bounds]
    roots = [math.floor(-gap.xreplace({symbol: sympy.S.Zero}) / gap.coeff(symbol)) for gap in gaps]
    sizes = {0, *(root + step for root in roots for step in (-1, 0, 1))}
    return not any(holds(bounds, {symbol: size}) for size in sizes if size >= 0)


def _is_bound(condition: Any) -> bool:
    if not isinstance(condition, sympy.Rel) or len(condition.free_symbols) != 1:
        return False
    _, term = (condition.lhs - condition.rhs).as_coeff_Add()
    return bool(term.as_coeff_Mul()[1].is_Symbol)


def pinned(condition: Any) -> sympy.Symbol | None:
    """The axis that `condition` leaves one size, if it does."""
    return next(iter(condition.free_symbols)) if condition.is_Equality and _is_bound(condition) else None
