"""ONNX's node tests, each moved to three opsets, by convkit and by onnx's own version converter.

    python -m benchmarks.opsets [--match REGEX] [--no-peer]

The tests are those with tensor inputs and outputs that onnxruntime passes. Each file is judged in onnxruntime
against the test's stored outputs, and is right, refused, wrong, or one that does not run.
"""

import argparse
import collections
import re
import sys
import tempfile
from pathlib import Path

import onnx

import convkit as ck
from benchmarks.mnn_node_tests import collect, difference, reference_passes
from convkit.routes.onnx_onnx import ROUTE
from convkit.runtimes.onnxruntime import OrtSession
from convkit.system.worker import Worker

OPSETS = (11, 17, ROUTE.opsets[-1])
KINDS = ("right", "refused", "does not run", "wrong")


def judged(path, feeds, expected):
    try:
        problem = difference(OrtSession(path).run(feeds), expected)
    except ck.ConvkitError as error:
        return "does not run", str(error)
    return "wrong" if problem else "right", problem


def ours(model, opset, path):
    conversion = ck.map(ck.load(model), "onnx", opset=opset)
    if conversion.gaps:
        gap = conversion.gaps[0]
        assert not gap.traceback, gap.traceback
        raise ck.ConvkitError(f"{gap.op}: {gap.reason}")
    conversion.save(path)


def converted_by_onnx(model, opset, path):
    onnx.save(onnx.version_converter.convert_version(model, opset), path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--match", default="", help="run only the tests whose names match")
    parser.add_argument("--no-peer", action="store_true")
    options, child = parser.parse_args(), Worker("onnx")  # onnx's converter can abort
    tools = {"convkit": ours}
    if not options.no_peer:
        tools["onnx.version_converter"] = lambda *arguments: child.call(
            "benchmarks.opsets:converted_by_onnx", *arguments
        )
    counts, refused = collections.defaultdict(collections.Counter), collections.Counter()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        for name, model, feeds, expected in collect():
            if not re.search(options.match, name) or not reference_passes(model, feeds, expected):
                continue
            for tool, opset in ((tool, opset) for tool in tools for opset in OPSETS):
                try:
                    tools[tool](model, opset, path)
                    kind, detail = judged(path, feeds, expected)
                except ck.ConvkitError as error:
                    kind, detail = "refused", str(error)
                counts[tool, opset][kind] += 1
                if tool == "convkit" and kind == "refused":
                    refused[f"{opset} {detail[:110]}"] += 1
                elif tool == "convkit" and kind != "right":
                    print(kind, name, opset, " ".join(detail.split())[:200], flush=True)
    print(*(f"{count:4} {detail}" for detail, count in refused.most_common()), sep="\n")
    print(f"| tool | opset | tests | {' | '.join(KINDS)} |\n|{'---|' * 7}")
    for (tool, opset), count in counts.items():
        right = f"{count['right']} ({count['right'] / count.total():.1%})"
        print(
            f"| {tool} | {opset} | {count.total()} | {right} | {' | '.join(str(count[kind]) for kind in KINDS[1:])} |"
        )
    return any(counts["convkit", opset][kind] for opset in OPSETS for kind in KINDS[2:])


if __name__ == "__main__":
    sys.exit(main())
