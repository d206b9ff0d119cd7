"""Random attributes for the ops that use MNN's own image kernels wherever those are right."""

import random

import numpy as np
import pytest

import convkit as ck
from convkit.mapping.examples import call, tensor
from convkit.routes.onnx_mnn import ROUTE


def window(chance, rank):
    kernel = [chance.randint(1, 4) for _ in range(rank)]
    pads = [chance.randrange(size) for size in kernel]
    attributes = {"kernel_shape": kernel, "strides": [chance.randint(1, 3) for _ in kernel]}
    if chance.random() < 0.2:
        return attributes | {"pads": pads * 2, "dilations": [chance.randint(1, 2) for _ in kernel]}
    return attributes | {"pads": pads + (pads if chance.random() < 0.7 else [chance.randrange(k) for k in kernel])}


def draw(op, chance):
    rank, group = chance.choice([1, 2, 2, 2]), chance.choice([1, 1, 2, 5])
    inner, outer = chance.choice([1, 1, 3, 9]), chance.choice([1, 1, 2, 10])
    x = tensor(chance.randint(1, 2), inner * group, *(chance.randint(7, 12) for _ in range(rank)))
    if op == "Resize":
        how = chance.choice(["half_pixel", "align_corners", "asymmetric", "pytorch_half_pixel"])
        scales = [1.0, 1.0, *(chance.choice([1.0, 2.0, 3.0, 7.0, 0.5, 1.25]) for _ in range(rank))]
        sizes = [*x.shape[:2], *(chance.randint(1, 20) for _ in range(rank))]
        target = (scales,) if chance.random() < 0.5 else (None, sizes)
        nearest = chance.choice(["floor", "round_prefer_floor"])
        mode = chance.choice(["nearest", "linear"])
        return call(x, None, *target, mode=mode, nearest_mode=nearest, coordinate_transformation_mode=how)
    attributes = window(chance, rank)
    if op.endswith("Pool"):
        counting = {"count_include_pad": chance.randint(0, 1)} if op == "AveragePool" else {}
        return call(x, ceil_mode=int(chance.random() < 0.3), **counting, **attributes)
    channels = (outer * group, inner) if op == "Conv" else (inner * group, outer)
    numbers = np.random.default_rng(0)
    weight = numbers.normal(0, 0.2, (*channels, *attributes["kernel_shape"])).astype(np.float32)
    return call(x, weight, numbers.normal(size=outer * group).astype(np.float32), group=group, **attributes)


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose", "MaxPool", "AveragePool", "Resize"])
def test_random_attributes_match_onnxruntime(op):
    wrong = []
    for seed in range(30):
        example = draw(op, random.Random(seed))
        parity = ck.verify(ck.map(ROUTE.example_source(f"onnx.{op}", example)), layers=False)
        if not parity.ok:
            wrong.append((seed, [getattr(arg, "shape", arg) for arg in example.args], example.kwargs, parity.outputs))
    assert not wrong, "\n".join(map(str, wrong[:8]))
