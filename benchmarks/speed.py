"""Speed and memory, each beside its peer or its floor in the same run.

    python benchmarks/speed.py [export verify latency startup scale activations windows workbench playground]

Run it on an idle machine. Each measurement has a fresh process. The first three need the Hub.
"""

from __future__ import annotations

import gc
import json
import logging
import resource
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

BERT = "bert-base-cased"
LATENCY = {BERT: "AutoModelForMaskedLM", "google/vit-base-patch16-224": "AutoModelForImageClassification"}
LATENCY["microsoft/resnet-50"] = "AutoModelForImageClassification"
Row = tuple[str, str, str, bool]


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def fresh(function: Callable[..., Any], *arguments: Any) -> Any:
    """The result of one of this file's functions in a new process."""
    command = [sys.executable, __file__, "--call", function.__name__, json.dumps(arguments)]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()[-1])


def pretrained(name: str) -> tuple[Any, dict[str, Any], dict[str, dict[int, str]]]:
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    model = getattr(transformers, LATENCY[name]).from_pretrained(name).eval()
    if name != BERT:
        return model, {"pixel_values": torch.randn(2, 3, 224, 224)}, {"pixel_values": {0: "batch"}}
    ids = torch.randint(999, 9999, (2, 64))
    inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids), "token_type_ids": torch.zeros_like(ids)}
    return model, inputs, {key: {0: "batch", 1: "sequence"} for key in inputs}


def export_with(tool: str, name: str, path: str) -> float:
    """Module in memory to saved file. What a tool imports beyond torch counts."""
    import torch

    model, inputs, axes = pretrained(name)

    def work() -> None:
        if tool == "convkit":
            import convkit as ck

            ck.map(ck.load(model, inputs, dynamic_shapes=axes), opset=18).save(path)
        elif tool == "default":
            torch.onnx.export(model, (), path, kwargs=inputs, dynamic_shapes=axes, opset_version=18, verbose=False)
        else:
            options = {"input_names": list(inputs), "dynamic_axes": axes, "opset_version": 18}
            torch.onnx.export(model, (), path, kwargs=inputs, dynamo=False, **options)

    return seconds(work)


def export() -> Iterator[Row]:
    times: dict[str, list[float]] = {"convkit": [], "default": [], "torchscript": []}
    for _ in range(3):
        for tool, taken in times.items():
            with tempfile.TemporaryDirectory() as folder:
                taken.append(fresh(export_with, tool, BERT, f"{folder}/m.onnx"))
    ours, default, script = map(statistics.median, times.values())
    work = "bert-base-cased, module to file"
    yield (
        work,
        "≤ 0.40× torch.onnx.export",
        f"{ours / default:.2f}× ({ours:.1f} s, {default:.1f} s)",
        ours <= 0.4 * default,
    )
    yield work, "≤ 1× its TorchScript path", f"{ours / script:.2f}× ({script:.1f} s)", ours <= script


def remap_and_verify() -> dict[str, float]:
    import onnx
    import onnxruntime
    import torch

    import convkit as ck

    model, inputs, axes = pretrained(BERT)
    source = ck.load(model, inputs, dynamic_shapes=axes)
    conversion = ck.map(source)
    rule = ck.rule("aten.gelu")(lambda g, x: g.Mul(x, g.Sigmoid(g.Mul(x, 1.702))))
    remap = max(seconds(lambda: ck.map(source, opset=16)), seconds(lambda: ck.map(source, rules=[rule])))
    with tempfile.TemporaryDirectory() as folder:
        proto = onnx.load(conversion.save(Path(folder, "m.onnx")))
        known = {output.name for output in proto.graph.output}
        proto.graph.output.extend(
            onnx.ValueInfoProto(name=n) for node in proto.graph.node for n in node.output if n not in known
        )
        onnx.save(proto, Path(folder, "all.onnx"))
        del proto

        def floor() -> None:
            with torch.no_grad():
                model(**inputs)
            onnxruntime.InferenceSession(Path(folder, "all.onnx")).run(None, {k: v.numpy() for k, v in inputs.items()})

        pairs = [(seconds(floor), seconds(lambda: ck.verify(conversion, inputs))) for _ in range(3)]
    return dict(zip(("floor", "verify"), map(statistics.median, zip(*pairs, strict=True)), strict=True)) | {
        "remap": remap
    }


def verify() -> Iterator[Row]:
    found = fresh(remap_and_verify)
    ratio = found["verify"] / found["floor"]
    yield "Map it again, with another opset or rule", "under 1 s", f"{found['remap']:.2f} s", found["remap"] < 1
    figure = f"{ratio:.2f}× ({found['verify']:.1f} s, {found['floor']:.1f} s)"
    yield "Verify every layer of it, at 2×64", "≤ 1.8× a torch run and a session with all values", figure, ratio <= 1.8


def latencies(name: str, paths: list[str]) -> list[float]:
    import numpy as np
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # or each would slow the next
    sessions = [onnxruntime.InferenceSession(path, options) for path in paths]
    ids = np.random.default_rng(0).integers(999, 9999, (1, 128))
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    feeds = feeds if name == BERT else {"pixel_values": np.random.default_rng(0).random((1, 3, 224, 224), np.float32)}
    rounds = [[seconds(lambda session=session: session.run(None, feeds)) for session in sessions] for _ in range(43)]
    return [statistics.median(column) for column in zip(*rounds[3:], strict=True)]


def latency() -> Iterator[Row]:
    for name in LATENCY:
        with tempfile.TemporaryDirectory() as folder:
            paths = {tool: f"{folder}/{tool}.onnx" for tool in ("convkit", "default", "torchscript")}
            for tool, path in paths.items():
                fresh(export_with, tool, name, path)
            ours, *theirs = fresh(latencies, name, list(paths.values()))
        figure = f"{ours / min(theirs):.2f}× ({1000 * ours:.0f} ms, {1000 * min(theirs):.0f} ms)"
        yield (
            f"Latency of {name.rpartition('/')[2]}",
            "≤ 1.03× torch's better exporter",
            figure,
            ours <= 1.03 * min(theirs),
        )


def startup() -> Iterator[Row]:
    for work, arguments in (
        ("`import convkit`", ["-c", "import convkit"]),
        ("`convkit --help`", ["-m", "convkit", "--help"]),
    ):
        command = [sys.executable, *arguments]
        taken = statistics.median(seconds(lambda c=command: subprocess.run(c, capture_output=True)) for _ in range(7))
        yield work, "under 0.3 s", f"{taken:.2f} s", taken < 0.3


def chain_source(route: str, nodes: int) -> Any:
    """A model of `nodes` ops, in which a tanh and a residual sum take turns."""
    import numpy as np

    import convkit as ck

    x = np.random.default_rng(0).random((2, 8), np.float32)
    if route == "onnx_mnn":
        from onnx import parser

        body = " ".join(f"t{i} = Tanh(v{i}) v{i + 1} = Add(t{i}, v0)" for i in range(nodes // 2))
        header = f'<ir_version: 8, opset_import: ["": 17]> chain (float[2, 8] v0) => (float[2, 8] v{nodes // 2})'
        return ck.load(parser.parse_model(f"{header} {{ {body} }}"), x)
    framework = __import__(route.partition("_")[0])

    class Chain(framework.nn.Module if route == "torch_onnx" else framework.nn.Layer):
        def forward(self, x):
            y = x
            for _ in range(nodes // 2):
                y = framework.tanh(y) + x
            return y

    return ck.load(Chain(), x)


def chain_cost(route: str, nodes: int) -> list[float]:
    """Seconds, and the peak of memory above what was held before, to map and verify."""
    import psutil

    import convkit as ck

    assert ck.verify(ck.map(chain_source(route, 10))).ok
    source, process = chain_source(route, nodes), psutil.Process()
    gc.collect()
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = process.memory_info().rss / 2**20
    taken = seconds(lambda: ck.verify(ck.map(source)).ok or sys.exit("mismatch"))
    peak = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    return [taken, int(peak.split()[1]) / 1024, before]


def scale() -> Iterator[Row]:
    for route in ("torch_onnx", "paddle_onnx", "onnx_mnn"):
        (short, low, _), (long, high, _) = (fresh(chain_cost, route, nodes) for nodes in (2_000, 20_000))
        figure = f"{long / short:.1f}× the time ({short:.1f} s, {long:.1f} s), "
        figure += f"{high / low:.1f}× the peak ({low:.0f} MB, {high:.0f} MB)"
        yield f"2,000 → 20,000 nodes, {route}", "at most 12×", figure, max(long / short, high / low) <= 12


def activation_peak() -> list[float]:
    import torch

    import convkit as ck

    model = torch.nn.Sequential(*(torch.nn.Tanh() for _ in range(96))).eval()
    conversion = ck.map(ck.load(model, torch.randn(4096, 4096)))
    before = peak_megabytes()
    assert ck.verify(conversion).ok
    return [96 * 64, peak_megabytes() - before]


def activations() -> Iterator[Row]:
    total, peak = fresh(activation_peak)
    yield f"Verify {total / 1024:.0f} GB of activations", "under 2 GB more", f"{peak / 1024:.2f} GB", peak < 2048


def windowed_verify() -> list[list[float]]:
    """Three times each for 10 and for 100 windows, of four layers of 4 MiB."""
    import torch

    import convkit as ck
    from convkit.comparison import windows

    windows.WINDOW_BYTES = 15 << 20
    chains = (torch.nn.Sequential(*(torch.nn.Tanh() for _ in range(4 * count))).eval() for count in (10, 100))
    x = torch.randn(1024, 1024)
    conversions = [ck.map(ck.load(chain, x)) for chain in chains]
    return [[seconds(lambda each=each: ck.verify(each, x)) for each in conversions] for _ in range(3)]


def windows() -> Iterator[Row]:
    ratios = sorted(many / few for few, many in fresh(windowed_verify))
    figure = f"{ratios[1]:.1f}× the time (from {ratios[0]:.1f}× to {ratios[2]:.1f}×)"
    yield "Verify in 10 → 100 windows", "at most 12×", figure, ratios[2] <= 12


def workbench_growth() -> list[list[float]]:
    import ipywidgets
    import psutil
    from matplotlib.figure import Figure

    from convkit.widgets import Workbench

    bench, process, counts = Workbench(), psutil.Process(), []
    for turn in range(32):
        bench.picker.demo.value = ("demo", "demo-cnn")[turn % 2]
        bench.picker.target.value = ("onnx", "mnn")[turn // 2 % 2]
        bench.picker.convert()
        bench.wait()
        assert bench.parity.ok
        gc.collect()
        figures = sum(type(item) is not type and Figure in type(item).__mro__ for item in gc.get_objects())
        widgets = len(ipywidgets.widgets.widget._instances)
        counts.append([process.memory_info().rss / 2**20, figures, widgets, len(process.children(True))])
    return [counts[11], counts[-1]]


def workbench() -> Iterator[Row]:
    memory, *others = (after - before for before, after in zip(*fresh(workbench_growth), strict=True))
    figure = "{:+.0f} MB, {:+} figures, {:+} widgets, {:+} processes".format(memory, *others)
    yield "Twenty conversions in one Workbench, after twelve", "no growth", figure, memory < 20 and max(others) <= 0


def playground_changes() -> list[float]:
    from convkit.widgets import OpPlayground

    panel = OpPlayground("conv2d")
    box = panel.controls["stride"].controls[0]
    return [seconds(lambda value=value: setattr(box, "value", value)) for value in (3, 1, 2) * 4]


def playground() -> Iterator[Row]:
    taken = fresh(playground_changes)
    figure = f"median {statistics.median(taken):.2f} s, slowest {max(taken):.2f} s"
    yield "A change in the playground, on conv2d", "under 0.5 s", figure, max(taken) < 0.5


def main() -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    if sys.argv[1:2] == ["--call"]:
        print(json.dumps(globals()[sys.argv[2]](*json.loads(sys.argv[3]))))
        return
    parts = (export, verify, latency, startup, scale, activations, windows, workbench, playground)
    print("| work | bar | measured | holds |\n|---|---|---|---|")
    for part in parts:
        for work, bar, figure, holds in part() if part.__name__ in (sys.argv[1:] or [part.__name__]) else ():
            print(f"| {work} | {bar} | {figure} | {'yes' if holds else 'no'} |", flush=True)


if __name__ == "__main__":
    main()
