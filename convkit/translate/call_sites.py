"""The arguments that one place in the user's code gets when their model runs."""

from __future__ import annotations

import builtins
import contextlib
from collections.abc import Callable
from typing import Any

import libcst as cst
import numpy as np

from convkit.comparison.options import VerifyOptions
from convkit.formats.python import tree
from convkit.formats.python.printing import printed
from convkit.mapping.conversion import Conversion
from convkit.mapping.examples import Example, Sample
from convkit.system.errors import ConvkitError
from convkit.translate import probe
from convkit.translate.examples import frames
from convkit.translate.single import FED
from convkit.translate.source import PythonSource
from convkit.translate.target import PaddleCode
from convkit.translate.workspace import Workspace

_WATCH = "__convkit_watch__"


def example_at(conversion: Conversion, name: str, how: VerifyOptions) -> Example:
    """The first call at a node. `how` holds the options of `verify`; with an `entry`, this runs the user's code."""
    source, target, mapping = conversion.source, conversion.target, conversion.mapping(name)
    assert isinstance(source, PythonSource) and isinstance(target, PaddleCode) and mapping is not None
    op = mapping.node.op
    translation = next(each for each in target.translations if name in each.sites)
    site, document = translation.sites[name], translation.document
    watched = _watched(site, is_method=op.startswith("torch.Tensor."))
    if watched is None or frames.BY_OP.get(op, "{arguments}").count("{arguments}") != 1 or ".Module." in op:
        raise ConvkitError(f"here {op} is no call on tensors that can stand alone")
    if not (how.entry or source.entry):
        raise ConvkitError("its arguments are known only when the model runs; name a model and its inputs for that")

    def swapped(node: Any) -> Any:
        return watched if node is site else tree.rebuilt(node, swapped)

    module = swapped(document.module)
    example = Workspace(conversion, how).call("torch code", first_call, texts={document.name: printed(module, module)})
    if example is None:
        raise ConvkitError("the model does not reach it with these inputs")
    return example


def _watched(site: Any, is_method: bool) -> Any:
    """The site, with its arguments passed through the watch."""

    def call(function: Any, arguments: list[cst.Arg]) -> cst.Call:
        return cst.Call(cst.Call(cst.Name(_WATCH), [cst.Arg(function)]), arguments)

    def operands(*parts: Any) -> cst.Call:
        return call(cst.Name("None"), [cst.Arg(tree.atom(part)) for part in parts])

    if isinstance(site, cst.Call) and is_method and isinstance(site.func, cst.Attribute):
        given = [each.with_changes(value=tree.atom(each.value)) for each in site.args]
        is_bound = tree.dotted(site.func.value).rpartition(".")[2] != "Tensor"
        return call(cst.Name("None"), [cst.Arg(site.func.value)] * is_bound + given)
    if isinstance(site, cst.Call):
        return None if isinstance(site.func, cst.Call) and is_method else call(site.func, list(site.args))
    if isinstance(site, cst.BinaryOperation):
        return operands(site.left, site.right)
    if isinstance(site, cst.Comparison):
        pair = site.left, site.comparisons[0].comparator
        return operands(*(pair[::-1] if isinstance(site.comparisons[0].operator, (cst.In, cst.NotIn)) else pair))
    return cst.Expr(operands(site.target, site.value), site.semicolon) if isinstance(site, cst.AugAssign) else None


class _Seen(BaseException):
    """Ends the run. The user's `except Exception` lets it pass."""


def first_call(job: probe.Job) -> Example | None:
    """Runs in the child. A layer is seen when it is called, with the arguments that built it."""
    import torch

    seen: list[Example | ConvkitError] = []

    def stop(args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        try:
            seen.append(Example(_plain(args), {name: _plain(value) for name, value in kwargs.items()}))
        except ConvkitError as error:
            seen.append(error)
        raise _Seen

    def watch(function: Any) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            if not (isinstance(function, type) and issubclass(function, torch.nn.Module)):
                stop(args, kwargs)

            def called(_: Any, inputs: tuple[Any, ...], named: dict[str, Any]) -> None:
                stop(args, kwargs | {"inputs": list(inputs)} | {FED + name: value for name, value in named.items()})

            layer = function(*args, **kwargs)
            layer.register_forward_pre_hook(called, with_kwargs=True)
            return layer

        return call

    setattr(builtins, _WATCH, watch)
    try:
        with contextlib.suppress(_Seen):
            probe.reference(job)
    finally:
        delattr(builtins, _WATCH)
    if seen and isinstance(seen[0], ConvkitError):
        raise seen[0]
    return next((each for each in seen if isinstance(each, Example)), None)


def _plain(value: Any) -> Any:
    import torch

    if isinstance(value, torch.Tensor):
        data = probe.array_of(value)
        return Sample(data.shape, data.dtype.name, data=data)
    if type(value) in (list, tuple, torch.Size):
        return (list if isinstance(value, list) else tuple)(map(_plain, value))
    if isinstance(value, torch.dtype) and value is not torch.bfloat16:
        return np.dtype(str(value).removeprefix("torch."))
    if isinstance(value, (np.generic, torch.device)):
        return value.item() if isinstance(value, np.generic) else str(value)
    if value is None or type(value) in (bool, int, float, str):
        return value
    raise ConvkitError(f"it is given a {type(value).__name__}, which no control can hold")
