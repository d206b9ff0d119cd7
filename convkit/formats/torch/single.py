"""A model that is one call of one op, for a rule's examples."""

from __future__ import annotations

import importlib
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from convkit.formats.torch import programs
from convkit.formats.torch.axes import Axis
from convkit.formats.torch.compat import map_slices, pytree, scan
from convkit.formats.torch.module import ModuleSource
from convkit.formats.torch.pieces import Pieces
from convkit.formats.torch.tensors import to_torch, torch_dtype
from convkit.mapping.examples import Example, Sample

_PYTHON = ("operator", "math", "builtins")
# Ops that only a capture calls, or that give results which mean nothing without a gradient.
_PUBLIC_FORMS: dict[str, Callable[..., Any]] = {
    "higher_order.scan": scan,
    "higher_order.map_impl": map_slices,
    "convkit.loop": programs.running_sums,
    **{
        f"convkit.{name}.default": programs.growing_rows
        for name in ("empty_list", "inserted", "replaced", "item_at", "joined")
    },
    "convkit.pieces.default": Pieces,
    "aten.embedding_bag.default": lambda *args: torch.ops.aten.embedding_bag.default(*args)[0],
    "aten.embedding_bag.padding_idx": lambda *args: torch.ops.aten.embedding_bag.padding_idx(*args)[0],
}


def single_op(op: str, example: Example, *, dynamic: bool = False) -> ModuleSource:
    """Each `Sample` becomes an input. So does each number of an op on Python numbers."""
    namespace, _, name = op.partition(".")
    on_numbers = namespace in _PYTHON or op.startswith(("torch.sym_", "torch._sym_"))
    function: Callable[..., Any]
    if op in _PUBLIC_FORMS:
        function = _PUBLIC_FORMS[op]
    elif namespace in (*_PYTHON, "torch", "higher_order"):
        function = operator.attrgetter(name)(importlib.import_module(namespace if namespace in _PYTHON else "torch"))
    else:
        if namespace == "torchvision":
            importlib.import_module(namespace)
        function = operator.attrgetter(op)(torch.ops)
    leaves, structure = pytree.tree_flatten((example.args, example.kwargs))
    random = np.random.default_rng(0)
    inputs = {
        index: to_torch(leaf.draw(random) if isinstance(leaf, Sample) else np.array(leaf))
        for index, leaf in enumerate(leaves)
        if on_numbers or isinstance(leaf, Sample)
    }
    fixed = [torch_dtype(leaf) if isinstance(leaf, np.dtype) else leaf for leaf in leaves]

    class Call(torch.nn.Module):
        def forward(self, *x: torch.Tensor) -> Any:
            given = {index: tensor.item() if on_numbers else tensor for index, tensor in zip(inputs, x, strict=True)}
            args, kwargs = pytree.tree_unflatten([given.get(i, leaf) for i, leaf in enumerate(fixed)], structure)
            return function(*args, **kwargs)

    # Axes of one size count as one axis, so that they stay equal when they grow.
    axes = [{i: Axis(f"size{n}", False) for i, n in enumerate(x.shape) if n > 1} for x in inputs.values()]
    return ModuleSource(Call().eval(), tuple(inputs.values()), dynamic_shapes=axes if dynamic else None, name=op)
