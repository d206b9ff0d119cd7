"""Run ONNX models in onnx's own evaluator: slow NumPy that follows the specification."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from convkit.ir.graph import Tensors
from convkit.runtimes.runtime import RunOptions, Runtime, Session
from convkit.system.errors import RunError, first_line
from convkit.system.quiet import without_warnings


class Reference(Runtime):
    """It has no optimizer, and computes float16 as float16."""

    name = "reference"
    format = "onnx"
    has_plain_mode = False

    def open(self, path: Path, options: RunOptions) -> Evaluation:
        return Evaluation(path)


class Evaluation(Session):
    def __init__(self, path: Path) -> None:
        import onnx
        from onnx.reference import ReferenceEvaluator

        try:
            self._evaluator = ReferenceEvaluator(onnx.load(path, "protobuf"))
        except Exception as error:  # its ops raise whatever NumPy does
            raise RunError(f"onnx's evaluator refused the model: {first_line(error)}") from error

    def run(self, feeds: Tensors, outputs: Sequence[str]) -> list[Any]:
        try:
            with np.errstate(all="ignore"), without_warnings():
                results: Any = self._evaluator.run(list(outputs), feeds)
        except Exception as error:
            raise RunError(first_line(error.__cause__ or error, 600)) from error
        return [result if isinstance(result, list) else np.asarray(result) for result in results]


REFERENCE = Reference()
