"""Layers with Python control flow and indexing, as Paddle's exporter writes them in each format."""

import importlib.util
import sys
from pathlib import Path

import numpy as np
import paddle
import pytest

import convkit as ck

DATA = Path(__file__).parents[2] / "data" / "paddle"
_spec = importlib.util.spec_from_file_location("paddle_zoo", DATA / "zoo.py")
zoo = sys.modules["paddle_zoo"] = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(zoo)


@pytest.mark.parametrize("kind", zoo.LAYERS)
def test_live_layer_matches_its_eager_outputs(kind, tmp_path):
    paddle.seed(0)
    conversion = ck.map(ck.load(kind(), zoo.INPUTS[0], other_inputs=zoo.INPUTS[1:]))
    assert len(conversion.source.eager) == 2
    parity = ck.verify(conversion)
    assert parity.ok and parity.layers and len(parity.runs) == 3, parity
    conversion.save(tmp_path / "model.onnx")


@pytest.mark.parametrize("kind", [*zoo.LAYERS, zoo.OldOps])
def test_legacy_export_matches_paddle(kind, tmp_path):
    folder = DATA / "scripted" / kind.__name__
    conversion = ck.map(ck.load(folder, zoo.INPUTS[1]))
    parity = ck.verify(conversion, reference=folder / "io.npz")
    assert parity.ok, parity
    conversion.save(tmp_path / "model.onnx")
    if kind is not zoo.OldOps:
        parity = ck.verify(conversion)
        assert parity.ok and parity.layers, parity


def test_loading_leaves_the_layer_as_it_was():
    layer = paddle.nn.Sequential(paddle.nn.Linear(4, 3), paddle.nn.Dropout(0.5), paddle.nn.BatchNorm1D(3))
    before = {name: tensor.numpy() for name, tensor in layer.state_dict().items()}
    source = ck.load(layer, paddle.ones([2, 4]), dynamic_shapes=[{0: "batch"}])
    assert layer.training and "forward" not in vars(layer) and "training mode" in source.notes[0]
    assert all(np.array_equal(tensor.numpy(), before[name]) for name, tensor in layer.state_dict().items())
    assert isinstance(source.graph.inputs[0].dims[0], str) and ck.verify(ck.map(source)).ok


def test_batch_norm_leaves_its_input_for_later_readers():
    class Dense(paddle.nn.Layer):
        def __init__(self):
            super().__init__()
            self.norm = paddle.nn.BatchNorm(5)  # exported as `batch_norm_`, though only its statistics are in place
            self.norm._mean.set_value(paddle.ones([5]))

        def forward(self, x):
            return paddle.concat([x, self.norm(x)], axis=1)

    parity = ck.verify(ck.map(ck.load(Dense(), zoo.INPUTS[0])))
    assert parity.ok, parity


def test_an_unused_input_stays_an_input():
    class Half(paddle.nn.Layer):
        def forward(self, x, y):
            return y * 2

    conversion = ck.map(ck.load(Half(), tuple(zoo.INPUTS)))
    assert [value.name for value in conversion.target.graph.inputs] == ["x", "y"] and ck.verify(conversion).ok


def test_tied_weights_stay_tied_under_padding_idx(tmp_path):
    class Tied(paddle.nn.Layer):
        def __init__(self):
            super().__init__()
            self.table = paddle.nn.Embedding(500, 32, padding_idx=1)
            self.table.weight.set_value(paddle.randn([500, 32]))

        def forward(self, ids):
            return paddle.matmul(self.table(ids), self.table.weight, transpose_y=True)

    conversion = ck.map(ck.load(Tied(), {"ids": np.array([[0, 1, 499]])}))
    assert ck.verify(conversion).ok
    assert conversion.save(tmp_path / "tied.onnx").stat().st_size < 1.1 * 500 * 32 * 4


def test_a_table_of_dynamic_shape_gets_ids_inside_it(tmp_path):
    class Lookup(paddle.nn.Layer):
        def forward(self, ids, table):
            return paddle._C_ops.embedding(ids, table, 2, False)

    specs = [paddle.static.InputSpec([None, None], dtype) for dtype in ("int64", "float32")]
    paddle.jit.save(Lookup(), str(tmp_path / "model"), input_spec=specs)
    parity = ck.verify(ck.map(ck.load(tmp_path), opset=9))
    assert parity.ok and len(parity.runs) == 2, parity


def test_a_layer_without_inputs_or_that_fails_is_a_clear_error():
    with pytest.raises(ck.ConvkitError, match="needs example inputs"):
        ck.load(paddle.nn.Linear(4, 3))
    with pytest.raises(ck.CaptureError, match="could not run and export Linear"):
        ck.load(paddle.nn.Linear(4, 3), np.ones((2, 5), np.float32))


def test_a_loop_is_exported_the_same_way_every_time():
    """Left to itself, Paddle 3.3.1 fails or returns another value in about one export of fifteen."""
    before = vars(paddle.pir.Block)["args"]
    programs = {
        str(ck.load(zoo.BranchInLoop(), zoo.INPUTS[0], dynamic_shapes=[{1: "n"}]).model.program) for _ in range(60)
    }
    assert len(programs) == 1 and vars(paddle.pir.Block)["args"] is before


def test_outputs_that_paddle_would_merge_or_skip_are_kept():
    class Twice(paddle.nn.Layer):
        def forward(self, x):
            y = x * 2
            return y, [x + 1, y]

    conversion = ck.map(ck.load(Twice(), zoo.INPUTS[0]))
    assert len(conversion.target.graph.outputs) == 3 and conversion.source.eager and ck.verify(conversion).ok


def test_a_falling_range_of_indices_survives_onnxruntimes_optimizer():
    class Backwards(paddle.nn.Layer):
        def forward(self, x):
            return paddle.gather(x, paddle.arange(paddle.shape(x)[1] - 1, -1, -1), axis=1)

    parity = ck.verify(ck.map(ck.load(Backwards(), zoo.INPUTS[0], other_inputs=zoo.INPUTS[1:])))
    assert parity.ok, parity
