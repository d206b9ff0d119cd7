"""Run ONNX models on OpenVINO's CPU device, in a child process."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from convkit.ir.graph import Tensors
from convkit.runtimes.runtime import RunOptions, Runtime, Session
from convkit.system.errors import ConvkitError, install_advice
from convkit.system.worker import worker

_ENGINE = "convkit.runtimes.openvino_engine"
_TIMEOUT = 600.0  # seconds for one run


class OpenVino(Runtime):
    """It computes in float32, and its optimizer cannot be turned off."""

    name = "openvino"
    format = "onnx"

    def open(self, path: Path, options: RunOptions) -> OpenVinoSession:
        if find_spec("openvino") is None:
            raise ConvkitError(install_advice("openvino", "openvino"))
        return OpenVinoSession(str(path))


@dataclass(frozen=True)
class OpenVinoSession(Session):
    path: str

    def run(self, feeds: Tensors, outputs: Sequence[str]) -> list[Any]:
        return list(worker("OpenVINO").call(f"{_ENGINE}:run", self.path, feeds, list(outputs), timeout=_TIMEOUT))

    def close(self) -> None:
        if worker("OpenVINO").pid is not None:
            worker("OpenVINO").call(f"{_ENGINE}:forget", self.path)


OPENVINO = OpenVino()
