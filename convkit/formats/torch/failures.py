"""Explain a failed capture: the user's statement, the cause, a rewrite, and what does capture."""

from __future__ import annotations

import inspect
import re
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import nn

from convkit.formats.torch import calling
from convkit.formats.torch.axes import Axis, Place
from convkit.formats.torch.callables import title_of
from convkit.formats.torch.calling import Arguments
from convkit.formats.torch.dynamic.series import Unconvertible
from convkit.formats.torch.frames import is_users, written_at
from convkit.formats.torch.paths import Unconverted
from convkit.formats.torch.randomness import own_generator
from convkit.formats.torch.snapshot import sandbox
from convkit.ir.origin import Origin
from convkit.mapping.source import CaptureError
from convkit.system.errors import Cancelled, ConvkitError, first_line
from convkit.system.progress import track

_MAX_PARTS = 12
_BRANCH = (
    "the code branches on a tensor's value (a data-dependent branch), and a capture can keep only one path",
    "y = torch.cond(condition, on_true, on_false, (x,)), or torch.where(condition, a, b) if both sides are cheap",
)
_LOOP = (
    "a Python loop runs for as long as a tensor's value says (a data-dependent loop)",
    "(x,) = torch.while_loop(lambda x: condition, lambda x: (next_x,), (x,))",
)
_ITEM = (
    "a tensor's value is taken into Python, as by .item(), int() or .tolist(), where it is not known while capturing",
    "keep it a tensor, as in x * t for x * t.item(); to branch on it, use torch.cond or torch.where",
)
_SHAPE = (
    "the statement needs a size or a number in Python that is known only as the model runs",
    "keep it a tensor, or give the op a fixed size",
)
_ROUNDS = "let each round change only tensors and numbers of one type, and append to lists"
_NO_SOURCE = "  len(), int() and loops stay dynamic only where the source is at hand, and unchanged since its import"
_PINNING = {
    r"\b(np|numpy)\.": "use torch's function of the same name",
    r"\b(view|reshape|expand|repeat)\b": "use x.shape[i] in place of a literal size, as in x.reshape(x.shape[0], -1)",
}
_ANY_PIN = "take sizes from x.shape, and give them only to torch, to range() and to arithmetic"
_NUMPY = (
    "a tensor is handed to NumPy, and the capture sees only torch ops",
    "use torch's function of the same name, such as torch.tanh(x) for np.tanh(x.numpy())",
)
_BACKWARD = (
    "backward() leaves gradients on the weights, and a capture cannot follow that",
    "(slope,) = torch.autograd.grad(loss, x), in place of loss.backward() and x.grad",
)


def explain(
    error: Exception, module: nn.Module, example: Arguments, capture: Callable[..., Any], loop: Origin | None
) -> ConvkitError:
    """The error to raise, from `error`, in place of torch's. `capture` is tried on each submodule and its call.

    `loop` is the one in which it happened, if its rounds are not fixed.
    """
    name = title_of(module)
    try:
        calls = _record_calls(module, example)
    except Exception as eager:
        origin = _users_line(eager)
        place = f" at {origin.location}\n    {origin.text}\n  " if origin.file else ": "
        return ConvkitError(
            f"{name} does not run on the example inputs{place}{type(eager).__name__}: {first_line(eager)}"
        )
    origin = error.decision.origin if isinstance(error, Unconverted) else _users_line(error)
    origin = error.origin if isinstance(error, Unconvertible) and error.origin else origin
    cause, rewrite = _classify(error, origin)
    rewrite = _ROUNDS if "a round " in cause else rewrite
    lines = [*_statement(name, origin), f"  cause: {cause}"]
    lines += [f"  in the loop at {loop.location}, whose number of rounds is not fixed"] if loop else []
    lines += [f"  rewrite: {rewrite}"] if rewrite else []
    parts = _try_parts(module, calls, capture)
    good, bad, untried = ([path for path in parts if parts[path] is outcome] for outcome in (True, False, None))
    if good:
        more = f", ({len(untried)} more were not tried)" if untried else ""
        lines.append(f"  submodules that capture: {', '.join(good)}{more}")
    if good or bad:
        lines.append(f"  submodules that do not: {', '.join(bad) or f'none; the fault is in {name}.forward itself'}")
    return CaptureError("\n".join(lines), origin, parts)


def fixed_axis(
    module: nn.Module, place: Place, axis: Axis, size: int, origin: Origin, unread: set[str]
) -> CaptureError:
    """The error for an axis that was to be dynamic and that the model's code pins. `unread` files have no source."""
    called = f" ({axis.name})" if axis.name else ""
    rewrite = next((advice for sign, advice in _PINNING.items() if re.search(sign, origin.text)), _ANY_PIN)
    lines = _statement(title_of(module), origin) + [
        f"  cause: axis {place[1]} of {place[0]!r}{called} should be dynamic, but this code got it fixed at {size}",
        f"  rewrite: {rewrite}; if the model needs this size, do not make the axis dynamic",
    ]
    lines += [_NO_SOURCE] if origin.file in unread else []
    return CaptureError("\n".join(lines), origin)


def hidden_state(name: str, origin: Origin) -> CaptureError:
    """The error for a graph with loops or branches that does not give what the model gives."""
    lines = _statement(name, origin) + [
        "  cause: something that the capture cannot see passes between rounds, branches or calls, such as an "
        "iterator, an array, a cache that starts with other tensors than the code computes, or a tensor that is "
        "changed in place while a list or another variable holds it",
        f"  rewrite: start a cache empty; {_ROUNDS}",
    ]
    return CaptureError("\n".join(lines), origin)


def _statement(name: str, origin: Origin) -> list[str]:
    return (
        [f"Cannot capture {name} at {origin.location}", f"    {origin.text}"]
        if origin.file
        else [f"Cannot capture {name}"]
    )


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def _users_line(error: BaseException) -> Origin:
    """The innermost line of the model."""
    for cause in _causes(error):
        frames = getattr(cause, "real_stack", None) or traceback.extract_tb(cause.__traceback__)
        start = max((i for i, frame in enumerate(frames) if frame.filename == calling.__file__), default=0)
        for frame in reversed(frames[start:]):
            file, line = written_at(frame.filename, frame.lineno or 0)
            if file and is_users(file):
                return Origin.at(file, line)
    return Origin()


def _classify(error: Exception, origin: Origin) -> tuple[str, str]:
    if isinstance(error, Unconvertible) and error.rewrite:
        return str(error), error.rewrite
    if isinstance(error, Unconvertible) or (isinstance(error, Unconverted) and error.decision.end):
        return str(error), "" if "TorchScript" in str(error) else _ROUNDS
    if isinstance(error, Unconverted):
        cause, rewrite = _ITEM if not error.decision.branches else _LOOP if _is_loop(origin) else _BRANCH
        if cause is _BRANCH[0]:
            cause = f"the code branches on a tensor's value (a data-dependent branch), and {error.reason}"
        return cause, f"{rewrite}; or pass assume=True, and the file keeps the example's path and checks it"
    text = " ".join(f"{type(cause).__name__} {cause}" for cause in _causes(error))
    if "mirrored meta" in text:
        return _BACKWARD
    if re.search(r"\.numpy\(\)|ndarray|ufunc", text):
        return _NUMPY
    if re.search(r"DataDependent|data-dependent|SymFloat|SymInt|[uU]nbacked|DynamicOutputShape", text):
        taken = re.search(r"\.item\(|\.tolist\(|\b(int|float)\(", origin.text)
        if _is_loop(origin):
            return _LOOP
        if re.search(r"\b(if|elif|assert)\b", origin.text) and re.search("DataDependent|data-dependent", text):
            return (f"{_BRANCH[0]}; .item() does not change that", _BRANCH[1]) if taken else _BRANCH
        return _ITEM if taken else _SHAPE
    if op := re.match(r"aten\.(\w+)\.\w+$", str(error)):
        return f"torch cannot trace {op[1].strip('_')}", ""
    return first_line(error) if type(
        error
    ).__module__ != "builtins" else f"{type(error).__name__}: {first_line(error)}", ""


def _is_loop(origin: Origin) -> bool:
    return origin.text.startswith("while ")


def _record_calls(module: nn.Module, example: Arguments) -> dict[str, Arguments]:
    """Run the module for real, and keep the first call of each submodule."""
    calls: dict[str, Arguments] = {}

    def remember(path: str, part: nn.Module, args: Any, kwargs: Any) -> None:
        calls.setdefault(path, Arguments(args, kwargs, tuple(f"x{i}" for i in range(len(args)))))

    call = example.with_tensors([tensor.cpu().clone() for tensor in example.tensors().values()])
    with sandbox(module, real=True), torch.no_grad(), own_generator():
        for path, part in module.named_modules():
            part.register_forward_pre_hook(partial(remember, path), with_kwargs=True)
        call.on(module)
    return calls


def _try_parts(module: nn.Module, calls: dict[str, Arguments], capture: Callable[..., Any]) -> dict[str, bool | None]:
    """Capture the children, and the children of those that fail, up to a limit."""
    captures: dict[str, bool | None] = {}

    def children(path: str) -> Iterator[str]:
        for name, _ in module.get_submodule(path).named_children():
            child = f"{path}.{name}".lstrip(".")
            yield from [child] if child in calls else children(child)  # a ModuleList is never called

    waiting = list(children(""))
    for _ in track(range(_MAX_PARTS), "Capturing submodules"):
        if not waiting:
            break
        path = waiting.pop(0)
        part = module.get_submodule(path)
        try:
            if list(part.children()) or is_users(inspect.getfile(part.forward)):
                capture(part, calls[path])
            captures[path] = True
        except Cancelled:
            raise
        except Exception:
            captures[path] = False
            waiting[:0] = children(path)
    return captures | dict.fromkeys(waiting)
