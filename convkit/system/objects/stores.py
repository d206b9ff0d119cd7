"""The places in which Python code keeps things, each read and written as a dict of entries."""

from __future__ import annotations

import types
import weakref
from abc import ABC, abstractmethod
from collections import OrderedDict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

Entries = dict[Any, Any]
ABSENT: Any = object()
"""The value of an entry that is not there."""


@dataclass(eq=False, slots=True)
class Store(ABC):
    """A mutable object, and the entry of another store by which it was first reached."""

    owner: Any
    parent: Store | None = None
    key: Any = None
    shared: bool = False
    """Whether it is reached through a class or a global, so that no copy of the module has one of its own."""
    library: bool = False
    """Whether that class or global is an installed package's."""

    @abstractmethod
    def read(self) -> Entries:
        """What it holds now. The owner's own methods, which may be overridden, are not called."""

    @abstractmethod
    def write(self, entries: Entries) -> None:
        """Make it hold `entries`."""

    def put(self, key: Any, value: Any) -> None:
        """Set one entry, or remove it for `ABSENT`."""
        self.write({k: item for k, item in (self.read() | {key: value}).items() if item is not ABSENT})

    @property
    def path(self) -> str:
        """The owner as the model's code would spell it."""
        return self.parent.name(self.key) if self.parent else "self"

    def name(self, key: Any) -> str:
        """An entry as the model's code would spell it."""
        return self.path


class Items(Store):
    """A dict."""

    def read(self) -> Entries:
        return dict(self._base.items(self.owner))

    def write(self, entries: Entries) -> None:
        self._base.clear(self.owner)
        for key, value in entries.items():
            self._base.__setitem__(self.owner, key, value)

    @property
    def _base(self) -> Any:
        return OrderedDict if isinstance(self.owner, OrderedDict) else dict

    def name(self, key: Any) -> str:
        if self.parent and self.key in ("_modules", "_buffers", "_parameters"):
            return f"{self.parent.path}[{key}]" if key.isdigit() else f"{self.parent.path}.{key}"
        return f"{self.path}[{key!r}]" if isinstance(key, (str, int)) else self.path


class Elements(Store):
    """A list or a deque."""

    def read(self) -> Entries:
        return dict(enumerate(self._base.__iter__(self.owner)))

    def write(self, entries: Entries) -> None:
        self._base.clear(self.owner)
        self._base.extend(self.owner, entries.values())

    @property
    def _base(self) -> Any:
        return list if isinstance(self.owner, list) else deque

    def name(self, key: Any) -> str:
        return f"{self.path}[{key}]"


class Members(Store):
    """A set."""

    def read(self) -> Entries:
        return {member: member for member in set.copy(self.owner)}

    def write(self, entries: Entries) -> None:
        set.clear(self.owner)
        set.update(self.owner, entries.values())


class Cell(Store):
    """A variable that a function closes over."""

    def read(self) -> Entries:
        try:
            return {None: self.owner.cell_contents}
        except ValueError:
            return {}

    def write(self, entries: Entries) -> None:
        self.owner.cell_contents = entries.get(None)
        if not entries:
            del self.owner.cell_contents

    def name(self, key: Any) -> str:
        return str(self.key)


class Attributes(Store):
    """An object's attributes, those in slots too."""

    def read(self) -> Entries:
        entries = dict(self._dict)
        for name, slot in self._slots().items():
            try:
                entries[name] = slot.__get__(self.owner)
            except AttributeError:
                continue
        return entries

    def write(self, entries: Entries) -> None:
        slots, attributes = self._slots(), self._dict
        for name in self.read().keys() - entries.keys():
            slots[name].__delete__(self.owner) if name in slots else attributes.pop(name)
        for name, value in entries.items():
            slots[name].__set__(self.owner, value) if name in slots else attributes.update({name: value})

    @property
    def _dict(self) -> Entries:
        return object.__getattribute__(self.owner, "__dict__") if type(self.owner).__dictoffset__ else {}

    def _slots(self) -> Entries:
        declared = (vars(base) for base in type(self.owner).__mro__ if "__slots__" in vars(base))
        return {
            name: slot for each in declared for name, slot in each.items() if type(slot) is types.MemberDescriptorType
        }

    def name(self, key: Any) -> str:
        return f"{self.owner.__name__ if isinstance(self.owner, types.FunctionType) else self.path}.{key}"


class ClassAttributes(Store):
    """What a class itself defines."""

    def read(self) -> Entries:
        return {name: value for name, value in vars(self.owner).items() if not name.startswith("__")}

    def write(self, entries: Entries) -> None:
        now = self.read()
        for name in now.keys() - entries.keys():
            type.__delattr__(self.owner, name)
        for name, value in entries.items():
            if now.get(name, ABSENT) is not value:
                type.__setattr__(self.owner, name, value)

    def name(self, key: Any) -> str:
        return f"{self.owner.__name__}.{key}"


@dataclass(eq=False, slots=True)
class Globals(Store):
    """The globals that the model's code assigns. Other code may assign the rest meanwhile, as in a notebook."""

    assigned: set[str] = field(default_factory=set)

    def read(self) -> Entries:
        return {name: self.owner[name] for name in self.assigned if name in self.owner}

    def write(self, entries: Entries) -> None:
        for name in self.assigned:
            self.put(name, entries.get(name, ABSENT))

    def put(self, key: Any, value: Any) -> None:
        if value is ABSENT:
            self.owner.pop(key, None)
        else:
            self.owner[key] = value

    def name(self, key: Any) -> str:
        return str(key)


def entry(store: Store, key: Any) -> Any:
    """One entry's value, or `ABSENT`."""
    return (store.owner if isinstance(store, Globals) else store.read()).get(key, ABSENT)


def parts_of(value: Any) -> tuple[Any, ...] | None:
    """What an immutable holder holds, such as a tuple or a bound method; None for anything else."""
    kind = type(value)
    if issubclass(kind, (tuple, frozenset)):
        return tuple(tuple.__iter__(value) if issubclass(kind, tuple) else value)
    if kind is types.MethodType:
        return value.__func__, value.__self__
    if kind is types.BuiltinMethodType and not isinstance(value.__self__, (type, types.ModuleType)):
        return (value.__self__,)
    if kind is partial:
        return value.func, value.args, tuple(value.keywords.items())
    if kind in (staticmethod, classmethod):
        return (value.__func__,)
    if kind is property:
        return value.fget, value.fset, value.fdel
    if kind is weakref.ref:
        return (value(),)
    return None


def replaced(value: Any, replace: Callable[[Any], Any]) -> Any:
    """`replace(value)`, looking inside immutable holders. One whose parts all stay is itself."""
    parts = parts_of(value)
    if parts is None:
        return replace(value)
    new, kind = [replaced(part, replace) for part in parts], type(value)
    if all(one is other for one, other in zip(new, parts, strict=True)):
        return value
    if issubclass(kind, tuple):
        return kind(new) if hasattr(kind, "n_fields") else tuple.__new__(kind, new)
    if issubclass(kind, frozenset):
        return frozenset(new)
    if kind is types.BuiltinMethodType:
        return getattr(new[0], value.__name__)
    if kind is partial:
        rebuilt = partial(new[0], *new[1], **dict(new[2]))
        vars(rebuilt).update(vars(value))
        return rebuilt
    return kind(*new)
