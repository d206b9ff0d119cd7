"""convkit's quantizer beside onnxruntime's, on the same float file and in one run.

    python benchmarks/quantization.py [distilbert] [distilgpt2] [resnet] [--images FOLDER] [--threads N]

The 128 sentences in `sentences.txt` are model-written. Each is run alone, and neither quantizer sees any of them.
The images are crops of the photographs that scikit-image ships (`pip install --no-deps scikit-image`), or of those
in `--images`. Both quantizers calibrate on crops of every other photograph, and are judged on crops of the rest.
Error is the mean absolute difference from the float file's logits. Time is the median, with the files taking turns.
"""

import argparse
import importlib.util
import logging
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime as ort
from onnxruntime import quantization
from PIL import Image

import convkit as ck

SENTENCES = Path(__file__).with_name("sentences.txt").read_text(encoding="utf-8").splitlines()
PHOTOGRAPHS = """
astronaut.png chelsea.png coffee.png rocket.jpg motorcycle_left.png camera.png coins.png clock_motion.png
brick.png grass.png ihc.png retina.jpg hubble_deep_field.jpg page.png
"""


def measure(title, files, examples, timed, options):
    """A row for each file, against the first. Gives the rows by name."""
    settings = ort.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = options.threads, 3
    settings.add_session_config_entry("session.force_spinning_stop", "1")
    sessions = {name: ort.InferenceSession(path, settings) for name, path in files.items()}
    same, errors, times = ({name: [] for name in files} for _ in range(3))
    for feeds in examples:
        logits = {name: session.run(["logits"], feeds)[0] for name, session in sessions.items()}
        for name, got in logits.items():
            same[name] += list((got.argmax(-1) == logits["float"].argmax(-1)).ravel())
            errors[name].append(np.abs(got - logits["float"]).mean())
    clock = time.process_time if options.threads == 1 else time.perf_counter
    for _ in range(options.repeats + 1):
        for name, session in sessions.items():
            start = clock()
            session.run(None, timed)
            times[name].append(clock() - start)
    print(f"\n{title}\n{'':28}{'same':>16}{'error':>9}{'MB':>8}{'ms':>8}")
    rows = {}
    for name, path in files.items():
        rows[name] = row = argparse.Namespace(
            same=np.mean(same[name]),
            error=np.mean(errors[name]),
            size=path.stat().st_size / 1e6,
            time=statistics.median(times[name][1:]) * 1e3,
        )
        count = f"{sum(same[name])}/{len(same[name])} {row.same:.1%}"
        print(f"{name:28}{count:>16}{row.error:9.3f}{row.size:8.1f}{row.time:8.1f}")
    return rows


def bar(text, figure, least=-np.inf, most=np.inf):
    met = least <= figure <= most
    print(f"  {'met' if met else 'MISSED':7}{text}: {figure:.3f}", flush=True)
    return met


def quantized(path, *args, **keywords):
    start = time.process_time()
    result = ck.quantize(*args, **keywords)
    print(f"{result.title}: {result.summary}, in {time.process_time() - start:.0f} CPU-seconds")
    return result.save(path)


def text_model(name, modes, folder, options):
    plain = ck.map(ck.load(name))
    files = {"float": plain.save(folder / "float.onnx")}
    for title, per_channel in (("onnxruntime", False), ("onnxruntime, per channel", True)):
        files[title] = folder / f"peer{per_channel}.onnx"
        quantization.quantize_dynamic(files["float"], files[title], per_channel=per_channel)
    for mode in modes:
        files[f"convkit {mode}"] = quantized(folder / f"{mode}.onnx", plain, mode)
    long = {key: data[:, :128] for key, data in plain.source.feeds(" ".join(SENTENCES[:16])).items()}
    return measure(f"{name}; time at 128 tokens", files, map(plain.source.feeds, SENTENCES), long, options)


def distilbert(folder, options):
    rows = text_model("distilbert/distilbert-base-uncased-finetuned-sst-2-english", ["int8"], folder, options)
    ours = rows["convkit int8"]
    return [
        bar("same labels, at least 0.99", ours.same, least=0.99),
        bar("error over the peer's, at most 0.2", ours.error / rows["onnxruntime"].error, most=0.2),
        bar("time over float's, at most 0.7", ours.time / rows["float"].time, most=0.7),
    ]


def distilgpt2(folder, options):
    rows = text_model("distilbert/distilgpt2", ["int8", "int4"], folder, options)
    peer, int8, int4 = (rows[name] for name in ("onnxruntime", "convkit int8", "convkit int4"))
    return [
        bar("int8: same next tokens, at least 0.9", int8.same, least=0.9),
        bar("int8: size over the peer's, at most 1.1", int8.size / peer.size, most=1.1),
        bar("int4: same next tokens over the peer's, at least 1", int4.same / peer.same, least=1),
        bar("int4: size over the peer's, at most 0.9", int4.size / peer.size, most=0.9),
    ]


def crops(paths, count):
    random = np.random.default_rng(0)
    for index in range(count):
        with Image.open(paths[index % len(paths)]) as image:
            side = int(min(image.size) * random.uniform(0.6, 1))
            left, top = (random.integers(size - side + 1) for size in image.size)
            yield image.convert("RGB").crop((left, top, left + side, top + side))


def photographs(folder):
    if folder:
        return sorted(path for path in folder.iterdir() if path.suffix.lower() in (".jpg", ".jpeg", ".png"))
    if (package := importlib.util.find_spec("skimage")) is None:
        raise SystemExit("Pass --images FOLDER, or run: pip install --no-deps scikit-image")
    return [Path(package.origin).with_name("data") / name for name in PHOTOGRAPHS.split()]


class Reader(quantization.CalibrationDataReader):
    def __init__(self, examples):
        self.examples = iter(examples)

    def get_next(self):
        return next(self.examples, None)


def resnet(folder, options):
    paths = photographs(options.images)
    plain = ck.map(ck.load("microsoft/resnet-50"))
    calibration, unseen = list(crops(paths[::2], 21)), [*map(plain.source.feeds, crops(paths[1::2], 56))]
    files = {name: folder / f"{name}.onnx" for name in ("float", "onnxruntime", "convkit int8")}
    quantization.quant_pre_process(plain.save(files["float"]), folder / "folded.onnx", skip_symbolic_shape=True)
    quantization.quantize_static(
        folder / "folded.onnx",
        files["onnxruntime"],
        Reader(map(plain.source.feeds, calibration)),
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
    )
    quantized(files["convkit int8"], plain, "int8", calibration=calibration)
    rows = measure("microsoft/resnet-50, static; time at one image", files, unseen, unseen[0], options)
    peer, ours = rows["onnxruntime"], rows["convkit int8"]
    return [
        bar("error over the peer's, at most 1", ours.error / peer.error, most=1),
        bar("time over the peer's, at most 1.1", ours.time / peer.time, most=1.1),
        bar("size over the peer's, at most 1.1", ours.size / peer.size, most=1.1),
    ]


if __name__ == "__main__":
    suites = {suite.__name__: suite for suite in (distilbert, distilgpt2, resnet)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", choices=[[], *suites])
    parser.add_argument("--images", type=Path, metavar="FOLDER")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--repeats", type=int, default=15)
    options = parser.parse_args()
    logging.disable(logging.WARNING)  # onnxruntime's quantizer gives advice on every call
    met = []
    for name in options.models or suites:
        with tempfile.TemporaryDirectory() as scratch:
            met += suites[name](Path(scratch), options)
    raise SystemExit(not all(met))
