"""Matrix products."""

from __future__ import annotations

from typing import Any

import numpy as np

from convkit.ir.graph import Value
from convkit.mapping.examples import call, tensor
from convkit.routes.onnx_mnn.builder import Builder
from convkit.routes.onnx_mnn.registry import rule

A, B = tensor(2, 3), tensor(3, 4)
WEIGHT = np.linspace(-1, 1, 40 * 30, dtype=np.float32).reshape(40, 30)


@rule(
    "onnx.MatMul",
    examples=[
        call(tensor(2, 1, 2, 3), tensor(3, 3, 4)),
        call(tensor(3), B),
        call(tensor(2, 3, 40), WEIGHT),
        call(tensor(2, 3, dtype="int32", high=9999), tensor(3, dtype="int32", high=9999)),
    ],
)
def matmul(g: Builder, a: Value, b: Value) -> Value:
    """NumPy's matmul. With a stored weight it is saved as a 1×1 convolution, whose weights MNN packs only once."""
    return g.matmul(a, b)


@rule(
    "onnx.Gemm",
    examples=[call(A, B, tensor(4), alpha=0.5, beta=2.0), call(tensor(3, 2), tensor(4, 3), transA=1, transB=1)],
)
def gemm(
    g: Builder,
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    broadcast: int = 0,
) -> Value:
    """alpha · A · B + beta · C, which is what a linear layer exports to."""
    a, b = (g.transpose(x, [1, 0]) if flag else x for x, flag in ((a, transA), (b, transB)))
    product = g.mul(g.matmul(a, b), alpha)
    return product if c is None or beta == 0 else g.add(product, g.mul(c, beta))


@rule(
    "onnx.Einsum",
    examples=[
        call(tensor(2, 2, 3), tensor(2, 3, 4), equation="bij,bjk->bik"),
        call(tensor(2, 3, 3), equation="...ii->...i"),
        call(A, B, tensor(4), equation="ij,jk,k"),
    ],
)
def einsum(g: Builder, *operands: Value, equation: str) -> Value:
    """Contract the operands two at a time, each pair as one batched MatMul."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    spans = [x.rank - len(term.replace("...", "")) for term, x in zip(terms, operands, strict=True)]
    dots = "012345678"[: max(spans)]
    terms = [term.replace("...", dots[len(dots) - span :]) for term, span in zip(terms, spans, strict=True)]
    once = sorted(letter for letter in set(left) if letter.isalpha() and left.count(letter) == 1)
    result = right.replace("...", dots) if arrow else dots + "".join(once)
    pairs = [_diagonal(g, x, term) for x, term in zip(operands, terms, strict=True)]
    x, term = pairs[0]
    for index, (other, letters) in enumerate(pairs[1:], 2):
        x, term = _contract(g, x, term, other, letters, result + "".join(terms[index:]))
    x, term = _sum_out(g, x, term, result)
    return g.transpose(x, [term.index(letter) for letter in result])


def _diagonal(g: Builder, x: Value, term: str) -> tuple[Value, str]:
    for axis, letter in enumerate(term):
        if (first := term.index(letter)) != axis:
            on = g.equal(g.positions(x, first), g.positions(x, axis))
            return _diagonal(g, g.reduce("SUM", g.where(on, x, 0), [axis]), term[:axis] + term[axis + 1 :])
    return x, term


def _sum_out(g: Builder, x: Value, term: str, needed: str) -> tuple[Value, str]:
    axes = [axis for axis, letter in enumerate(term) if letter not in needed]
    return g.reduce("SUM", x, axes), "".join(letter for letter in term if letter in needed)


def _contract(g: Builder, a: Value, ours: str, b: Value, theirs: str, needed: str) -> tuple[Value, str]:
    a, ours = _sum_out(g, a, ours, needed + theirs)
    b, theirs = _sum_out(g, b, theirs, needed + ours)
    for letter in [x for x in ours if x in theirs and x not in needed]:  # one side may be broadcast along it
        here, there = ours.index(letter), theirs.index(letter)
        if a.shape[here] != b.shape[there] or a.shape[here] is None:
            a = g.expand(a, [g.size(b, there) if axis == here else 1 for axis in range(a.rank)])
            b = g.expand(b, [g.size(a, here) if axis == there else 1 for axis in range(b.rank)])
    batch, inner = ([x for x in ours if x in theirs and (x in needed) == kept] for kept in (True, False))
    rows, columns = [x for x in ours if x not in theirs], [x for x in theirs if x not in ours]

    def matrix(x: Value, term: str, first: list[str], second: list[str]) -> tuple[Value, dict[str, Any]]:
        sizes = dict(zip(term, g.sizes(x), strict=True))
        moved = g.transpose(x, [term.index(letter) for letter in batch + first + second])
        merged = [g.mul(*(sizes[letter] for letter in group)) for group in (first, second)]
        return g.reshape(moved, [*(sizes[letter] for letter in batch), *merged]), sizes

    (a, a_sizes), (b, b_sizes) = matrix(a, ours, rows, inner), matrix(b, theirs, inner, columns)
    product = g.matmul(a, b)
    sizes = [*g.sizes(product)[:-2], *(a_sizes[x] for x in rows), *(b_sizes[x] for x in columns)]
    return g.reshape(product, sizes), "".join(batch + rows + columns)
