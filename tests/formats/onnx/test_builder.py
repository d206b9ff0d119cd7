"""The builder writes a rule's nodes in the spelling of each opset, and says when one needs a later opset."""

import numpy as np
import pytest

from convkit.formats.onnx.builder import OnnxBuilder
from convkit.formats.onnx.write import outline
from convkit.ir.graph import Graph, Value
from convkit.runtimes.onnxruntime import OrtSession
from convkit.system.errors import Unsupported

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4) / 7


def run(build, data=X, opset=18):
    """Build on an input whose sizes are all dynamic, and run with onnxruntime's optimizer on."""
    g, x = OnnxBuilder(opset), Value("x", data.dtype, tuple("abc"[: data.ndim]))
    result = build(g, x)
    model = outline(Graph([x], g.nodes, [result], ["y"]), opset)
    model.check()
    return OrtSession(model.model.SerializeToString()).run({"x": data})[0]


IDIOMS = {
    "reduce": (lambda g, x: g.reduce("ReduceMax", g.reduce("ReduceSum", x, [-1]), [0], True), X.sum(-1).max(0)[None]),
    "softmax": (lambda g, x: g.softmax(x, 1), np.exp(X) / np.exp(X).sum(1, keepdims=True)),
    "axes": (lambda g, x: g.squeeze(g.unsqueeze(g.move(x, 0, -1), 0, -1), 0), np.moveaxis(X, 0, -1)[..., None]),
    "split": (lambda g, x: g.Split(x, [1, 3], axis=2)[1], X[..., 1:]),
    "sizes": (lambda g, x: g.reshape(x, [g.mul(*g.sizes(x)[:2]), g.least(g.size(x, 2), 9)]), X.reshape(6, 4)),
    "counting down": (lambda g, x: g.Gather(x, g.arange(-1, g.sub(g.size(x, 1), 1), -1), axis=1), X[:, ::-1]),
    "counted loop": (lambda g, x: g.loop(g.size(x, 1), [x], lambda i, y: [g.Add(y, g.cast(i, y.dtype))])[0], X + 3),
}


@pytest.mark.parametrize("opset", [11, 13, 18, 28])
@pytest.mark.parametrize("name", IDIOMS)
def test_an_idiom_means_the_same_at_every_opset(name, opset):
    build, expected = IDIOMS[name]
    np.testing.assert_allclose(run(build, opset=opset), expected, rtol=1e-5, strict=True)


def test_a_loop_stops_when_its_condition_fails():
    def doubled(g, x):
        return g.loop(None, [x], lambda i, y: [g.Add(y, y)], lambda y: g.Less(g.reduce("ReduceMax", y, None), 20))[0]

    np.testing.assert_array_equal(run(doubled), X * 8)


def test_a_dtype_without_a_kernel_is_widened_and_cast_back():
    mask = np.array([True, False])
    np.testing.assert_array_equal(run(lambda g, x: g.Where(x, g.Not(x), True), mask), ~mask, strict=True)


def test_a_later_op_or_attribute_names_its_opset():
    for build, opset in ((lambda g, x: g.Trilu(x), 14), (lambda g, x: g.Pad(x, [0] * 6, mode="wrap"), 19)):
        with pytest.raises(Unsupported) as refusal:
            run(build, opset=13)
        assert refusal.value.needs_opset == opset


def test_a_fraction_beside_integers_is_refused():
    with pytest.raises(Unsupported, match="cast that first"):
        run(lambda g, x: g.Mul(x, 0.5), np.arange(3))


def test_the_maker_of_a_value_is_seen_through_an_alias():
    g, x = OnnxBuilder(18), Value("x", X.dtype, X.shape)
    assert (g.made_by(x), g.made_by(g.alias(g.Relu(x)))) == ("", "Relu")
