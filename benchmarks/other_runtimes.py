"""The architecture sweep's files in OpenVINO and in an older onnxruntime.

    pip install --no-deps --target OLD onnxruntime==1.20.1
    python -m benchmarks.other_runtimes OLD [--only REGEX] [--opset N]

Each file runs on the sweep's cases, and is judged against torch here. Where it is not right, `verify` is asked
in that same runtime, on its own cases: a wrong result that it passes counts as silent.
"""

import argparse
import logging
import re
import sys
import tempfile
import warnings
from collections import Counter, defaultdict
from contextlib import closing
from pathlib import Path

import numpy as np

import convkit as ck
from convkit.runtimes.runtime import RunOptions, Runtime, Session
from convkit.system.worker import worker

_sessions = {}


def run_old(folder, path, optimize, feeds, outputs):
    """In the child, which has imported no other onnxruntime."""
    sys.path.insert(0, folder)
    import onnxruntime

    assert onnxruntime.__file__.startswith(folder)
    if (path, optimize) not in _sessions:
        _sessions.clear()
        options = onnxruntime.SessionOptions()
        if not optimize:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        _sessions[path, optimize] = onnxruntime.InferenceSession(path, options)
    return _sessions[path, optimize].run(outputs, feeds)


class OldSession(Session):
    def __init__(self, *arguments):
        self.arguments = arguments

    def run(self, feeds, outputs):
        return worker("old onnxruntime").call("benchmarks.other_runtimes:run_old", *self.arguments, feeds, outputs)


class Old(Runtime):
    format = "onnx"

    def __init__(self, folder):
        self.folder = str(folder.resolve())
        self.name = next(folder.glob("onnxruntime-*.dist-info")).stem.replace("-", " ")

    def open(self, path, options):
        return OldSession(self.folder, str(path), options.optimize)


def judge(conversion, path, runtime, cases):
    from convkit.comparison.options import VerifyOptions
    from convkit.comparison.verification import verify

    try:
        with closing(runtime.open(path, RunOptions())) as session:
            for feeds, expected in cases:
                for ours, theirs in zip(session.run(feeds, conversion.graph.output_names), expected, strict=True):
                    np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-4, strict=True)
    except (AssertionError, ck.ConvkitError) as error:
        parity = verify(conversion, VerifyOptions(), runtime)
        verdict = (
            "stops" if isinstance(error, ck.ConvkitError) else "silent" if parity.ok else "wrong, and verify says so"
        )
        return verdict, f"{' '.join(str(error).split())[:300]}\n{parity!r}"
    return "right", ""


def main():
    import torch

    from benchmarks import architectures as sweep
    from convkit.runtimes.openvino import OPENVINO

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("old", type=Path, help="a folder that holds another onnxruntime")
    parser.add_argument("--only", default="", help="a regular expression for model types")
    parser.add_argument("--opset", type=int, default=16)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    runtimes, counts = [OPENVINO, Old(options.old)], defaultdict(Counter)
    for family, names in sweep.FAMILIES.items():
        for name in filter(re.compile(options.only).search, names.split()):
            model, example = sweep.build(name, family), sweep.inputs(name, family, 2, 7)
            source = ck.load(model, example, dynamic_shapes=sweep.axes(family, example))
            conversion = ck.map(source, opset=options.opset)
            with torch.no_grad():
                cases = [
                    ({key: x.numpy() for key, x in case.items()}, [x.numpy() for x in sweep.tensors(model(**case))])
                    for case in sweep.cases(name, family, example)
                ]
            with tempfile.TemporaryDirectory() as folder:
                path = conversion.save(Path(folder, "model.onnx"))
                for runtime in runtimes:
                    verdict, detail = judge(conversion, path, runtime, cases)
                    counts[runtime.name][verdict] += 1
                    if verdict != "right":
                        print(f"{name} in {runtime.name}: {verdict}: {detail}", flush=True)
    for name, count in counts.items():
        print(f"{name}: {count['right']} of {count.total()} right; {dict(count)}")
    return any(count["silent"] for count in counts.values())


if __name__ == "__main__":
    sys.exit(main())
