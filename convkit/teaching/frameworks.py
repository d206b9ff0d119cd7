"""Run one spelled call in its own framework, with no conversion."""

from __future__ import annotations

import operator
from dataclasses import replace
from typing import Any

import numpy as np

from convkit.ir.graph import Array, leaves
from convkit.mapping.examples import Example, Sample
from convkit.system.errors import ConvkitError
from convkit.system.quiet import without_warnings
from convkit.teaching.spelling import Named


def in_torch(example: Example) -> list[Array]:
    import torch

    from convkit.formats.torch.tensors import to_numpy, to_torch, torch_dtype

    def entered(leaf: Any) -> Any:
        return (
            torch_dtype(leaf)
            if isinstance(leaf, np.dtype)
            else to_torch(leaf)
            if isinstance(leaf, np.ndarray)
            else leaf
        )

    args, kwargs = _arguments(example, entered)
    with torch.no_grad(), without_warnings():
        results = operator.attrgetter(example.op.partition(".")[2])(torch)(*args, **kwargs)
    return [to_numpy(torch.as_tensor(each)) for each in leaves(results)]


def in_paddle(example: Example) -> list[Array]:
    from convkit.formats.paddle.reference import call_paddle

    args, kwargs = _arguments(example, lambda leaf: leaf)
    if example.op.endswith(".embedding") and (np.asarray(args[0] if args else kwargs["x"]) < 0).any():
        raise ConvkitError("Paddle would read outside the table for a negative id, so it is not run.")
    return call_paddle("eager:call", example.op.partition(".")[2], args, kwargs)


def _arguments(example: Example, entered: Any) -> tuple[list[Any], dict[str, Any]]:
    random = np.random.default_rng(0)

    def put(argument: Any) -> Any:
        if isinstance(argument, (list, tuple)):
            return [put(item) for item in argument]
        return entered(argument.draw(random) if isinstance(argument, Sample) else argument)

    return put(example.args), {name: put(argument) for name, argument in example.kwargs.items()}


def with_stored_weights(example: Example) -> Example:
    """A spelled ONNX call with its weights as constants, as they are in a model. MNN has its own ops only for those."""

    def stored(argument: Any) -> Any:
        is_weight = isinstance(argument, Named) and argument.label in ("weight", "bias", "mean", "variance", "slope")
        return argument.draw(np.random.default_rng(0)) if is_weight else argument

    return replace(example, args=tuple(map(stored, example.args)))


def at_opset(example: Example, opset: int | None = None) -> Example | str:
    """An ONNX call as `opset` writes it, or why it cannot. With no opset, the one for which examples are built.

    What is an attribute in one opset is an input in another, so a spelling gives those by name.
    """
    from convkit.formats.onnx import single, spec

    name = example.op.removeprefix(spec.PREFIX)
    versions = spec.versions(name)
    opset = opset or max(single.OPSET, versions[0].since)
    if (schema := spec.schema(name, opset)) is None:
        return f"{name} came with opset {versions[0].since}"
    args, kwargs = list(example.args), {}
    for key, argument in example.kwargs.items():
        if key in schema.inputs:
            args += [None] * (schema.inputs.index(key) + 1 - len(args))
            args[schema.inputs.index(key)] = argument
        elif key in schema.attributes or key == "outputs":
            kwargs[key] = argument
        elif argument != versions[-1].defaults.get(key, 0):
            return f"{name} has no {key} yet"
    while args and args[-1] is None:
        args.pop()
    if len(args) > schema.native.max_input:
        return f"{name} takes fewer inputs"
    for index, formal in enumerate(schema.native.inputs):
        if formal.option == schema.native.FormalParameterOption.Single and (index >= len(args) or args[index] is None):
            return f"{name} needs {formal.name}"
    return Example(tuple(args), kwargs | {"opset": opset}, example.op)
