"""Tokens per second in onnxruntime, and the time to convert: convkit, Optimum and transformers.exporters.

    python benchmarks/generation.py --optimum PYTHON [--folder DIR] [--threads N] [ID ...]

PYTHON is that of an environment with optimum-onnx and accelerate. One greedy loop drives every converter's files,
which take turns at each token. Each round opens them anew, with another first, since where the weights come to lie
in memory moves a figure by some percent. A token's time is the median over the rounds, and the first step counts too.
transformers.exporters writes no encoder for Whisper, so encoders are timed apart. With --folder, files that are there
already are used again. On one thread, all times are CPU times, which a busy machine disturbs less.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime

MODELS = ("distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M", "openai/whisper-tiny")
CONVERTERS = ("convkit", "convkit-fused", "optimum", "exporters", "exporters-fused")
_ROLES = {
    "encoder": ("encoder_model",),
    "first": ("prefill", "decoder_model_merged", "model"),
    "later": ("decode", "decoder_model_merged", "model"),
}
_WARMING = 3
_CACHE = re.compile(r"^(past_key_values|present|(input\.|output\.)?cache)\.")


def converted(converter, name, folder, optimum):
    """The seconds that converting took, by the clock and of CPU time, in a process of its own."""
    if not (record := folder.with_suffix(".json")).exists():
        task = "automatic-speech-recognition-with-past" if "whisper" in name else "text-generation-with-past"
        command = [
            optimum if converter == "optimum" else sys.executable,
            Path(__file__).with_name("generation_peers.py"),
        ]
        done = subprocess.run([*command, converter, name, task, folder], capture_output=True, text=True, check=False)
        if done.returncode:
            raise RuntimeError(f"{converter} fails on {name}:\n{done.stderr[-2000:]}")
        record.write_text(json.dumps([*map(float, done.stdout.split()[-2:])]))
    return json.loads(record.read_text())


def sessions(folder, threads):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    options.add_session_config_entry("session.force_spinning_stop", "1")  # another session runs next
    paths = {
        role: next(filter(Path.exists, (folder / f"{x}.onnx" for x in names)), None) for role, names in _ROLES.items()
    }
    opened = {path: onnxruntime.InferenceSession(path, options) for path in {*paths.values()} - {None}}
    return {role: opened.get(path) for role, path in paths.items()}


def steps(files, prompt, states, clock):
    """Yields each new token with the seconds that its run took."""
    cache, ids, total = {}, prompt, prompt.shape[1]
    while True:
        session = files["later" if cache else "first"]
        known = dict.fromkeys(("input_ids", "decoder_input_ids"), ids)
        known |= dict.fromkeys(("encoder_hidden_states", "encoder_outputs.last_hidden_state"), states)
        places = np.arange(total - ids.shape[1], total)
        known |= {"attention_mask": np.ones((1, total), np.int64), "use_cache_branch": np.array([bool(cache)])}
        known |= {"position_ids": places[None], "cache_position": places}
        feeds = {}
        for value in session.get_inputs():
            if value.name in known or cache:
                feeds[value.name] = known[value.name] if value.name in known else cache[_CACHE.sub("", value.name)]
            else:
                feeds[value.name] = np.zeros((1, value.shape[1], 0, value.shape[3]), np.float32)
        names = [value.name for value in session.get_outputs() if _CACHE.match(value.name)]
        names = [name for name in names if not (cache and ("encoder" in name or "cross" in name))]
        start = clock()
        logits, *present = session.run(["logits", *names], feeds)
        seconds = clock() - start
        cache |= {_CACHE.sub("", name): data for name, data in zip(names, present, strict=True)}
        ids, total = logits[:, -1:].argmax(-1), total + 1
        yield int(ids[0, 0]), seconds


def measure(name, root, options):
    clock = time.process_time if options.threads == 1 else time.perf_counter
    took = {each: converted(each, name, root / each, options.optimum) for each in options.converters}
    prompt = np.array([[50258, 50259, 50359, 50363]]) if "whisper" in name else np.arange(300, 316)[None]
    sound = {"input_features": np.random.default_rng(0).normal(0, 0.5, (1, 80, 3000)).astype(np.float32)}
    found, encoding, states, random = {each: [] for each in took}, {}, None, np.random.default_rng(0)
    for turn in range(options.rounds):
        files = {each: sessions(root / each, options.threads) for each in np.roll(list(took), turn).tolist()}
        for each in [each for each in took if files[each]["encoder"]] * 2:
            start = clock()
            (states,) = files[each]["encoder"].run(None, sound)
            encoding.setdefault(each, []).append(clock() - start)
        for count in (_WARMING, options.tokens):
            loops = {each: steps(files[each], prompt, states, clock) for each in took}
            for each in (each for _ in range(count) for each in random.permutation(list(took))):
                found[each].append(next(loops[each]))
        del files, loops
    found = {each: np.reshape(results, (options.rounds, -1, 2))[:, _WARMING:] for each, results in found.items()}
    print(f"\n{name}: {options.tokens} tokens after {prompt.shape[1]}, {options.threads} threads")
    print("| converter | tokens/s | by round | encoder, ms | converting, s | MB | same tokens |\n" + "|---" * 7 + "|")
    for each, results in found.items():
        tokens, seconds = results.transpose(2, 0, 1)
        same = "yes" if (tokens == found["convkit"][..., 0]).all() else "NO"
        encoder = f"{np.median(encoding[each][1::2]) * 1e3:.0f}" if each in encoding else ""
        rounds = ", ".join(f"{speed:.1f}" for speed in options.tokens / seconds.sum(1))
        size = sum(path.stat().st_size for path in (root / each).glob("*.onnx*")) / 1e6
        speed = options.tokens / np.median(seconds, 0).sum()
        converting = took[each][options.threads == 1]
        print(f"| {each} | {speed:.1f} | {rounds} | {encoder} | {converting:.1f} | {size:.0f} | {same} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--optimum", metavar="PYTHON", required=True)
    parser.add_argument("--folder", type=Path)
    parser.add_argument("--converters", type=lambda text: text.split(","), default=CONVERTERS)
    for option, default in (("--threads", 2), ("--tokens", 64), ("--rounds", len(CONVERTERS))):
        parser.add_argument(option, type=int, default=default)
    options = parser.parse_args()
    for name in options.models:
        with tempfile.TemporaryDirectory() as scratch:
            (root := Path(options.folder or scratch, name.rpartition("/")[2])).mkdir(parents=True, exist_ok=True)
            measure(name, root, options)


if __name__ == "__main__":
    main()
