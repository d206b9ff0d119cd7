"""An example's arguments as text that a learner can edit, such as `float32[2, 3]`."""

from __future__ import annotations

import ast
import math
from dataclasses import replace
from typing import Any

import numpy as np

from convkit.mapping.examples import Example, Sample
from convkit.system.errors import ConvkitError

MAX_ELEMENTS = 20_000_000


def spell(argument: Any) -> str:
    """The text that `parse` reads back."""
    if isinstance(argument, np.ndarray) and argument.size <= 8 and argument.dtype.kind == "i":
        return str(argument.tolist())
    if isinstance(argument, (Sample, np.ndarray)):
        return f"{argument.dtype}[{', '.join(map(str, argument.shape)) or '()'}]"
    if isinstance(argument, (list, tuple)):
        return f"[{', '.join(map(spell, argument))}]"
    if callable(argument):
        return "<function>"
    return argument.name if isinstance(argument, np.dtype) else repr(argument)


def spell_call(op: str, example: Example) -> str:
    named = [f"{name}={spell(argument)}" for name, argument in example.kwargs.items()]
    return f"{op}({', '.join([*map(spell, example.args), *named])})"


def parse(text: str, before: Any) -> Any:
    """A literal, a dtype, a tensor's type, or a list of these. A tensor keeps the range of `before`."""
    if text.strip() == spell(before):
        return before
    try:
        parsed = _evaluate(ast.parse(text.strip(), mode="eval").body, before)
        if isinstance(before, np.ndarray) and parsed is not None:  # a constant of the model stays one
            random = np.random.default_rng(0)
            return parsed.draw(random) if isinstance(parsed, Sample) else np.array(parsed, before.dtype)
        return parsed
    except (SyntaxError, ValueError, TypeError) as error:
        raise ConvkitError(
            f"{text!r} is no argument. Write a number, a list, None, or a tensor as float32[2, 3]."
        ) from error


def _evaluate(node: ast.expr, before: Any) -> Any:
    if isinstance(node, (ast.List, ast.Tuple)):
        earlier = list(before) if isinstance(before, (list, tuple)) and before else [None]
        items = [_evaluate(item, earlier[min(i, len(earlier) - 1)]) for i, item in enumerate(node.elts)]
        return tuple(items) if isinstance(before, tuple) else items
    if isinstance(node, ast.Subscript) and isinstance(node.value, ast.Name):
        shape = tuple(int(size) for size in np.ravel(ast.literal_eval(node.slice)))
        if min(shape, default=0) < 0 or math.prod(shape) > MAX_ELEMENTS:
            raise ConvkitError(f"A tensor here has sizes of 0 or more, and at most {MAX_ELEMENTS:,} elements.")
        return _resized(before if isinstance(before, Sample) else Sample(()), shape, np.dtype(node.value.id).name)
    if (text := ast.unparse(node)) in ("inf", "-inf", "nan"):
        return float(text)
    return np.dtype(node.id) if isinstance(node, ast.Name) else ast.literal_eval(node)


def _resized(sample: Sample, shape: tuple[int, ...], dtype: str) -> Sample:
    if sample.data is None or not np.size(sample.data):
        return replace(sample, shape=shape, dtype=dtype, data=None)
    with np.errstate(invalid="ignore"):
        return Sample(shape, dtype, data=np.resize(np.asarray(sample.data), shape).astype(dtype))
