"""ONNX as the target of a route."""

from __future__ import annotations

import copy
import json
import tempfile
from collections.abc import Callable, Sequence
from functools import cached_property
from importlib import resources
from pathlib import Path
from typing import Any, Self

import numpy as np

from convkit.formats.onnx.finish import finish
from convkit.formats.onnx.write import Outline, outline
from convkit.ir.graph import Graph
from convkit.mapping.draft import Draft, Mapping
from convkit.mapping.source import Tensors
from convkit.mapping.target import DraftRunner, Target, cut
from convkit.runtimes.onnxruntime import Session, execute
from convkit.system.errors import ConvkitError
from convkit.system.files import staged

REPRODUCER_VERSION = 1


class OnnxTarget(Target):
    """A mapped graph that is written as ONNX and run in onnxruntime."""

    format = "onnx"
    label = "ONNX"
    runtime = "onnxruntime"

    def __init__(
        self,
        source: Graph,
        draft: Draft,
        opset: int,
        *,
        external_data: bool = False,
        companions: Callable[[Path, Path], None] | None = None,
    ) -> None:
        """With `companions`, the model can be saved to a folder, and they write the files beside it."""
        self.source, self.draft, self.opset, self.external_data = source, draft, opset, external_data
        self.companions = companions
        self.graph = finish(source, draft, opset)

    def with_draft(self, draft: Draft) -> Self:
        """A target with the same settings, for another mapping of the same source."""
        twin = copy.copy(self)
        vars(twin).pop("outline", None)
        twin.draft, twin.graph = draft, finish(self.source, draft, self.opset)
        return twin

    @cached_property
    def outline(self) -> Outline:
        return outline(self.graph, self.opset)

    def save(self, path: Path) -> Path:
        self.outline.check()
        to_folder = self.companions and (path.is_dir() or not (path.exists() or path.suffix[1:].isalpha()))
        path = path / "model.onnx" if to_folder else path
        with staged(path) as scratch:
            if self.companions and to_folder:
                self.companions(scratch.parent, path.parent)
            self.outline.write(scratch, external=self.external_data)
        return path

    def runner(self, *, providers: Sequence[Any] | None = None, **unknown: Any) -> OnnxRunner:
        if unknown:
            raise ConvkitError(f"Verifying an ONNX model takes no option {', '.join(unknown)}.")
        return OnnxRunner(self, providers)

    def write_reproducer(
        self, layer: Mapping, reference: Tensors, tolerances: dict[str, tuple[float, float]], folder: Path
    ) -> None:
        piece = cut(self.draft, [layer], reference)
        outline(piece.graph, self.opset, name=layer.node.name).write(folder / "model.onnx")
        feeds = {value.name: piece.feeds[value.name] for value in piece.graph.inputs}
        for name, tensors in (("inputs", feeds), ("expected", {name: reference[name] for name in tolerances})):
            np.savez(folder / f"{name}.npz", **_storable(tensors))
        about = {
            "version": REPRODUCER_VERSION,
            "op": layer.node.op,
            "origin": str(layer.node.origin),
            "tolerances": {name: {"rtol": rtol, "atol": atol} for name, (rtol, atol) in tolerances.items()},
        }
        (folder / "layer.json").write_text(json.dumps(about, indent=2), encoding="utf-8")
        script = resources.files(__package__).joinpath("reproduce.py").read_bytes()
        (folder / "run.py").write_bytes(script)


def _storable(tensors: Tensors) -> dict[str, Any]:
    """Arrays by name, with a sequence's elements as `name[0]`, `name[1]` and so on."""
    arrays: dict[str, Any] = {}
    for name, data in tensors.items():
        arrays |= {f"{name}[{i}]": item for i, item in enumerate(data)} if isinstance(data, list) else {name: data}
    if any(array.dtype.kind == "V" for array in arrays.values()):
        raise ConvkitError("A reproducer cannot hold bfloat16 tensors. Convert the model in float32 to make one.")
    return arrays


class OnnxRunner(DraftRunner):
    """Runs the saved file for the outputs, and the draft for the layers."""

    def __init__(self, target: OnnxTarget, providers: Sequence[Any] | None) -> None:
        super().__init__(target.source, target.draft)
        self.target, self.providers = target, providers
        self._folder: tempfile.TemporaryDirectory[str] | None = None
        self._shipped: Session | None = None

    def run(self, feeds: Tensors, *, optimize: bool = True) -> list[Any]:
        if not optimize:
            return self.execute(self.target.graph, feeds)
        if self._shipped is None:
            self._folder = self._folder or tempfile.TemporaryDirectory(prefix="convkit-")
            path = Path(self._folder.name, "model.onnx")
            self.target.outline.write(path, external=self.target.external_data)
            self._shipped = Session(path, providers=self.providers)
        return self._shipped.run(feeds)

    def execute(self, graph: Graph, feeds: Tensors) -> list[Any]:
        return execute(graph, self.target.opset, feeds, self.providers)

    def close(self) -> None:
        self._shipped = None
        if self._folder is not None:
            self._folder.cleanup()
