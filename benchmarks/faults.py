"""Plant faults in conversions and in other exporters' files, and count how often the right op is blamed.

    python benchmarks/faults.py [--faults 200] [--seed 0]

A fault is a change to the ONNX nodes of one source layer. Whether it moves that layer past the
tolerance is decided without `verify` or `audit`: see `_moves`.
"""

from __future__ import annotations

import argparse
import contextlib
import logging
import random
import re
import tempfile
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
import transformers
from onnx import numpy_helper

import convkit as ck
from convkit.formats.onnx.write import outline
from convkit.ir.graph import Graph, Value
from convkit.ir.passes import prune
from convkit.mapping.binding import bind

KINDS = ("op", "axis", "constant", "epsilon", "operands")
WRONG_OPS = {"Add": "Sub", "Mul": "Add", "Relu": "Sigmoid", "Erf": "Tanh", "Tanh": "Sigmoid", "Sigmoid": "Tanh"}
WRONG_OPS |= {"Softmax": "LogSoftmax", "MaxPool": "LpPool", "Sin": "Cos", "Cos": "Sin", "ReduceMean": "ReduceMax"}
TEXT = {"vocab_size": 99, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 48}


def architectures() -> Iterator[tuple[str, torch.nn.Module, dict[str, torch.Tensor]]]:
    ids = {"input_ids": torch.randint(3, 99, (2, 9))}
    pixels = {"pixel_values": torch.randn(2, 3, 16, 16)}
    vision = {key: value for key, value in TEXT.items() if key != "vocab_size"}
    for kind, options, inputs in (
        ("bert", TEXT, ids),
        ("gpt2", TEXT | {"bos_token_id": 0, "eos_token_id": 0}, ids),
        ("llama", TEXT, ids),
        ("vit", vision | {"image_size": 16, "patch_size": 4}, pixels),
        ("resnet", {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1], "layer_type": "basic"}, pixels),
        (
            "convnext",
            {"hidden_sizes": [8, 16], "depths": [1, 1], "num_stages": 2, "layer_scale_init_value": 1.0},
            pixels,
        ),
    ):
        config = transformers.AutoConfig.for_model(kind, **options)
        config.use_cache = False
        model = transformers.AutoModel.from_config(config).eval()
        with torch.no_grad():  # as initialised, biases are zero and activations tiny, and would hide faults
            for weight in model.parameters():
                weight.add_(0.1 * torch.randn_like(weight))
        yield kind, _Hidden(model).eval(), inputs


class _Small(torch.nn.Module):
    """Nearly every value is below the tolerance that suits numbers near 1."""

    def __init__(self) -> None:
        super().__init__()
        self.classes = torch.nn.Linear(8, 20_000)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        chances = self.classes(x).softmax(-1)
        y = torch.tanh(chances * 0.5 - chances.flip(-1)) / 3.0
        return torch.cat([torch.relu(y) * 0.25, torch.sin(y) + chances], -1)


class _Saturated(torch.nn.Module):
    """On the example, tanh and sigmoid both give 1."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for _ in range(3):
            x = torch.tanh(x * x + 30.0) * x + torch.sigmoid(x.abs() * 2.0 + 40.0)
        return x


class _Hidden(torch.nn.Module):
    def __init__(self, net: torch.nn.Module) -> None:
        super().__init__()
        self.net = net

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.net(x).last_hidden_state


def mutations(
    op: str, scalar: Callable[[int], float | None], shapes: list[Any], attributes: dict[str, Any]
) -> list[str]:
    """The kinds of fault that fit an ONNX node."""
    kinds = ["op"] * (op in WRONG_OPS)
    kinds += ["axis"] * (op == "Softmax")
    kinds += ["epsilon"] * ("epsilon" in attributes)
    if op in ("Add", "Mul", "Div", "Pow", "Sub") and scalar(1) is not None:
        kinds.append("epsilon" if 0 < (scalar(1) or 0) < 1e-4 else "constant")
    return kinds + ["operands"] * (op in ("Sub", "Div", "Concat") and len(shapes) == 2)


def mutate(
    kind: str, op: str, inputs: list[Any], attributes: dict[str, Any], scalar: float | None
) -> tuple[str, list[Any], dict[str, Any]]:
    """The faulty node. A Python float among its inputs is a new constant."""
    if kind == "op":
        dropped = ("ceil_mode", "dilations", "storage_order") if op == "MaxPool" else ()
        return WRONG_OPS[op], inputs, {name: value for name, value in attributes.items() if name not in dropped}
    if kind == "axis":
        return op, inputs, attributes | {"axis": -2}
    if kind == "operands":
        return op, inputs[::-1], attributes
    if "epsilon" in attributes:
        return op, inputs, attributes | {"epsilon": 0.05}
    return op, [inputs[0], 0.05 if kind == "epsilon" else (scalar or 0.1) * (2 if op == "Pow" else 1.2)], attributes


@dataclass(frozen=True)
class Site:
    """Where a fault goes: a source layer, and the position or name of one of its ONNX nodes."""

    layer: str
    node: Any
    kind: str


def _scalar(data: Any) -> float | None:
    return float(data.item()) if data is not None and data.size == 1 and data.dtype.kind == "f" else None


def own_sites(conversion: ck.Conversion) -> Iterator[Site]:
    for mapping in conversion.mappings:
        for index, node in enumerate(mapping.nodes if mapping.rule else ()):
            if node.outputs[0].dtype == np.float32:
                op, shapes = node.op.removeprefix("onnx."), [arg and arg.dims for arg in node.args]
                for kind in mutations(op, lambda i, node=node: _scalar(node.args[i].const), shapes, node.kwargs):
                    yield Site(mapping.node.name, index, kind)


def faulty_rule(conversion: ck.Conversion, sites: list[Site]) -> ck.Rule:
    """The built-in rule, with one node changed in each of the chosen layers."""
    mappings = {site.layer: conversion.mapping(site.layer) for site in sites}
    ops = {mapping.node.op for mapping in mappings.values()}

    def planted(g: Any, *args: Any, **kwargs: Any) -> Any:
        start, node = len(g.nodes), g.node
        rule = next(filter(None, (conversion.route.rules().find(op, g.opset) for op in (node.op, *node.aliases))))
        args, kwargs = bind(rule, replace(node, args=args, kwargs=kwargs))
        result = rule(g, *args, **kwargs)
        for site in (site for site in sites if site.layer == node.name and node is g.layer):
            old = g.nodes[start + site.node]
            scalar = _scalar(old.args[1].const) if len(old.args) > 1 and old.args[1] else None
            op, inputs, attributes = mutate(site.kind, old.op.removeprefix("onnx."), list(old.args), old.kwargs, scalar)
            inputs = tuple(x if x is None or isinstance(x, Value) else g.constant(x) for x in inputs)
            g.nodes[start + site.node] = replace(old, op=f"onnx.{op}", args=inputs, kwargs=attributes)
            for later in g.nodes[start + site.node :]:
                later.outputs[0].const = None
        return result

    return ck.rule(*ops)(planted)


def _moves(clean: bytes, faulty: bytes, name: str, feeds: dict[str, Any]) -> bool:
    """Whether a value differs past the default tolerance between two files that differ by one fault."""
    results = []
    for data in (clean, faulty):
        model = onnx.load_from_string(data)
        del model.graph.output[:]
        model.graph.output.add(name=name)
        results.append(onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)[0])
    right, wrong = results
    typical = float(np.median(np.abs(right[right != 0]))) if right.any() else 1
    scale = typical if typical > 1 else min(1, float(np.sqrt(np.mean(right**2))) or 1)
    return right.shape != wrong.shape or not np.allclose(wrong, right, rtol=1e-3, atol=1e-4 * scale)


def draft_bytes(conversion: ck.Conversion, layer: str) -> tuple[bytes, str]:
    """The unfolded model up to a layer, and the name of that layer's output."""
    bound = conversion.target.draft.bound
    nodes = [node for mapping in conversion.mappings for node in mapping.nodes]
    output = bound[conversion.mapping(layer).node.outputs[0]]
    graph = prune(Graph([bound[value] for value in conversion.source.graph.inputs], nodes, [output], ["probe"]))
    with tempfile.TemporaryDirectory() as folder:
        outline(graph, conversion.opset).write(Path(folder, "m.onnx"))
        return Path(folder, "m.onnx").read_bytes(), "probe"


def pick(sites: list[Site], chance: random.Random) -> list[Site]:
    """One or two faults in different layers, each kind as likely as another."""
    chosen: dict[str, Site] = {}
    for _ in range(chance.choice((1, 2))):
        kind = chance.choice(sorted({site.kind for site in sites}))
        site = chance.choice([site for site in sites if site.kind == kind])
        chosen.setdefault(site.layer, site)
    return list(chosen.values())


def score(tally: Counter[str], label: str, sites: list[Site], moving: set[str], parity: ck.Parity) -> None:
    """A fault is right if its layer is blamed and no layer without a fault is."""
    blamed = {layer.name for layer in parity.culprits}
    innocent = blamed - {site.layer for site in sites}
    for site in sites:
        right = site.layer in blamed and not innocent
        tally.update(planted=1, moving=site.layer in moving, right=site.layer in moving and right)
        tally[site.kind] += 1
        if site.layer in moving and not right:
            print(f"  missed: {label} {site.layer} of {sites}, blamed {sorted(blamed)}")


def check_verify(name: str, source: ck.Source, count: int, chance: random.Random, tally: Counter[str]) -> None:
    clean = ck.map(source)
    tally["clean with a culprit"] += bool(ck.verify(clean).culprits)
    sites, feeds, goal = list(own_sites(clean)), source.cases()[0].feeds, tally["planted"] + count
    while tally["planted"] < goal:
        chosen = pick(sites, chance)
        moving = set()
        for site in chosen:
            alone, _ = draft_bytes(ck.map(source, rules=[faulty_rule(clean, [site])]), site.layer)
            right, probe = draft_bytes(clean, site.layer)
            hidden = name == "saturated" and site.kind == "op"  # wrong, though these inputs do not show it
            moving |= {site.layer} if hidden or _moves(right, alone, probe, feeds) else set()
        score(tally, name, chosen, moving, ck.verify(ck.map(source, rules=[faulty_rule(clean, chosen)])))


def foreign_sites(model: onnx.ModelProto, source: ck.Source) -> tuple[list[Site], dict[str, str]]:
    """Sites in a file of torch's default exporter, and each layer's last value there.

    The truth comes from the exporter's metadata: each node's module, line and ATen op.
    """
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    ranks = {v.name: v.type.tensor_type.shape.dim for v in model.graph.value_info if v.type.tensor_type.elem_type == 1}
    layers: dict[tuple[str, str], list[str]] = {}
    for node in source.graph.nodes:
        layers.setdefault((node.origin.module, node.op.split(".")[1].rstrip("_")), []).append(node.name)
    sites, ends = [], {}
    for node in model.graph.node:
        notes = {entry.key: entry.value for entry in node.metadata_props}
        scopes = re.findall(r"'([^']*)'", notes.get("pkg.torch.onnx.name_scopes", ""))
        op = re.search(r"torch\.ops\.aten\.(\w+)", notes.get("pkg.torch.onnx.fx_node", ""))
        if len(scopes) < 2 or not op:
            continue
        spelled = {"_native_batch_norm_legit_no_training": "batch_norm"}.get(op[1], op[1])
        owners = layers.get((scopes[-2], spelled), [])
        if len(owners) != 1 or node.output[0] not in ranks:  # which of two alike layers it is cannot be told
            continue
        ends[owners[0]] = node.output[0]
        attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
        shapes = [ranks.get(name) for name in node.input]
        kinds = mutations(node.op_type, lambda i, node=node: _scalar(constants.get(node.input[i])), shapes, attributes)
        sites += [Site(owners[0], node.name, kind) for kind in kinds]
    return sites, ends


def plant(model: onnx.ModelProto, sites: list[Site], strip: bool) -> bytes:
    """The file with these faults; with `strip`, also with no name or metadata that could help."""
    model = onnx.load_from_string(model.SerializeToString())
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    for site in sites:
        node = next(node for node in model.graph.node if node.name == site.node)
        attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
        scalar = _scalar(constants.get(node.input[1])) if len(node.input) > 1 else None
        op, inputs, attributes = mutate(site.kind, node.op_type, list(node.input), attributes, scalar)
        if isinstance(inputs[-1], float):
            model.graph.initializer.append(numpy_helper.from_array(np.float32(inputs[-1]), f"{node.name}_c"))
            inputs[-1] = f"{node.name}_c"
        node.op_type = op
        del node.input[:], node.attribute[:]
        node.input.extend(inputs)
        node.attribute.extend(onnx.helper.make_attribute(name, value) for name, value in attributes.items())
    if strip:
        public = {value.name for value in (*model.graph.input, *model.graph.output, *model.graph.initializer)}
        names = {
            name: f"v{i}"
            for i, name in enumerate(n for node in model.graph.node for n in node.output)
            if name not in public
        }
        del model.graph.value_info[:]
        for node in model.graph.node:
            node.name = ""
            del node.metadata_props[:]
            node.input[:], node.output[:] = (
                [names.get(name, name) for name in side] for side in (node.input, node.output)
            )
    return model.SerializeToString()


def check_audit(
    name: str, module: Any, x: torch.Tensor, count: int, chance: random.Random, tally: Counter[str]
) -> None:
    source = ck.load(module, x)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "theirs.onnx")
        for dynamo in (False, True):
            try:
                with contextlib.redirect_stdout(None):
                    torch.onnx.export(
                        module, (x,), path, dynamo=dynamo, external_data=False, verbose=False, opset_version=18
                    )
            except Exception as error:
                if dynamo:
                    raise
                print(f"  {name}: torch's TorchScript path cannot export it: {type(error).__name__}")
                continue
            tally.update({"clean files": 1, "clean with a culprit": bool(ck.audit(source, path).culprits)})
        model = onnx.load(path)
        (sites, ends), goal = foreign_sites(model, source), tally["planted"] + count
        clean, feeds = model.SerializeToString(), {model.graph.input[0].name: x.numpy()}
        while tally["planted"] < goal:
            chosen = pick(sites, chance)
            moving = {
                site.layer for site in chosen if _moves(clean, plant(model, [site], False), ends[site.layer], feeds)
            }
            path.write_bytes(plant(model, chosen, strip=chance.random() < 0.5))
            score(tally, name, chosen, moving, ck.audit(source, path))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", choices=("verify", "audit"))
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    onnxruntime.set_default_logger_severity(4)
    torch.manual_seed(options.seed)
    chance, models = random.Random(options.seed), list(architectures())
    features = {"x": torch.randn(2, 8)}
    weak = [("small", _Small().eval(), features), ("saturated", _Saturated().eval(), features)]
    count = -(-options.faults // len(models))
    for step in [options.only] if options.only else ["verify", "audit"]:
        tally: Counter[str] = Counter()
        for name, module, inputs in models + weak * (step == "verify"):
            (x,) = inputs.values()
            if step == "verify":
                check_verify(name, ck.load(module, x, dynamic_shapes={"x": {0: "batch"}}), count, chance, tally)
            else:
                check_audit(name, module, x, count, chance, tally)
        clean = tally["clean files"] or len(models + weak)
        kinds = ", ".join(f"{tally[kind]} {kind}" for kind in KINDS)
        print(
            f"{step}: {tally['planted']} faults ({kinds}); {tally['moving']} move their layer; "
            f"{tally['right']} blamed exactly ({tally['right'] / tally['moving']:.1%}); "
            f"{tally['clean with a culprit']} of {clean} clean models have a culprit",
            flush=True,
        )


if __name__ == "__main__":
    main()
