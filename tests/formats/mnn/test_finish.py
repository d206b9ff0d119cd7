"""Fusion and layout: the saved graph is smaller, still right, and still knows where its nodes came from."""

from collections import Counter

import numpy as np
from onnx import numpy_helper, parser

import convkit as ck


def saved(text, **shapes):
    model = parser.parse_model(f'<ir_version: 8, opset_import: ["": 14]> {text}')
    random = np.random.default_rng(0)
    for name, shape in shapes.items():
        data = random.uniform(0.5, 1, shape) if name == "var" else random.normal(0, 0.3, shape)
        model.graph.initializer.append(numpy_helper.from_array(data.astype(np.float32), name))
    conversion = ck.map(ck.load(model))
    parity = ck.verify(conversion)
    assert parity.ok, parity
    assert all(conversion.mapping(node.layer) for node in conversion.target.graph.nodes)
    return Counter(node.op.removeprefix("mnn.") for node in conversion.target.graph.nodes)


def test_a_residual_block_stays_packed_and_absorbs_norms_and_activations():
    ops = saved(
        """g (float[N,3,H,W] x) => (float[N,6,1,1] y) <float zero = {0}, float six = {6}> {
            a = Conv <pads = [1, 1, 1, 1]> (x, w)  b = BatchNormalization (a, scale, bias, mean, var)  c = Relu (b)
            d = Conv <group = 6, pads = [1, 1, 1, 1]> (c, depthwise)  e = Clip (d, zero, six)
            p = GlobalAveragePool (e)  q = HardSigmoid (p)  r = Mul (e, q)  s = Add (r, c)
            t = ConvTranspose <strides = [2, 2]> (s, up)  u = BatchNormalization (t, scale, bias, mean, var)
            y = GlobalAveragePool (u)
        }""",
        w=(6, 3, 3, 3),
        depthwise=(6, 1, 3, 3),
        up=(6, 6, 2, 2),
        **dict.fromkeys(("scale", "bias", "mean", "var"), 6),
    )
    convolutions = {"Convolution": 1, "ConvolutionDepthwise": 1, "Deconvolution": 1}
    assert ops == {"ConvertTensor": 2, "Pooling": 2, "BinaryOp": 6, **convolutions}


def test_the_relu_after_a_shortcut_is_part_of_the_sum():
    block = "a = Conv (x, w)  b = Conv (a, v)  p = GlobalAveragePool (a)  s = Add (b, a)  r = Relu (s)"
    block += "  c = Conv (r, v)  t = Add (p, c)  y = Relu (t)"
    shapes = {"w": (5, 3, 1, 1), "v": (5, 5, 1, 1)}
    assert saved(f"g (float[N,3,H,W] x) => (float[N,5,H,W] y) {{ {block} }}", **shapes)["BinaryOp"] == 2
    both = f"g (float[N,3,H,W] x) => (float[N,5,H,W] y, float[N,5,H,W] s) {{ {block} }}"
    assert saved(both, **shapes)["BinaryOp"] == 3


def test_a_convolution_that_is_read_twice_keeps_its_own_result():
    text = (
        "g (float[1,3,4,4] x) => (float[1,5,4,4] a, float[1,5,4,4] y) { a = Conv (x, w)  b = Mul (a, s)  y = Relu (b) }"
    )
    assert saved(text, w=(5, 3, 1, 1), s=(5, 1, 1))["Convolution"] == 1


def test_a_transformer_block_is_fused():
    ops = saved(
        """g (float[N,S,40] x) => (float[N,S,48] y)
            <float two = {2}, float eps = {0.00001}, float root = {1.4142135}, float one = {1}, float half = {0.5}> {
            m = ReduceMean <axes = [-1]> (x)  d = Sub (x, m)  p = Pow (d, two)  v = ReduceMean <axes = [-1]> (p)
            e = Add (v, eps)  s = Sqrt (e)  n = Div (d, s)  k = Mul (n, gamma)  l = Add (k, beta)
            h = MatMul (l, w)  a = Add (bias, h)
            q = Div (a, root)  r = Erf (q)  t = Add (r, one)  u = Mul (a, t)  o = Mul (u, half)
            y = MatMul (o, back)
        }""",
        back=(48, 48),
        gamma=40,
        beta=40,
        w=(40, 48),
        bias=48,
    )
    assert (ops["LayerNorm"], ops["Convolution"], ops["UnaryOp"], ops["Reduction"], ops["MatMul"]) == (1, 2, 1, 0, 0)
    assert ops["ConvertTensor"] == 2
