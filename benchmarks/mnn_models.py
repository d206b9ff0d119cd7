"""Real models in MNN: do they match, and how do converting and inference compare with MNN's own converter?

    python benchmarks/mnn_models.py FOLDER [--ocr DETECTOR] [--only NAME ...] [--no-verify] [--no-speed] [--int8]

FOLDER keeps the ONNX files, which are made on the first run. DETECTOR is a PaddleOCR inference model.
`--int8` instead quantizes ResNet-50, and compares its file with the one that MNN's converter makes with 8-bit weights.
A timing is the least CPU time of runs that alternate between the two sides. Imports are not counted.
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np

import convkit as ck
from convkit.system.worker import worker

TIMED = ("resnet50", "minilm")
ROUNDS, RUNS = 5, 30


def export(name, path, detector):
    if name == "minilm":
        from huggingface_hub import hf_hub_download

        path.write_bytes(Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")).read_bytes())
    elif name == "mobilenet_v2":
        ck.map(mobilenet()).save(path)
    else:
        what = {"resnet50": "microsoft/resnet-50", "distilbert": "distilbert-base-uncased", "ocr_detector": detector}
        ck.map(ck.load(what[name])).save(path)


def mobilenet():
    """Random weights, with batch norm statistics taken from random images so that the signal does not die out."""
    import torch
    import transformers

    torch.manual_seed(0)
    model = transformers.MobileNetV2ForImageClassification(transformers.MobileNetV2Config(num_labels=1000))
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        model.train()(torch.randn(4, 3, 224, 224))
    return ck.load(model.eval(), {"pixel_values": torch.randn(1, 3, 224, 224)})


def inputs_for(source):
    random, feeds = np.random.default_rng(0), {}
    for value in source.graph.inputs:
        if value.rank == 4:
            feeds[value.name] = random.standard_normal((1, 3, 224, 224)).astype(np.float32)
        else:
            ids = random.integers(1000, 20000, (1, 128))
            feeds[value.name] = ids if value.name == "input_ids" else np.full_like(ids, "mask" in value.name)
    return feeds


def convert_ours(path, out):
    start = time.process_time()
    ck.map(ck.load(path)).save(out)
    return time.process_time() - start


def convert_theirs(path, out, *more):
    """`_tools` is the converter alone. `MNN.tools` would install a logging SDK and upload usage data."""
    import _tools

    start = time.process_time()
    options = ["-f", "ONNX", "--modelFile", str(path), "--MNNModel", str(out), "--useGeluApproximation", "0"]
    _tools.mnnconvert(["mnnconvert", *options, *more])
    return time.process_time() - start


def latencies(paths, feeds, outputs):
    from convkit.runtimes import mnn_engine as engine

    arrays = [data.astype(np.int32) if data.dtype == np.int64 else data for data in feeds.values()]
    modules, times = [engine.load(str(path), list(feeds), outputs) for path in paths], [[] for _ in paths]
    for _ in range(RUNS):
        for module, taken in zip(modules, times, strict=True):
            start = time.process_time()
            assert engine.forward(module, arrays)
            taken.append(time.process_time() - start)
    return [min(taken) for taken in times]


def compare_speed(path, feeds, outputs):
    sys.path.insert(0, str(Path(__file__).parent))
    files = {side: path.with_suffix(f".{side}.mnn") for side in ("ours", "theirs")}
    times = {side: [] for side in files}
    for _ in range(ROUNDS + 1):
        for side, out in files.items():
            times[side].append(worker(side).call(f"mnn_models:convert_{side}", path, out))
    converting = [min(taken[1:]) for taken in times.values()]
    running = worker("ours").call("mnn_models:latencies", list(files.values()), feeds, outputs)
    for what, (ours, theirs) in (("converting", converting), ("inference", running)):
        print(f"  {what}: {ours * 1e3:.0f} ms against {theirs * 1e3:.0f} ms, {ours / theirs:.2f}×", flush=True)


def compare_int8(path, verify):
    sys.path.insert(0, str(Path(__file__).parent))
    source = ck.load(path)
    feeds, files = inputs_for(source), {"float": ck.map(source).save(path.with_suffix(".float.mnn"))}
    files["MNN's 8-bit weights"] = path.with_suffix(".theirs8.mnn")
    worker("theirs").call("mnn_models:convert_theirs", path, files["MNN's 8-bit weights"], "--weightQuantBits", "8")
    for name, calibration in (("int8", None), ("int8, calibrated", [feeds])):
        if not (quantized := path.with_suffix(f".int8.{len(files)}.onnx")).exists():
            ck.quantize(path, "int8", calibration=calibration).save(quantized)
        conversion = ck.map(ck.load(quantized, feeds))
        files[name] = conversion.save(path.with_suffix(f".{len(files)}.mnn"))
        if verify:
            print(f"{name}: {ck.verify(conversion, layers=False)!r}", flush=True)
    ratios = []
    for turn in range(2 * len(files)):  # where the weights come to lie in memory moves a time by a percent
        paths = np.roll(list(files.values()), turn).tolist()
        times = np.roll(worker("ours").call("mnn_models:latencies", paths, feeds, source.graph.output_names), -turn)
        ratios.append(times / times[1])
    for (name, file), each in zip(files.items(), np.transpose(ratios), strict=True):
        size, share = file.stat().st_size, file.stat().st_size / files["float"].stat().st_size
        timing = f"{np.median(each):.3f}× MNN's time, from {each.min():.3f} to {each.max():.3f}"
        print(f"{name}: {size / 1e6:.1f} MB, {share:.3f}× float; {timing}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--ocr", type=Path)
    parser.add_argument("--only", nargs="+")
    parser.add_argument("--no-verify", action="store_true")
    parser.add_argument("--no-speed", action="store_true")
    parser.add_argument("--int8", action="store_true")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    failed = False
    for name in options.only or (*TIMED, "mobilenet_v2", "distilbert", *(["ocr_detector"] if options.ocr else [])):
        path = options.folder / f"{name}.onnx"
        if not path.exists():
            export(name, path, options.ocr)
        if options.int8:
            return compare_int8(path, not options.no_verify)
        source = ck.load(path)
        feeds, conversion = inputs_for(source), ck.map(source)
        print(
            f"{name}: {len(source.graph.nodes)} ONNX nodes, {len(conversion.target.graph.nodes)} MNN nodes", flush=True
        )
        if not options.no_verify:
            parity = ck.verify(ck.map(ck.load(path, feeds)))
            failed |= not parity.ok
            print(f"  {parity!r}\n  {parity.outputs}", flush=True)
        if name in TIMED and not options.no_speed:
            compare_speed(path, feeds, source.graph.output_names)
    return failed


if __name__ == "__main__":
    sys.exit(main())
