"""Run a `.mnn` file. MNN aborts on some inputs, so only a child process may import this."""

from __future__ import annotations

import ctypes
import sys
from typing import Any

import MNN
import numpy as np

_WINOGRAD_MEMORY_HINT = 3
_DTYPES = {"float32": MNN.expr.float, "int32": MNN.expr.int, "uint8": MNN.expr.uint8, "int8": MNN.expr.int8}
_loaded: dict[tuple[str, bool], Any] = {}


def load(path: str, inputs: list[str], outputs: list[str], *, exact: bool = False, threads: int = 1) -> Any:
    """A module. With `exact`, convolutions do not take Winograd's shortcut."""
    if not exact and threads == 1:
        return MNN.nn.load_module_from_file(path, inputs, outputs)
    config = {"backend": 0, "numThread": threads} | ({"precision": "high"} if exact else {})
    manager = MNN.nn.create_runtime_manager((config,))
    if exact:
        manager.set_hint(_WINOGRAD_MEMORY_HINT, 0)
    return MNN.nn.load_module_from_file(path, inputs, outputs, runtime_manager=manager)


def variable(array: Any) -> Any:
    """An array as MNN's input."""
    data = array.tobytes() if array.dtype == np.int8 else np.ascontiguousarray(array)  # it takes no int8 array
    return MNN.expr.const(data, list(array.shape), MNN.expr.NCHW, _DTYPES[array.dtype.name])


def forward(module: Any, arrays: list[Any]) -> list[Any]:
    """The module's outputs; none if it failed."""
    results = []
    for result in module.forward([variable(array) for array in arrays]):
        if 0 in result.shape:  # there is no memory to read
            results.append(np.zeros(result.shape))
        else:
            plain = MNN.expr.convert(result, MNN.expr.NCHW) if result.data_format == MNN.expr.NC4HW4 else result
            results.append(np.array(plain.read()))
    return results


def run(path: str, feeds: dict[str, Any], outputs: list[str], *, exact: bool) -> list[Any]:
    """Run a model, which stays loaded until it is forgotten."""
    try:
        if (path, exact) not in _loaded:
            _loaded[path, exact] = load(path, list(feeds), outputs, exact=exact)
        return forward(_loaded[path, exact], list(feeds.values()))
    finally:
        if sys.platform != "win32":  # MNN explains its failures through C's buffered printf
            ctypes.CDLL(None).fflush(None)


def forget(path: str | None = None) -> None:
    """Release a model, or all of them."""
    for key in [key for key in _loaded if path in (None, key[0])]:
        del _loaded[key]
