"""Kinds of model that torch.export alone does not take."""

from functools import partial

import numpy as np
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.ao import quantization
from torch.nn.utils import rnn
from torch.onnx import is_in_onnx_export

import convkit as ck
from tests.torch_cases import Function, assert_file_matches, assert_file_stops

torch.manual_seed(0)
NET = nn.Sequential(nn.Linear(4, 5), nn.Softplus(), nn.LayerNorm(5), nn.Linear(5, 1), nn.Tanh()).eval()
ROWS = [torch.randn(count, 4) for count in (3, 6, 1)]
IMAGES = [torch.randn(batch, 4, *sizes) for batch, *sizes in ((2, 8, 10), (3, 13, 7), (1, 5, 24))]
TABLE = torch.randn(1, 4, 4, 4)
MEMBERS = torch.randn(3, 2, 4), torch.randn(3, 2)
ATTENTION = nn.MultiheadAttention(4, 2).eval()


def assert_right(model, examples, folder, **options):
    parity = ck.convert(model, folder / "m.onnx", examples[0], other_inputs=examples[1:2], **options)
    for each in examples:
        assert_file_matches(folder / "m.onnx", model, *(each if isinstance(each, tuple) else [each]))
    return parity.conversion


class Packed(nn.Module):
    def __init__(self, kind, total):
        super().__init__()
        self.rnn, self.total = kind(3, 4, 2, batch_first=True, bidirectional=True), total

    def forward(self, x, lengths):
        packed = rnn.pack_padded_sequence(x, lengths.cpu(), batch_first=True, enforce_sorted=False)
        y, last = self.rnn(packed._replace(data=packed.data * 2) if self.total else packed)
        return rnn.pad_packed_sequence(y, True, -1.0, x.size(1) if self.total else None), last


@pytest.mark.parametrize(("kind", "total"), [(nn.LSTM, False), (nn.GRU, True)])
def test_packed_sequences(kind, total, tmp_path):
    examples = [(torch.randn(len(n), size, 3), torch.tensor(n)) for size, n in ((6, [4, 6, 2]), (8, [3, 7]), (5, [1]))]
    assert_right(Packed(kind, total).eval(), examples, tmp_path)


def forces(x):
    with torch.enable_grad():
        x = x.detach().requires_grad_()
        return -torch.autograd.grad(NET(x).sum(), x)[0]


def policy(x):
    normal = torch.distributions.Normal(x[:, :2], x[:, 2:].exp())
    return normal.log_prob(x[:, 1:3]), normal.entropy(), torch.distributions.Categorical(logits=x).entropy()


def complex_system(x):
    z = torch.complex(x, x.flip(1))
    a = z.T @ z.conj() + torch.eye(4) * (1 + 1j)
    found = torch.linalg.solve(a, z.T), torch.linalg.solve(a, z[0]), torch.linalg.solve(a, z, left=False), a.inverse()
    return [torch.view_as_real(each.resolve_conj()) for each in found]


ON_ROWS = {
    "gradient": forces,
    "vmap": lambda x: torch.vmap(lambda row: row.outer(row).sum(0) + NET(row))(x),
    "gradient of each row": lambda x: torch.vmap(torch.func.grad(lambda row: NET(row).sum()))(x),
    "an ensemble": lambda x: torch.vmap(lambda w, b: F.linear(x, w, b))(*MEMBERS).mean(0),
    "transforms under vmap": lambda x: torch.vmap(lambda row: torch.fft.irfft(torch.fft.fft(row, norm="ortho")))(x),
    "gradient of a spectrum": torch.func.grad(lambda x: torch.fft.ifft(torch.fft.rfft(x, dim=0)).abs().square().sum()),
    "a branch beside vmap": lambda x: torch.vmap(torch.sin)(x) if x.sum() > 0 else -x,
    "a loop in inference mode": torch.inference_mode()(lambda x: sum(row.relu() for row in x * 2)),
    "transposed matrix times vector": lambda x: (x.T @ x[:, 0], F.linear(x.T, x[:, 1]), x[None].mT @ x[:, 2]),
    "a one with more axes": lambda x: torch.ones(1, 1, 1) / x.exp() * 2,
    "complex system": complex_system,
    "a list that may stay empty": lambda x: torch.stack([x[:, i] * i for i in range(2) if x[0, i].abs() < 9]).sum(0),
    "distributions": policy,
    "equal": lambda x: x if torch.equal(x.sign(), x.abs().sign()) or torch.allclose(x, x * 0) else -x,
    "partial": partial(torch.softmax, dim=1),
}


@pytest.mark.parametrize("name", ON_ROWS)
def test_a_function_in_place_of_a_module(name, tmp_path):
    assert_right(ON_ROWS[name], ROWS, tmp_path)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_a_recurrent_layer_beside_a_transform_and_under_a_gradient(kind, tmp_path):
    layer = kind(4, 4).eval()

    def slopes(x):
        return torch.func.grad(lambda x: (layer(x)[0] + x).sum())(x)

    assert_right(lambda x: layer(torch.vmap(torch.sin)(x))[0], ROWS, tmp_path)
    ck.convert(slopes, tmp_path / "m.onnx", ROWS[0])
    assert_file_matches(tmp_path / "m.onnx", slopes, -ROWS[0])


def test_a_model_that_needs_gradients_on_and_returns_what_it_derives(tmp_path):
    def field(x):
        energy = NET(x).sum()
        return energy, torch.autograd.grad(energy, x)[0]

    ck.convert(field, tmp_path / "m.onnx", ROWS[0].clone().requires_grad_(), dynamic_shapes=[{0: "rows"}])
    ours = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"x": ROWS[1].numpy()})
    torch.testing.assert_close(list(map(torch.tensor, ours)), list(field(ROWS[1].clone().requires_grad_())))
    assert all(weight.grad is None for weight in NET.parameters())


def test_backward_is_refused_with_what_to_write():
    layer = nn.Linear(4, 1).eval()
    layer.register_forward_hook(lambda _, args, y: y.sum().backward())
    with pytest.raises(ck.CaptureError, match=r"rewrite: .*torch\.autograd\.grad"):
        ck.load(layer, ROWS[0])


@pytest.mark.parametrize("example", [ROWS[0].abs(), -ROWS[0].abs()])
def test_a_number_on_one_path_and_a_tensor_on_the_other(example, tmp_path):
    ck.convert(lambda x: x.mean() if x.sum() > 0 else 2, tmp_path / "m.onnx", example)
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    assert [session.run(None, {"x": np.full((3, 4), x, "float32")})[0] for x in (0.5, -1)] == [0.5, 2]


def test_a_method_keeps_the_names_of_its_arguments_and_gets_eval_mode(tmp_path):
    class Coder(nn.Module):
        def __init__(self):
            super().__init__()
            self.encoder = nn.Sequential(nn.Linear(4, 2), nn.Dropout())

        def encode(self, rows):
            return self.encoder(rows)

    model = Coder()
    with pytest.warns(ck.ConvkitWarning, match="training mode"):
        source = ck.convert(model.encode, tmp_path / "m.onnx", ROWS[0]).conversion.source
    assert (source.name, source.graph.inputs[0].name, model.training) == ("Coder.encode", "rows", True)
    assert source.graph.nodes[0].origin.module == "encoder.0"
    assert_file_matches(tmp_path / "m.onnx", model.eval().encode, ROWS[0])


def test_a_distribution_checks_its_arguments(tmp_path):
    normal = partial(torch.distributions.Normal, validate_args=True)  # torch's compiler turns the default off
    ck.convert(lambda x: normal(x, x).entropy(), tmp_path / "m.onnx", ROWS[0].abs())
    assert_file_stops(tmp_path / "m.onnx", "test_as_written.py", -ROWS[0].abs())


def by_a_factor(mode, x):
    return x + F.interpolate(TABLE, scale_factor=[(size + 0.1) / 4 for size in x.shape[2:]], mode=mode)


ON_IMAGES = {
    "pixel shuffle": lambda x: F.pixel_shuffle(F.avg_pool2d(x, 2), 2),
    "adaptive pooling": lambda x: F.adaptive_avg_pool2d(x, (x.size(2) // 2, x.size(3) // 3)),
    "adaptive pooling of rows": lambda x: F.adaptive_avg_pool1d(x[:, 0], x.size(2)),
    "adaptive max pooling": lambda x: F.adaptive_max_pool2d(x, (x.size(2) // 2, 2)),
    **{mode: partial(by_a_factor, mode) for mode in ("nearest", "bilinear", "bicubic")},
}


@pytest.mark.parametrize("name", ON_IMAGES)
def test_computed_sizes(name, tmp_path):
    assert_right(Function(ON_IMAGES[name]), IMAGES, tmp_path)


def trained(version):
    model = nn.Sequential(quantization.QuantStub(), nn.Conv2d(4, 8, 3), nn.ReLU(), quantization.DeQuantStub())
    model.qconfig = quantization.get_default_qat_qconfig("x86", version)
    quantization.prepare_qat(model.train(), inplace=True)(IMAGES[0])
    return model.eval()


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
@pytest.mark.parametrize("version", [0, 1])
def test_quantization_aware_training_gives_q_dq(version, tmp_path):
    model = trained(version)
    with pytest.raises(ck.ConvkitError, match="disable_observer"):
        ck.load(model, IMAGES[0])
    model.apply(quantization.disable_observer)
    conversion = assert_right(model, IMAGES, tmp_path)
    assert [node.op for node in conversion.graph.nodes].count("onnx.DequantizeLinear") == 3

    fused = ck.optimize(conversion)
    assert ck.verify(fused).ok
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "folded.onnx")
    (ours,) = onnxruntime.InferenceSession(fused.save(tmp_path / "f.onnx"), options).run(
        None, {"input": IMAGES[2].numpy()}
    )
    assert b"QLinearConv" in (tmp_path / "folded.onnx").read_bytes()
    steps = (torch.tensor(ours) - model(IMAGES[2])).abs() / model[1].activation_post_process.scale
    assert steps.max() < 1.01 and (steps > 0.01).float().mean() < 0.01


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
def test_a_range_that_was_observed_with_the_rounding_off(tmp_path):
    model = trained(1).apply(quantization.disable_fake_quant)
    model(IMAGES[1] * 3)
    assert_right(model.apply(quantization.disable_observer).apply(quantization.enable_fake_quant), IMAGES, tmp_path)


def on_grid(x, scale=0.1):
    return torch.fake_quantize_per_tensor_affine(x, scale, 128, 0, 255)


BETWEEN_QUANTIZERS = {
    "a learnt grid": lambda x: torch._fake_quantize_learnable_per_tensor_affine(
        x, *torch.tensor([[0.2], [6.7]]), 0, 15
    ),
    "a learnt grid for each channel": lambda x: torch._fake_quantize_learnable_per_channel_affine(
        x, torch.linspace(0.1, 0.4, 4), torch.linspace(3.2, 9.7, 4), 1, 0, 15
    ),
    "a bias": lambda x: on_grid(F.linear(on_grid(x), on_grid(NET[0].weight), NET[0].bias), 0.05),
    "weights alone": lambda x: F.linear(x[None], on_grid(NET[0].weight)),
    "float weights": lambda x: on_grid(F.conv1d(on_grid(x)[None].mT, NET[0].weight[..., None]), 0.05),
    "ties": lambda x: on_grid((on_grid(x) + on_grid(x.flip(1))) / 2),
}


@pytest.mark.parametrize("name", BETWEEN_QUANTIZERS)
def test_what_lies_between_quantizers_is_not_rounded_otherwise(name, tmp_path):
    assert_right(BETWEEN_QUANTIZERS[name], [*ROWS, torch.randn(300, ROWS[0].shape[1])], tmp_path)


@pytest.mark.parametrize(
    "usual", [lambda x: torch.from_numpy(np.tanh(x.numpy())), lambda x: torch.poisson(0 * x) + x.tanh()]
)
def test_the_path_for_export_is_taken_where_the_usual_one_fails(usual, tmp_path):
    conversion = assert_right(lambda x: x.tanh() if is_in_onnx_export() else usual(x), ROWS, tmp_path)
    assert any("is_in_onnx_export" in note for note in conversion.source.notes) and not is_in_onnx_export()


def test_a_path_for_export_that_differs_from_the_model_is_not_taken_without_need(tmp_path):
    assert_right(lambda x: x[:, :2] if torch.onnx.is_in_onnx_export() else x.sin(), ROWS, tmp_path)


def test_a_model_of_torchs_own_layers_has_no_line():
    assert {node.origin.file for node in ck.load(NET, ROWS[0]).graph.nodes} == {""}


class Pruned(nn.Module):
    def __init__(self, written):
        super().__init__()
        self.kept, self.written = nn.Parameter(torch.tensor([1.0, 0, 1, 1])), written

    def forward(self, x):
        kept = self.kept.data * 2
        if self.written:
            kept[1:2].copy_(x[0, :1])
        return x[:, np.flatnonzero(kept.cpu().numpy())]


def test_numpy_may_work_on_what_the_weights_alone_decide(tmp_path):
    assert_right(Pruned(written=False).eval(), ROWS, tmp_path)
    with pytest.raises(ck.CaptureError, match="NumPy"):
        ck.load(Pruned(written=True).eval(), ROWS[0])


def selected(layer):
    return lambda x: layer(x[x[:, 0, 0, 0] > 0])


def per_sample_filters(convolve):
    def filtered(x):
        filters = (TABLE[0, :, None, :2, :2] * x[:, :, None, :2, :2]).flatten(0, 1)
        return convolve(x.flatten(0, 1)[None], filters, x[:, :, 0, 0].flatten(), stride=2, groups=len(x) * 4)

    return filtered


BY_THE_INPUT = {
    "batch norm": selected(nn.BatchNorm2d(4).eval()),
    "other norms": selected(lambda x: F.group_norm(x, 2).roll(1, 0).logsumexp(1)),
    "distances": selected(lambda x: torch.cdist(x[:, :, 0, 0], x[:, :, 1, 1])),
    "attention": selected(lambda x: ATTENTION(*[x[:, :, 0, 0]] * 3)[0]),
    "groups": per_sample_filters(F.conv2d),
    "transposed groups": per_sample_filters(F.conv_transpose2d),
}


@pytest.mark.parametrize("name", BY_THE_INPUT)
def test_rows_and_groups_whose_number_the_input_decides(name, tmp_path):
    assert_right(BY_THE_INPUT[name], [*IMAGES, IMAGES[1].abs(), -IMAGES[0].abs()], tmp_path)


class Ranked(nn.Module):
    def __init__(self):
        super().__init__()
        self.usual, self.other = nn.Parameter(torch.randn(4)), nn.Parameter(torch.randn(4))

    def forward(self, x):
        weight = self.usual if x.sum() > 0 and len(x) > 1 else self.other
        return x * torch.from_numpy(np.sort(weight.detach().numpy()))


def test_each_path_hands_its_own_weights_to_numpy(tmp_path):
    assert_right(Ranked().eval(), [*(x.abs() for x in ROWS), -ROWS[0].abs()], tmp_path)
