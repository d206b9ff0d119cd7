"""The time to find a planted fault in bert-base: `compare`, and Polygraphy comparing all outputs.

    pip install --no-deps --target PEER polygraphy
    python -m benchmarks.comparing PEER [--repeat N] [--length N] [--folder DIR]

Both get the same two files and one batch of inputs, and each run is a fresh process, timed from start to exit.
Polygraphy goes through its Python API, which spares it the JSON that its command line needs for two models.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx

import convkit as ck

OURS = """
import sys, numpy, convkit as ck
parity = ck.compare(sys.argv[1], sys.argv[2], dict(numpy.load(sys.argv[3])))
print(*(layer.name for layer in parity.culprits), sep=", ")
"""
POLYGRAPHY = """
import sys, numpy
from polygraphy import constants
from polygraphy.backend.onnx import BytesFromOnnx, ModifyOutputs, OnnxFromPath
from polygraphy.backend.onnxrt import OnnxrtRunner, SessionFromOnnx
from polygraphy.comparator import Comparator, SimpleCompareFunc
marked = (BytesFromOnnx(ModifyOutputs(OnnxFromPath(path), outputs=constants.MARK_ALL)) for path in sys.argv[1:3])
runners = [OnnxrtRunner(SessionFromOnnx(model), name=name) for model, name in zip(marked, "ab")]
results = Comparator.run(runners, data_loader=[dict(numpy.load(sys.argv[3]))])
accuracy = Comparator.compare_accuracy(results, compare_func=SimpleCompareFunc(rtol=1e-3, atol=1e-4))
(outputs,) = accuracy[0]["a", "b"]
print(sum(not each for each in outputs.values()), "of", len(outputs), "outputs differ")
"""


def another_axis(model):
    """The graph keeps its names."""
    node = [node for node in model.graph.node if node.op_type == "Softmax"][6]
    node.attribute[0].i = -2
    return node.name


def another_node(model):
    """The graph gains a value, so `compare` pairs values by their numbers."""
    index, node = [pair for pair in enumerate(model.graph.node) if pair[1].op_type == "Erf"][6]
    name, extra = node.name, onnx.helper.make_node("Tanh", [node.input[0]], ["planted"], "planted")
    node.input[0] = "planted"
    model.graph.node.insert(index, extra)
    return name


def timed(code, files, peer):
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(peer), *sys.path]), "POLYGRAPHY_AUTOINSTALL_DEPS": "0"}
    start, before = time.perf_counter(), os.times()
    done = subprocess.run([sys.executable, "-c", code, *files], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    return time.perf_counter() - start, sum(os.times()[2:4]) - sum(before[2:4]), done.stdout.splitlines()[-1]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("peer", type=Path, help="a folder that holds polygraphy")
    parser.add_argument("--repeat", type=int, default=3)
    parser.add_argument("--length", type=int, default=128)
    parser.add_argument("--folder", type=Path, help="where to keep the files")
    options, right = parser.parse_args(), True
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.folder or Path(scratch)
        good, inputs = folder / "good.onnx", folder / "inputs.npz"
        if not good.exists():
            ck.map(ck.load("google-bert/bert-base-uncased", task="feature-extraction")).save(good)
        ids = np.random.default_rng(0).integers(1000, 20000, (1, options.length))
        np.savez(inputs, input_ids=ids, attention_mask=np.ones_like(ids), token_type_ids=np.zeros_like(ids))
        print("| fault | tool | median s | range | CPU s | says |\n" + "|---" * 6 + "|")
        for plant in (another_axis, another_node):
            model, bad = onnx.load(good), folder / f"{plant.__name__}.onnx"
            guilty = plant(model)
            onnx.save(model, bad)
            del model
            tools = {"convkit": OURS, "Polygraphy": POLYGRAPHY}
            rounds = [
                [timed(code, (good, bad, inputs), options.peer) for code in tools.values()]
                for _ in range(options.repeat)
            ]
            for tool, runs in zip(tools, zip(*rounds, strict=True), strict=True):
                wall, cpu, said = zip(*runs, strict=True)
                figures = (
                    f"{statistics.median(wall):.1f} | {min(wall):.1f} to {max(wall):.1f} | {statistics.median(cpu):.1f}"
                )
                print(f"| {plant.__name__.replace('_', ' ')} | {tool} | {figures} | {said[0]} |", flush=True)
            right &= all(ours[2] == guilty for ours, _ in rounds)
    return not right


if __name__ == "__main__":
    sys.exit(main())
