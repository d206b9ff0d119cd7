"""Text with a dynamic number in it, such as `f"block{size}"`. To compare it is to branch on the number."""

from __future__ import annotations

import operator
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial, partialmethod, reduce
from itertools import product
from types import BuiltinMethodType, FrameType, FunctionType
from typing import Any

import torch
from torch import Tensor

from convkit.formats.torch import compat
from convkit.formats.torch.dynamic.series import SYMBOLIC, TRACE
from convkit.formats.torch.dynamic.syntax import is_a_message
from convkit.formats.torch.frames import is_users, running_frames

_MARK = "\N{INVISIBLE SEPARATOR}"
"""Stands before and after each number."""
_CONVERSION = re.compile(r"%([+ 0]?\d*(?:\.\d+)?)([a-zA-Z%])")
_EDITS = (
    *("capitalize", "center", "ljust", "lower", "lstrip", "removeprefix", "removesuffix", "replace", "rjust"),
    *("rstrip", "strip", "title", "upper", "zfill"),
)
"""The methods that make one string of another."""


@dataclass
class _Printer:
    follows: Callable[[FrameType], bool]
    numbers: dict[str, tuple[Any, str]] = field(default_factory=dict)
    """For what stands between two marks, the number and its format, or the call that gives an edited text."""

    def printed(self, number: Any, spec: str, frame: FrameType) -> str:
        """In a message, the number is its symbol. Code that cannot be rewritten needs its value."""
        if isinstance(number, SYMBOLIC) and number.node.expr.free_symbols:
            if is_a_message(frame.f_code, frame.f_lineno):
                return str(number.node.expr)
            if self.follows(frame):
                TRACE.get().doubt(True)  # compiled code can read a string without asking it
                self.numbers[name := f"{number.node.expr}:{spec}".removesuffix(":")] = number, spec
                return _MARK + name + _MARK
        return _written(number, spec)


_PRINTER: ContextVar[_Printer] = ContextVar("printer")


@contextmanager
def printing(follows: Callable[[FrameType], bool]) -> Iterator[None]:
    """The model runs in here. `follows` says whether a frame's code makes a `Text` of all that it formats."""
    printer = _Printer(follows)

    def shown(native: Callable[..., str], value: Any, *spec: str) -> str:
        frame = sys._getframe(2)
        while frame.f_back and frame.f_code.co_name == "either":  # stands in for the likes of `tuple(map(str, shape))`
            frame = frame.f_back
        if not is_users(frame.f_code.co_filename) or (isinstance(value, Tensor) and value.ndim):
            return native(value, *spec)
        return printer.printed(value.item() if isinstance(value, Tensor) else value, "".join(spec), frame)

    with ExitStack() as stack:
        stack.callback(_PRINTER.reset, _PRINTER.set(printer))
        for kind, name in (*product(SYMBOLIC, ("__repr__", "__format__")), (Tensor, "__format__")):
            stack.enter_context(compat.in_this_thread(kind, name, partial(shown, getattr(kind, name))))
        yield


def text(value: Any) -> Any:
    """What rewritten code holds in place of a string that it has made."""
    return Text(value) if type(value) is str and _MARK in value and _PRINTER.get(None) is not None else value


def filled(template: str, values: Any) -> Any:
    """`template % values`, in which `%d` would need a plain number."""
    given = list(values) if isinstance(values, tuple) else [values]
    if not _PRINTER.get(None) or "%" in _CONVERSION.sub("", template):
        return text(template % values)
    places, frame = iter(range(len(given))), sys._getframe(1)

    def converted(found: re.Match[str]) -> str:
        place = None if found[2] == "%" else next(places, None)
        number = None if place is None else given[place]
        number = number.item() if isinstance(number, Tensor) and found[2] in "fge" else number
        is_whole = isinstance(number, torch.SymInt)
        if place is None or not isinstance(number, SYMBOLIC) or found[2] not in ("dfge" if is_whole else "fge"):
            return found[0]
        given[place] = _PRINTER.get().printed(number, found[1] + found[2], frame)
        return "%s"

    return text(_CONVERSION.sub(converted, template) % tuple(given))


def reads_characters(function: Any) -> bool:
    """Whether it is one of Python's own that would search or edit a text's marks, and not ask for its numbers."""
    if isinstance(function, BuiltinMethodType) and type(function.__self__) in (str, re.Pattern):
        return function.__name__ not in ("format", "join")
    return isinstance(function, FunctionType) and function.__module__ in ("re", "fnmatch")


def on_characters(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """An edit is put off until its result is read, which a message's never is."""
    if function.__name__ in _EDITS and any(isinstance(each, Text) for each in args):
        given = (*([function.__self__] if hasattr(function, "__self__") else []), *args, *kwargs.values())
        shown = (repr(str.replace(each, _MARK, "") if isinstance(each, str) else each) for each in given)
        name = f"{function.__name__}({', '.join(shown)})"
        _PRINTER.get().numbers[name] = partial(_called_on_fixed, function, args, kwargs), ""
        return Text(_MARK + name + _MARK)
    return _called_on_fixed(function, args, kwargs)


def _called_on_fixed(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    args, kwargs = compat.pytree.tree_map_only(Text, Text.fixed, (args, kwargs))
    return function(*args, **kwargs)


class Text(str):
    """Whatever needs its characters fixes its numbers. A function that passes it on is rewritten in its turn."""

    def equals(self, other: Any) -> Any:
        """A condition on its numbers."""
        if not isinstance(other, str) or str.__eq__(self, other):
            return isinstance(other, str)
        words, numbers = self.parts()
        are_whole = all(isinstance(n, torch.SymInt) and re.fullmatch(r"\d*d?", spec) for n, spec in numbers)
        if not are_whole or not all(word.strip("0123456789 ") for word in words[1:-1]):
            return self.fixed() == other
        if str.__contains__(other, _MARK):
            theirs, others = Text(other).parts()
            if theirs == words and [spec for _, spec in numbers] == [spec for _, spec in others]:
                return reduce(operator.and_, (m == n for (m, _), (n, _) in zip(numbers, others, strict=True)))
            may_match = all(map(operator.eq, words[0], theirs[0]))
            return may_match and self.fixed() == Text(other).fixed()
        if not (found := re.fullmatch(r"( *-?\d+)".join(map(re.escape, words)), other)):
            return False
        pairs = list(zip(numbers, found.groups(), strict=True))
        are_spelled_so = all(format(int(digits), spec) == digits for (_, spec), digits in pairs)
        return are_spelled_so and reduce(operator.and_, (n == int(digits) for (n, _), digits in pairs))

    def parts(self) -> tuple[list[str], list[tuple[Any, str]]]:
        parts = str.split(self, _MARK)
        return parts[::2], [_PRINTER.get().numbers[name] for name in parts[1::2]]

    def is_of_sizes(self) -> bool:
        """Whether the sizes of the inputs decide it, and no value or round of a loop."""
        return all(isinstance(n, torch.SymInt) and not compat.depends_on_data(n) for n, _ in self.parts()[1])

    def fixed(self) -> str:
        words, numbers = self.parts()
        return words[0] + "".join(_written(*number) + word for number, word in zip(numbers, words[1:], strict=True))

    def _passed_on(self) -> str:
        frame, printer = _users_frame(), _PRINTER.get(None)
        is_safe = not printer or not frame or is_a_message(frame.f_code, frame.f_lineno) or printer.follows(frame)
        return str.__str__(self) if is_safe else self.fixed()

    def __eq__(self, other: object) -> bool:
        return bool(self.equals(other))

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        """A container that `lookups` does not stand in for would miss the key that has these digits."""
        caller = sys._getframe(1)
        if not _PRINTER.get(None) or caller.f_globals.get("__name__", "").startswith(
            ("convkit.formats", "convkit.system")
        ):
            return str.__hash__(self)
        self._passed_on()
        frame = _users_frame()
        return str.__hash__(self) if not frame or is_a_message(frame.f_code, frame.f_lineno) else hash(self.fixed())

    def __str__(self) -> str:
        return self._passed_on()

    def __format__(self, spec: str) -> str:
        return format(self.fixed(), spec) if spec else self._passed_on()

    def __bool__(self) -> bool:
        return not all(isinstance(number, partial) for number, _ in self.parts()[1]) or bool(self.fixed())

    def __add__(self, other: str) -> Any:
        return Text(str.__add__(self, other))

    def __radd__(self, other: str) -> Any:
        return Text(str.__add__(other, self))


def _users_frame() -> FrameType | None:
    return next((each for each in running_frames() if is_users(each.f_code.co_filename)), None)


def _read(text: Text, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return on_characters(function, text, *args, **kwargs)


_READERS = {"__int__": int, "__float__": float} | {
    name: getattr(str, name)
    for name in dir(str)
    if name[0] != "_" or name.strip("_") in ("len", "getitem", "iter", "contains", "lt", "le", "gt", "ge", "mul")
}
for _name, _function in _READERS.items():
    setattr(Text, _name, partialmethod(_read, _function))


def _written(number: Any, spec: str) -> str:
    if isinstance(number, partial):
        return str(number())
    plain = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}.get(type(number))
    return format(plain(number) if plain else number, spec)
