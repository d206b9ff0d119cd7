"""Small files that ask for much. As a module, it tries each under caps on memory and time, and prints the endings."""

import io
import json
import resource
import signal
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import onnx
import torch
import transformers
from onnx import TensorProto, helper, numpy_helper

import convkit as ck
from convkit.formats.npz import read_npz

SPARE_BYTES, CPU_SECONDS = 500 << 20, 15
SMALL = "a small file"
CASES = {}
"""By name: what to do in a folder, and a part of the refusal that is due, or `SMALL`."""


def case(name, due):
    return lambda function: CASES.setdefault(name, (function, due))


def saved(source, folder, to=None):
    ending = "mnn" if source.format == "onnx" else to or "onnx"
    ck.map(source, to).save(folder / f"out.{ending}")
    size = sum(file.stat().st_size for file in folder.glob("out.*"))
    return SMALL if size < 10 << 20 else f"{size} bytes"


node = helper.make_node


def onnx_file(folder, nodes, shape=(2, 3), stored=(), functions=(), sparse=()):
    inputs = [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)]
    outputs = [helper.make_empty_tensor_value_info(nodes[-1].output[0])]
    stored = [numpy_helper.from_array(np.array(data), name) for name, data in dict(stored).items()]
    graph = helper.make_graph(nodes, "g", inputs, outputs, stored, sparse_initializer=sparse)
    imports = [helper.make_opsetid("", 18), helper.make_opsetid("my", 1)]
    onnx.save(helper.make_model(graph, opset_imports=imports, functions=functions, ir_version=10), folder / "m.onnx")
    return ck.load(folder / "m.onnx")


def function(name, nodes, attributes=()):
    imports = [helper.make_opsetid("", 18), helper.make_opsetid("my", 1)]
    return helper.make_function("my", name, ["a"], [nodes[-1].output[0]], nodes, imports, attributes)


def doubled(op, count, **attributes):
    return [node(op, [f"v{i}"] * 2, [f"v{i + 1}"], **attributes) for i in range(count)]


def branching(leaf, fan, depth):
    calls = (
        [node(f"F{n}", [f"t{i}" if i else "a"], [f"t{i + 1}"], domain="my") for i in range(fan)] for n in range(depth)
    )
    return [function("F0", leaf), *(function(f"F{n + 1}", nodes) for n, nodes in enumerate(calls))]


@case("onnx: a shape that doubles", SMALL)
def _(folder):
    return saved(onnx_file(folder, [node("Shape", ["x"], ["v0"]), *doubled("Concat", 28, axis=0)]), folder)


@case("onnx: a shape that doubles in a function", SMALL)
def _(folder):
    calls = [node("Twice", [f"v{i}"], [f"v{i + 1}"], domain="my") for i in range(28)]
    twice = function("Twice", [node("Concat", ["a", "a"], ["b"], axis=0)])
    return saved(onnx_file(folder, [node("Shape", ["x"], ["v0"]), *calls], functions=[twice]), folder)


@case("onnx: a constant that doubles with its negation", SMALL)
def _(folder):
    steps = (
        [node("Neg", [f"v{i}"], [f"n{i}"]), node("Concat", [f"v{i}", f"n{i}"], [f"v{i + 1}"], axis=0)]
        for i in range(28)
    )
    return saved(onnx_file(folder, [each for step in steps for each in step], stored={"v0": [1, 2]}), folder)


@case("onnx: a rank that doubles", "axes, and the limit is 32")
def _(folder):
    return onnx_file(folder, [node("Cast", ["x"], ["v0"], to=TensorProto.INT64), *doubled("Gather", 40)])


@case("onnx: a rank that grows", "axes, and the limit is 32")
def _(folder):
    nodes = [node("Unsqueeze", [f"v{i}" if i else "x", "axes"], [f"v{i + 1}"]) for i in range(900)]
    return onnx_file(folder, nodes, stored={"axes": range(1000)})


_N = 30_000
for _op, _stored in {
    "Range": {"start": 0, "end": _N * _N, "step": 1},
    "ConstantOfShape": {"shape": [_N, _N]},
    "Expand": {"one": [1.0], "shape": [_N, _N]},
    "Tile": {"one": [[1.0]], "times": [_N, _N]},
    "Pad": {"one": [[1.0]], "pads": [0, 0, _N, _N]},
    "OneHot": {"at": [1], "depth": _N * _N, "values": [0.0, 1.0]},
}.items():
    case(f"onnx: a large {_op}", SMALL)(
        lambda folder, op=_op, stored=_stored: saved(
            onnx_file(folder, [node(op, stored, ["y"])], stored=stored), folder
        )
    )
for _op in ("EyeLike", "Trilu"):
    case(f"onnx: a large {_op}", SMALL)(
        lambda folder, op=_op: saved(onnx_file(folder, [node(op, ["x"], ["y"])], (_N, _N)), folder)
    )
for _op in ("Relu", "Identity"):
    case(f"onnx: {_op} of a size past int32", "MNN")(
        lambda folder, op=_op: saved(onnx_file(folder, [node(op, ["x"], ["y"])], (2**32 + 2,)), folder)
    )


@case("onnx: inputs to make up", "input elements to make up")
def _(folder):
    return ck.verify(ck.map(onnx_file(folder, [node("Relu", ["x"], ["y"])], (_N, _N))))


@case("onnx: many sparse tensors", "that it does not store")
def _(folder):
    one, at = (lambda name: numpy_helper.from_array(np.ones(1, "f"), name)), numpy_helper.from_array(np.array([0]))
    sparse = [helper.make_sparse_tensor(one(f"s{i}"), at, [1 << 26]) for i in range(40)]
    return onnx_file(folder, [node("Sum", [f"s{i}" for i in range(40)], ["y"])], sparse=sparse)


@case("onnx: functions that branch", "nodes that come from expanding")
def _(folder):
    functions = branching([node("Relu", ["a"], ["b"])], 4, 10)
    return onnx_file(folder, [node("F10", ["x"], ["y"], domain="my")], functions=functions)


@case("onnx: a constant in functions that branch", "bytes that come from expanding")
def _(folder):
    leaf = [node("Constant", [], ["b"], value=numpy_helper.from_array(np.ones(100_000, "f")))]
    return onnx_file(folder, [node("F7", ["x"], ["y"], domain="my")], functions=branching(leaf, 4, 7))


@case("onnx: a subgraph that functions pass on twice", "come from expanding")
def _(folder):
    choice = node("If", ["a"], ["b"])
    for name in ("then_branch", "else_branch"):
        choice.attribute.add(name=name, ref_attr_name="body", type=onnx.AttributeProto.GRAPH)
    choices = [onnx.NodeProto.FromString(choice.SerializeToString()) for _ in range(5)]
    for index, each in enumerate(choices):
        each.output[0] = f"c{index}"
    body = helper.make_graph(choices, "twice", [], [helper.make_empty_tensor_value_info("c0")])
    functions = [function("F0", [choice], ["body"])]
    functions += [
        function(f"F{n + 1}", [node(f"F{n}", ["a"], ["b"], domain="my", body=body)], ["body"]) for n in range(9)
    ]
    leaf = helper.make_graph([node("Relu", ["x"], ["r"])], "leaf", [], [helper.make_empty_tensor_value_info("r")])
    return onnx_file(folder, [node("F9", ["x"], ["y"], domain="my", body=leaf)], functions=functions)


class Calling(torch.nn.Module):
    def __init__(self, compute):
        super().__init__()
        self.compute = compute
        self.register_buffer("table", torch.ones(1))

    def forward(self, x):
        return self.compute(x * self.table)


def program_file(folder, compute=torch.relu, edit=lambda name, data: data, **options):
    stream = io.BytesIO()
    torch.export.save(torch.export.export(Calling(compute), (torch.ones(3),), **options), stream)
    with zipfile.ZipFile(stream) as old, zipfile.ZipFile(folder / "m.pt2", "w") as new:
        for name in old.namelist():
            data = edit(name, old.read(name))
            new.writestr(name, data, zipfile.ZIP_DEFLATED if len(data) > 1 << 20 else zipfile.ZIP_STORED)
    return ck.load(folder / "m.pt2")


def _created(x):
    doubling = torch.arange(4.0)
    for _ in range(27):
        doubling = torch.cat([doubling, -doubling])
    made = [torch.arange(_N * _N), torch.arange(0, _N, 1 / _N), torch.arange(_N * _N, 0, -1), torch.eye(_N)]
    made += [torch.linspace(0, 1, _N * _N), torch.full((_N, _N), 2.0).tril(), torch.ones(2).repeat(_N, _N), doubling]
    return [x.sum() + each for each in made]


for _to in ("onnx", "mnn"):
    case(f"pt2: large new tensors, to {_to}", SMALL)(
        lambda folder, to=_to: saved(program_file(folder, _created), folder, to)
    )


@case("pt2: a zip bomb", "times its own size")
def _(folder):
    return program_file(folder, edit=lambda name, data: bytes(50 << 20) if name.endswith("weight_0") else data)


@case("pt2: a weight with strides of 0", "that it does not store")
def _(folder):
    def edit(name, data):
        if not name.endswith("weights_config.json"):
            return data
        tree = json.loads(data)
        tree["config"]["table"]["tensor_meta"] |= {"sizes": [{"as_int": 10**10}], "strides": [{"as_int": 0}]}
        return json.dumps(tree)

    return program_file(folder, edit=edit)


@case("pt2: an example with strides of 0", "that it does not store")
def _(folder):
    example = io.BytesIO()
    torch.save(((torch.ones(1).expand(10**10),), {}), example)
    return program_file(folder, edit=lambda name, data: example.getvalue() if "sample_inputs" in name else data)


@case("pt2: a tower of powers", "as the power")
def _(folder):
    def edit(name, data):
        return data.replace(b'"expr_str": "', b'"expr_str": "9**9**9*')

    return program_file(folder, edit=edit, dynamic_shapes=({0: torch.export.Dim("n")},))


@case("npz: a zip bomb", "times its own size")
def _(folder):
    with zipfile.ZipFile(folder / "in.npz", "w") as archive:
        archive.writestr("x.npy", b"")
        archive.infolist()[0].file_size = 3 << 30
    return read_npz(folder / "in.npz")


def checkpoint(folder, config, change):
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    settings = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(settings | change))
    return folder


_RESNET = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1], layer_type="basic")
_NEO = transformers.GPTNeoConfig(
    vocab_size=9, hidden_size=2, num_heads=1, num_layers=1, attention_types=[[["global"], 1]], max_position_embeddings=8
)
for _config, _change, _due in [
    (_RESNET, {"depths": [1_000_000]}, "layers"),
    (_RESNET, {"depths": [1500] * 100}, "layers"),
    (_RESNET, {"num_labels": 100_000_000}, "labels"),
    (_RESNET, {"image_size": 100_000}, "input elements to make up"),
    (_RESNET, {"hidden_sizes": [100_000]}, "weights beyond"),
    (_RESNET, {"parts": [{"text_config": {"vocab_size": 10**12}}]}, "parts.text_config.vocab_size"),
    (_NEO, {"attention_types": [[["global"], 10**10]]}, "attention_types"),
    (_NEO, {"max_position_embeddings": 1_000_000}, "that it does not store"),
]:
    case(f"config: {json.dumps(_change)[:50]}", _due)(
        lambda folder, config=_config, change=_change: ck.load(checkpoint(folder, config, change))
    )


@case("processor: a huge image", "pixels on one side")
def _(folder):
    (folder / "preprocessor_config.json").write_text(json.dumps({"size": {"shortest_edge": 100_000}}))
    return ck.load(checkpoint(folder, _RESNET, {}), np.zeros((8, 8, 3), np.uint8))


CHAINS = {
    "or": lambda n: "y = " + " or ".join(["torch.ones(1)"] * n),
    "sum": lambda n: "y = " + " + ".join(["torch.ones(1)"] * n),
    "signs": lambda n: "y = " + "-" * n + "k",
    "calls": lambda n: "y = torch.ones(1)" + ".abs()" * (n // 2),
    "strings": lambda n: "y = (" + "'a, (b'\n" * n + ")",
    "elif": lambda n: "if k: pass\n" + "elif k:\n    y = torch.ones(1)\n\n" * n,
    "conditionals": lambda n: "y = " + "k if k else " * n + "k",
    "lambdas": lambda n: "y = " + "lambda a, b: " * n + "k",
    "fors": lambda n: "y = [k " + "for a, b in k " * n + "]",
    "f-string": lambda n: "y = f'{{ {" + " or ".join(["k"] * n) + "}'",
    "newer syntax": lambda n: "type T = int\ny = " + " and ".join(["k"] * n),
}


def code_file(folder, text):
    (folder / "m.py").write_text(f"import torch\nk = 1\n{text}\n")
    return ck.load(folder / "m.py")


for _name, _chain in CHAINS.items():
    case(f"python: 30,000 {_name}", "links in one chain")(lambda folder, chain=_chain: code_file(folder, chain(30_000)))
case("python: brackets", "links in one chain")(lambda folder: code_file(folder, "y = " + "(" * 30_000))
case("python: a long list", "operators, brackets")(lambda folder: code_file(folder, f"y = {[1] * 600_000}"))


@case("notebook: magics", "magics in one cell")
def _(folder):
    (folder / "m.ipynb").write_text(json.dumps({"cells": [{"cell_type": "code", "source": "!ls\n" * 50_000}]}))
    return ck.load(folder / "m.ipynb")


def main(folder):
    program_file(folder)  # so that the libraries are imported before the caps are set
    ck.load(checkpoint(folder, _RESNET, {}))
    for name, (attempt, _) in CASES.items():
        used = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_DATA, (used + SPARE_BYTES, resource.getrlimit(resource.RLIMIT_DATA)[1]))
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)  # its signal ends the process
        try:
            ending = str(attempt(Path(tempfile.mkdtemp(dir=folder))))
        except Exception as error:
            ending = f"{type(error).__name__}: {error}"
        print(json.dumps([name, ending]), flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
