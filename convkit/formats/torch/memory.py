"""Undo what a call of a module writes into tensors, arrays and random generators."""

from __future__ import annotations

import random
from typing import Any

import numpy as np
import torch
from torch import nn

from convkit.formats.torch.compat import OpOverload, TorchDispatchMode, pytree, schema
from convkit.system.objects.reach import Reach, is_generator
from convkit.system.objects.undo import Record

SMALL = 16 << 20
"""A tensor or an array of up to this many bytes is cheap enough to copy for each run."""


class Memory(Record):
    """What a module reaches at one time, with the contents."""

    def __init__(self, reach: Reach) -> None:
        super().__init__(reach)
        found = [each.value for each in reach.contents]
        self.generators = {id(each): _state_of(each) for each in found if is_generator(each)}
        self.arrays = {id(each): each.copy() for each in found if type(each) is np.ndarray and each.nbytes <= SMALL}
        self.layouts = {id(each): each.data for each in found if is_dense(each)}
        self.blocks: dict[torch.UntypedStorage, torch.UntypedStorage | None] = {}
        """A copy of each block of memory. A large one is copied only when an op is about to write to it."""
        few = sum(each.nbytes for each in found if isinstance(each, nn.Parameter) and is_dense(each)) <= SMALL
        for tensor in filter(is_dense, found):
            block = tensor.untyped_storage()
            small = block.nbytes() <= SMALL and (few or not isinstance(tensor, nn.Parameter))
            self.blocks[block] = self.blocks.get(block) or (block.clone() if small else None)

    def is_changed(self, value: Any) -> bool:
        if id(value) in self.generators:
            return bool(_state_of(value) != self.generators[id(value)])
        if id(value) in self.arrays:
            return bool(value.tobytes() != self.arrays[id(value)].tobytes())
        data = self.layouts.get(id(value))
        return data is not None and (_layout(value) != _layout(data) or self._is_written(data.untyped_storage()))

    def _is_written(self, block: torch.UntypedStorage) -> bool:
        kept = self.blocks[block]
        return kept is not None and not torch.equal(_bytes(block), _bytes(kept))

    def restore_contents(self, value: Any) -> None:
        if id(value) in self.generators:
            _set_state(value, self.generators[id(value)])
        elif id(value) in self.arrays:
            np.copyto(value, self.arrays[id(value)])
        else:
            data = self.layouts[id(value)]
            if _layout(value) != _layout(data):
                value.data = data
            if (kept := self.blocks[block := data.untyped_storage()]) is not None:
                _bytes(block)[: kept.nbytes()] = _bytes(kept)


class WriteWatch(TorchDispatchMode):
    """Copies a large block before an op writes to it. A version counter would miss a write through `.data`."""

    supports_higher_order_operators = True

    def __init__(self, memory: Memory) -> None:
        super().__init__()
        self.blocks = memory.blocks

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # else torch.cond, which compiles itself, refuses to run

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if isinstance(func, OpOverload) and schema(func).is_mutable:
            for index, argument in enumerate(schema(func).arguments):
                if argument.alias_info and argument.alias_info.is_write:
                    given = args[index] if index < len(args) else kwargs.get(argument.name)
                    for tensor in filter(is_dense, pytree.tree_leaves(given)):
                        if self.blocks.get(block := tensor.untyped_storage(), block) is None:
                            self.blocks[block] = block.clone()
        return func(*args, **kwargs)


def is_dense(value: Any) -> bool:
    """Whether `value` is a tensor whose elements lie in one block of the CPU's memory."""
    return (
        issubclass(type(value), torch.Tensor)
        and type(value).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        and not nn.parameter.is_lazy(value)
        and value.is_cpu
        and value.layout == torch.strided
        and not (value.is_nested or value.is_quantized)
    )


def _bytes(block: torch.UntypedStorage) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device="cpu").set_(block)


def _layout(tensor: torch.Tensor) -> Any:
    return is_dense(tensor) and (tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride())


def _state_of(generator: Any) -> Any:
    if isinstance(generator, torch.Generator):
        return generator.get_state().tolist()
    if isinstance(generator, random.Random):
        return generator.getstate()
    state = generator.bit_generator.state if isinstance(generator, np.random.Generator) else generator.get_state(False)
    return pytree.tree_map_only(np.ndarray, np.ndarray.tolist, state)


def _set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, torch.Generator):
        generator.set_state(torch.tensor(state, dtype=torch.uint8))
    elif isinstance(generator, random.Random):
        generator.setstate(state)
    elif isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    else:
        generator.set_state(state)
