"""How a framework writes a call, such as `onnx.Conv(x, weight, pads=twice(padding))`.

The names in a spelling are a concept's arguments. A function around one says how the framework's form
of it differs, and works both ways: a call can be written in any framework, and read back from it.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from convkit.ir.graph import REQUIRED, Parameter, leaves
from convkit.mapping.examples import Example, Sample
from convkit.system.errors import ConvkitError
from convkit.teaching.arguments import spell

Arguments = dict[str, Any]
"""One call, in a concept's own terms."""
_BUILDING = ("opset", "outputs")  # these say how to build an ONNX example, and are no attributes


@dataclass(frozen=True)
class Named(Sample):
    """A tensor that is written by its name."""

    label: str = ""


def _named(label: str, argument: Any) -> Any:
    if isinstance(argument, Sample):
        return Named(*(getattr(argument, each.name) for each in fields(Sample)), label)  # type: ignore[call-arg]
    if isinstance(argument, (list, tuple)):
        return [_named(f"{label}[{index}]", item) for index, item in enumerate(argument)]
    return argument


def _transposed(matrix: Sample) -> Sample:
    data = matrix.draw(np.random.default_rng(0)).T.copy()
    return Named(data.shape, matrix.dtype, data=data, label=f"{getattr(matrix, 'label', '')}.T")


def _pair(sizes: Any, neutral: int, axes: int = 2) -> list[int]:
    listed = [int(size) for size in np.ravel(neutral if sizes is None or not np.size(sizes) else sizes)]
    return listed * axes if len(listed) == 1 else listed


def _befores_then_afters(widths: Sequence[int], x: Sample) -> list[int]:
    untouched = [0] * (len(x.shape) - len(widths) // 2)
    return [*untouched, *widths[-2::-2], *untouched, *widths[::-2]]


def _from_the_last_axis(befores: Sequence[int], afters: Sequence[int]) -> list[int]:
    return [width for pair in zip(befores[::-1], afters[::-1], strict=True) for width in pair]


def _from_the_first_axis(widths: Sequence[int], x: Sample) -> list[int]:
    pads, rank = _befores_then_afters(widths, x), len(x.shape)
    return [width for pair in zip(pads[:rank], pads[rank:], strict=True) for width in pair]


def _half(pads: Any, axes: int) -> list[int]:
    pads = pads or [0] * 2 * axes
    if pads[:axes] != pads[axes:]:
        raise ValueError("the padding differs before and after")
    return list(pads[:axes])


def _only(items: Any) -> Any:
    (item,) = items
    return item


def _onnx_type(dtype: Any) -> int:
    from convkit.formats.onnx import spec

    return spec.type_code(dtype)


def _numpy_type(code: int) -> Any:
    from convkit.formats.onnx import spec

    return spec.dtype_of(code)


def _pieces(size: int, x: Sample, axis: int) -> list[int]:
    return [min(size, x.shape[axis] - start) for start in range(0, x.shape[axis], size)]


_Form = Callable[..., Any]
_FORMS: dict[str, tuple[_Form, _Form]] = {
    "int": (int, bool),
    "float": (float, lambda number: number),
    "opposite": (lambda flag: not flag, lambda flag: not flag),
    "each": (_pair, _pair),
    "twice": (lambda padding, axes=2: _pair(padding, 0, axes) * 2, lambda pads, axes=2: _half(pads, axes)),
    "or_minus_one": (lambda row: -1 if row is None else row, lambda row: None if row == -1 else row),
    "listed": (lambda item: [item], _only),
    "transposed": (_transposed, _transposed),
    "either": (lambda flag, no, yes: yes if flag else no, lambda word, no, yes: bool([no, yes].index(word))),
    "tanh_form": (lambda word: word == "tanh", lambda flag: "tanh" if flag else "none"),
    "dtype_name": (lambda dtype: np.dtype(dtype).name, np.dtype),
    "dtype_code": (_onnx_type, _numpy_type),
    "pieces": (_pieces, lambda sizes, x, axis: sizes[0]),
    "after_batch_and_channels": (lambda size, x: [*x.shape[:2], *size], lambda sizes, x: sizes[2:]),
    "scales_for": (
        lambda size, x: [1.0, 1.0, *(new / old for new, old in zip(size, x.shape[2:], strict=True))],
        lambda scales, x: [int(scale * old) for scale, old in zip(scales[2:], x.shape[2:], strict=True)],
    ),
    "last_axes": (lambda shape, x: len(x.shape) - len(shape), lambda axis, x: list(x.shape[axis:])),
    "befores_then_afters": (
        _befores_then_afters,
        lambda pads, x: _from_the_last_axis(pads[: len(x.shape)], pads[len(x.shape) :]),
    ),
    "from_the_first_axis": (_from_the_first_axis, lambda pads, x: _from_the_last_axis(pads[::2], pads[1::2])),
    # These repeat what another argument says, so there is nothing to read from them.
    "count": (lambda size, x, axis: len(_pieces(size, x, axis)), lambda *_: REQUIRED),
    "sizes_of": (lambda x: list(x.shape), lambda *_: REQUIRED),
    "item": (lambda items, index: items[index], lambda *_: REQUIRED),
}
"""How each is written, and how it is read. Further arguments are the same both ways."""


@dataclass(frozen=True)
class Spelling:
    """One framework's way to write a concept's call."""

    text: str

    @property
    def op(self) -> str:
        return self.text.partition("(")[0]

    @cached_property
    def _call(self) -> ast.Call:
        call = ast.parse(f"f({self.text.partition('(')[2]}", mode="eval").body
        assert isinstance(call, ast.Call)
        return call

    @cached_property
    def names(self) -> set[str]:
        """The concept's arguments that this framework takes."""
        return {node.id for node in ast.walk(self._call) if isinstance(node, ast.Name)} - {"f", *_FORMS}

    def write(self, arguments: Arguments) -> Example:
        named = {name: _named(name, argument) for name, argument in arguments.items()}
        try:
            args = tuple(_written(node, named) for node in self._call.args)
            return Example(args, {str(each.arg): _written(each.value, named) for each in self._call.keywords}, self.op)
        except (TypeError, ValueError, IndexError, AttributeError) as error:
            raise ConvkitError(f"These arguments have no form for {self.op}.") from error

    def read(self, example: Example, parameters: Sequence[Parameter], usual: Arguments) -> Arguments | None:
        """The call in the concept's terms, or None if this spelling cannot say it. `usual` tells which are tensors."""
        positional = [each.name for each in parameters if not each.keyword_only]
        positional += [f"x{index}" for index in range(len(positional), len(example.args) + len(self._call.args))]
        defaults = {each.name: each.default for each in parameters if each.default is not REQUIRED}
        given = dict(zip(positional, example.args, strict=False)) | example.kwargs
        slots = dict(zip(positional, self._call.args, strict=False)) | {
            str(k.arg): k.value for k in self._call.keywords
        }
        others = given.keys() - slots.keys() - set(_BUILDING)
        if any(spell(given[name]) != spell(defaults.get(name)) for name in others):
            return None
        found: Arguments = {}
        try:
            # A form may need the other arguments, so it comes last.
            for name, node in sorted(slots.items(), key=lambda slot: isinstance(slot[1], ast.Call)):
                if name in given or name in defaults:
                    _read(node, (defaults | given)[name], found, usual)
        except (TypeError, ValueError, IndexError, KeyError):
            return None
        return found if self.names <= found.keys() else None


def _written(node: ast.expr, arguments: Mapping[str, Any]) -> Any:
    if isinstance(node, ast.Name):
        return arguments[node.id]
    if isinstance(node, ast.List):
        return [_written(item, arguments) for item in node.elts]
    if isinstance(node, ast.Call):
        return _FORMS[ast.unparse(node.func)][0](*(_written(item, arguments) for item in node.args))
    return ast.literal_eval(node)


def _read(node: ast.expr, value: Any, found: Arguments, usual: Arguments) -> None:
    if isinstance(node, ast.Name):
        found[node.id] = _like(usual[node.id], value)
    elif isinstance(node, ast.List):
        for item, part in zip(node.elts, _like(None, value), strict=True):
            _read(item, part, found, usual)
    elif isinstance(node, ast.Call):
        first, *rest = node.args
        if (name := ast.unparse(node.func)) == "item" and isinstance(first, ast.Name):
            found.setdefault(first.id, []).append(value)
            return
        value = _like(usual.get(ast.unparse(first)), value)
        if (plain := _FORMS[name][1](value, *(_written(item, found) for item in rest))) is not REQUIRED:
            _read(first, plain, found, usual)
    elif spell(_like(None, value)) != spell(wanted := ast.literal_eval(node)) and _like(None, value) != wanted:
        raise ValueError("another fixed argument")


def _like(usual: Any, value: Any) -> Any:
    """A model's constant is a tensor where the concept has one, and plain data elsewhere."""
    if isinstance(usual, Sample) and value is not None and not isinstance(value, Sample):
        data = np.asarray(value)
        is_typed = isinstance(value, np.ndarray) or data.dtype.kind == "b"
        data = data if is_typed else data.astype(usual.dtype if data.dtype.kind == "i" else "float32")
        return Sample(data.shape, data.dtype.name, data=data)
    return value.tolist() if isinstance(value, np.ndarray) else value


def code(op: str, example: Example) -> str:
    """A call as it is typed, with its tensors by name."""

    def typed(argument: Any) -> str:
        if isinstance(argument, Named):
            return argument.label
        if any(isinstance(leaf, Named) for leaf in leaves(argument)):
            return f"[{', '.join(map(typed, argument))}]"
        return spell(argument)

    named = (f"{name}={typed(argument)}" for name, argument in example.kwargs.items() if name not in _BUILDING)
    return f"{op}({', '.join([*map(typed, example.args), *named])})"
