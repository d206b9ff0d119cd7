"""Ops on complex tensors, spelled in ops on their real and imaginary parts.

In a graph, a complex tensor is a real one with a last axis of 2, and an op that meets one is named
`complex.mul.Tensor` in place of `aten.mul.Tensor`, so that no rule for real numbers can claim it.
"""

from __future__ import annotations

import cmath
import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from convkit.formats.torch.compat import OpOverload, known_truth, pytree, schema, short_name
from convkit.ir.graph import Value, leaves

COMPLEX = "complex."
_OWN_RULES = ("complex", "polar", "real", "imag", "view_as_complex", "view_as_real", "stft", "istft")
_LARGEST_POWER = 16  # higher whole powers go through the logarithm


def is_about_complex(op: Any) -> bool:
    """Whether the op's rule expects pairs, so that it keeps its name."""
    name = short_name(op)
    return name in _OWN_RULES or (name.startswith("fft_") and not name.endswith(("shift", "freq")))


def renamed(name: str, op: Any, operands: Any) -> str:
    """The name of a call of `op` that has these arguments and results."""
    if name == "aten.sym_size.int" and operands[0][1] >= 0:
        return name  # counted from the front, the axes of the pairs are those of the tensor
    meets = any(x.kind == "complex" if isinstance(x, Value) else isinstance(x, complex) for x in leaves(operands))
    if meets and name.startswith("aten.") and not is_about_complex(op):
        return COMPLEX + name.removeprefix("aten.")
    return name


def recipe(op: OpOverload, dtype: torch.dtype) -> Callable[..., Any] | None:
    """The op in terms of real ones, or of simpler complex ones. `dtype` is that of its result."""
    name = short_name(op).removesuffix("_copy")
    name = name if name in _FUNCTIONS or name in _LINEAR else short_name(op)
    if name in _FUNCTIONS:
        return partial(_function, _FUNCTIONS[name], dtype)
    if name in _LINEAR:
        return partial(_linear, op, _LINEAR[name], dtype)
    return partial(_product, op, _PRODUCTS[name], dtype) if name in _PRODUCTS else None


def _parts(z: Any, dtype: torch.dtype | None = None) -> tuple[Any, Any]:
    """The real and the imaginary part of a tensor or a number. None stands for a part that is 0 by its type."""
    if not isinstance(z, Tensor):
        return (z.real, z.imag) if isinstance(z, complex) else (z, None)
    if not z.is_complex():
        return z.to(dtype or z.dtype), None
    real, imag = (part.clone(memory_format=torch.contiguous_format) for part in (torch.real(z), torch.imag(z)))
    return real.to(dtype or real.dtype), imag.to(dtype or imag.dtype)


def _part(z: Any, index: int, dtype: torch.dtype | None) -> Any:
    if z is None or isinstance(z, (list, tuple)):
        return z and [_part(item, index, dtype) for item in z]
    both = _parts(z, dtype)
    if both[index] is not None:
        return both[index]
    return torch.zeros_like(both[0]) if isinstance(z, Tensor) else 0


def _by_name(op: OpOverload, args: Any, kwargs: Any) -> dict[str, Any]:
    """The arguments, with a real dtype wherever a complex one is asked for."""
    given = dict(zip((argument.name for argument in schema(op).arguments), args, strict=False)) | kwargs
    return {name: arg.to_real() if isinstance(arg, torch.dtype) else arg for name, arg in given.items()}


def _call(op: OpOverload, given: dict[str, Any]) -> Any:
    names = (argument.name for argument in schema(op).arguments if not argument.kwarg_only)
    positional = list(itertools.takewhile(given.__contains__, names))
    return op(*(given[name] for name in positional), **{k: v for k, v in given.items() if k not in positional})


def _linear(op: OpOverload, carriers: tuple[str, ...], dtype: torch.dtype, /, *args: Any, **kwargs: Any) -> Any:
    """An op that moves, picks or adds up its `carriers` does the same to each part."""
    given = _by_name(op, args, kwargs)
    if isinstance(given.get("alpha"), complex):
        scaled = next(name for name in ("source", "self" if short_name(op) == "rsub" else "other") if name in given)
        given[scaled] = given[scaled] * given.pop("alpha")
    if given.get("reduce") not in (None, "add", "sum"):
        return NotImplemented
    if any(isinstance(arg, torch.dtype) for arg in args) and short_name(op).startswith("view"):
        return NotImplemented  # the same bytes as another dtype
    if dtype == torch.bool and "to" in short_name(op).split("_"):
        return args[0] != 0

    def on(index: int) -> Any:
        own = dtype.to_real() if dtype.is_complex else None
        return _call(op, given | {name: _part(given[name], index, own) for name in carriers if name in given})

    real = on(0)
    if not dtype.is_complex:
        return real
    imag = torch.zeros_like(real) if short_name(op) in _REAL_VALUED else on(1)
    return pytree.tree_map(torch.complex, real, imag)


def _product(op: OpOverload, factors: tuple[str, ...], dtype: torch.dtype, /, *args: Any, **kwargs: Any) -> Tensor:
    """An op that is linear in each of its `factors` is multiplied out: (a + bi)(c + di) = ac - bd + (ad + bc)i."""
    given = _by_name(op, args, kwargs)
    operands, structure = pytree.tree_flatten([given[name] for name in factors])
    split = [_parts(operand, dtype.to_real()) for operand in operands]
    sums: list[Any] = [None, None]
    for picks in sorted(itertools.product((0, 1), repeat=len(split)), key=sum):
        chosen = [both[pick] for both, pick in zip(split, picks, strict=True)]
        if all(part is not None for part in chosen):
            negative, index = divmod(sum(picks) % 4, 2)
            own = given | dict(zip(factors, pytree.tree_unflatten(chosen, structure), strict=True))
            if "bias" in given:
                own["bias"] = _part(given["bias"], index, dtype.to_real()) if sums[index] is None else None
            term = _call(op, own)
            sums[index] = term if sums[index] is None else sums[index] - term if negative else sums[index] + term
    return torch.complex(*sums)


def _function(function: Callable[..., Any], dtype: torch.dtype, /, *args: Any, **kwargs: Any) -> Any:
    wanted = kwargs.pop("dtype", None)
    if wanted is not None and wanted.is_complex:
        args = (args[0].to(wanted), *args[1:])
    result = function(*args, **kwargs)
    return result.to(dtype) if isinstance(result, Tensor) else result


def _on_parts(function: Callable[[Tensor, Tensor], Any]) -> Callable[[Tensor], Tensor]:
    def call(z: Tensor) -> Tensor:
        result = function(*_parts(z))
        return torch.complex(*result) if isinstance(result, tuple) else result

    return call


def _divide(x: Any, y: Any, *, rounding_mode: None = None) -> Tensor:
    """The divisor is scaled to about 1 first, so that its square neither overflows nor vanishes."""
    if isinstance(y, complex):
        return x * (1 / y)
    (a, b), (c, d) = _parts(x), _parts(y)
    if d is None:
        return torch.complex(a / c, b / c)
    b, size = 0 if b is None else b, torch.maximum(c.abs(), d.abs())
    c, d = torch.where(size == 0, 1, c / size), torch.where(size == 0, 0, d / size)
    norm = (c * c + d * d) * size
    return torch.complex((a * c + b * d) / norm, (b * c - a * d) / norm)


def _sqrt(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """The larger part comes from a sum, which cannot cancel, and the smaller from the larger."""
    large = ((torch.hypot(a, b) + a.abs()) / 2).sqrt()
    small = torch.where(large == 0, 0, b.abs() / (2 * large))
    return torch.where(a < 0, small, large), torch.copysign(torch.where(a < 0, large, small), b)


def _tanh(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    a = a.clamp(-40, 40)  # beyond, it is ±1 to the last digit, and sinh² would overflow
    below = a.sinh().square() + b.cos().square()
    return a.sinh() * a.cosh() / below, b.sin() * b.cos() / below


def _power(x: Any, y: Any) -> Tensor:
    if not isinstance(x, Tensor):
        return torch.exp(y * cmath.log(x)) if x else (y == 0) + 0j
    z = x if x.is_complex() else x + 0j
    if isinstance(y, (int, float)) and y == int(y) and abs(y) <= _LARGEST_POWER:
        if y <= 0:
            return _power(z, -y).reciprocal() if y else torch.ones_like(z)
        half = z if y < 4 else _power(z, y // 2)
        return z if y == 1 else half * half * z if y % 2 else half * half
    return torch.where(z == 0, (y == 0) + 0j, torch.exp(y * torch.log(z)))


def _equal(x: Tensor, y: Any) -> Tensor:
    return (_part(x, 0, None) == _part(y, 0, None)) & (_part(x, 1, None) == _part(y, 1, None))


def _truth(op: Callable[..., Any], count: int = 1) -> Callable[..., Any]:
    """An op that asks only whether its first `count` operands are 0."""
    return lambda *args, **kwargs: op(*(z != 0 for z in args[:count]), *args[count:], **kwargs)


def _variance(z: Tensor, dim: Any = None, *more: Any, **named: Any) -> Tensor:
    if isinstance(dim, bool):
        dim, named = None, {"unbiased": dim}
    real, imag = (torch.var(part, dim, *more, **named) for part in _parts(z))
    return real + imag


def _running(reduce: Callable[..., Tensor], z: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """A product multiplies the lengths and adds the angles."""
    total = torch.cumsum if reduce is torch.cumprod else torch.sum
    return torch.polar(reduce(z.abs(), *args, **kwargs), total(z.angle(), *args, **kwargs))


def _asinh(z: Tensor) -> Tensor:
    """It is odd, and on the right half-plane the sum does not cancel."""
    sign = torch.copysign(torch.ones_like(torch.real(z)), torch.real(z))
    z = z * sign
    return torch.log1p(z + z * z / (1 + torch.sqrt(1 + z * z))) * sign


def _masked_select(z: Tensor, mask: Tensor) -> Tensor:
    z, mask = torch.broadcast_tensors(z, mask)
    return torch.ops.aten.index.Tensor(z.flatten(), [mask.flatten()])


_times_i = _on_parts(lambda a, b: (-b, a))
_over_i = _on_parts(lambda a, b: (b, -a))


def _solve(matrix: Tensor, right: Tensor, *, left: bool = True) -> Tensor:
    """(a + bi)x = c + di is a real system of twice the size."""
    if not left:
        return _solve(matrix.mT, right.mT).mT
    same_sizes = (known_truth(m == n) for m, n in zip(right.shape, matrix.shape, strict=False))
    if right.ndim == 1 or (right.ndim == matrix.ndim - 1 and all(same_sizes)):
        return _solve(matrix, right[..., None].expand(*matrix.shape[:-1], 1))[..., 0]
    (a, b), size = _parts(matrix), matrix.shape[-1]
    blocks = torch.cat([torch.cat([a, -b], -1), torch.cat([b, a], -1)], -2)
    both = torch.linalg.inv(blocks) @ torch.cat(_parts(right), -2)
    return torch.complex(both.narrow(-2, 0, size), both.narrow(-2, size, size))


def _inverse(z: Tensor) -> Tensor:
    return _solve(z, torch.eye(z.shape[-1]).to(z.dtype).expand(z.shape))


def _complex_transform(z: Tensor, axes: list[int], norm: int, forward: bool) -> Tensor:
    return torch.fft.fftn(z, None, axes, _NORMS[norm]) if forward else torch.fft.ifftn(z, None, axes, _NORMS[2 - norm])


_NORMS = ("backward", "ortho", "forward")
"""By the number that ATen's inner transforms take, which `vmap` and gradients leave in a trace."""
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("conj", "_conj", "conj_physical", "_conj_physical"), _on_parts(lambda a, b: (a, -b))),
    **dict.fromkeys(("abs", "absolute"), _on_parts(torch.hypot)),
    **dict.fromkeys(("div", "divide", "true_divide"), _divide),
    **dict.fromkeys(("mH", "adjoint"), lambda z: z.transpose(-2, -1).conj_physical() if z.ndim else z.conj_physical()),
    "_fft_r2c": lambda x, axes, norm, half: (torch.fft.rfftn if half else torch.fft.fftn)(x, None, axes, _NORMS[norm]),
    **{"linalg_solve": _solve, "linalg_inv": _inverse, "inverse": _inverse},
    "_fft_c2c": _complex_transform,
    "_fft_c2r": lambda z, axes, norm, n: torch.fft.irfftn(z, [-1] * (len(axes) - 1) + [n], axes, _NORMS[2 - norm]),
    "matrix_H": lambda z: z.t().conj_physical(),
    "angle": _on_parts(lambda a, b: torch.atan2(b, a)),
    "sgn": lambda z: torch.where(z == 0, 0, z / z.abs()),
    "reciprocal": lambda z: _divide(1, z),
    "pow": _power,
    "square": lambda z: z * z,
    "sqrt": _on_parts(_sqrt),
    "rsqrt": lambda z: z.sqrt().reciprocal(),
    "exp": _on_parts(lambda a, b: torch.polar(a.exp(), b)),
    "exp2": lambda z: torch.exp(z * math.log(2)),
    "expm1": _on_parts(lambda a, b: (a.expm1() * b.cos() - 2 * (b / 2).sin().square(), a.exp() * b.sin())),
    "log": _on_parts(lambda a, b: (torch.hypot(a, b).log(), torch.atan2(b, a))),
    "log2": lambda z: z.log() / math.log(2),
    "log10": lambda z: z.log() / math.log(10),
    "log1p": _on_parts(
        lambda a, b: (
            torch.where(torch.hypot(a, b) < 0.5, (a * (a + 2) + b * b).log1p() / 2, torch.hypot(a + 1, b).log()),
            torch.atan2(b, a + 1),
        )
    ),
    "sin": _on_parts(lambda a, b: (a.sin() * b.cosh(), a.cos() * b.sinh())),
    "cos": _on_parts(lambda a, b: (a.cos() * b.cosh(), -a.sin() * b.sinh())),
    "tan": lambda z: _over_i(_times_i(z).tanh()),
    "sinh": _on_parts(lambda a, b: (a.sinh() * b.cos(), a.cosh() * b.sin())),
    "cosh": _on_parts(lambda a, b: (a.cosh() * b.cos(), a.sinh() * b.sin())),
    "tanh": _on_parts(_tanh),
    "sigmoid": lambda z: (1 + torch.exp(-z)).reciprocal(),
    "asinh": _asinh,
    "asin": lambda z: _over_i(_times_i(z).asinh()),
    "acos": lambda z: math.pi / 2 - z.asin(),
    "acosh": lambda z: torch.log(z + (z + 1).sqrt() * (z - 1).sqrt()),
    "atanh": lambda z: (z.log1p() - (-z).log1p()) / 2,
    "atan": lambda z: _over_i(_times_i(z).atanh()),
    "lerp": lambda z, end, weight: z + weight * (end - z),
    "eq": _equal,
    "ne": lambda x, y: ~_equal(x, y),
    "isnan": _on_parts(lambda a, b: a.isnan() | b.isnan()),
    "isinf": _on_parts(lambda a, b: a.isinf() | b.isinf()),
    "isfinite": _on_parts(lambda a, b: a.isfinite() & b.isfinite()),
    "isreal": _on_parts(lambda a, b: b == 0),
    **{name: _truth(getattr(torch, name)) for name in ("any", "all", "count_nonzero", "nonzero", "logical_not")},
    **{name: _truth(getattr(torch, name), 2) for name in ("logical_and", "logical_or", "logical_xor")},
    "vdot": lambda x, y: torch.dot(x.conj_physical(), y),
    "var": _variance,
    "std": lambda *args, **kwargs: _variance(*args, **kwargs).sqrt(),
    "prod": partial(_running, torch.prod),
    "cumprod": partial(_running, torch.cumprod),
    "linalg_vector_norm": lambda z, *args, **kwargs: torch.linalg.vector_norm(z.abs(), *args, **kwargs),
    # The last axis is left alone, so that both parts get one size where the data decides it.
    "index": lambda z, at: torch.view_as_complex(torch.ops.aten.index.Tensor(torch.view_as_real(z), at).contiguous()),
    "masked_select": _masked_select,
}
_REAL_VALUED = ("ones", "ones_like", "new_ones", "eye", "arange")
_MOVES = """
    _neg_view _unsafe_view alias as_strided avg_pool1d avg_pool2d broadcast_to chunk clone col2im contiguous cumsum
    detach detach_ diag diag_embed diagonal empty empty_like empty_permuted empty_strided expand flatten flip gather
    im2col index_select lift_fresh mean movedim mT nan_to_num narrow neg new_empty new_zeros numpy_T permute
    pixel_shuffle pixel_unshuffle positive reflection_pad1d reflection_pad2d reflection_pad3d repeat repeat_interleave
    replication_pad1d replication_pad2d replication_pad3d reshape resolve_conj resolve_neg roll select slice split
    split_with_sizes squeeze sum sym_numel sym_size t take tile trace transpose tril triu unbind unflatten unfold
    unsafe_chunk unsafe_split unsqueeze view zero zeros zeros_like _to_copy
"""
_LINEAR: dict[str, tuple[str, ...]] = {
    **dict.fromkeys((*_MOVES.split(), *_REAL_VALUED), ("self",)),
    **dict.fromkeys(("add", "sub", "rsub", "where", "to", "type_as"), ("self", "other")),
    **dict.fromkeys(("expand_as", "reshape_as", "view_as"), ("self", "other")),
    **dict.fromkeys(("cat", "concat", "concatenate", "stack"), ("tensors",)),
    **dict.fromkeys(("full", "full_like", "new_full"), ("self", "fill_value")),
    **dict.fromkeys(("fill", "masked_fill", "index_fill", "pad", "constant_pad_nd"), ("self", "value")),
    **dict.fromkeys(("copy", "slice_scatter", "select_scatter", "diagonal_scatter", "scatter_add"), ("self", "src")),
    **dict.fromkeys(("index_add", "index_copy", "masked_scatter", "put"), ("self", "source")),
    "scatter": ("self", "src", "value"),
    "index_put": ("self", "values"),
    "diff": ("self", "prepend", "append"),
    "embedding": ("weight",),
    "linspace": ("start", "end"),
    "scalar_tensor": ("s",),
}
"""By op, the arguments whose elements it passes on."""
_PRODUCTS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("mul", "multiply", "matmul", "inner", "kron", "tensordot", "linalg_cross"), ("self", "other")),
    **dict.fromkeys(("mm", "bmm"), ("self", "mat2")),
    **dict.fromkeys(("linear", "conv1d", "conv2d", "conv3d", "convolution"), ("input", "weight")),
    **dict.fromkeys(("conv_transpose1d", "conv_transpose2d", "conv_transpose3d"), ("input", "weight")),
    "mv": ("self", "vec"),
    "dot": ("self", "tensor"),
    "outer": ("self", "vec2"),
    "einsum": ("tensors",),
}
"""By op, the arguments that it multiplies."""
