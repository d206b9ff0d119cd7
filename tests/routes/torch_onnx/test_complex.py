"""Complex numbers and Fourier transforms, judged on the saved file at sizes that convkit has not seen."""

import numpy as np
import onnxruntime
import pytest
import torch
from torch import fft

import convkit as ck
from tests.torch_cases import Function, assert_file_matches, load

WINDOW = torch.hann_window(24)
TURNS = torch.polar(torch.ones(200, 4), torch.arange(200.0)[:, None] * torch.logspace(0, -3, 4))
MIX = torch.randn(3, 5, 2, 2, dtype=torch.complex64, generator=torch.Generator().manual_seed(0))


def denoise(x):
    z = torch.stft(x, 32, 6, 24, WINDOW, return_complex=True)
    return torch.istft(z * z.abs().sigmoid(), 32, 6, 24, WINDOW, length=x.shape[-1])


def fourier_layer(x):
    z = fft.rfft2(x)
    out = torch.zeros(x.shape[0], 5, *z.shape[2:], dtype=torch.complex64)
    out[:, :, :2, :2] = torch.einsum("bixy,ioxy->boxy", z[:, :, :2, :2], MIX)
    return fft.irfft2(out, s=x.shape[-2:])


def rotary(x):
    return torch.view_as_real(torch.view_as_complex(x.unflatten(-1, (4, 2))) * TURNS[: x.shape[1]]).flatten(2)


def written_parts(x):
    z = fft.fft(x)
    z.real *= 2
    z[..., 0] = 1j
    z += 1
    return z.imag, z.real


def written_view(x):
    z = fft.fft(x)
    z.diagonal().mul_(2j)
    return z


def scaled_by_sizes(x):
    z = fft.fft(x) / x.shape[1]
    z *= x.shape[0]
    return (z - z.mean(-1, keepdim=True) + torch.mean(z) * z.numel() + (x.shape[1] - z)).real


def odd_frames(x):
    return torch.istft(torch.stft(x, 25, 4, 24, WINDOW, return_complex=True), 25, 4, 24, WINDOW)


def correlation(x):
    z = fft.rfft(x, 2 * x.shape[-1])
    return fft.irfft(z * z.conj() / (z.abs() + 1))


def low_pass(x):
    return fft.ifftshift(fft.fftshift(fft.fft(x)) * (fft.fftshift(fft.fftfreq(x.shape[-1])).abs() < 0.23)).real


SIGNALS, IMAGES = [(2, 50), (3, 64), (1, 37), (4, 101)], [(2, 3, 8, 8), (3, 3, 6, 10), (1, 3, 7, 5)]
MODELS = {
    "denoise": (denoise, SIGNALS),
    "mel": (lambda x: torch.stft(x, 24, 8, window=WINDOW, return_complex=True).abs().square(), SIGNALS),
    "old stft": (lambda x: torch.stft(x, 16, center=False, normalized=True, return_complex=False), SIGNALS),
    "phase": (lambda x: fft.rfft(x).angle(), SIGNALS),
    "inverse phase": (lambda x: (fft.ifft(x).angle(), fft.ihfft(x).angle()), SIGNALS),
    "written view": (lambda x: torch.view_as_real(written_view(x)), SIGNALS),
    "scaled by sizes": (scaled_by_sizes, SIGNALS),
    "odd frames": (odd_frames, SIGNALS),
    "cut or filled": (lambda x: fft.rfft(x, 60).abs(), SIGNALS),
    "written parts": (written_parts, SIGNALS),
    "correlation": (correlation, SIGNALS),
    "low pass": (low_pass, SIGNALS),
    "picked": (lambda x: fft.fft(x)[x > 0].imag, SIGNALS),
    "branch": (lambda x: (fft.fft(x) if x.sum() > 0 else x * 1j).imag, SIGNALS),
    "fourier layer": (fourier_layer, IMAGES),
    "token mixing": (lambda x: fft.fftn(x, dim=(1, 2, 3), norm="ortho").real, IMAGES),
    "rotary": (rotary, [(2, 5, 8), (3, 9, 8), (1, 1, 8)]),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", MODELS)
def test_model_is_right_at_other_sizes(name, tmp_path):
    function, shapes = MODELS[name]
    torch.manual_seed(0)
    first, second, *unseen = (torch.randn(shape) for shape in shapes)
    source = load(function, first, other_inputs=[(second,)])
    for opset in (16, 20):
        conversion = ck.map(source, opset=opset)
        conversion.save(tmp_path / "m.onnx")
        for x in (first, *unseen, -first):
            assert_file_matches(tmp_path / "m.onnx", Function(function), x)
    parity = ck.verify(conversion)
    assert parity.ok, parity


def test_a_long_transform_of_an_odd_length_keeps_its_digits(tmp_path):
    x = torch.randn(1, 3001)
    ck.map(load(lambda x: fft.fft(x).real, x)).save(tmp_path / "m.onnx")
    assert_file_matches(tmp_path / "m.onnx", lambda x: fft.fft(x.double()).real.float(), x, rtol=1e-5)


def test_complex_inputs_and_outputs_are_pairs(tmp_path):
    z = torch.randn(2, 3, dtype=torch.complex64)
    conversion = ck.map(load(lambda z: z.exp() / z, z, other_inputs=[(z.repeat(2, 1),)]))
    assert ck.verify(conversion).ok and ck.verify(conversion, (z.numpy(),)).ok
    session = onnxruntime.InferenceSession(conversion.save(tmp_path / "m.onnx"))
    (got,) = session.run(None, {"x_0": torch.view_as_real(z).numpy()})
    np.testing.assert_allclose(got, torch.view_as_real(z.exp() / z), rtol=1e-4)


def test_a_complex_layer_can_be_the_culprit_and_a_rule_for_reals_does_not_claim_it():
    @ck.rule("complex.mul")
    def part_by_part(g, x, y):
        return g.Mul(x, y)

    @ck.rule("aten.mul")
    def for_reals(g, x, y):
        return g.Mul(x, y)

    source = load(rotary, torch.randn(2, 5, 8))
    assert ck.verify(ck.map(source, rules=[for_reals])).ok
    (culprit,) = ck.verify(ck.map(source, rules=[part_by_part])).culprits
    assert culprit.op == "complex.mul.Tensor" and "TURNS" in culprit.origin.text


def test_a_chain_of_complex_ops_pairs_nothing_in_between():
    conversion = ck.map(load(lambda a, b: (torch.complex(a, b).square().T + 1).real.relu(), *torch.randn(2, 3, 4)))
    assert not {"onnx.Concat", "onnx.Gather"} & {node.op for node in conversion.graph.nodes}


def test_complex_state_is_refused():
    class Phasor(torch.nn.Module):
        turn = torch.ones(3, dtype=torch.complex64)

        def forward(self, x):
            self.turn = self.turn * torch.polar(torch.ones_like(x), x)
            return self.turn.real

    for state in (None, True):
        with pytest.raises(ck.ConvkitError, match="turn"):
            ck.load(Phasor().eval(), torch.randn(3), state=state)
