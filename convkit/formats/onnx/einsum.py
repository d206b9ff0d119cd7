"""Einstein's notation as matrix products."""

from __future__ import annotations

import string
from collections.abc import Sequence

from convkit.formats.onnx.builder import OnnxBuilder
from convkit.ir.graph import Value


def spelled_out(equation: str, operands: Sequence[Value]) -> tuple[list[str], str]:
    """The letters of each operand and of the result, with one for every axis."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    unused = [letter for letter in string.ascii_letters if letter not in equation]
    covered = [x.rank - len(term) + 3 if "..." in term else 0 for term, x in zip(terms, operands, strict=True)]
    dots = "".join(unused[: max(covered)])
    if not arrow:
        right = "..." + "".join(sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1))
    terms = [term.replace("...", dots[len(dots) - count :]) for term, count in zip(terms, covered, strict=True)]
    return terms, right.replace("...", dots)


def is_plain(operands: Sequence[Value], terms: Sequence[str]) -> bool:
    """Whether each letter has one size, and stands once in a term."""
    sizes = {pair for term, x in zip(terms, operands, strict=True) for pair in zip(term, x.shape, strict=True)}
    return len(sizes) == len({*"".join(terms)}) and all(len({*term}) == len(term) for term in terms)


def by_matmul(g: OnnxBuilder, operands: Sequence[Value], terms: Sequence[str], result: str) -> Value:
    """Contract the operands of a plain equation, two at a time."""
    pairs = list(zip(terms, operands, strict=True))
    places = {letter: (x, axis) for term, x in pairs for axis, letter in enumerate(term)}
    size = {letter: g.size(*place) for letter, place in places.items()}

    def arranged(x: Value, term: str, kept: str) -> Value:
        """`x` with the axes of `kept`, in that order, and summed over the others."""
        x = g.reduce("ReduceSum", x, [axis for axis, letter in enumerate(term) if letter not in kept])
        left = [letter for letter in term if letter in kept]
        return g.transpose(x, [left.index(letter) for letter in kept])

    def matrices(x: Value, batch: str, first: str, second: str) -> Value:
        merged = (g.mul(*(size[letter] for letter in group)) for group in (first, second))
        return x if len(first) == len(second) == 1 else g.reshape(x, [*(size[letter] for letter in batch), *merged])

    ours, a = pairs[0]
    for index, (theirs, b) in enumerate(pairs[1:], 2):
        needed = result + "".join(terms[index:])
        batch, inner = ("".join(x for x in ours if x in theirs and (x in needed) == kept) for kept in (True, False))
        rows = "".join(x for x in ours if x not in theirs and x in needed)
        columns = "".join(x for x in theirs if x not in ours and x in needed)
        left = matrices(arranged(a, ours, batch + rows + inner), batch, rows, inner)
        a = g.MatMul(left, matrices(arranged(b, theirs, batch + inner + columns), batch, inner, columns))
        ours = batch + rows + columns
        a = a if len(rows) == len(columns) == 1 else g.reshape(a, [size[letter] for letter in ours])
    return arranged(a, ours, result)
