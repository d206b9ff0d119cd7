"""Run a file in OpenVINO. Only a child process may import this, as it hides a part of the package."""

from __future__ import annotations

import sys
from typing import Any

import ml_dtypes
import numpy as np

from convkit.system.errors import RunError

sys.modules["openvino.tools"] = None  # type: ignore[assignment]  # importing the converter sends telemetry
import openvino  # noqa: E402

_CHATTER = ("Exception from", "Check '", "FrontEnd API failed", "Summary:", "To facilitate")
_core = openvino.Core()
_loaded: dict[str, Any] = {}


def run(path: str, feeds: dict[str, Any], outputs: list[str]) -> list[Any]:
    """Run a model, which stays loaded until it is forgotten."""
    try:
        if path not in _loaded:
            _loaded[path] = _core.compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
        model = _loaded[path]
        given = {i: feeds[name] for i, port in enumerate(model.inputs) for name in port.get_names() if name in feeds}
        results = model({index: _tensor(data) for index, data in given.items()}, decode_strings=True)
        # It drops the name of a value that it finds equal to another, and keeps the outputs' order.
        ports = model.outputs if len(outputs) == len(model.outputs) else [None] * len(outputs)
        named = {name: port for port in model.outputs for name in port.get_names()}
        chosen = [named.get(name, port) for name, port in zip(outputs, ports, strict=True)]
        return [_array(results[port], port) for port in chosen]
    except RuntimeError as error:
        lines = (line.strip() for line in str(error).splitlines())
        raise RunError(" ".join(line for line in lines if not line.startswith(_CHATTER))[:600].strip()) from None


def _tensor(data: Any) -> Any:
    if isinstance(data, list):
        raise RunError("OpenVINO takes no sequence as an input")
    data = np.array(data, order="C")
    if data.dtype.name == "bfloat16":  # it passes as the bits of another 16-bit type
        return openvino.Tensor(data.view(np.float16), openvino.Shape(data.shape), openvino.Type.bf16)
    return data


def _array(data: Any, port: Any) -> Any:
    return np.array(data).view(ml_dtypes.bfloat16) if port.element_type == openvino.Type.bf16 else np.array(data)


def forget(path: str) -> None:
    """Release a model."""
    _loaded.pop(path, None)
