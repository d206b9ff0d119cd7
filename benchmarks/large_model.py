"""A BERT with 2.7 GB of weights: load it from a folder, map, save, draw and verify.

The peak is the process's largest resident size after the save, less its size once the libraries
are imported. It includes the weights themselves. Needs Linux, 9 GB of disk and 12 GB of memory.
"""

import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
import transformers

import convkit as ck
from convkit.widgets import GraphView

LIMIT = 1.5


def write_model(folder: str) -> None:
    config = transformers.BertConfig(hidden_size=2048, intermediate_size=8192, num_attention_heads=16)
    with torch.device("meta"):
        model = transformers.BertModel(config)
    random = torch.Generator().manual_seed(0)
    for name, weight in model.to_empty(device="cpu").named_parameters():
        weight.data.uniform_(-0.03, 0.03, generator=random).add_(name.endswith("LayerNorm.weight"))
    model.save_pretrained(folder)


def resident(field: str) -> int:
    return 1024 * int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def measure(folder: Path) -> bool:
    import onnxruntime  # noqa: F401 - part of the bare process

    bare, start = resident("VmRSS"), time.perf_counter()
    conversion = ck.map(ck.load(folder), opset=16)
    path = conversion.save(folder / "out" / "model.onnx")
    weights = (folder / "model.safetensors").stat().st_size
    ratio = (resident("VmHWM") - bare) / weights
    print(f"weights {weights / 1e9:.2f} GB; load, map and save {time.perf_counter() - start:.0f} s, peak {ratio:.2f}×")
    print({file.name: file.stat().st_size for file in path.parent.iterdir()})
    print(GraphView(conversion), f"peak {(resident('VmHWM') - bare) / weights:.2f}×", flush=True)
    parity = ck.verify(conversion)
    print(parity, f"peak with verify {(resident('VmHWM') - bare) / weights:.2f}×", sep="\n")
    return ratio < LIMIT and parity.ok


if __name__ == "__main__":
    if len(sys.argv) > 1:
        raise SystemExit(write_model(sys.argv[1]))
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run([sys.executable, __file__, scratch], check=True)  # its memory must not count
        raise SystemExit(not measure(Path(scratch)))
