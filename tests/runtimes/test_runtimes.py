"""Verifying in other runtimes, and in other providers."""

import subprocess
import sys

import ml_dtypes
import onnxruntime
import pytest
import torch

import convkit as ck
from convkit.mapping.target import Runner
from convkit.system.errors import RunError
from tests.onnx_cases import mlp, model, normal
from tests.torch_cases import load

OTHERS = ["openvino", "reference"]


@pytest.fixture(scope="module")
def demo():
    return ck.load("demo")


@pytest.mark.parametrize("runtime", OTHERS)
def test_every_layer_is_compared_and_a_wrong_one_is_named(runtime, demo):
    parity = ck.verify(ck.map(demo), runtime=runtime)
    assert parity.ok and parity.runtime == runtime and "Not compared" not in parity.verdict, parity
    wrong = ck.rule("aten.gelu.default")(lambda g, x: g.Relu(x))
    parity = ck.verify(ck.map(demo, rules=[wrong]), demo.examples[0], runtime=runtime)
    assert [layer.op for layer in parity.culprits] == ["aten.gelu.default"] * 2
    assert "If it is right in onnxruntime" in repr(parity)


def test_an_op_that_openvino_lacks_is_the_culprit():
    source = ck.load(model("(float[2, 3, 3] x) => (float[2] y) { a = Tanh(x) d = Det(a) y = Neg(d) }"))
    parity = ck.verify(ck.map(source, "onnx"), runtime="openvino")
    assert [layer.op for layer in parity.culprits] == ["onnx.Det"] and "openvino cannot run" in repr(parity)
    assert ck.map(source, "onnx", profile="openvino").gaps[0].op == "onnx.Det"


def test_a_layer_that_reads_a_computed_shape_is_no_culprit_in_openvino():
    text = "(float[n, 6] x) => (float[n, 6] y) { s = Shape(x) a = Flatten<axis=0>(x) y = Reshape(a, s) }"
    assert (parity := ck.compare(model(text), model(text), runtime="openvino")).ok, parity
    assert all(layer.isolated.ok for layer in parity.layers)


def test_bfloat16_passes_through_openvino():
    source = ck.load(model("(bfloat16[4] x) => (bfloat16[4] y) { a = Cast<to=1>(x) b = Neg(a) y = Cast<to=16>(b) }"))
    assert ck.verify(ck.map(source, "onnx"), normal(4).astype(ml_dtypes.bfloat16), runtime="openvino").ok


def test_attention_over_nothing_is_right_in_openvino():
    mask = torch.tensor([[0, 0, 0], [0, 1, 0], [0, 1, 1]], dtype=torch.bool)
    attend = torch.nn.functional.scaled_dot_product_attention
    source = load(lambda x, mask: attend(x, x, x, mask), torch.randn(1, 2, 3, 4), mask)
    assert ck.verify(ck.map(source), runtime="openvino").ok


def test_a_max_pool_after_a_convolution_is_right_in_openvino():
    net = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.ReLU(), torch.nn.MaxPool2d(2)).eval()
    assert ck.verify(ck.map(ck.load(net, torch.randn(2, 3, 8, 8))), runtime="openvino").ok


def test_openvinos_telemetry_is_never_imported():
    code = "import sys, convkit.runtimes.openvino_engine; print(*(n for n, m in sys.modules.items() if m))"
    guard = "import sys; sys.modules['openvino_telemetry'] = None; "  # so that nothing is sent if this fails
    loaded = subprocess.run([sys.executable, "-c", guard + code], capture_output=True, text=True, check=True).stdout
    assert "openvino" in loaded.split() and "openvino.tools" not in loaded and "openvino" not in sys.modules


@pytest.mark.parametrize("also", [[], ["CPUExecutionProvider"]])
def test_a_provider_that_takes_no_node_is_an_error(also):
    with pytest.raises(ck.ConvkitError, match="AzureExecutionProvider takes no node"):
        ck.verify(ck.map(ck.load(mlp()), "onnx"), providers=["AzureExecutionProvider", *also])


def test_a_provider_that_does_not_start_is_an_error(monkeypatch):
    monkeypatch.setattr(onnxruntime.InferenceSession, "get_providers", lambda self: ["CPUExecutionProvider"])
    with pytest.raises(ck.ConvkitError, match="could not start AzureExecutionProvider"):
        ck.verify(ck.map(ck.load(mlp()), "onnx"), providers="AzureExecutionProvider")


@pytest.mark.parametrize("op", ["Tanh", "Sin"])
def test_a_layer_that_runs_only_within_the_model_is_judged_there(op, monkeypatch):
    def refusing(self, layers, reference):
        return {value.name: RunError("it needs a constant") for each in layers for value in each.node.outputs}

    monkeypatch.setattr(Runner, "isolate", refusing)
    rule = ck.rule("onnx.Tanh")(lambda g, x: g.op(op, x))
    parity = ck.verify(ck.map(ck.load(mlp()), "onnx", rules=[rule]))
    assert parity.ok == (op == "Tanh") and [x.op for x in parity.culprits[:1]] == ["onnx.Tanh"] * (op == "Sin")


def test_a_provider_that_is_no_name_is_refused():
    with pytest.raises(ck.ConvkitError, match="has no provider 3"):
        ck.compare(mlp(), mlp(), providers=[3])
