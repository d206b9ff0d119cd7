"""Capture one path through a module with `torch.export`, keeping the user's lines and the decisions made."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import sympy
import torch
import torch.fx.traceback as fx_traceback
from torch import nn
from torch.export import Dim, ExportedProgram
from torch.export.graph_signature import InputKind

from convkit.formats.torch import compat
from convkit.formats.torch.axes import Axis, Guard, Place
from convkit.formats.torch.calling import Arguments, flatten_outputs
from convkit.formats.torch.conditions import Point, outgrowing, pinned, simplified
from convkit.formats.torch.decisions import Decision, Steering
from convkit.formats.torch.dynamic.indexing import restore_views
from convkit.formats.torch.dynamic.learning import dynamic_code
from convkit.formats.torch.dynamic.plans import Again, Lessons
from convkit.formats.torch.dynamic.series import as_tensor
from convkit.formats.torch.dynamic.situations import Situation
from convkit.formats.torch.frames import LineRecorder, current_line
from convkit.formats.torch.layouts import flag_node
from convkit.formats.torch.pieces import DynamicLists, with_sequence
from convkit.formats.torch.recurrent import LAYERS
from convkit.formats.torch.scripted import scripted_functions
from convkit.formats.torch.snapshot import sandbox
from convkit.formats.torch.spellings import Spellings
from convkit.formats.torch.turns import tracing
from convkit.ir.origin import Origin
from convkit.system.errors import Cancelled
from convkit.system.objects.changes import Change, changes
from convkit.system.objects.undo import Record
from convkit.system.progress import stage


@dataclass(frozen=True)
class Capture:
    """A program with flat inputs and outputs. After the model's outputs comes a flag for each decision."""

    program: ExportedProgram
    input_names: list[str]
    output_names: list[str]
    axes: Mapping[Place, Axis]
    wrapped: bool = False
    """Whether convkit made the program, round the user's module."""
    decisions: list[Decision] = field(default_factory=list)
    guards: list[Guard] = field(default_factory=list)
    symbols: dict[Place, sympy.Symbol] = field(default_factory=dict)
    """Each dynamic axis as it was before torch learnt that some are equal."""
    fixed_by: dict[Place, Origin] = field(default_factory=dict)
    """For each dynamic axis that became a constant, the line that made it one."""
    any_size: bool = False
    assigned: dict[str, Change] = field(default_factory=dict)
    """The attributes and variables that this path assigns, and the arrays and generators that it changes."""
    left: Hashable = None
    """What it leaves in those, but for the elements of tensors."""
    doubts: list[Guard] = field(default_factory=list)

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

    @cached_property
    def fakes(self) -> dict[str, Any]:
        """The data-free twins of the inputs."""
        return dict(zip(self.input_names, user_tensors(self.program).values(), strict=True))

    @property
    def point(self) -> Point:
        """The example's size of each axis that is still free."""
        sizes = (size.node for fake in self.fakes.values() for size in fake.shape if isinstance(size, torch.SymInt))
        return {size.expr: int(size.hint) for size in sizes if size.expr.is_Symbol and size.hint is not None}


class _ModelFailed(Exception):
    """Carries the model's exception past torch, which would print the graph so far to stderr."""


class TooShort(BaseException):
    """torch is about to take a part of an axis for 1, as it is in the example, such as the number of its chunks."""

    def __init__(self, times: dict[Place, int]) -> None:
        super().__init__()
        self.times = times
        """How often to repeat the example along these axes, so that it is not."""


def user_tensors(program: ExportedProgram) -> dict[str, Any]:
    """The fake tensors that stand for the program's inputs, by torch's names for them."""
    specs = zip(program.graph_signature.input_specs, program.graph.find_nodes(op="placeholder"), strict=True)
    fakes = {spec.arg.name: node.meta.get("val") for spec, node in specs if spec.kind is InputKind.USER_INPUT}
    return {name: fake for name, fake in fakes.items() if isinstance(fake, torch.Tensor)}


def capture(
    module: nn.Module,
    example: Arguments,
    axes: Mapping[Place, Axis],
    steering: Steering,
    any_size: bool,
    lessons: Lessons,
    *,
    may_grow: bool = False,
) -> Capture:
    """Export `module` on `example`. torch's own exception comes through, as do `Again` and `TooShort`.

    Without `any_size`, torch reasons as if no dynamic size were 0 or 1, and only `verify` finds what that breaks.
    """
    tensors = example.tensors()
    output_names: list[str] = []
    guards: list[Guard] = []
    symbols: dict[Place, Any] = {}
    assigned: dict[str, Change] = {}
    left: list[Hashable] = []

    def is_known(condition: Any) -> bool:
        """Whether it is about axes that have one size on this path, as after `if length == 8`."""
        branches = (each.condition for each in steering.decisions if each.branches and each.condition is not None)
        return bool(condition.free_symbols <= set(map(pinned, branches)))

    def note(condition: Any) -> None:
        if is_known(condition):
            return
        guards.append(Guard(condition, Origin.at(*current_line())))
        steering.guards = len(guards)
        if may_grow and condition.is_Equality:
            point = {compat.first_expression(size): size.node.hint for size in symbols.values()}
            if times := outgrowing(condition, point):
                short = {point.get(symbol) for symbol in condition.free_symbols}
                raise TooShort({place: times for place, size in symbols.items() if size.node.hint in short})

    class Flat(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = module

        def forward(self, *flat: torch.Tensor) -> tuple[Any, ...]:
            given = dict(zip(tensors, flat, strict=True))
            sizes: dict[Place, Any] = {(name, index): given[name].shape[index] for name, index in axes}
            symbols.update({place: size for place, size in sizes.items() if isinstance(size, torch.SymInt)})
            _tie_namesakes(symbols, axes)
            for size in list(symbols.values())[:1]:
                compat.watch_guards(size, note)
                compat.without_learning(size, is_known)
            pairs = _could_merge(symbols, axes)
            call, before = example.with_tensors(flat), Record(memory.reach)
            lists = DynamicLists(steering.insist, lambda: steering.listener.number())
            try:
                with (
                    fx_traceback.preserve_node_meta(),
                    lists if axes or lessons.is_dynamic else contextlib.nullcontext(),
                    Spellings(),
                    steering.asking(flat, list(symbols.values())),
                    dynamic_code(steering, lessons),
                    scripted_functions(lessons.scripts),
                    LineRecorder(advance) as recorder,
                    compat.in_this_thread(torch, "manual_seed", recorder.note_seed),
                ):
                    results = flatten_outputs(with_sequence(call.on(self.model)))
                    results = [(name, _as_on_other_paths(name, x, lessons)) for name, x in results]
            except RuntimeError as error:
                raise _ModelFailed from error
            assigned.update(changes(before))
            if any(decision.situation for decision in steering.decisions):
                left.append(Situation(steering.sizes.__contains__).of({k: x.get() for k, x in assigned.items()}))
            for one, other, flag in pairs:
                if one.node.expr == other.node.expr:  # for an op that needs them equal, or that may broadcast one
                    steering.note_check(flag, compat.first_expression(flag), _cause(one, guards, other))
            output_names[:] = [name for name, _ in results]
            outputs = (*(result for _, result in results), *steering.flags)
            # Below autograd, torch would trace the backward pass of an output that has one.
            return tuple(
                x.detach() if lessons.below_autograd and getattr(x, "requires_grad", False) else x for x in outputs
            )

    # AUTO never fails on a constraint; we report the ones that matter, with their lines.
    shapes = tuple({index: Dim.AUTO for owner, index in axes if owner == name} or None for name in tensors)
    inputs = tuple(t.detach().to("cpu", copy=True, memory_format=torch.contiguous_format) for t in tensors.values())
    try:
        with (
            sandbox(module) as memory,
            tracing(),
            compat.any_sizes() if any_size else contextlib.nullcontext(),
            compat.with_real_values(steering.real),
            compat.lean_export(),
            compat.sharing_symbols({(list(tensors).index(owner), i): axis.name for (owner, i), axis in axes.items()}),
            compat.simplifying_sizes(simplified),
            stage("Capturing") as advance,
        ):
            whole = () if lessons.unrolls_layers else LAYERS
            export: Any = (
                partial(compat.export_below_autograd, whole) if lessons.below_autograd else torch.export.export
            )
            program = export(Flat(), inputs, dynamic_shapes=(shapes,) if axes else None, strict=False)
            assigned |= {name: change for name, change in changes(memory).items() if change.written}
    except _ModelFailed as carrier:
        failure = carrier.__cause__
    except Exception as error:
        failure = error
    else:
        failure = None
    if lessons.is_stale and not isinstance(failure, Cancelled):
        raise Again
    if failure:
        raise failure
    restore_views(program.graph_module)
    fixed_by = {place: Origin() for place in axes if place not in symbols}
    fixed_by |= {place: _cause(size, guards) for place, size in symbols.items() if size.node.expr.is_number}
    firsts = {place: compat.first_expression(size) for place, size in symbols.items()}
    learnt = {firsts[place]: size.node.expr for place, size in symbols.items()}
    decisions = [_as_learnt(decision, learnt) for decision in steering.decisions]
    _recompute_merged(program, decisions, {firsts[place]: place for place in reversed(firsts)}, learnt, list(tensors))
    guards, doubts = (
        [replace(guard, condition=guard.condition.xreplace(learnt)) for guard in each]
        for each in (guards, steering.doubts)
    )
    names = list(tensors), output_names
    return Capture(
        program, *names, axes, True, decisions, guards, firsts, fixed_by, any_size, assigned, tuple(left), doubts
    )


def _as_on_other_paths(name: str, result: Any, lessons: Lessons) -> Any:
    """A number becomes a tensor if another path gives one, as with a sum that starts at 0 and may get no term."""
    if isinstance(result, torch.Tensor):
        if not result.ndim and name not in lessons.scalars:
            lessons.scalars[name] = result.dtype
            if name in lessons.numbers:
                raise lessons.again()
    elif (dtype := lessons.scalars.get(name)) is None:
        lessons.numbers.add(name)
    elif torch.can_cast(as_tensor(result).dtype, dtype):
        return as_tensor(result).to(dtype)
    return result


def _tie_namesakes(symbols: Mapping[Place, Any], axes: Mapping[Place, Axis]) -> None:
    """Axes of one name are one axis."""
    named: dict[str, Any] = {}
    for place, size in symbols.items():
        first = named.setdefault(axes[place].name, size)
        if axes[place].name and first is not size and first.node.hint == size.node.hint:
            compat.promise(first == size)


def _could_merge(symbols: Mapping[Place, Any], axes: Mapping[Place, Axis]) -> list[tuple[Any, Any, Any]]:
    """The axes of two names that are equal in the example, with a flag that says whether they are."""
    named = {axes[place].name: size for place, size in symbols.items() if axes[place].name}
    pairs = itertools.combinations(named.values(), 2)
    return [(one, other, one == other) for one, other in pairs if one.node.hint == other.node.hint]


def _cause(size: Any, guards: list[Guard], other: Any = None) -> Origin:
    """The line that made a size a constant, or the same as `other`."""
    own = {compat.first_expression(each) for each in (size, other) if each is not None}
    about = [guard for guard in guards if own & guard.condition.free_symbols]
    equal = [guard for guard in about if guard.condition.is_Equality]
    direct = [g for g in equal if (g.condition.rhs.is_number if other is None else g.condition.rhs.is_Symbol)]
    return direct[0].origin if direct else about[-1].origin if about else Origin()


def _recompute_merged(
    program: ExportedProgram,
    decisions: list[Decision],
    places: Mapping[Any, Place],
    learnt: Mapping[Any, Any],
    inputs: list[str],
) -> None:
    """torch reads two axes that it takes for equal from one input, so a flag that compares them is made anew."""
    graph = program.graph
    placeholders = graph.find_nodes(op="placeholder")
    nodes = dict(zip(inputs, placeholders[len(placeholders) - len(inputs) :], strict=True))
    outputs = list(graph.output_node().args[0])
    for index, decision in enumerate(decisions, len(outputs) - len(decisions)):
        if decision.condition is not None and any(learnt[s] != s for s in decision.condition.free_symbols):
            axes = {symbol: (nodes[name], axis) for symbol, (name, axis) in places.items()}
            condition = decision.condition if decision.expected else ~decision.condition
            outputs[index] = flag_node(condition, axes, placeholders[-1].next, {})
    graph.output_node().args = (tuple(outputs),)


def _as_learnt(decision: Decision, learnt: Mapping[Any, Any]) -> Decision:
    """A decision in the axes that stayed free. If its own side made it certain, there is no other to capture."""
    if decision.condition is None:
        return decision
    condition = decision.condition.xreplace(learnt)
    if condition.free_symbols or all(learnt[symbol].is_number for symbol in decision.condition.free_symbols):
        return replace(decision, condition=condition)
    return replace(decision, branches=False)
