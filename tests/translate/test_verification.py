import numpy as np
import pytest

import convkit as ck

MODEL = """\
import torch
from torch import nn

class Block(nn.Module):
    def __init__(self, act):
        super().__init__()
        self.norm, self.act, self.mix = nn.BatchNorm1d(4), act(), nn.Linear(4, 4)

    def forward(self, x):
        return x + self.mix(torch.sin(self.act(self.norm(x))))

class Net(nn.Sequential):
    def __init__(self, classes, act=lambda: nn.ReLU(inplace=True)):
        super().__init__(nn.Linear(3, 4), Block(act), nn.Dropout(), nn.Linear(4, classes))
"""
X = np.random.default_rng(0).standard_normal((6, 3), "float32")


def test_outputs_gradients_and_steps_match(project):
    parity = ck.verify(project(model=MODEL), X, entry="model:Net(10)", gradients=True, steps=5)
    assert parity.ok, parity
    assert {"output", "gradient of 1.mix.weight", "loss curve"} <= {output.name for output in parity.outputs}
    assert [layer.name for layer in parity.layers] == ["0", "1.norm", "1.act", "1.mix", "1", "2", "3", "model"]
    assert parity.losses["torch"][-1] < parity.losses["torch"][0]
    assert [len(line.get_ydata()) for line in parity.plot_losses().axes[0].lines] == [5, 5]


def test_the_culprit_is_the_module_whose_own_code_is_wrong(project):
    wrong = ck.rule("torch.sin")(lambda g, x: g.paddle.cos(x))
    parity = ck.verify(project([wrong], model=MODEL), X, entry="model:Net(2)")
    (culprit,) = parity.culprits
    assert (culprit.name, culprit.op, culprit.origin.line) == ("1", "Block", 9)
    assert parity.layers[-1].accumulated.failed and not parity.ok
    assert not np.allclose(*culprit.tensors(isolated=True))


def test_a_failure_in_paddle_is_a_mismatch_at_its_module(project):
    broken = ck.rule("torch.sin")(lambda g, x: g.paddle.no_such_function(x))
    parity = ck.verify(project([broken], model=MODEL), {"input": X}, entry="Net(2)")
    assert [layer.name for layer in parity.culprits] == ["1"] and "model.py:10" in repr(parity)


def test_the_entry_may_use_torch_itself(project):
    assert ck.verify(project(model=MODEL), X.tolist(), entry="model.py:Net(2, nn.PReLU)").ok


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        (X, {}, "name the model"),
        (None, {"entry": "model:Net(2)"}, "pass inputs"),
        (X, {"entry": "other:Net(2)"}, "names no file"),
        (X, {"entry": "model:Net(2"}, "no Python expression"),
        (X, {"entry": "model:Missing()"}, "NameError"),
        (X, {"entry": "model:3"}, "not a Module"),
        (X[:, :2], {"entry": "model:Net(2)"}, "torch code fails"),
        (X, {"entry": "model:Net(2)", "epochs": 1}, "no option epochs"),
    ],
)
def test_bad_requests_are_explained(project, inputs, options, message):
    with pytest.raises(ck.ConvkitError, match=message):
        ck.verify(project(model=MODEL), inputs, **options)


GAPPED = """\
import torch

def export(model):
    torch.onnx.export(model, ())

class Net(torch.nn.Linear):
    def forward(self, x):
        if x.ndim > 2:
            x = torch.tanh(
                torch.special.i1(x)
            )
        return super().forward(x)
"""


def test_gaps_that_the_model_does_not_run_are_a_note(project, tmp_path):
    conversion = project(model=GAPPED, train="import timm\n")
    with pytest.raises(ck.UnmappedError):
        ck.verify(conversion, np.ones((1, 2), "float32"), entry="model:Net(2, 3)")
    parity = ck.verify(conversion, np.ones((1, 2), "float32"), entry="model:Net(2, 3)", partial=True)
    assert parity.ok and "gaps that remain in model.py, train.py" in parity.notes[-1]
    with pytest.raises(ck.UnmappedError):
        conversion.save(tmp_path / "out")


@pytest.mark.parametrize(
    ("before", "shape", "entry"),
    [
        ("", (1, 1, 2), "Net(2, 3)"),
        ("import timm\n", (1, 2), "Net(2, 3)"),
        ("import torch\ntry:\n    torch.special.i1(torch.ones(1))\nexcept:\n    pass\n", (1, 2), "Net(2, 3)"),
        ("", (1, 2), "torch.nn.LazyLinear(3)"),
        ("", (1, 2), None),
    ],
)
def test_a_gap_that_the_model_runs_raises(project, before, shape, entry):
    with pytest.raises(ck.UnmappedError):
        ck.verify(project(model=before + GAPPED), np.ones(shape, "float32"), entry=entry, partial=True)


def test_fresh_spectral_norms_do_not_turn_rounding_into_a_mismatch(project):
    layers = "*[nn.utils.spectral_norm(nn.Linear(64, 64)) for _ in range(6)]"
    conversion = project(model=f"from torch import nn\ndef Net():\n    return nn.Sequential({layers})\n")
    parity = ck.verify(conversion, np.ones((2, 64), "float32"), entry="Net()")
    assert parity.ok and np.abs(parity.outputs[0].tensors()[0]).max() < 10


def test_a_folder_with_relative_imports_and_no_init_is_a_package(project):
    conversion = project(parts="from torch.nn import Linear\n", model="from .parts import Linear as Net\n")
    assert ck.verify(conversion, np.ones((1, 2), "float32"), entry="model:Net(2, 3)").ok
