"""Damage Python files, notebooks, `.pt2` archives and checkpoints, and load each.

    python benchmarks/fuzz_sources.py [--files 10000] [py ipynb pt2 checkpoint]

A file must load and map, or raise `ConvkitError`. The ONNX and Paddle readers have fuzzers of their own.
"""

from __future__ import annotations

import argparse
import io
import json
import random
import re
import tempfile
import time
import warnings
import zipfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import torch

import convkit as ck

CODE = "import torch\nfrom torch import nn  # é\n\nclass Net(nn.Module):\n    def forward(self, x):\n"
CODE += "        x += nn.functional.relu(x, inplace=False).max(1)[0]\n        return torch.cat([x, x], dim=-1)\n"
TOKENS = (
    b"null",
    b"[]",
    b"{}",
    b"-1",
    b"1e999",
    b"99999999999",
    b'""',
    b"true",
    b"(",
    b"*",
    b"\\",
    b"\0",
    b"\r",
    b"\xff",
)
SLOW_SECONDS = 10


def damaged(data: bytes, chance: random.Random) -> bytes:
    start = chance.randrange(len(data))
    end = start + chance.randrange(1, 24)
    words = [match.span() for match in re.finditer(rb'"[^"]*"|\w+', data)]
    kind = chance.randrange(6)
    if kind == 0:
        return data[:start]
    if kind == 1:
        return data[:start] + data[end:]
    if kind == 2 or not words:
        return data[:start] + chance.randbytes(1) + data[start + 1 :]
    (start, end), other = chance.choice(words), slice(*chance.choice(words))
    return data[:start] + (data[other] if kind == 3 else chance.choice(TOKENS)) + data[end:]


def damaged_archive(data: bytes, chance: random.Random) -> bytes:
    """Mostly one member is damaged and the archive left sound, or its checksums would catch nearly all."""
    if chance.random() < 0.2:
        return damaged(data, chance)
    result = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(result, "w") as new:
        members = {name: old.read(name) for name in old.namelist()}
        (chosen,) = chance.choices(list(members), [len(content) for content in members.values()])
        for name, content in members.items():
            new.writestr(name, damaged(content, chance) if name == chosen else content)
    return result.getvalue()


def subject(kind: str) -> tuple[bytes, Callable[[bytes, random.Random], bytes], Callable[[Path], object]]:
    """A sound file, how to damage it, and how to use it."""
    stored, layer = io.BytesIO(), torch.nn.Linear(2, 3)

    def convert(path: Path) -> object:
        return ck.map(ck.load(path))

    if kind == "py":
        return CODE.encode(), damaged, convert
    if kind == "ipynb":
        cell = {"cell_type": "code", "metadata": {}, "outputs": [], "source": ["%time 1\n", *CODE.splitlines(True)]}
        return (
            json.dumps({"cells": [cell], "metadata": {}, "nbformat": 4, "nbformat_minor": 4}).encode(),
            damaged,
            convert,
        )
    if kind == "pt2":
        shapes = ({0: torch.export.Dim("n")},)
        torch.export.save(torch.export.export(layer, (torch.ones(4, 2),), dynamic_shapes=shapes), stored)
        return stored.getvalue(), damaged_archive, convert
    import paddle

    torch.save(layer.state_dict(), stored)
    target = paddle.nn.Linear(2, 3)
    return stored.getvalue(), damaged_archive, lambda path: ck.copy_weights(path, target)


def fuzz(kind: str, count: int) -> Counter[str]:
    """How many files were used, were refused, or met each other end."""
    (sound, damage, use), outcomes = subject(kind), Counter[str]()
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        path = Path(folder, "model.pt" if kind == "checkpoint" else f"model.{kind}")
        for seed in range(count):
            path.write_bytes(damage(sound, random.Random(seed)))
            start = time.process_time()
            try:
                use(path)
                outcome = "used"
            except ck.ConvkitError:
                outcome = "refused"
            except Exception as error:
                outcome = f"{type(error).__name__}: {str(error)[:60]}"
            outcomes["slow" if time.process_time() - start > SLOW_SECONDS else outcome] += 1
    return outcomes


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=["py", "ipynb", "pt2", "checkpoint"])
    parser.add_argument("--files", type=int, default=10_000)
    options = parser.parse_args()
    for each in options.kinds:
        print(each, dict(fuzz(each, options.files)), flush=True)
