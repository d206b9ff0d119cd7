"""Find all that a call of a module can change: what it holds, and what its code names."""

from __future__ import annotations

import dis
import enum
import io
import random
import sys
import sysconfig
import threading
import types
from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache, partialmethod
from typing import Any

from convkit.system.objects.caches import LRU_CACHE, cached_results
from convkit.system.objects.stores import (
    Attributes,
    Cell,
    ClassAttributes,
    Elements,
    Globals,
    Items,
    Members,
    Store,
    parts_of,
)

_ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes})
_CONTAINERS: dict[type, type[Store]] = {dict: Items, list: Elements, deque: Elements, set: Members}
_DATA_SET = 10_000
"""A container with more entries than this holds data, and what its entries hold is not looked into."""
_HOSTS = {"IPython", "ipykernel", "pytest", "_pytest"}
"""What runs the user's code, and so holds all of it. pytest writes calls of its own into each `assert`."""
_TOOLS = sys.stdlib_module_names | _HOSTS | {"torch", "paddle", "numpy", "scipy", "sympy", "pandas", "matplotlib"}
_PLAIN = (
    *("collections", "types", "argparse", "queue"),
    *("torch.nn.", "torch.distributions.", "torch.utils.hooks", "paddle.nn."),
)
"""The parts of those packages whose objects are no more than their attributes."""
_RESOURCES = (type(threading.Lock()), type(threading.RLock()), threading.Thread, io.IOBase)
_STDLIB = sysconfig.get_path("stdlib")
_CALLED = ("forward", "train", "eval")

_NEVER_CALLED = ("__init__", "__new__", "__init_subclass__", "__repr__", "__getstate__", "__setstate__", "__reduce__")
_SEEDING = frozenset({"manual_seed", "seed", "set_rng_state"})


@dataclass(frozen=True, slots=True)
class Found:
    """An object, and the entry that holds it."""

    value: Any
    store: Store | None
    key: Any
    shared: bool

    @property
    def name(self) -> str:
        return self.store.name(self.key) if self.store else str(self.key)


class Reach:
    """A walk from `roots` through attributes, containers and closures, and then through classes and globals.

    A method is followed only if code that was reached has its name, as a linker would do it.
    """

    def __init__(self, roots: Iterable[Any], *, code: bool = True) -> None:
        self.stores: list[Store] = []
        self.contents: list[Found] = []
        """Tensors, arrays and random generators, which change without an assignment."""
        self.functions: list[Found] = []
        self.caches: list[Found] = []
        """Every entry that holds a function under `functools.cache`."""
        self.crossings: list[Found] = []
        """The entries of classes, globals and what they hold that lead back to something that the roots hold."""
        self.names = set(_CALLED)
        self._owned: dict[int, bool] = {}
        self._globals: dict[int, Globals] = {}
        self._unnamed: dict[str, list[Found]] = defaultdict(list)
        self._next = deque(Found(root, None, None, False) for root in roots)
        self._later: deque[Found] = deque()
        self._kept: list[Any] = []  # so that no id is used again
        while self._next or (code and self._later):
            self._visit((self._next or self._later).popleft())

    def _visit(self, found: Found) -> None:
        value, kind = found.value, type(found.value)
        if (parts := parts_of(value)) is not None:
            self._queue(((found.key, part) for part in parts[:_DATA_SET]), found.store, found.shared)
            return
        if kind is LRU_CACHE:
            self.caches.append(found)
        if id(value) in self._owned:
            if found.shared and self._owned[id(value)]:
                self.crossings.append(found)
            return
        self._owned[id(value)] = not found.shared and not issubclass(kind, (type, types.ModuleType))
        self._kept.append(value)
        if issubclass(kind, type):
            self._class(value)
        elif kind is types.FunctionType:
            self._function(found)
        elif kind is LRU_CACHE:
            self._queue(((found.key, part) for part in (value.__wrapped__, *cached_results(value))), found.store, True)
        elif kind in (cached_property, partialmethod):
            self._queue([(found.key, value.func)], found.store, found.shared)
        elif kind is types.CellType:
            self._store(Cell, found)
        elif hasattr(kind, "__dlpack__") or is_generator(value):
            self.contents.append(found)
            if kind.__dictoffset__:
                self._store(Attributes, found)
        else:
            container = _CONTAINERS.get(kind) or next((s for k, s in _CONTAINERS.items() if issubclass(kind, k)), None)
            if container:
                self._store(container, found)
            if kind not in _CONTAINERS and (container or _is_plain(value)):
                self._store(Attributes, found)
                self._later.append(Found(kind, None, None, True))

    def _queue(self, entries: Iterable[tuple[Any, Any]], store: Store | None, shared: bool) -> None:
        found = (Found(value, store, key, shared) for key, value in entries if type(value) not in _ATOMS)
        (self._later if shared else self._next).extend(found)

    def _store(self, kind: type[Store], found: Found) -> None:
        library = found.store is not None and found.store.library
        store = kind(found.value, found.store, found.key, found.shared, library)
        self.stores.append(store)
        entries = store.read()
        if len(entries) <= _DATA_SET:
            self._queue(entries.items(), store, found.shared)

    def _class(self, cls: type) -> None:
        self._queue(((None, base) for base in cls.__bases__), None, True)
        store = None
        if not _is_tool(cls.__module__):
            store = ClassAttributes(cls, shared=True, library=_is_installed(_file_of(cls.__module__)))
            self.stores.append(store)
        elif not is_layer(cls):
            return
        for name, value in vars(cls).items():
            if type(value) not in _ATOMS and (store or callable(value)) and name not in _NEVER_CALLED:
                called = name in self.names or name.startswith("__")
                anything = store and not store.library and "getattr" in self.names
                (self._later if called or anything else self._unnamed[name]).append(Found(value, store, name, True))

    def _function(self, found: Found) -> None:
        function: types.FunctionType = found.value
        code, namespace = function.__code__, function.__globals__
        usage, package = _usage(code), _package(namespace.get("__name__"))
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        self.functions.append(found)
        if _is_tool(namespace.get("__name__")):  # perhaps it wraps the user's
            wrapped = ((name, cell) for name, cell in cells if callable(Cell(cell).read().get(None)))
            self._queue(wrapped, found.store, found.shared)
            self._mention(usage.names - {"getattr"})
            return
        library = _is_installed(code.co_filename)
        store = self._namespace(namespace, library)
        store.assigned |= usage.assigned
        self._queue(cells, store if found.shared else None, found.shared)
        self._store(Attributes, found)
        defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        self._queue(((f"a default argument of {code.co_name}", value) for value in defaults), None, found.shared)
        self._mention(usage.names - {"getattr"} if library else usage.names)
        named = {name: namespace[name] for name in usage.globals if name in namespace}
        modules = [sys.modules.get(name) for name in usage.imports] + [*named.values()]
        modules += [Cell(cell).read().get(None) for cell in function.__closure__ or ()]
        if library:  # which would lead to all that it depends on
            homes = {name: getattr(value, "__module__", "") for name, value in named.items() if callable(value)}
            named = {name: value for name, value in named.items() if _package(homes.get(name, package)) == package}
        self._queue(named.items(), store, True)
        self._modules(modules, usage, package if library else "")

    def _modules(self, candidates: list[Any], usage: _Usage, only: str) -> None:
        """What a function reaches as `module.name`."""
        seen = set()
        while candidates:
            module = candidates.pop()
            if not issubclass(type(module), types.ModuleType) or id(module) in seen:
                continue
            seen.add(id(module))
            namespace = vars(module)
            named = {name: namespace[name] for name in usage.names if name in namespace}
            candidates += named.values()
            if module is random or namespace.get("__name__") == "numpy.random":
                self._later.append(Found(module.random.__self__, None, f"the generator of {module.__name__}", True))
            elif namespace.get("__name__") == "torch" and not _SEEDING.isdisjoint(named):
                self._later.append(Found(module.default_generator, None, "the generator of torch", True))
            elif not _is_tool(namespace.get("__name__")) and only in ("", _package(namespace.get("__name__"))):
                store = self._namespace(namespace, _is_installed(namespace.get("__file__") or ""))
                store.assigned |= usage.attributes
                self._queue(named.items(), store, True)

    def _namespace(self, namespace: dict[str, Any], library: bool) -> Globals:
        if id(namespace) not in self._globals:
            self._globals[id(namespace)] = Globals(namespace, shared=True, library=library)
            self.stores.append(self._globals[id(namespace)])
        return self._globals[id(namespace)]

    def _mention(self, names: frozenset[str]) -> None:
        for name in names - self.names:
            self.names.add(name)
            self._later += self._unnamed.pop(name, ())
            if name == "getattr":  # the user's code may call any of its methods
                for waiting in self._unnamed.values():
                    self._later += (found for found in waiting if found.store and not found.store.library)


@dataclass(frozen=True)
class _Usage:
    """The names in a function and in those that it defines."""

    names: frozenset[str]
    globals: frozenset[str]
    assigned: frozenset[str]
    attributes: frozenset[str]
    """Those that it assigns as attributes, of whatever object."""
    imports: frozenset[str]


@lru_cache(maxsize=4096)
def _usage(code: types.CodeType) -> _Usage:
    by_op: dict[str, set[str]] = defaultdict(set)
    codes = [code]
    for each in codes:
        codes += [constant for constant in each.co_consts if isinstance(constant, types.CodeType)]
        carry = 0
        for op, low in zip(each.co_code[::2], each.co_code[1::2], strict=True):  # dis.get_instructions is 50× slower
            name, argument = dis.opname[op], carry | low
            carry = argument << 8 if name == "EXTENDED_ARG" else 0
            if name == "LOAD_GLOBAL":
                by_op[name].add(each.co_names[argument >> 1])
            elif name in ("STORE_GLOBAL", "STORE_ATTR", "IMPORT_NAME"):
                by_op[name].add(each.co_names[argument])
    return _Usage(
        frozenset(name for each in codes for name in each.co_names),
        frozenset(by_op["LOAD_GLOBAL"] | by_op["STORE_GLOBAL"]),
        frozenset(by_op["STORE_GLOBAL"]),
        frozenset(by_op["STORE_ATTR"]),
        frozenset(by_op["IMPORT_NAME"]),
    )


def is_layer(kind: type) -> bool:
    """Whether a class is a module of torch's or a layer of Paddle's."""
    return hasattr(kind, "forward") and hasattr(kind, "named_parameters")


def is_generator(value: Any) -> bool:
    """Whether `value` is one of Python's, NumPy's or torch's random generators."""
    return type(value).__name__ in ("Random", "RandomState", "Generator") and _is_tool(type(value).__module__)


def _is_plain(value: Any) -> bool:
    """Whether an object's attributes are all there is to it, and nothing outside Python depends on them."""
    kind = type(value)
    if is_layer(kind):
        return True
    if issubclass(kind, (enum.Enum, types.ModuleType)) or kind is object:
        return False
    if _is_tool(kind.__module__):
        return kind.__module__.startswith(_PLAIN) and not issubclass(kind, _RESOURCES)
    if _is_installed(_file_of(kind.__module__)):
        held = Attributes(value).read().values()
        return not hasattr(kind, "__del__") and not any(issubclass(type(item), _RESOURCES) for item in held)
    return True


def _package(module: Any) -> str:
    return module.partition(".")[0] if isinstance(module, str) else ""


def _is_tool(module: Any) -> bool:
    """Whether a module is part of what models are written with. A user's file may have such a name too."""
    if _package(module) == "convkit":
        return not module.startswith("convkit.hub.models")
    file = _file_of(module) if _package(module) in _TOOLS else None
    return file is not None and (not file or file.startswith(_STDLIB) or _is_installed(file))


def _file_of(module: Any) -> str:
    found = sys.modules.get(module)
    return (vars(found).get("__file__") or "") if found else ""


def _is_installed(file: str) -> bool:
    return "-packages" in file
