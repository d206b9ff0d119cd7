"""Translate a folder of PyTorch models, move their weights, and count those that match within 1e-4.

    python benchmarks/source_models.py FOLDER [--list models.json] [--only REGEX] [--gradients]

The list, in FOLDER, says how to build and feed each model:

    [{"source": "gan/models.py", "entry": "models:Generator(3)",
      "inputs": [[2, 3, 32, 32], {"ids": [2, 8], "below": 50}]}]

`source` is a file or a project under FOLDER. An input is a shape to fill with normal numbers, or
`ids` for integers. Gaps that the model does not run are reported, and do not count against it.
A model whose torch code fails, or gives other numbers on each call, is not counted.
"""

import argparse
import collections
import json
import re
from pathlib import Path

import numpy as np

import convkit as ck
from convkit.system.errors import RunError

TOLERANCE = 1e-4


def draw(spec, random):
    if isinstance(spec, dict):
        return random.integers(0, spec["below"], spec["ids"])
    return random.standard_normal(spec, "float32")


def outcome(folder, model, gradients):
    conversion = ck.map(ck.load(folder / model["source"]))
    random = np.random.default_rng(0)
    inputs = tuple(draw(spec, random) for spec in model["inputs"])
    try:
        options = {"entry": model["entry"], "gradients": gradients, "partial": True}
        parity = ck.verify(conversion, inputs, rtol=TOLERANCE, atol=TOLERANCE, layers=False, **options)
    except ck.UnmappedError:
        return "gap", ", ".join(sorted({gap.op for gap in conversion.gaps}))
    except RunError as error:
        return "not counted", str(error)
    if parity.is_random:
        return "not counted", "random"
    if parity.ok and conversion.gaps:
        return "match, with gaps elsewhere", parity.notes[-1]
    return "match" if parity.ok else "mismatch", parity.verdict if parity.ok else " ".join(repr(parity).split())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--list", default="models.json")
    parser.add_argument("--only", default="")
    parser.add_argument("--gradients", action="store_true", help="compare every parameter's gradient too")
    options = parser.parse_args()
    counts = collections.Counter()
    for model in json.loads((options.folder / options.list).read_text(encoding="utf-8")):
        if re.search(options.only, name := f"{model['source']} {model['entry']}"):
            status, detail = outcome(options.folder, model, options.gradients)
            counts[status] += 1
            print(f"{status:11} {name}: {detail[:400]}", flush=True)
    total = sum(counts.values()) - counts["not counted"]
    matched = sum(count for status, count in counts.items() if status.startswith("match"))
    print(f"{matched} of {total} match ({matched / max(total, 1):.1%}): {dict(counts)}")


if __name__ == "__main__":
    main()
