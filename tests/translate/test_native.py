"""The native style writes Paddle's own layers and optimizers, and keeps what those would lose."""

import numpy as np
import onnxruntime
import pytest

import convkit as ck
from convkit.system.worker import worker
from convkit.translate import library
from tests.translate import exporting
from tests.translate.models import drawn, native, text_of


def test_a_usual_network_is_plain_paddle(project):
    conversion = native(project, text_of("Residual"))
    after = conversion.target.files["model.py"].after
    assert library.contents(conversion.target.helper)[0] == {"unbiased"}
    for line in (
        "paddle.nn.Conv2D(3, 8, 3, padding=1, bias_attr=False)",
        "compat.unbiased(paddle.nn.BatchNorm2D)(8, momentum=0.8)",
        "paddle.nn.ReLU()",
        "paddle.nn.Linear(8, 4)",
        "out += x",
    ):
        assert line in after


@pytest.mark.parametrize(
    ("build", "body"),
    [
        ("self.a = nn.ReLU(inplace=True)", "y = self.a(x); return x + y"),
        ("self.a = nn.Sequential(nn.ReLU(True), nn.Linear(4, 4))", "return self.a(x) + x"),
        ("self.a = nn.Sequential(nn.Linear(4, 4), nn.ReLU(True))", "y = self.a[0](x); self.a[1](y); return y"),
        ("self.a = nn.Dropout()", "x = x * 2; y = self.a(x); y += 1; return x"),
        ("self.a = nn.Linear(4, 4)", "y = self.a(x); kept = [y]; y *= 2; return kept"),
        ("self.a = nn.Linear(4, 4)", "y = self.a(x); return y + F.relu(y, inplace=True)"),
        ("self.a = nn.Linear(4, 4)", "y = self.a(x); y[0].mul_(2); y.t().masked_fill_(y.t() > 0, 3); return y"),
        ("self.a = nn.Linear(4, 4)", "return x @ self.a.weight"),
        ("self.a = nn.Linear(4, 4); self.b = nn.Embedding(4, 4); self.a.weight = self.b.weight", "return self.a(x)"),
        ("self.a = nn.BatchNorm1d(4); self.a.eps = 0.5", "return self.a(x)"),
        ("self.a = nn.Sequential(nn.Linear(4, 4)); self.b = 1", "return x * isinstance(self.a[0], nn.Linear)"),
        ("kind = nn.BatchNorm1d; self.a = kind(4, 0.5, affine=False)", "return self.a(x)"),
        ("self.a = [nn.BatchNorm1d][0](4)", "return self.a(x) * (type(self.a) == nn.BatchNorm1d)"),
        ("self.a = nn.Conv1d(4, 2, 3, padding='same', dilation=2)", "return self.a(x[None])"),
        ("self.a = nn.Conv1d(4, 2, 3)", "return self.a(x[None]) * self.a.kernel_size[0] * self.a.padding[0]"),
        ("self.a = nn.Embedding(5, 2, 0); nn.init.ones_(self.a.weight)", "return self.a((x > 0).long())"),
        ("self.a = nn.LogSoftmax(1)", "return self.a(x * 100), x * (x > 0), x.chunk(3, 1), x.max(0), x.split(3)"),
        ("self.a = nn.Softmax(1)", "return self.a(x * 30).log().clamp(-80), torch.log(x.mul(30).softmax(0)) < -70"),
        (
            "self.a = nn.Sequential(nn.ReflectionPad1d(1), nn.Conv1d(4, 2, 3), nn.ConvTranspose1d(2, 2, 2))",
            "return self.a(x), self.a(x[None])",
        ),
        (
            "self.a = nn.Conv3d(1, 2, 1)",
            "return self.a(x[None, None]), F.max_pool2d(x[None, None], 2, return_indices=True)",
        ),
        ("self.a = nn.Sequential(nn.ConvTranspose1d(4, 2, 3))", "return self.a(x[None]) * self.a[0].in_channels"),
        ("self.a = nn.BatchNorm1d(4)", "return self.a(x) * type(self.a).__name__.count('BatchNorm1d')"),
        ("self.a = nn.BatchNorm1d(4)", "return self.a(x) * (type(self.a).__name__.find('BatchNorm1d') + 1)"),
        ("self.a = [nn.Linear][0](4, 4)", "return self.a(x) * (type(self.a).__name__ == 'Linear')"),
        ("fill = nn.init.ones_; self.a = nn.Parameter(fill(torch.empty(4)))", "return x * self.a"),
        ("self.a = nn.CrossEntropyLoss(torch.ones(4))", "kind = x.dtype; return self.a(x, x.argmin(1)).type(kind)"),
        ("self.a = F.leaky_relu", "y = self.a(x, negative_slope=0.5); y[:, :-1] = y[:, 1:]; return y"),
        ("self.a = [nn.Dropout][0]()", "x = x * 2; y = self.a(x); y += 1; return x"),
        ("self.a = nn.Linear(4, 4); self.a = nn.utils.weight_norm(self.a)", "y = self.a(x); y += 1; return y"),
        (
            "self.register_buffer('a', torch.ones(4, 4).t()); self.a[1:, 2] = 0",
            "return x * self.a, torch.var_mean(x, 1)",
        ),
        ("self.a = [nn.LeakyReLU][0](0.5, inplace=True)", "y = x * 2; return self.a(y) + y"),
        ("self.a = nn.Linear(4, 4); self.a.weight.data *= 0; self.a.bias.data.clamp_(1)", "return self.a(x)"),
        ("self.a = nn.BatchNorm1d(4)", "return self.a(x) * isinstance(self.a, nn.modules.batchnorm._BatchNorm)"),
        ("self.a = nn.Sequential(nn.Tanh(), nn.Linear(4, 4))[1:]", "x[1] += 2; x[x > 1] = 0; return self.a(x), x"),
        ("self.a = torch.tensor([1])", "return F.pad(x, [self.a, 2 * self.a]), torch.FloatTensor(x.tolist())"),
        ("self.a = 2", "y = x * 1; y.mul_(self.a); y.masked_fill_(x.gt(0).flip(0), x.size(0)); return y"),
        ("self.a = 2", "y = torch.zeros(4, 5); y.scatter_(1, x.argmax(1, True), 1); return y, torch.mul(x, x > 0)"),
        ("self.a = 2", "y = x.clone(); y.addmm_(1, -2, x, x.t()); return y, torch.addmm(3, x, self.a, x, x)"),
        ("self.a = 2", "y = x + 1; v = torch.einsum('ij->ji', y); y *= 3; return v, torch.einsum('ii', y)"),
        ("self.a = 2", "y = x + 1; torch.einsum('...ii->...i', y[None]).mul_(2); return y"),
        ("self.a = 2", "return x * (x.type() == x.t().type()), x.type(torch.float64, True)"),
        ("self.a = nn.ReLU(True); other = self; self.a = other.a", "return self.a(x) + x"),
        ("self.a = 2", "return [each * n for n in (1, 2) for each in (x, -x)]"),
        ("self.a = 2", "y = x * 0; torch.add(x, 1, out=y[:]); add = torch.addcmul; add(x, x, y, out=x); return x, y"),
    ],
)
def test_native_style_keeps_what_paddles_own_would_lose(project, build, body):
    text = f"class Net(nn.Module):\n def __init__(self):\n  super().__init__()\n  {build}\n"
    text += f" def forward(self, x):\n  {body}\n"
    parity = ck.verify(native(project, text), drawn(4, 4), entry="Net()")
    assert parity.ok, parity


LOSSES = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b, self.classes = nn.Linear(4, 4), nn.Linear(4, 4), nn.CrossEntropyLoss(reduction="none")
        self.chances, self.logits = nn.BCELoss(), nn.BCEWithLogitsLoss()
    def forward(self, x):
        a, b, labels = self.a(x), self.b(x).sigmoid(), x.argmin(1)
        far = self.classes(x * 90 + a, labels) / 100, F.cross_entropy(x * 90 + a, labels) / 100
        binary = self.chances(a.sigmoid(), b), F.binary_cross_entropy(a.sigmoid(), b), self.logits(a, b)
        return torch.cat([far[0], torch.stack([far[1], *binary, F.smooth_l1_loss(a * 3, b)])])
"""


def test_layers_that_are_assigned_in_pairs_need_no_helper(project):
    text = "class Net(nn.Module):\n def __init__(self):\n  super().__init__()\n"
    text += (
        "  self.a, self.b, self.c = nn.Linear(4, 4), nn.ReLU(True), nn.Identity()\n def forward(self, x):\n  return "
    )
    assert not native(project, text + "self.b(self.a(x))").target.helper
    assert "InPlace" in native(project, text + "self.b(self.c(x))").target.helper


def test_native_losses_have_no_cap_reach_their_targets_and_export(project, tmp_path):
    conversion, x = native(project, LOSSES), drawn(4, 4)
    parity = ck.verify(conversion, x, entry="Net()", gradients=True)
    assert parity.ok, parity
    weights, expected = worker("torch code").call(exporting.in_torch, tmp_path / "source" / "model.py", "Net", x)
    assert expected.max() * 100 > 64
    saved = worker("Paddle code").call(
        exporting.saved, conversion.save(tmp_path / "out") / "model.py", "Net", weights, x
    )
    session = onnxruntime.InferenceSession(ck.map(ck.load(saved)).save(tmp_path / "model.onnx"))
    np.testing.assert_allclose(session.run(None, {"x": x})[0], expected, atol=1e-5)


def test_a_native_mean_of_no_labels_is_nan(project):
    text = """class Net(nn.Linear):
        def forward(self, x):
            y, labels, weight = F.linear(x, self.weight), torch.tensor([1, 1, 1, 1]), torch.tensor([1.0, 0, 1, 1])
            return (
                F.nll_loss(y, labels, ignore_index=1), F.cross_entropy(y, labels - 101), F.nll_loss(y, labels, weight),
                nn.NLLLoss(ignore_index=1)(y, labels), nn.CrossEntropyLoss(weight)(y, labels),
                nn.NLLLoss(weight, reduction="sum")(y, labels), F.cross_entropy(y, x.argmax(1), weight, ignore_index=2),
            )
    """
    parity = ck.verify(native(project, text), drawn(4, 4), entry="Net(4, 4)")
    assert parity.ok, parity


def test_native_losses_of_many_ignored_labels_leave_memory_intact(project):
    text = """class Net(nn.Conv2d):
        def forward(self, x):
            y, labels = super().forward(x), x.argmax(1).masked_fill(x[:, 0] > 0, 255)
            rows, weight = y.permute(0, 2, 3, 1).reshape(-1, 3), torch.tensor([1.0, 2, 3])
            return torch.stack([
                F.cross_entropy(y, labels, ignore_index=255),
                nn.CrossEntropyLoss(weight, ignore_index=255)(rows, labels.flatten()),
                F.nll_loss(y, labels, weight, ignore_index=255, reduction="sum") / 1000,
                nn.NLLLoss(ignore_index=255, reduction="sum")(rows, labels.flatten()) / 1000,
            ])
    """
    parity = ck.verify(native(project, text), drawn(2, 3, 32, 32), entry="Net(3, 3, 1)", gradients=True)
    assert parity.ok, parity


@pytest.mark.parametrize("made", ["nn.BatchNorm1d(3)", "Derived(3)"])
def test_a_native_model_that_is_trained_elsewhere_keeps_torchs_variance(project, tmp_path, made):
    text = f"""import copy
class Derived(nn.BatchNorm1d):
    def forward(self, x):
        return super().forward(x) * 2
def seen():
    norm, x = copy.deepcopy({made}), torch.linspace(-1, 2, 6).reshape(2, 3)
    norm(x * 9)
    norm.eval()
    return norm(x).tolist()
"""
    out = native(project, text).save(tmp_path / "out")
    ours = worker("Paddle code").call(exporting.called, out / "model.py", "seen")
    theirs = worker("torch code").call(exporting.called, tmp_path / "source" / "model.py", "seen")
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_native_gradients_reach_a_fill_value_and_pass_a_bounded_norm(project):
    text = """class Net(nn.Linear):
        def forward(self, x):
            y = F.linear(x, self.weight)
            return y.masked_fill(x > 0, self.bias[0]), F.normalize(y, eps=0.1), F.cosine_similarity(y, x[:1])
    """
    parity = ck.verify(native(project, text), drawn(4, 4), entry="Net(4, 4)", gradients=True)
    assert parity.ok, parity


@pytest.mark.parametrize("made", ["nn.GroupNorm(2, 4, affine=False)", "[nn.GroupNorm][0](2, 4, 0.1, False)"])
def test_native_gradients_pass_a_group_norm_with_no_weights(project, made):
    text = f"def net():\n return nn.Sequential(nn.Conv1d(4, 4, 1), {made}, nn.Conv1d(4, 2, 3))"
    parity = ck.verify(native(project, text), drawn(2, 4, 5), entry="net()", gradients=True)
    assert parity.ok, parity


@pytest.mark.parametrize("made", ["nn.BatchNorm1d(3)", "[nn.BatchNorm1d][0](3, momentum=0.5)"])
def test_native_code_that_trains_keeps_torchs_running_statistics(project, tmp_path, made):
    text = f"""
def seen():
    norm, x = {made}, torch.linspace(-1, 2, 12).reshape(4, 3).requires_grad_()
    (norm(x * x) * x + norm(x) * x).sum().backward()
    norm.eval()
    return [len(list(norm.parameters())), *norm(x).flatten().tolist(), *x.grad.flatten().tolist()]
"""
    ours = worker("Paddle code").call(
        exporting.called, native(project, text).save(tmp_path / "out") / "model.py", "seen"
    )
    theirs = worker("torch code").call(exporting.called, tmp_path / "source" / "model.py", "seen")
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_native_style_on_a_tensor_with_no_axes(project):
    text = """class Net(nn.Module):
        def forward(self, x):
            s, axis = x.sum(), 0
            norms = s.norm(dim=0), s.norm(), s.norm(1), torch.norm(s, 1, -1, True), s.norm(dim=axis), s.norm(dim=[0])
            units = F.normalize(s, dim=0), F.cosine_similarity(s, -s, 0), F.normalize(x, dim=-1), x.norm(3, dim=0)
            return norms, units, s.argmax(0, True), s.argmin(keepdim=True), x.argmax(-1, keepdim=True)
    """
    parity = ck.verify(native(project, text), drawn(4, 4), entry="Net()")
    assert parity.ok, parity


TRAINING = """
def losses():
    model, x = nn.Linear(3, 1), torch.linspace(-1, 2, 12).reshape(4, 3)
    nn.init.constant_(model.weight, 0.5)
    nn.init.zeros_(model.bias)
    optimizer = torch.optim.{optimizer}
    schedule, seen = torch.optim.lr_scheduler.{schedule}, []
    for _ in range(6):
        optimizer.zero_grad()
        loss = F.mse_loss(model(x), torch.ones(4, 1))
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.5)
        optimizer.step()
        schedule.step()
        seen.append(loss.item())
    {more}
    return seen
"""


@pytest.mark.parametrize(
    ("optimizer", "schedule", "more", "becomes"),
    [
        ("SGD(model.parameters(), 0.1, momentum=0.8, weight_decay=0.1)", "StepLR(optimizer, 2)", "", "Momentum"),
        ("SGD(model.parameters(), lr=0.1)", "MultiStepLR(optimizer, [1, 3], 0.5)", "", "SGD"),
        ("Adam(model.parameters(), 0.1, (0.5, 0.9), weight_decay=1)", "CosineAnnealingLR(optimizer, 5)", "", "Adam"),
        ("AdamW(model.parameters(), lr=0.1)", "LambdaLR(optimizer, lambda n: 1 / (n + 1))", "", "AdamW"),
        (
            "Adam(model.parameters())",
            "ExponentialLR(optimizer, 0.5)",
            "seen.append(optimizer.param_groups[0]['lr'])",
            "",
        ),
        ("Adam(model.parameters(), 0.1)", "LinearLR(optimizer)", "", ""),
    ],
)
def test_optimizers_are_paddles_own_unless_the_code_needs_torchs(project, tmp_path, optimizer, schedule, more, becomes):
    conversion = native(project, TRAINING.format(optimizer=optimizer, schedule=schedule, more=more))
    after = conversion.target.files["model.py"].after
    assert f"paddle.optimizer.{becomes}(" in after if becomes else "paddle.optimizer" not in after
    ours = worker("Paddle code").call(exporting.called, conversion.save(tmp_path / "out") / "model.py", "losses")
    theirs = worker("torch code").call(exporting.called, tmp_path / "source" / "model.py", "losses")
    np.testing.assert_allclose(ours, theirs, rtol=1e-4)


def test_native_gradients_pass_a_group_norm_whose_result_is_overwritten(project):
    text = """class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix, self.norm, self.act = nn.Conv1d(4, 4, 1), nn.GroupNorm(2, 4), nn.SiLU(True)

    def forward(self, x):
        y = self.norm(self.mix(x))
        return self.act(y) + y
"""
    parity = ck.verify(native(project, text), drawn(2, 4, 5), entry="Net()", gradients=True)
    assert parity.ok, parity


def test_a_native_schedule_resumes(project, tmp_path):
    text = """def resumed():
    weight, saved = nn.Parameter(torch.zeros(())), None
    for _ in range(2):
        optimizer = torch.optim.SGD([weight], 1.0)
        schedule = torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.5)
        if saved:
            optimizer.load_state_dict(saved[0])
            schedule.load_state_dict(saved[1])
        for _ in range(3):
            optimizer.zero_grad()
            (-weight).backward()
            optimizer.step()
            schedule.step()
        saved = optimizer.state_dict(), schedule.state_dict()
    return weight.item()
"""
    file = native(project, text).save(tmp_path / "out") / "model.py"
    assert "StepDecay" in file.read_text()
    assert worker("Paddle code").call(exporting.called, file, "resumed") == 2 * (1 + 0.5 + 0.25)
