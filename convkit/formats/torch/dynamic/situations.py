"""What decides how a model goes on from one of its questions. Paths that agree in it share what follows."""

from __future__ import annotations

import gc
import re
import types
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from itertools import takewhile
from typing import Any

import sympy
import torch
from torch import nn

from convkit.formats.torch import compat
from convkit.formats.torch.dynamic.bytecode import live_variables, may_still_hold
from convkit.formats.torch.dynamic.series import SYMBOLIC, Stored
from convkit.formats.torch.dynamic.variables import OURS, Shot, shot
from convkit.formats.torch.frames import is_model_code, is_users
from convkit.formats.torch.pieces import Pieces


class Situation:
    """Where the model is, and what its variables hold, but for the elements of tensors.

    Two runs that are in one situation go on alike, each with its own `tensors` and `numbers`.
    """

    def __init__(self, is_fixed: Callable[[sympy.Symbol], bool], frames: Iterable[types.FrameType] = ()) -> None:
        """`is_fixed` says whether a symbol means the same in every trace."""
        self._is_fixed = is_fixed
        self._symbols: dict[sympy.Symbol, sympy.Symbol] = {}
        self._positions: dict[int, int] = {}
        self.tensors: list[torch.Tensor] = []
        self.numbers: list[Any] = []
        self._functions: set[int] = set()
        self.key = tuple(self._frame(frame) for frame in frames if is_model_code(frame.f_code.co_filename))
        self.key += (self._sharing(),)

    def _sharing(self) -> Hashable:
        """Which tensors a write to one of them would change, and where."""
        families: dict[int, list[int]] = {}
        for position, x in enumerate(self.tensors):
            families.setdefault(compat.storage(x), []).append(position)
        shared = ([(i, self.tensors[i]) for i in family] for family in families.values() if len(family) > 1)
        return tuple(
            tuple((i, *(self._number(n) for n in (x.storage_offset(), *x.stride()))) for i, x in family)
            for family in shared
        )

    def _frame(self, frame: types.FrameType) -> Hashable:
        # A loop's position is hidden in its iterator, so its last item speaks for it, even if it is not read again.
        last = {name: value for name, value in frame.f_locals.items() if isinstance(value, (int, nn.Module))}
        held = {name: value for name, value in (last | live_variables(frame)).items() if not name.startswith(OURS)}
        return frame.f_code, frame.f_lasti, self.of(dict(sorted(held.items())))

    def of(self, value: Any) -> Hashable:
        """A value as a part of the key."""
        return self._described(shot(value, modules=False))

    def _described(self, each: Shot) -> Hashable:
        value = each.value
        if each.parts is not None:
            return type(value).__qualname__, tuple((key, self._described(part)) for key, part in each.parts.items())
        if isinstance(each.series, Stored):
            return self.of([each.series.count, *((c.data, c.sizes) for c in each.series.columns)])
        if isinstance(value, Pieces):
            return self.of([value.whole, value.size, value.axis])
        if isinstance(value, torch.Tensor) and compat.is_fake(value):
            if (position := self._positions.setdefault(id(value), len(self.tensors))) == len(self.tensors):
                self.tensors.append(value)
            return position, value.dtype, tuple(map(self._number, value.shape))
        if isinstance(value, SYMBOLIC):
            self.numbers += [] if all(map(self._is_fixed, value.node.expr.free_symbols)) else [value]
            return self._number(value)
        if isinstance(value, (torch.Tensor, nn.Module)):
            return type(value).__qualname__, id(value)
        if isinstance(value, types.MethodType):
            return self.of([value.__func__, value.__self__])
        if isinstance(value, partial):
            return self.of([value.func, value.args, value.keywords])
        if isinstance(value, types.FunctionType):
            return value.__code__, self._bound_in(value)
        return re.sub(r"0x[0-9a-f]+", "", repr(value)), each.mark

    def _bound_in(self, function: types.FunctionType) -> Hashable:
        if id(function) in self._functions or not is_users(function.__code__.co_filename):
            return None
        self._functions.add(id(function))
        cells = [gc.get_referents(cell) for cell in function.__closure__ or ()]  # one may be empty
        return self.of([function.__defaults__, function.__kwdefaults__, cells])

    def _number(self, number: Any) -> Hashable:
        if not isinstance(number, SYMBOLIC):
            return int(number)
        own = sorted((s for s in number.node.expr.free_symbols if not self._is_fixed(s)), key=compat.age)
        for symbol in own:
            self._symbols.setdefault(symbol, sympy.Symbol(f"v{len(self._symbols)}", **symbol.assumptions0))
        return number.node.expr.xreplace(self._symbols), tuple(compat.bounds(number, symbol) for symbol in own)


class Pending(list[tuple[dict[types.FrameType, int], bool]]):
    """The answers whose outcome may be in no variable yet, as in `(1 if a else 2, f(b))` while `f` runs.

    Python does not show what a statement holds halfway, so these stand for it. A module is taken to give tensors.
    """

    def add(self, frames: Sequence[types.FrameType], answer: bool) -> None:
        own = takewhile(lambda frame: not compat.calls_a_module(frame), frames)
        self.append(({frame: frame.f_lasti for frame in own if is_model_code(frame.f_code.co_filename)}, answer))

    def at(self, frames: Sequence[types.FrameType]) -> tuple[bool, ...]:
        """Those that still count where these frames are. The others are dropped."""

        def counts(then: dict[types.FrameType, int]) -> bool:
            shared = next((frame for frame in frames if frame in then), None)
            return shared is not None and may_still_hold(shared.f_code, then[shared], shared.f_lasti)

        self[:] = [each for each in self if counts(each[0])]
        return tuple(answer for _, answer in self)
