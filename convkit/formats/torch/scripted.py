"""TorchScript modules and functions in a capture."""

from __future__ import annotations

import copy
import zipfile
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import partial
from pathlib import Path
from typing import Any, Self

import torch
from torch import nn

from convkit.formats.torch import compat
from convkit.formats.torch.scripts import as_python
from convkit.formats.torch.turns import quiet_turn
from convkit.system.errors import ConvkitError, first_line


class _Code:
    """Holds a script module where torch does not look for weights, with its methods as Python."""

    __slots__ = ("methods", "module")

    def __init__(self, module: torch.jit.ScriptModule) -> None:
        self.module = module
        self.methods: dict[str, Callable[..., Any]] = {}


class Scripted(nn.Module):
    """A plain module with the weights of a script module. That itself serves a real call, and its Python a trace."""

    def __init__(self, module: torch.jit.ScriptModule) -> None:
        super().__init__()
        self.training = getattr(module, "training", False)
        for name, child in module.named_children():
            self.add_module(name, Scripted(child))  # type: ignore[arg-type]
        for name, weight in module.named_parameters(recurse=False, remove_duplicate=False):
            self.register_buffer(name, weight.detach())
        for name, buffer in module.named_buffers(recurse=False, remove_duplicate=False):
            self.register_buffer(name, buffer)
        code = _Code(module)
        self._code = lambda: code

    @classmethod
    def copy_of(cls, module: torch.jit.ScriptModule) -> Scripted:
        with torch.no_grad():
            return cls(copy.deepcopy(module).cpu())

    @property
    def script(self) -> torch.jit.ScriptModule:
        return self._code().module

    def train(self, mode: bool = True) -> Self:
        if hasattr(module := self.script, "training"):  # a frozen one has no mode
            module.train(mode)
        return super().train(mode)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self._call("forward", *args, **kwargs)

    def _call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        code = self._code()
        method = getattr(code.module, name)
        if not torch.compiler.is_exporting():
            return method(*args, **kwargs)
        if name not in code.methods:
            code.methods[name] = as_python(method.graph)
        return code.methods[name](self, *_in_order(method, args, kwargs))

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if "_code" not in vars(self) or not compat.script_has(self.script, name):
                raise
        found = getattr(self.script, name)
        if isinstance(found, torch.jit.ScriptModule):  # a child that stands under two names
            return next(child for child in self.children() if child.script is found)
        return partial(self._call, name) if isinstance(found, torch.ScriptMethod) else found


def _in_order(script: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    bound = compat.script_signature(script).bind(*args, **kwargs)
    bound.apply_defaults()
    return bound.args


def scripted_functions(known: dict[Any, Callable[..., Any]]) -> AbstractContextManager[None]:
    """In here, a TorchScript function runs as Python, which is kept in `known`."""

    def call(function: Any, *args: Any, **kwargs: Any) -> Any:
        if function not in known:
            known[function] = as_python(function.graph)
        return known[function](*_in_order(function, args, kwargs))

    return compat.in_this_thread(torch.jit.ScriptFunction, "__call__", call)


def is_script(path: Path) -> bool:
    """Whether `torch.jit.save` wrote a file."""
    if not zipfile.is_zipfile(path):
        return False
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return any(name.endswith("/constants.pkl") for name in archive.namelist())
    return False


def load_script(path: Path, *, trust: bool) -> torch.jit.ScriptModule:
    """The module in a file that `torch.jit.save` wrote."""
    if not trust:
        raise ConvkitError(
            f"{path} is TorchScript, which is code: it runs as it is loaded and checked, and can read and write files. "
            "Pass trust=True (--trust) if you trust where it came from."
        )
    try:
        with path.open("rb") as file, quiet_turn():
            return torch.jit.load(file, map_location="cpu")
    except Exception as error:
        raise ConvkitError(f"{path} is no readable TorchScript: {first_line(error)}") from error
