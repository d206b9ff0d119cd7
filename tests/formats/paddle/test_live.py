"""A live layer computes what it did before."""

import numpy as np
import onnxruntime
import paddle
import pytest

import convkit as ck

X = np.linspace(-1, 1, 8, dtype="float32").reshape(2, 4)
SEEN = []


class Indirect(paddle.nn.Layer):
    tables = {}  # noqa: RUF012

    def __init__(self):
        super().__init__()
        self.a, self.b = paddle.nn.BatchNorm1D(4), paddle.nn.BatchNorm1D(4)
        self.steps = (self.a, lambda x: self.b(x))

    def forward(self, x):
        self.tables["last"] = x
        return self.steps[1](self.steps[0](x))


def assert_right(layer, path):
    layer.eval()
    (ours,) = onnxruntime.InferenceSession(path).run(None, {"x": X})
    np.testing.assert_allclose(ours, layer(paddle.to_tensor(X)).numpy(), atol=1e-5)


def test_closures_hooks_and_classes_keep_nothing_of_a_conversion(tmp_path):
    layer, near = Indirect(), []

    def collect(part, args, y):
        near.append(y)
        SEEN.append(y)

    layer.a.register_forward_post_hook(collect)
    before = {name: tensor.numpy() for name, tensor in layer.state_dict().items()}
    ck.convert(layer, tmp_path / "m.onnx", X)
    assert (near, SEEN, Indirect.tables, layer.b.training) == ([], [], {}, True)
    np.testing.assert_equal({name: tensor.numpy() for name, tensor in layer.state_dict().items()}, before)
    assert_right(layer, tmp_path / "m.onnx")


@pytest.mark.parametrize("full_graph", [False, True])
def test_a_layer_that_is_static_already_converts(full_graph, tmp_path):
    class Net(paddle.nn.Layer):
        def __init__(self):
            super().__init__()
            self.norm = paddle.nn.BatchNorm1D(4)

        def forward(self, x):
            return self.norm(x)

    layer = paddle.jit.to_static(Net(), full_graph=full_graph)
    ck.convert(layer, tmp_path / "m.onnx", X)
    assert layer.training and not layer.norm._mean.numpy().any()
    assert_right(layer, tmp_path / "m.onnx")
