"""Capture a module with `torch.export`, keeping the user's lines and the assumptions made."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.fx.traceback as fx_traceback
from torch import nn
from torch.export import Dim, ExportedProgram
from torch.export.graph_signature import InputKind

from convkit.formats.torch.axes import Axis, Guard, Place
from convkit.formats.torch.calling import Arguments, flatten_outputs
from convkit.formats.torch.compat import first_expression
from convkit.formats.torch.frames import LineRecorder, current_line
from convkit.formats.torch.pieces import DynamicLists, with_sequence
from convkit.formats.torch.snapshot import sandbox
from convkit.formats.torch.turns import tracing
from convkit.ir.origin import Origin
from convkit.system.progress import stage


@dataclass(frozen=True)
class Capture:
    """A program with flat inputs and outputs."""

    program: ExportedProgram
    input_names: list[str]
    output_names: list[str]
    axes: Mapping[Place, Axis]
    wrapped: bool = False
    """Whether convkit made the program, round the user's module."""
    guards: list[Guard] = field(default_factory=list)
    fixed_by: dict[Place, Origin] = field(default_factory=dict)
    """For each dynamic axis that became a constant, the line that made it one."""
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, program: ExportedProgram, output_names: list[str]) -> Capture:
        """A program that the user exported."""
        fakes = user_tensors(program)
        axes: dict[Place, Axis] = {}
        for owner, fake in fakes.items():
            for index, size in enumerate(fake.shape):
                if isinstance(size, torch.SymInt) and (bounds := program.range_constraints.get(size.node.expr)):
                    low = 0 if bounds.lower <= 2 else int(bounds.lower)
                    axes[owner, index] = Axis(low=low, high=float(bounds.upper))
        return cls(program, list(fakes), output_names, axes)


class _ModelFailed(Exception):
    """Carries the model's exception past torch, which would print the graph so far to stderr."""


def user_tensors(program: ExportedProgram) -> dict[str, Any]:
    """The fake tensors that stand for the program's inputs, by torch's names for them."""
    specs = zip(program.graph_signature.input_specs, program.graph.find_nodes(op="placeholder"), strict=True)
    fakes = {spec.arg.name: node.meta.get("val") for spec, node in specs if spec.kind is InputKind.USER_INPUT}
    return {name: fake for name, fake in fakes.items() if isinstance(fake, torch.Tensor)}


def capture(module: nn.Module, example: Arguments, axes: Mapping[Place, Axis]) -> Capture:
    """Export `module` on `example`. torch's own exception comes through."""
    tensors = example.tensors()
    output_names: list[str] = []
    guards: list[Guard] = []
    symbols: dict[Place, Any] = {}

    class Recording(list[Any]):
        def append(self, guard: Any) -> None:
            super().append(guard)
            guards.append(Guard(guard.expr, Origin.at(*current_line())))

    class Flat(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = module

        def forward(self, *flat: torch.Tensor) -> tuple[Any, ...]:
            given = dict(zip(tensors, flat, strict=True))
            sizes: dict[Place, Any] = {(name, index): given[name].shape[index] for name, index in axes}
            symbols.update({place: size for place, size in sizes.items() if isinstance(size, torch.SymInt)})
            for size in list(symbols.values())[:1]:
                size.node.shape_env.guards = Recording(size.node.shape_env.guards)
            call = example.with_tensors(flat)
            with (
                fx_traceback.preserve_node_meta(),
                LineRecorder(advance),
                DynamicLists() if axes else contextlib.nullcontext(),
            ):
                try:
                    results = flatten_outputs(with_sequence(call.on(self.model)))
                except RuntimeError as error:
                    raise _ModelFailed from error
            output_names[:] = [name for name, _ in results]
            return tuple(result for _, result in results)

    # AUTO never fails on a constraint; we report the ones that matter, with their lines.
    shapes = tuple({index: Dim.AUTO for owner, index in axes if owner == name} or None for name in tensors)
    inputs = tuple(t.detach().to("cpu", copy=True, memory_format=torch.contiguous_format) for t in tensors.values())
    try:
        with sandbox(module), tracing(), stage("Capturing") as advance:
            program = torch.export.export(Flat(), inputs, dynamic_shapes=(shapes,) if axes else None, strict=False)
    except _ModelFailed as carrier:
        failure = carrier.__cause__
    else:
        failure = None
    if failure:
        raise failure
    fixed_by = {place: Origin() for place in axes if place not in symbols}
    for place, size in symbols.items():
        if size.node.expr.is_number:
            about = [guard for guard in guards if first_expression(size) in guard.condition.free_symbols]
            pinning = [guard for guard in about if guard.condition.is_Equality and guard.condition.rhs.is_number]
            fixed_by[place] = (pinning or about or [Guard(None, Origin())])[0 if pinning else -1].origin
    return Capture(program, list(tensors), output_names, axes, True, guards, fixed_by)
