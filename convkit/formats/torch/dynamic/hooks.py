"""What rewritten code calls, and how a trace comes to run that code in place of the model's own."""

from __future__ import annotations

import gc
import inspect
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial, reduce
from types import BuiltinMethodType, CodeType, FrameType, FunctionType, MethodType
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from convkit.formats.torch import compat, libraries
from convkit.formats.torch.compat import lacks_data, pytree
from convkit.formats.torch.decisions import Steering
from convkit.formats.torch.dynamic import builtins, lookups, syntax
from convkit.formats.torch.dynamic.indexing import DynamicCalls
from convkit.formats.torch.dynamic.items import Items, series_of, used_up
from convkit.formats.torch.dynamic.loops import Loop, Loops, Site
from convkit.formats.torch.dynamic.plans import Lessons
from convkit.formats.torch.dynamic.series import TRACE, Computed, Unconvertible
from convkit.formats.torch.dynamic.variables import ABSENT, Shot, changes, shot
from convkit.formats.torch.frames import is_model_code, is_users, running_frames

_LOOPS: ContextVar[Loops | None] = ContextVar("loops", default=None)


def _loops() -> Loops | None:
    """None in another thread, and in the functions that `torch.cond` traces by itself."""
    return None if torch.compiler.is_dynamo_compiling() else _LOOPS.get()


def pick(function: Any, is_of_cache: bool = False) -> Any:
    if (loops := _loops()) is None:
        return function
    if isinstance(function, BuiltinMethodType) and isinstance(owner := function.__self__, (dict, set)):
        if function.__name__ in ("get", "setdefault", "add") or (
            function.__name__ == "pop" and isinstance(owner, dict)
        ):
            return partial(lookups.looked_up(owner, is_of_cache).call, function)
    if inspect.isgeneratorfunction(function) and (twin := loops.lessons.listing.get(_place(function))):
        listed = _with_code(function, twin)
        return lambda *args, **kwargs: _at_once(function, partial(listed, *args, **kwargs), args, kwargs)
    return builtins.stand_in(function)


def _place(function: Any) -> Any:
    code = getattr(function, "__code__", function)
    return isinstance(code, CodeType) and (code.co_filename, code.co_firstlineno, code.co_name)


def _with_code(function: Any, code: CodeType) -> Any:
    twin = FunctionType(code, function.__globals__, function.__name__, function.__defaults__, function.__closure__)
    twin.__kwdefaults__ = function.__kwdefaults__
    return MethodType(twin, function.__self__) if inspect.ismethod(function) else twin


def _at_once(generator: Any, collect: Callable[[], Any], *given: Any) -> Any:
    """All that a generator gives. That is the same as one by one, unless it or its reader changes what both see."""
    cells = generator.__closure__ or ()

    def seen() -> Shot:
        return shot([given, getattr(generator, "__self__", None), [gc.get_referents(cell) for cell in cells]])

    def has_changed() -> bool:
        return any(not change.rebound for change in changes(before, seen()))

    before, items = seen(), collect()
    if has_changed():
        raise Unconvertible("a generator of dynamic length changes something that its reader may see")
    if not isinstance(items, Items):
        return iter(items)
    return Items(items.series, Iterator, [has_changed])


def looked_up(container: Any, is_cache: bool) -> Any:
    return lookups.looked_up(container, is_cache) if _loops() else container


def is_same(value: Any, truth: bool) -> bool:
    return (bool(value) if isinstance(value, torch.SymBool) else value) is truth


def repeated(items: Sequence[Any], count: Any) -> Any:
    return builtins.repeated(items, count) if _loops() else items * count


def unzipped(function: Any, items: Any) -> Any:
    return builtins.unzipped(items) if function is zip and _loops() else pick(function)(*items)


def as_index(value: Any) -> Any:
    return value.series.stored().joined() if isinstance(value, Items) else value


def negated(value: Any) -> Any:
    if isinstance(value, torch.SymBool):
        return torch.sym_not(value)
    return value.logical_not() if isinstance(value, torch.Tensor) and lacks_data(value) else not value


def loop(site: Site, last_line: int, breaks: bool, over: Any = ABSENT) -> Loop:
    loops = _loops()
    return Loop(None if loops and loops.steering.real else loops, site, used_up(over), last_line, breaks)


def comprehend(over: Any, alone: Callable[[Any], list[Any]], column: int, is_lazy: bool) -> Any:
    """`alone` gives the comprehension of one item."""
    if (loops := _loops()) and not loops.steering.real and (series := series_of(over := used_up(over))):

        def collected() -> Items:
            return Items(loops.collect(series, alone, column))

        return _at_once(alone, collected) if is_lazy else collected()
    results = (result for item in over for result in alone(item))
    return results if is_lazy else list(results)


@contextmanager
def dynamic_code(steering: Steering, lessons: Lessons) -> Iterator[None]:
    """The model runs in here. Raises `Again` if it shows that more of its code must be rewritten."""

    def on_number() -> None:
        if compat.is_in_transform() and not lessons.maps_by_loop and not lessons.is_closed:
            lessons.maps_by_loop = True  # torch's batching rule for some op needs the size
            raise lessons.again()
        frames = [frame for frame in running_frames() if is_model_code(frame.f_code.co_filename)]
        own = [frame for frame in frames if is_users(frame.f_code.co_filename)]
        _rewrite([each for each in frames if each.f_globals is not vars(torch)][:1] + own[:1], lessons)
        if own[1:] and _lists_its_items(own[0].f_code, lessons):
            _rewrite(own[1:2], lessons)

    def on_question(about_data: bool) -> None:
        for each in loops.plain:
            each.hear_question(about_data)
        frames = (frame for frame in running_frames() if is_users(frame.f_code.co_filename))
        _rewrite([each for each in frames if syntax.may_end_a_loop(each.f_code, each.f_lineno, about_data)], lessons)

    def on_transform() -> None:
        if not lessons.below_autograd:
            lessons.below_autograd = True
            raise lessons.again()

    def on_recurrent() -> None:
        if lessons.below_autograd and not lessons.unrolls_layers:
            lessons.unrolls_layers = True
            raise lessons.again()

    def is_exporting() -> bool:
        if is_asker := is_users(sys._getframe(3).f_code.co_filename):
            lessons.export_path.was_asked = True
        return is_asker and lessons.export_path.is_taken

    steering.on_number, steering.on_question, steering.on_transform = on_number, on_question, on_transform
    steering.on_recurrent, loops = on_recurrent, Loops(steering, lessons)
    with ExitStack() as stack:
        stack.enter_context(compat.answering_is_in_onnx_export(is_exporting))
        stack.enter_context(compat.without_inference_mode())
        stack.enter_context(compat.in_this_thread(torch.compiler, "is_exporting", libraries.is_exporting))
        if lessons.maps_by_loop and not lessons.is_closed:
            stack.enter_context(compat.mapping_with(partial(_mapped, loops)))
        if lessons.is_dynamic:
            stack.callback(_LOOPS.reset, _LOOPS.set(loops))
            stack.callback(TRACE.reset, TRACE.set(loops))
            stack.enter_context(DynamicCalls())
        for old, (new, functions) in lessons.rewritten.items():
            for function in (function for function in functions if function.__code__ is old):
                stack.callback(setattr, function, "__code__", old)
                function.__code__ = new
        try:
            yield
        except (TypeError, AttributeError, GuardOnDataDependentSymNode) as error:
            frames = [
                frame for frame, _ in traceback.walk_tb(error.__traceback__) if is_users(frame.f_code.co_filename)
            ]
            _rewrite(frames[-1:] if "Sym" in f"{type(error).__name__} {error}" else [], lessons, frames)
            raise
        finally:
            lessons.running = next((key for key in reversed(loops.path) if key in lessons.plans), None)
    if loops.path:
        raise Unconvertible("a loop whose rounds are not fixed is left by an exception, or by `return` in a block")


def _mapped(loops: Loops, function: Callable[..., Any], args: Any, in_dims: list[Any], out_dims: Any) -> Any:
    """`vmap`, one item at a time. `in_dims` has an axis or None for each leaf of `args`."""
    leaves, structure = pytree.tree_flatten(args)
    pairs = list(zip(leaves, in_dims, strict=True))

    def once(index: Any) -> list[Any]:
        return [function(*pytree.tree_unflatten([x if a is None else x.select(a, index) for x, a in pairs], structure))]

    count = next(x.shape[axis] for x, axis in pairs if axis is not None)
    results = loops.collect(Computed(count, lambda index: index), once).stored()
    axes = pytree.tree_leaves(out_dims)
    axes = axes if len(axes) == len(results.columns) else axes * len(results.columns)
    stacked = [column.joined(count, axis, True) for column, axis in zip(results.read(), axes, strict=True)]
    return pytree.tree_unflatten(stacked, results.structure)


def _lists_its_items(code: CodeType, lessons: Lessons) -> bool:
    """Whether this is a generator that can give all its items at once. From now on, rewritten callers make it."""
    if code.co_flags & inspect.CO_GENERATOR and _place(code) not in lessons.listing and not lessons.is_closed:
        lessons.listing[_place(code)] = syntax.listing(code, sys.modules[__name__])
        raise lessons.again()
    return bool(lessons.listing.get(_place(code)))


def _rewrite(frames: Sequence[FrameType], lessons: Lessons, callers: Sequence[FrameType] = ()) -> None:
    """Rewrite the first of these functions that is not yet. One that a running function defines goes with that."""
    for frame in frames if not lessons.is_closed else ():
        code = frame.f_code
        for outer in callers[::-1] or running_frames():
            if any(x is code for x in syntax.inner_code(outer.f_code)):
                code = outer.f_code
        if code not in lessons.tried:
            lessons.tried.add(code)
            if (new := syntax.rewritten(code, sys.modules[__name__])) and (
                functions := _functions_of(code, frame.f_globals)
            ):
                lessons.rewritten[code] = new, functions
                lessons.tried.update(syntax.inner_code(new))
                raise lessons.again()
            lessons.unread.add(code.co_filename)


def _functions_of(code: CodeType, names: dict[str, Any]) -> list[FunctionType]:
    """The collector does not list what `gc.freeze` has put aside, so the function's own name is tried too."""
    first, *rest = code.co_qualname.split(".")
    named = inspect.unwrap(reduce(lambda owner, name: getattr(owner, name, None), rest, names.get(first)))  # type: ignore[arg-type]
    return [x for x in (named, *gc.get_referrers(code)) if isinstance(x, FunctionType) and x.__code__ is code]
