"""Any two of a source, a conversion and a file."""

import copy
import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch
from onnxruntime import quantization

import convkit as ck
from convkit.comparison import windows
from tests.onnx_cases import mlp, model, normal, run, saved


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved(mlp(), "a.onnx")


def names(layers):
    return [layer.name for layer in layers]


def renamed(original):
    """With no inner name left as it was."""
    kept = {value.name for value in (*original.graph.input, *original.graph.output, *original.graph.initializer)}
    for node in original.graph.node:
        node.name = f"other {node.name}"
        for side in (node.input, node.output):
            side[:] = [name if name in kept else f"other {name}" for name in side]
    del original.graph.value_info[:]
    return original


def net():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(6, 8), torch.nn.Tanh(), torch.nn.Linear(8, 3)).eval()


@pytest.mark.parametrize("window", [windows.WINDOW_BYTES, 200])
@pytest.mark.parametrize(
    ("op", "baked"),
    [
        ("aten.reshape.default", lambda g, x, shape: g.Reshape(x, [3, 2, 4])),
        ("aten.sin.default", lambda g, x: g.Sin(g.Add(x, np.zeros((3, 1, 1), np.float32)))),
    ],
)
def test_a_baked_size_at_which_the_file_stops_has_a_culprit(op, baked, window, monkeypatch):
    class Net(torch.nn.Module):
        def forward(self, x):
            return (x * 2).tanh().reshape(x.shape[0], 2, 4).sin().softmax(-1).exp()

    monkeypatch.setattr(windows, "WINDOW_BYTES", window)
    source = ck.load(Net().eval(), torch.randn(3, 8), dynamic_shapes={0: "batch"})
    saved(renamed(onnx.load(ck.map(source, rules=ck.rule(op)(baked)).save("baked.onnx"))), "baked.onnx")
    parity = ck.compare(source, "baked.onnx", torch.randn(5, 8))
    assert [(layer.op, layer.isolated.status) for layer in parity.culprits] == [(op, "error")]
    assert "was false" not in repr(parity)
    run = subprocess.run([sys.executable, parity.culprits[0].save_reproducer("bug") / "run.py"], capture_output=True)
    assert run.returncode == 1 and b"Non-zero status" in run.stdout + run.stderr


def test_every_kind_of_side_meets_every_other():
    source = ck.load(net(), torch.randn(2, 6), dynamic_shapes={0: "batch"})
    changed = net()
    changed[0].weight.data[0] += 1

    def kinds(source, stem):
        as_onnx, as_mnn = ck.map(source), ck.map(source, "mnn")
        path = as_onnx.save(f"{stem}.onnx")
        return [source, as_onnx, path, ck.load(path), as_mnn, as_mnn.save(f"{stem}.mnn")]

    ours, wrong = (
        kinds(source, "ours"),
        kinds(ck.load(changed, torch.randn(2, 6), dynamic_shapes={0: "batch"}), "wrong"),
    )
    for row, reference in enumerate(ours):
        for column, (same, other) in enumerate(zip(ours, wrong, strict=True)):
            assert (parity := ck.compare(reference, same)).ok, parity
            assert not (parity := ck.compare(reference, other)).ok, parity
            has_layers = row < 4 and column < 4
            assert {layer.origin.module for layer in parity.culprits} == ({"0"} if has_layers else set()), parity
            assert len(parity.runs) > 1 and parity.to_dict()["ok"] is False


@pytest.mark.parametrize("window", [windows.WINDOW_BYTES, 1])
def test_faults_in_direct_succession_are_each_named_in_a_twin(window, monkeypatch):
    monkeypatch.setattr(windows, "WINDOW_BYTES", window)
    other = mlp(activation="Abs")
    other.graph.initializer[2].CopyFrom(onnx.numpy_helper.from_array(normal(64, 64, seed=5), "w2"))
    parity = ck.compare("a.onnx", saved(other, "b.onnx"))
    assert names(parity.culprits) == ["c_node", "d_node"] and all(layer.isolated.compared for layer in parity.layers)
    expected, got = parity.culprits[0].tensors(isolated=True)
    np.testing.assert_array_equal(got[expected > 0], expected[expected > 0])
    script = parity.culprits[1].save_reproducer("bug") / "run.py"
    assert b"MISMATCH" in subprocess.run([sys.executable, script], capture_output=True).stdout


def test_a_fault_is_named_where_no_name_is_shared():
    assert names(ck.compare("a.onnx", saved(renamed(mlp(last="Sin")), "b.onnx")).culprits) == ["e_node"]


def test_one_name_for_two_things_is_no_fault():
    plain = model("(float[3, 4] x) => (float[3, 4] y) { a = Mul(x, w) b = Mul(a, w) y = Tanh(b) }", w=normal(4))
    folded = model("(float[3, 4] x) => (float[3, 4] y) { a = Mul(x, w) y = Tanh(a) }", w=normal(4) ** 2)
    assert ck.compare(plain, folded).ok and ck.compare(folded, plain).ok


def test_a_node_that_cannot_run_in_a_twin_is_the_culprit():
    text = "(float[n, 3, 3] x) => (float[n] y) { a = Tanh(x) d = Det(a) y = Neg(d) }"
    assert names(ck.compare(model(text), model(text), runtime="openvino").culprits) == ["d_node"]


@pytest.mark.parametrize("order", [1, -1])
def test_inputs_suit_both_sides_and_a_fixed_axis_is_named(order):
    sides = ["a.onnx", saved(mlp(batch=5), "fixed.onnx")][::order]
    parity = ck.compare(*sides)
    assert parity.ok and "axis 0 (batch) of 'x' is fixed at 5 only in fixed.onnx" in parity.verdict, parity
    strict = ck.compare(*sides, strict=True)
    assert repr(parity).count("is fixed at") == str(parity.html()).count("is fixed at") == 1
    assert not strict.ok and strict.verdict.startswith("Mismatch") and strict.findings[0].kind == "fixed axis"
    with pytest.raises(ck.ConvkitError, match="fixed"):
        ck.compare(*sides, normal(2, 64))


def test_the_other_axes_still_vary_beside_a_fixed_one():
    text = "(float[{}, length] x) => (float[{}, length] y) {{ y = Tanh(x) }}"
    parity = ck.compare(model(text.format("n", "n")), model(text.format(7, 7)))
    assert parity.ok and len({run.shapes for run in parity.runs}) > 2 and "Only one size" not in repr(parity)


def test_two_fixed_sizes_that_differ_are_refused():
    with pytest.raises(ck.ConvkitError, match="cannot be compared"):
        ck.compare(mlp(batch=2), mlp(batch=3))


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self.left = iter({"x": normal(16, 64, seed=seed)} for seed in range(8))

    def get_next(self):
        return next(self.left, None)


@pytest.mark.parametrize("static", [False, True])
@pytest.mark.parametrize("rename", [False, True])
def test_a_quantized_twin_gets_a_ranking_and_a_cosine(static, rename):
    original = mlp(last="Relu")
    weight = normal(64, 64, seed=1) / 8
    weight[0, 0] = 12  # one outlier coarsens the whole of this weight
    original.graph.initializer[2].CopyFrom(onnx.numpy_helper.from_array(weight, "w2"))
    saved(original, "a.onnx")
    if static:
        quantization.quantize_static("a.onnx", "q.onnx", Calibration())
    else:
        quantization.quantize_dynamic("a.onnx", "q.onnx")
    saved(renamed(onnx.load("q.onnx")) if rename else onnx.load("q.onnx"), "q.onnx")
    parity = ck.compare("a.onnx", "q.onnx", normal(16, 64))
    assert "wrong mapping" not in {finding.kind for finding in parity.findings}, parity
    assert parity.ranking[0].name == "d_node" and len(parity.ranking) >= 3
    ours, theirs = (side.ravel() for side in parity.outputs[0].tensors())
    assert parity.cosine == pytest.approx(ours @ theirs / np.linalg.norm(ours) / np.linalg.norm(theirs), abs=1e-5)
    assert "cosine" in parity.verdict and len(parity.ranking[0].tensors(isolated=True)) == 2
    reverse = ck.compare("q.onnx", "a.onnx", normal(16, 64))
    assert len(reverse.ranking) >= 3 and "wrong mapping" not in {finding.kind for finding in reverse.findings}, reverse


def test_a_fault_beside_the_quantized_layers_is_still_a_fault():
    quantization.quantize_dynamic("a.onnx", "q.onnx")
    assert ck.compare("a.onnx", "q.onnx").ok
    quantization.quantize_dynamic(saved(mlp(last="Sin"), "b.onnx"), "q.onnx")
    parity = ck.compare("a.onnx", "q.onnx")
    assert names(parity.culprits) == ["e_node"] and parity.findings[0].kind == "wrong mapping"


def test_a_torch_source_ranks_the_layers_of_its_quantized_file():
    source = ck.load("demo")
    parity = ck.audit(source, ck.quantize(ck.map(source), "int8").save("q.onnx"))
    assert parity.ok and parity.cosine > 0.99 and "aten.linear.default" in {layer.op for layer in parity.ranking}, (
        parity
    )


def test_a_file_that_changed_since_is_not_read_again():
    parity = ck.compare("a.onnx", saved(mlp(last="Sin"), "b.onnx"))
    saved(mlp(), "b.onnx")
    with pytest.raises(ck.ConvkitError, match="has changed"):
        parity.outputs[0].tensors()


def test_modules_are_loaded_with_the_inputs():
    assert ck.compare(net(), copy.deepcopy(net()), torch.randn(2, 6)).ok


@pytest.mark.parametrize(
    ("other", "options", "words"),
    [
        ("nothing.onnx", {}, "nothing.onnx"),
        ("text.mnn", {}, "not a usable MNN model"),
        ("a.onnx", {"runtime": "MNN"}, "no runtime 'MNN' for onnx"),
        ("a.onnx", {"gradients": True}, "no option gradients"),
        (3, {}, "Cannot load a int"),
    ],
)
def test_bad_input_names_its_cause(other, options, words, tmp_path):
    (tmp_path / "text.mnn").write_text("some words, and no model")
    with pytest.raises(ck.ConvkitError, match=words):
        ck.compare("a.onnx", other, **options)


@pytest.mark.parametrize("shape", ["", "[1]"])
def test_a_loop_keeps_the_rank_of_its_count(shape):
    row = "n, 1" if shape else "n"
    text = f"""(float[n, 3] x) => (float[n, 3] y, float[3, {row}] rows) {{ y, rows = Loop(count, yes, x) <body = round
        (int64{shape} i, bool{shape} go, float[n, 3] v) => (bool{shape} on, float[n, 3] w, float[{row}] row) {{
            on = Identity(go) w = Sin(v) row = Gather<axis=1>(v, i)
        }}>
    }}"""
    original = model(text, count=np.full([1] * bool(shape), 3), yes=np.full([1] * bool(shape), True))
    moved = ck.map(ck.load(saved(original, "loop.onnx")), "onnx", opset=12).save("moved.onnx")
    np.testing.assert_array_equal(run(moved, x=normal(2, 3))[1], run(original, x=normal(2, 3))[1], strict=True)
    for other in ("loop.onnx", moved):
        assert (parity := ck.compare("loop.onnx", other)).ok, parity


def test_nodes_with_no_name_and_no_line_are_told_by_their_results():
    def unnamed(body):
        made = model(f"(float[n, 3] x) => (float[n, 3] y) {{ {body} }}", two_rows=[2, 3])
        for node in made.graph.node:
            node.name = ""
        return made

    said = repr(ck.compare(unnamed("y = Relu(x)"), unnamed("t = Relu(x) y = Reshape(t, two_rows)")))
    assert "Mismatch" in said and "from onnx.Relu" not in said
    gap = ck.map(ck.load(unnamed("y = Relu(x)")), "onnx", profile=ck.Profile(ops=[])).gaps[0]
    assert "onnx.Relu at y" in repr(gap)
