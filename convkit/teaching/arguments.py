"""An example's arguments: its tensors, and the text that a learner edits, such as `[[1, 2]]` or `float32[2, 3]`."""

from __future__ import annotations

import ast
import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from convkit.ir.graph import Array, DType, Tensors, is_float, leaves
from convkit.mapping.examples import Example, Sample
from convkit.mapping.source import Source
from convkit.system.errors import ConvkitError

MAX_ELEMENTS = 20_000_000
_SPELLED = 36  # elements, up to which a tensor is written by its values


def samples(example: Example) -> list[Sample]:
    """The tensor arguments, in the order in which they become a model's inputs."""
    return [leaf for leaf in leaves((example.args, tuple(example.kwargs.values()))) if isinstance(leaf, Sample)]


def with_samples(example: Example, tensors: Iterable[Sample]) -> Example:
    """The same call on other tensors."""
    waiting = iter(tensors)

    def put(argument: Any) -> Any:
        if isinstance(argument, (list, tuple)):
            return type(argument)(map(put, argument))
        return next(waiting) if isinstance(argument, Sample) else argument

    return replace(example, args=put(example.args), kwargs={name: put(each) for name, each in example.kwargs.items()})


def without_values(example: Example) -> str:
    """Equal for two calls that differ only in what their tensors hold."""
    bare = with_samples(example, [Sample(sample.shape, sample.dtype) for sample in samples(example)])
    with np.printoptions(threshold=MAX_ELEMENTS, floatmode="unique"):  # a model's constants count
        return repr(bare)


def values_of(example: Example) -> list[Array]:
    """What the tensor arguments hold."""
    random = np.random.default_rng(0)
    return [sample.draw(random) for sample in samples(example)]


def feeds_of(source: Source, example: Example) -> Tensors:
    """The example's tensors, as the inputs of a model that was built for such a call."""
    return {
        value.name: np.stack([data.real, data.imag], -1) if value.kind == "complex" else data
        for value, data in zip(source.graph.inputs, values_of(example), strict=True)
    }


def small(sample: Sample, random: np.random.Generator) -> Sample:
    """A tensor of numbers that can be summed by hand: integers, or tenths where its range holds too few."""
    if sample.data is not None or not is_float(np.dtype(sample.dtype)):
        return sample
    steps = 1 if sample.high - sample.low >= 3 else 10
    low, high = math.ceil(sample.low * steps), math.floor(sample.high * steps)
    if high - low < 2:
        return sample
    return replace(sample, data=(random.integers(low, high + 1, sample.shape) / steps).astype(sample.dtype))


def with_small_numbers(example: Example) -> Example:
    random = np.random.default_rng(0)
    return with_samples(example, [small(sample, random) for sample in samples(example)])


def spell(argument: Any, *, values: bool = True) -> str:
    """The text that `parse` reads back. Without `values`, a tensor is written by its type."""
    if isinstance(argument, (Sample, np.ndarray)):
        data = argument if isinstance(argument, np.ndarray) else argument.data
        dtype = np.dtype(argument.dtype)
        if data is None or not values or not 0 < np.size(data) <= _SPELLED or dtype.kind not in "biuf":
            return f"{dtype.name}[{', '.join(map(str, argument.shape)) or '()'}]"
        text = _numbers(np.asarray(data, dtype))
        return text if data is argument else f"{dtype.name}({text})"
    if isinstance(argument, (list, tuple)):
        return f"[{', '.join(spell(item, values=values) for item in argument)}]"
    if callable(argument):
        return "<function>"
    return argument.name if isinstance(argument, np.dtype) else repr(argument)


def _numbers(data: Array) -> str:
    return f"[{', '.join(map(_numbers, data))}]" if data.ndim else str(data[()]).removesuffix(".0")


def spell_call(op: str, example: Example, *, values: bool = True) -> str:
    named = [f"{name}={spell(argument, values=values)}" for name, argument in example.kwargs.items()]
    return f"{op}({', '.join([*(spell(argument, values=values) for argument in example.args), *named])})"


def tensor_like(name: str, others: Iterable[Any]) -> Any:
    """For an argument that is None: a tensor if it takes one, by its name or by what `others` pass, else None."""
    known = next((other for other in others if isinstance(other, (Sample, np.ndarray))), None)
    return Sample(()) if known is None and name in ("bias", "weight", "attn_mask", "B") else known


def parse(text: str, before: Any) -> Any:
    """A literal, a dtype, a tensor, or a list of these. Numbers in the place of a tensor are its values."""
    if text.strip() == spell(before):
        return before
    try:
        parsed = _evaluate(ast.parse(text.strip(), mode="eval").body, before)
        if isinstance(before, np.ndarray) and parsed is not None:  # a constant of the model stays one
            sample = parsed if isinstance(parsed, Sample) else _tensor(parsed, before.dtype, widen=True)
            return sample.draw(np.random.default_rng(0))
        return parsed
    except (SyntaxError, ValueError, TypeError, OverflowError) as error:
        raise ConvkitError(
            f"{text!r} is no argument. Write a number, a list, None, or a tensor: its values in rows of one length, "
            "as [[1, 2], [3, 4]] or int64([1, 2]), or its type, as float32[2, 3]."
        ) from error


def _evaluate(node: ast.expr, before: Any) -> Any:
    if isinstance(node, ast.Subscript) and isinstance(node.value, ast.Name):
        shape = tuple(int(size) for size in np.ravel(ast.literal_eval(node.slice)))
        if min(shape, default=0) < 0 or math.prod(shape) > MAX_ELEMENTS:
            raise ConvkitError(f"A tensor here has sizes of 0 or more, and at most {MAX_ELEMENTS:,} elements.")
        return _resized(before if isinstance(before, Sample) else Sample(()), shape, np.dtype(node.value.id).name)
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and len(node.args) == 1:
        return _tensor(_evaluate(node.args[0], None), np.dtype(node.func.id), widen=False)
    if isinstance(before, Sample):
        plain = _evaluate(node, None)
        is_numbers = all(isinstance(leaf, (int, float)) for leaf in leaves(plain))
        return _tensor(plain, np.dtype(before.dtype), widen=True) if is_numbers else plain
    if isinstance(node, (ast.List, ast.Tuple)):
        earlier = list(before) if isinstance(before, (list, tuple)) and before else [None]
        items = [_evaluate(item, earlier[min(i, len(earlier) - 1)]) for i, item in enumerate(node.elts)]
        return tuple(items) if isinstance(before, tuple) else items
    if (text := ast.unparse(node)) in ("inf", "-inf", "nan"):
        return float(text)
    return np.dtype(node.id) if isinstance(node, ast.Name) else ast.literal_eval(node)


def _tensor(values: Any, dtype: DType, *, widen: bool) -> Sample:
    """Values that `dtype` cannot hold are not rounded to fit: they choose their own if they may `widen`."""
    given = np.array(values)
    if given.dtype.kind not in "biuf":
        raise TypeError("a tensor holds numbers")
    with np.errstate(all="ignore"):
        data = given.astype(dtype)
    if dtype.kind in "biu" and not np.array_equal(data, given):
        if not widen:
            raise ConvkitError(f"{dtype.name} cannot hold {values}.")
        data = given.astype(np.float32 if given.dtype.kind == "f" else np.int64)
    return Sample(data.shape, data.dtype.name, data=data)


def _resized(sample: Sample, shape: tuple[int, ...], dtype: str) -> Sample:
    """Floats are drawn anew in the tensor's range. Chosen integers are repeated, as they may be indices."""
    if sample.data is None or not np.size(sample.data) or is_float(np.dtype(sample.dtype)):
        return small(replace(sample, shape=shape, dtype=dtype, data=None), np.random.default_rng(0))
    return Sample(shape, dtype, data=np.resize(np.asarray(sample.data), shape).astype(dtype))
