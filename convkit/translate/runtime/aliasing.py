"""Writing in place, and indexing that may write. Paddle's views share values with their base, but no gradient."""

import gc
import sys
import traceback
from typing import Any

import numpy as np
import paddle


def write(target: Any, value: Any, *bases: Any, unshared: bool = False) -> Any:
    """Put `value` into the memory of `target`, so that its aliases and views see it, and their gradients too.

    `unshared` says that the code makes no view of `target`. That saves the search for one, unless a hook may have.
    """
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
    is_alone = unshared and not paddle.nn.layer.layers.HookRemoveHelper.next_hook_id
    return target if is_alone else _rejoined(target, constant, bases)


def overwritten(target: Any, value: Any) -> Any:
    """As `write`, for the native style: where it would need to mend the gradient of a view, it raises."""
    if not paddle.in_dynamic_mode():
        return _rebound(target, value.astype(target.dtype))
    views = (x for x, _ in _held() if x is not target and x.stop_gradient == target.stop_gradient)
    if not value.stop_gradient and any(map(target._is_shared_buffer_with, views)):
        raise NotImplementedError("Paddle's gradient would miss this change to a view. Use the exact style.")
    return paddle.assign(value.astype(target.dtype), target)


def _is_library(value: Any) -> bool:
    """Whether this is an installed package's class or namespace, or a notebook's shell. They lead to everything."""
    space = vars(sys.modules.get(value.__module__, sys)) if issubclass(type(value), type) else value
    if type(space) is not dict or "__spec__" not in space:
        return str(type(value).__module__).startswith(("IPython", "ipykernel"))
    top, file = space["__name__"].partition(".")[0], str(space.get("__file__"))
    is_installed = "-packages" in file and not file.startswith(__file__.rpartition("paddle_compat")[0])
    return is_installed or top in sys.stdlib_module_names or top in ("paddle", "convkit", __name__)


def _held() -> Any:
    """The tensors that running code can reach, each with whether a container holds it. Paddle lists no views."""
    frames = [frame for top in sys._current_frames().values() for frame, _ in traceback.walk_stack(top)]
    waiting: Any = [space for f in frames if not _is_library(f.f_globals) for space in (f.f_globals, {**f.f_locals})]
    names, seen, plain = set(map(id, waiting)), {id(each): each for each in waiting}, {int, float, bool, str}
    for holder in waiting:
        names.add(id(getattr(holder, "__dict__", 0)) if (kind := type(holder)).__dictoffset__ else 0)
        items = [*holder.flat] if kind.__name__ == "ndarray" and holder.dtype == object else gc.get_referents(holder)
        is_data = len(items) > 10_000 and len(set(map(type, items))) == 1 and not paddle.is_tensor(items[0])
        for item in [x for x in (items[-1000:] if is_data else items) if type(x) not in plain and id(x) not in seen]:
            if issubclass(type(item), (paddle.Tensor, paddle.pir.Value)):
                yield item, id(holder) not in names and hasattr(kind, "__getitem__")
            elif (type(seen.setdefault(id(item), item)).__name__ != "OrderedDict" or item) and not _is_library(item):
                waiting.append(item)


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
    others = [x for x, contained in _held() if isinstance(x, paddle.pir.Value) and (contained or not x.is_same(target))]
    if any(other.is_same(each) for other in others for each in kin):
        raise NotImplementedError("A change in place to a shared tensor cannot be exported. Change a clone().")
    paddle.jit.dy2static.parameter_recorder._global_inplace_map.add(paddle.static.default_main_program(), target, value)
    return value


def latest(operands: Any) -> Any:
    """A list or tuple, of which a later item may have changed an earlier one in place. An export would miss that."""
    return operands if paddle.in_dynamic_mode() else type(operands)(map(paddle.jit.dy2static.Ld, operands))


def returned(results: Any, *unused: Any) -> Any:
    """What a model returns. Paddle's exporter keeps a tensor only once, and refuses an input that no result needs."""
    if paddle.in_dynamic_mode():
        return results
    tie = sum((paddle.shape(each).sum() for each in unused if paddle.is_tensor(each)), paddle.zeros([], "int64")) < 0
    return paddle.utils.map_structure(lambda x: paddle.where(tie, x, x) if paddle.is_tensor(x) else x, results)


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
