"""Ask a real client and transformers the same questions of one model."""

import json
import subprocess
import wave
from pathlib import Path

import numpy as np
import torch
import transformers

HERE = Path(__file__).parent
MODELS = {
    "distilbert/distilgpt2": "text-generation",
    "google-t5/t5-small": "text2text-generation",
    "openai/whisper-tiny": "automatic-speech-recognition",
    "sentence-transformers/all-MiniLM-L6-v2": "feature-extraction",
}
GREEDY = {"max_new_tokens": 20, "do_sample": False, "num_beams": 1}
_TEXTS = ["translate English to German: The house is wonderful.", "The best way to learn"]


def question(task, folder):
    """Two sentences of different lengths, or one that espeak-ng speaks."""
    if task != "automatic-speech-recognition":
        return _TEXTS
    path = folder / "speech.wav"
    subprocess.run(["espeak-ng", "-s", "140", "-w", path, "The weather is very nice today."], check=True)
    with wave.open(str(path)) as file:
        samples, rate = np.frombuffer(file.readframes(file.getnframes()), "<i2") / 2**15, file.getframerate()
    return np.interp(np.arange(0, len(samples), rate / 16_000), np.arange(len(samples)), samples).round(5).tolist()


def ask(jobs, folder, optimum=None):
    """The answers of transformers.js, or of Optimum under the Python `optimum`."""
    (folder / "jobs.json").write_text(json.dumps(jobs))
    client = [optimum, HERE / "in_optimum.py"] if optimum else ["node", HERE / "in_transformers_js.js"]
    done = subprocess.run([*client, folder / "jobs.json"], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads(done.stdout.splitlines()[-1])


@torch.no_grad()
def expected(name, task, given):
    """What transformers makes of each question on its own, with no padding."""
    if task == "automatic-speech-recognition":
        processor = transformers.AutoProcessor.from_pretrained(name)
        inputs = processor(np.float32(given), sampling_rate=16_000, return_tensors="pt")
        model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(name, dtype=torch.float32)
        return processor.batch_decode(model.generate(**inputs, language="en", **GREEDY), skip_special_tokens=True)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    inputs = [tokenizer(text, return_tensors="pt") for text in given]
    if task == "feature-extraction":
        model = transformers.AutoModel.from_pretrained(name)
        return [torch.nn.functional.normalize(model(**each)[0].mean(1))[0].tolist() for each in inputs]
    kind = transformers.AutoModelForCausalLM if task == "text-generation" else transformers.AutoModelForSeq2SeqLM
    model = kind.from_pretrained(name, dtype=torch.float32)
    return [tokenizer.decode(model.generate(**each, **GREEDY)[0], skip_special_tokens=True) for each in inputs]
