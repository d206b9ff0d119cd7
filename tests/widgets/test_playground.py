"""The op playground, driven from Python."""

import numpy as np
import pytest
import torch

import convkit as ck
from convkit.teaching import illustration
from convkit.widgets import OpPlayground, Workbench


@pytest.fixture(scope="module")
def playground():
    return OpPlayground(None)


def test_moving_an_argument_a_shape_and_the_opset_runs_the_op_again(playground):
    playground.show("softmax")
    playground.controls["input"].controls[0].value = "float32[3, 2]"
    playground.controls["dim"].controls[0].value = 0
    (result,) = playground.trial.results
    np.testing.assert_allclose(result.converted.sum(0), [1, 1], rtol=1e-6)
    assert result.check.ok and "Transpose" not in playground.trial.emitted
    playground.opset.value = 11
    assert playground.trial.ok and "Transpose" in playground.grids.content


def test_an_argument_that_the_example_leaves_out_has_a_control_too(playground):
    playground.show("gelu")
    playground.controls["approximate"].controls[0].value = "'tanh'"
    assert playground.trial.ok and "Tanh(" in playground.trial.emitted


@pytest.mark.parametrize(
    ("argument", "value", "explanation"),
    [
        ("dim", 5, "torch rejects these arguments"),
        ("input", "floaty", "is no argument"),
        ("input", "float32[99999, 99999]", "at most"),
    ],
)
def test_invalid_combinations_explain_themselves(playground, argument, value, explanation):
    playground.show("softmax")
    playground.controls[argument].controls[0].value = value
    assert explanation in playground.grids.content


def test_a_chosen_output_lights_up_what_it_reads(playground):
    playground.show("softmax")
    playground.controls["input"].controls[0].value = "float32[2, 3]"
    playground.controls["dim"].controls[0].value = 1
    before, playground.grids.chosen = playground.grids.content, "0:4"
    assert playground.trial.influence(0, 4)[0].tolist() == [[False] * 3, [True] * 3]
    assert playground.grids.content != before


@pytest.mark.parametrize(
    ("op", "caption"),
    [
        ("conv2d", "reads rows"),
        ("paddle.conv2d", "reads rows"),
        ("onnx.Conv", "reads rows"),
        ("max_pool2d", "reads rows"),
        ("embedding", "picks row"),
        ("upsample_bilinear2d", "is read from"),
        ("gather", "replaces coordinate"),
        ("scatter", "goes to output"),
        ("add", "lined up from the right"),
        ("scaled_dot_product_attention", "weights"),
        ("SplitToSequence", "SplitToSequence"),
    ],
)
def test_the_ops_that_people_get_wrong_have_their_picture(playground, op, caption):
    playground.show(op)
    assert playground.trial.ok, playground.trial.problem
    assert caption in illustration.picture(playground.trial).body


def test_source_code_ops_run_in_torch_and_in_paddle(playground):
    playground.show("torch.nn.functional.relu")
    assert playground.trial.ok and playground.trial.results and "Paddle" in playground.grids.content


@pytest.mark.parametrize("node", ["scaled_dot_product_attention", "reshape", "layer_norm"])
def test_a_node_of_the_workbench_opens_with_its_own_arguments(demo, node):
    bench = Workbench(demo)
    bench.wait()
    bench.state.selected, bench.tabs.selected_index = node, bench.tabs.titles.index("Playground")
    bench.wait()
    case = demo.cases()[0]
    assert bench.playground.trial.ok, bench.state.outcome
    np.testing.assert_allclose(
        bench.playground.trial.results[0].reference, demo.trace(case.feeds, [node])[node], atol=1e-6
    )


def opened(bench, node):
    bench.wait()
    bench.state.selected, bench.tabs.selected_index = node, bench.tabs.titles.index("Playground")
    bench.wait()
    assert bench.state.outcome[0] != "bad", bench.state.outcome
    return bench.playground


def test_a_branch_opens_where_it_stands_and_its_opset_moves():
    class Branching(torch.nn.Module):
        def forward(self, x):
            return torch.cond(x.sum() > 0, torch.nn.functional.gelu, torch.cos, (x * 2,))

    x = torch.tensor([0.5, 1.0])
    playground = opened(Workbench(ck.map(ck.load(Branching().eval(), x))), "cond")
    np.testing.assert_allclose(playground.trial.results[0].converted, torch.nn.functional.gelu(x * 2), atol=1e-6)
    assert "then_branch" in playground.trial.emitted and "Erf(" in playground.trial.emitted
    playground.opset.value = 20
    assert (
        playground.trial.ok and "Gelu(" in playground.trial.emitted and "runs other graphs" in playground.grids.content
    )
    playground.example.value = 1
    assert playground.trial.ok and playground.controls


def test_a_node_opens_with_the_rule_that_the_user_gave(demo):
    wrong = ck.rule("aten.gelu.default")(lambda g, x, approximate: g.Relu(x))
    playground = opened(Workbench(ck.map(demo, rules=[wrong])), "gelu")
    assert "Relu(" in playground.trial.emitted and not playground.trial.ok
    playground.show("gelu")
    assert playground.trial.ok


CODE = """\
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.conv = nn.Conv1d(1, width, 2, stride=width - 1)

    def forward(self, x, mask):
        x = self.conv(x)
        x *= mask
        if x.ndim > 3:
            x = torch.tanh(x)
        return x.split(x.shape[1] - 1, dim=1)[0]
"""


def test_a_place_in_source_code_opens_with_the_arguments_that_it_gets(tmp_path):
    (tmp_path / "net.py").write_text(CODE)
    conversion = ck.map(ck.load(tmp_path / "net.py"))
    x, mask = np.arange(6, dtype="float32").reshape(1, 1, 6), np.array([1, 0, 1])
    bench = Workbench(ck.verify(conversion, (x, mask), entry="Net(3)"))
    for layer in ("net.py:7", "conv"):
        playground = opened(bench, layer)
        assert "compat.Conv1d(1, 3, 2, stride=2)" in playground.trial.emitted and playground.trial.ok
        np.testing.assert_array_equal(playground.trial.inputs["inputs"], x)
    playground.controls["padding"].controls[0].value = 1
    assert playground.trial.results[0].converted.shape == (1, 3, 4)
    assert not opened(bench, "net.py:11").trial.results[0].converted[..., 1].any()
    assert "compat.split(x0, 2, dim=1)" in opened(bench, "net.py:14").trial.emitted
    assert "does not reach it" in opened(bench, "net.py:13").grids.content
    assert "name a model" in opened(Workbench(conversion), "net.py:7").grids.content


def test_a_random_op_says_so_and_one_that_needs_a_gpu_is_still_translated(playground):
    playground.show("torch.randn", "torch_paddle")
    assert "This call is random" in playground.grids.content and "mismatch" not in playground.grids.content
    playground.show("torch.Tensor.cuda")
    assert "needs a GPU" in playground.grids.content and "compat.cuda(x0)" in playground.grids.content


@pytest.mark.parametrize(
    ("op", "truth"),
    [
        ("onnx.Or", np.logical_or),
        ("CumProd", lambda x: np.cumprod(x, 1)),
        ("conv3d", lambda x, w: torch.conv3d(torch.tensor(x), torch.tensor(w)).numpy()),
        ("clamp_min", lambda x: np.maximum(x, -1)),
        ("dot", np.dot),
    ],
)
def test_an_op_that_shares_its_rule_runs_as_itself(playground, op, truth):
    playground.show(op)
    assert playground.trial.op == playground.op.value
    np.testing.assert_array_equal(playground.trial.results[0].converted, truth(*playground.trial.feeds.values()))


def test_typed_values_and_arguments_go_round_every_route(playground):
    playground.show("conv2d")
    x = np.arange(18).reshape(1, 1, 2, 9)
    playground.controls["input"].controls[0].value = str(x.tolist())
    playground.controls["weight"].controls[0].value = "[[[[1, 2], [3, 4]]]]"
    playground.controls["stride"].controls[1].value = 7
    ops = {
        "paddle → onnx": "paddle.conv2d",
        "onnx → mnn": "onnx.Conv",
        "torch → paddle": "torch.nn.functional.conv2d",
        "torch → onnx": "aten.conv2d.default",
    }
    for playground.route.label, op in ops.items():
        assert playground.op.value == playground.trial.op == op
        assert playground.trial.results[0].converted.tolist() == [[[[69, 139]]]]
        assert [column.outputs[0].tolist() for column in playground.columns] == [[[[[69, 139]]]]] * 5


def test_what_another_route_cannot_take_is_said(playground):
    playground.show("conv2d")
    playground.controls["bias"].controls[0].value = "[10]"
    assert "bias 10" in playground.grids.content
    playground.route.label = "paddle → onnx"
    assert "takes no bias" in playground.grids.content


def test_a_route_that_lacks_the_op_says_so_and_the_call_is_kept_for_the_next(playground):
    playground.show("lgamma")
    playground.controls["input"].controls[0].value = "[3, 4]"
    playground.route.label = "onnx → mnn"
    assert "has no op like" in playground.grids.content and playground.trial is None
    playground.opsets.value = (12, 20)
    playground.route.label = "torch → onnx"
    np.testing.assert_allclose(playground.columns[-2].outputs[0], np.log([2, 6]), atol=1e-4)
    playground.route.label = "torch → paddle"
    np.testing.assert_allclose(playground.trial.results[0].converted, np.log([2, 6]), atol=1e-4)
    playground.opsets.value = (11, 22)


def test_an_argument_that_the_concept_lacks_is_never_dropped_from_the_columns(playground):
    playground.show("add")
    playground.controls["alpha"].controls[0].value = 10
    assert playground.columns and all(column.outputs[0][0, 0] == 21 for column in playground.columns)


def test_a_list_grows_and_shrinks_and_an_edit_after_an_error_runs(playground):
    playground.show("sum")
    playground.controls["dim"].lengthen()
    assert "torch rejects" in playground.grids.content
    playground.controls["dim"].controls[1].value = 0
    assert [column.outputs[0] for column in playground.columns] == [21] * 5
    playground.controls["dim"].shorten()
    assert playground.trial.results[0].converted.tolist() == [8, 13]


@pytest.mark.parametrize("op", ["matmul", "addmm", "addbmm", "paddle.bmm", "onnx.Sum"])
def test_small_integers_are_the_default(playground, op):
    playground.show(op)
    assert all((data == data.round()).all() and abs(data).max() < 10 for data in playground.trial.feeds.values())
