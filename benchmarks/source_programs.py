"""Random programs of views, writes and indexing, translated to Paddle and compared with torch.

    python benchmarks/source_programs.py [--count 1000] [--first 0] [--style native]

Results must have torch's dtype, shape and values, and so must the gradients of the float inputs where torch has any.
A program may be a gap, or raise in Paddle; only `wrong` breaks the promise.
"""

import argparse
import collections
import runpy
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np

import convkit as ck
from convkit.system.errors import RunError
from convkit.system.worker import worker
from convkit.translate.probe import array_of


def outcome(file, arrays, tensor):
    """The results, and the gradients or nothing."""
    warnings.simplefilter("ignore")
    sys.modules.pop("paddle_compat", None)
    sys.path.insert(0, str(Path(file).parent))
    try:
        model = runpy.run_path(str(file))["Model"]()
    finally:
        sys.path.pop(0)
    results = [array_of(each) for each in model(*(tensor(array.copy()) for array in arrays))]
    leaves = [tensor(array.copy()).requires_grad_(array.dtype.kind == "f") for array in arrays]
    try:
        learning = [each for each in model(*(leaf.clone() for leaf in leaves)) if each.requires_grad]
        weights = [np.random.default_rng(0).integers(1, 9, tuple(each.shape)) for each in learning]
        sum((x * tensor(np.array(w, "float32"))).sum() for x, w in zip(learning, weights, strict=True)).backward()
    except Exception:
        return results, None
    return results, [np.zeros(tuple(x.shape), "float32") if x.grad is None else array_of(x.grad) for x in leaves]


def in_paddle(file, arrays):
    import paddle

    return outcome(file, arrays, paddle.to_tensor)


def differs(theirs, ours):
    return any(
        (a.dtype, a.shape) != (b.dtype, b.shape) or not np.allclose(a, b, 1e-4, 1e-4 * max(1, np.abs(a * 1.0).max()))
        for a, b in zip(theirs, ours, strict=True)
    )


def judged(program, style, folder):
    import torch

    file = folder / "model.py"
    file.write_text(program.source, encoding="utf-8")
    conversion = ck.map(ck.load(file), style=style)
    if conversion.gaps:
        return "gap", str(conversion.gaps[0].op)
    arrays = [tensor.numpy() for tensor in program.example().values()]
    theirs, saved = outcome(file, arrays, torch.from_numpy), conversion.save(folder / "out") / file.name
    try:
        ours = worker("Paddle code").call("source_programs:in_paddle", saved, arrays, timeout=60)
    except RunError as error:
        return "crashes" if str(error).startswith("Paddle code") else "raises", " ".join(str(error).split())[:110]
    if differs(theirs[0], ours[0]):
        return "wrong", "values"
    if theirs[1] is None or not all(np.isfinite(each).all() for each in theirs[1]) or not any(map(np.any, theirs[1])):
        return "right", ""
    if ours[1] is None:
        return "raises", "in the backward pass"
    return ("wrong", "gradients") if differs(theirs[1], ours[1]) else ("right", "")


def main():
    from program_generator import generate

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--style", default="exact")
    options = parser.parse_args()
    warnings.simplefilter("ignore")

    def judge(program):
        with tempfile.TemporaryDirectory() as folder:
            return judged(program, options.style, Path(folder))

    counts = collections.Counter()
    for seed in range(options.first, options.first + options.count):
        program = generate(seed)
        verdict, why = judge(program)
        counts[verdict] += 1
        for line in reversed(program.lines) if verdict in ("wrong", "crashes") else ():
            shorter = program.with_lines([each for each in program.lines if each != line])
            program = shorter if shorter.lines and judge(shorter)[0] == verdict else program
        if verdict != "right":
            shown = "; ".join(program.lines) if verdict in ("wrong", "crashes") else ""
            print(f"{verdict:7} {seed}: {why} | {shown}", flush=True)
    print(f"{counts['right']} of {counts.total()} programs right: {dict(counts)}")


if __name__ == "__main__":
    main()
