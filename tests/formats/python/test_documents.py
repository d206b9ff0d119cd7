import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import convkit as ck
from convkit.system.limits import PYTHON_DEPTH
from tests.greedy_files import CHAINS

CODE = "import torch\n# café\nif True:\n\ty = torch.tanh( x )"


def saved(path):
    return (ck.map(ck.load(path)).save(path.parent / "out", partial=True) / path.name).read_bytes()


def notebook(*cells):
    made = [{"cell_type": kind, "metadata": {}, "source": source} for kind, source in cells]
    return json.dumps({"cells": made, "metadata": {}, "nbformat": 4, "nbformat_minor": 4})


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(("head", "encoding"), [("", "utf-8"), ("", "utf-8-sig"), ("# coding: latin-1\n", "latin-1")])
@pytest.mark.parametrize("tail", ["", "\n"])
def test_encoding_and_line_ends_stay(tmp_path, end, head, encoding, tail):
    data = (head + CODE + tail).replace("\n", end).encode(encoding)
    (tmp_path / "mödel 1.PY").write_bytes(data)
    assert saved(tmp_path / "mödel 1.PY") == data.replace(b"torch", b"paddle")


def test_a_notebook_keeps_its_markdown_and_magics(tmp_path):
    cells = [
        ("markdown", "About torch.tanh"),
        ("code", ["%matplotlib inline\n", "!pip list\n", "import torch  # first"]),
        ("code", "%%bash\necho $HOME"),
        ("code", ""),
        ("code", "%%time\nfor n in ():\n    files = !ls\n    %time y = torch.tanh(x)\nn = (5\n% 2)\nlen?\n"),
    ]
    (tmp_path / "a.ipynb").write_text(notebook(*cells))
    after = [cell["source"] for cell in json.loads(saved(tmp_path / "a.ipynb"))["cells"]]
    expected = [source for _, source in cells]
    expected[1], expected[4] = [*expected[1][:2], "import paddle  # first"], expected[4].replace("torch", "paddle")
    assert after == expected


def test_a_gap_in_a_notebook_names_its_cell(tmp_path):
    (tmp_path / "a.ipynb").write_text(notebook(("code", "import torch"), ("markdown", ""), ("code", "\ntorch.nope()")))
    (gap,) = ck.map(ck.load(tmp_path / "a.ipynb")).gaps
    assert (gap.origin.module, gap.origin.line, gap.origin.text) == ("cell 3", 2, "torch.nope()")


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.py", b"import torch\ndef f(:\n", "line 2: syntax error"),
        ("a.py", b"", "empty"),
        ("a.py", b"x = 1\n\n# \xff", "encoding"),
        ("a.py", "import torch".encode("utf-16-le"), "null bytes"),
        ("a.py", b"x = " + b"(" * 5000 + b")" * 5000, "links in one chain"),
        ("a.py", b"x = " + b"(" * 500 + b")" * 500, "nested"),
        ("a.ipynb", b"{", "not a Jupyter notebook"),
        ("a.ipynb", b"{}", "lacks 'cells'"),
        ("a.ipynb", notebook(("code", "x = 1"), ("code", "def f(:")).encode(), "cell 2, line 1"),
    ],
    ids=range(9),
)
def test_bad_files_are_named_with_the_cause(tmp_path, name, data, message):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(ck.ConvkitError, match=f"{name}.*{message}"):
        ck.load(tmp_path / name)


@given(st.randoms(use_true_random=False))
def test_a_damaged_file_is_translated_or_refused(tmp_path_factory, random):
    for name, text in (("a.py", CODE), ("a.ipynb", notebook(("code", "%time 1\n" + CODE)))):
        data = bytearray(text.encode())
        data[random.randrange(len(data))] = random.randrange(256)
        (path := tmp_path_factory.mktemp("damaged") / name).write_bytes(data)
        try:
            assert saved(path)
        except ck.ConvkitError as error:
            assert name in str(error)


@pytest.mark.parametrize("kind", CHAINS)
def test_a_chain_just_within_the_limit_is_translated(kind, tmp_path):
    (tmp_path / "a.py").write_text(f"import torch\nk = 1\n{CHAINS[kind](PYTHON_DEPTH.most - 10)}\n")
    assert b"torch.ones" not in saved(tmp_path / "a.py")
