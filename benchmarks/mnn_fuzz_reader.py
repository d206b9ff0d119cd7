"""Feed the ONNX reader mutated files. Each must load or raise `ConvkitError`: no other exception, hang or crash.

python benchmarks/mnn_fuzz_reader.py [--count 10000]
"""

import argparse
import collections
import random
import sys
import tempfile
from pathlib import Path

import onnx
from onnx import parser

from convkit.formats.onnx.read import open_model, read_graph
from convkit.system.errors import ConvkitError, RunError
from convkit.system.worker import worker

ROOT = Path(__file__).parents[1]
NETWORK = """
<ir_version: 9, opset_import: ["": 18, "local": 1]>
net (float[N,1,4,4] x, bool c) => (float[N,2] y) <float[2,1,1,1] w = {1, 2}, int64[2] s = {0, -1}> {
    a = Conv <strides = [1, 1], pads = [0, 0, 0, 0], group = 1> (x, w)
    b = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (a)
    d = local.Twice <slope = 0.5> (b)
    e = If (c) <then_branch = t () => (float[] u) { u = Relu (d) }, else_branch = f () => (float[] v) { v = Neg (d) }>
    p = Transpose <perm = [0, 1, 3, 2]> (e)
    q = GlobalAveragePool (p)
    y = Reshape (q, s)
}
<domain: "local", opset_import: ["": 18]>
Twice <slope> (i) => (o) { h = LeakyRelu <alpha: float = @slope> (i)  o = Add (h, h) }
"""
NUMBERS = (0, 1, -1, 2, 7, -100, 2**31 - 1, 2**40, 2**62, -(2**63))


def originals():
    files = sorted((ROOT / "tests/data/onnx-sequences").glob("*/model.onnx"))
    return [file.read_bytes() for file in files] + [parser.parse_model(NETWORK).SerializeToString()] * len(files)


def fields(message):
    for field, value in message.ListFields():
        yield message, field
        if field.message_type:
            for item in value if field.is_repeated else [value]:
                yield from fields(item)


def mutate(data, chance):
    """Half of the files get damaged bytes. The others stay valid protobuf, so that they get past the parser."""
    if chance.random() < 0.5:
        damaged = bytearray(data)
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(damaged))
            damaged[at : at + chance.choice((0, 1, 1, 1, 8))] = chance.randbytes(chance.choice((0, 1, 1, 1, 4)))
        return bytes(damaged[: chance.randrange(len(damaged))] if chance.random() < 0.1 else damaged)
    model = onnx.load_from_string(data)
    words = [word for node in model.graph.node for word in (node.op_type, *node.input, *node.output)]
    for message, field in chance.sample(list(fields(model)), chance.randint(1, 3)):
        value = getattr(message, field.name)
        new = {field.TYPE_STRING: words, field.TYPE_INT64: NUMBERS, field.TYPE_INT32: range(30)}.get(field.type)
        if new is None or chance.random() < 0.2:
            message.ClearField(field.name)
        elif not field.is_repeated:
            setattr(message, field.name, chance.choice(new))
        elif value and chance.random() < 0.7:
            value[chance.randrange(len(value))] = chance.choice(new)
        else:
            value.append(chance.choice(new))
    return model.SerializeToString()


def read(path):
    try:
        read_graph(open_model(path), path.parent, name=str(path))
    except ConvkitError as error:
        assert str(path) in str(error), error
        return "refused"
    return "read"


def fuzz(count, folder):
    """How many files had each outcome."""
    sources, outcomes, path = originals(), collections.Counter(), Path(folder, "mutated.onnx")
    sys.path.insert(0, str(Path(__file__).parent))
    for seed in range(count):
        chance = random.Random(seed)
        path.write_bytes(mutate(chance.choice(sources), chance))
        try:
            outcomes[worker("reader").call("mnn_fuzz_reader:read", path, timeout=60)] += 1
        except RunError as error:
            outcomes[f"FAILED on seed {seed}: {error}"] += 1
    worker("reader").close()
    return outcomes


if __name__ == "__main__":
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--count", type=int, default=10_000)
    with tempfile.TemporaryDirectory() as scratch:
        result = fuzz(arguments.parse_args().count, scratch)
    print(*(f"{count:6} {outcome}" for outcome, count in result.most_common()), sep="\n")
    sys.exit(bool(result.keys() - {"read", "refused"}))
