"""The four steps, as the README shows them."""

import onnx
import pytest
import torch

import convkit as ck
from tests.torch_cases import assert_file_matches


@pytest.mark.parametrize("opset", [11, 16, 18, 28])
def test_the_file_has_the_opset_asked_for_and_matches_at_other_shapes(demo, opset, tmp_path):
    path = ck.map(demo, to="onnx", opset=opset).save(tmp_path / "a folder" / "modèle.onnx")
    assert [(entry.domain, entry.version) for entry in onnx.load(path).opset_import] == [("", opset)]
    mask = torch.ones(5, 31, dtype=torch.int64)
    mask[0, 9:], mask[1] = 0, 0
    assert_file_matches(path, demo.module, torch.randint(256, (5, 31)), mask)


def test_convert_replaces_a_file_only_with_a_verified_model(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "m.onnx").write_text("earlier")
    with pytest.raises(ck.UnmappedError):
        ck.convert("demo-gap", "~/m.onnx")
    with pytest.raises(ck.MismatchError, match="soft_clip") as caught:
        ck.convert("demo-gap", "~/m.onnx", rules=ck.rule("demo.soft_clip")(lambda g, x, limit: x))
    assert len(caught.value.parity.culprits) == 1 and (tmp_path / "m.onnx").read_text() == "earlier"
    assert ck.convert("demo-cnn", "~/m.onnx").ok
    onnx.checker.check_model(tmp_path / "m.onnx", full_check=True)


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (lambda demo: ck.load("no/such/file.onnx"), "does not exist"),
        (lambda demo: ck.load("missing.pt2"), "does not exist"),
        (lambda demo: ck.load(42), "Cannot load a int"),
        (lambda demo: ck.load(torch.nn.ReLU()), "needs example inputs"),
        (lambda demo: ck.load(torch.nn.Linear(1, 1).state_dict()), "state_dict"),
        (lambda demo: ck.map("demo"), r"result of ck\.load"),
        (lambda demo: ck.map(demo, opset=99), "from 11 to 28"),
        (lambda demo: ck.map(demo, opset="16"), "whole number"),
        (lambda demo: ck.map(demo, to="tflite"), "only to 'onnx'"),
        (lambda demo: ck.map(demo, rules=[lambda g, x: x]), "not a rule"),
        (lambda demo: ck.rule(lambda g, x: x), "name of its op"),
        (lambda demo: ck.verify(demo), r"result of ck\.map"),
        (lambda demo: ck.verify(ck.map(demo), rtol=-1), "rtol must be"),
        (lambda demo: ck.map(demo).save(__file__ + "/m.onnx"), "Cannot write"),
    ],
)
def test_misuse_gets_one_clear_error(demo, step, cause):
    with pytest.raises(ck.ConvkitError, match=cause):
        step(demo)


@pytest.mark.parametrize("stage", ["Capturing", "Mapping", "Verifying"])
def test_a_listener_sees_progress_and_can_cancel(stage, tmp_path):
    def listener(label, done, total):
        if label == stage and done > 1:
            raise ck.Cancelled

    with pytest.raises(ck.Cancelled), ck.watch(listener):
        ck.convert("demo-cnn", tmp_path / "m.onnx")
    assert list(tmp_path.iterdir()) == []
