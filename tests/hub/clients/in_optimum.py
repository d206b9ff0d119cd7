"""Reads jobs from a JSON file, does each with Optimum as its users would, and prints the answers."""

import json
import sys
from pathlib import Path

import numpy as np
import transformers
from optimum import onnxruntime as ort

GREEDY = {"max_new_tokens": 20, "do_sample": False, "num_beams": 1}


def answer(task, folder, given):
    if task == "automatic-speech-recognition":
        processor = transformers.AutoProcessor.from_pretrained(folder)
        inputs = processor(np.float32(given), sampling_rate=16_000, return_tensors="pt")
        ids = ort.ORTModelForSpeechSeq2Seq.from_pretrained(folder).generate(**inputs, language="en", **GREEDY)
        return processor.batch_decode(ids, skip_special_tokens=True)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    if task == "text-generation":
        tokenizer.padding_side, tokenizer.pad_token = "left", tokenizer.pad_token or tokenizer.eos_token
    inputs = tokenizer(given, padding=True, return_tensors="pt")
    if task == "feature-extraction":
        return ort.ORTModelForCustomTasks.from_pretrained(folder)(**inputs)["sentence_embedding"].tolist()
    kind = ort.ORTModelForCausalLM if task == "text-generation" else ort.ORTModelForSeq2SeqLM
    return tokenizer.batch_decode(kind.from_pretrained(folder).generate(**inputs, **GREEDY), skip_special_tokens=True)


if __name__ == "__main__":
    print("\n" + json.dumps([answer(**job) for job in json.loads(Path(sys.argv[1]).read_text())]))
