"""A report holds no absolute path, and no source text but the statements that made the ops."""

import runpy

import onnx
import pytest
import torch

import convkit as ck

CODE = """import torch
import convkit as ck
class Net(torch.nn.Module):
    key = "SECRET"
    def forward(self, x):
        return torch.tanh(x) + ("#" == "")  # SECRET
    other = "SECRET"
@ck.rule("aten.tanh")
def wrong(g, x):
    '''SECRET'''
    return g.Sigmoid(x)  # SECRET
@ck.rule("aten.tanh")
def broken(g, x):
    return open(__file__ + ".missing", "r" or "SECRET")
wrong_call = ck.rule("torch.tanh")(lambda g, x: g.paddle.sin(x))
"""
MODEL = CODE[: CODE.index("@ck")].replace("import convkit as ck\n", "")


@pytest.fixture(params=["plain", "Jo & Sam's files"])
def folder(request, tmp_path):
    (folder := tmp_path / "PRIVATE" / request.param / "PRIVATE").mkdir(parents=True)
    (folder / "mine.py").write_text(CODE)
    (folder / "model.py").write_text(MODEL)
    return folder


def results(folder):
    mine, x = runpy.run_path(str(folder / "mine.py")), torch.randn(2, 4)
    source = ck.load(mine["Net"]().eval(), x)
    wrong = ck.map(source, rules=mine["wrong"])
    yield ck.inspect(ck.map(source, rules=mine["broken"]))
    yield ck.verify(wrong)
    yield ck.audit(source, wrong.save(folder / "theirs.onnx"))
    yield ck.verify(ck.map(ck.load(folder / "model.py"), rules=mine["wrong_call"]), x, entry="Net()")


def test_a_report_names_the_statement_and_nothing_round_it(folder, tmp_path):
    for number, result in enumerate(results(folder)):
        for name in ("report.html", "report.json"):
            text = result.save_report(tmp_path / name).read_text(encoding="utf-8")
            assert "SECRET" not in text and "PRIVATE" not in text and str(tmp_path) not in text, (number, name)
            assert "Jo &" not in text and ("model.py" if number == 3 else "torch.tanh(x) + (") in text


def test_a_notebook_still_shows_the_lines_round_a_culprit(folder):
    _, parity, *_ = zip(results(folder), range(2), strict=False)
    assert "SECRET" in parity[0].culprits[0]._repr_html_()


def test_names_that_look_like_paths_are_kept():
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> g (float[2] x) => (float[2] y) { y = Relu(x) }'
    )
    model.graph.node[0].name = "/encoder/layer.0/Relu"
    assert ck.verify(ck.map(ck.load(model))).to_dict()["parity"]["layers"][0]["name"] == "/encoder/layer.0/Relu"


def test_a_report_is_not_saved_over_the_file_that_it_audits(tmp_path):
    source = ck.load(torch.nn.Tanh().eval(), torch.randn(3))
    path = ck.map(source).save(tmp_path / "theirs.onnx")
    (tmp_path / "report.json").symlink_to(path)
    before = path.read_bytes()
    with pytest.raises(ck.ConvkitError):
        ck.audit(source, path).save_report(tmp_path / "report.json")
    assert path.read_bytes() == before
