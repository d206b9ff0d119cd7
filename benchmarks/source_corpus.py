"""Real modules with weights, translated to Paddle, saved with `paddle.jit.save`, and converted on to ONNX.

    unshare -n python benchmarks/source_corpus.py CHECKOUT/generated [--count 100] [--seed 0] [--styles native exact]

A module counts if it runs on torch, has parameters, draws nothing, and gives the same finite numbers twice
and when it is built again with the same weights.
Its weights are disturbed, so that no norm is an identity.
Paddle's and onnxruntime's outputs must be within 1e-4 of the largest value.
With `--open-batch` the first axis of each input is left open in the export.
"""

import argparse
import collections
import importlib
import random
import sys
import tempfile
import warnings
from contextlib import contextmanager
from pathlib import Path

import corpus
import numpy as np

import convkit as ck
from convkit.system.worker import worker
from convkit.translate.probe import array_of

HELPER_LINES = 100


@contextmanager
def imported(file):
    warnings.simplefilter("ignore")
    for name in ("paddle_compat", file.stem):
        sys.modules.pop(name, None)
    sys.path.insert(0, str(file.parent))
    importlib.invalidate_caches()
    try:
        yield importlib.import_module(file.stem)
    finally:
        sys.path.pop(0)


def leaves(value):
    if isinstance(value, (list, tuple, dict)):
        items = [value[key] for key in sorted(value)] if isinstance(value, dict) else value
        return [leaf for item in items for leaf in leaves(item)]
    return [array_of(value)] if hasattr(value, "detach") else []


def in_torch(file):
    import torch

    with imported(file) as module, torch.no_grad():
        torch.manual_seed(0)
        model, (args, kwargs) = module.make().eval(), module.example()
        assert not kwargs and all(map(torch.is_tensor, args)) and 0 < sum(p.numel() for p in model.parameters()) < 3e7
        for held in model.state_dict().values():
            if held.is_floating_point() and held.numel():
                held.copy_(torch.randn_like(held) * 0.1 if not held.abs().max() < 1e4 else held)
                held.add_(torch.rand_like(held) * 0.2 * bool(held.min() == held.max()))
        weights, runs = {name: array_of(held) for name, held in model.state_dict().items()}, []
        twin = module.make().eval()  # it differs if the constructor draws something that is no weight
        twin.load_state_dict(model.state_dict())
        states = repr((random.getstate(), np.random.get_state()))
        for each_model in (model, model, twin):
            runs.append(leaves(each_model(*(each.clone() for each in args))))
        assert states == repr((random.getstate(), np.random.get_state()))  # two draws may agree by chance
        assert runs[0] and all(np.isfinite(a).all() and np.array_equal(a, b) for a, b in zip(*runs[:2], strict=True))
        assert agree(runs[0], runs[2])
    return weights, [each.numpy() for each in args], runs[0]


def in_paddle(file, weights, inputs, open_batch):
    """The outputs, and why the export failed if it did."""
    import paddle

    with imported(file) as module:
        model = ck.copy_weights(weights, module.make())
        model.eval()
        outputs = leaves(model(*map(paddle.to_tensor, inputs)))
        shapes = [[None, *each.shape[1:]] if open_batch else each.shape for each in inputs]
        specs = [
            paddle.static.InputSpec(s, x.dtype, f"x{i}") for i, (s, x) in enumerate(zip(shapes, inputs, strict=True))
        ]
        try:
            paddle.jit.save(model, str(file.with_name("saved")), specs)
        except Exception as error:
            return outputs, " ".join(str(error).split())[-260:]
    return outputs, ""


def agree(theirs, ours):
    return len(theirs) == len(ours) and all(
        a.shape == b.shape and np.allclose(a, b, 0, 1e-4 * max(1e-2, np.abs(a * 1.0).max(initial=0)))
        for a, b in zip(theirs, ours, strict=True)
    )


def judged(file, style, reference, open_batch):
    """How far the module gets, its lines of helpers, and what stopped it."""
    import onnxruntime

    weights, inputs, expected = reference
    conversion = ck.map(ck.load(file), style=style)
    lines = len(conversion.target.helper.splitlines())
    if conversion.gaps:
        return "gap", lines, f"{conversion.gaps[0].op}: {conversion.gaps[0].reason}"
    saved = conversion.save(file.parent / style) / file.name
    try:
        call = worker("Paddle code").call
        outputs, failure = call("source_corpus:in_paddle", saved, weights, inputs, open_batch, timeout=300)
    except ck.ConvkitError as error:
        return "raises", lines, " ".join(str(error).split())[:200]
    if not agree(expected, outputs):
        return "wrong", lines, "in Paddle"
    if failure:
        return "right", lines, failure
    try:
        onnx_file = ck.map(ck.load(saved.with_name("saved.json"))).save(saved.with_name("saved.onnx"))
        session = onnxruntime.InferenceSession(onnx_file, providers=["CPUExecutionProvider"])
        outputs = session.run(None, {each.name: inputs[int(each.name[1:])] for each in session.get_inputs()})
    except Exception as error:
        return "right", lines, " ".join(str(error).split())[:200]
    used = ", ".join(sorted({name for each in conversion.target.translations for name in each.uses.helpers}))
    return ("exported", lines, used) if agree(expected, outputs) else ("wrong", lines, "in ONNX")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--styles", nargs="+", default=["native", "exact"])
    parser.add_argument("--open-batch", action="store_true")
    parser.add_argument("--only", nargs="+", default=[], help="parts of the modules' names")
    parser.add_argument("--keep", type=Path, help="a folder for the modules that fall short")
    options = parser.parse_args()
    counts, done = {style: collections.Counter() for style in options.styles}, 0
    for module in corpus.modules(options.folder, options.seed):
        if options.only and not any(part in module.name for part in options.only):
            continue
        with tempfile.TemporaryDirectory() as folder:
            (file := Path(folder, "module.py")).write_text(module.source, encoding="utf-8")
            try:
                reference = worker("torch code").call("source_corpus:in_torch", file, timeout=60)
            except ck.ConvkitError:
                continue
            for style, count in counts.items():
                verdict, lines, why = judged(file, style, reference, options.open_batch)
                short = verdict == "exported" and lines <= HELPER_LINES
                count.update([verdict, *["exported with few helpers"] * short, *["no helpers"] * (not lines)])
                if verdict != "exported" or (style == "native" and not short):
                    print(f"{style:6} {verdict:8} {module.name}, {lines} lines: {why}", flush=True)
                    if options.keep:
                        (options.keep / f"{module.name}.py").write_text(module.source, encoding="utf-8")
        if (done := done + 1) == options.count:
            break
    for style, count in counts.items():
        print(f"{style}: {count['right'] + count['exported']} of {done} right: {dict(count)}")


if __name__ == "__main__":
    main()
