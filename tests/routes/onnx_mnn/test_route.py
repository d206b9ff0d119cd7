"""The four steps from an ONNX file, users' rules, and chains from torch."""

import inspect
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from onnx import numpy_helper, parser

import convkit as ck
from convkit.runtimes.mnn import MNN
from convkit.runtimes.runtime import RunOptions

ROOT = Path(__file__).parents[3]
SMALL = "g (float[N,4] x) => (float[N,4] y) { a = Relu (x)  b = Sigmoid (a)  y = Mul (b, x) }"


def parse(text, imports='"": 18', **weights):
    model = parser.parse_model(f"<ir_version: 9, opset_import: [{imports}]> {text}")
    model.graph.initializer.extend(numpy_helper.from_array(data, name) for name, data in weights.items())
    return model


def linear():
    weight = np.random.default_rng(0).normal(size=(64, 128)).astype(np.float32) / 8
    return parse("g (float[N,64] x) => (float[N,128] y) { y = MatMul (x, w) }", w=weight)


def test_a_file_with_external_data_converts_and_keeps_its_names(tmp_path):
    path, out = tmp_path / "my modèle.ONNX", tmp_path / "modèle.mnn"
    weight = numpy_helper.to_array(linear().graph.initializer[0])
    onnx.save(linear(), path, format="protobuf", save_as_external_data=True)
    parity = ck.convert(path, out)
    assert parity.ok and "second size" in [run.case for run in parity.runs]
    x = np.ones((5, 64), np.float32)
    np.testing.assert_allclose(MNN.open(out, RunOptions()).run({"x": x}, ["y"])[0], x @ weight, atol=1e-5)


def test_mapping_and_saving_import_neither_mnn_nor_torch(tmp_path):
    onnx.save(parse(SMALL), tmp_path / "m.onnx")
    code = "import sys, convkit as ck; ck.map(ck.load(sys.argv[1])).save(sys.argv[1] + '.mnn'); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code, tmp_path / "m.onnx"], capture_output=True, text=True, cwd=ROOT)
    assert "convkit" in done.stdout.split() and {"MNN", "torch"}.isdisjoint(done.stdout.split()), done.stderr


def test_unused_inputs_and_outputs_that_no_node_makes_are_kept():
    text = """g (uint8[3] x, float[2] unused) => (uint8[3] x, float[2] c, uint8[3] y, uint8[3] z, float[0] none)
        <float[2] c = {1, 2}, float[0] none = {}> { y = Add (x, x)  z = Identity (y) }"""
    conversion = ck.map(ck.load(parse(text), (np.uint8([1, 100, 200]), [0.0, 0.0])))
    assert [value.type for value in conversion.target.graph.inputs] == ["uint8[3]", "float32[2]"]
    assert (parity := ck.verify(conversion)).ok, parity


def test_every_gap_is_listed_and_a_rule_closes_it():
    text = "g (float[2,2] x) => (float y) { a = my.Twice (x)  y = Det (a) }"
    source = ck.load(parse(text, '"": 18, "my": 1'))
    assert [gap.op for gap in ck.inspect(ck.map(source)).unmapped] == ["my.Twice", "onnx.Det"]

    @ck.rule("onnx.Det")
    def determinant(g, x):
        a, b, c, d = g.Split(g.Reshape(x, [4]), outputs=4)
        return g.Squeeze(g.Sub(g.Mul(a, d), g.Mul(b, c)))

    assert ck.verify(ck.map(ck.load(parse("g (float[2,2] x) => (float y) { y = Det (x) }")), rules=determinant)).ok


def test_a_wrong_rule_is_the_one_culprit_and_has_a_reproducer(tmp_path):
    @ck.rule("onnx.Sigmoid")
    def wrong(g, x):
        return g.UnaryOp(x, opType="TANH")

    parity = ck.verify(ck.map(ck.load(parse(SMALL)), rules=[wrong]))
    assert not parity.ok and [layer.op for layer in parity.culprits] == ["onnx.Sigmoid"]
    parity.culprits[0].save_reproducer(tmp_path / "case")
    done = subprocess.run([sys.executable, tmp_path / "case/run.py"], capture_output=True, text=True)
    assert done.returncode == 1 and "MISMATCH" in done.stdout


def test_a_rule_that_crashes_mnn_is_a_culprit_and_we_survive():
    @ck.rule("onnx.Relu")
    def no_strides(g, x):
        return g.Pooling(x, kernelX=1, kernelY=1)

    source = ck.load(parse("g (float[1,1,2,2] x) => (float[1,1,2,2] y) { y = Relu (x) }"))
    assert ck.verify(ck.map(source, rules=no_strides)).culprits[0].isolated.status == "error"


def test_the_models_own_functions_are_expanded_with_their_attributes():
    model = parser.parse_model(runpy.run_path(str(ROOT / "benchmarks/mnn_fuzz_reader.py"))["NETWORK"])
    conversion = ck.map(ck.load(model))
    assert ck.inspect(conversion).ops["local.Twice"].status == "decomposed"
    assert (parity := ck.verify(conversion)).ok, parity


def test_an_int64_constant_that_does_not_fit_is_a_gap():
    for body in ("y = Add (x, big)", "y = Identity (big)"):
        source = ck.load(parse(f"g (int64[1] x) => (int64[1] y) {{ {body} }}", big=np.array([2**40])))
        assert "does not fit the int32" in ck.map(source).gaps[0].reason


def test_float16_halves_the_file(tmp_path):
    source = ck.load(linear())
    full, half = (ck.map(source, float16=flag) for flag in (False, True))
    assert half.save(tmp_path / "half.mnn").stat().st_size < 0.55 * full.save(tmp_path / "full.mnn").stat().st_size
    assert ck.verify(half).ok and not ck.verify(half, rtol=1e-5, atol=1e-6).ok


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv2d(3, 4, 3)

    def forward(self, x):
        y = self.conv(x)
        y = torch.tanh(y)
        return y.mean((2, 3))


@pytest.fixture(scope="module")
def net():
    return ck.load(Net().eval(), (torch.randn(2, 3, 8, 8),), other_inputs=[(torch.randn(3, 3, 9, 7),)])


def test_a_chain_from_torch_matches_layer_by_layer(net):
    parity = ck.verify(ck.map(net, to="mnn"))
    assert parity.ok and len(parity.layers) == 3 and all(layer.ok for layer in parity.layers), parity


@pytest.mark.parametrize("op", ["aten.tanh.default", "onnx.Tanh"])
def test_a_fault_in_either_leg_points_to_the_users_line(net, op):
    parity = ck.verify(ck.map(net, to="mnn", rules=ck.rule(op)(lambda g, x: g.Sigmoid(x))))
    (culprit,) = parity.culprits
    assert not parity.ok and (culprit.origin.file, culprit.origin.line) == (
        __file__,
        inspect.getsourcelines(Net.forward)[1] + 2,
    )


def test_a_slice_of_onnxs_node_tests_is_right_or_refused():
    suite = runpy.run_path(str(ROOT / "benchmarks/mnn_node_tests.py"))
    cases = [case for case in list(suite["collect"]())[::10] if suite["reference_passes"](*case[1:])]
    outcomes = {name: suite["outcome"](*case) for name, *case in cases}
    assert {name: found for name, found in outcomes.items() if found[0] not in ("right", "refused")} == {}
    assert sum(kind == "right" for kind, _ in outcomes.values()) > 0.9 * len(cases) > 100
