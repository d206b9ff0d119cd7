"""Every private name of torch that convkit uses, so that a new torch means changes to this file alone."""

from __future__ import annotations

import inspect
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial, wraps
from typing import Any

from torch import nn
from torch._C import DisableTorchFunction, DispatchKey
from torch._decomp import decomposition_table
from torch._dispatch.python import enable_python_dispatcher
from torch._export.serde.serialize import _SERIALIZE_TO_TORCH_DTYPE as SERIALIZED_DTYPES
from torch._guards import detect_fake_mode
from torch._higher_order_ops.map import map as map_slices
from torch._higher_order_ops.scan import scan
from torch._ops import HigherOrderOperator, OpOverload
from torch._prims_common import is_contiguous_or_false
from torch._subclasses.fake_tensor import FakeTensorMode, is_fake
from torch.export import ExportedProgram
from torch.export.dynamic_shapes import _DerivedDim as DerivedDim
from torch.export.dynamic_shapes import _DimHint as DimHint
from torch.export.dynamic_shapes import _DimHintType as DimHintType
from torch.fx import GraphModule, _symbolic_trace
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.modules import module as module_hooks
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

__all__ = [
    "SERIALIZED_DTYPES",
    "DerivedDim",
    "DimHint",
    "DimHintType",
    "DisableTorchFunction",
    "FakeTensorMode",
    "HigherOrderOperator",
    "OpOverload",
    "TorchDispatchMode",
    "decomposition_table",
    "detect_fake_mode",
    "enable_python_dispatcher",
    "is_contiguous_or_false",
    "is_fake",
    "map_slices",
    "pytree",
    "scan",
]


def schema(op: Any) -> Any:
    """An overload's arguments and results, with what it writes and aliases."""
    return op._schema


def short_name(op: Any) -> str:
    """`add` for `aten.add.Tensor`; empty for what is no overload."""
    return op._opname if isinstance(op, OpOverload) else ""


def is_composite(op: OpOverload) -> bool:
    """Whether torch defines the op in other ops."""
    return bool(op._can_decompose())


def first_expression(size: Any) -> Any:
    """A symbolic number as it was made, before torch put in what it has learnt since."""
    return size.node._expr


def drop_guard_code(program: ExportedProgram) -> None:
    """Remove the Python source that a loaded program holds, which torch would compile."""
    program._guards_code = []


def compiled_original(module: nn.Module) -> nn.Module | None:
    """The module inside `torch.compile`'s wrapper."""
    return module._modules.get("_orig_mod")


def uncompile(module: nn.Module) -> None:
    """Undo `module.compile()`."""
    vars(module).pop("_compiled_call_impl", None)


def uncompiled(function: Any) -> Any:
    """The function inside `torch.compile`'s; else `function`."""
    inner = vars(function).get("_torchdynamo_orig_callable") if inspect.isfunction(function) else None
    return inner if inner and vars(function).get("_torchdynamo_wrapper_id") == id(function) else function


def has_call_hooks(module: nn.Module) -> bool:
    """Whether a hook runs when the module is called."""
    return bool(module._forward_hooks or module._forward_pre_hooks or global_hooks())


def pre_hooks(module: nn.Module) -> list[Any]:
    """The module's own hooks that run before it."""
    return list(module._forward_pre_hooks.values())


def global_hooks() -> list[Callable[..., Any]]:
    """The hooks that run when any module is called."""
    return [*module_hooks._global_forward_pre_hooks.values(), *module_hooks._global_forward_hooks.values()]


def trace_symbolically(function: Callable[..., Any], *fakes: Any, pre_dispatch: bool = False) -> GraphModule:
    """The ops that `function` calls on fake tensors."""
    return make_fx(function, tracing_mode="symbolic", pre_dispatch=pre_dispatch, _allow_non_fake_inputs=True)(*fakes)


@contextmanager
def wrapped_kernels(ops: Iterable[Any], wrapper: Callable[..., Any]) -> Iterator[None]:
    """Where torch would run one of these ops in Python, it calls `wrapper(its own kernel, *arguments)`."""
    with ExitStack() as stack:
        for op in ops:
            stack.callback(op._dispatch_cache.clear)
            keys = (DispatchKey.CompositeImplicitAutograd, DispatchKey.Autograd)
            places: list[tuple[Any, Any]] = [(decomposition_table, op), *((op.py_kernels, key) for key in keys)]
            for table, key in places:
                if key in table:
                    stack.callback(table.__setitem__, key, table[key])
                    table[key] = partial(wrapper, table[key])
            op._dispatch_cache.clear()
        yield


@contextmanager
def tracer_in_this_thread() -> Iterator[None]:
    """torch's tracer replaces methods of `nn.Module` for the whole process. Other threads get the true ones."""
    thread = threading.get_ident()
    patcher, hooks = _symbolic_trace._Patcher, module_hooks
    patch_method, add_hook = patcher.patch_method, hooks.register_module_buffer_registration_hook

    def confined(here: Callable[..., Any], elsewhere: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(here)
        def either(*args: Any, **kwargs: Any) -> Any:
            return (here if threading.get_ident() == thread else elsewhere)(*args, **kwargs)

        return either

    def patch(self: Any, cls: type, name: str, new_fn: Callable[..., Any], deduplicate: bool = True) -> None:
        patch_method(self, cls, name, confined(new_fn, getattr(cls, name)), deduplicate)

    def add(hook: Callable[..., Any]) -> Any:
        return add_hook(confined(hook, lambda *_: None))

    with (
        _replaced(patcher, "patch_method", confined(patch, patch_method)),
        _replaced(hooks, "register_module_buffer_registration_hook", confined(add, add_hook)),
    ):
        yield


@contextmanager
def _replaced(owner: Any, name: str, replacement: Any) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, replacement)
    try:
        yield
    finally:
        setattr(owner, name, original)
