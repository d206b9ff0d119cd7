"""Real modules, converted with a dynamic batch and run at other batch sizes, beside torch's two exporters.

    unshare -n python -m benchmarks.real_modules FOLDER [--count 300] [--peers] [--log run.jsonl] [--retry]

FOLDER is `generated/` of jansel/pytorch-jit-paritybench. A module counts if it runs in torch at every batch size that
is tried, within 5 s, and gives the same tensors twice.
The saved file is compared with torch here, not by `verify`.
"""

import argparse
import contextlib
import io
import logging
import runpy
import tempfile
import warnings
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from torch.utils import _pytree as pytree

import convkit as ck
from benchmarks.corpus import modules
from benchmarks.isolation import UNFIT, Log, apart, brief, preparing

BATCHES = (7, 2)


class Flat(torch.nn.Module):
    """Takes and gives tensors alone, so that every exporter gets the same call."""

    def __init__(self, module, call):
        super().__init__()
        self.module, (self.leaves, self.structure) = module, pytree.tree_flatten(call)

    def forward(self, *x):
        given = iter(x)
        leaves = [next(given) if isinstance(leaf, torch.Tensor) else leaf for leaf in self.leaves]
        args, kwargs = pytree.tree_unflatten(leaves, self.structure)
        return tuple(
            leaf for leaf in pytree.tree_leaves(self.module(*args, **kwargs)) if isinstance(leaf, torch.Tensor)
        )


def with_convkit(model, inputs, path):
    ck.map(ck.load(model, inputs, dynamic_shapes=[{0: "batch"}] * len(inputs))).save(path)


def with_dynamo(model, inputs, path):
    shapes = (tuple({0: torch.export.Dim.DYNAMIC} for _ in inputs),)
    torch.onnx.export(model, inputs, path, dynamic_shapes=shapes, external_data=False, verbose=False)


def with_torchscript(model, inputs, path):
    axes = {f"x_{index}": {0: "batch"} for index in range(len(inputs))}
    torch.onnx.export(model, inputs, path, input_names=list(axes), dynamic_axes=axes, opset_version=18, dynamo=False)


EXPORTERS = {"convkit": with_convkit, "torch.onnx.export": with_dynamo, "dynamo=False": with_torchscript}


def prepared(source, folder):
    """The model, its example, and other inputs with torch's results."""
    (script := Path(folder, "model.py")).write_text(source, encoding="utf-8")
    names = runpy.run_path(str(script))
    torch.manual_seed(0)
    model = Flat(names["make"](), names["example"]()).eval()
    example = tuple(leaf for leaf in model.leaves if isinstance(leaf, torch.Tensor))
    trials = []
    for batch in (len(example[0]), *BATCHES):
        shapes = [(batch, *x.shape[1:]) for x in example]
        inputs = [
            torch.rand(s) if x.is_floating_point() else x[:1].expand(s) for x, s in zip(example, shapes, strict=True)
        ]
        first, second = ([y.numpy().copy() for y in model(*(x.clone() for x in inputs))] for _ in range(2))
        assert first and all(np.array_equal(a, b) and np.isfinite(a).all() for a, b in zip(first, second, strict=True))
        trials.append((inputs, first))
    return model, example, trials


def judge(source, export):
    with tempfile.TemporaryDirectory() as folder, torch.no_grad(), contextlib.chdir(folder):
        try:
            with contextlib.redirect_stdout(io.StringIO()), preparing():
                model, example, trials = prepared(source, folder)
        except Exception as error:
            return UNFIT, brief(error)
        try:
            with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
                export(model, tuple(x.clone() for x in example), "model.onnx")
        except Exception as error:
            return "refused", brief(error)
        for inputs, expected in trials:
            try:
                session = onnxruntime.InferenceSession("model.onnx")
                feeds = {f"x_{index}": x.contiguous().numpy() for index, x in enumerate(inputs)}
                results = session.run(None, {each.name: feeds[each.name] for each in session.get_inputs()})
            except Exception as error:
                return "does not run", brief(error)
            try:
                for ours, theirs in zip(results, expected, strict=True):
                    np.testing.assert_allclose(ours, theirs, 1e-3, 1e-4 * np.abs(theirs).max(initial=1), strict=True)
            except (AssertionError, ValueError) as error:
                return "wrong", brief(error)
    return "right", ""


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--count", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--peers", action="store_true")
    parser.add_argument("--log", type=Path, help="a file of results to resume from and add to")
    parser.add_argument("--retry", action="store_true", help="run convkit again where the log says it was not right")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    onnxruntime.set_default_logger_severity(4)
    exporters = EXPORTERS if options.peers else {"convkit": with_convkit}
    with tempfile.TemporaryDirectory() as folder:  # so that no child has to import anything
        for export in exporters.values():
            export(
                Flat(torch.nn.Linear(2, 2), ([torch.ones(3, 2)], {})).eval(), (torch.ones(3, 2),), f"{folder}/m.onnx"
            )
    log, counts = Log(options.log), {label: Counter() for label in exporters}
    for module in modules(options.folder.resolve(), options.seed):
        for label, export in exporters.items():
            verdict, _ = log.rows.get(name := f"{label}: {module.name}", ("", ""))
            if not verdict or (options.retry and label == "convkit" and verdict not in ("right", UNFIT)):
                log.add(name, *apart(partial(judge, module.source, export), 60))
            if (verdict := log.rows[name][0]) == UNFIT:
                break
            counts[label][verdict] += 1
            if verdict != "right" and label == "convkit":
                print(module.name, *log.rows[name], sep=": ", flush=True)
        if counts["convkit"].total() >= options.count:
            break
    for label, count in counts.items():
        print(f"{label}: {count['right'] / count.total():.1%} of {count.total()} right; {dict(count)}")


if __name__ == "__main__":
    main()
