"""The culprit, not its victims; and the kinds of failure told apart."""

import subprocess
import sys
import tempfile

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import convkit as ck
from convkit.comparison import windows
from convkit.formats.onnx import target, write
from convkit.mapping.target import Runner
from convkit.system.errors import RunError
from tests.torch_cases import load


@ck.rule("aten.gelu.default")
def wrong_gelu(g, x):
    return g.Relu(x)


def verified(source, *rules, **options):
    return ck.verify(ck.map(source, rules=rules), **options)


def kinds(parity):
    return [finding.kind for finding in parity.findings]


def test_a_clean_model_passes_on_every_case_and_layer(demo):
    parity = verified(demo)
    assert parity.ok and parity.culprits == [] and parity.findings == []
    assert [run.case for run in parity.runs][:4] == ["example", "second size", "padded mask", "batch of 1"]
    assert {"batch of 0", "sequence of 1"} <= {run.case for run in parity.runs}
    assert len(parity.layers) == len(demo.graph.nodes)
    assert all(layer.isolated.ok and layer.accumulated.ok for layer in parity.layers)


@pytest.mark.parametrize("window", [windows.WINDOW_BYTES, 40_000])
def test_only_the_wrong_layers_are_blamed(demo, window, monkeypatch):
    monkeypatch.setattr(windows, "WINDOW_BYTES", window)
    parity = verified(demo, wrong_gelu)
    assert [(x.op, x.origin.module) for x in parity.culprits] == [("aten.gelu.default", f"layers.{n}") for n in (0, 1)]
    assert parity.culprits[0].origin.text == "hidden = F.gelu(self.up(x))"
    assert sum(layer.accumulated.failed for layer in parity.layers) > 10
    assert not parity.ok and kinds(parity) == ["wrong mapping"]
    assert max(parity.layers, key=lambda layer: layer.isolated).op == "aten.gelu.default"


def test_a_rule_that_does_nothing_is_blamed_even_beside_its_own_input():
    parity = verified(load(lambda x: x + x.tanh(), torch.randn(5)), ck.rule("aten.tanh")(lambda g, x: x))
    assert [layer.op for layer in parity.culprits] == ["aten.tanh.default"]


def test_a_wrong_rule_on_constants_is_blamed_although_it_is_folded_away():
    source = load(lambda x: x * (torch.arange(4.0).cos() + 1), torch.randn(4))
    parity = verified(source, ck.rule("aten.cos")(lambda g, x: g.Neg(x)))
    assert [layer.op for layer in parity.culprits] == ["aten.cos.default"]


def test_a_wrong_layer_fails_the_model_even_if_the_outputs_hide_it():
    parity = verified(load(lambda x: x.tanh() > 0, torch.randn(9)), ck.rule("aten.tanh")(lambda g, x: x))
    assert parity.outputs[0].ok and not parity.ok


def test_rounding_that_builds_up_has_no_culprit():
    def chaos(x):
        for _ in range(12):
            x = torch.sin(x * 7)
        return x

    parity = verified(load(chaos, torch.randn(200)))
    assert not parity.ok and parity.culprits == [] and kinds(parity) == ["rounding"]


def test_the_first_nan_is_named():
    source = load(lambda x: (x.abs() + 1).exp(), torch.randn(9))
    parity = verified(source, ck.rule("aten.abs")(lambda g, x: g.Sqrt(g.Mul(x, g.Abs(x)))))
    assert [layer.isolated.status for layer in parity.culprits] == ["nan"]
    assert "first NaN" in parity.findings[1].message and "aten.abs.default" in parity.findings[1].message


@pytest.mark.parametrize(
    "baked",
    [
        lambda g, x, *_: g.Div(g.ReduceSum(x, axes=[0], keepdims=0), 3),
        lambda g, x, *_: g.ReduceMean(g.Reshape(x, [3, 4]), axes=[0], keepdims=0),
    ],
)
def test_a_baked_size_fails_at_the_second_shape_only(baked):
    source = load(lambda x: x.mean(0).exp(), torch.randn(3, 4), dynamic_shapes=[{0: "batch"}])
    parity = verified(source, ck.rule("aten.mean.dim")(baked))
    (culprit,) = parity.culprits
    assert culprit.op == "aten.mean.dim" and "example" not in culprit.failing_cases
    assert kinds(parity)[0] == "other inputs only" and "batch=4" in parity.findings[0].message
    assert verified(source, ck.rule("aten.mean.dim")(baked), inputs=torch.randn(3, 4)).ok


def test_a_rule_that_ignores_the_mask_fails_on_padding_only(demo):
    builtin = ck.inspect(ck.map(demo)).ops["aten.scaled_dot_product_attention.default"].rule
    parity = verified(demo, ck.rule(*builtin.ops)(lambda g, q, k, v, mask: builtin(g, q, k, v)))
    assert [layer.failing_cases for layer in parity.culprits] == [["padded mask"]] * 2


def test_a_difference_that_the_runtimes_optimizer_causes_is_told_apart(demo, monkeypatch):
    honest = Runner.run
    monkeypatch.setattr(Runner, "run", lambda self, feeds, optimize=True: [y + optimize for y in honest(self, feeds)])
    parity = verified(demo)
    assert not parity.ok and parity.culprits == [] and kinds(parity) == ["optimizer"]


def test_a_node_that_fails_at_run_time_is_traced_to_its_source_op():
    failing = ck.rule("aten.tanh")(lambda g, x: g.Gather(x, g.Cast(g.Add(g.Abs(x), 100), to=np.int64)))
    parity = verified(load(lambda x: x.exp().tanh().sin(), torch.randn(5)), failing)
    assert [(layer.op, layer.isolated.status) for layer in parity.culprits] == [("aten.tanh.default", "error")]
    assert kinds(parity) == ["runtime"] and "aten.tanh.default" in repr(parity.outputs[0])


@pytest.mark.parametrize(
    ("function", "why"),
    [(lambda x: x * 0 + 1, "constant"), (lambda x: x * 1e-9, "smaller than atol"), (torch.log, "NaN")],
)
def test_a_check_that_proves_little_says_so(function, why):
    parity = verified(load(function, torch.randn(9)), atol=1e-4)
    assert parity.ok and why in parity.warnings[0]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_large_weights_are_read_from_the_file_with_the_same_results(dtype, tmp_path, monkeypatch):
    def errors(parity):
        return [(x.name, x.isolated.max_abs, x.accumulated.max_abs) for x in parity.layers]

    model = nn.Sequential(nn.Linear(48, 40), nn.GELU(), nn.Linear(40, 40), nn.Linear(40, 40), nn.Linear(40, 40))
    model[4].weight = model[3].weight
    source = ck.load(model.to(dtype).eval(), torch.randn(3, 48, dtype=dtype)[None])
    conversion = ck.map(source, rules=wrong_gelu)
    usual = ck.verify(conversion)
    monkeypatch.setattr(target, "MAPPED_BYTES", 0)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert errors(ck.verify(conversion)) == errors(usual) and len(usual.culprits) == 1

    honest = write.stream_weights
    monkeypatch.setattr(write, "stream_weights", lambda weights, path: honest([x[::-1] for x in weights], path))
    assert not ck.verify(ck.map(source)).outputs[0].ok and not list(tmp_path.glob("convkit-*"))


def test_a_new_tolerance_needs_no_new_run(demo, monkeypatch):
    parity = verified(demo, wrong_gelu)
    monkeypatch.setattr(Runner, "_execute", None)
    assert parity.with_tolerance(atol=10).ok and not parity.ok
    assert len(parity.with_tolerance(rtol=0, atol=0).culprits) > 2


def test_outputs_alone_can_be_compared(demo):
    parity = verified(demo, wrong_gelu, layers=False)
    assert not parity.ok and parity.layers == [] and "layers=True" in repr(parity)


def test_a_reproducer_runs_without_convkit_and_tells_when_it_is_fixed(tmp_path):
    source = ck.load(nn.Sequential(nn.Linear(4, 4), nn.GELU(), nn.Linear(4, 2)).eval(), torch.randn(3, 4))
    folder = verified(source, wrong_gelu).culprits[0].save_reproducer(tmp_path / "bug")
    fixed = verified(source).layers[1].save_reproducer(tmp_path / "fixed")
    assert [node.op_type for node in onnx.load(folder / "model.onnx").graph.node] == ["Relu"]
    alone = "import runpy, sys; sys.modules['convkit'] = None; runpy.run_path(sys.argv[1], run_name='__main__')"
    command = [sys.executable, "-c", alone, str(folder / "run.py")]
    failing = subprocess.run(command, capture_output=True, text=True)
    assert failing.returncode == 1 and "elements differ" in failing.stdout
    (folder / "model.onnx").write_bytes((fixed / "model.onnx").read_bytes())
    assert subprocess.run(command).returncode == 0


def test_a_size_that_follows_from_the_inputs_is_worked_out_for_the_windows(monkeypatch):
    model = nn.Sequential(nn.AvgPool2d(16), *(nn.Tanh() for _ in range(5))).eval()
    source = ck.load(model, torch.randn(1, 1, 64, 64), dynamic_shapes={"input": {2: "height", 3: "width"}})
    monkeypatch.setattr(windows, "WINDOW_BYTES", 2 * 4 * 4 * 4)
    assert list(windows.Windows(source, source.graph.nodes, source.cases()[0].feeds)) == [slice(0, 3), slice(3, 6)]


def test_layers_that_the_source_cannot_trace_are_not_passed_in_silence(demo, monkeypatch):
    def trace(feeds, names):
        raise RunError("out of memory")

    monkeypatch.setattr(demo, "trace", trace)
    parity = verified(demo, inputs=demo.cases()[0].feeds)
    assert len(parity.layers) == len(demo.graph.nodes) and not any(layer.ok for layer in parity.layers)
    assert "0 layers agree" in parity.verdict and "out of memory" in repr(parity)
