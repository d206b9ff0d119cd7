"""An example's arguments as text that a learner can edit, such as `float32[2, 3]`."""

from __future__ import annotations

import ast
import math
from dataclasses import replace
from typing import Any

import numpy as np

from convkit.core.conversion import Conversion
from convkit.core.errors import ConvkitError
from convkit.core.examples import Example, Sample
from convkit.core.graph import Value, is_float, map_leaves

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


def example_of(conversion: Conversion, name: str) -> tuple[str, Example]:
    """A node of a conversion as an op and an example, with the values that it gets in the model."""
    mapping, source = conversion.mapping(name), conversion.source
    if mapping is None:
        raise ConvkitError("Select a node first.")
    node = mapping.node
    if node.subgraphs:
        raise ConvkitError(f"{node.op} runs other graphs, so it cannot be opened alone.")
    op = next((op for op in (node.op, *node.aliases) if op in conversion.route.rules()), node.op)
    feeds = source.cases()[0].feeds
    values = feeds | source.trace(feeds, {value.name for value in node.inputs if value.const is None} - feeds.keys())

    def sample(value: Value) -> Any:
        data = value.const if value.const is not None else values.get(value.name)
        if not isinstance(data, np.ndarray):
            raise ConvkitError(f"{node.op} reads {value!r}, which the playground cannot give it.")
        if value.const is not None and source.format == "onnx":
            return data  # there, what a rule emits depends on which inputs are constant
        finite = data[np.isfinite(data)] if is_float(data.dtype) else data
        low, high = (float(finite.min()), float(finite.max())) if finite.size else (0, 1)
        return data.item() if value.kind == "number" else Sample(data.shape, data.dtype.name, low, high, data)

    return op, Example(
        map_leaves(node.args, sample), {key: map_leaves(arg, sample) for key, arg in node.kwargs.items()}
    )
