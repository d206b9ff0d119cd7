"""Run `.mnn` files in the real MNN, in a child process."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from convkit.ir.graph import Tensors
from convkit.runtimes.runtime import RunOptions, Runtime, Session
from convkit.system.errors import ConvkitError, RunError, install_advice
from convkit.system.worker import worker

TIMEOUT = 600.0
"""Seconds for one run. A wrong rule can make a loop endless."""
_ENGINE = "convkit.runtimes.mnn_engine"
_CHATTER = ("The device supports", "code=", "MNN use")


class Mnn(Runtime):
    """With `winograd` off, outputs are those of an app that turns that shortcut off."""

    name = "MNN"
    format = "mnn"
    options = ("winograd",)

    def open(self, path: Path, options: RunOptions) -> MnnSession:
        if find_spec("MNN") is None:
            raise ConvkitError(install_advice("MNN", "mnn"))
        return MnnSession(str(path), exact=not (options.optimize and options.winograd))


@dataclass(frozen=True)
class MnnSession(Session):
    """The child keeps the model loaded from call to call, as an app would."""

    path: str
    exact: bool

    def run(self, feeds: Tensors, outputs: Sequence[str]) -> list[Any]:
        child = worker("MNN")
        results = child.call(f"{_ENGINE}:run", self.path, feeds, list(outputs), exact=self.exact, timeout=TIMEOUT)
        if len(results) != len(outputs):
            said = [line for line in child.output().splitlines() if not line.startswith(_CHATTER)]
            raise RunError("; ".join(said) or "MNN gave no outputs")
        return list(results)

    def close(self) -> None:
        if worker("MNN").pid is not None:
            worker("MNN").call(f"{_ENGINE}:forget", self.path)


MNN = Mnn()
