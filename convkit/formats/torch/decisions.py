"""Note each question that a model's Python code asks of a size or a value, and answer it.

torch would keep the answer to itself as a guard, or refuse if it depends on data. Here the question
becomes an output of the captured graph, so that a file can ask it again as it runs.
"""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from types import FrameType
from typing import Any

import numpy as np
import sympy
import torch
from torch.overrides import TorchFunctionMode

from convkit.formats.torch import boxes, compat, dynamic
from convkit.formats.torch.axes import Guard
from convkit.formats.torch.dynamic.arithmetic import rounded
from convkit.formats.torch.dynamic.arrays import TracedArray, untraced
from convkit.formats.torch.dynamic.bytecode import raising_answer
from convkit.formats.torch.dynamic.markers import ASKED
from convkit.formats.torch.dynamic.series import as_tensor
from convkit.formats.torch.dynamic.situations import Pending, Situation
from convkit.formats.torch.frames import current_line, is_model_code, is_users, running_frames
from convkit.formats.torch.libraries import only_picks_a_kernel
from convkit.formats.torch.shared import SharedArrays
from convkit.ir.origin import Origin

_SQUEEZES = (torch.squeeze, torch.Tensor.squeeze, torch.ops.aten.squeeze)
_GRADIENTS = (torch.autograd.grad, torch.autograd.backward, torch.Tensor.backward)
_RECURRENT = (torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu)
_ASKING = (torch.nn.functional.gaussian_nll_loss,)
"""torch's own functions that look at their data in Python."""
_PASSING = (__name__, "convkit.formats.torch.frames", "convkit.formats.torch.dynamic.indexing")
_FROM_NUMPY = torch.from_numpy
_MAX_DECISIONS = 2000


@dataclass(frozen=True)
class Decision:
    """A question, and the answer that one trace got."""

    key: Hashable
    """The same in every trace that comes here by the same answers."""
    answer: Any
    origin: Origin
    condition: Any = None
    """What holds on this path, if that can be said in the sizes of the inputs."""
    expected: bool = True
    """The value of its flag, an output of the graph, on this path."""
    branches: bool = True
    """Whether there is just one other answer. A number that is taken into Python has many."""
    by_op: bool = False
    """Whether an op needed the answer, as `squeeze` does, and not a statement."""
    late: bool = False
    """Whether the flag is computed after the op that needed it."""
    words: str = ""
    """What it says of the statement, where the condition would tell a reader nothing."""
    guards: int = 0
    """How many guards torch had by then."""
    situation: Hashable = None
    """For a question about data, what else decides how the model goes on."""
    other_raises: bool = False
    """Whether the other answer leads straight to a `raise`."""
    depth: int = 1
    """How many calls of the function that asks are running."""
    end: int = 0
    """If it stands for a loop, how many decisions there are when that ends. Its flag is then its end marker's."""

    @property
    def is_array(self) -> bool:
        """Whether a tensor is handed to NumPy. That tensor is then its flag."""
        return isinstance(self.answer, np.ndarray)


class Listener:
    """Hears of what a model does, before that is answered. It may end the trace."""

    def number(self) -> None:
        """A size or an item is taken into Python."""

    def question(self, about_data: bool) -> None:
        """A statement needs a truth value."""

    def transform(self) -> None:
        """A gradient is taken, or an op runs under `vmap`."""

    def recurrent(self) -> None:
        """A recurrent layer runs, through which a gradient may be taken."""


class Steering(TorchFunctionMode):
    """Gives the `answers` that it has. Other questions are answered by the example, or else with `guess`."""

    def __init__(
        self,
        answers: Mapping[Hashable, Any] | None = None,
        *,
        likely: Mapping[Hashable, Any] | None = None,
        guess: bool | None = None,
        real: bool = False,
    ) -> None:
        """`likely` has answers by situation or key, in place of a guess. With `real`, torch computes values too."""
        super().__init__()
        self.answers, self.likely, self.guess, self.real = dict(answers or {}), likely or {}, guess, real
        self.listener = Listener()
        self.doubts: list[Guard] = []
        """Conditions under which the graph is only taken to be right. Real runs should confirm it there."""
        self._loops: list[Hashable] = []
        self._asked: set[Hashable] = set()
        self.decisions: list[Decision] = []
        self.flags: list[Any] = []
        self.sizes: dict[sympy.Symbol, torch.SymInt] = {}
        self.inputs: Sequence[torch.Tensor] = ()
        self.guards = 0
        self.needs_values = False
        """Whether the model asked about its data, and got no answer."""
        self._visits: Counter[Hashable] = Counter()
        self._pending: list[tuple[Any, Origin]] = []
        self._inside = 0
        self._unstored = Pending()
        self._shared = SharedArrays(partial(self.doubt, sympy.true))

    @contextmanager
    def asking(self, inputs: Sequence[torch.Tensor], sizes: list[torch.SymInt]) -> Iterator[None]:
        """The model runs in here, on inputs of these dynamic sizes."""
        for each in (self.decisions, self.flags, self.doubts, self._visits, self._asked, self._unstored):
            each.clear()  # below autograd, torch calls the model twice
        self.inputs, self._shared = inputs, SharedArrays(partial(self.doubt, sympy.true))
        self.sizes = {compat.first_expression(size): size for size in sizes}
        with (
            self,
            compat.intercepted_numbers(self._truth, self._number),
            compat.passing_for_numbers(is_users),
            compat.comparing_floats(_compared),
            compat.in_this_thread(torch, "from_numpy", self._from_numpy),
            compat.in_this_thread(torch.SymFloat, "__round__", partial(_rounded, vars(torch.SymFloat)["__round__"])),
        ):
            yield
        self._shared.finish()
        self._flush()

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_dynamo_compiling() or self._inside:
            return func(*args, **kwargs)
        self._shared.before_reading((args, kwargs))
        if func in _GRADIENTS or compat.is_in_transform():
            self.listener.transform()
        if func in _RECURRENT and torch.is_grad_enabled():
            self.listener.recurrent()
        if func is torch.Tensor.__bool__ and compat.lacks_data(args[0]) and args[0].numel() == 1:
            if isinstance(known := boxes.held(args[0]), (bool, torch.SymBool)):
                return self._decide(known)
            flag = args[0].clone() if args[0].dtype == torch.bool else args[0] != 0
            return self._about_data(flag, lambda: bool(compat.real_value(args[0])))
        if func is torch.Tensor.numpy and compat.is_fake(args[0]):
            if compat.follows_from_weights(args[0], self.inputs):
                return self._fixed_array(args[0])
            if not args[0].is_floating_point() and not args[0].is_complex():  # counts, indices or a mask
                self.listener.number()
                self.doubt(sympy.true)
                return TracedArray(args[0])
        if func is torch.as_tensor and args and isinstance(args[0], np.ndarray):
            return self._shared.tensor_of(func, *args, **kwargs)
        if func in _SQUEEZES and args:
            return self._squeeze(*args, **kwargs)
        if func is torch.Tensor.__contains__ and compat.lacks_data(args[0]):
            found = (args[0] == args[1]).any()
            return self._about_data(found, lambda: bool(compat.real_value(found)))
        if func in _ASKING:
            with self:
                return torch.overrides.redispatch_function(func, types, args, kwargs)
        self._inside += 1
        try:
            result = func(*args, **kwargs)
        finally:
            self._inside -= 1
        self._shared.require_current()
        self._flush()
        return result

    def _from_numpy(self, array: Any) -> Any:
        if (tensor := untraced(array)) is not array:
            return tensor
        return _FROM_NUMPY(array) if self._inside else self._shared.tensor_of(_FROM_NUMPY, array)

    def _fixed_array(self, x: torch.Tensor) -> Any:
        """NumPy may work on what the weights alone decide. The tensor is the flag, so a wrong answer is put right."""
        key = self._visit()
        array = compat.real_array(x) if self.real else self.answers.get(key, self.likely.get(key))
        is_plain = all(isinstance(size, int) for size in x.shape)
        if self.guess is not None and is_plain and (array is None or array.shape != x.shape):
            array = np.ones(x.shape, str(x.dtype).removeprefix("torch."))
            if x.ndim > 1 and x.is_floating_point():  # so that it can be inverted or factored
                array += np.eye(*x.shape[-2:], dtype=array.dtype)
        if array is None:
            raise self._unanswered()
        self._note(x.clone(), key, array, branches=False)
        return self._shared.array_of(x, array.copy())

    def _squeeze(self, x: torch.Tensor, *listed: Any, **named: Any) -> torch.Tensor:
        """The rank of the result depends on each dynamic axis that it may drop."""
        axes = list(compat.pytree.tree_leaves((listed, named))) if listed or named else list(range(x.ndim))
        if not all(isinstance(axis, int) and -x.ndim <= axis < x.ndim for axis in axes):
            return x.squeeze(*listed, **named)
        if not any(isinstance(x.shape[axis], torch.SymInt) for axis in axes):
            return x.squeeze(*listed, **named)
        for axis in sorted({axis % x.ndim for axis in axes}, reverse=True):
            if self._decide(x.shape[axis] == 1, by_op=True, guess=bool(listed or named)):
                x = x.select(axis, 0)
        return x

    def _truth(self, flag: torch.SymBool, native: Callable[[], bool]) -> bool:
        frame = _asker()
        is_theirs = is_users if flag.node.hint is not None else is_model_code
        if self._inside or not is_theirs(frame.f_code.co_filename) or compat.is_guard_code(frame):
            return native()
        if any(map(compat.is_min_or_max, running_frames())):
            self.listener.number()  # rewritten, it needs no branch
        if only_picks_a_kernel(frame) and flag.node.hint is not None:
            return bool(flag.node.hint)
        return self._decide(flag)

    def expect(self, flag: Any, words: str) -> bool:
        """Ask something that is mostly so. If its other side cannot be had, the file checks what `words` say."""
        if isinstance(flag, torch.Tensor):
            return self._about_data(flag, lambda: True, by_op=True, guess=True, words=words)
        return self._decide(flag, by_op=True, guess=True, words=words)

    def enter(self, loop: Hashable) -> int:
        """Note that a loop begins, and give its place among the decisions."""
        self._loops.append(loop)
        self._note(None, loop, True, branches=False)
        return len(self.decisions) - 1

    def leave(self, index: int, token: torch.Tensor) -> None:
        self._loops.pop()
        self.decisions[index], self.flags[index] = replace(self.decisions[index], end=len(self.decisions)), token

    def _decide(self, flag: Any, by_op: bool = False, **more: Any) -> bool:
        if isinstance(flag, bool) or not flag.node.expr.free_symbols:
            return flag if isinstance(flag, bool) else bool(flag.node.expr)
        expression = flag.node.expr
        if not expression.free_symbols <= self.sizes.keys():
            if (known := compat.known_truth(flag)) is not None:
                return known
            answer = self._about_data(flag, lambda: compat.real_value(flag), by_op, **more)
            if not self.real:
                compat.tell_bound(flag, answer)
            return answer
        if not by_op:
            self.listener.question(False)
        # A condition and its opposite are one question. What is asked in a loop is settled for that loop alone.
        asked = min(expression, ~expression, key=str)
        keys = [asked, *((asked, loop) for loop in self._loops)]
        key, same = next((key for key in keys if key in self._asked), keys[-1]), asked == expression
        answer = self.answers[key] == same if key in self.answers else bool(flag.node.hint)
        self.answers[key] = answer == same
        self._asked.add(key)
        condition = expression if answer else ~expression
        raises = not by_op and _raising_answer() is (not answer)
        self._note(flag, key, answer == same, condition=condition, expected=answer, by_op=by_op, other_raises=raises)
        return answer

    def _about_data(
        self, flag: Any, real: Callable[[], Any], by_op: bool = False, guess: bool = False, words: str = ""
    ) -> bool:
        raising = None if by_op else _raising_answer()
        if not by_op and raising is None:
            self.listener.question(True)
        key, situation = self._visit(), None
        if raising is not None:
            self._note(flag, key, not raising, expected=not raising, other_raises=True)
            return not raising
        if self.real:
            answer = real()
        elif self.guess is None and key not in self.answers and not words:
            raise self._unanswered()
        else:
            frames = list(running_frames())
            now = Situation(self.sizes.__contains__, frames)
            place = now.key, self._unstored.at(frames)
            self._visits[place] += 1
            situation = place, self._visits[place]
            answer = self.answers.get(key, self.likely.get(situation, self.likely.get(key, guess or self.guess)))
            self._unstored.add(frames, answer)
            flag = ASKED(as_tensor(flag), now.tensors, now.numbers)
        words = words if answer else ""
        self._note(flag, key, answer, expected=answer, by_op=by_op, words=words, situation=situation)
        return bool(answer)

    def _number(self, number: Any, native: Callable[[], Any]) -> Any:
        """A size or an item that becomes a plain number, in the model's code or as an argument of an op."""
        expression = number.node.expr
        if not expression.free_symbols:
            return native()
        self.listener.number()
        if expression.free_symbols <= self.sizes.keys():
            value = native()
            if any(not part.is_integer for part in sympy.preorder_traversal(expression)):
                for symbol in expression.free_symbols:  # a check could not repeat Python's float arithmetic
                    self.require(sympy.Eq(symbol, self.sizes[symbol].node.hint))
            elif number.node.expr.free_symbols:
                self.require(sympy.Eq(expression, value))
            return value
        if self._inside or not is_users(_asker().f_code.co_filename):
            return native()
        key = self._visit()
        value = compat.real_value(number) if self.real else self.answers.get(key, self.likely.get(key))
        if value is None or self._loops:
            raise self._unanswered()
        self._note(number == value, key, value, branches=False)
        return value

    def doubt(self, condition: Any) -> None:
        """Note that the graph is only taken to be right where this holds."""
        if condition.free_symbols <= self.sizes.keys():
            self.doubts.append(Guard(condition, Origin.at(*current_line())))

    def insist(self, flag: Any, words: str) -> None:
        """Note a condition that the op which follows relies on. `words` say what it means of the statement."""
        if isinstance(flag, torch.SymBool) and (condition := flag.node.expr).free_symbols:
            if condition.free_symbols <= self.sizes.keys():
                self._note(flag, condition, True, condition=condition, branches=False, words=words)
            else:
                self._note(flag, self._visit(), True, branches=False, by_op=True, words=words)

    def require(self, condition: Any) -> None:
        """Note a condition on the inputs' sizes that torch has relied on, from where no op can be recorded."""
        if condition.free_symbols and condition.free_symbols <= self.sizes.keys():
            self._pending.append((condition, Origin.at(*current_line())))

    def _flush(self) -> None:
        pending, self._pending = self._pending, []
        for condition, origin in pending:
            if not any(decision.condition == condition for decision in self.decisions):
                self.note_check(compat.computed(condition, self.sizes), condition, origin)

    def note_check(self, flag: Any, condition: Any, origin: Origin) -> None:
        """Add a condition that must hold, after the op that relied on it."""
        if isinstance(flag, torch.SymBool):
            self.decisions.append(Decision(condition, True, origin, condition, branches=False, late=True))
            self.flags.append(flag)

    def _unanswered(self) -> Exception:
        self.needs_values = True
        return RuntimeError("the answer is data-dependent")

    def _visit(self) -> Hashable:
        line = current_line()
        self._visits[line] += 1
        return (*line, self._visits[line])

    def _note(self, flag: Any, key: Hashable, answer: Any, **more: Any) -> None:
        if len(self.decisions) > _MAX_DECISIONS:
            raise RuntimeError("a data-dependent loop does not end")
        own = [frame.f_code for frame in running_frames() if is_users(frame.f_code.co_filename)]
        depth = sum(code is own[0] for code in own)
        self.decisions.append(
            Decision(key, answer, Origin.at(*current_line()), guards=self.guards, depth=depth, **more)
        )
        self.flags.append(flag)


def _compared(method: str, one: Any, other: Any) -> Any:
    return getattr(as_tensor(one), method)(as_tensor(other)).item()


def _rounded(native: Callable[..., Any], number: Any, digits: Any = None) -> Any:
    return native(number) if digits is None else rounded(number, digits)


def _raising_answer() -> bool | None:
    """Only a test in the model's own code counts, and not one in a function of torch's or ours that it calls."""
    frames = list(running_frames())
    while frames and (frames[0].f_globals.get("__name__") in _PASSING or compat.only_passes_a_question_on(frames[0])):
        del frames[0]
    if not frames or not is_model_code(frames[0].f_code.co_filename):
        return None
    return raising_answer(frame for frame in frames if is_model_code(frame.f_code.co_filename))


def _asker() -> FrameType:
    """The frame that wants a truth value or a number."""
    frame = sys._getframe(2)
    while frame.f_back and (
        compat.only_passes_a_question_on(frame) or frame.f_globals.get("__package__") == dynamic.__name__
    ):
        frame = frame.f_back
    return frame
