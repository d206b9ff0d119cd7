"""ONNX's own node tests in MNN: those with tensor inputs and outputs that onnxruntime passes.

    python benchmarks/mnn_node_tests.py [--results FILE] [--retry] [--match REGEX]

Each is right, refused when mapping, wrong, or an error. With --results, a run goes on where the last one stopped.
"""

import argparse
import collections
import json
import re
import sys
import warnings
from contextlib import closing
from pathlib import Path

import numpy as np
import onnx

import convkit as ck
from convkit.runtimes.onnxruntime import OrtSession

RTOL, ATOL = 1e-3, 1e-4


def collect():
    """The name, model, inputs and expected outputs of each test that has only tensors."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from onnx.backend.test.case.node import collect_testcases

        cases = collect_testcases(None)
    for case in cases:
        graph = case.model.graph
        if all(value.type.HasField("tensor_type") for value in (*graph.input, *graph.output)):
            inputs, outputs = (
                [onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x) for x in side]
                for side in case.data_sets[0]
            )
            yield case.name, case.model, dict(zip((value.name for value in graph.input), inputs, strict=False)), outputs


def difference(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        if ours.shape != theirs.shape:
            return f"shape {ours.shape}, expected {theirs.shape}"
        exact = theirs.dtype.kind != "f"
        if not ((ours == theirs) if exact else np.isclose(ours, theirs, RTOL, ATOL, equal_nan=True)).all():
            return f"got {ours.ravel()[:6]}, expected {theirs.ravel()[:6]}"
    return ""


def reference_passes(model, feeds, expected):
    if any(array.dtype.kind == "V" or array.dtype.isbuiltin == 2 for array in (*feeds.values(), *expected)):
        return False  # onnxruntime's NumPy interface lacks these types
    try:
        return not difference(OrtSession(model.SerializeToString()).run(feeds), expected)
    except ck.ConvkitError:
        return False


def outcome(model, feeds, expected):
    try:
        conversion = ck.map(ck.load(model))
        if conversion.gaps:
            gap = conversion.gaps[0]
            return "error" if gap.traceback else "refused", f"{gap.op}: {gap.reason}"
        with closing(conversion.target.runner()) as runner:
            problem = difference(runner.run(feeds), expected)
    except Exception as error:
        return "error", f"{type(error).__name__}: {error}"
    return "wrong" if problem else "right", problem


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, help="a file that keeps the outcomes")
    parser.add_argument("--retry", action="store_true", help="run again the kept tests that were not right")
    parser.add_argument("--match", default="", help="run only the tests whose names match")
    options = parser.parse_args()
    results = json.loads(options.results.read_text()) if options.results and options.results.exists() else {}
    try:
        for name, *case in collect():
            kept = results.get(name, [None])[0]
            if re.search(options.match, name) and not (kept in ("right", "left out") or (kept and not options.retry)):
                results[name] = outcome(*case) if kept or reference_passes(*case) else ("left out", "")
    finally:
        if options.results:
            options.results.write_text(json.dumps(results, indent=0))
    counts = collections.Counter(kind for kind, _ in results.values() if kind != "left out")
    for name, (kind, detail) in results.items():
        if kind in ("wrong", "error"):
            print(kind, name, " ".join(detail.split())[:240])
    refused = collections.Counter(detail.split(":")[0] for kind, detail in results.values() if kind == "refused")
    print("refused:", ", ".join(f"{op} {count}" for op, count in refused.most_common()))
    print(
        ", ".join(f"{counts[k]} {k} ({counts[k] / counts.total():.1%})" for k in ("right", "refused", "wrong", "error"))
    )
    return bool(counts["wrong"] or counts["error"])


if __name__ == "__main__":
    sys.exit(main())
