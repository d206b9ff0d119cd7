"""Run ONNX models in onnxruntime."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import onnxruntime as ort

from convkit.ir.graph import Tensors
from convkit.runtimes.runtime import RunOptions, Runtime, Session
from convkit.system.errors import ConvkitError, RunError, first_line, listed
from convkit.system.worker import worker

_BFLOAT16 = 16  # in ONNX's TensorProto.DataType
_CPU = "CPUExecutionProvider"
_CHECK_IN_CPP = re.compile(r"\S+\.(h|cc):\d+ .* was false\. (?=\S)")
"""The file, function and condition that onnxruntime puts before a reason in words."""
_ON_SIZES = {
    *("Shape", "Size", "Gather", "Slice", "Concat", "Squeeze", "Unsqueeze", "Reshape", "Cast", "Split", "Identity"),
    *("Add", "Sub", "Mul", "Div", "Mod", "Min", "Max", "Equal", "Less", "Greater", "Where", "ReduceProd"),
}
"""onnxruntime computes sizes on the CPU whatever the provider, and these are the ops that it does so with."""


class Onnxruntime(Runtime):
    """The default runtime for ONNX."""

    name = "onnxruntime"
    format = "onnx"
    options = ("providers",)
    is_thread_safe = True

    def open(self, path: Path, options: RunOptions) -> OrtSession:
        return OrtSession(path, optimize=options.optimize, providers=options.providers, threads=options.threads)


class OrtSession(Session):
    """An onnxruntime session that takes and gives NumPy arrays, and raises `RunError`."""

    def __init__(
        self,
        model: Path | bytes,
        *,
        optimize: bool = True,
        providers: Sequence[Any] | None = None,
        threads: int = 0,
    ) -> None:
        options = ort.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4  # errors are raised, and need not be printed too
        options.add_session_config_entry("session.force_spinning_stop", "1")  # the source runs next
        if not optimize:
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
            options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # the file is opened meanwhile
            options.enable_cpu_mem_arena = options.enable_mem_pattern = False
        wanted = _providers(providers)
        names = [provider if isinstance(provider, str) else provider[0] for provider in wanted]
        if names != [_CPU]:
            options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        try:
            file = model if isinstance(model, bytes) else str(model)
            self._session = ort.InferenceSession(file, options, wanted, enable_fallback=False)
        except Exception as error:  # onnxruntime's errors share no base class
            raise RunError(f"onnxruntime refused the model: {_cause(error)}") from error
        if names != [_CPU]:
            _require_providers(self._session, names, is_whole=optimize)
        self._model, self._optimize = model, optimize
        self._rehearsed: set[Any] = set()
        self.inputs: list[str] = [value.name for value in self._session.get_inputs()]
        self.outputs: list[str] = [value.name for value in self._session.get_outputs()]

    def run(self, feeds: Tensors, outputs: Sequence[str] = ()) -> list[Any]:
        """Every output, unless some are named."""
        shapes = tuple(getattr(feeds.get(name), "shape", ()) for name in self.inputs)
        if any(0 in shape for shape in shapes) and shapes not in self._rehearsed:
            # Some kernels end the process on an empty tensor, so a child goes first.
            worker("onnxruntime").call(_rehearse, self._model, self._optimize, feeds)
            self._rehearsed.add(shapes)
        return self._run(feeds, list(outputs) or self.outputs)

    def _run(self, feeds: Tensors, outputs: list[str]) -> list[Any]:
        try:
            wanted = {name: feeds[name] for name in self.inputs if name in feeds}
            types = (value.type for value in (*self._session.get_inputs(), *self._session.get_outputs()))
            if "tensor(bfloat16)" not in types:
                return list(self._session.run(outputs, wanted))
            values = {name: _ort_value(data) for name, data in wanted.items()}
            return [_array(value) for value in self._session.run_with_ort_values(outputs, values)]
        except Exception as error:
            raise RunError(_cause(error)) from error


def _rehearse(model: Path | bytes, optimize: bool, feeds: Tensors) -> None:
    with suppress(RunError):
        session = OrtSession(model, optimize=optimize, threads=1)
        session._run(feeds, session.outputs)


def _providers(wanted: Sequence[Any] | None) -> list[Any]:
    given = [wanted] if isinstance(wanted, str) else list(wanted or [_CPU])
    available = ort.get_available_providers()
    for provider in given:
        name = provider[0] if isinstance(provider, (tuple, list)) and provider else provider
        if name not in available:
            raise ConvkitError(f"onnxruntime has no provider {name!r} here. It has: {', '.join(available)}.")
    return given


def _require_providers(session: Any, wanted: list[str], *, is_whole: bool) -> None:
    """onnxruntime only logs it when a provider cannot start, or leaves nodes to the CPU."""
    if failed := [name for name in wanted if name not in session.get_providers()]:
        raise ConvkitError(f"onnxruntime could not start {failed[0]}, and would run on the CPU in its place.")
    parts = session.get_provider_graph_assignment_info()
    placed = [(part.ep_name, node.op_type) for part in parts for node in part.get_nodes()]
    if is_whole and placed and wanted[0] != _CPU and all(provider != wanted[0] for provider, _ in placed):
        raise ConvkitError(f"{wanted[0]} takes no node of this model, so onnxruntime would run it on {placed[0][0]}.")
    if left := sorted({op for provider, op in placed if provider not in wanted} - _ON_SIZES):
        raise ConvkitError(f"{wanted[0]} leaves {listed(left)} to the CPU. To allow that, add {_CPU} to providers.")


def _cause(error: Exception) -> str:
    told = RunError(_CHECK_IN_CPP.sub("", str(error)) or type(error).__name__)
    return first_line(told, 600).removeprefix("[ONNXRuntimeError] : ").split(" : ", 2)[-1]


def _ort_value(data: Any) -> Any:
    """onnxruntime's NumPy bridge does not know bfloat16, so such data passes as raw memory."""
    data = np.asarray(data, order="C")
    if data.dtype.name != "bfloat16":
        return ort.OrtValue.ortvalue_from_numpy(data)
    return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(data.view(np.uint16), _BFLOAT16)


def _array(value: Any) -> Any:
    if value.data_type() != "tensor(bfloat16)":
        return value.numpy()
    data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    return np.frombuffer(data, ml_dtypes.bfloat16).reshape(value.shape())


ONNXRUNTIME = Onnxruntime()
