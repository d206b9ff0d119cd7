"""How a trace finds out which of the model's code must be rewritten, and comes to run that in its place."""

from __future__ import annotations

import dis
import gc
import inspect
import re
import sys
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial, reduce
from types import CodeType, FrameType, FunctionType
from typing import Any

import torch
from torch import nn
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from convkit.formats.torch import compat, libraries
from convkit.formats.torch.compat import pytree
from convkit.formats.torch.decisions import Listener, Steering
from convkit.formats.torch.dynamic import hooks, syntax, texts
from convkit.formats.torch.dynamic.indexing import DynamicCalls
from convkit.formats.torch.dynamic.loops import Loops
from convkit.formats.torch.dynamic.plans import Lessons, Vmaps
from convkit.formats.torch.dynamic.series import TRACE, Computed, Unconvertible
from convkit.formats.torch.frames import is_model_code, is_users, running_frames

_READS_ELEMENTS = "its data is not allocated"
"""What torch says of `torch.tensor([x[0], x[1]])`."""


class _Learner(Listener):
    """Raises `Again` when the trace has shown that the next one must go otherwise."""

    def __init__(self, loops: Loops) -> None:
        self.loops, self.lessons = loops, loops.lessons

    def number(self) -> None:
        lessons = self.lessons
        if compat.is_in_transform() and lessons.by_loop < Vmaps.ALL and not lessons.is_closed:
            lessons.by_loop = Vmaps(lessons.by_loop + 1)  # torch's batching rule for some op needs the size
            raise lessons.again()
        frames = [frame for frame in running_frames() if is_model_code(frame.f_code.co_filename)]
        own = [frame for frame in frames if is_users(frame.f_code.co_filename)]
        _rewrite([each for each in frames if each.f_globals is not vars(torch)][:1] + own[:1], lessons)
        if own[1:] and _lists_its_items(own[0].f_code, lessons):
            _rewrite(own[1:2], lessons)

    def follows_text(self, frame: FrameType) -> bool:
        """Whether the code in this frame is rewritten, as it is from now on if it can be."""
        _rewrite([frame], self.lessons)
        return any(frame.f_code in syntax.inner_code(new) for new, _ in self.lessons.rewritten.values())

    def question(self, about_data: bool) -> None:
        for each in self.loops.plain:
            each.hear_question(about_data)
        frames = (frame for frame in running_frames() if is_users(frame.f_code.co_filename))
        _rewrite([x for x in frames if syntax.may_end_a_loop(x.f_code, x.f_lineno, about_data)], self.lessons)

    def transform(self) -> None:
        if not self.lessons.below_autograd:
            self.lessons.below_autograd = True
            raise self.lessons.again()

    def recurrent(self) -> None:
        if self.lessons.below_autograd and not self.lessons.unrolls_layers:
            self.lessons.unrolls_layers = True
            raise self.lessons.again()

    def is_exporting(self) -> bool:
        if is_asker := is_users(sys._getframe(3).f_code.co_filename):
            self.lessons.export_path.was_asked = True
        return is_asker and self.lessons.export_path.is_taken


@contextmanager
def dynamic_code(steering: Steering, lessons: Lessons) -> Iterator[None]:
    """The model runs in here. Raises `Again` if it shows that more of its code must be rewritten."""
    loops = Loops(steering, lessons)
    steering.listener = learner = _Learner(loops)
    with ExitStack() as stack:
        stack.enter_context(compat.answering_is_in_onnx_export(learner.is_exporting))
        stack.enter_context(compat.without_inference_mode())
        stack.enter_context(compat.in_this_thread(torch.compiler, "is_exporting", libraries.is_exporting))
        stack.enter_context(texts.printing(learner.follows_text))
        if lessons.by_loop and not lessons.is_closed:
            stack.enter_context(compat.mapping_with(partial(_mapped, loops), lessons.by_loop is Vmaps.ALL))
        if lessons.is_dynamic:
            stack.callback(hooks.LOOPS.reset, hooks.LOOPS.set(loops))
            stack.callback(TRACE.reset, TRACE.set(loops))
            stack.enter_context(DynamicCalls())
        for old, (new, functions) in lessons.rewritten.items():
            for function in (function for function in functions if function.__code__ is old):
                stack.callback(setattr, function, "__code__", old)
                function.__code__ = new
        try:
            yield
        except (TypeError, AttributeError, RuntimeError) as error:
            if isinstance(error, RuntimeError) and not isinstance(error, GuardOnDataDependentSymNode):
                if not re.search(_READS_ELEMENTS, str(error)):
                    raise
            frames = [
                frame for frame, _ in traceback.walk_tb(error.__traceback__) if is_users(frame.f_code.co_filename)
            ]
            is_ours = re.search(rf"Sym|TracedArray|numpy\.object_|{_READS_ELEMENTS}", f"{type(error).__name__} {error}")
            _rewrite(frames[-1:] if is_ours else [], lessons, frames)
            raise
        finally:
            lessons.running = next((key for key in reversed(loops.path) if key in lessons.plans), None)
    if loops.path:
        raise Unconvertible("a loop whose rounds are not fixed is left by an exception, or by `return` in a block")


def rewrite_type_tests(module: nn.Module, lessons: Lessons) -> None:
    """Nothing tells a trace of `type(size) is int`, so the functions that may ask it are rewritten at the start."""
    for function in _functions_near(module):
        if function.__code__ not in lessons.tried and any(map(_tests_types, syntax.inner_code(function.__code__))):
            _is_rewritten(function.__code__, _functions_of(function.__code__, function.__globals__), lessons)


def _functions_near(module: nn.Module) -> list[FunctionType]:
    """Those that a call may come to by their names: of its parts, and of the files that define those."""

    def functions(owners: Any) -> list[tuple[str, FunctionType]]:
        held = ((name, x.__func__ if type(x) is staticmethod else x) for each in owners for name, x in each.items())
        found = ((name, inspect.unwrap(x)) for name, x in held if type(x) is FunctionType)
        return [(name, x) for name, x in found if type(x) is FunctionType and is_users(x.__code__.co_filename)]

    kinds = {kind for part in module.modules() for kind in type(part).__mro__}
    attributes = functions(map(vars, module.modules()))
    own = attributes + functions(map(vars, kinds))
    files = list({id(function.__globals__): dict(function.__globals__) for _, function in own}.values())
    classes = {x for names in files for x in names.values() if issubclass(type(x), type)} - kinds
    by_name = defaultdict(list)
    for name, function in own + functions([*files, *map(vars, classes)]):
        by_name[name].append(function)
    reached = [x for name in ("forward", "__call__", *dict(attributes)) for x in by_name.pop(name, ())]
    for function in reached:
        names = (name for code in syntax.inner_code(function.__code__) for name in code.co_names if name != "__init__")
        reached += [x for name in names for x in by_name.pop(name, ())]
    return reached


def _tests_types(code: CodeType) -> bool:
    if "type" not in code.co_names:
        return False
    steps = [(step, step.positions and step.positions.lineno) for step in dis.get_instructions(code)]
    in_messages = {line for step, line in steps if step.opname.startswith("FORMAT_")}
    names = {step.argval for step, line in steps if step.opname == "LOAD_GLOBAL" and line not in in_messages}
    return "type" in names and not names.isdisjoint(("int", "float", "bool"))


def _mapped(loops: Loops, function: Callable[..., Any], args: Any, in_dims: list[Any], out_dims: Any) -> Any:
    """`vmap`, one item at a time. `in_dims` has an axis or None for each leaf of `args`."""
    leaves, structure = pytree.tree_flatten(args)
    pairs = list(zip(leaves, in_dims, strict=True))

    def once(index: Any) -> Any:
        return function(*pytree.tree_unflatten([x if a is None else x.select(a, index) for x, a in pairs], structure))

    count = next(x.shape[axis] for x, axis in pairs if axis is not None)
    results = loops.collect(Computed(count, lambda index: index), lambda index: [once(index)]).stored()
    axes = pytree.tree_leaves(out_dims)
    axes = axes if len(axes) == len(results.columns) else axes * len(results.columns)
    stacked = [column.joined(count, axis, True) for column, axis in zip(results.read(), axes, strict=True)]
    return pytree.tree_unflatten(stacked, results.structure)


def _lists_its_items(code: CodeType, lessons: Lessons) -> bool:
    """Whether this is a generator that can give all its items at once. From now on, rewritten callers make it."""
    if code.co_flags & inspect.CO_GENERATOR and hooks.place(code) not in lessons.listing and not lessons.is_closed:
        lessons.listing[hooks.place(code)] = syntax.listing(code, hooks)
        raise lessons.again()
    return bool(lessons.listing.get(hooks.place(code)))


def _rewrite(frames: Sequence[FrameType], lessons: Lessons, callers: Sequence[FrameType] = ()) -> None:
    """Rewrite the first of these functions that is not yet. One that a running function defines goes with that."""
    for frame in frames if not lessons.is_closed else ():
        code = frame.f_code
        for outer in callers[::-1] or running_frames():
            if any(x is code for x in syntax.inner_code(outer.f_code)):
                code = outer.f_code
        if code not in lessons.tried and _is_rewritten(code, _functions_of(code, frame.f_globals), lessons):
            maker = getattr(_named(code.co_qualname.partition(".<locals>")[0], frame.f_globals), "__code__", code)
            if maker not in lessons.tried and code in syntax.inner_code(maker):  # each call may make it anew
                _is_rewritten(maker, _functions_of(maker, frame.f_globals), lessons)
            raise lessons.again()


def _is_rewritten(code: CodeType, functions: list[FunctionType], lessons: Lessons) -> bool:
    """Try it, for all later traces."""
    lessons.tried.add(code)
    if not functions or (new := syntax.rewritten(code, hooks)) is None:
        lessons.unread.add(code.co_filename)
        return False
    lessons.rewritten[code] = new, functions
    lessons.tried.update(syntax.inner_code(new))
    return True


def _functions_of(code: CodeType, names: dict[str, Any]) -> list[FunctionType]:
    """The collector does not list what `gc.freeze` has put aside, so the function's own name is tried too."""
    found = (_named(code.co_qualname, names), *gc.get_referrers(code))
    return [x for x in found if isinstance(x, FunctionType) and x.__code__ is code]


def _named(name: str, names: dict[str, Any]) -> Any:
    first, *rest = name.split(".")
    return inspect.unwrap(reduce(lambda owner, part: getattr(owner, part, None), rest, names.get(first)))  # type: ignore[arg-type]
