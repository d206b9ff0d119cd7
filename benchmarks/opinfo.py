"""PyTorch's own operator samples through convkit, and through torch.onnx.export.

    python benchmarks/opinfo.py                              # every sample of every entry
    python benchmarks/opinfo.py --samples 2 --peer           # beside torch.onnx.export
    python benchmarks/opinfo.py --log run.jsonl --retry      # resume, and try again what was not right

Each tensor of a sample is an input of the model. The written file runs in onnxruntime with default
settings and is compared with torch here, not by convkit's own verification. A random sample runs
many times on each side, and each element must have the same distribution.
"""

from __future__ import annotations

import argparse
import contextlib
import copy
import io
import json
import logging
import random
import re
import tempfile
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import onnxruntime
import torch
from torch.testing._internal import common_methods_invocations as invocations
from torch.utils import _pytree as pytree

import convkit as ck

VERDICTS = ("right", "gap", "not captured", "does not run", "wrong")
"""From best to worst. An entry gets the worst verdict among its samples."""
BATCH = 32
"""Samples that share one capture. A batch that is not right is taken apart."""
_UNINITIALISED = re.compile(r"(new_)?empty|resize_")
_DRAWS, _MOST_APART = 200, 0.3  # two samples of one distribution lie further apart 3 times in 10**8
_TOLERANCES = {"float16": (1e-2, 1e-2)}

Exporter = Callable[[torch.nn.Module, tuple[torch.Tensor, ...], Path, int], None]


@dataclass(frozen=True)
class Outcome:
    verdict: str
    detail: str = ""


@dataclass(frozen=True)
class Sample:
    """One call of an op, with its tensors set apart from its other arguments."""

    function: Callable[..., Any]
    leaves: list[Any]
    structure: Any

    @property
    def tensors(self) -> list[torch.Tensor]:
        return [leaf for leaf in self.leaves if isinstance(leaf, torch.Tensor)]

    def __call__(self, tensors: Iterator[torch.Tensor]) -> list[Any]:
        leaves = [next(tensors) if isinstance(leaf, torch.Tensor) else leaf for leaf in self.leaves]
        args, kwargs = pytree.tree_unflatten(leaves, self.structure)
        # OpInfo seeds random ops behind our back, which would hide that they are random.
        with mock.patch.object(invocations, "wrapper_set_seed", lambda op, *a, **k: op(*a, **k)):
            return [leaf for leaf in pytree.tree_leaves(self.function(*args, **kwargs)) if leaf is not None]

    def expected(self) -> list[Any]:
        return self(map(copy.deepcopy, self.tensors))  # unlike clone, this keeps a view's strides and offset

    def __str__(self) -> str:
        shown = [f"{x.dtype}{list(x.shape)}"[6:] if isinstance(x, torch.Tensor) else x for x in self.leaves]
        return str(pytree.tree_unflatten(shown, self.structure))


class Calls(torch.nn.Module):
    """Samples side by side, sharing nothing."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        super().__init__()
        self.samples = samples

    def forward(self, *x: torch.Tensor) -> tuple[Any, ...]:
        tensors = iter(x)
        return tuple(result for sample in self.samples for result in sample(tensors))


def entries(dtype: torch.dtype) -> dict[str, Any]:
    """The OpInfo entries that support `dtype` on the CPU, by name."""
    supported = (entry for entry in invocations.op_db if dtype in entry.supported_dtypes("cpu"))
    return {entry.full_name: entry for entry in supported if not _UNINITIALISED.match(entry.name)}


def draw(entry: Any, dtype: torch.dtype, count: int | None, seed: int) -> list[Sample]:
    """`count` seeded samples, or all. Those with sparse results are left out."""
    torch.manual_seed(seed)
    given = list(entry.sample_inputs("cpu", dtype, set_seed=False))
    random.Random(seed).shuffle(given)
    samples: list[Sample] = []
    for each in given:
        function = _top_elements if entry.name == "topk" and not dtype.is_floating_point else entry.op
        sample = Sample(function, *pytree.tree_flatten(((each.input, *each.args), each.kwargs), _is_size))
        if len(samples) != count and _is_comparable(sample):
            samples.append(sample)
    return samples


def _top_elements(x: torch.Tensor, k: int, dim: int = -1, *rest: Any) -> tuple[torch.Tensor, torch.Tensor]:
    """Among equal elements, as whole numbers often are, any position is right."""
    values, positions = x.topk(k, dim, *rest)
    return values, x.gather(dim, positions)


def _is_size(leaf: Any) -> bool:
    return isinstance(leaf, torch.Size)


def _is_comparable(sample: Sample) -> bool:
    try:
        results = sample.expected()
    except Exception:  # a few samples are for other devices
        return False
    tensors = [x for x in (*results, *sample.tensors) if isinstance(x, torch.Tensor)]
    plain = all(x.layout == torch.strided for x in tensors)
    return bool(results) and plain


def with_convkit(model: torch.nn.Module, inputs: tuple[torch.Tensor, ...], path: Path, opset: int) -> None:
    conversion = ck.map(ck.load(model, inputs), opset=opset)
    for gap in conversion.gaps[:1]:
        raise ck.Unsupported(f"{gap.op}: {gap.reason}")
    conversion.save(path)


def with_peer(model: torch.nn.Module, inputs: tuple[torch.Tensor, ...], path: Path, opset: int) -> None:
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        try:
            torch.onnx.export(model, inputs, path, opset_version=opset, external_data=False, verbose=False)
        except Exception as error:
            if type(error).__name__ == "TorchExportError":
                raise
            raise ck.Unsupported(type(error).__name__) from error


def judge(samples: Sequence[Sample], export: Exporter, opset: int) -> Outcome:
    """Export the samples as one model, run the file, and compare."""
    inputs = tuple(tensor for sample in samples for tensor in sample.tensors)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        try:
            export(Calls(samples).eval(), tuple(copy.deepcopy(tensor) for tensor in inputs), path, opset)
        except Exception as error:
            return Outcome("gap" if isinstance(error, ck.Unsupported) else "not captured", _brief(error))
        state = torch.get_rng_state()
        expected = [[result for sample in samples for result in sample.expected()]]
        if not torch.equal(state, torch.get_rng_state()):
            if len(samples) > 1:
                return Outcome("gap", "random samples are judged one by one")
            expected += [samples[0].expected() for _ in range(_DRAWS - 1)]
        try:
            results = _run(path, inputs, len(expected))
        except Exception as error:
            return Outcome("does not run", _brief(error))
    try:
        assert len(results[0]) == len(expected[0]), f"{len(results[0])} outputs for {len(expected[0])}"
        for ours, theirs in zip(zip(*results, strict=True), zip(*expected, strict=True), strict=True):
            if len(ours) == 1:
                _compare(ours[0], theirs[0])
            else:
                _compare_distributions(torch.stack(ours), _as_reals(torch.stack(theirs)))
    except AssertionError as error:
        return Outcome("wrong", _brief(error))
    return Outcome("right")


def _run(path: Path, inputs: Sequence[torch.Tensor], times: int) -> list[list[Any]]:
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = onnxruntime.InferenceSession(str(path), options)
    inputs = [_as_reals(x) for x in inputs]
    pairs = zip(session.get_inputs(), inputs, strict=True)
    feeds = {
        value.name: onnxruntime.OrtValue.from_dlpack(x.contiguous().clone())
        for value, x in pairs
        if x.dtype != torch.bool
    }
    feeds |= {
        value.name: onnxruntime.OrtValue.ortvalue_from_numpy(x.contiguous().numpy())
        for value, x in zip(session.get_inputs(), inputs, strict=True)
        if x.dtype == torch.bool
    }
    runs = (session.run_with_ort_values([value.name for value in session.get_outputs()], feeds) for _ in range(times))
    return [[_as_tensor(x) for x in results] for results in runs]


def _as_tensor(x: Any) -> torch.Tensor:
    return torch.from_dlpack(x) if "bfloat" in x.data_type() else torch.from_numpy(x.numpy().copy())


def _as_reals(x: torch.Tensor) -> torch.Tensor:
    """A file takes and gives complex numbers as pairs."""
    return torch.view_as_real(x.resolve_conj()) if x.is_complex() else x.resolve_neg()


def _compare(ours: torch.Tensor, theirs: Any) -> None:
    if not isinstance(theirs, torch.Tensor):
        theirs = torch.tensor(theirs, dtype=ours.dtype)
    theirs = _as_reals(theirs)
    rtol, atol = _TOLERANCES.get(str(theirs.dtype)[6:], (1e-3, 1e-4)) if theirs.is_floating_point() else (0, 0)
    torch.testing.assert_close(ours, theirs.detach(), rtol=rtol, atol=atol, equal_nan=True)


def _compare_distributions(ours: torch.Tensor, theirs: torch.Tensor) -> None:
    """Kolmogorov and Smirnov's distance, for each element, at every tenth of torch's draws."""
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), f"{ours.dtype}{list(ours.shape[1:])}"
    ours, theirs = ours.double(), theirs.detach().double()
    for edge in theirs[::10] if theirs.numel() else ():
        edge = edge + 1e-4 + 1e-3 * edge.abs()
        apart = ((ours <= edge).double().mean(0) - (theirs <= edge).double().mean(0)).abs().max()
        assert apart < _MOST_APART, f"the distributions are {apart:.2f} apart"


def _brief(error: BaseException) -> str:
    return " ".join(str(error).split())[:330]


def outcome_of(samples: Sequence[Sample], export: Exporter, opset: int) -> Outcome:
    """The worst verdict among the samples. After a refusal the others still run: one might be wrong."""
    worst, refusals = Outcome("right"), 0
    pending = [samples[start : start + BATCH] for start in range(0, len(samples), BATCH)]
    while pending and worst.verdict in VERDICTS[:3] and refusals < 3:
        group = pending.pop(0)
        found = judge(group, export, opset)
        if found.detail.startswith("random samples"):
            pending[:0] = [[each] for each in group]
        elif found.verdict != "right" and len(group) > 1:
            pending[:0] = [group[: len(group) // 2], group[len(group) // 2 :]]
        elif found.verdict != "right":
            refusals += 1
            if VERDICTS.index(found.verdict) > VERDICTS.index(worst.verdict):
                worst = Outcome(found.verdict, f"{found.detail} | {group[0]}")
    return worst


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--samples", type=int, help="seeded samples an entry; default: all")
    parser.add_argument("--entries", type=int, help="a seeded choice of entries; default: all")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--opset", type=int, default=18)
    parser.add_argument("--only", default="", help="a regular expression for entries' names")
    parser.add_argument("--peer", action="store_true", help="also run torch.onnx.export, on the same samples")
    parser.add_argument("--log", type=Path, help="a file of results to resume from and add to")
    parser.add_argument("--retry", action="store_true", help="run convkit again where the log says it was not right")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    dtype = getattr(torch, options.dtype)
    exporters = {"convkit": with_convkit} | ({"torch.onnx.export": with_peer} if options.peer else {})
    lines = options.log.read_text().splitlines() if options.log and options.log.exists() else []
    known = {(row["exporter"], row["entry"]): row for row in map(json.loads, lines)}
    chosen = list(entries(dtype).items())
    random.Random(options.seed).shuffle(chosen)  # so that a part of a run is a fair sample of it
    for name, entry in chosen[: options.entries]:
        for label, export in exporters.items() if re.search(options.only, name) else ():
            before = known.get((label, name))
            if before and not (options.retry and label == "convkit" and before["verdict"] != "right"):
                continue
            if samples := draw(entry, dtype, options.samples, options.seed):
                outcome = outcome_of(samples, export, options.opset)
                row = known[label, name] = {
                    "exporter": label,
                    "entry": name,
                    "samples": len(samples),
                    **asdict(outcome),
                }
                if options.log:
                    with options.log.open("a") as file:
                        print(json.dumps(row), file=file)
                if outcome.verdict != "right":
                    print(f"{label}: {name}: {outcome.verdict}: {outcome.detail}", flush=True)
    _print_table(list(known.values()))


def _print_table(rows: Sequence[dict[str, Any]]) -> None:
    print("\n| exporter | entries | samples | " + " | ".join(VERDICTS) + " |\n|" + "---|" * (3 + len(VERDICTS)))
    for label in dict.fromkeys(row["exporter"] for row in rows):
        own = [row for row in rows if row["exporter"] == label]
        counts = Counter(row["verdict"] for row in own)
        cells = [f"{counts[verdict]} ({counts[verdict] / len(own):.1%})" for verdict in VERDICTS]
        print(f"| {label} | {len(own)} | {np.sum([row['samples'] for row in own])} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
