"""Quantized weights take a byte each, random ops draw well, and regions may be none: judged in MNN itself."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper, parser

import convkit as ck
from convkit.formats.mnn import finish, int8
from convkit.system.worker import worker
from convkit.tuning.quantization import rounding

RANDOM = np.random.default_rng(0)


def model(text, opset=18, **weights):
    proto = parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}]> {text}')
    proto.graph.initializer.extend(numpy_helper.from_array(np.asarray(data), name) for name, data in weights.items())
    return proto


def in_mnn(proto, folder, **feeds):
    file = ck.map(ck.load(proto, feeds)).save(folder / f"{len(list(folder.iterdir()))}.mnn")
    feeds = {name: data.astype("int32") if data.dtype == np.int64 else data for name, data in feeds.items()}
    outputs = [each.name for each in proto.graph.output]
    return worker("MNN").call(
        "convkit.runtimes.mnn_engine:run", str(file), feeds, outputs, exact=True
    ), file.stat().st_size


def in_onnxruntime(proto, **feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(proto.SerializeToString(), options).run(None, feeds)


@pytest.mark.parametrize(
    ("shape", "group", "dtype", "zero"),
    [
        ((64, 32, 3, 3), 1, "int8", 0),
        ((64, 32, 3, 3), 1, "uint8", 70),
        ((64, 32, 3, 3), 2, "int8", 0),
        ((512, 1, 7, 7), 512, "int8", 0),
    ],
)
def test_quantized_convolution_takes_a_byte_a_weight_and_computes_the_same(shape, group, dtype, zero, tmp_path):
    whole = RANDOM.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape).astype(dtype)
    whole[1] = zero
    held = {
        name: RANDOM.uniform(-1 if name == "gain" else 0.5, 1, shape[0]).astype("float32")
        for name in ("step", "gain", "v")
    }
    proto = model(
        f"""g (float[1,{shape[1] * group},8,8] x) => (float[1,{shape[0]},?,?] y) {{
            w = DequantizeLinear<axis=0>(q, step, zero)  c = Conv<group={group}>(x, w)
            y = BatchNormalization(c, gain, v, v, v) }}""",
        q=whole,
        zero=np.full(shape[0], zero, dtype),
        **held,
    )
    x = RANDOM.standard_normal((1, shape[1] * group, 8, 8), "float32")
    (found,), size = in_mnn(proto, tmp_path, x=x)
    (expected,) = in_onnxruntime(proto, x=x)
    np.testing.assert_allclose(found, expected, atol=1e-5 * np.abs(expected).max())
    assert size < 1.3 * whole.size


def test_quantized_table_and_linear_layer_take_a_byte_a_weight(tmp_path):
    table, weight = RANDOM.integers(0, 256, (1100, 64), "uint8"), RANDOM.integers(-64, 64, (64, 300), "int8")
    proto = model(
        """g (int64[N] ids) => (int32[N,300] y, float[N,64] z) {
            rows = Gather(table, ids)  y = MatMulInteger(rows, weight)
            floats = DequantizeLinear(table, step)  z = Gather(floats, ids) }""",
        table=table,
        weight=weight,
        step=np.float32(0.013),
    )
    ids = np.array([0, 1099, 7])
    found, size = in_mnn(proto, tmp_path, ids=ids)
    for ours, theirs in zip(found, in_onnxruntime(proto, ids=ids), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-6)
    assert size < 1.2 * (2 * table.size + weight.size)


@pytest.mark.parametrize(
    ("rows", "inner", "columns", "most"), [(1024, 768, 768, 80), (4096, 256, 4096, 128), (3, 2501, 9, 128)]
)
def test_an_integer_product_is_exact(rows, inner, columns, most, tmp_path):
    a, weight = RANDOM.integers(0, 8, (rows, inner), "uint8"), RANDOM.integers(most - 8, most, (inner, columns), "int8")
    a[rows // 2 :] += 248  # halves so unlike make the sums in Strassen's algorithm large
    weight[inner // 2 :, ::2] *= -1
    weight[:, columns // 2 :] *= -1
    proto = model(f"g (uint8[N,{inner}] a) => (int32[N,{columns}] y) {{ y = MatMulInteger(a, weight) }}", weight=weight)
    np.testing.assert_array_equal(in_mnn(proto, tmp_path, a=a)[0][0], a.astype(float) @ weight.astype(float))


@pytest.mark.parametrize(
    ("result", "nodes"),
    [
        ("int32", "y = MatMulInteger(a, w)"),
        ("int32", 'y = MatMulInteger(a, w, "", zero)'),
        ("int32", "y = ConvInteger(a, kernel)"),
        ("uint8", "y = QLinearMatMul(a, one, none, w, one, zero, step, none)"),
        ("uint8", "y = QLinearConv(a, one, none, kernel, one, zero, step, none)"),
        (
            "int32",
            """s = ReduceMax<keepdims=0>(a)  c = Cast<to=9>(s)
            y = If<then_branch = t () => (int32[1,8,8,8] p) { p = MatMulInteger(a, w) },
                   else_branch = e () => (int32[1,8,8,8] q) { q = Cast<to=6>(a) }>(c)""",
        ),
    ],
)
def test_a_right_file_is_not_blamed_for_sums_that_onnxruntime_saturates(result, nodes):
    weight = RANDOM.integers(100, 128, (8, 8), "int8")  # it does so on x86 without VNNI
    held = {"w": weight, "kernel": weight[..., None, None], "zero": np.int8(-3), "none": np.uint8(0)}
    held |= {"one": np.float32(1), "step": np.float32(1024)}
    proto = model(f"g (uint8[1,8,8,8] a) => ({result}[1,8,8,8] y) {{ {nodes} }}", **held)
    parity = ck.verify(ck.map(ck.load(proto, {"a": RANDOM.integers(200, 256, (1, 8, 8, 8), "uint8")})))
    assert parity.ok, parity


def test_the_step_of_a_quantized_image_goes_into_the_convolutions_beside_it(tmp_path):
    proto = model(
        """g (float[1,32,4,4] x) => (float[1,32,4,4] y) {
            w = DequantizeLinear(whole, fine)  a = Conv(x, w)  r = Relu(a)
            q = QuantizeLinear(r, step, zero)  d = DequantizeLinear(q, step, zero)  y = Conv(d, w) }""",
        whole=RANDOM.integers(-127, 128, (32, 32, 1, 1), "int8"),
        fine=np.float32(2**-8),
        step=np.float32(2**-6),
        zero=np.uint8(100),
    )
    x = RANDOM.integers(-8, 9, (1, 32, 4, 4)).astype("float32") / 4  # every sum is exact, and many are ties
    np.testing.assert_array_equal(in_mnn(proto, tmp_path, x=x)[0], in_onnxruntime(proto, x=x))
    ops = [node.op for node in ck.map(ck.load(proto)).target.graph.nodes if node.op != "mnn.ConvertTensor"]
    assert ops == ["mnn.Convolution", "mnn.ReLU6", "mnn.BinaryOp", "mnn.BinaryOp", "mnn.Convolution"]


def test_float_weights_are_not_rounded(tmp_path):
    weight = RANDOM.integers(-127, 128, (64, 32, 1, 1)).astype("float32")
    weight[3, 5] += 0.01
    proto = model("g (float[1,32,2,2] x) => (float[1,64,2,2] y) { y = Conv(x, w) }", w=weight)
    assert in_mnn(proto, tmp_path, x=np.ones((1, 32, 2, 2), "float32"))[1] > 4 * weight.size


NOISE = """g (float[N] x) => (float[N] u, float[N] v, float[N] n, float[3,N] rounds) {
    u = RandomUniformLike<low=-1.0, high=3.0>(x)  v = RandomUniformLike<low=-1.0, high=3.0>(x)
    n = RandomNormalLike<mean=2.0, scale=0.5>(x)
    three = Constant<value_int=3>()  yes = Constant<value=bool {1}>()
    rounds = Loop<body = b (int64 i, bool go) => (bool on, float[N] r) {
        on = Identity(go)  r = RandomNormalLike(x) }>(three, yes)
}"""


def test_draws_have_their_distribution_and_are_independent(tmp_path):
    (u, v, n, rounds), _ = in_mnn(model(NOISE), tmp_path, x=np.zeros(20_000, "float32"))
    assert -1 <= u.min() < -0.99 and 2.99 < u.max() < 3
    np.testing.assert_allclose([u.mean(), u.std(), n.mean(), n.std()], [1, 4 / 12**0.5, 2, 0.5], atol=0.03)
    assert np.abs(np.corrcoef([u, np.roll(u, 1), v, n, *rounds]) - np.eye(7)).max() < 0.03


def test_a_model_that_draws_is_verified_on_the_same_numbers():
    conversion = ck.map(ck.load(model(NOISE)))
    assert ck.verify(conversion).ok


@pytest.mark.parametrize(
    "text",
    [
        NOISE,
        "g () => (float[5000] y) { y = RandomUniform<shape=[5000]>() }",
        """g (bool c) => (float[5000] y) { y = If<
            then_branch = a () => (float[5000] u) { u = RandomNormal<shape=[5000]>() },
            else_branch = b () => (float[5000] v) { v = RandomUniform<shape=[5000]>() }>(c) }""",
    ],
    ids=["like an input", "with no input", "in a branch"],
)
def test_each_run_draws_other_numbers(text, tmp_path):
    proto = model(text)
    file = str(ck.map(ck.load(proto)).save(tmp_path / "noise.mnn"))
    feeds = {x.name: np.zeros(5000, "float32") if x.name == "x" else np.ones((), "int32") for x in proto.graph.input}
    outputs = [each.name for each in proto.graph.output]
    runs = [worker("MNN").call("convkit.runtimes.mnn_engine:run", file, feeds, outputs, exact=False) for _ in range(4)]
    rows = np.vstack([result for run in runs for result in run])
    assert np.abs(np.corrcoef(rows) - np.eye(len(rows))).max() < 0.06


def test_roi_align_takes_any_number_of_boxes(tmp_path):
    proto = model(
        """g (float[2,3,9,9] x, float[R,4] boxes, int64[R] owners) => (float[R,3,2,2] y) {
            y = RoiAlign<output_height=2, output_width=2>(x, boxes, owners) }"""
    )
    onnx.checker.check_model(proto)
    for count in (5, 0, 1):
        corners = np.sort(RANDOM.uniform(-2, 11, (count, 2, 2)), 1).reshape(count, 4).astype("float32")
        feeds = {"x": RANDOM.standard_normal((2, 3, 9, 9), "float32"), "boxes": corners, "owners": np.arange(count) % 2}
        (found,), _ = in_mnn(proto, tmp_path, **feeds)
        np.testing.assert_allclose(found, in_onnxruntime(proto, **feeds)[0], atol=1e-5)


def in_low_memory(file, x):
    import MNN

    from convkit.runtimes.mnn_engine import forward

    manager = MNN.nn.create_runtime_manager(({"backend": 0, "numThread": 1, "memory": 2},))
    return forward(MNN.nn.load_module_from_file(str(file), ["x"], ["y"], runtime_manager=manager), [x])[0]


@pytest.mark.parametrize(
    ("shape", "group", "block", "in_bytes"),
    [
        ((64, 128, 1, 1), 1, 32, True),
        ((64, 64, 3, 3), 1, 36, True),
        ((64, 64, 3, 3), 2, 36, True),
        ((64, 64, 3, 3), 2, 576, True),
        ((64, 64, 3, 3), 1, 32, False),
        ((64, 90, 1, 1), 1, 30, False),
        ((128, 1, 3, 3), 32, 9, False),
    ],
)
def test_weights_in_blocks_and_groups_are_right_in_every_memory_mode(shape, group, block, in_bytes, tmp_path):
    whole = RANDOM.integers(-127, 128, (np.prod(shape) // block, block))
    weight = (whole * RANDOM.uniform(0.1, 1, (len(whole), 1))).astype("float32").reshape(shape)
    x = RANDOM.standard_normal((1, shape[1] * group, 4, 4), "float32")
    text = f"g (float[1,{x.shape[1]},4,4] x) => (float[1,?,?,?] y) {{ y = Conv<group={group}>(x, w, b) }}"
    proto = model(text, w=weight, b=np.arange(shape[0], dtype="float32"))
    ((found,), size), (expected,) = in_mnn(proto, tmp_path, x=x), in_onnxruntime(proto, x=x)
    np.testing.assert_allclose(found, expected, atol=1e-5 * np.abs(expected).max())
    assert (size < 1.4 * weight.size) == in_bytes
    found = worker("MNN").call(in_low_memory, tmp_path / "0.mnn", x)  # this mode rounds activations to 8 bits too
    np.testing.assert_allclose(found, expected, atol=0.02 * np.abs(expected).max())


def test_the_blocks_that_quantize_makes_are_stored_in_bytes():
    weight = RANDOM.standard_normal((8, 64, 3, 3), "float32")
    rounded = rounding.by_blocks(weight.reshape(8, -1), np.zeros(0, int), 9)
    assert len(int8.as_convolution_takes_it(rounded.restored().reshape(weight.shape))["alpha"]) == 8 * 16


def test_rounding_across_a_step_excuses_neither_a_rule_nor_a_pass(monkeypatch):
    layers = "".join(
        f"c{n} = Conv<pads=[1,1,1,1]>(x{n}, w{n})  q{n} = QuantizeLinear(c{n}, s, z) "
        f"x{n + 1} = DequantizeLinear(q{n}, s, z) "
        for n in range(3)
    )
    random = np.random.default_rng(1)
    held = {f"w{n}": random.standard_normal((16, 16, 3, 3), "float32") / 12 for n in range(3)}
    text = f"g (float[1,16,32,32] x0) => (float[1,16,1,1] y) {{ {layers} y = GlobalAveragePool(x3) }}"
    source = ck.load(model(text, s=np.float32(0.03), z=np.int8(0), **held))
    assert ck.verify(ck.map(source)).ok

    rule = ck.rule("onnx.QuantizeLinear")(
        lambda g, x, scale, zero, **_: g.QuantizeLinear(g.Mul(x, 1.0001), scale, zero)
    )
    assert not ck.verify(ck.map(source, rules=[rule]), layers=False).ok

    def faulty(graph, fuse=finish.fuse):
        graph = fuse(graph)
        next(node for node in graph.nodes if node.op == "mnn.Convolution").kwargs["bias"] += 0.003  # a tenth of a step
        return graph

    monkeypatch.setattr(finish, "fuse", faulty)
    assert not ck.verify(ck.map(source)).ok
