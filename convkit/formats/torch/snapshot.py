"""Work on a copy of the user's module, so that theirs stays as it was."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from convkit.formats.torch.compat import compiled_original
from convkit.system.errors import ConvkitError

COPY_LIMIT = 512 << 20
"""Weights up to this many bytes are copied. Larger ones are shared with the user's module."""


def snapshot(module: nn.Module, *, share: bool = False) -> nn.Module:
    """A copy on the CPU that later training does not change, unless it is shared or too large."""
    if isinstance(module, torch.jit.ScriptModule):
        raise ConvkitError("A TorchScript module cannot be captured. Pass the nn.Module that it was made from.")
    if any(nn.parameter.is_lazy(weight) for weight in module.parameters()):
        raise ConvkitError("The module has lazy layers with no weights yet. Run it once, then load it.")
    if any(weight.is_meta for weight in module.parameters()):
        raise ConvkitError("The module's weights are on the meta device, so they hold no data. Load them first.")
    copy = not share and sum(weight.nbytes for weight in module.parameters()) <= COPY_LIMIT
    return _copy(module, lambda tensor, is_weight: tensor.detach().to("cpu", copy=copy or not (is_weight or share)), {})


def scratch(module: nn.Module) -> nn.Module:
    """A copy for one run, so that a module that updates its buffers starts afresh each time."""
    return _copy(module, lambda tensor, is_weight: tensor if is_weight else tensor.clone(), {})


def _copy(module: nn.Module, take: Callable[[torch.Tensor, bool], torch.Tensor], seen: dict[Any, Any]) -> nn.Module:
    """Unlike `deepcopy`, this shares whatever is no tensor or container, so it cannot fail on it."""
    module = module.module if isinstance(module, nn.DataParallel) else module
    module = compiled_original(module) or module
    if id(module) in seen:
        return seen[id(module)]
    twin: nn.Module = seen.setdefault(id(module), object.__new__(type(module)))

    def copied(item: Any) -> Any:
        if isinstance(item, nn.Module):
            return _copy(item, take, seen)
        if type(item) in (torch.Tensor, nn.Parameter):
            if id(item) not in seen:
                data = take(item, isinstance(item, nn.Parameter))
                wrap = isinstance(item, nn.Parameter) and data is not item
                seen[id(item)] = nn.Parameter(data, requires_grad=False) if wrap else data
            return seen[id(item)]
        if type(item) is list:
            return [copied(element) for element in item]
        if type(item).__name__ in ("dict", "OrderedDict"):
            return type(item)((key, copied(element)) for key, element in item.items())
        return set(item) if type(item) is set else item

    twin.__dict__.update({name: copied(item) for name, item in module.__dict__.items()})
    return twin
