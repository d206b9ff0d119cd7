"""A function or a method in the place of a module."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn

from convkit.formats.torch import compat
from convkit.formats.torch.scripted import Scripted


class Called(nn.Module):
    """Calls one function. The modules that it names are children, so that they get eval mode and keep their names."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.training = False
        inner = function
        while isinstance(inner, partial):
            inner = inner.func
        self.title: str = getattr(inner, "name", None) or getattr(inner, "__qualname__", type(inner).__name__)
        self.title = self.title.rpartition("<locals>.")[2].strip("<>")
        self.signature, self.function = signature_of(function), function
        for name, value in _named_by(inner).items():
            if isinstance(value, nn.Module) and not hasattr(self, name):
                self.add_module(name, value)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


def _named_by(function: Any) -> dict[str, Any]:
    if inspect.ismethod(function):
        owner = function.__self__
        return {
            **dict(owner.named_children() if isinstance(owner, nn.Module) else getattr(owner, "__dict__", {})),
            "self": owner,
        }
    if not inspect.isfunction(function):
        return {}
    found = inspect.getclosurevars(function)
    return {**found.globals, **found.nonlocals}


def signature_of(what: Any) -> inspect.Signature:
    """What a module or a function takes."""
    if isinstance(what, Called):
        return what.signature
    what = what.script if isinstance(what, Scripted) else what
    function = what.forward if isinstance(what, nn.Module) else what
    if isinstance(function, (torch.ScriptMethod, torch.jit.ScriptFunction)):
        return compat.script_signature(function)
    try:
        return inspect.signature(function)
    except ValueError:  # one of torch's own
        return inspect.signature(lambda *input, **options: None)


def title_of(module: nn.Module) -> str:
    """What a model is called in messages."""
    if isinstance(module, Scripted):
        return str(getattr(module.script, "original_name", "TorchScript"))
    return module.title if isinstance(module, Called) else type(module).__name__
