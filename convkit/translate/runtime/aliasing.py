"""Writing in place, and indexing that may write. Paddle's views share values with their base, but no gradient."""

import gc
import itertools
import sys
import traceback
from typing import Any

import numpy as np
import paddle
from paddle.jit.dy2static import parameter_recorder


def write(target: Any, value: Any, *bases: Any) -> Any:
    """Put `value` into the memory of `target`, so that its aliases and views see it, and their gradients too."""
    if value is target or 0 in target.shape:
        return target
    value = (value if "int" not in str(target.dtype) else value.detach()).astype(target.dtype)
    value, constant = value if value.shape == target.shape else value.expand_as(target), target.stop_gradient
    if not paddle.in_dynamic_mode():
        return _rebound(target, value.clone())
    if target.is_leaf and not constant:
        paddle.assign(value.detach(), target.detach())
        return target
    paddle.assign(value if constant or not value.stop_gradient else value.detach().requires_grad_(), target)
    return _rejoined(target, constant, bases)


def overwritten(target: Any, value: Any) -> Any:
    """As `write`, for the native style: where it would need to mend the gradient of a view, it raises."""
    value = value.astype(target.dtype)
    if not paddle.in_dynamic_mode():
        return _rebound(target, value)
    views = (x for x, _ in _held() if x is not target and x.stop_gradient == target.stop_gradient)
    if not value.stop_gradient and any(map(target._is_shared_buffer_with, views)):
        raise NotImplementedError("Paddle's gradient would miss this change to a view. Use the exact style.")
    return paddle.assign(value, target)


def _is_own(value: Any) -> bool:
    """Whether this is the project's module, class, function or object, or one of Python's that only holds others."""
    named = value if type(value) in (type, type(_is_own), type(sys)) else type(value)
    top = str(named.__name__ if type(named) is type(sys) else named.__module__).partition(".")[0]
    holds = named is not value and top in ("builtins", "types", "argparse", "functools", "itertools", "queue")
    is_known = top in sys.stdlib_module_names or top in ("convkit", __name__)
    return holds or not (is_known or "-packages" in str(getattr(sys.modules.get(top), "__file__", "")))


def _held() -> Any:
    """The tensors that the callers can reach, each with whether a container holds it. Paddle lists no views."""
    frames = [(f, f.f_globals.get("__name__", "")) for f, _ in traceback.walk_stack(sys._getframe())]
    callers = [f for f, name in frames if f.f_globals is not globals() and not name.startswith("paddle.")]
    spaces = {id(x): x for f in callers for x in (f.f_globals, f.f_locals)}
    waiting, seen = [(x, False) for space in spaces.values() for x in list(space.values())], {id(__builtins__), *spaces}
    plain, usual = {int, float, bool, str, type(None)}, vars(paddle.nn.Layer()).keys() - {"_buffers", "_sub_layers"}
    for value, contained in waiting:
        if issubclass(kind := type(value), (paddle.Tensor, paddle.pir.Value)):
            yield value, contained
        elif id(value) not in seen:
            seen.add(id(value))
            if issubclass(kind, paddle.nn.Layer):
                waiting += [(x, False) for name, x in vars(value).items() if name not in usual and type(x) not in plain]
            elif issubclass(kind, (dict, list, tuple)) or kind.__name__ == "deque":
                items = value.values() if issubclass(kind, dict) else value
                if items and (len(items) < 50 or type(next(reversed(items))) not in plain):
                    waiting += [(x, True) for x in itertools.islice(reversed(items), 1000) if type(x) not in plain]
            elif _is_own(value):
                inner = vars(value).values() if kind.__dictoffset__ and not callable(value) else gc.get_referents(value)
                waiting += [(x, False) for x in inner if type(x) not in plain]


def _places(tensor: Any) -> Any:
    """Where in its memory each element lies."""
    steps = map(np.multiply, np.indices(tensor.shape, sparse=True), tensor.strides)
    return np.ravel(sum(steps, tensor.offset // tensor.element_size()))


def refuse_shift(target: Any, source: Any) -> None:
    """In `x[1:] = x[:-1]`, torch reads what it has just written, in an order that depends on its kernel."""
    if paddle.in_dynamic_mode() and paddle.is_tensor(source) and source._is_shared_buffer_with(target):
        if (
            source.offset < target.offset
            and source.shape == target.shape
            and np.isin(_places(source), _places(target)).any()
        ):
            raise NotImplementedError("torch's result is undefined where a copy overlaps its source. Copy a clone().")


def _rejoined(target: Any, constant: bool, bases: Any) -> Any:
    """Give each tensor that shares memory with `target` the history of its new elements, unless one was detached."""
    learns = paddle.is_grad_enabled() and not (constant and target.stop_gradient)
    for other in {id(x): x for x in (*bases, *(x for x, _ in _held()))}.values() if learns else ():
        if other is not target and other.stop_gradient == constant and other._is_shared_buffer_with(target):
            own, changed = _places(other), _places(target)
            sources = np.full(np.concatenate([own, changed]).max() + 1, -1)
            sources[own], sources[changed] = np.arange(len(own)) + len(changed), np.arange(len(changed))
            both = paddle.concat([target.clone().flatten(), other.clone().flatten()])
            paddle.assign(paddle.gather(both, paddle.to_tensor(sources[own])).reshape(other.shape), other)
    return target


def _rebound(target: Any, value: Any) -> Any:
    """A write while a model is exported. Only names follow it: `paddle.jit.save` would drop it for any other alias."""
    kin, views = [target], ("slice", "transpose", "reshape", "squeeze", "flatten", "share_data", "diagonal")
    while (op := kin[0].get_defining_op()) and op.name().rstrip("_").endswith(views):
        kin = [op.operand_source(0)]
    for each in kin:  # what is held is only compared: it may be left from an earlier export
        ops = [op for op in each.all_used_ops() if op.name().rstrip("_").endswith(views)]
        kin += [op.result(0) for op in ops if op.operand_source(0).is_same(each)]
    for other, contained in _held():
        if isinstance(other, paddle.pir.Value) and (contained or not other.is_same(target)):
            if any(map(other.is_same, kin)):
                raise NotImplementedError("A change in place to a shared tensor cannot be exported. Change a clone().")
    parameter_recorder._global_inplace_map.add(paddle.static.default_main_program(), target, value)
    return value


def viewing(copy: Any, input: Any, strides: Any, offset: Any = None) -> Any:
    """`copy`, which Paddle made where torch makes a view, moved into the memory of `input`. Its gradient stays."""
    if paddle.in_dynamic_mode() and 0 not in copy.shape and copy.ndim:
        view = paddle.as_strided(input.detach(), copy.shape, strides(), input.offset if offset is None else offset)
        copy.get_tensor()._share_data_with(view.get_tensor())
    return copy


class reading:
    """`value[index]` with tensors or lists in the index, which Paddle gets wrong on a view and beside a number."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def _steps(self, index: Any) -> Any:
        """The part of an index that gives a view, and the part that then picks elements, if there is one."""
        view, picks = [], []
        for item in index if isinstance(index, tuple) else (index,):
            if isinstance(item, (list, tuple, range)) or getattr(item, "ndim", None):
                item = item if paddle.is_tensor(item) else paddle.to_tensor(np.array(item, None if len(item) else int))
                item = item.astype("bool") if item.dtype == paddle.uint8 else item
                view += [slice(None)] * (item.ndim if item.dtype == paddle.bool else 1)
                picks.append(item.clone())
            else:
                view.append(item)
                keeps = item is None or isinstance(item, (slice, bool))
                picks += [...] if item is ... else [slice(None)] * keeps
        return tuple(view), tuple(picks) if any(map(paddle.is_tensor, picks)) else None

    def __getitem__(self, index: Any) -> Any:
        view, picks = self._steps(index) if paddle.is_tensor(self.value) else (index, None)
        return self.value[index] if picks is None else self.value[view].clone()[picks].clone()


class writing(reading):
    """`value[index] = new`. In Paddle it corrupts memory on a view, and the gradients of other views miss it."""

    def __setitem__(self, index: Any, new: Any) -> None:
        target = self.value
        if not paddle.is_tensor(target):
            target[index] = new
            return
        view, picks = self._steps(index)
        if picks is None and paddle.in_dynamic_mode() and paddle.is_tensor(new):
            refuse_shift(target.detach()[view], new)
        new = new.clone().astype(target.dtype) if paddle.is_tensor(new) else new
        if not paddle.in_dynamic_mode():
            write(target, paddle.static.setitem(target, index, new))
            return
        part = target[view] if paddle.is_grad_enabled() else target.detach()[view]
        if picks is None:
            new = new if paddle.is_tensor(new) else paddle.to_tensor(np.array(new))
            write(part, new.reshape(new.shape[-part.ndim :] if part.ndim else []), target)
        else:
            changed = part.clone()
            changed[picks] = new
            write(part, changed, target)
