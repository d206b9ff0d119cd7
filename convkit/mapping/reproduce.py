"""Run the model beside this file on inputs.npz, and compare with expected.npz. Exit 1 on a mismatch, else 0.

Needs only NumPy and the model's runtime. layer.json names the op and holds the tolerances.
"""

import json
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np


def read_layer(folder: Path) -> dict[str, Any]:
    """layer.json, as version 2."""
    layer: dict[str, Any] = json.loads((folder / "layer.json").read_text(encoding="utf-8"))
    if layer["version"] == 1 and "tolerances" in layer:
        outputs = [{"name": name, "array": name, **limits} for name, limits in layer.pop("tolerances").items()]
        with np.load(folder / "inputs.npz") as arrays:
            names = dict.fromkeys(key.partition("[")[0] for key in arrays)
        inputs = [{"name": name, "array": name} for name in names]
        layer |= {"version": 2, "format": "onnx", "inputs": inputs, "outputs": outputs}
    elif layer["version"] == 1:
        inputs = [{"name": name, "array": f"arr_{index}"} for index, name in enumerate(layer["inputs"])]
        outputs = [output | {"array": f"arr_{index}"} for index, output in enumerate(layer["outputs"])]
        layer |= {"version": 2, "format": "mnn", "inputs": inputs, "outputs": outputs}
    if layer["version"] != 2:
        raise ValueError(f"layer.json is of version {layer['version']}, and this script reads 1 and 2")
    return layer


def read(file: Path, name: str) -> Any:
    """One tensor, or the list of a sequence's elements."""
    with np.load(file) as arrays:
        return arrays[name] if name in arrays else [arrays[key] for key in arrays if key.startswith(f"{name}[")]


def run_onnx(model: Path, feeds: dict[str, Any], names: list[str], layer: Any = None) -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options, providers = onnxruntime.SessionOptions(), layer.get("providers", "CPUExecutionProvider")
    if not layer.get("optimize"):
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    listed = [providers] if isinstance(providers, str) else [x if isinstance(x, str) else tuple(x) for x in providers]
    session = onnxruntime.InferenceSession(str(model), options, listed)
    return session.run(names, {value.name: feeds.get(value.name, []) for value in session.get_inputs()})


def run_openvino(model: Path, feeds: dict[str, Any], names: list[str], layer: Any) -> Any:
    sys.modules["openvino.tools"] = None  # type: ignore[assignment]  # importing the converter sends telemetry
    import openvino

    compiled = openvino.Core().compile_model(str(model), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    results = compiled({i: feeds[n] for i, port in enumerate(compiled.inputs) for n in port.get_names() if n in feeds})
    by_name = {name: results[port] for port in compiled.outputs for name in port.get_names()}
    return [by_name.get(name, results[index]) for index, name in enumerate(names)]


def run_reference(model: Path, feeds: dict[str, Any], names: list[str], layer: Any) -> Any:
    from onnx.reference import ReferenceEvaluator

    results: Any = ReferenceEvaluator(str(model)).run(names, feeds)
    return [each if isinstance(each, list) else np.asarray(each) for each in results]


def run_mnn(model: Path, feeds: dict[str, Any], names: list[str], layer: Any) -> Any:
    import MNN

    types = {"float32": MNN.expr.float, "int32": MNN.expr.int, "uint8": MNN.expr.uint8, "int8": MNN.expr.int8}
    inputs = [MNN.expr.const(x.tobytes(), list(x.shape), MNN.expr.NCHW, types[x.dtype.name]) for x in feeds.values()]
    results = MNN.nn.load_module_from_file(str(model), list(feeds), names).forward(inputs)
    if len(results) != len(names):
        raise RuntimeError("MNN gave no outputs")
    # MNN has few dtypes, so only values are compared.
    return [np.zeros(each.shape) if 0 in each.shape else np.array(each.read(), np.float64) for each in results]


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


def main(folder: Path) -> int:
    layer = read_layer(folder)
    feeds = {each["name"]: read(folder / "inputs.npz", each["array"]) for each in layer["inputs"]}
    runners = {"onnx": run_onnx, "mnn": run_mnn, "openvino": run_openvino, "reference": run_reference}
    runtime = layer.get("runtime", layer["format"])
    if runtime not in runners:
        print(f"The fault was seen in {runtime}, which this script cannot call. It runs the model as usual.")
    run = runners.get(runtime, runners[layer["format"]])
    try:
        results = run(folder / f"model.{layer['format']}", feeds, [each["name"] for each in layer["outputs"]], layer)
    except Exception as error:
        print(f"{layer['op']} does not run: {error}")
        return 1
    status = 0
    for output, got in zip(layer["outputs"], results, strict=True):
        problem = fault(got, read(folder / "expected.npz", output["array"]), output["rtol"], output["atol"])
        print(f"{layer['op']} ({layer['origin']}), {output['name']}:", f"MISMATCH, {problem}" if problem else "matches")
        status |= bool(problem)
    return status


if __name__ == "__main__":
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    sys.exit(main(Path(__file__).resolve().parent))
