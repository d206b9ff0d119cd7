"""Quantized files against torch, on inputs that the quantizer did not see."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx.reference import ReferenceEvaluator
from torch import nn
from torch.nn import functional as F

import convkit as ck
from tests.hub.tiny import greedy, run, tiny
from tests.torch_cases import load

BATCH = {"input": {0: "batch"}}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def error(path, model, x):
    (got,) = run(path, {onnx.load(path).graph.input[0].name: x}).values()
    with torch.no_grad():
        wanted = model(x).numpy()
    return np.linalg.norm(got - wanted) / np.linalg.norm(wanted)


def arrays(path, dtype):
    found = map(onnx.numpy_helper.to_array, onnx.load(path).graph.initializer)
    return [array for array in found if array.dtype == dtype and array.ndim > 1]


def kernels(path):
    """The ops that onnxruntime really runs."""
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(path.with_name("run.onnx")), 3
    onnxruntime.InferenceSession(path, options)
    return [node.op_type for node in onnx.load(options.optimized_model_filepath).graph.node]


def mlp(width=96):
    return nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.Linear(width, 40)).eval()


@pytest.mark.parametrize(("mode", "most"), [("int8", 0.02), ("int4", 0.15)])
def test_channels_that_stand_out_cost_no_accuracy(mode, most, tmp_path):
    model = mlp()
    model[0].weight.data[[5, 70]] *= 1000
    model[2].weight.data[:, [5, 70]] /= 1000
    small = ck.quantize(ck.map(ck.load(model, torch.randn(8, 96), dynamic_shapes=BATCH)), mode)
    assert set(small.schemes.values()) == {mode} and ck.verify(small).ok
    assert error(small.save(tmp_path / "m.onnx"), model, torch.randn(50, 96)) < most


def test_a_row_does_not_depend_on_its_batch_and_the_ops_are_standard(tmp_path):
    small = ck.quantize(ck.map(ck.load(mlp(), torch.randn(8, 96), dynamic_shapes=BATCH)))
    path, x = small.save(tmp_path / "m.onnx"), torch.randn(3, 96) * torch.tensor([[1], [1e4], [0]])
    together = run(path, {"input": x})["output"]
    for row in range(3):
        np.testing.assert_allclose(run(path, {"input": x[row : row + 1]})["output"][0], together[row], rtol=1e-4)
    (elsewhere,) = ReferenceEvaluator(str(path)).run(None, {"input": x.numpy()})
    np.testing.assert_allclose(elsewhere[0], together[0], atol=0.01)
    assert run(path, {"input": x[:0]})["output"].shape == (0, 40)


@pytest.mark.parametrize(
    ("reduce_range", "peak", "saturates"), [(None, 127, False), (True, 64, False), (False, 127, True)]
)
def test_only_the_full_range_can_saturate_the_sums_of_avx2(reduce_range, peak, saturates, tmp_path):
    layer = nn.Linear(64, 300).eval()
    layer.weight.data[0, :2] = torch.tensor([0.5, 0])
    x = -torch.rand(4, 64)  # saturates nowhere, or else an AVX2 machine would choose another scheme
    small = ck.quantize(ck.map(ck.load(layer, x)), reduce_range=reduce_range)
    (levels,) = (each.astype(int) for each in arrays(small.save(tmp_path / "m.onnx"), np.int8))
    assert levels.shape == (64, 300) and np.abs(levels).max() == peak
    assert (255 * np.abs(levels[::2] + levels[1::2]).max() > 32767) == saturates


class Mixed(nn.Module):
    """Weights of many ranks, in many places."""

    def __init__(self):
        super().__init__()
        self.lstm, self.up = nn.LSTM(20, 20, batch_first=True), nn.ConvTranspose1d(6, 6, 1)
        shapes = [(6, 6), (20,), (3, 1, 20, 20), (20, 33), (33,), (33, 20)]
        self.w = nn.ParameterList(torch.randn(shape) / 4 for shape in shapes)

    def forward(self, x):
        left, vector, heads, wide, bias, narrow = self.w
        x = self.up(left @ self.lstm(x)[0])
        x = (x @ heads).mean(0) + (x @ vector)[..., None]
        x = torch.addmm(bias, x.flatten(0, 1), wide, beta=0.5, alpha=2)
        return x[0] @ narrow + torch.einsum("ij,jk->ik", x, narrow)


@pytest.mark.parametrize("opset", [11, 13, 17, 21, 23])
def test_every_result_runs_at_every_opset(opset, tmp_path):
    model = Mixed().eval()
    plain = ck.map(ck.load(model, torch.randn(2, 6, 20)), opset=opset)
    for mode, most in (("int8", 0.04), ("int4", 0.25), ("fp16", 0.005)):
        small = ck.quantize(plain, mode)
        assert len(small.quantized) >= 7
        assert error(small.save(tmp_path / "m.onnx"), model, torch.randn(2, 6, 20)) < most


def test_weights_inside_a_branch_are_quantized(tmp_path):
    a, b = torch.randn(2, 64, 64)

    def model(x):
        return torch.cond(x.sum() > 0, lambda x: x @ a, lambda x: x @ b, (x,))

    small = ck.quantize(ck.map(load(model, torch.rand(3, 64))))
    path = small.save(tmp_path / "m.onnx")
    assert path.stat().st_size < 0.45 * 2 * a.nbytes and ck.verify(small).ok
    assert max(error(path, lambda x, w=w: x @ w, sign * torch.rand(3, 64)) for sign, w in ((1, a), (-1, b))) < 0.02


@pytest.mark.parametrize("mode", ["int8", "int4"])
def test_a_language_model_keeps_its_table_once_and_generates(mode, tmp_path):
    model = tiny("gpt2", "AutoModelForCausalLM", vocab_size=600, n_embd=64)
    plain = ck.map(ck.load(model, task="text-generation-with-past"))
    small = ck.quantize(plain, mode)
    parity, path = ck.verify(small), small.save(tmp_path / "m.onnx")
    assert parity.ok and parity.generations and "same token" in parity.verdict
    assert sum(array.size == 600 * 64 for array in arrays(path, np.int8)) == 1
    assert max(array.size for array in arrays(path, np.float32)) < 600 * 8
    assert ("MatMulNBits" in kernels(path)) == (mode == "int4")
    ids = greedy(path, np.array([[5, 6, 7]]), 6)
    logits = model(torch.tensor(ids)).logits[0, 2:-1].detach()
    assert (logits.max(-1).values - logits[range(6), ids[0, 3:]]).max() < logits.std()


@pytest.fixture(scope="module")
def t5():
    model = tiny("t5", "AutoModelForSeq2SeqLM", vocab_size=900, d_model=64)
    return ck.map(ck.load(model, task="text2text-generation-with-past"))


def test_an_encoder_decoder_is_judged_on_whole_answers(t5):
    prompts = [{"input_ids": ids, "attention_mask": torch.ones_like(ids)} for ids in torch.randint(3, 900, (4, 1, 6))]
    small = ck.quantize(t5, "int4", calibration=prompts, min_agreement=0.5)
    parity = ck.verify(small, prompts[0])
    assert small.search.held_out.count > 10 and parity.task_agreement.count > 5
    assert all(parity.damage[name] > 0 for name in small.quantized if name.startswith("encoder.linear"))


@pytest.mark.parametrize("mode", ["int8", "int4", "fp16"])
def test_parts_share_their_quantized_weights(t5, mode, tmp_path):
    plain = t5
    small = ck.quantize(plain, mode)
    assert small.parts == plain.parts and ck.verify(small, layers=False).ok
    data = [
        next(each.save(tmp_path / name).glob("*_data")).stat().st_size for each, name in ((plain, "a"), (small, "b"))
    ]
    assert data[1] < (0.55 if mode == "fp16" else 0.4) * data[0]


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2))
        self.inner = nn.Sequential(nn.Conv2d(16, 16, 3, padding=1, groups=16), nn.ReLU6(), nn.Conv2d(16, 16, 1))
        self.last = nn.Conv2d(16, 8, 1, bias=False)
        self.stem[1].running_mean.normal_(0, 0.3), self.stem[1].running_var.uniform_(0.5, 2)

    def forward(self, x):
        x = self.stem(x)
        return self.last(F.relu(x + self.inner(x))).mean((2, 3))


@pytest.fixture(scope="module")
def network():
    torch.manual_seed(0)
    model = Residual().eval()
    return model, ck.load(model, torch.randn(2, 3, 16, 16)), list(torch.randn(6, 2, 3, 16, 16))


@pytest.mark.parametrize("opset", [12, 18])
def test_calibration_keeps_a_whole_network_in_integers(network, opset, tmp_path):
    model, source, examples = network
    small = ck.quantize(ck.map(source, opset=opset), calibration=iter(examples))
    path, parity = small.save(tmp_path / "m.onnx"), ck.verify(small)
    ran = kernels(path)
    assert (ran.count("QLinearConv"), ran.count("QLinearAdd"), ran.count("QuantizeLinear")) == (4, 1, 1)
    assert parity.ok and parity.damage.keys() == set(small.quantized)
    assert all(small.mapping(node.name) for node in source.graph.nodes)
    assert error(path, model, torch.randn(2, 3, 16, 16)) < 0.03
    assert small.remap(opset=17).schemes == small.schemes


@pytest.mark.parametrize("exclude", ["inner.2", "stem.0"])
def test_an_excluded_convolution_runs_in_float(network, exclude, tmp_path):
    small = ck.quantize(ck.map(network[1]), exclude=exclude, calibration=network[2])
    assert kernels(small.save(tmp_path / "m.onnx")).count("QLinearConv") == 3 and ck.verify(small).ok


def test_ranges_from_the_wrong_data_are_not_ok(network):
    small = ck.quantize(ck.map(network[1]), calibration=[x / 100 for x in network[2]])
    parity = ck.verify(small)
    assert not parity.ok and parity.agreement < 0.9 and "stem.0" in parity.findings[0].message


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"calibration": []}, "is empty"),
        ({"calibration": "a sentence"}, "list of examples"),
        ({"calibration": torch.zeros(2, 3, 16, 16)}, "list of examples"),
        ({"calibration": [torch.zeros(2, 3, 16, 16), torch.zeros(3)]}, "example 2.*wrong rank"),
        ({"calibration": [torch.full((2, 3, 16, 16), torch.nan)]}, "example 1.*NaN"),
        ({"calibration": [torch.ones(2, 3, 16, 16)] * 3, "min_agreement": 0.9}, "two or more that differ"),
        ({"min_agreement": 99}, "at most 1"),
        ({"prefer": "speed"}, "needs min_agreement"),
    ],
)
def test_bad_options_are_refused(network, options, message):
    with pytest.raises(ck.ConvkitError, match=message):
        ck.quantize(ck.map(network[1]), **options)


class Unequal(nn.Module):
    """The errors of `loud` are large and hardly reach the output. Those of `quiet` are small, and do."""

    def __init__(self):
        super().__init__()
        self.loud, self.quiet = nn.Linear(64, 64), nn.Linear(64, 64)
        self.loud.weight.data *= 100

    def forward(self, input):
        return self.loud(input) * 1e-4 + self.quiet(input)


@pytest.fixture(scope="module")
def unequal():
    torch.manual_seed(0)
    model = Unequal().eval()
    return model, ck.map(ck.load(model, torch.randn(4, 64), dynamic_shapes=BATCH)), list(torch.randn(8, 4, 64))


def test_damage_is_what_reaches_the_output(unequal):
    parity = ck.verify(ck.quantize(unequal[1], "int4"))
    quiet, loud = parity.ranking
    assert quiet.origin.module == "quiet" and loud.isolated > quiet.isolated
    assert parity.damage[quiet.name] == pytest.approx(1 - parity.agreement, rel=0.3)


@pytest.mark.parametrize("prefer", ["size", "speed"])
def test_the_search_pays_only_where_it_must(unequal, prefer, tmp_path):
    model, plain, examples = unequal
    small = ck.quantize(plain, "int4", calibration=examples, min_agreement=0.985, prefer=prefer)
    assert small.schemes == {"linear": "int4", "linear_1": "int8"} or prefer == "speed"
    assert small.search.held_out.value >= 0.985 and small.search.held_out.count == 16
    assert error(small.save(tmp_path / "m.onnx"), model, torch.randn(50, 64)) < 0.015


def test_the_search_says_when_no_mix_will_do(unequal):
    with pytest.raises(ck.ConvkitError, match="No mix reaches min_agreement=1"):
        ck.quantize(unequal[1], calibration=unequal[2], min_agreement=1)


def test_errors_that_the_model_amplifies_are_not_ok():
    a, x = torch.randn(64, 64), torch.randn(8, 64)
    b = a + 0.01 * torch.randn(64, 64)
    parity = ck.verify(ck.quantize(ck.map(load(lambda x: x @ a - x @ b, x))))
    assert not parity.ok and not parity.culprits and "off by more" in parity.verdict and len(parity.ranking) == 2


@pytest.mark.parametrize("op", ["aten.linear", "aten.gelu"])
def test_a_wrong_rule_is_not_taken_for_rounding(op):
    rules = {"aten.linear": lambda g, x, w, b: g.Neg(g.Gemm(x, w, b, transB=1)), "aten.gelu": lambda g, x: g.Relu(x)}
    plain = ck.map(ck.load(mlp(), torch.randn(4, 96)), rules=ck.rule(op)(rules[op]))
    parity = ck.verify(ck.quantize(plain, "int4"))
    assert not parity.ok and parity.culprits[0].op.startswith(op)


@pytest.mark.parametrize("mode", ["int8", "int4"])
def test_a_rule_that_errs_less_than_rounding_may_is_still_found(mode):
    rule = ck.rule("aten.linear")(lambda g, x, w, b: g.Gemm(x, w, b, transB=1, alpha=1.03))
    parity = ck.verify(ck.quantize(ck.map(ck.load(mlp(), torch.randn(16, 96)), rules=rule), mode))
    assert not parity.ok and len(parity.culprits) == 2 and parity.findings[0].kind == "wrong mapping"
    theirs, ours = parity.culprits[0].tensors(isolated=True)
    assert np.linalg.norm(ours) / np.linalg.norm(theirs) == pytest.approx(1.03, abs=0.002)


@pytest.mark.parametrize("fill", [-1e4, -1e9, 1e9, -torch.inf])
def test_a_masks_fill_does_not_hide_the_error_of_an_output(fill):
    a, x, mask = torch.randn(64, 64), torch.randn(8, 64), torch.arange(64) > 20
    b = a + 0.01 * torch.randn(64, 64)
    broken, sound = (
        ck.verify(ck.quantize(ck.map(load(lambda x, b=b: (x @ a - x @ b).masked_fill(mask, fill), x))), layers=False)
        for b in (b, -b)
    )
    assert not broken.ok and broken.agreement < 0.5 and sound.ok and 0.97 < sound.agreement < 0.999


def test_blank_calibration_is_never_its_own_proof(network, tmp_path):
    plain, blank = ck.map(network[1]), [torch.ones(2, 3, 16, 16) * torch.tensor([0.1, 0.2, 0.3]).view(3, 1, 1)]
    assert not ck.verify(ck.quantize(plain, calibration=blank), layers=False).ok
    path = plain.save(tmp_path / "float.onnx")
    for model in (path, ck.load(path)):
        with pytest.raises(ck.ConvkitError, match="one value throughout"):
            ck.quantize(model, calibration=blank)


@pytest.mark.parametrize("is_spelled_out", [True, False])
def test_exclude_reaches_a_module_inside_a_branch(is_spelled_out, tmp_path):
    class Branching(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.inner = nn.Linear(64, 64), nn.Linear(64, 32)

        def forward(self, x):
            x = self.first(x)
            if is_spelled_out:
                return torch.cond(x.sum() > 0, lambda x: self.inner(x), lambda x: -self.inner(x), (x,))
            return self.inner(x) if x.sum() > 0 else -self.inner(x)

    plain = ck.map(ck.load(Branching().eval(), torch.randn(4, 64)))
    assert len(ck.quantize(plain).quantized) == 2
    path = ck.quantize(plain, exclude="inner").save(tmp_path / "m.onnx")
    assert [array.shape for array in arrays(path, np.int8)] == [(64, 64)]


@pytest.mark.parametrize("place", range(2))
def test_fp16_sees_an_overflow_in_either_half_of_a_search(place):
    plain, examples = ck.map(load(lambda x: torch.log1p(x * x), torch.randn(4, 8))), list(torch.randn(2, 4, 8))
    examples[place] = examples[place] * 1000
    half = ck.quantize(plain, "fp16", calibration=examples, min_agreement=0.99)
    assert ck.verify(half, examples[place], layers=False).ok


def test_fp16_keeps_a_layer_that_overflows_only_inside(tmp_path):
    def model(x):
        return F.scaled_dot_product_attention(x, x, x, scale=1e-6).tanh()

    x = torch.randn(1, 2, 4, 16) * 300
    half = ck.quantize(ck.map(load(model, x)), "fp16")
    (got,) = ReferenceEvaluator(str(half.save(tmp_path / "m.onnx"))).run(None, {"x_0": x.numpy()})
    np.testing.assert_allclose(got, model(x), atol=0.01)
    assert half.quantized == ("tanh",)


@pytest.mark.parametrize("layers", [True, False])
def test_fp16_fails_on_inputs_that_overflow_and_takes_them_as_calibration(layers):
    plain, large = ck.map(load(lambda x: torch.log1p(x * x), torch.randn(4, 8))), torch.randn(4, 8) * 1000
    parity = ck.verify(ck.quantize(plain, "fp16"), large, layers=layers)
    assert not parity.ok and parity.agreement == 0 and "65,504" in repr(parity)
    assert ck.verify(ck.quantize(plain, "fp16", calibration=[large]), large, layers=layers).ok


def test_fp16_loads_with_a_product_after_the_batch_axis_moves(tmp_path):
    layer, x = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval(), torch.randn(3, 5, 16)
    for model in (layer, lambda x: layer.linear1(x.transpose(0, 1)), lambda x: layer.linear1(x.mT.permute(2, 0, 1))):
        half = ck.quantize(ck.map(load(lambda x, model=model: model(x), x)), "fp16")
        assert error(half.save(tmp_path / "m.onnx"), model, x) < 0.005


@pytest.mark.parametrize("opset", [9, 17])
def test_another_tools_file_is_quantized_and_its_tied_weight_stored_once(opset, tmp_path):
    table = np.random.default_rng(0).standard_normal((500, 64), np.float32)
    model = onnx.parser.parse_model(
        f'<ir_version: 7, opset_import: ["": {opset}]> lm (int64[b, s] ids) => (float[b, s, 500] logits)'
        "{ x = Gather(table, ids)  h = Tanh(x)  logits = MatMul(h, head) }"
    )
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, (table, table.T.copy()), ("table", "head")))
    onnx.save(model, path := tmp_path / "theirs.onnx")
    small = ck.quantize(model=path, mode="int8")
    ours, ids = small.save(tmp_path / "ours.onnx"), np.arange(400, 500).reshape(4, 25)
    assert ours.stat().st_size < 0.16 * path.stat().st_size and ck.verify(small).ok
    np.testing.assert_allclose(run(ours, {"ids": ids})["logits"], np.tanh(table[ids]) @ table.T, atol=0.5)
    assert not ck.quantize(str(ours)).quantized
    with pytest.raises(ck.ConvkitError):
        small.save(path)


def test_a_file_is_calibrated_too(network, tmp_path):
    model, source, examples = network
    small = ck.quantize(ck.map(source).save(tmp_path / "float.onnx"), calibration=examples)
    path = small.save(tmp_path / "m.onnx")
    assert kernels(path).count("QLinearConv") == 4 and ck.verify(small).ok
    assert error(path, model, torch.randn(2, 3, 16, 16)) < 0.03


def test_a_profile_is_kept_or_the_mode_is_refused():
    plain = ck.map(ck.load(mlp(), torch.randn(4, 96)), profile="openvino")
    assert ck.quantize(plain, "int8").quantized
    with pytest.raises(ck.ConvkitError, match="MatMulNBits, which OpenVINO lacks"):
        ck.quantize(plain, "int4")


@pytest.mark.parametrize("opset", [9, 13])
def test_a_paddle_model_is_quantized(opset):
    import paddle

    paddle.seed(0)
    layers = [paddle.nn.Conv2D(3, 16, 3), paddle.nn.BatchNorm2D(16), paddle.nn.ReLU(), paddle.nn.Flatten()]
    model, x = paddle.nn.Sequential(*layers, paddle.nn.Linear(256, 10)), torch.randn(9, 2, 3, 6, 6).numpy()
    model.eval()
    small = ck.quantize(ck.map(ck.load(model, paddle.to_tensor(x[0])), opset=opset), calibration=list(x[1:-1]))
    assert len(small.quantized) == 2 and ("static int8" in small.schemes.values()) == (opset > 9)
    assert ck.verify(small).ok and ck.verify(small, x[-1]).agreement > 0.95


def test_a_positive_example_does_not_coarsen_negative_inputs(tmp_path):
    model = mlp()
    small = ck.quantize(ck.map(ck.load(model, torch.rand(8, 96))))
    assert error(small.save(tmp_path / "m.onnx"), model, -torch.rand(8, 96)) < 0.02


def test_many_changed_labels_are_not_ok_even_if_each_was_a_near_tie():
    weight = torch.randn(64, 1) + 1e-3 * torch.randn(64, 10)
    parity = ck.verify(ck.quantize(ck.map(load(lambda x: {"logits": x @ weight}, torch.randn(200, 64)))), layers=False)
    assert parity.agreement < 0.7 and not parity.ok
