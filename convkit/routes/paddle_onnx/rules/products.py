"""Matrix products and table look-ups."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from convkit.ir.graph import Value
from convkit.mapping.examples import call, indices, literal, tensor
from convkit.routes.paddle_onnx.builder import PaddleBuilder
from convkit.routes.paddle_onnx.registry import rule


@rule(
    "matmul",
    "bmm",
    "mv",
    "matmul_v1",
    examples=[
        call(tensor(2, 3, 4), tensor(4, 5)),
        call(tensor(2, 4, 3), tensor(2, 5, 4), transpose_x=True, transpose_y=True),
        call(tensor(4), tensor(5, 4), transpose_y=True),
        call(tensor(2, 3, 4), tensor(2, 4, 5)).of("bmm"),
        call(tensor(3, 4), tensor(4)).of("mv"),
        call(tensor(2, 4, 3), tensor(4, 5), transpose_x=True, alpha=0.5).of("matmul_v1"),
    ],
)
def matmul(
    g: PaddleBuilder, x: Value, y: Value, *, transpose_x: bool = False, transpose_y: bool = False, alpha: float = 1.0
) -> Value:
    """NumPy's matrix product. Paddle can transpose either side on the way in, and the oldest form scales too."""
    x = g.swap(x, -1, -2) if transpose_x and x.rank > 1 else x
    y = g.swap(y, -1, -2) if transpose_y and y.rank > 1 else y
    return g.matmul(x, y) if alpha == 1 else g.Mul(g.matmul(x, y), alpha)


@rule("linear_v2", examples=[call(tensor(2, 3, 4), tensor(4, 5), tensor(5))])
def linear(g: PaddleBuilder, x: Value, weight: Value, bias: Value, *, transpose_weight: bool) -> Value:
    """x @ weight + bias. Paddle stores the weight as [in, out], the transpose of torch's."""
    return g.Add(matmul(g, x, weight, transpose_y=transpose_weight), bias)


@rule("mul", examples=[call(tensor(2, 3, 4), tensor(12, 5)), call(tensor(2, 3, 4), tensor(4, 5, 2), x_num_col_dims=2)])
def mul(g: PaddleBuilder, x: Value, y: Value, *, x_num_col_dims: int, y_num_col_dims: int) -> Value:
    """The old fully connected product: each side is flattened to a matrix at the given axis."""
    product = g.MatMul(g.Flatten(x, axis=x_num_col_dims), g.Flatten(y, axis=y_num_col_dims))
    sizes = g.sizes(x)[:x_num_col_dims] + g.sizes(y)[y_num_col_dims:]
    return product if len(sizes) == 2 else g.reshape(product, sizes)


@rule("addmm", examples=[call(tensor(3, 5), tensor(3, 4), tensor(4, 5), beta=0.5, alpha=2.0)])
def addmm(g: PaddleBuilder, start: Value, x: Value, y: Value, *, beta: float, alpha: float) -> Value:
    """beta · input + alpha · x @ y, which is Gemm."""
    return g.Gemm(x, y, start, alpha=float(alpha), beta=float(beta))


@rule("dot", examples=[call(tensor(4), tensor(4)), call(tensor(3, 4), tensor(3, 4))])
def dot(g: PaddleBuilder, x: Value, y: Value) -> Value:
    """The inner product over the last axis; unlike NumPy's, two matrices give one number a row."""
    return g.reduce("ReduceSum", g.Mul(x, y), [-1])


@rule("einsum", examples=[call([tensor(2, 3, 4), tensor(2, 4, 5)], equation="bij,bjk->bik")])
def einsum(g: PaddleBuilder, operands: Sequence[Value], *, equation: str) -> Value:
    """A sum of products in Einstein's notation, which both write the same way."""
    return g.Einsum(*operands, equation=equation.replace(" ", ""))


_IDS, _TABLE = literal([[0, 3, 1], [3, 4, 2]], "int64"), tensor(5, 4)


@rule(
    "embedding",
    examples=[
        call(_IDS, _TABLE),
        call(_IDS, _TABLE, padding_idx=3),
        call(literal([0, 1], "int32"), literal([[np.inf, 1], [2, 3]]), padding_idx=0),
    ],
)
def embedding(g: PaddleBuilder, ids: Value, table: Value, *, padding_idx: int = -1) -> Value:
    """Look rows up in `table`.

    Paddle returns zeros for `padding_idx` whatever that row holds; torch and ONNX return the row.
    Masking the result, not the table, keeps tied weights intact and the file small.
    """
    rows = g.Gather(table, ids)
    if padding_idx < 0 or (table.const is not None and not table.const[padding_idx : padding_idx + 1].any()):
        return rows
    return g.Where(g.unsqueeze(g.Equal(ids, padding_idx), -1), 0, rows)


@rule("lookup_table", examples=[call(indices(2, 3, 1, below=5), _TABLE, padding_idx=index) for index in (-1, 2)])
def lookup_table(g: PaddleBuilder, ids: Value, table: Value, *, padding_idx: int = -1) -> Value:
    """The first embedding op. Its ids end in an axis of length 1, which the row takes the place of."""
    return embedding(g, g.squeeze(ids, -1), table, padding_idx=padding_idx)
