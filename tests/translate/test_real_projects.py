"""Projects as people keep them: with files that do not parse, notebooks that only IPython reads, and old imports."""

import json

import numpy as np
import pytest

import convkit as ck

MODEL = "import torch\nclass Net(torch.nn.Module):\n    def forward(self, x):\n        return torch.relu(x)\n"


def notebook(*cells):
    cells = [
        {"cell_type": "code", "source": each, "outputs": [], "metadata": {}, "execution_count": 1} for each in cells
    ]
    return json.dumps({"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 4})


def test_a_file_that_cannot_be_read_stops_only_itself(tmp_path):
    unread = {"old.py": b"import torch\nprint 'x'\n", "latin.py": b"s = '\xe9'\n", "cut.ipynb": b'{"cells": ['}
    (source := tmp_path / "source").mkdir()
    for name, data in {"model.py": MODEL.encode(), "config.json": b'{"model_type": "resnet"}', **unread}.items():
        (source / name).write_bytes(data)
    conversion = ck.map(ck.load(source))
    assert sorted(note.split()[0] for note in conversion.source.notes) == sorted(unread)
    assert ck.verify(conversion, np.ones(2, "float32"), entry="model:Net()").ok
    with pytest.raises(ck.ConvkitError, match=r"old\.py, line 2: syntax error"):
        ck.verify(conversion, np.ones(2, "float32"), entry="old:Net()")
    with pytest.warns(ck.ConvkitWarning, match=r"old\.py uses torch"):
        out = conversion.save(tmp_path / "out")
    assert {name: (out / name).read_bytes() for name in unread} == unread
    with pytest.raises(ck.ConvkitError, match="syntax error"):
        ck.load(source / "old.py")


def test_automagics_indents_and_prompts_are_read_as_ipython_reads_them(tmp_path):
    kept = ["conda install pytorch", "mkdir -p data/raw", "ls -l", "load_ext autoreload", "cat = 1"]
    changed = ["  x = torch.ones(1)\n  if x:\n      y = x", ">>> torch.ones(2)", "time z = torch.ones(3)"]
    (file := tmp_path / "n.ipynb").write_text(notebook(*kept, MODEL, *changed))
    conversion = ck.map(ck.load(file))
    cells = [
        each["source"] for each in json.loads((conversion.save(tmp_path / "out") / file.name).read_text())["cells"]
    ]
    assert cells[: len(kept)] == kept
    assert all("paddle.ones" in cell for cell in cells[-3:]) and cells[-1].startswith("time z")
    assert ck.verify(conversion, np.ones(2, "float32"), entry="Net()").ok


def test_an_import_that_torch_has_dropped_takes_the_codes_own_fallback(project, run_without_torch, tmp_path):
    text = """\
        import torch
        try:
            from torch._six import container_abcs, inf
        except ImportError:
            import collections.abc as container_abcs
            from torch import inf
        try:
            from torch import irfft
        except ImportError:
            irfft = None
        print(container_abcs.Sized.__name__, inf, irfft and irfft(1), torch.ones(1).item())
        """
    assert run_without_torch("import model", project(model=text).save(tmp_path / "out")) == "Sized inf None 1.0\n"
    assert project(model="try:\n    from torch import irfft\nexcept ImportError:\n    raise\nirfft(1)\n").gaps
