"""Run model.onnx on inputs.npz and compare with expected.npz. Exit 1 on a mismatch, else 0.

Needs only numpy and onnxruntime. layer.json names the op and holds the tolerances.
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

HERE = Path(__file__).resolve().parent


def read(arrays: Any, name: str) -> Any:
    """One tensor, or the list of a sequence's elements."""
    return arrays[name] if name in arrays else [arrays[key] for key in arrays if key.startswith(f"{name}[")]


def fault(got: Any, expected: Any, rtol: float, atol: float) -> str:
    """What is wrong with `got`, or nothing."""
    if isinstance(expected, list):
        if len(got) != len(expected):
            return f"{len(got)} elements, expected {len(expected)}"
        return "; ".join(filter(None, (fault(*pair, rtol, atol) for pair in zip(got, expected, strict=True))))
    if got.shape != expected.shape or got.dtype != expected.dtype:
        return f"got {got.dtype}{list(got.shape)}, expected {expected.dtype}{list(expected.shape)}"
    right = got == expected
    if expected.dtype.kind == "f":
        right = np.isclose(got.astype(float), expected.astype(float), rtol, atol, equal_nan=True)
    if right.all():
        return ""
    first = tuple(int(index) for index in np.argwhere(~right)[0])
    count = f"{(~right).sum()} of {right.size} elements differ"
    return f"{count}; at {list(first)} got {got[first]}, expected {expected[first]}"


def main() -> int:
    layer = json.loads((HERE / "layer.json").read_text(encoding="utf-8"))
    inputs, expected = np.load(HERE / "inputs.npz"), np.load(HERE / "expected.npz")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        session = onnxruntime.InferenceSession(str(HERE / "model.onnx"), options, ["CPUExecutionProvider"])
        feeds = {value.name: read(inputs, value.name) for value in session.get_inputs()}
        results = session.run(list(layer["tolerances"]), feeds)
    except Exception as error:
        print(f"{layer['op']} does not run: {error}")
        return 1
    status = 0
    for (name, tolerance), got in zip(layer["tolerances"].items(), results, strict=True):
        problem = fault(got, read(expected, name), **tolerance)
        print(f"{layer['op']} ({layer['origin']}), {name}: {problem or 'matches'}")
        status |= bool(problem)
    return status


if __name__ == "__main__":
    sys.exit(main())
