"""Random torch programs: are the saved files right on inputs that `verify` did not see?

    python -m benchmarks.programs [--start 0] [--count 100] [--log FILE] [--no-shrink]

Each program goes through `ck.convert` to ONNX and to MNN. The files then run in onnxruntime and in MNN, one session
for all trials, against eager torch. A crash or an error without a name, where torch gives a result, counts as wrong.
A wrong program is cut down and printed. With --log, a run goes on where the last one stopped.
"""

import argparse
import collections
import json
import runpy
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import convkit as ck
from benchmarks.program_generator import generate
from convkit.ir.assumption import PREFIX
from convkit.system.worker import worker

RIGHT, STOPPED, REFUSED, WRONG = OUTCOMES = ("right", "stopped at an assumption", "refused", "wrong after a Match")
RUNTIMES = {"onnxruntime": ".onnx", "MNN": ".mnn"}
TRIALS = [
    *[((8, 13), 3), ((1, 1), 3), ((0, 7), 3), ((7, 2), 26), ((2, 0), 3), ((1, 11), 14)],
    *[((9, 1), 29), ((0, 0), 3), ((2, 2), 3), ((2, 9), 62), ((17, 10), 55)],
]
"""The sizes of the two axes, and how many bits the integers have."""


class Limits(TorchDispatchMode):
    """Notes whether any value in a run is one that MNN cannot promise: NaN, or an integer beyond 32 bits."""

    nan = wide = False

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        results = function(*args, **(kwargs or {}))
        if "empty" not in str(function):
            self.see(*(results if isinstance(results, (tuple, list)) else [results]))
        return results

    def see(self, *tensors):
        for tensor in (each for each in tensors if isinstance(each, torch.Tensor)):
            self.nan |= tensor.is_floating_point() and bool(tensor.isnan().any())
            self.wide |= tensor.dtype == torch.int64 and bool((tensor != tensor.int()).any())


def trials(program, model):
    """The label, inputs, torch's results and limits of each trial that torch runs."""
    for seed, (sizes, bits) in enumerate(TRIALS, 100):
        tensors, limits = program.draw(sizes, bits, seed), Limits()
        limits.see(*tensors.values())
        feeds = {name: tensor.numpy().copy() for name, tensor in tensors.items()}
        try:
            with limits:
                results = model(*tensors.values())
        except (RuntimeError, IndexError, ValueError):
            continue
        yield f"b, t = {sizes}, {bits} bits", feeds, [result.numpy() for result in results], limits


def difference(actual, expected):
    for index, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        if ours.shape != theirs.shape:
            return f"output {index} has shape {ours.shape}, and torch's {theirs.shape}"
        if theirs.dtype.kind == "f":
            peak = np.abs(theirs[np.isfinite(theirs)]).max(initial=1)
            same = np.isclose(ours, theirs, 1e-3, 1e-4 * peak, equal_nan=True)
        else:
            same = ours == theirs
        if not same.all():
            return f"output {index} holds {ours[~same][:3]} where torch has {theirs[~same][:3]}"
    return ""


def in_onnxruntime(path, _):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = onnxruntime.InferenceSession(path, options)

    def judge(feeds, expected, limits):
        actual = session.run(None, {value.name: feeds[value.name] for value in session.get_inputs()})
        dtypes = [[array.dtype.name for array in side] for side in (actual, expected)]
        return difference(actual, expected) or ("" if dtypes[0] == dtypes[1] else f"dtypes {dtypes[0]}")

    return judge


def in_mnn(path, outputs):
    child = worker("MNN")
    child.call("convkit.runtimes.mnn_engine:forget")

    def judge(feeds, expected, limits):
        if limits.wide:
            return None
        arrays = [array.astype(np.int32) if array.dtype == np.int64 else array for array in feeds.values()]
        arguments = (str(path), dict(zip(feeds, arrays, strict=True)), outputs)
        actual = child.call("convkit.runtimes.mnn_engine:run", *arguments, exact=False, timeout=60)
        if len(actual) != len(expected):
            raise RuntimeError(child.output())
        problem = difference(actual, expected)
        return None if problem and limits.nan else problem

    return judge


def examine(program, runtimes=tuple(RUNTIMES)):
    """For each runtime: the outcome, its cause, and how many trials were judged."""
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"), torch.no_grad():
        script = Path(folder, "program.py")
        script.write_text(program.source, encoding="utf-8")
        model = runpy.run_path(str(script))["Model"]().eval()
        try:
            source = ck.load(model, tuple(program.example().values()), dynamic_shapes=program.dynamic_shapes)
        except ck.ConvkitError as error:
            return dict.fromkeys(runtimes, (REFUSED, _brief(error), 0))
        cases = list(trials(program, model))
        return {name: _examine_file(source, script.with_suffix(RUNTIMES[name]), cases) for name in runtimes}


def _examine_file(source, path, cases):
    try:
        ck.convert(source, path)
    except ck.ConvkitError as error:
        return REFUSED, _brief(error), 0
    outcome, cause, judged, label = RIGHT, "", 0, "loading"
    try:
        judge = (in_onnxruntime if path.suffix == ".onnx" else in_mnn)(path, source.graph.output_names)
        for label, *case in cases:
            try:
                problem = judge(*case)
            except Exception as error:
                if PREFIX not in str(error) or "crashed" in str(error):
                    raise
                outcome, cause, problem = STOPPED, cause or f"{label}: {_brief(error)}", ""
            judged += problem is not None
            if problem:
                return WRONG, f"{label}: {problem}", judged
    except Exception as error:  # the runtimes' errors share no base class
        return WRONG, f"{label}: {_brief(error)}", judged
    return outcome, cause, judged


def _brief(error):
    return " ".join(str(error).split())[:400]


def shrunk(program, runtime):
    """The program without each statement that its fault does not need."""
    for line in reversed(program.lines):
        shorter = program.with_lines(other for other in program.lines if other != line)
        try:
            possible = shorter.lines and shorter != program and "return (,)" not in shorter.source
        except (RuntimeError, IndexError):  # an index came from a tensor that the statement changed
            continue
        if possible and examine(shorter, [runtime])[runtime][0] == WRONG:
            program = shorter
    return program


def table(records):
    rows = {name: [record[name][0] for record in records] for name in RUNTIMES}
    rows["the worse of the two"] = [max(pair, key=OUTCOMES.index) for pair in zip(*rows.values(), strict=True)]
    lines = [f"| runtime | programs | {' | '.join(OUTCOMES)} |", "|---" * 6 + "|"]
    for name, outcomes in rows.items():
        counts = collections.Counter(outcomes)
        lines.append(f"| {name} | {len(outcomes)} | {' | '.join(str(counts[each]) for each in OUTCOMES)} |")
    judged = (f"{sum(record[name][2] for record in records)} in {name}" for name in RUNTIMES)
    return "\n".join([*lines, f"Trials judged: {', '.join(judged)}."])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--start", type=int, default=0)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--log", type=Path)
    parser.add_argument("--shrink", action=argparse.BooleanOptionalAction, default=True)
    options = parser.parse_args()
    logged = options.log.read_text().splitlines() if options.log and options.log.exists() else []
    done = {record["seed"]: record for record in map(json.loads, logged)}
    seeds = range(options.start, options.start + options.count)
    for seed in (seed for seed in seeds if seed not in done):
        program = generate(seed)
        done[seed] = {"seed": seed, **examine(program)}
        if options.log:
            with options.log.open("a") as log:
                print(json.dumps(done[seed]), file=log)
        for name in RUNTIMES:
            outcome, cause, _ = done[seed][name]
            if outcome != RIGHT:
                print(f"seed {seed}, {name}: {outcome}: {cause}", flush=True)
            if outcome == WRONG:
                print((shrunk(program, name) if options.shrink else program).source, flush=True)
    records = [done[seed] for seed in seeds]
    print(table(records), f"CPU time, without MNN's process: {time.process_time():.0f} s", sep="\n")
    return any(record[name][0] == WRONG for record in records for name in RUNTIMES)


if __name__ == "__main__":
    sys.exit(main())
