"""Paddle stays out of the test process, so each check runs in its worker."""

import os
import pickle

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

import convkit as ck
from convkit.system.worker import worker

X = np.random.default_rng(0).standard_normal((2, 4, 4), "float32")
NATIVE = """
import paddle
from paddle import nn
class Native(nn.Layer):
    def __init__(self):
        super().__init__()
        self.chain = nn.Sequential(
            nn.Linear(4, 4), nn.BatchNorm1D(4), nn.PReLU(4), nn.InstanceNorm1D(4), nn.LayerNorm([4, 4])
        )
        self.attention, self.rnn = nn.MultiHeadAttention(4, 2), nn.LSTM(4, 3)
    def forward(self, x):
        return self.rnn(self.attention(self.chain(x)))[0]
import convkit
result = convkit.copy_weights(state, Native()).eval()(paddle.to_tensor(x)).numpy()
"""


class Original(nn.Module):
    def __init__(self):
        super().__init__()
        norms = nn.InstanceNorm1d(4, affine=True), nn.LayerNorm([4, 4])
        self.chain = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.PReLU(4), *norms)
        self.attention, self.rnn = nn.MultiheadAttention(4, 2, batch_first=True), nn.LSTM(4, 3, batch_first=True)
        for value in self.chain.state_dict().values():
            value += torch.rand(value.shape).to(value.dtype)

    def forward(self, x):
        x = self.chain(x)
        return self.rnn(self.attention(x, x, x)[0])[0]


def filled(state):
    return worker("Paddle code").call(eval, "exec(code) or result", {"code": NATIVE, "state": state, "x": X})


@pytest.mark.parametrize("form", ["arrays", "wrapped", "zip.pt", "legacy.pth", "w.safetensors", "w.npz"])
def test_weights_are_renamed_and_transposed_for_paddles_own_layers(form, tmp_path):
    model, path = Original().eval(), tmp_path / form
    state = model.state_dict()
    arrays = {name: value.numpy() for name, value in state.items()}
    given = {"arrays": arrays, "wrapped": {f"module.{name}": value for name, value in arrays.items()}}.get(form, path)
    if form.endswith((".pt", ".pth")):
        torch.save({"epoch": 3, "state_dict": state}, path, _use_new_zipfile_serialization=form == "zip.pt")
    elif form.startswith("w."):
        np.savez(path, **arrays) if form == "w.npz" else save_file(state, path)
    np.testing.assert_allclose(filled(given), model(torch.tensor(X)).detach(), atol=1e-5)


def test_everything_missing_extra_or_misshapen_is_named():
    state = {name: value.numpy() for name, value in Original().state_dict().items()}
    state["extra"], state["chain.0.weight"] = state.pop("chain.1.running_var"), np.zeros((4, 5))
    with pytest.raises(ck.ConvkitError, match=r"(?s)chain.0.weight has shape.*running_var is missing.*extra has no"):
        filled(state)


def test_a_checkpoint_runs_no_code(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "a.pt").write_bytes(pickle.dumps({"weight": MakesFolder()}))
    with pytest.raises(ck.ConvkitError, match=r"a\.pt.*could run code"):
        filled(tmp_path / "a.pt")
    assert not (tmp_path / "ran").exists()


def test_a_cut_checkpoint_is_named(tmp_path):
    torch.save(Original().state_dict(), tmp_path / "a.pt")
    (tmp_path / "a.pt").write_bytes((tmp_path / "a.pt").read_bytes()[:900])
    with pytest.raises(ck.ConvkitError, match=r"Cannot read .*a\.pt"):
        filled(tmp_path / "a.pt")
