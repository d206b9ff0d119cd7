"""What a loop changes from round to round. A trace must know that before it runs the body, so earlier ones find out."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import sympy
import torch

from convkit.formats.torch import compat
from convkit.formats.torch.compat import pytree
from convkit.formats.torch.dynamic.series import Series, Stored, Unconvertible, are_equal, dtype_of_number
from convkit.formats.torch.dynamic.slots import has_slots
from convkit.formats.torch.dynamic.variables import ABSENT, Change, Path, Shot, name_of
from convkit.formats.torch.frames import written_at
from convkit.ir.origin import Origin

Sizes = Mapping[sympy.Symbol, torch.SymInt]
"""The dynamic axes of the inputs, in the trace that is running."""
_MAX_ATTEMPTS = 200


class Again(BaseException):
    """Something was learnt that makes the traces so far useless. No handler in the model's code may catch it."""


@dataclass(frozen=True)
class Form:
    """The type of a tensor, a number or a tree of them, in terms that hold in every trace."""

    structure: Any
    leaves: tuple[tuple[torch.dtype, bool, tuple[Any, ...]], ...]
    """Each one's dtype, whether it is a number, and its sizes; None for a size that the inputs' do not tell."""

    @classmethod
    def of(cls, value: Any, sizes: Sizes) -> Form | None:
        leaves, structure = pytree.tree_flatten(value)
        if not leaves or not all(isinstance(leaf, torch.Tensor) or dtype_of_number(leaf) for leaf in leaves):
            return None
        types = ((dtype_of_number(leaf), leaf) for leaf in leaves)
        return cls(structure, tuple((n, True, ()) if n else (x.dtype, False, _told(x.shape, sizes)) for n, x in types))

    @classmethod
    def of_items(cls, series: Series, sizes: Sizes) -> Form:
        stored = series.stored()
        shapes = ((c, c.data.shape[1:] if c.sizes is None else c.sizes) for c in stored.columns)
        return cls(stored.structure, tuple((c.data.dtype, c.is_number, _told(shape, sizes)) for c, shape in shapes))

    def merged(self, other: Form) -> Form | None:
        """The form that covers both, if they differ in sizes alone."""
        types = [
            (f.structure, [(dtype, number, len(shape)) for dtype, number, shape in f.leaves]) for f in (self, other)
        ]
        if types[0] != types[1]:
            return None
        pairs = zip(self.leaves, other.leaves, strict=True)
        shared = ((*a[:2], tuple(m if m == n else None for m, n in zip(a[2], b[2], strict=True))) for a, b in pairs)
        return Form(self.structure, tuple(shared))

    def types(self, sizes: Sizes) -> list[tuple[torch.dtype, bool, tuple[Any, ...]]]:
        """The leaves, with sizes of the running trace."""

        def size(told: Any) -> Any:
            return told if told is None else int(told) if told.is_number else compat.computed(told, dict(sizes))

        return [(dtype, number, tuple(map(size, shape))) for dtype, number, shape in self.leaves]

    def filler(self, sizes: Sizes) -> Any:
        """A value of this form, for a variable that has none yet."""
        zeros = [
            torch.zeros([0 if size is None else size for size in shape], dtype=dtype)
            for dtype, _, shape in self.types(sizes)
        ]
        leaves = [x.item() if leaf[1] else x for x, leaf in zip(zeros, self.leaves, strict=True)]
        return pytree.tree_unflatten(leaves, self.structure)


def _told(shape: Sequence[Any], sizes: Sizes) -> tuple[Any, ...]:
    found = (
        size if size is None else size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size)
        for size in shape
    )
    return tuple(size if size is not None and size.free_symbols <= sizes.keys() else None for size in found)


@dataclass(frozen=True)
class Growth:
    """How a list grows."""

    form: Form
    steps: int | None
    """By how many items in each round, if that is always the same."""
    front: bool
    by_rows: bool
    """Whether each round adds one item of one shape and reads none, so that the loop can simply stack them."""
    is_sided: bool = field(default=True, compare=False)
    """Whether `front` is known. A first item shows no side."""


@dataclass
class Plan:
    """What one loop carries."""

    peel: bool = True
    """Whether its first round runs apart, before the loop. It does until it is known to be like the others."""
    must_peel: bool = False
    revisions: int = field(default=0, compare=False)
    carried: dict[Path, int] = field(default_factory=dict)
    """Tensors and numbers, each with a bit for every axis whose size varies."""
    lists: dict[Path, Growth] = field(default_factory=dict)
    late: dict[Path, Form] = field(default_factory=dict)
    """Variables that get a value of this form in some round, and have none or another kind before."""
    optional: set[Path] = field(default_factory=set)
    """Those of them that a round may also set to None."""
    rebound: set[Path] = field(default_factory=set)
    written: dict[Path, None] = field(default_factory=dict)
    """The tensors that some path through a round changes in place."""

    def copy(self) -> Plan:
        return Plan(**{name: copy.copy(part) for name, part in vars(self).items()})

    def learn(self, change: Change, sizes: Sizes, *, is_first: bool = False) -> bool:
        """Cover a change; False if it is one of type. The first round, run apart, may be unlike the others."""
        path, old, new = change.path, change.old.value, change.new.value
        if change.in_place and isinstance(old, torch.Tensor):
            self.written[path] = None
        elif change.in_place:
            if not is_first:
                kind = "iterator" if isinstance(old, Iterator) else f"long {type(old).__name__}"
                raise Unconvertible(
                    f"a round changes the {'array' if hasattr(old, 'shape') else kind} `{name_of(path)}`"
                )
            return False
        elif change.rebound:
            self.rebound.add(path)
        elif isinstance(old, torch.Tensor) and isinstance(new, torch.Tensor):
            if (old.dtype, old.ndim) != (new.dtype, new.ndim):
                return False
            pairs = list(enumerate(zip(old.shape, new.shape, strict=True)))
            bits = [1 << axis for axis, (a, b) in pairs if not are_equal(a, b) and not (is_first and _widens(a, b))]
            self.carried[path] = self.carried.get(path, 0) | sum(bits)
            return all(are_equal(a, b) or self.carried[path] >> axis & 1 for axis, (a, b) in pairs)
        elif dtype_of_number(old) and dtype_of_number(old) == dtype_of_number(new):
            if is_first and isinstance(new, bool):  # such as `first = False`
                return path in self.carried
            self.carried.setdefault(path, 0)
        elif isinstance(old, (list, tuple)) and isinstance(new, (list, tuple)):
            return self._learn_growth(change, sizes) and has_slots(change.old.series) == has_slots(change.new.series)
        elif new is None and not is_first:
            self.optional.add(path)
            return self.learn_late(Change(path, change.new, change.old), sizes)
        elif old is ABSENT:
            return path not in self.lists and self.learn_late(change, sizes)
        else:
            return is_first and path in self.late
        return True

    def shared_write(self, held: Shot) -> tuple[str, str] | None:
        """The name of a tensor that is written to, and of another in its memory. What is carried is a copy."""
        if not self.written:
            return None
        tensors = [(path, compat.storage(x)) for path, x in held.tensors()]
        moved = {path for path, _ in tensors if path in self.carried or any(path[: len(p)] == p for p in self.lists)}
        pairs = (
            (name_of(one), name_of(other))
            for one, memory in tensors
            if one in self.written
            for other, same in tensors
            if same == memory and other != one and moved & {one, other}
        )
        return next(pairs, None)

    def learn_late(self, change: Change, sizes: Sizes) -> bool:
        form = Form.of(change.new.value, sizes)
        if form is None or (change.path in self.late and (form := form.merged(self.late[change.path])) is None):
            return False
        self.late[change.path] = form
        leaves = pytree.tree_flatten_with_path(change.new.value)[0]
        for (keys, _), (_, _, shape) in zip(leaves, form.leaves, strict=True):
            path = (*change.path, *compat.plain_keys(change.new.value, keys))
            self.carried[path] = self.carried.get(path, 0) | sum((size is None) << i for i, size in enumerate(shape))
        return True

    def _learn_growth(self, change: Change, sizes: Sizes) -> bool:
        if (found := _added(change.old, change.new)) is None:
            return False
        items, front = found
        forms = [Form.of(item, sizes) for item in items or ()]
        forms += [Form.of_items(change.new.series, sizes)] if items is None else []
        known = self.lists.get(change.path)
        form = known.form if known else forms[0]
        for other in forms:
            form = form and other and form.merged(other)
        if form is None:
            raise Unconvertible(
                f"the items of the list `{name_of(change.path)}` are not tensors or numbers of one type"
            )
        if self.late.pop(change.path, None):  # the first round made it, as in a `defaultdict`
            self.carried = {
                path: bits for path, bits in self.carried.items() if path[: len(change.path)] != change.path
            }
        is_as_long = (
            change.old.series and change.new.series and are_equal(change.old.series.count, change.new.series.count)
        )
        steps = len(items) if items is not None else 0 if is_as_long else None
        steps = None if known and known.steps != steps else steps
        is_sided = bool(change.old.parts or change.old.series)
        turns = known and known.is_sided and is_sided and known.front != front
        is_regular = known is None or (known.by_rows and not turns and form == known.form)
        front = known.front if known and (turns or not is_sided) else front
        self.lists[change.path] = Growth(
            form, steps, front, is_regular and steps == 1, is_sided or bool(known and known.is_sided)
        )
        return True


def _widens(old: Any, new: Any) -> bool:
    """Whether an axis of 1 was broadcast, which happens once. One that grows goes from 1 to 2."""
    return are_equal(old, 1) and not are_equal(new, 2)


def _added(old: Shot, new: Shot) -> tuple[list[Any] | None, bool] | None:
    """The items that a list gained, or None for any number, and whether at its front. None if it changed otherwise."""
    if new.series is not None:
        items, series, front = [], new.series, False
        while series is not old.series and isinstance(series, Stored) and series.last:
            series, item, front = series.last
            items.append(item)
        return (items if series is old.series else None), front
    if old.parts is None or new.parts is None or len(old.parts) > len(new.parts):
        return None
    before, after = ([part.value for part in each.values()] for each in (old.parts, new.parts))
    for front, start in ((False, 0), (True, len(after) - len(before))):
        if all(one is other for one, other in zip(before, after[start:], strict=False)):
            return (after[:start] if front else after[len(before) :]), front
    return None


@dataclass
class ExportPath:
    """What a model is told when it asks `torch.onnx.is_in_onnx_export()`, and whether it has."""

    is_taken: bool = False
    was_asked: bool = False


class Vmaps(IntEnum):
    """Those that become loops."""

    NONE, DYNAMIC, ALL = range(3)


@dataclass
class Lessons:
    """What the traces of one model have found out about its code."""

    rewritten: dict[Any, Any] = field(default_factory=dict)
    """For each code object that needs it, the one in which loops and numbers stay dynamic."""
    tried: set[Any] = field(default_factory=set)
    listing: dict[Any, Any] = field(default_factory=dict)
    """For a generator that loops over what is dynamic, code that makes a list of its items, or None."""
    unread: set[str] = field(default_factory=set)
    """The files whose code could not be rewritten."""
    scripts: dict[Any, Any] = field(default_factory=dict)
    """The TorchScript functions that the model calls, as Python."""
    below_autograd: bool = False
    """Whether the model takes gradients or maps a function over a batch."""
    unrolls_layers: bool = False
    """Whether a gradient may pass through a recurrent layer, which has one only step by step."""
    by_loop: Vmaps = Vmaps.NONE
    export_path: ExportPath = field(default_factory=ExportPath)
    on_data: set[Any] = field(default_factory=set)
    """The loops that end when the data says so."""
    unrolled: set[Any] = field(default_factory=set)
    plans: dict[Any, Plan] = field(default_factory=dict)
    answers: dict[Hashable, Any] = field(default_factory=dict)
    """To the questions about data on the example's path, where they are not the first guess."""
    has_guessed: bool = False
    corrected: set[Hashable] = field(default_factory=set)
    setback: tuple[Exception, Origin | None] | None = None
    """What first made the capture give up on something, with the loop in which it happened."""
    running: Any = None
    """The key of the loop in which the last trace ended, if it did."""
    is_stale: bool = False
    """Whether the running trace is to be made again."""
    is_closed: bool = False
    may_grow: bool = False
    """Whether a trace may ask for a longer example."""
    attempts: int = 0
    scalars: dict[str, torch.dtype] = field(default_factory=dict)
    """The outputs that are a tensor with no axes on some path."""
    numbers: set[str] = field(default_factory=set)
    """Those that some path has given as a Python number."""

    @property
    def is_dynamic(self) -> bool:
        return not self.is_closed and bool(self.rewritten or self.by_loop)

    @property
    def has_loops(self) -> bool:
        return self.is_dynamic and any(key[0] not in self.unrolled for key in self.plans)

    def of_the_code(self) -> Lessons:
        """What holds for any example."""
        kept = {name: copy.copy(getattr(self, name)) for name in ("rewritten", "tried", "listing")}
        return Lessons(**kept, scripts=self.scripts, export_path=self.export_path, may_grow=True)

    def again(self) -> Again:
        """What to raise, to start anew."""
        self.attempts += 1
        self.is_stale = True
        if self.attempts > _MAX_ATTEMPTS:
            self.is_closed, self.rewritten = True, {}
        return Again()

    def retreat(self, error: Exception, loop: Any = None) -> None:
        """After a failure, ask less: of the loop with this key, or else of all code. Returns if nothing is left."""
        if not self.is_dynamic:
            return
        plan = self.plans.get(loop)
        if plan and not plan.peel:
            plan.peel = plan.must_peel = True
            raise self.again()
        self.setback = self.setback or (error, loop and Origin.at(*written_at(*loop[0][:2])))
        if sites := {key[0] for key in ([loop] if plan else self.plans)} - self.unrolled:
            self.unrolled |= sites
        else:
            self.is_closed, self.rewritten = True, {}
        self.answers = {}
        raise self.again()
