"""The names that a user gives to a model's first inputs and outputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from convkit.ir.graph import Tensors
from convkit.mapping.source import Source
from convkit.system.errors import ConvkitError


@dataclass(frozen=True)
class Renaming:
    """`inputs` has the new name for each input's own, and `outputs` the name of each output."""

    inputs: dict[str, str]
    outputs: list[str]

    @classmethod
    def of(cls, source: Source, input_names: Sequence[str], output_names: Sequence[str]) -> Renaming:
        before = [value.name for value in source.graph.inputs]
        inputs = _filled(input_names, before, "input")
        outputs = _filled(output_names, source.graph.output_names, "output")
        require_distinct(source.name, [*input_names, *output_names], [*inputs, *outputs])
        return cls(dict(zip(before, inputs, strict=True)), outputs)

    def as_before(self, inputs: Any) -> Any:
        """A dict may go by the new names or by the model's own."""
        own = {new: old for old, new in self.inputs.items()}
        is_new = isinstance(inputs, Mapping) and inputs.keys() <= own.keys()
        return {own[name]: data for name, data in inputs.items()} if is_new else inputs

    def as_now(self, feeds: Tensors) -> Tensors:
        return {self.inputs.get(name, name): data for name, data in feeds.items()}


def as_names(given: Any, option: str) -> list[str]:
    """The user's `input_names` or `output_names`, checked."""
    names = [given] if isinstance(given, str) else [] if given is None else given
    if not isinstance(names, (list, tuple)) or not all(isinstance(name, str) and name for name in names):
        raise ConvkitError(f"{option} is a list of names, not {given!r}.")
    return list(names)


def require_distinct(model: str, given: Sequence[str], names: Sequence[str]) -> None:
    """Raise if one of the `given` names stands twice among `names`."""
    if twice := [name for name in given if names.count(name) > 1]:
        raise ConvkitError(f"Two inputs or outputs of {model} would be called {twice[0]!r}.")


def _filled(wanted: Sequence[str], names: Sequence[str], side: str) -> list[str]:
    if len(wanted) > len(names):
        raise ConvkitError(f"{side}_names has {len(wanted)} names, for {len(names)}: {', '.join(names)}.")
    return [*wanted, *names[len(wanted) :]]
