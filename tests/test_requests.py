"""A result keeps what was asked of it, and every option is honoured or refused."""

import dataclasses

import pytest
import torch
from torch import nn

import convkit as ck

WRONG = ck.rule("aten.gelu")(lambda g, x: g.Relu(x))
X = torch.randn(2, 64)


@pytest.fixture(scope="module")
def model():
    return nn.Sequential(nn.Linear(64, 64), nn.GELU(), nn.Linear(64, 64)).eval()


@pytest.fixture(scope="module")
def source(model):
    return ck.load(model, X)


def test_convert_gives_each_option_to_its_step(model, tmp_path):
    half = ck.convert(model, tmp_path / "half.mnn", X, float16=True, winograd=False, rtol=0.02)
    ck.convert(model, tmp_path / "full.mnn", X)
    assert (tmp_path / "half.mnn").stat().st_size < 0.6 * (tmp_path / "full.mnn").stat().st_size
    assert half.conversion.options.keywords() == {"to": "mnn", "float16": True}
    assert half.options.keywords() == {"winograd": False, "rtol": 0.02}
    ck.convert(model, tmp_path / "apart.onnx", X, external_data=True)
    assert (tmp_path / "apart.onnx.data").exists()


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (lambda source: ck.map(source, float16=True), "Mapping to onnx takes no option float16"),
        (lambda source: ck.map(source, "mnn", external_data=True), "Mapping to mnn takes no option external_data"),
        (lambda source: ck.map(source, flaot16=True), "map takes no option flaot16"),
        (lambda source: ck.verify(ck.map(source), winograd=False), "onnxruntime takes no option winograd"),
        (lambda source: ck.verify(ck.map(source), entry="Net()"), "takes no option entry"),
        (lambda source: ck.verify(ck.map(source), reference=[X]), "takes no option reference"),
        (lambda source: ck.verify(ck.map(source), extra_inputs=X), "extra_inputs is a list"),
        (lambda source: ck.convert(source, "never.onnx", opsett=13), "convert takes no option opsett"),
    ],
)
def test_an_option_with_no_effect_is_refused(source, step, cause):
    with pytest.raises(ck.ConvkitError, match=cause):
        step(source)


def test_a_change_keeps_the_rest_of_the_request(source):
    half = ck.map(source, "mnn", opset=15, float16=True).remap(rules=[WRONG])
    assert half.target.float16 and half.options.opset == 15 and ck.verify(half).culprits
    small = ck.quantize(ck.optimize(ck.map(source, opset=17)), exclude="0", reduce_range=False)
    again = small.remap(rules=[WRONG])
    assert again.title == small.title and again.quantized == small.quantized == ("linear_1",)
    assert [name for name, _ in again.steps] == ["optimize", "quantize"] and not again.steps[1][1]["reduce_range"]


def test_a_parity_can_be_asked_for_again(source):
    parity = ck.verify(ck.map(source), X * 2, extra_inputs=[X * 3], layers=False).with_tolerance(atol=1e-9, rtol=0)
    again = ck.verify(parity.conversion, **parity.options.keywords())
    assert again.to_dict() == parity.to_dict() and [run.case for run in again.runs] == ["given inputs", "extra 1"]


def test_results_cannot_be_changed(source):
    parity = ck.verify(ck.map(source))
    for result, name in [(parity, "runs"), (parity.options, "atol"), (parity.conversion, "opset")]:
        with pytest.raises(dataclasses.FrozenInstanceError):
            setattr(result, name, None)


def test_a_failure_that_nothing_foresaw_is_a_convkit_error(source, monkeypatch):
    monkeypatch.setattr(source, "cases", lambda inputs: 1 / 0)
    with pytest.raises(ck.ConvkitError, match="Cannot verify Sequential: ZeroDivisionError") as raised:
        ck.verify(ck.map(source))
    assert isinstance(raised.value.__cause__, ZeroDivisionError)
