"""A Python loop while a model is traced. If its rounds are not fixed, its body runs once, between two markers."""

from __future__ import annotations

import functools
import itertools
import operator
import sys
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import sympy
import torch
from torch import Tensor

from convkit.formats.torch import boxes, compat
from convkit.formats.torch.compat import promise, pytree
from convkit.formats.torch.decisions import Steering
from convkit.formats.torch.dynamic import markers
from convkit.formats.torch.dynamic.bytecode import live_names, live_variables
from convkit.formats.torch.dynamic.items import Items, series_of
from convkit.formats.torch.dynamic.plans import Form, Lessons, Plan
from convkit.formats.torch.dynamic.rounds import is_never_negative
from convkit.formats.torch.dynamic.series import (
    SYMBOLIC,
    Column,
    Computed,
    Series,
    Stored,
    Unconvertible,
    as_tensor,
    at_least_zero,
)
from convkit.formats.torch.dynamic.variables import ABSENT, OURS, Change, Path, Shot, changes, name_of, put, shot
from convkit.formats.torch.frames import current_line, is_users, running_frames
from convkit.ir.graph import describe

Site = tuple[str, int, int]
"""A loop's file, line and column."""
_MAX_REVISIONS = 12
_FEW_ROUNDS = 4  # a loop of so many with a `break` is clearer as branches


class Loops:
    """The loops of one trace."""

    def __init__(self, steering: Steering, lessons: Lessons) -> None:
        self.steering, self.lessons = steering, lessons
        self.path: list[Hashable] = []
        """The loops that are running, of those whose rounds are not fixed."""
        self.ranges: dict[Any, Any] = {}
        """For the symbol of each one's round, how many rounds there are."""
        self.plain: list[Loop] = []
        """The loops that run as in Python, for as long as nothing shows that the data can end them."""
        self._visits: Counter[Hashable] = Counter()

    def key(self, site: Site) -> Hashable:
        """The same for a loop in every trace."""
        place = site, tuple(self.path)
        self._visits[place] += 1
        return (*place, self._visits[place])

    def collect(self, series: Series, function: Callable[[Any], Sequence[Any]], column: int = -1) -> Series:
        """All that `function` gives for each item."""
        results = self.reduce(series, lambda so_far, item: operator.iadd(so_far, function(item)), [], column)
        if isinstance(results, Items):
            return results.series
        return Computed(len(results), results.__getitem__, lambda: _stored(results, self.steering))

    def has_items(self, series: Series) -> bool:
        return self.steering.expect(series.count > 0, "gets a list that is not empty")

    def doubt(self, flag: Any) -> None:
        if flag is not False:
            self.steering.doubt(sympy.true if flag is True else flag.node.expr)

    def is_never_negative(self, gap: Any) -> bool:
        return is_never_negative(gap, self.ranges)

    def require(self, gaps: Sequence[Any], words: str) -> None:
        if unsure := [gap >= 0 for gap in gaps if not self.is_never_negative(gap)]:
            self.steering.insist(functools.reduce(operator.and_, unsure), words)

    def reduce(self, series: Series, step: Callable[[Any, Any], Any], start: Any, column: int = -2) -> Any:
        """`start`, after `step` with each item."""
        variables = {"result": start}
        loop = Loop(self, (*current_line(), column), Items(series))
        while loop.step(variables):
            variables = loop.updates | {"result": step((variables | loop.updates)["result"], loop.item)}
        return (variables | loop.updates)["result"]


def _stored(items: Sequence[Any], steering: Steering) -> Stored:
    form = Form.of(items[0], steering.sizes) if items else None
    if form is None:
        raise Unconvertible("a list of dynamic length holds no tensors")
    return _as_sequences(items, form, steering)


def _as_sequences(items: Sequence[Any], form: Form, steering: Steering) -> Stored:
    series = Stored.empty(form.structure, form.types(steering.sizes))
    if isinstance(items, Items):
        own = items.held.stored()
        pairs = zip(own.read(), series.columns, strict=True)
        return Stored(own.count, own.structure, tuple(replace(a.as_sequence(), sizes=b.sizes) for a, b in pairs))
    for item in items:
        series = series.inserted(item)
    return series


class Loop:
    """What a rewritten function asks before each round. It then assigns `updates` to its variables."""

    def __init__(self, loops: Loops | None, site: Site, over: Any = ABSENT, last_line: int = 0, breaks: bool = False):
        """`over` is what a `for` runs over. `last_line` is the last that may end it."""
        self.loops, self.site, self.last_line = loops, site, last_line
        self.item: Any = None
        self.updates: dict[str, Any] = {}
        self.stopped = False
        self._is_while, self._breaks = over is ABSENT, breaks
        self._watches = over.watches if isinstance(over, Items) else ()
        self._next: Callable[[dict[str, Any], Any], bool] | None = None
        self._series, self._may_roll = None, False
        if loops and site not in loops.lessons.unrolled:
            self._series, self._may_roll = series_of(over), self._is_while
            if breaks and (isinstance(over, itertools.count) or (isinstance(over, range) and len(over) > _FEW_ROUNDS)):
                self._may_roll = True
                self._series = _counting(over) if site in loops.lessons.on_data else None
            if self._series or (self._is_while and site in loops.lessons.on_data):
                self._next = self._start
            loops.plain += [self] if self._may_roll and not self._next else []
        self._items: Iterator[Any] = iter(() if self._next else itertools.repeat(None) if self._is_while else over)
        self._unbound: frozenset[str] | None = None

    def advance(self, test: Any = True) -> bool:
        """Whether to run the body. `test` is that of a `while`."""
        if self._next is None:
            return self.step({}, test)
        frame = sys._getframe(1)
        variables = {name: value for name, value in live_variables(frame).items() if not name.startswith(OURS)}
        if self._unbound is None:  # a variable that an inner function reads, but that the body assigns first
            self._unbound = frozenset(frame.f_code.co_cellvars) - variables.keys() - live_names(frame)
        return self.step({name: value for name, value in variables.items() if name not in self._unbound}, test)

    def step(self, variables: dict[str, Any], test: Any = True) -> bool:
        self.updates = {}
        if self._next is None:
            if self._may_roll and not isinstance(_flag(test), bool):
                self._roll()
            self.item = next(self._items, ABSENT) if not self.stopped and test else ABSENT
            if self.item is ABSENT and self.loops and self in self.loops.plain:
                self.loops.plain.remove(self)
            return self.item is not ABSENT
        return self._next(variables, False if self.stopped else _flag(test))

    def hear_question(self, about_data: bool) -> None:
        """One that the loop's own lines ask may end it."""
        places = ((frame.f_code.co_filename, frame.f_lineno) for frame in running_frames())
        file, line = next((place for place in places if is_users(place[0])), ("", 0))
        if (about_data or self._is_while) and file == self.site[0] and self.site[1] <= line <= self.last_line:
            self._roll()
        lines = (frame.f_lineno for frame in running_frames() if frame.f_code.co_filename == self.site[0])
        if self._is_while and self.site[1] in lines:  # in a function that its test calls
            self._roll()

    def _roll(self) -> None:
        """Trace anew, with this as a loop whose rounds are not fixed."""
        assert self.loops
        self.loops.lessons.on_data.add(self.site)
        raise self.loops.lessons.again()

    def _start(self, variables: dict[str, Any], going: Any) -> bool:
        assert self.loops
        self._run = run = _Rolled(self.loops, self.site, self._series, not (self._is_while or self._breaks))
        if not run.plan.peel:
            return self._begin(variables, going)
        count = self._series.count if self._series else None
        if not self.loops.steering.expect(going if count is None else count > 0, "runs at least one round"):
            return False
        run.before = shot(variables)
        self.loops.path.append((run.key, "first"))
        self.item, self._next = self._series and self._series.nth(0), self._after_first
        return True

    def _after_first(self, variables: dict[str, Any], going: Any) -> bool:
        assert self.loops
        self.loops.path.pop()
        self._run.learn_from_first(shot(variables))
        return self._begin(variables, going)

    def _begin(self, variables: dict[str, Any], going: Any) -> bool:
        if going is False:
            return False
        self.updates, index = self._run.begin(variables, going)
        self.item, self._next = self._series and self._series.nth(index), self._end
        return True

    def _end(self, variables: dict[str, Any], going: Any) -> bool:
        if any(has_changed() for has_changed in self._watches):
            raise Unconvertible("a round changes something that the generator of its items may read")
        self.updates = self._run.end(variables, going)
        return False


def _counting(over: Any) -> Series:
    start = over.start if isinstance(over, range) else next(over)
    step = over.step if isinstance(over, range) else next(over) - start
    return Computed(len(over) if isinstance(over, range) else None, lambda index: start + index * step)


def _flag(test: Any) -> Any:
    """A loop's condition as a bool, or as a 0-d tensor if it is not known."""
    if isinstance(test, SYMBOLIC):
        truth = test if isinstance(test, torch.SymBool) else test != 0
        return as_tensor(truth) if (known := compat.known_truth(truth)) is None else known
    if isinstance(test, Tensor) and compat.lacks_data(test):
        return test.reshape(()).bool()
    return _flag(test.series.count > 0) if isinstance(test, Items) else bool(test)


class _Rolled:
    """The one round that stands for all."""

    def __init__(self, loops: Loops, site: Site, series: Series | None, runs_out: bool) -> None:
        """With `runs_out`, nothing ends the loop before `series` does."""
        self.loops, self.steering, self.sizes = loops, loops.steering, loops.steering.sizes
        self.key = loops.key(site)
        self.plan = loops.lessons.plans.setdefault(self.key, Plan())
        self.first = int(self.plan.peel)
        self.limit = None if series is None or series.count is None else series.count - self.first
        self.runs_out = runs_out
        self.before = Shot({}, {})
        self.in_first: list[Change] = []

    def learn_from_first(self, after: Shot) -> None:
        self.in_first = list(changes(self.before, after))
        for change in self.in_first:
            self.plan.learn(change, self.sizes, is_first=True)

    def begin(self, variables: dict[str, Any], going: Any) -> tuple[dict[str, Any], Any]:
        """The variables at the start of a round, and its number."""
        plan, variables, held = self.plan, dict(variables), shot(variables)
        self.used = plan.copy()
        _forget_constants(held)
        self.others: dict[Path, Any] = {}
        """What each late variable holds until it is assigned."""
        assigned = set()
        for path, form in plan.late.items():
            own = Form.of(value := held.at(path).value, self.sizes)
            if held.at(path[:-1]).parts is not None and (own is None or own.merged(form) is None):
                put(variables, path, form.filler(self.sizes), plan.rebound)
                self.others |= {} if value is ABSENT else {path: value}
            elif path in plan.optional:
                self.others[path] = None
                assigned.add(path)
        held = shot(variables)
        self.carried = [path for path in plan.carried if _is_plain(held.at(path).value)]
        self.lists = {
            path: held.at(path).value for path in plan.lists if isinstance(held.at(path).value, (list, tuple))
        }
        self.starts = {
            path: _as_sequences(old, plan.lists[path].form, self.steering)
            for path, old in self.lists.items()
            if not plan.lists[path].by_rows
        }
        self.lengths = {
            path: old.series.count if isinstance(old, Items) else len(old) for path, old in self.lists.items()
        }
        self.numbers = {path for path in self.carried if not isinstance(held.at(path).value, Tensor)}
        start = self._flat(held, self.starts, [path in assigned for path in self.others])
        self.varying = [plan.carried[path] for path in self.carried] + [0] * (len(start) - len(self.carried))
        self.decision = self.steering.enter(self.key)
        self.loops.path.append(self.key)
        written = (held.at(path).value for path in plan.written if path not in self.carried)
        written_to = [each for each in written if isinstance(each, Tensor)]
        self.token, *carried = markers.BEGIN(as_tensor(going), self.limit, start, self.varying, written_to)
        self.shared = plan.shared_write(held)
        pairs = zip(carried, self.varying, strict=True)
        self.varied = {n.node.expr for x, bits in pairs for axis, n in enumerate(x.shape) if bits >> axis & 1}
        self.index: Any = self.token.item()
        self.known = compat.known_ranges(self.index)
        promise(self.index >= 0)
        if self.limit is not None:
            self.loops.ranges[self.index.node.expr] = self.limit
        self.fillers = self._assign(variables, carried, self.index, {})
        self.before = shot(variables)
        return variables, self.index + self.first

    def _flat(self, held: Shot, series: dict[Path, Stored], assigned: Sequence[bool]) -> list[Tensor]:
        """All that is carried, as the markers take it."""
        lists = [x for each in series.values() for x in (each.count, *(column.data for column in each.columns))]
        return [as_tensor(each) for each in (*(held.at(path).value for path in self.carried), *lists, *assigned)]

    def _assign(
        self, variables: dict[str, Any], flat: list[Tensor], rounds: Any, rows: dict[Path, Stored]
    ) -> dict[Path, Any]:
        """The other way round, after so many `rounds`. Gives the carried values that the variables do not hold yet."""
        given, rebound = iter(flat), self.plan.rebound
        for path in self.carried:
            put(variables, path, next(given).item() if path in self.numbers else next(given), rebound)
        made: dict[int, Items] = {}
        for path, old in self.lists.items():
            growth, kind = self.plan.lists[path], old.kind if isinstance(old, Items) else type(old)
            counted = None if growth.steps is None or rounds is None else self.lengths[path] + growth.steps * rounds
            if path in self.starts:
                count = next(given).item()
                promise(count >= (self.lengths[path] if growth.steps and isinstance(self.lengths[path], int) else 0))
                columns = tuple(replace(column, data=next(given)) for column in self.starts[path].columns)
                items = Items(Stored(count if counted is None else counted, growth.form.structure, columns), kind)
            elif path in rows:
                items = Items(rows[path], kind)
                items = (
                    items[::-1] + old
                    if growth.front
                    else old + items
                    if isinstance(old, Items)
                    else items.__radd__(old)
                )
            else:
                items = Items(
                    replace(Stored.empty(growth.form.structure, growth.form.types(self.sizes)), count=counted), kind
                )
            put(variables, path, made.setdefault(id(old), items), rebound)
        fillers = {}
        for path, other in self.others.items():
            if not self.steering.expect(next(given), f"assigns `{name_of(path)}`"):
                fillers[path] = shot(variables).at(path).value
                put(variables, path, other, rebound)
        return fillers

    def end(self, variables: dict[str, Any], going: Any) -> dict[str, Any]:
        """The variables after the last round."""
        variables, after = dict(variables), shot(variables)
        assigned = [after.at(path).value is not other for path, other in self.others.items()]
        self._learn(after)
        is_branching = any(x.branches and not x.other_raises for x in self.steering.decisions[self.decision :])
        # With one path through a round, real runs show whether the sharing matters.
        if is_branching and (names := self.shared or self.plan.shared_write(after)):
            raise Unconvertible(f"a round changes `{names[0]}` in place, while `{names[1]}` may be the same tensor")
        for path, is_assigned in zip(self.others, assigned, strict=True):
            if not is_assigned:
                put(variables, path, self.plan.late[path].filler(self.sizes), self.plan.rebound)
        after = shot(variables)
        series = {path: after.at(path).series.stored() for path in self.lists}
        grown = {
            path: replace(series[path], columns=tuple(c.as_sequence() for c in series[path].columns))
            for path in self.starts
        }
        stacked = {path: pytree.tree_leaves(each.last[1]) for path, each in series.items() if path not in self.starts}
        rows = [as_tensor(leaf) for leaves in stacked.values() for leaf in leaves]
        rounds = (self.limit if self.first else at_least_zero(self.limit)) if self.runs_out else None
        sizes = [-1 if rounds is None else rounds, *(size for row in rows for size in row.shape)]
        carried = self._flat(after, grown, assigned)
        token, *results = markers.END(self.token, as_tensor(going), rows, carried, self.varying, sizes)
        self.steering.leave(self.decision, token)
        self.loops.path.pop()
        compat.restore_ranges(self.index, self.known)
        given, lists = iter(results), {}
        for path, leaves in stacked.items():
            columns = tuple(Column(next(given), not isinstance(leaf, Tensor)) for leaf in leaves)
            lists[path] = Stored(columns[0].data.shape[0], series[path].structure, columns)
        self._assign(variables, list(given), rounds, lists)
        for path, old in self.lists.items():
            if type(old) is list and after.at(path).value is self.before.at(path).value:
                old[:] = [Outgrown(name_of(path))]
        return variables

    def _learn(self, after: Shot) -> None:
        """Raises unless the round did what the plan says."""
        plan, found = self.plan, list(changes(self.before, after))
        for change in found:
            if change.new.value is self.others.get(change.path, ABSENT) is not ABSENT:
                continue
            if change.path in self.fillers and not change.in_place:
                change = replace(change, old=shot(self.fillers[change.path]))
                found += changes(change.old, change.new, change.path) if change.old.parts is not None else []
                if change.old.parts is not None:
                    continue
            if not plan.learn(change, self.sizes):
                if not plan.peel or change.path in self.others or not plan.learn_late(change, self.sizes):
                    if isinstance(change.new.value, deque):
                        raise Unconvertible(f"the deque `{name_of(change.path)}` grows from round to round")
                    was, now = (_in_words(side.value) for side in (change.old, change.new))
                    raise Unconvertible(f"`{name_of(change.path)}` is {was} in one round and {now} in the next")
        for path in self.lists:
            growth, old, new = plan.lists[path], self.before.at(path).series, after.at(path).series
            if new is old:
                plan.lists[path] = replace(growth, steps=0 if growth.steps == 0 else None, by_rows=False)
            elif growth.by_rows and (old.reads or self._vary(pytree.tree_leaves(new.last[1]))):
                plan.lists[path] = replace(growth, by_rows=False)
        if plan != self.used:
            plan.revisions += 1
            if plan.revisions > _MAX_REVISIONS:
                raise Unconvertible("what the loop changes is different each time that it is traced")
            raise self.loops.lessons.again()
        trial = plan.copy()
        if plan.peel and not plan.must_peel and all(trial.learn(x, self.sizes, is_first=True) for x in self.in_first):
            plan.peel, self.loops.lessons.is_stale = False, True

    def _vary(self, leaves: Sequence[Any]) -> bool:
        """Whether a size is one that the round itself has found."""
        sizes = (size for leaf in leaves for size in getattr(leaf, "shape", ()) if isinstance(size, torch.SymInt))
        symbols = {symbol for size in sizes for symbol in size.node.expr.free_symbols} - self.sizes.keys()
        return any(compat.age(symbol) >= self.known.age for symbol in symbols) or not self.varied.isdisjoint(symbols)


class Outgrown:
    """What is left in a list that has grown in a loop, for code that holds it by a name that the loop did not see."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, _: str) -> Any:
        raise Unconvertible(f"the list `{self._name}` grows in a loop, and is read here under another name")


def _is_plain(value: Any) -> bool:
    return isinstance(value, (Tensor, bool, int, float, *SYMBOLIC))


def _forget_constants(held: Shot) -> None:
    """torch computes with the elements of `torch.tensor(0)` as it traces, which hold for the first round alone."""
    if isinstance(x := held.value, Tensor) and compat.is_fake(x) and not compat.lacks_data(x):
        x.copy_(torch.where(as_tensor(True), x, x))
    if isinstance(x, Tensor):
        boxes.forget(x)
    for part in (held.parts or {}).values():
        _forget_constants(part)


def _in_words(value: Any) -> str:
    if isinstance(value, Tensor):
        return f"a {str(value.dtype).removeprefix('torch.')} tensor of rank {value.ndim}"
    if isinstance(value, (list, tuple, dict, set, deque)) and not isinstance(value, Items):
        return f"a {type(value).__name__} of {len(value)}"
    return "a number" if isinstance(value, SYMBOLIC) else describe(value)[:40]
