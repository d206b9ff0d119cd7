"""How a module is called: nested and keyword inputs and outputs, as flat lists with names."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from convkit.formats.torch.compat import pytree
from convkit.formats.torch.tensors import to_torch
from convkit.ir.graph import Names
from convkit.system.errors import ConvkitError

_NUMBERS = (bool, int, float, torch.SymInt, torch.SymBool, torch.SymFloat)
_CACHE_PARTS = ("key", "value", "", "cross_key", "cross_value")
_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


@dataclass(frozen=True)
class Arguments:
    """One call's arguments. The tensors are the model's inputs; the other leaves are fixed."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    arg_names: tuple[str, ...]
    caller: Callable[[Any, Arguments], Any] | None = None
    """Makes the call, if there is more to it than passing the arguments."""

    @classmethod
    def parse(cls, signature: inspect.Signature, inputs: Any) -> Arguments:
        """From a tensor, a tuple of positional arguments, or a dict of keyword arguments.

        A tuple may end in a dict of keyword arguments.
        """
        inputs = pytree.tree_map_only(np.ndarray, to_torch, dict(inputs) if isinstance(inputs, Mapping) else inputs)
        if not any(isinstance(leaf, torch.Tensor) for _, leaf in _walk(inputs, ())):
            inputs = _lists_as_tensors(inputs)
        readings = list(_readings(signature, inputs))
        problem = None
        for args, kwargs in readings:
            try:
                signature.bind(*args, **kwargs)
            except TypeError as error:
                problem = problem or error
                continue
            names = [p.name for p in signature.parameters.values() if p.kind in _POSITIONAL]
            rest = next((p.name for p in signature.parameters.values() if p.kind is p.VAR_POSITIONAL), "input")
            names += [f"{rest}_{index}" for index in range(len(args) - len(names))]
            return cls(args, kwargs, tuple(names[: len(args)]))
        raise ConvkitError(f"The inputs do not fit forward({', '.join(signature.parameters)}): {problem}.")

    def leaves(self) -> list[tuple[tuple[Any, ...], Any]]:
        """Each leaf with its path, which starts with the name of its argument."""
        return list(_walk(dict(zip(self.arg_names, self.args, strict=True)) | self.kwargs, ()))

    def tensors(self) -> dict[str, torch.Tensor]:
        """The tensors by input name, such as `x` or `batch_ids`."""
        names = Names()
        return {names.fresh(_join(path)): leaf for path, leaf in self.leaves() if isinstance(leaf, torch.Tensor)}

    def with_tensors(self, tensors: Sequence[torch.Tensor]) -> Arguments:
        """The same call with other tensors."""
        args, kwargs = _rebuild((self.args, self.kwargs), iter(tensors))
        return dataclasses.replace(self, args=args, kwargs=kwargs)

    def on(self, module: Any) -> Any:
        """What `module` returns for this call."""
        return self.caller(module, self) if self.caller else module(*self.args, **self.kwargs)


def flatten_outputs(result: Any) -> list[tuple[str, Any]]:
    """The tensors and numbers in a result, named by their keys or positions. None is left out."""
    found = []
    for path, leaf in _walk(result, ()):
        if isinstance(leaf, (torch.Tensor, *_NUMBERS)):
            found.append((_join(path if path and isinstance(path[0], str) else ("output", *path)), leaf))
        elif _is_cache(leaf):
            layers = [dict(zip(_CACHE_PARTS, layer, strict=False)) for layer in leaf]
            tensors = [{part: data for part, data in layer.items() if part} for layer in layers]
            found += flatten_outputs({_join(path) if path and isinstance(path[0], str) else "cache": tensors})
        elif leaf is not None and not isinstance(leaf, str):
            where = f" as {_join(path)}" if path else ""
            raise ConvkitError(f"The model returns a {type(leaf).__name__}{where}. Return tensors, in any nesting.")
    return found


def by_name(result: Any) -> dict[str, Any]:
    """A result as a dict that flattens to the same names."""
    children = _children(result)
    return children if children and all(isinstance(key, str) for key in children) else {"output": result}


def _is_cache(leaf: Any) -> bool:
    """Whether `leaf` is one of transformers' KV caches, which iterate over their layers."""
    kinds = ("DynamicCache", "EncoderDecoderCache")
    return any(base.__name__ in kinds and base.__module__.startswith("transformers") for base in type(leaf).__mro__)


def _readings(signature: inspect.Signature, inputs: Any) -> Iterator[tuple[tuple[Any, ...], dict[str, Any]]]:
    """The calls that `inputs` may mean, the likeliest first."""
    if isinstance(inputs, dict):
        if all(isinstance(key, str) for key in inputs):
            yield (), inputs
        if len(inputs) > 1 and not inputs.keys() & signature.parameters.keys():
            yield (inputs,), {}
    elif type(inputs) in (tuple, list):
        *before, last = inputs or [None]
        if before and isinstance(last, dict) and last.keys() <= signature.parameters.keys():
            yield tuple(before), last
            if len(before) == 1 and type(before[0]) is tuple:
                yield before[0], last
        yield tuple(inputs), {}
        if isinstance(inputs, list):
            yield (inputs,), {}
    else:
        yield (inputs,), {}


def _lists_as_tensors(inputs: Any) -> Any:
    if isinstance(inputs, dict):
        return {key: _lists_as_tensors(item) for key, item in inputs.items()}
    if isinstance(inputs, tuple):
        return tuple(_lists_as_tensors(item) for item in inputs)
    try:
        return torch.tensor(inputs) if isinstance(inputs, list) else inputs
    except (TypeError, ValueError, RuntimeError) as error:
        raise ConvkitError(f"The inputs must be tensors, arrays or even lists of numbers: {error}") from error


def _children(tree: Any) -> dict[Any, Any] | None:
    if isinstance(tree, Mapping):
        return dict(tree)
    if isinstance(tree, (list, tuple)):
        fields = getattr(tree, "_fields", None) or getattr(tree, "__match_args__", None)
        return dict(zip(fields or range(len(tree)), tree, strict=True))
    if dataclasses.is_dataclass(tree) and not isinstance(tree, type):
        return {field.name: getattr(tree, field.name) for field in dataclasses.fields(tree)}
    return None


def _walk(tree: Any, path: tuple[Any, ...]) -> Iterator[tuple[tuple[Any, ...], Any]]:
    children = _children(tree)
    if children is None:
        yield path, tree
    for key, child in (children or {}).items():
        yield from _walk(child, (*path, key))


def _rebuild(tree: Any, tensors: Iterator[torch.Tensor]) -> Any:
    children = _children(tree)
    if children is None:
        return next(tensors) if isinstance(tree, torch.Tensor) else tree
    rebuilt = {key: _rebuild(child, tensors) for key, child in children.items()}
    if isinstance(tree, Mapping) and not dataclasses.is_dataclass(tree):
        return rebuilt if isinstance(tree, dict) else type(tree)(rebuilt)  # type: ignore[call-arg]
    if hasattr(tree, "_fields") or dataclasses.is_dataclass(tree):
        return type(tree)(**rebuilt)
    return type(tree)(rebuilt.values())


def _join(path: tuple[Any, ...]) -> str:
    return "_".join(map(str, path))
