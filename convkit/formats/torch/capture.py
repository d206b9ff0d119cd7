"""Capture a module with `torch.export`, keeping the user's lines and the assumptions made."""

from __future__ import annotations

import contextlib
import io
import logging
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
import torch.fx.traceback as fx_traceback
from torch import nn
from torch.export import Dim, ExportedProgram

from convkit.formats.torch.axes import Axis, Guard, Place
from convkit.formats.torch.calling import Arguments, flatten_outputs
from convkit.formats.torch.frames import LineRecorder, current_line
from convkit.formats.torch.pieces import DynamicLists, with_sequence
from convkit.formats.torch.recurrent import without_unrolling
from convkit.formats.torch.snapshot import scratch
from convkit.ir.origin import Origin
from convkit.system.collector import collector_paused
from convkit.system.progress import stage


@dataclass(frozen=True)
class Capture:
    """A program with flat inputs and outputs."""

    program: ExportedProgram
    output_names: list[str]
    guards: list[Guard]
    fixed_by: dict[Place, Origin]
    """For each dynamic axis that became a constant, the line that made it one."""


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
            self.model = scratch(module)

        def forward(self, *flat: torch.Tensor) -> tuple[Any, ...]:
            given = dict(zip(tensors, flat, strict=True))
            sizes: dict[Place, Any] = {(name, index): given[name].shape[index] for name, index in axes}
            symbols.update({place: size.node for place, size in sizes.items() if isinstance(size, torch.SymInt)})
            for node in list(symbols.values())[:1]:
                node.shape_env.guards = Recording(node.shape_env.guards)
            call = example.with_tensors(flat)
            with (
                fx_traceback.preserve_node_meta(),
                LineRecorder(advance),
                DynamicLists() if axes else contextlib.nullcontext(),
            ):
                results = flatten_outputs(with_sequence(self.model(*call.args, **call.kwargs)))
            output_names[:] = [name for name, _ in results]
            return tuple(result for _, result in results)

    # AUTO never fails on a constraint; we report the ones that matter, with their lines.
    shapes = tuple({index: Dim.AUTO for owner, index in axes if owner == name} or None for name in tensors)
    inputs = tuple(t.detach().to("cpu", copy=True, memory_format=torch.contiguous_format) for t in tensors.values())
    with stage("Capturing") as advance, torch.no_grad(), quiet(), collector_paused(), without_unrolling():
        program = torch.export.export(Flat(), inputs, dynamic_shapes=(shapes,) if axes else None, strict=False)
    fixed_by = {place: Origin() for place in axes if place not in symbols}
    for place, node in symbols.items():
        if node.expr.is_number:
            about = [guard for guard in guards if node._expr in guard.condition.free_symbols]
            pinning = [guard for guard in about if guard.condition.is_Equality and guard.condition.rhs.is_number]
            fixed_by[place] = (pinning or about or [Guard(None, Origin())])[0 if pinning else -1].origin
    return Capture(program, output_names, guards, fixed_by)


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Silence the logs, warnings and graph dumps that torch prints on its way to an exception."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)
