"""A digest of a live model or of inputs, which is the same in any process for as long as they are.

A pickle will not serve: it holds the addresses of tensors, and a random id for each class from a notebook.
"""

from __future__ import annotations

import dis
import hashlib
import os
import re
import site
import sys
import sysconfig
from collections.abc import Iterator, Mapping, Set
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

_LIBRARIES = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
_IDLE = ("__doc__", "__dict__", "__weakref__", "__module__", "__slotnames__", "__firstlineno__", "_abc_impl")
_HOOKS = re.compile(r"_\w*hooks\w*")  # torch keeps these by a number that counts all of a process's hooks


def digest(value: Any) -> str:
    """It covers weights, attributes, the user's own classes and functions, and the files that paths name."""
    hashed = hashlib.sha256()
    seen: dict[int, tuple[int, Any]] = {}
    waiting = [value]
    while waiting:
        item = waiting.pop()
        if isinstance(item, memoryview):
            hashed.update(item)
        elif item is None or isinstance(item, (bool, int, float, complex, str, bytes)):
            hashed.update(f"{item!r},".encode())
            if isinstance(item, str) and "." in item[-6:]:  # it may name an image or a sound
                hashed.update(_file_state(item).encode())
        elif id(item) in seen:
            hashed.update(f"@{seen[id(item)][0]},".encode())
        else:
            if not isinstance(item, (tuple, frozenset)):  # whether two equal tuples are one is chance
                seen[id(item)] = len(seen), item
            parts = list(_parts(item))
            waiting += [*parts, len(parts), type(item).__qualname__]
    return hashed.hexdigest()


def _parts(item: Any) -> Iterator[Any]:
    torch = sys.modules.get("torch")
    if torch and isinstance(item, torch.Tensor) and not item.is_meta and not item.is_quantized:
        dense = item.detach().to_dense().cpu().resolve_conj().contiguous().reshape(-1)
        yield from (str(item.dtype), tuple(item.shape), dense.view(torch.uint8).numpy().data)
    elif isinstance(item, np.ndarray) and item.dtype.kind != "O":
        yield from (str(item.dtype), item.shape, np.ascontiguousarray(item).reshape(-1).view(np.uint8).data)
    elif isinstance(item, os.PathLike):
        yield from (os.fspath(item), _file_state(item))
    elif isinstance(item, (list, tuple)):
        yield from item
    elif isinstance(item, Set):
        yield from sorted(map(digest, item))
    elif isinstance(item, Mapping):
        for key, each in item.items():
            yield from (key, list(each.values()) if _are_hooks(key, each) else each)
    elif isinstance(item, ModuleType):
        yield from (
            item.__name__,
            _file_state(getattr(item, "__file__", None) or "") if _is_users(item.__name__) else "",
        )
    elif isinstance(item, CodeType):
        yield from (item.co_code, item.co_consts, item.co_names, item.co_varnames)
    elif isinstance(item, (type, FunctionType)):
        yield from (item.__module__, item.__qualname__)
        if _is_users(item.__module__):
            yield from _definition(item)
        yield vars(item).get("__wrapped__")
    elif isinstance(item, (staticmethod, classmethod, property)):
        yield item.fget if isinstance(item, property) else item.__func__
    else:
        try:
            reduced = item.__reduce_ex__(4)
        except Exception:  # what cannot be pickled cannot be swept either, unless cloudpickle knows it
            reduced = (type(item), getattr(item, "__dict__", None))
        yield from (
            [reduced] if isinstance(reduced, str) else (list(x) if isinstance(x, Iterator) else x for x in reduced)
        )


def _are_hooks(key: Any, value: Any) -> bool:
    return isinstance(key, str) and isinstance(value, Mapping) and bool(_HOOKS.fullmatch(key))


def _definition(item: type | FunctionType) -> Iterator[Any]:
    """A class's bases and members; a function's code, with the variables that it reads from around it."""
    if isinstance(item, type):
        yield from (item.__bases__, {name: each for name, each in vars(item).items() if name not in _IDLE})
        return
    yield from (item.__code__, item.__defaults__, item.__kwdefaults__)
    for cell in item.__closure__ or ():
        with suppress(ValueError):  # not assigned yet
            yield cell.cell_contents
    yield {name: item.__globals__[name] for name in _globals_of(item.__code__) if name in item.__globals__}


def _globals_of(code: CodeType) -> Iterator[str]:
    yield from (each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL")
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _globals_of(inner)


def _is_users(module: str | None) -> bool:
    if module == "__main__" or (module or "").partition(".")[0] in sys.stdlib_module_names:
        return module == "__main__"
    return not (getattr(sys.modules.get(module or ""), "__file__", None) or "").startswith(_LIBRARIES)


def _file_state(path: Any) -> str:
    with suppress(OSError, ValueError):
        if os.path.isfile(path := os.path.expanduser(path)):
            status = os.stat(path)
            return f"{status.st_size} {status.st_mtime_ns}"
    return ""
