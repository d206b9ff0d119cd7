"""Run a model in Paddle itself. One child process serves every model, so Paddle is imported once."""

from __future__ import annotations

import importlib.util
import tempfile
import uuid
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from convkit.formats.paddle import lod, stages
from convkit.formats.paddle.model import Model
from convkit.ir import draws
from convkit.ir.graph import Array, Node, Tensors, Value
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
        if self._drawing:
            own = self._run(feeds, [node.outputs[0].name for node in self._drawing], False, timeout)
            fixed, fed = self._fixed
            feeds = feeds | {name: _drawn(node, like) for name, node, like in zip(fed, self._drawing, own, strict=True)}
            return fixed._run(feeds, names, counts, timeout)
        return self._run(feeds, names, counts, timeout)

    @cached_property
    def _drawing(self) -> list[Node]:
        """The random ops that get the numbers of `ir.draws`, as they do in a conversion. Paddle gives their shapes."""
        nodes = (node for node in self.model.graph.nodes if node.op in ("paddle.gaussian", "paddle.uniform"))
        return [node for node in nodes if not any(isinstance(node.kwargs.get(end), Value) for end in ("min", "max"))]

    @cached_property
    def _fixed(self) -> tuple[Reference, list[str]]:
        model, fed = self.model.with_inputs([node.outputs[0].name for node in self._drawing])
        return Reference(model), fed

    def _run(self, feeds: Tensors, names: list[str] | None, counts: bool, timeout: float | None) -> list[Array]:
        if len(self.model.graph.nodes) > stages.LONG and not self.model.is_legacy:
            if staged := stages.in_stages(self.model.probing(names, counts)):
                return self._run_stages(*staged, feeds, timeout)
        results = self._run_whole(feeds, names, counts, timeout)
        made = {value: node for node in self.model.graph.nodes for value in node.outputs}
        for index, value in enumerate(self.model.graph.outputs if names is None and self.model.sequences else ()):
            if isinstance(like := made[value].kwargs.get("padded_length") if value in made else None, Value):
                results[index] = lod.padded(results[index], feeds[like.name + lod.SUFFIX], feeds[like.name].shape[1])
        kinds = {value.name: value.dtype for value in made if value.dtype == np.int8 and not counts}
        return (
            [data.astype(kinds[name]) if name in kinds else data for name, data in zip(names, results, strict=True)]
            if names
            else results
        )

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
        feeds, offsets = lod.packed(feeds, self.model.sequences)
        results = call_paddle("predictor:run", key, feeds, offsets, None, timeout=timeout)
        if results is None:
            with tempfile.TemporaryDirectory(prefix="convkit-") as folder:
                program = self.model.write(Path(folder), names, counts)
                results = call_paddle("predictor:run", key, feeds, offsets, program, timeout=timeout)
        return list(results)


def _drawn(node: Node, like: Array) -> Array:
    given, is_normal = node.kwargs, node.op == "paddle.gaussian"
    unit = draws.drawn("normal" if is_normal else "uniform", like.shape, node.name).astype(like.dtype)
    low, scale = (given["mean"], given["std"]) if is_normal else (given["min"], given["max"] - given["min"])
    return np.asarray(unit * scale + low, like.dtype)
