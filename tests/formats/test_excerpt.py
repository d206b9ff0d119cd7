"""A part of a model, as a source."""

from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

import convkit as ck
from tests.onnx_cases import mlp, model, normal, ops, run
from tests.torch_cases import assert_file_matches


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(8, 8)

    def forward(self, x):
        return self.linear(x).view(x.shape[0], 2, 4).softmax(-1).reshape(x.shape[0], 8) + x


@pytest.fixture(scope="module")
def net():
    return torch.nn.Sequential(torch.nn.Tanh(), Block(), *(Block() for _ in range(9))).eval()


@pytest.fixture(scope="module")
def source(net):
    return ck.load(net, torch.randn(3, 8), dynamic_shapes={0: "batch"})


def test_a_module_has_real_inputs_and_keeps_its_sizes_dynamic(net, source, tmp_path):
    part = ck.extract(source, module="1")
    ((fed,),) = (feeds.values() for feeds in part.examples)
    np.testing.assert_allclose(fed, np.tanh(source.examples[0]["input"]), rtol=1e-6)
    for to in ("onnx", "mnn"):
        assert (parity := ck.verify(ck.map(part, to))).ok and len(parity.runs) > 1, parity
    assert_file_matches(ck.map(part).save(tmp_path / "m.onnx"), net[1], torch.randn(7, 8))
    assert ck.verify(ck.map(part), torch.randn(5, 8)).ok
    assert [node.op for node in ck.extract(part, module="1.linear").graph.nodes] == ["aten.linear.default"]


def test_a_wrong_rule_is_found_in_a_part_with_its_line(source):
    wrong = ck.rule("aten.softmax")(lambda g, x, dim: g.Sigmoid(x))
    (culprit,) = ck.verify(ck.map(ck.extract(source, module="2"), rules=[wrong])).culprits
    assert "softmax(-1)" in culprit.origin.text and culprit.origin.module == "2"


def test_a_module_is_found_in_our_file_and_in_torchs(net, source, tmp_path):
    x = torch.randn(3, 8)
    torch.onnx.export(net, (x,), tmp_path / "new.onnx", verbose=False)
    torch.onnx.export(net, (x,), tmp_path / "old.onnx", dynamo=False)
    ck.map(ck.load(net, x)).save(tmp_path / "ours.onnx")
    for name in ("new", "old", "ours"):
        part = ck.extract(tmp_path / f"{name}.onnx", module="1")
        assert_file_matches(ck.map(part, "onnx").save(tmp_path / "part.onnx"), net[1], x)


def test_values_of_an_onnx_model_bound_a_part(tmp_path):
    x, weights = normal(3, 64), {t.name: onnx.numpy_helper.to_array(t) for t in mlp().graph.initializer}
    part = ck.extract(ck.load(mlp(), x), inputs=["b"], outputs=["e"])
    np.testing.assert_allclose(part.examples[0]["b"], x @ weights["w1"] + weights["b1"], atol=1e-5)
    path = tmp_path / "m.onnx"
    assert ck.convert(part, path).ok and ops(path) == {"Relu", "MatMul", "Tanh"}
    np.testing.assert_allclose(run(path, b=x)[0], np.tanh(np.maximum(x, 0) @ weights["w2"]), atol=1e-5)
    assert ck.inspect(part).size == weights["w2"].nbytes and ck.verify(ck.map(part)).ok
    assert [len(ck.extract(mlp(), **end).graph.nodes) for end in ({"outputs": "b_node"}, {"inputs": "b"})] == [2, 4]


def test_a_paddle_model_is_cut_too():
    source = ck.load(Path(__file__).parents[1] / "data" / "paddle" / "models" / "transformer_pir")
    part = ck.extract(source, inputs=next(n for n in reversed(source.graph.nodes) if "norm" in n.op).args[0])
    assert 0 < len(part.graph.nodes) < 4 and ck.verify(ck.map(part)).ok


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "either module="),
        ({"module": "1", "outputs": ["add"]}, "either module="),
        ({"module": "1.linaer"}, "It has 1.linear"),
        ({"outputs": ["sofmax"]}, "It has softmax"),
        ({"inputs": ["linear"], "outputs": ["add"]}, "also depend on input"),
        ({"inputs": ["add"], "outputs": ["add"]}, "No op"),
        ({"inputs": ["tanh", "add_1"], "outputs": ["add"]}, "do not depend on add_1"),
    ],
)
def test_a_cut_that_cannot_be_made_says_why(source, options, words):
    with pytest.raises(ck.ConvkitError, match=words):
        ck.extract(source, **options)


def test_a_node_that_an_optimizer_left_without_a_module_stays_in_its_part(tmp_path):
    body = "a = Sin(x) b, c = Split<axis=1, num_outputs=2>(a) d = Mul(b, c) y = Neg(d)"
    whole = model(f"(float[n, 4] x) => (float[n, 2] y) {{ {body} }}")
    for node, name in zip(whole.graph.node, ("/gate/Sin", "node_Split_1", "/gate/Mul", "/Neg"), strict=True):
        node.name = name
    path = ck.map(ck.extract(whole, module="gate"), "onnx").save(tmp_path / "part.onnx")
    (result,) = run(path, x=normal(3, 4))
    np.testing.assert_array_equal(-result, run(whole, x=normal(3, 4))[0])


def test_our_file_keeps_the_modules_of_a_model_that_has_no_line_of_its_own(tmp_path):
    net, x = torch.nn.Sequential(torch.nn.Tanh(), torch.nn.Linear(4, 2)).eval(), torch.randn(3, 4)
    part = ck.extract(ck.map(ck.load(net, x)).save(tmp_path / "m.onnx"), module="1")
    assert_file_matches(ck.map(part, "onnx").save(tmp_path / "part.onnx"), net[1], x)
