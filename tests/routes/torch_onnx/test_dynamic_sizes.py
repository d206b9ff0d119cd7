"""No size of the example may be baked in: each model is saved, and run on sizes that it has not seen."""

import numpy as np
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._higher_order_ops.scan import scan

import convkit as ck
from tests.torch_cases import Function, assert_converts, assert_file_matches, load


def converted(module, folder, opset):
    source = ck.load(module.eval(), torch.randn(3, 6, 4), dynamic_shapes={0: "batch", 1: "time"})
    conversion = ck.map(source, opset=opset)
    path = conversion.save(folder / "model.onnx")
    for shape in ((2, 10, 4), (1, 14, 4), (5, 4, 4)):
        assert_file_matches(path, module, torch.randn(shape))
    return {node.op.removeprefix("onnx.") for node in conversion.target.graph.nodes}


@pytest.mark.parametrize(
    ("layer", "op"),
    [
        (nn.LSTM(4, 5, 2, batch_first=True, bidirectional=True), "LSTM"),
        (nn.LSTM(4, 5, 2, proj_size=3, bidirectional=True), "Loop"),
        (nn.GRU(4, 5, 2, bias=False), "GRU"),
        (nn.RNN(4, 5, nonlinearity="relu", batch_first=True), "RNN"),
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_a_recurrent_layer_keeps_its_time_axis(layer, op, tmp_path):
    assert op in converted(layer, tmp_path, 11)


def test_a_recurrent_layer_survives_the_rewrite_of_writes(tmp_path):
    class Tagger(nn.Module):
        def __init__(self):
            super().__init__()
            self.gru = nn.GRU(4, 5, batch_first=True)

        def forward(self, x):
            y = self.gru(x)[0] * 2
            y[:, 0] = 1
            return y

    assert "GRU" in converted(Tagger(), tmp_path, 16)


def test_multihead_attention_keeps_its_length(tmp_path):
    class Attention(nn.Module):
        def __init__(self):
            super().__init__()
            self.attention = nn.MultiheadAttention(4, 2, batch_first=True)

        def forward(self, x):
            return self.attention(x, x, x, key_padding_mask=x[..., 0] > 2)

    converted(Attention(), tmp_path, 11)


def computed_pools(x):
    k, odd = x.size(1) // 4 + 1, x.size(1) // 2 % 2
    return (
        F.avg_pool2d(x, 2, padding=[odd, 0]),
        F.avg_pool2d(x, (k, 3), (2, k), 1, True, False),
        F.avg_pool1d(x.mT, k, None, odd, True),
        F.avg_pool3d(x[None], (1, k, 2), divisor_override=3),
        F.max_pool2d(x, (k, 2), k, (odd, 1), (1, odd + 1), True, True),
        F.max_pool1d(x.mT, x.size(1)),
        F.lp_pool2d(x, 2, x.shape[1:]),
    )


def computed_convolutions(x):
    k, odd, filters = x.size(1) // 4 + 1, x.size(1) // 2 % 2, torch.arange(24.0).view(4, 2, 3).sin()
    return (
        F.conv1d(x.mT, filters, filters[:, 0, 0], k, k, odd + 1, 2),
        F.conv2d(x[:, None], torch.ones(1, 1, k, 2), padding=(k // 2, 0)),
        F.conv_transpose1d(x.mT, filters, filters[:, 0, 0], k, odd, k - 1, 2, k),
        F.conv_transpose1d(x[0].T, filters, None, 2, 1, odd),
    )


WINDOWS = [getattr(torch, f"{name}_window") for name in ("bartlett", "blackman", "hamming", "hann", "kaiser")]
FUNCTIONS = {
    "computed pools": computed_pools,
    "computed convolutions": computed_convolutions,
    "tapers": lambda x: [each(len(x), periodic=each is torch.hann_window) for each in WINDOWS],
    "fixed tapers": lambda x: [x * each(4) for each in WINDOWS] + [x * torch.hamming_window(4, False, 0.6, 0.3)],
    "adaptive pools": lambda x: (F.adaptive_avg_pool2d(x, (3, 3)), F.adaptive_max_pool2d(x, (4, 3), True)),
    "ceil mode": lambda x: (F.avg_pool2d(x, 3, 2, 1, True), F.max_pool2d(x, 3, 3, 1, 1, True, True)),
    "resizing": lambda x: [
        F.interpolate(x[None], scale_factor=1.7, mode=mode, antialias=mode == "bicubic")
        for mode in ("nearest", "bilinear", "bicubic")
    ],
    "to another's size": lambda x: F.interpolate(x[None, :, :3], x.shape[1:], mode="bilinear", align_corners=True),
    "scans": lambda x: (x.cumprod(1), x.cummax(1), x.logcumsumexp(1)),
    "order": lambda x: (x.median(1), x.sort(1), x.kthvalue(2, 1), x.quantile(0.3, 1)),
    "searching": lambda x: torch.searchsorted(x[0, :, 0].sort()[0], x),
    "statistics": lambda x: (x.var((0, 1)), x.mean(1), F.group_norm(x.transpose(1, 2), 2), x[x > 9].mean()),
    "windows": lambda x: (x.unfold(1, 3, 2), F.unfold(x[:, None], 2), x.diagonal(1, 1, 2), x.roll(3, 1)),
    "borders": lambda x: (F.pad(x[None], (1, 1, 2, 1), "circular"), F.pad(x, (0, 0, 0, -x.shape[1] % 4))),
    "counting down": lambda x: (x[:, torch.arange(x.shape[1] - 1, -1, -1)], x[:, torch.arange(-2, x.shape[1])]),
    "inverse": lambda x: torch.linalg.inv(x @ x.mT + torch.eye(x.shape[1]) * 9),
    "scan": lambda x: scan(lambda total, row: (total + row, total * row), torch.zeros_like(x[0]), x),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_sizes_are_read_at_run_time(name, tmp_path):
    converted(Function(FUNCTIONS[name]), tmp_path, 11)


def test_patches_of_a_computed_size(tmp_path):
    def model(x):
        window = (x.size(1) // 4 + 1, 2), 1, x.size(1) // 2 % 2, x.size(1) // 4
        return (columns := F.unfold(x[:, None], *window)), F.fold(columns, x.shape[1:], *window)

    converted(Function(model), tmp_path, 16)


def test_lists_of_dynamic_length_become_sequences(tmp_path):
    def model(x):
        steps, pairs = x.unbind(1), torch.split(x, 2, dim=1)
        return torch.stack(steps[1:], -1), torch.cat(pairs, 2), steps[-1], pairs[-1], pairs[0]

    assert {"SplitToSequence", "ConcatFromSequence"} <= converted(Function(model), tmp_path, 11)


def test_a_returned_list_of_dynamic_length_is_one_output(tmp_path):
    conversion = ck.map(load(lambda x: (x + 1, x.split(2), x * 2), torch.randn(5, 3), other_inputs=[torch.randn(8, 3)]))
    assert ck.verify(conversion).ok
    session, x = onnxruntime.InferenceSession(conversion.save(tmp_path / "model.onnx")), torch.randn(7, 3)
    _, pieces, _ = session.run(None, {session.get_inputs()[0].name: x.numpy()})
    for ours, theirs in zip(pieces, x.split(2), strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("model", [lambda x: torch.vstack(x.unbind()), lambda x: torch.stack((x[0], *x.unbind()))])
def test_what_needs_the_number_of_pieces_is_refused(model):
    with pytest.raises(ck.ConvkitError, match="fixed"):
        load(model, torch.randn(5, 3), other_inputs=[torch.randn(8, 3)])


@pytest.mark.parametrize(
    "module",
    [
        torch.nn.LSTM(4, 3, 2, batch_first=True, bidirectional=True),
        torch.nn.GRU(4, 3, batch_first=True),
        Function(lambda x: torch.einsum("bij,bkj->bik", x, x)),
        Function(lambda x: torch.einsum("bij,bik->kj", x, x)),
    ],
)
def test_an_empty_batch_does_not_end_onnxruntime(module, tmp_path):
    parity = ck.convert(module.eval(), tmp_path / "m.onnx", torch.randn(2, 5, 4), dynamic_shapes=[{0: "b", 1: "t"}])
    assert "b of 0" in [run.case for run in parity.runs]
    assert_file_matches(tmp_path / "m.onnx", module, torch.randn(3, 7, 4))


def test_an_einsum_of_three_operands_keeps_its_axes(tmp_path):
    module = Function(lambda x: torch.einsum("bij,bik,alk->ja", x, x, x))
    ck.convert(module, tmp_path / "m.onnx", torch.randn(2, 5, 4), dynamic_shapes=[{0: "b", 1: "t"}])
    assert_file_matches(tmp_path / "m.onnx", module, torch.randn(3, 7, 4))


def test_a_kernel_that_crashes_on_an_empty_input_ends_only_a_child():
    plain = ck.rule("aten.einsum")(lambda g, equation, operands: g.Einsum(*operands, equation=equation))
    function = Function(lambda x: torch.einsum("bij,bkj->bik", x, x))
    source = ck.load(function, torch.randn(2, 5, 4), dynamic_shapes=[{0: "b", 1: "t"}])
    assert "onnxruntime crashed" in repr(ck.verify(ck.map(source, rules=[plain]), layers=False))


@pytest.mark.parametrize(
    "function",
    [
        torch.nn.MaxPool1d(3, 2, 1, ceil_mode=True),
        lambda x: torch.max_pool1d(x[..., ::3], [2]),
        lambda x: torch.nn.functional.max_pool1d(x[0], kernel_size=2, dilation=2),
    ],
)
def test_a_max_pool_keeps_a_dynamic_length(function, tmp_path):
    conversion = assert_converts(function, torch.randn(2, 3, 20), dynamic_shapes=[{0: "batch", 2: "length"}])
    assert not conversion.source.assumptions
    assert_file_matches(conversion.save(tmp_path / "m.onnx"), Function(function), torch.randn(1, 3, 37))


@pytest.mark.parametrize(
    "function",
    [torch.nn.PixelUnshuffle(2), lambda x: torch.nn.functional.interpolate(x, scale_factor=0.5, mode="area")],
)
def test_halving_an_image_of_any_size(function, tmp_path):
    conversion = assert_converts(function, torch.randn(2, 3, 12, 16), dynamic_shapes=[{2: "height", 3: "width"}])
    assert_file_matches(conversion.save(tmp_path / "m.onnx"), Function(function), torch.randn(2, 3, 6, 22))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[:, ::2].movedim(1, 0),
        lambda x: x[1:].movedim([0, -1], [2, 1]),
        lambda x: x[:, 1:].tile((3,)),
        lambda x: x[0, 1:].tile((2, 1, x.shape[0])),
        lambda x: F.one_hot((x[:, ::3] > 0).long(), 3),
        lambda x: torch.diag_embed(x[..., 0][:, 1:] > 0),
        lambda x: torch.diag_embed(x[..., 0][:, ::2], 2, 2, 0),
        lambda x: torch.diag_embed(x[..., 0][:, ::2], -1, 0, 2),
    ],
)
def test_a_size_that_is_computed_and_may_be_1(function, tmp_path):
    converted(Function(function), tmp_path, 11)


@pytest.mark.parametrize(
    "scatter",
    [
        lambda x, index: x.scatter(2, index, 1.0),
        lambda x, index: x.scatter_add(2, index, x),
        lambda x, index: x.scatter_reduce(2, index, -x, "amax", include_self=False),
    ],
)
def test_an_empty_index_scatters_nothing_whatever_its_other_sizes(scatter, tmp_path):
    module = Function(lambda x: scatter(x, (x[[0, -1, 0]] > 0).long()))
    source = ck.load(module, torch.randn(4, 6, 4), dynamic_shapes={0: "batch", 1: "time"})
    path = ck.map(source).save(tmp_path / "m.onnx")
    for shape in ((2, 0, 4), (3, 1, 4), (5, 7, 4)):
        assert_file_matches(path, module, torch.randn(shape))
