"""PyTorch's own samples of its functions, methods and layers, written as code and translated to Paddle.

    python benchmarks/source_opinfo.py [--dtype int64] [--samples 30] [--seed 0] [--only REGEX] [--style native]

It takes the OpInfo and ModuleInfo entries that have a rule. Results, and the gradients of float inputs,
must have torch's dtype, shape and values (rtol and atol 1e-4). A sample may be a gap, or raise in
Paddle; only `wrong` breaks the promise.
"""

import argparse
import collections
import copy
import random
import re
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np

import convkit as ck
from convkit.system.errors import RunError
from convkit.system.worker import worker
from convkit.translate.native_tables import ROWS
from convkit.translate.probe import array_of

VERDICTS = ("right", "gap", "raises", "wrong")
UNDEFINED = re.compile(r"(new_)?empty|resize_|linalg\.(eigh|svd|qr)$|svd$|multinomial|bernoulli|.*dropout")
"""Results that hold uninitialised memory, are random, or whose signs are free."""


def leaves(value):
    if isinstance(value, (list, tuple)):
        return [leaf for item in value for leaf in leaves(item)]
    return [] if value is None else [value]


def outcome_of(function, arrays, tensor, number):
    """The result's arrays, then the gradients: by turns of all the float inputs, of the first, and of the last."""
    inputs = [tensor(array) for array in arrays]
    found = [array_of(leaf) for leaf in leaves(function(*inputs))]
    floats = [index for index, array in enumerate(arrays) if array.dtype.kind == "f"]
    learned = (floats, floats[:1], floats[-1:])[number % 3]
    inputs = [tensor(array).requires_grad_(index in learned) for index, array in enumerate(arrays)]
    try:
        results = leaves(function(*inputs))
        results = [each for each in results if getattr(each, "requires_grad", False) and not each.is_complex()]
        weights = [np.random.default_rng(0).uniform(1, 2, tuple(each.shape)) for each in results]
        terms = [
            (r * tensor(np.array(w, r.detach().numpy().dtype))).sum() for r, w in zip(results, weights, strict=True)
        ]
        sum(terms[1:], terms[0]).backward()
    except Exception:
        return found, None
    pairs = zip(inputs, arrays, strict=True)
    return found, [np.zeros_like(array) if x.grad is None else np.array(x.grad.numpy()) for x, array in pairs]


def run_in_paddle(file, number, arrays, weights):
    import paddle

    names = run_in_paddle.__dict__.get(file)
    if names is None:
        warnings.simplefilter("ignore")
        sys.modules.pop("paddle_compat", None)
        sys.path.insert(0, str(Path(file).parent))
        exec(compile(Path(file).read_text(encoding="utf-8"), file, "exec"), names := {})
        sys.path.pop(0)
        run_in_paddle.__dict__[file] = names
    return outcome_of(built(names, number, weights, ck.copy_weights), arrays, paddle.to_tensor, number)


def built(names, number, weights, load):
    """A case as a function of its tensors. A layer is built anew for each call, with these weights."""
    if f"build_{number}" not in names:
        return names[f"case_{number}"]

    def call(*inputs):
        layer = names[f"build_{number}"](*(x.detach() for x in inputs))
        load(weights, layer)
        return names[f"case_{number}"](layer, *inputs)

    return call


class Writer:
    """Writes one sample's arguments as code, and keeps its tensors."""

    def __init__(self):
        self.arrays = []

    def text(self, value):
        import torch

        if isinstance(value, torch.Tensor):
            self.arrays.append(array_of(value))
            return f"x{len(self.arrays) - 1}"
        if isinstance(value, (list, tuple)):
            items = "".join(f"{self.text(item)}, " for item in value)
            return f"[{items}]" if isinstance(value, list) else f"({items})"
        if isinstance(value, float) and not np.isfinite(value):
            return f"float('{value}')"
        if isinstance(value, torch.device):
            return repr(str(value))
        if isinstance(value, np.generic):
            return repr(value.item())
        if not isinstance(value, (int, float, str, type(None), torch.dtype, torch.memory_format, torch.layout)):
            raise TypeError(value)
        return repr(value)

    def arguments(self, args, kwargs):
        return ", ".join([*map(self.text, args), *(f"{key}={self.text(value)}" for key, value in kwargs.items())])

    @property
    def parameters(self):
        return ", ".join(f"x{index}: torch.Tensor" for index in range(len(self.arrays)))


def entries(dtype):
    """Each name that has a rule, with a function that gives its samples as constructor and call arguments."""
    from torch.testing._internal import common_methods_invocations, common_modules

    from convkit.translate import ROUTE

    rules = ROUTE.rules()
    for entry in common_methods_invocations.op_db:
        if dtype in entry.supported_dtypes("cpu") and not UNDEFINED.match(entry.name):

            def of_op(entry=entry):
                return [(None, ((s.input, *s.args), s.kwargs)) for s in entry.sample_inputs("cpu", dtype)]

            for op in (f"torch.{entry.name}", f"torch.Tensor.{entry.name}", f"torch.Tensor.{entry.name}_"):
                yield from [(op, of_op)] * (op in rules)
    for entry in common_modules.module_db if dtype.is_floating_point else ():

        def of_layer(entry=entry):
            made = entry.module_inputs_func(entry, device="cpu", dtype=dtype, requires_grad=False, training=False)
            parts = [(each.constructor_input, each.forward_input) for each in made if each.forward_input]
            return [tuple((part.args, part.kwargs) for part in pair) for pair in parts]

        yield from [(f"torch.{entry.name}", of_layer)] * (f"torch.{entry.name}" in rules)


def written(op, number, construction, call):
    writer, (args, kwargs) = Writer(), call
    if construction:
        layer, fed = writer.arguments(*construction), writer.arguments(args, kwargs)
        text = f"def build_{number}({writer.parameters}): return {op}({layer})\n"
        return f"{text}def case_{number}(layer, {writer.parameters}): return layer({fed})\n", writer.arrays
    if op.startswith("torch.Tensor."):
        op, args = f"{writer.text(args[0])}{'.clone()' * op.endswith('_')}.{op.rpartition('.')[2]}", args[1:]
    result = f"{op}({writer.arguments(args, kwargs)})"
    return f"def case_{number}({writer.parameters}): return {result}\n", writer.arrays


def expected(text, number, arrays):
    """What torch gives and the layer's weights; it raises if the result is random."""
    import torch

    exec(text, names := {"torch": torch})
    build = names.get(f"build_{number}")
    weights = build and copy.deepcopy(build(*map(torch.tensor, arrays)).state_dict())
    function = built(names, number, weights, lambda state, layer: layer.load_state_dict(state))
    before = torch.get_rng_state()
    first = outcome_of(function, arrays, torch.tensor, number)
    draws = not build and not torch.equal(before, torch.get_rng_state())  # building a layer always draws
    if draws or difference(first[0], outcome_of(function, arrays, torch.tensor, number)[0]):
        raise ValueError("random")
    return first, weights and {name: value.numpy() for name, value in weights.items()}


def difference(theirs, ours):
    if len(theirs) != len(ours):
        return f"{len(ours)} results for {len(theirs)}"
    for a, b in zip(theirs, ours, strict=True):
        if (a.dtype, a.shape) != (b.dtype, b.shape):
            return f"{b.dtype}{list(b.shape)} for {a.dtype}{list(a.shape)}"
        if not (np.allclose(b, a, 1e-4, 1e-4, equal_nan=True) if a.dtype.kind in "fc" else np.array_equal(a, b)):
            return "values"
    return ""


def judged(op, samples, style):
    """The verdict, the detail and the code of each sample that torch runs."""
    cases = {}
    for number, sample in enumerate(samples):
        try:
            text, arrays = written(op, number, *sample)
            cases[number] = text, arrays, *expected(text, number, arrays)
        except Exception:  # it cannot be written as code, or it is random, or this form of the op does not take it
            continue
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "cases.py")
        file.write_text("import torch\n" + "".join(case[0] for case in cases.values()), encoding="utf-8")
        conversion = ck.map(ck.load(file), style=style)
        gaps = {int(re.search(r"\d+", gap.origin.text)[0]): gap.reason for gap in conversion.gaps}
        saved = str(conversion.save(Path(folder, "out"), partial=True) / file.name)
        for number, (text, arrays, theirs, weights) in cases.items():
            shown = " ".join(re.findall(r"return (.*)", text)) + f" on {[list(array.shape) for array in arrays]}"
            if number in gaps:
                yield "gap", gaps[number], shown
                continue
            try:
                ours = worker("Paddle").call("source_opinfo:run_in_paddle", saved, number, arrays, weights, timeout=60)
            except RunError as error:
                yield "raises", " ".join(str(error).split())[:120], shown
                continue
            if wrong := difference(theirs[0], ours[0]):
                yield "wrong", wrong, shown
            elif theirs[1] is None or not any(each.any() for each in theirs[1]):
                yield "right", "", shown
            elif ours[1] is None:
                yield "raises", "in the backward pass", shown
            else:
                yield (
                    ("wrong", f"gradient: {wrong}", shown)
                    if (wrong := difference(theirs[1], ours[1]))
                    else ("right", "", shown)
                )


def main():
    import torch

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--samples", type=int, default=30, help="for each entry, at most")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="")
    parser.add_argument("--style", default="exact", help="for native, only the names that have a row")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    counts = collections.Counter()
    for op, samples in entries(getattr(torch, options.dtype)):
        if re.search(options.only, op) and (options.style == "exact" or op in ROWS):
            torch.manual_seed(options.seed)
            drawn = samples()
            random.Random(options.seed).shuffle(drawn)
            found = list(judged(op, drawn[: options.samples], options.style))
            counts.update(verdict for verdict, _, _ in found)
            for verdict in VERDICTS[1:]:
                if alike := [each for each in found if each[0] == verdict]:
                    print(f"{verdict:6} {op} {len(alike)}/{len(found)}: {alike[0][1]} | {alike[0][2]}", flush=True)
    print(f"{counts['right']} of {counts.total()} samples right: {dict(counts)}")


if __name__ == "__main__":
    main()
