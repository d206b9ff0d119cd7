"""Exported programs and their files."""

import io
import json
import pickle
import zipfile

import pytest
import torch

import convkit as ck
from tests.torch_cases import assert_file_matches


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(4, 4)

    def forward(self, x, *, scale):
        y = self.linear(x) * scale
        y[:, 0] = 1
        return {"flat": y.reshape(x.shape[0] * 2, 2), "nothing": None}


@pytest.fixture(scope="module")
def exported():
    model = Net()
    shapes = {"x": {0: torch.export.Dim("n", max=64)}, "scale": None}
    return model, torch.export.export(model, (torch.randn(3, 4),), {"scale": torch.ones(4)}, dynamic_shapes=shapes)


@pytest.fixture
def saved(exported, tmp_path):
    torch.export.save(exported[1], tmp_path / "net.pt2")
    return tmp_path / "net.pt2"


def rewrite(path, ending, change):
    with zipfile.ZipFile(io.BytesIO(path.read_bytes())) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if name.endswith(ending) else old.read(name))


@pytest.mark.parametrize("kind", ["object", "file"])
def test_a_program_converts_with_its_dynamic_axes(kind, exported, saved, tmp_path):
    what = exported[1] if kind == "object" else saved.rename(tmp_path / "mon modèle.PT2")
    parity = ck.convert(what, tmp_path / "net.onnx")
    assert [output.name for output in parity.outputs] == ["flat"]
    assert "second size" in [run.case for run in parity.runs]
    assert {layer.origin.file for layer in parity.layers if layer.op.startswith("aten.")} == {__file__}
    assert [each.condition for each in parity.conversion.source.assumptions] == ["batch <= 64"]
    assert_file_matches(tmp_path / "net.onnx", exported[0], torch.randn(9, 4), scale=torch.randn(4))


def test_a_pickle_is_not_run_without_trust(saved, tmp_path):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    rewrite(saved, "sample_inputs/model.pt", lambda _: pickle.dumps(Touch()))
    with pytest.raises(ck.ConvkitError, match="trust=True"):
        ck.load(saved)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("old", "new"),
    [(b"Symbol(", b"__import__('os').getpid() + Symbol("), (b"torch.ops.aten.linear.default", b"torch.os.getpid")],
)
def test_code_in_the_graph_is_not_run_without_trust(saved, old, new):
    rewrite(saved, "models/model.json", lambda data: data.replace(old, new))
    with pytest.raises(ck.ConvkitError, match="could run code"):
        ck.load(saved)


def test_a_tensor_larger_than_its_data_is_refused(saved):
    def inflate(data):
        tree = json.loads(data)
        tree["config"]["linear.bias"]["tensor_meta"]["sizes"][0]["as_int"] = 2**40
        return json.dumps(tree)

    rewrite(saved, "weights_config.json", inflate)
    with pytest.raises(ck.ConvkitError, match="claims the shape"):
        ck.load(saved)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda data: b"", "empty"),
        (lambda data: data[: len(data) // 2], "not a readable"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (lambda data: b"<!DOCTYPE html><html>", "HTML"),
    ],
)
def test_a_broken_file_is_named_with_its_cause(saved, content, cause):
    saved.write_bytes(content(saved.read_bytes()))
    with pytest.raises(ck.ConvkitError, match=rf"net\.pt2.*{cause}"):
        ck.load(saved)


@pytest.mark.parametrize("name", ["weights.pt", "weights.pt2"])
def test_a_state_dict_is_explained(name, tmp_path):
    torch.save(Net().state_dict(), tmp_path / name)
    with pytest.raises(ck.ConvkitError, match="state_dict"):
        ck.load(tmp_path / name)
