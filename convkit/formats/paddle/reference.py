"""Run a model in Paddle itself. One child process serves every model, so Paddle is imported once."""

from __future__ import annotations

import importlib.util
import tempfile
import uuid
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from convkit.formats.paddle import stages
from convkit.formats.paddle.model import Model
from convkit.ir.graph import Array, Tensors
from convkit.system.errors import ConvkitError, RunError, install_advice
from convkit.system.worker import worker

_ENVIRONMENT = {"GLOG_minloglevel": "2", "FLAGS_call_stack_level": "0", "PYTHONWARNINGS": "ignore"}


def paddle_is_installed() -> bool:
    """Whether Paddle can be imported. This does not import it."""
    try:
        found = importlib.util.find_spec("paddle")
    except (ImportError, ValueError):
        return False
    return found is not None and found.origin is not None  # a mere folder named paddle has no origin


def call_paddle(function: str, *args: Any, timeout: float | None = None) -> Any:
    """Call `module:name`, of this package, in the child."""
    advice = (
        f"{install_advice('paddlepaddle', 'paddle')}\nOr verify against stored outputs: "
        'ck.verify(conversion, reference="io.npz"), with the arrays in.<name> and out.0, out.1 and so on.'
    )
    if not paddle_is_installed():
        raise ConvkitError(advice)
    try:
        return worker("Paddle", _ENVIRONMENT).call(f"{__package__}.{function}", *args, timeout=timeout)
    except RunError as error:
        if str(error).startswith(("ImportError", "ModuleNotFoundError")):
            raise ConvkitError(f"Importing Paddle failed ({error}). {advice}") from error
        raise


class Reference:
    """Runs one model. The child keeps its last few predictors, so a second run costs no loading."""

    def __init__(self, model: Model) -> None:
        self.model, self.identity = model, uuid.uuid4().hex

    def run(
        self, feeds: Tensors, names: list[str] | None = None, *, counts: bool = False, timeout: float | None = None
    ) -> list[Array]:
        """The model's outputs, or the graph's values of these names; with `counts`, only their sizes."""
        if len(self.model.graph.nodes) > stages.LONG and not self.model.is_legacy:
            if staged := stages.in_stages(self.model.probing(names, counts)):
                return self._run_stages(*staged, feeds, timeout)
        return self._run_whole(feeds, names, counts, timeout)

    def _run_stages(
        self, parts: list[stages.Stage], outputs: list[str], feeds: Tensors, timeout: float | None
    ) -> list[Array]:
        values = self.model.weights | feeds  # a buffer is stored, and declared like an input
        for part in parts:
            weights = {name: self.model.weights[name] for name in sorted(part.parameters) if name in self.model.weights}
            piece = Reference(replace(self.model, program=part.program, weights=weights))
            results = piece._run_whole({name: values[name] for name in part.inputs}, None, False, timeout)
            values.update(zip(part.outputs, results, strict=True))
        return [values[name] for name in outputs]

    def _run_whole(self, feeds: Tensors, names: list[str] | None, counts: bool, timeout: float | None) -> list[Array]:
        key = (self.identity, names and tuple(names), counts)
        feeds = {name: data.view(np.uint16) if data.dtype.name == "bfloat16" else data for name, data in feeds.items()}
        results = call_paddle("predictor:run", key, feeds, None, timeout=timeout)
        if results is None:
            with tempfile.TemporaryDirectory(prefix="convkit-") as folder:
                program = self.model.write(Path(folder), names, counts)
                results = call_paddle("predictor:run", key, feeds, program, timeout=timeout)
        return list(results)
