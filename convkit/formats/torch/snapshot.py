"""Work on a copy of the user's module, so that theirs stays as it was."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any
from weakref import WeakSet

import numpy as np
import torch
from torch import nn

from convkit.formats.torch.compat import compiled_original, global_hooks, has_call_hooks, uncompile, uncompiled
from convkit.formats.torch.memory import Memory, WriteWatch, is_dense
from convkit.formats.torch.randomness import own_generator
from convkit.formats.torch.scripted import Scripted
from convkit.formats.torch.turns import turn
from convkit.ir.graph import Array
from convkit.system.errors import ConvkitError, first_line
from convkit.system.objects.copying import Copier
from convkit.system.objects.stores import entry
from convkit.system.objects.undo import Swap, diverted

COPY_LIMIT = 512 << 20
"""Weights up to this many bytes are copied. Larger ones are shared with the user's module."""
_SWAPS = "_convkit_swaps"
"""The attribute in which a copy keeps its swaps, since it may be wrapped before it is run."""
_SHARED: WeakSet[torch.UntypedStorage] = WeakSet()


@turn()
def snapshot(module: nn.Module) -> nn.Module:
    """A copy on the CPU that later training does not change, unless it is too large."""
    if isinstance(module, torch.jit.ScriptModule):
        return Scripted.copy_of(module)
    if any(nn.parameter.is_lazy(weight) for weight in module.parameters()):
        raise ConvkitError("The module has lazy layers with no weights yet. Run it once, then load it.")
    if any(weight.is_meta for weight in module.parameters()):
        raise ConvkitError("The module's weights are on the meta device, so they hold no data. Load them first.")
    while (inner := wrapped_by(module)) is not None and _only_passes_on(module) and not has_call_hooks(module):
        module = inner
    with torch.inference_mode(False):
        copier = _ModuleCopier(module)
    _SHARED.update(f.value.untyped_storage() for f in copier.reach.contents if f.shared and is_dense(f.value))
    for part in copier.copies.values():
        if isinstance(part, nn.Module):
            uncompile(part)
            if isinstance(part, nn.DataParallel):
                part.device_ids = []  # as on a machine with no GPU
            elif (inner := wrapped_by(part)) is not None and _only_passes_on(part):
                vars(part)["forward"] = inner.__call__
    twin: nn.Module = copier.twin
    vars(twin)[_SWAPS] = tuple(copier.swaps)
    return twin


@contextmanager
def sandbox(module: nn.Module, *, real: bool = False) -> Iterator[Memory]:
    """Trace a copy in here, or run it on `real` tensors. It is as it was afterwards, and so is all that it reaches."""
    swaps = [swap for part in module.modules() for swap in vars(part).get(_SWAPS, ())]
    with turn(), diverted([module, *global_hooks()], swaps) as reach:
        memory = Memory(reach)
        try:
            with WriteWatch(memory) if real and None in memory.blocks.values() else nullcontext():
                yield memory
        finally:
            memory.restore()


def to_eval(module: nn.Module) -> None:
    """Put a copy in eval mode. What an override of `train` changes, such as merged weights, changes for it alone."""
    with sandbox(module, real=True) as memory, own_generator():
        try:
            module.eval()
        except Exception as error:
            raise ConvkitError(f"{type(module).__name__}.eval() fails: {first_line(error)}") from error
        changed = [f.value for f in memory.reach.contents if not f.shared and memory.is_changed(f.value)]
        blocks = {tensor.untyped_storage() for tensor in filter(is_dense, changed)}
        copies = {block: block.clone() for block in blocks}
        moved = [(tensor, _in_block(tensor, copies[tensor.untyped_storage()])) for tensor in filter(is_dense, changed)]
        entries = {store: store.read() for store in memory.entries if not store.shared and memory.changed_keys(store)}
        shared = [(store, key) for store in memory.entries if store.shared for key in memory.changed_keys(store)]
        assigned = [(store, key, entry(store, key)) for store, key in shared if key in memory.entries[store]]
    for tensor, data in moved:
        tensor.data = data
    for store, held in entries.items():
        store.write(held)
    swaps = [Swap(store, key, memory.entries[store][key], value) for store, key, value in assigned]
    vars(module)[_SWAPS] = (*vars(module).get(_SWAPS, ()), *swaps)


def is_shared(array: Array) -> bool:
    """Whether the user can write to a weight that `to_numpy` gave."""
    base: Any = array
    while isinstance(base, np.ndarray):
        base = base.base
    return is_dense(base) and base.untyped_storage() in _SHARED


def wrapped_by(module: nn.Module) -> nn.Module | None:
    """The module inside `torch.compile`'s wrapper or one for parallel training."""
    parallel = isinstance(module, (nn.DataParallel, nn.parallel.DistributedDataParallel))
    return module.module if parallel else compiled_original(module)  # type: ignore[return-value]


def _only_passes_on(wrapper: nn.Module) -> bool:
    return type(wrapper).__module__.startswith("torch.")


class _ModuleCopier(Copier):
    def __init__(self, module: nn.Module) -> None:
        weights = [weight for weight in module.parameters() if is_dense(weight)]
        large = sum(weight.nbytes for weight in weights) > COPY_LIMIT
        self.blocks = {w.untyped_storage(): w.untyped_storage() for w in weights if large}
        self.scripts: dict[int, Scripted] = {}
        self.room = 2 * COPY_LIMIT
        super().__init__(module, global_hooks())
        _SHARED.update(block for block, ours in self.blocks.items() if ours is block)

    def uncompiled(self, value: Any) -> Any:
        return uncompiled(value)

    def copy(self, value: Any) -> Any:
        if isinstance(value, torch.jit.ScriptModule):
            if id(value) not in self.scripts:
                self.scripts[id(value)] = Scripted.copy_of(value)
            return self.scripts[id(value)]
        return super().copy(value)

    def contents(self, value: Any) -> Any:
        if type(value) is np.ndarray:
            return value.copy("K") if self._fits(value.nbytes) else value
        if is_dense(value):
            if (block := value.untyped_storage()) not in self.blocks:
                self.blocks[block] = block.clone() if self._fits(block.nbytes()) else block
            data = _in_block(value, self.blocks[block])
        elif isinstance(value, torch.Tensor) and not (value.is_cpu or value.is_meta):
            data = value.detach().cpu()
        else:
            return value
        twin = data if type(value) is torch.Tensor else data.as_subclass(type(value))
        return twin.requires_grad_(value.requires_grad)

    def _fits(self, size: int) -> bool:
        """A module may hold a whole data set beside its weights."""
        fits = size <= self.room
        self.room -= size if fits else 0
        return fits


def _in_block(tensor: torch.Tensor, block: torch.UntypedStorage) -> torch.Tensor:
    """The same view of another block, so that tensors which share memory still do."""
    if tensor.is_conj() or tensor.is_neg():
        return tensor.detach().clone()
    empty = torch.empty(0, dtype=tensor.dtype, device="cpu")
    return empty.set_(block, tensor.storage_offset(), tensor.shape, tensor.stride())
