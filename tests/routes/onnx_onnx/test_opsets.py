"""An ONNX model at another opset, judged in onnxruntime against the original."""

import numpy as np
import onnx
import pytest

import convkit as ck
from tests.onnx_cases import mlp, model, normal, ops, run, saved

X = "(float[n, 3, 4, 6] x) => (float[] y)"
CHANGED = {
    "softmax of one axis": (13, "y = Softmax<axis=1>(x)"),
    "softmax of all later axes": (11, "y = Softmax<axis=1>(x)"),
    "softmax by default": (12, "y = LogSoftmax(x)"),
    "hardmax": (13, "y = Hardmax<axis=2>(x)"),
    "axes as an input": (18, "a = Constant<value_ints=[1, -1]>() y = ReduceMean<keepdims=0>(x, a)"),
    "axes as an attribute": (11, "s = ReduceSum<axes=[1]>(x) y = Squeeze<axes=[1]>(s)"),
    "no axes": (18, "y = ReduceL2<noop_with_empty_axes=1>(x)"),
    "uneven split": (18, "a, b, y = Split<axis=1, num_outputs=3>(x)"),
    "part of a shape": (15, "s = Shape<start=1, end=-1>(x) y = Cast<to=1>(s)"),
    "computed shape with zeros": (14, "s = Shape(x) y = Reshape<allowzero=1>(x, s)"),
    "layer norm": (17, "w = Constant<value_floats=[1., 2., 3., 4., 5., 6.]>() y = LayerNormalization(x, w)"),
    "gelu": (20, "y = Gelu(x)"),
    "hard swish": (14, "y = HardSwish(x)"),
    "triangle": (14, "y = Trilu<upper=0>(x)"),
    "einsum": (12, 'y = Einsum<equation="...ij,...kj->...ik">(x, x)'),
    "wrapping pad": (19, 'p = Constant<value_ints=[0, 0, -1, 7, 0, 0, 2, -2]>() y = Pad<mode="wrap">(x, p)'),
    "old resize": (10, 's = Constant<value=float[4] {1, 1, 2, 1.5}>() y = Resize<mode="linear">(x, s)'),
    "old clip and pad": (9, "c = Clip<min=0.1>(x) y = Pad<pads=[0, 0, 1, 0, 0, 0, 0, 2], value=3.>(c)"),
    "scales by channel": (
        13,
        "q = Cast<to=3>(x) s = Constant<value_floats=[1., 2., 3.]>() y = DequantizeLinear(q, s)",
    ),
    "inside a branch": (
        13,
        """s = ReduceSum<keepdims=0>(x) z = Constant<value_float=-1e9>() c = Greater(s, z)
        y = If(c) <then_branch = t () => (float[] a) { a = Softmax<axis=1>(x) },
                   else_branch = e () => (float[] b) { b = Neg(x) }>""",
    ),
}


@pytest.mark.parametrize("name", CHANGED)
def test_an_op_keeps_its_meaning_at_every_opset(name, tmp_path):
    own, body = CHANGED[name]
    original = model(f"{X} {{ {body} }}", own)
    original.graph.output[0].type.tensor_type.ClearField("shape")
    source, x = ck.load(original), normal(2, 3, 4, 6) * 3
    for opset in (11, 12, 13, 17, 18, 28):
        path = ck.map(source, "onnx", opset=opset).save(tmp_path / "m.onnx")
        assert onnx.load(path).opset_import[0].version == opset
        np.testing.assert_allclose(run(path, x=x)[0], run(original, x=x)[0], rtol=1e-4, atol=1e-5, strict=True)


def test_convert_keeps_names_axes_and_metadata(tmp_path):
    original = mlp()
    original.doc_string = "about"
    onnx.helper.set_model_props(original, {"labels": "a,b"})
    assert ck.convert(saved(original, tmp_path / "a.onnx"), tmp_path / "b.onnx", opset=12).ok
    moved = onnx.load(tmp_path / "b.onnx")
    assert (moved.doc_string, moved.metadata_props) == ("about", original.metadata_props)
    assert (moved.graph.input, moved.graph.output) == (original.graph.input, original.graph.output)
    assert [(n.name, n.output) for n in moved.graph.node] == [(n.name, n.output) for n in original.graph.node]
    with pytest.raises(ck.ConvkitError, match="source"):
        ck.convert(tmp_path / "a.onnx", tmp_path / "a.onnx", opset=12)


def test_the_opset_stays_and_the_default_target_is_mnn():
    source = ck.load(model(f"{X} {{ y = Relu(x) }}", 14))
    assert (ck.map(source, "onnx").opset, ck.map(source).target.format) == (14, "mnn")


def test_what_an_opset_cannot_say_is_a_gap_with_the_opset_that_can():
    text = "(float[1, 1, 4, 4] x, float[1, 2, 2, 2] at) => (float[1, 1, 2, 2] y) { y = GridSample(x, at) }"
    conversion = ck.map(ck.load(model(text, 20)), "onnx", opset=13)
    assert [(gap.op, gap.name, gap.needs_opset) for gap in conversion.gaps] == [("onnx.GridSample", "y_node", 16)]
    assert ck.inspect(conversion).min_opset == 16 and ck.verify(conversion.remap(opset=16)).ok


def test_a_scale_for_each_channel_becomes_arithmetic_before_opset_13(tmp_path):
    text = "(float[9,3] x) => (uint8[9,3] y) { s = Constant<value_floats=[0.1, 0.002, 3.]>() y = QuantizeLinear(x, s) }"
    path = ck.map(ck.load(original := model(text, 13)), "onnx", opset=12).save(tmp_path / "m.onnx")
    assert "QuantizeLinear" not in ops(path)
    np.testing.assert_array_equal(run(path, x=normal(9, 3))[0], run(original, x=normal(9, 3))[0], strict=True)


def test_an_op_of_another_domain_stays(tmp_path):
    original = model("(float[2, 3] x) => (float[2, 3] y) { g = com.microsoft.Gelu(x) y = Softmax<axis=0>(g) }")
    original.opset_import.add(domain="com.microsoft", version=1)
    assert ck.convert(original, tmp_path / "m.onnx", opset=17).ok and "Gelu" in ops(tmp_path / "m.onnx")


def test_a_model_that_draws_is_verified_and_still_draws(tmp_path):
    text = "(float[n, 3] x) => (float[n, 3] y) {{ r = RandomNormalLike<scale={}>(x) y = Add(x, r) }}"
    assert ck.convert(saved(model(text.format(2.0)), tmp_path / "a.onnx"), tmp_path / "b.onnx", opset=13).ok
    assert "RandomNormalLike" in ops(tmp_path / "b.onnx") and ck.compare(tmp_path / "a.onnx", tmp_path / "b.onnx").ok
    assert [x.name for x in ck.compare(tmp_path / "a.onnx", model(text.format(3.0))).culprits] == ["r_node"]


@pytest.mark.parametrize("own", [18, 22])
@pytest.mark.parametrize(
    "pool",
    [
        "MaxPool<kernel_shape=[1, 3], strides=[2, 2], ceil_mode=1>",
        "MaxPool<kernel_shape=[2, 2], strides=[2, 3], pads=[1, 1, 1, 1], ceil_mode=1>",
        "AveragePool<kernel_shape=[2, 3], strides=[4, 2], ceil_mode=1>",
        "AveragePool<kernel_shape=[2, 2], strides=[3, 4], pads=[1, 1, 1, 1], ceil_mode=1, count_include_pad=1>",
    ],
)
def test_a_window_that_would_start_in_the_padding_is_not_counted(pool, own, tmp_path):
    text = f"(float[2, 3, 4, 5] x) => (float[?, ?, ?, ?] y, int64[2] s) {{ y = {pool}(x) s = Shape<start=2>(y) }}"
    source, x = ck.load(model(text, own)), normal(2, 3, 4, 5)
    expected = source.run({"x": x})
    assert source.outputs[0].dims == expected[0].shape
    for opset in (11, 18, 22):
        y, sizes = run(ck.map(source, "onnx", opset=opset).save(tmp_path / "m.onnx"), x=x)
        np.testing.assert_allclose(y, expected[0], atol=1e-6, strict=True)
        assert tuple(sizes) == y.shape[2:]
