"""Time `convkit convert --no-verify` against paddle2onnx as whole processes, and their models in onnxruntime.

    python benchmarks/paddle_speed.py --peer PATH/TO/bin/paddle2onnx

The peer needs an environment of its own, with paddle2onnx 2.1.0 and paddlepaddle 3.3.1. The two
sides take turns, so that a busy machine slows both alike.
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
import onnxruntime as ort
from paddle_models import export

OPSET = "17"


def seconds(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def compare(ours, theirs, rounds):
    """The median time of each, and the median of their ratio in each round."""
    ours(), theirs()
    pairs = []
    for turn in range(rounds):
        order = 1 if turn % 2 else -1
        pairs.append([seconds(action) for action in (ours, theirs)[::order]][::order])
    return *(statistics.median(side) for side in zip(*pairs, strict=True)), statistics.median(a / b for a, b in pairs)


def process(*command):
    environment = {**os.environ, "POLYGRAPHY_INSTALL_CMD": "/bin/false"}  # the peer installs packages otherwise
    return lambda: subprocess.run([*map(str, command)], check=True, capture_output=True, env=environment)


def inference(path, image):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    session = ort.InferenceSession(path, options)
    return lambda: session.run(None, {"x": image})[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peer", required=True, help="the paddle2onnx program")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    image = np.random.default_rng(0).standard_normal((1, 3, 224, 224)).astype(np.float32)
    for family in ("resnet18", "mobilenet_v3_small"):
        with tempfile.TemporaryDirectory() as folder:
            model, mine, peers = (Path(folder, name) for name in ("model", "ours.onnx", "theirs.onnx"))
            export(family, model, size=224)
            flags = ("--no-verify", "--force", "--opset", OPSET)
            ours = process(sys.executable, "-m", "convkit", "convert", model, "-o", mine, *flags)
            files = ("--model_dir", folder, "--model_filename", "model.json", "--params_filename", "model.pdiparams")
            theirs = process(options.peer, *files, "--save_file", peers, "--opset_version", OPSET)
            a, b, ratio = compare(ours, theirs, options.rounds)
            print(f"{family}: convert {a:.2f} s, paddle2onnx {b:.2f} s, ratio {ratio:.2f}", flush=True)
            runs = [inference(path, image) for path in (mine, peers)]
            np.testing.assert_allclose(runs[0](), runs[1](), rtol=1e-3, atol=1e-3)
            a, b, ratio = compare(*runs, options.rounds * 30)
            print(f"{family}: latency {a * 1e3:.2f} ms, paddle2onnx's {b * 1e3:.2f} ms, ratio {ratio:.3f}", flush=True)


if __name__ == "__main__":
    main()
