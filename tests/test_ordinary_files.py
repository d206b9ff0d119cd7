"""Folders and names as users really have them."""

import io
import resource
import shutil
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
import transformers
from onnx import helper, numpy_helper, parser

import convkit as ck
from convkit.formats.npz import read_npz

APPLE_DOUBLE = b"\0\5\26\7\0\2\0\0Mac OS X        " + bytes(100)
PADDLE = Path(__file__).parent / "data/paddle/models"


def through_macos(folder):
    for file in list(folder.rglob("*")):
        file.with_name(f"._{file.name}").write_bytes(APPLE_DOUBLE)
    (folder / "__MACOSX").mkdir()
    (folder / "__MACOSX/model.py").write_bytes(APPLE_DOUBLE)
    return folder


def project(folder):
    (folder / "pkg").mkdir(parents=True)
    (folder / "pkg/model.py").write_text("import torch\nx = torch.ones(2)\n")
    return folder


def translated(folder):
    out = ck.map(ck.load(folder)).save(folder.parent / "out")
    names = {file.relative_to(out).as_posix() for file in out.rglob("*") if file.is_file()}
    return {name for name in names if "paddle_compat" not in name and ".convkit" not in name}


def test_a_project_from_macos_is_translated(tmp_path):
    assert translated(through_macos(project(tmp_path / "p"))) == {"pkg/model.py"}


def test_a_paddle_folder_from_macos_loads(tmp_path):
    folder = through_macos(shutil.copytree(PADDLE / "if_true_pir", tmp_path / "m"))
    assert ck.verify(ck.map(ck.load(folder)), reference=folder / "io.npz").ok


def test_a_hugging_face_folder_from_macos_loads(tmp_path):
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1], layer_type="basic")
    transformers.ResNetModel(config).save_pretrained(tmp_path / "m")
    out = ck.map(ck.load(through_macos(tmp_path / "m"))).save(tmp_path / "out")
    assert not list((tmp_path / "out").glob("._*")) and out.exists()


def test_an_npz_zipped_on_macos_is_read(tmp_path):
    np.save(stream := io.BytesIO(), np.arange(3))
    with zipfile.ZipFile(tmp_path / "in.npz", "w") as archive:
        archive.writestr("x.npy", stream.getvalue())
        archive.writestr("__MACOSX/._x.npy", APPLE_DOUBLE)
    assert {name: data.tolist() for name, data in read_npz(tmp_path / "in.npz").items()} == {"x": [0, 1, 2]}


@pytest.mark.parametrize(
    "files",
    [
        ["env/pyvenv.cfg", "env/bin/tool.py"],
        ["envs/a/conda-meta/history", "envs/a/lib/python3.11/os.py"],
        ["pyvenv.cfg", "bin/tool.py", "lib/python3.11/site-packages/six.py"],
        ["vendor/six-1.0.dist-info/INSTALLER", "vendor/six.py"],
        ["web/node_modules/gyp/gyp.py"],
    ],
)
def test_an_environment_in_a_project_is_not_its_code(files, tmp_path):
    folder = project(tmp_path / "p")
    for name in files:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("print 'Python 2'")
    assert translated(folder) - {"pyvenv.cfg"} == {"pkg/model.py"}


def test_external_data_may_lie_in_more_files_than_a_process_can_open(tmp_path):
    count = 300
    model = parser.parse_model('<ir_version: 8, opset_import: ["": 17]> g (float[2000] x) => (float[2000] y) {}')
    model.graph.initializer.extend(numpy_helper.from_array(np.ones(2000, "f"), f"w{i}") for i in range(count))
    model.graph.node.append(helper.make_node("Sum", ["x", *(f"w{i}" for i in range(count))], ["y"]))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, all_tensors_to_one_file=False)
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, before[1]))
    try:
        (result,) = ck.load(tmp_path / "m.onnx").run({"x": np.zeros(2000, "f")})
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)
    assert (result == count).all()


@pytest.mark.parametrize("rows", [0, 2])
@pytest.mark.parametrize("name", ["cost_$_in_$", r"\$a$ $\frac$"])
def test_dollars_in_a_name_are_no_formula(name, rows, tmp_path):
    model = parser.parse_model(
        f'<ir_version: 8, opset_import: ["": 17]> g (float[{rows},3] x) => (y) {{ y = Relu (x) }}'
    )
    model.graph.node[0].output[0] = model.graph.output[0].name = model.graph.node[0].name = name
    parity = ck.verify(ck.map(ck.load(model)))
    parity.plot().savefig(io.BytesIO())
    parity.save_report(tmp_path / "report.html")
    assert name in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_size_that_gives_chunk_fewer_pieces_is_reported():
    class Last(torch.nn.Module):
        def forward(self, x):
            return x.chunk(3, 1)[-1]

    source = ck.load(Last().eval(), torch.randn(2, 9), dynamic_shapes={0: "b", 1: "t"})
    assert ck.verify(ck.map(source)).outputs
    with pytest.raises(ck.ConvkitError):
        source.trace({"x": np.ones((2, 4), "f")}, [source.graph.outputs[0].name])
