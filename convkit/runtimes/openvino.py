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
from convkit.system.worker import Worker, worker

_ENGINE = "convkit.runtimes.openvino_engine"
_TIMEOUT = 600.0  # seconds for one run


def child() -> Worker:
    """OpenVINO can read memory that it has not written. glibc spoils that, so an earlier run's results cannot pass."""
    return worker("OpenVINO", {"MALLOC_PERTURB_": "165"})


class OpenVino(Runtime):
    """It computes in float32, and its optimizer cannot be turned off."""

    name = "openvino"
    format = "onnx"
    has_plain_mode = False

    def open(self, path: Path, options: RunOptions) -> OpenVinoSession:
        if find_spec("openvino") is None:
            raise ConvkitError(install_advice("openvino", "openvino"))
        return OpenVinoSession(str(path))


@dataclass(frozen=True)
class OpenVinoSession(Session):
    path: str

    def run(self, feeds: Tensors, outputs: Sequence[str]) -> list[Any]:
        return list(child().call(f"{_ENGINE}:run", self.path, feeds, list(outputs), timeout=_TIMEOUT))

    def close(self) -> None:
        if child().pid is not None:
            child().call(f"{_ENGINE}:forget", self.path)


OPENVINO = OpenVino()
