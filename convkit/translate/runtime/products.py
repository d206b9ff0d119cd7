"""Products of vectors and matrices."""

from typing import Any

import numpy as np
import paddle

from convkit.translate.runtime.aliasing import viewing
from convkit.translate.runtime.base import (
    all_learning,
    broadcast_tensors,
    cast,
    category,
    op,
    promote,
    sizes_of,
    widened,
)
from convkit.translate.runtime.reductions import sum

SERVES = ("torch", "torch.Tensor")


@op
def matmul(input: Any, other: Any) -> Any:
    """The matrix product, with leading axes broadcast. Paddle has no gradient for some pairs of ranks."""
    if input.ndim > 1 and other.ndim > 3:
        input = input.reshape([1] * (other.ndim - input.ndim) + list(sizes_of(input)))
    return widened(lambda x: paddle.matmul(x, other.astype(x.dtype)), input)


@op
def outer(input: Any, vec2: Any) -> Any:
    """Every element of one vector times every element of another."""
    input, vec2 = promote(input, vec2)
    return input.unsqueeze(1) * vec2.unsqueeze(0)


def _blended(input: Any, product: Any, beta: Any, alpha: Any) -> Any:
    beta, alpha = (beta, alpha) if category(product.dtype) >= 2 else (int(beta), int(alpha))
    return cast(alpha * product + beta * input if beta else alpha * product, product.dtype)


def _has_axes(value: Any) -> Any:
    return paddle.is_tensor(value) and value.ndim


@op
def addmm(input: Any, mat1: Any, mat2: Any, *scaled: Any, beta: Any = 1, alpha: Any = 1) -> Any:
    """`beta * input + alpha * (mat1 @ mat2)`. With a `beta` of 0, a NaN in `input` is not passed on.

    The old forms, with the two numbers before the matrices, work too.
    """
    given = (input, mat1, mat2, *scaled)
    numbers = [each for each in given if not _has_axes(each)] if scaled else []
    beta, alpha = (*numbers, *(beta, alpha)[len(numbers) :])
    input, mat1, mat2 = (each for each in given if not scaled or _has_axes(each))
    return _blended(input, matmul(mat1, mat2), beta, alpha)


@op
def addbmm(input: Any, batch1: Any, batch2: Any, *, beta: Any = 1, alpha: Any = 1) -> Any:
    """`beta * input`, plus `alpha` times the sum of a batch of matrix products."""
    return _blended(input, sum(matmul(batch1, batch2), 0, dtype=batch1.dtype), beta, alpha)


@op
def inner(input: Any, other: Any) -> Any:
    """Sums of products over the last axis of both."""
    if not input.ndim or not other.ndim:
        return input * other
    rows = other.reshape([-1, sizes_of(other)[-1]])
    return matmul(input, rows.t()).reshape([*sizes_of(input)[:-1], *sizes_of(other)[:-1]])


@op
def baddbmm(input: Any, batch1: Any, batch2: Any, *scaled: Any, beta: Any = 1, alpha: Any = 1) -> Any:
    """`beta * input + alpha * (batch1 @ batch2)`. The old forms, with the two numbers before the matrices, work too."""
    return addmm(input, batch1, batch2, *scaled, beta=beta, alpha=alpha)


@op
def cross(input: Any, other: Any, dim: Any = None) -> Any:
    """The cross product, by default along the first axis of size 3. The other axes are broadcast."""
    return paddle.cross(
        *all_learning(*broadcast_tensors(input, other)), list(sizes_of(input)).index(3) if dim is None else dim
    )


def einsum(equation: Any, *operands: Any) -> Any:
    """Sums of products, with the axes named by letters.

    Also takes the operands as one list, integer tensors, and axes named by numbers.
    """
    if not isinstance(equation, str):
        items = (equation, *operands)
        letters = ["".join("..." if n is Ellipsis else chr(ord("a") + n) for n in item) for item in items[1::2]]
        result = "".join("..." if n is Ellipsis else chr(ord("a") + n) for n in items[-1]) if len(items) % 2 else None
        equation, operands = ",".join(letters) + ("" if result is None else f"->{result}"), items[:-1:2]
    elif len(operands) == 1 and isinstance(operands[0], (tuple, list)):
        operands = tuple(operands[0])
    equation = equation.replace(" ", "")
    # Paddle folds capitals into small letters, so they need letters of their own, in the same order.
    used = sorted({letter for letter in equation if letter.isalpha()})
    equation = equation.translate({ord(letter): ord("a") + index for index, letter in enumerate(used)})
    if all(category(x.dtype) >= 2 for x in operands):
        product = paddle.einsum(equation, *operands)
    else:
        product = paddle.einsum(equation, *(x.astype("float64") for x in operands)).astype(promote(*operands)[0].dtype)
    return product if len(operands) > 1 else _rearranged(product, equation, operands[0])


def _rearranged(result: Any, equation: str, input: Any) -> Any:
    """An `einsum` of one operand that sums nothing is a view of it."""
    given, arrow, wanted = equation.partition("->")
    wanted = wanted if arrow else "..." + "".join(sorted(each for each in given if given.count(each) == 1))
    others = "".join(chr(ord("A") + axis) for axis in range(input.ndim - len(given.replace("...", ""))))
    given, wanted = given.replace("...", others), wanted.replace("...", others)
    if set(given) != set(wanted):
        return result
    return viewing(result, input, lambda: [np.dot([a == b for a in given], input.strides).item() for b in wanted])
