"""Whole models in both styles: they match and learn alike, and go through `paddle.jit.save` to ONNX and MNN."""

import numpy as np
import onnxruntime
import pytest

import convkit as ck
from convkit import cli
from convkit.system.worker import worker
from tests.translate import exporting
from tests.translate.models import PREAMBLE, drawn, text_of

SHAPES = {"Residual": (2, 3, 8, 8), "Tagger": (2, 5, 6), "Decoder": (2, 4, 6, 6), "Aliased": (2, 6)}


@pytest.mark.parametrize("style", ["exact", "native"])
@pytest.mark.parametrize("name", SHAPES)
def test_model_matches_learns_and_exports_with_an_open_batch(name, style, tmp_path):
    (file := tmp_path / "model.py").write_text(text_of(name))
    conversion = ck.map(ck.load(file), style=style)
    parity = ck.verify(conversion, drawn(*SHAPES[name]), entry=f"{name}()", gradients=True, steps=2)
    assert parity.ok, parity
    assert style == "exact" or len(conversion.target.helper.splitlines()) <= 100

    x = drawn(3, *SHAPES[name][1:])
    weights, expected = worker("torch code").call(exporting.in_torch, file, name, x)
    saved = worker("Paddle code").call(exporting.saved, conversion.save(tmp_path / "out") / file.name, name, weights, x)
    session = onnxruntime.InferenceSession(ck.map(ck.load(saved)).save(tmp_path / "model.onnx"))
    np.testing.assert_allclose(session.run(None, {"x": x})[0], expected, atol=1e-5)
    assert ck.verify(ck.map(ck.load(saved, {"x": x}), to="mnn"), layers=False).ok


@pytest.mark.parametrize("style", ["exact", "native"])
def test_older_habits_export(style, tmp_path):
    (file := tmp_path / "model.py").write_text(
        f"{PREAMBLE}import numpy as np\nclass Old(nn.Module):\n    def __init__(self):\n        super().__init__()\n"
        "        self.head, self.drop = nn.Linear(3, 3), nn.Dropout(0.0)\n"
        '    def forward(self, x):\n        """With tabs.\n\t\tx: rows\n\t\t"""\n'
        "        ones = torch.autograd.Variable(torch.from_numpy(np.ones(3, np.float32)))\n"
        "        return F.log_softmax(self.head(x) + ones * (1 - self.drop.p))\n"
    )
    x, out = drawn(2, 3), ck.map(ck.load(file), style=style).save(tmp_path / "out")
    weights, expected = worker("torch code").call(exporting.in_torch, file, "Old", x)
    saved = worker("Paddle code").call(exporting.saved, out / file.name, "Old", weights, x)
    session = onnxruntime.InferenceSession(ck.map(ck.load(saved)).save(tmp_path / "model.onnx"))
    np.testing.assert_allclose(session.run(None, {"x": x})[0], expected, atol=1e-5)


@pytest.mark.parametrize("style", ["exact", "native"])
def test_a_negative_tensor_is_true_wherever_it_is_tested(project, style):
    conditions = ["low and yes and yes", "not (no or low)", "-x.max()", "bool(yes and low)", "no or x.min() or no"]
    conditions += [
        "-abs(x[0, 0])",
        "self.lowest(x)",
        "all(-x[0] ** 2)",
        "self.given(low)",
        "next(iter(-x[0] ** 2))",
        "id(self.given)",
    ]
    conditions += ["(n := x.min())", "any([x.min(), no])", "all(v.min() - 9 for v in x)", "(low if yes else -low)"]
    values = ["low or x", "low and x", "low * 0 and x", "no or x.min() or x", "[each for each in (low and [x])]"]
    results = ", ".join([*(f"x if {each} else -x" for each in conditions), *values])
    text = f"""{PREAMBLE}class Net(nn.Module):
    floors = [row.min() or 1 for row in torch.ones(2, 2)]

    def lowest(self, values):
        return values.amin()

    def given(self, value):
        return 1 if value else 0 * torch.ones(1)

    def forward(self, x, yes=True, no=False):
        low = x.min()
        return {results}
"""
    parity = ck.verify(project(model=text).remap(style=style), drawn(3, 4), entry="Net()")
    assert parity.ok, parity


def test_a_padded_encoder_verifies_and_leaves_torchs_fast_path_on(project, tmp_path):
    text = """
class Net(nn.TransformerEncoder):
    def __init__(self):
        super().__init__(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 1)
    def forward(self, x):
        return super().forward(x, src_key_padding_mask=torch.tensor([[False, False, True], [False] * 3]))
def padding():
    with torch.no_grad():
        return Net().eval()(torch.randn(2, 3, 4))[0, 2].tolist()
"""
    parity = ck.verify(project(model=PREAMBLE + text), drawn(2, 3, 4), entry="Net()")
    assert parity.ok, parity
    assert worker("torch code").call(exporting.called, tmp_path / "source" / "model.py", "padding") == [0] * 4


def test_a_model_exports_with_an_input_that_it_does_not_use(project, tmp_path):
    text = "class Net(nn.Module):\n def forward(self, x):\n  n = torch.arange(x.size(1))\n  return n, n > 0, n.sum()\n"
    out, x = project(model=PREAMBLE + text).save(tmp_path / "out"), drawn(2, 3)
    saved = worker("Paddle code").call(exporting.saved, out / "model.py", "Net", {}, x)
    session = onnxruntime.InferenceSession(ck.map(ck.load(saved)).save(tmp_path / "model.onnx"))
    assert [each.tolist() for each in session.run(None, {"x": x})] == [[0, 1, 2], [False, True, True], 3]


RESUMING = """
def descend(start, saved=None):
    weight = torch.tensor(start, dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.LBFGS([weight], 0.5, 3)
    if saved:
        optimizer.load_state_dict(saved)
    def loss():
        optimizer.zero_grad()
        total = weight.cumsum(0).pow(4).sum()
        total.backward()
        return total
    optimizer.step(loss)
    return weight.tolist(), optimizer.state_dict()
def save():
    weight, saved = descend([1.0, 2.0, -0.5])
    torch.save((weight, saved), FOLDER + "/torch.pt")
    old = saved["state"][0]
    pairs = list(zip(old["old_stps"], old["old_dirs"]))
    saved["state"][0] = {"history": pairs, "moved": old["d"] * old["t"], "gradient": old["prev_flat_grad"]}
    torch.save((weight, saved), FOLDER + "/release.pt")
def resume():
    return [descend(*torch.load(f"{FOLDER}/{name}.pt"))[0] for name in NAMES]
"""


def test_lbfgs_resumes_from_torchs_state_and_from_that_of_the_first_release(project, tmp_path):
    text = f"{PREAMBLE}FOLDER, NAMES = {str(tmp_path)!r}, ['torch']\n{RESUMING}"
    source = tmp_path / "torch_model.py"
    source.write_text(text)
    worker("torch code").call(exporting.called, source, "save")
    (expected,) = worker("torch code").call(exporting.called, source, "resume")
    saved = project(model=text.replace("['torch']", "['torch', 'release']")).save(tmp_path / "out") / "model.py"
    np.testing.assert_allclose(worker("Paddle code").call(exporting.called, saved, "resume"), [expected] * 2)


def test_the_command_line_converts_a_checkpoint(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (file := tmp_path / "model.py").write_text(text_of("Residual"))
    x = drawn(*SHAPES["Residual"])
    weights, expected = worker("torch code").call(exporting.in_torch, file, "Residual", x)
    np.savez("trained.npz", **weights)
    given = ["convert", "model.py", "--style", "native", "--entry", "Residual()", "--weights", "trained.npz", "-o"]
    assert cli.main([*given, "out"]) == cli.main([*given, "alone.pdparams"]) == 0
    for checkpoint in ("out/trained.pdparams", "alone.pdparams"):
        found = worker("Paddle code").call(exporting.loaded, tmp_path / "out" / "model.py", "Residual", checkpoint, x)
        np.testing.assert_allclose(found, expected, atol=1e-5)
    assert cli.main(["convert", "trained.npz", "-o", "other.pdparams"]) == 2


def test_an_unknown_style_is_refused(project):
    with pytest.raises(ck.ConvkitError, match="native"):
        project(model="import torch\n").remap(style="plain")
