"""Each trap is proved by running it, in the playground."""

import numpy as np
import pytest

import convkit as ck
from convkit.teaching import TRAPS
from convkit.widgets import OpPlayground

ONNX = "old new MNN"
REFUSES = None
LOWEST = np.finfo(np.float32).min
# What torch gives, and then what those give that differ, worked out by hand. A tuple is several results.
PROOFS = {
    "padding order": ([[7, 0]], {"Paddle": [[7], [0]], ONNX: [[0, 7]]}),
    "padding_idx": ([[7]], {"Paddle": [[0]]}),
    "pooling divisor": ([[[[3]]]], {f"Paddle {ONNX}": [[[[6]]]]}),
    "ceil_mode's last window": ([[[[6]]]], {"Paddle": [[[[6, LOWEST]]]]}),
    "same padding with dilation": ([[[[2, 4, 2]]]], {"Paddle": [[[[3, 5, 3]]]]}),
    "nearest resize coordinates": ([[[[1]]]], {ONNX: [[[[2]]]]}),
    "linear resize before opset 11": ([[[[0, 1, 3, 4]]]], {"old": [[[[0, 2, 4, 4]]]]}),
    "align_corners by default": ([[[[2]]]], {"Paddle": [[[[4]]]]}),
    "softmax before opset 13": ([[1, 1]], {"old": [[0.5, 0.5]]}),
    "softmax's default axis": ([[[1], [1]]], {"old": [[[0.5], [0.5]]]}),
    "rounding a tie": ([[[[2]]]], {ONNX: [[[[1]]]]}),
    "integer division": ([0.5], {ONNX: [0]}),
    "dividing a negative integer": ([-1], {ONNX: [0]}),
    "the sign of a remainder": ([-1], {f"Paddle {ONNX}": [2]}),
    "mixed dtypes": ([1.5], {"Paddle old new": REFUSES}),
    "the sum of int32": (np.int64(3), {ONNX: np.int32(3)}),
    "MNN's floats": ([1], {"MNN": [0]}),
    "hard sigmoid's slope": ([0.75], {ONNX: [0.8]}),
    "gather": ([[1]], {"Paddle": [[1, 2]], ONNX: [[[1, 2]]]}),
    "scatter": ([[1, 0]], {"Paddle": [[1, 2]]}),
    "split": ([1, 2], {f"Paddle {ONNX}": ([1], [2])}),
    "flatten": ([[[1, 2]]], {ONNX: [[1, 2]]}),
    "a 0 in a shape": ([[1], [2]], {"torch": REFUSES}),
    "keepdims by default": (3, {ONNX: [3]}),
    "argmax with no axis": (1, {ONNX: [0, 0]}),
    "max along an axis": ((2, 1), {f"Paddle {ONNX}": 2}),
    "sort": (([1, 2], [1, 0]), {"Paddle": [1, 2]}),
    "median of an even count": (1, {"Paddle": 1.5}),
    "the weight of a linear layer": ([[1, 3]], {f"Paddle {ONNX}": [[1, 2]]}),
    "batch norm's arguments": ([[[[3]]]], {ONNX: [[[[5]]]]}),
    "attention's axes": ([[[[1.5], [1.5]]]], {"Paddle": [[[[1], [2]]]]}),
    "the class axis": (np.log(2) / 2, {"Paddle": (9 + np.log(2)) / 2}),
    "depth to space": ([[[[1, 2], [3, 4]], [[5, 6], [7, 8]]]], {ONNX: [[[[1, 3], [5, 7]], [[2, 4], [6, 8]]]]}),
    "nonzero": ([[0], [1]], {ONNX: [[0, 1]]}),
    "squeezing a long axis": ([1, 2], {"old new": REFUSES}),
    "-1 in expand": ([1, 2], {"old new": REFUSES}),
    "equal": (False, {f"Paddle {ONNX}": [True, False]}),
}


@pytest.fixture(scope="module")
def playground():
    return OpPlayground(None)


def test_there_are_at_least_25():
    assert list(TRAPS) == list(PROOFS) and len(TRAPS) >= 25


@pytest.mark.parametrize("name", TRAPS)
def test_the_frameworks_differ_as_the_trap_says(playground, name):
    playground.trap.value = name
    usual, others = PROOFS[name]
    differing = {side: result for sides, result in others.items() for side in sides.split()}
    columns = dict(zip(["torch", "Paddle", "old", "new", "MNN"], playground.columns, strict=True))
    assert {side for side, column in columns.items() if column.difference} == set(differing)
    for side, column in columns.items():
        expected = differing.get(side, usual)
        assert column.is_refused == (expected is REFUSES)
        expected = expected if isinstance(expected, tuple) else (expected,)
        for output, wanted in zip(column.outputs, expected if column.outputs else (), strict=True):
            assert output.shape == np.shape(wanted) and (
                not isinstance(wanted, np.integer) or output.dtype == wanted.dtype
            )
            np.testing.assert_allclose(output.astype(float), wanted, atol=1e-3)
    assert playground.trial.size <= 8 and "ck-card ck-differs" in playground.grids.content


def test_a_traps_arguments_move_and_leaving_it_restores_the_right_spellings(playground):
    playground.show_trap("pooling divisor")
    playground.controls["input"].controls[0].value = "[[[[10]]]]"
    assert [column.outputs[0].item() for column in playground.columns] == [5, 10, 10, 10, 10]
    playground.route.label = "paddle → onnx"
    assert [column.outputs[0].item() for column in playground.columns] == [5] * 5 and not playground.trap.value


def test_a_trap_and_the_gallery_show_in_a_notebook_and_a_slip_is_forgiven():
    assert "ck-card ck-differs" in TRAPS["padding_idx"]._repr_html_() and "padding order" in TRAPS._repr_html_()
    assert "softmax before opset 13" in [trap.name for trap in ck.explain("softmax").traps]
    with pytest.raises(ck.ConvkitError, match="Did you mean 'padding order'"):
        OpPlayground(trap="pad order")
