import numpy as np
import onnx
import pytest
import torch
from onnx.reference import ReferenceEvaluator
from torch import nn

import convkit as ck
from tests.hub.tiny import assert_matches, run, tiny, tokens
from tests.torch_cases import load

OUTLIER = "bert.encoder.layer.1.output.dense"


def stored(path):
    """Elements by dtype."""
    arrays = [onnx.numpy_helper.to_array(tensor) for tensor in onnx.load(path).graph.initializer]
    return {dtype.name: sum(a.size for a in arrays if a.dtype == dtype) for dtype in {a.dtype for a in arrays}}


def test_an_outlier_is_harmless_by_default_and_ranked_first_under_one_scale():
    model = tiny("bert", "AutoModelForMaskedLM", num_hidden_layers=2)
    model.get_submodule(OUTLIER).weight.data[3, 5] = 60
    plain = ck.map(ck.load(model, dynamic_shapes={}))
    assert ck.verify(ck.quantize(plain), layers=False).ok
    quantized = ck.quantize(plain, "int8", per_channel=False)
    parity = ck.verify(quantized, atol=1e-3)
    worst = parity.ranking[0]
    assert not parity.ok and worst.origin.module == OUTLIER
    assert OUTLIER in parity.findings[0].message and OUTLIER in parity._repr_html_()
    assert "Wrong mapping" not in repr(parity)
    assert {layer.name for layer in parity.culprits} <= set(quantized.quantized)
    again = ck.verify(ck.quantize(quantized, "int8", exclude=[worst], per_channel=False), atol=1e-3)
    assert worst.name not in again.damage
    assert next(layer for layer in again.layers if layer.name == worst.name).ok
    assert again.outputs[0].error < parity.outputs[0].error.max_abs / 2


def test_int8_of_the_fused_form_still_heeds_the_mask(bert, tmp_path):
    quantized = ck.quantize(ck.optimize(bert[1]), "int8")
    parity = ck.verify(quantized)
    assert max(parity.damage.values()) < 0.5
    assert_matches(quantized.save(tmp_path / "m.onnx"), bert[0], tokens(3, 9), atol=0.2)
    sizes = stored(tmp_path / "m.onnx")
    assert sizes["int8"] > 5 * sizes["float32"]
    assert all(quantized.mapping(node.layer) for node in quantized.target.graph.nodes)


@pytest.mark.parametrize("prepare", [lambda conversion: conversion, ck.optimize])
def test_fp16_halves_the_weights_keeps_tied_ones_once_and_passes_at_its_own_tolerance(bert, prepare, tmp_path):
    half = ck.quantize(prepare(bert[1]), "fp16")
    parity = ck.verify(half)
    assert parity.ok and not parity.with_tolerance(rtol=1e-5, atol=1e-5).ok
    assert_matches(half.save(tmp_path / "half.onnx"), bert[0], tokens(3, 9), atol=2e-2)
    whole = stored(bert[1].save(tmp_path / "whole.onnx"))["float32"]
    assert 0.9 * whole < stored(tmp_path / "half.onnx")["float16"] <= whole


def test_fp16_leaves_in_float32_what_would_overflow():
    class Masked(nn.Module):
        def forward(self, x, hidden):
            return (x + hidden * torch.finfo(x.dtype).min).softmax(-1) * 2

    half = ck.quantize(ck.map(ck.load(Masked(), (torch.randn(2, 4), torch.eye(2, 4)))), "fp16")
    dtypes = {node.op: node.outputs[0].dtype for node in half.target.graph.nodes}
    assert (dtypes["onnx.Add"], dtypes["onnx.Softmax"], dtypes["onnx.Mul"]) == (np.float32, np.float32, np.float16)
    assert ck.verify(half).ok


def test_int8_takes_convolutions_and_stores_a_shared_weight_once(tmp_path):
    twice = nn.Linear(64, 64)
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Flatten(), twice, nn.Tanh(), twice).eval()
    quantized = ck.quantize(ck.map(ck.load(model, torch.randn(2, 3, 6, 6))))
    assert len(quantized.quantized) == 3
    assert 64 * 64 <= stored(quantized.save(tmp_path / "m.onnx"))["int8"] < 2 * 64 * 64
    assert ck.verify(quantized, atol=0.05).ok


@pytest.mark.parametrize(
    ("exclude", "modules"),
    [("bert.encoder.layer.0", 6), (["*.query", "*.key"], 4), ("aten.embedding.default", 3), ("MatMul", 14)],
)
def test_exclude_takes_modules_patterns_and_ops(bert, exclude, modules):
    weighted = {m.node.name for m in bert[1].mappings if m.node.op in ("aten.linear.default", "aten.embedding.default")}
    half = ck.quantize(bert[1], "fp16", exclude)
    assert len(weighted - set(half.quantized)) == len(weighted & set(half.excluded)) == modules


def test_a_mistyped_mode_or_layer_is_refused(bert):
    with pytest.raises(ck.ConvkitError, match='"int4" and "fp16"'):
        ck.quantize(bert[1], "int3")
    with pytest.raises(ck.ConvkitError, match=f"Did you mean '{OUTLIER}'"):
        ck.quantize(bert[1], exclude=[OUTLIER + "r"])


@pytest.mark.parametrize("prepare", [lambda conversion: conversion, ck.optimize])
def test_fp16_does_not_overflow_where_it_is_really_computed_in_float16(prepare, tmp_path):
    class Energy(nn.Sequential):
        def forward(self, x):
            y = self[0](x)
            return self[1](torch.log1p(y * y))

    torch.manual_seed(0)
    model, x = Energy(nn.Linear(8, 8), nn.Linear(8, 8)).eval(), torch.randn(4, 8) * 1000
    half = ck.quantize(prepare(ck.map(ck.load(model, x))), "fp16")
    (got,) = ReferenceEvaluator(str(half.save(tmp_path / "m.onnx"))).run(None, {"x": 2 * x.numpy()})
    np.testing.assert_allclose(got, model(2 * x).detach(), atol=0.1)
    assert len(half.quantized) == 2


@pytest.mark.parametrize("shape", [(4, 16, 8), (1, 4, 16, 8)])
def test_int8_takes_a_batch_of_matrices(shape, tmp_path):
    weight, x = torch.randn(shape), torch.randn(2, 4, 5, 16)
    small = ck.quantize(ck.map(load(lambda x: x @ weight, x)))
    assert small.quantized
    np.testing.assert_allclose(run(small.save(tmp_path / "m.onnx"), {"x_0": x})["output"], x @ weight, atol=0.7)
