"""A training step of translated code in the native style, against the same model written with Paddle's own layers.

    python benchmarks/source_training.py [--rounds 9]

The peers are `paddle.vision.models.resnet18` and a language model on `paddle.nn.LSTM`. The two sides take turns, and
a time is the least CPU time of a step.
"""

import argparse
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import convkit as ck

SOURCE = """
import torch
import torch.nn.functional as F
from torch import nn


class Block(nn.Module):
    def __init__(self, before, after, stride):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(before, after, 3, stride, 1, bias=False), nn.BatchNorm2d(after)
        self.conv2, self.bn2 = nn.Conv2d(after, after, 3, 1, 1, bias=False), nn.BatchNorm2d(after)
        self.relu, self.downsample = nn.ReLU(inplace=True), None
        if stride != 1:
            self.downsample = nn.Sequential(nn.Conv2d(before, after, 1, stride, bias=False), nn.BatchNorm2d(after))

    def forward(self, x):
        out = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        out += x if self.downsample is None else self.downsample(x)
        return self.relu(out)


class ResNet18(nn.Module):
    def __init__(self):
        super().__init__()
        stem = nn.Conv2d(3, 64, 7, 2, 3, bias=False)
        self.stem = nn.Sequential(stem, nn.BatchNorm2d(64), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1))
        stages = [(64, 64, 1), (64, 128, 2), (128, 256, 2), (256, 512, 2)]
        self.stages = nn.Sequential(*(nn.Sequential(Block(a, b, s), Block(b, b, 1)) for a, b, s in stages))
        self.pool, self.fc = nn.AdaptiveAvgPool2d(1), nn.Linear(512, 1000)

    def forward(self, x):
        return self.fc(torch.flatten(self.pool(self.stages(self.stem(x))), 1))


class Language(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.lstm = nn.Embedding(1000, 128), nn.LSTM(128, 256, 2, batch_first=True)
        self.head = nn.Linear(256, 1000)

    def forward(self, words):
        states, _ = self.lstm(self.table(words))
        return self.head(states[:, -1])


def trainer(model):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001, momentum=0.9)

    def step(x, labels):
        optimizer.zero_grad()
        F.cross_entropy(model(x), labels).backward()
        optimizer.step()

    return step
"""


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=9)
    rounds = parser.parse_args().rounds
    import paddle

    class Language(paddle.nn.Layer):
        def __init__(self):
            super().__init__()
            self.table, self.lstm = paddle.nn.Embedding(1000, 128), paddle.nn.LSTM(128, 256, 2)
            self.head = paddle.nn.Linear(256, 1000)

        def forward(self, words):
            return self.head(self.lstm(self.table(words))[0][:, -1])

    def by_hand(model, optimizer, x, labels):
        optimizer.clear_grad()
        paddle.nn.functional.cross_entropy(model(x), labels).backward()
        optimizer.step()

    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "translated.py")).write_text(SOURCE, encoding="utf-8")
        sys.path.insert(0, str(ck.map(ck.load(file), style="native").save(Path(folder, "out"))))
        import translated

    for ours, theirs, x in (
        (translated.ResNet18(), paddle.vision.models.resnet18(), paddle.randn([4, 3, 96, 96])),
        (translated.Language(), Language(), paddle.randint(0, 1000, [16, 32])),
    ):
        optimizer = paddle.optimizer.Momentum(0.001, 0.9, theirs.parameters())
        steps = {translated.trainer(ours): [], partial(by_hand, theirs, optimizer): []}
        labels = paddle.randint(0, 1000, x.shape[:1])
        for _ in range(rounds):
            for step, times in steps.items():
                start = time.process_time()
                step(x, labels)
                times.append(time.process_time() - start)
        a, b = map(min, steps.values())
        print(f"{type(ours).__name__}: {a * 1e3:.0f} ms against {b * 1e3:.0f} ms, {a / b:.2f}×", flush=True)


if __name__ == "__main__":
    main()
