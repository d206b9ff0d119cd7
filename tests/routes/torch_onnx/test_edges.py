"""Faults that users of exporters meet: edge values, half precision, and onnxruntime's own rewrites."""

import math

import onnx
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import convkit as ck
from tests.torch_cases import Function, assert_file_matches, load

NEGATIVE = -torch.rand(1, 2, 5, 5) - 1
LARGE = torch.tensor([[300.0, -300, 200, 100]]).half()
CASES = {
    "zero padding before a max pool": (lambda x: F.max_pool2d(F.pad(x * 2, (1, 1, 1, 1)).relu() - 9, 3), NEGATIVE),
    "zero padding is part of the window": (lambda x: F.max_pool2d(F.pad(x, (1, 1, 1, 1)), 3, 2), NEGATIVE),
    "zero padding counts in a mean": (lambda x: F.avg_pool2d(F.pad(x, (1, 1, 1, 1)), 3, 2, 1, True, False), NEGATIVE),
    "half squares do not overflow": (
        lambda x: (F.layer_norm(x, [4]), F.rms_norm(x, [4]), x.std(), x.norm(), F.gelu(x, approximate="tanh"), x / 1e6),
        LARGE,
    ),
    "half scores do not overflow": (lambda x: F.scaled_dot_product_attention(x, x, x, scale=1e-3), LARGE[None]),
    "a cast to half rounds": (lambda x: (x.half().float() - x) * 1e4, torch.rand(9)),
    "a cast to integers truncates": (
        lambda x: (x.long().float(), x.bool().float(), x.to(torch.uint8)),
        torch.randn(9) * 4,
    ),
    "batch statistics": (lambda x: F.batch_norm(x, None, None, training=True), torch.randn(4, 3, 5) + 9),
    "nothing selected": (lambda x: (x[x > 9].mean(), x[x > 9].sum(), x[x > 9].view(-1, 1) @ x[None]), torch.randn(4)),
    "sorting NaN": (
        lambda x: (x.sort(), x.topk(2, largest=False), x.argmax()),
        torch.tensor([2, math.nan, math.inf, -1]),
    ),
    "einsum broadcasts": (lambda x: torch.einsum("...ij,...jk->...ik", x, x[0, :1].mT), torch.randn(2, 3, 4, 5)),
}


@pytest.mark.parametrize("name", CASES)
def test_the_file_matches_torch(name, tmp_path):
    function, x = CASES[name]
    source = load(function, x)
    for opset in (12, 18):
        path = ck.map(source, opset=opset).save(tmp_path / "model.onnx")
        assert_file_matches(path, Function(function), x, rtol=2e-3)


def test_a_convolutional_block_stays_in_onnxruntimes_blocked_layout(tmp_path):
    layers = nn.Conv2d(3, 32, 3), nn.BatchNorm2d(32), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1), nn.Conv2d(32, 32, 1)
    source = ck.load(nn.Sequential(*layers).eval(), torch.randn(2, 3, 9, 9), dynamic_shapes={0: "batch"})
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    onnxruntime.InferenceSession(ck.map(source).save(tmp_path / "model.onnx"), options)
    ops = [node.op_type for node in onnx.load(tmp_path / "optimized.onnx").graph.node]
    assert not {"BatchNormalization", "Relu", "ReorderInput", "ReorderOutput"} & set(ops[:-1])


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: torch.linalg.det(torch.fft.fft(x)).abs(), "no rule"),
        (lambda x: torch.linalg.svd(x)[0], "up to their signs"),
        (lambda x: x.as_strided((2,), (1,), 1), "storage_offset"),
        (lambda x: x[:, 1:].as_strided((2,), (1,)), "not contiguous"),
        (lambda x: torch.poisson(x.abs()), "no rule"),
    ],
)
def test_what_cannot_be_right_is_a_gap_with_its_reason(function, reason):
    assert reason in ck.map(load(function, torch.randn(3, 3))).gaps[0].reason


@pytest.mark.parametrize(
    ("function", "opset"),
    [
        (lambda x, i: x.triu().cumprod(0).median(0), 11),
        (lambda x, i: torch.einsum("ij,jk", x, x), 11),
        (lambda x, i: x.scatter_reduce(0, i, x, "mean"), 16),
        (lambda x, i: x.scatter_reduce(0, i, x, "amax"), 18),
        (lambda x, i: i & 1, 18),
    ],
)
def test_min_opset_is_the_first_that_works(function, opset):
    source = load(function, torch.randn(3, 3), torch.randint(3, (3, 3)))
    assert ck.inspect(ck.map(source)).min_opset == opset
    assert ck.verify(ck.map(source, opset=opset)).ok
    assert opset == 11 or ck.map(source, opset=opset - 1).gaps
