"""The op playground, driven from Python."""

import numpy as np
import pytest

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
