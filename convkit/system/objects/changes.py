"""What a call of a model changed, by the names that its code uses, and the line that changed it."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from convkit.system.objects.stores import ABSENT, Attributes, Elements, Items, Members, Store, entry
from convkit.system.objects.undo import Record

_OF_A_LAYER = ("_buffers", "_parameters", "_modules", "_sub_layers")


@dataclass
class Change:
    """An attribute or a variable that was assigned, or inside which something was."""

    record: Record
    store: Store | None
    key: Any
    assigned: list[tuple[Store, Any]] = field(default_factory=list)
    written: list[Any] = field(default_factory=list)
    """Tensors, arrays and random generators that changed in place."""

    def get(self) -> Any:
        """What the model's code reads there now."""
        value = entry(self.store, self.key) if self.store else ABSENT
        if value is ABSENT and isinstance(self.store, Attributes):
            return getattr(type(self.store.owner), self.key, None)
        return None if value is ABSENT else value

    @contextmanager
    def holding(self, value: Any) -> Iterator[None]:
        """The model's code reads `value` there. The record would not undo that for a global that it never assigns."""
        if self.store is None:
            yield
            return
        before = entry(self.store, self.key)
        self.store.put(self.key, value)
        try:
            yield
        finally:
            self.store.put(self.key, before)

    def undo(self) -> None:
        for store, key in self.assigned:
            self.record.restore_keys(store, [key])
        for value in self.written:
            self.record.restore_contents(value)

    def line(self, call: Callable[[], Any], is_theirs: Callable[[str], bool]) -> tuple[str, int]:
        """The file and line that make this change when `call` runs again, among the files that are the user's."""
        self.record.restore()
        last, found, top = ("", 0), False, sys._getframe()

        def watch(frame: FrameType, event: str, _: Any) -> Any:
            nonlocal last, found
            if found or not is_theirs(frame.f_code.co_filename):
                return None
            found = self._is_made()
            at = frame.f_back if event == "return" else frame
            while at and at is not top and not is_theirs(at.f_code.co_filename):
                at = at.f_back
            if at and at is not top and not found:
                last = at.f_code.co_filename, at.f_lineno
            return watch

        before = sys.gettrace()
        sys.settrace(watch)
        try:
            call()
        finally:
            sys.settrace(before)
        return last if found else ("", 0)

    def _is_made(self) -> bool:
        assigned = (key in self.record.changed_keys(store) for store, key in self.assigned)
        return any(assigned) or any(map(self.record.is_changed, self.written))


def changes(record: Record) -> dict[str, Change]:
    """All that differs from the record now."""
    found: dict[str, Change] = {}

    def holder(store: Store | None, key: Any) -> Change:
        while isinstance(store, (Items, Elements, Members)) and store.parent and store.key not in _OF_A_LAYER:
            store, key = store.parent, store.key
        return found.setdefault(store.name(key) if store else str(key), Change(record, store, key))

    for store in record.entries:
        for key in record.changed_keys(store):
            holder(store, key).assigned.append((store, key))
    for each in record.reach.contents:
        if record.is_changed(each.value):
            holder(each.store, each.key).written.append(each.value)
    return found
