import ast
import io
import pickle
import tokenize

import numpy as np
import pytest

import convkit as ck
from convkit.translate import library


def comments(text):
    return sorted(t.string for t in tokenize.generate_tokens(io.StringIO(text).readline) if t.type == tokenize.COMMENT)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("import torch as T\ny = T.tanh( x )", "import paddle\ny = paddle.tanh( x )"),
        ("from torch import *\ny = tanh(1)", "import paddle\ny = paddle.tanh(1)"),
        ("from torch.nn import Module as M\nM()", "from paddle.nn import Layer as M\nM()"),
        ("from torch.nn import Linear\nLinear(1, 2)", "from paddle_compat import Linear\nLinear(1, 2)"),
        ("import os, torch\ntorch.zeros(2, n)", "import paddle\nimport os\npaddle.zeros([2, n])"),
        ("import torch\nF = torch.nn.functional\nF.tanh(x)", "import paddle\npaddle.tanh(x)"),
        ("import torch.nn as nn\ngetattr(nn, 'Tanh')()", "import paddle\npaddle.nn.Tanh()"),
        ("import torch\nf = lambda torch: torch.foo", "import paddle\nf = lambda torch: torch.foo"),
        ("import torch\n[torch.foo for torch in x]", "import paddle\n[torch.foo for torch in x]"),
        ("import torch\ntorch.int8\ntorch = 3\ntorch.foo", "import paddle\npaddle.int8\ntorch = 3\ntorch.foo"),
        ("import torch\npaddle = torch.int8", "import paddle as paddle_\npaddle = paddle_.int8"),
        ("import torch\nif a:\n    torch.backends.cudnn.benchmark = True\n", "import paddle\nif a:\n    pass\n"),
        ("def f():\n    import torch\n    torch.int8\n", "def f():\n    import paddle\n    paddle.int8\n"),
        (
            "try:\n    import torch\nexcept ImportError:\n    torch = None\nif torch is None:\n    pass\n",
            "try:\n    import paddle\nexcept ImportError:\n    paddle = None\nif paddle is None:\n    pass\n",
        ),
    ],
)
def test_names_resolve_by_scope(translate, before, after):
    assert translate(before) == after


def test_what_is_surely_no_tensor_stays_as_it_is(translate):
    text = """\
import numpy as np
def f(line, n: int):
    a = np.ones(3)
    total, items = 0, [3, 1]
    total += a.max() * a.sum(axis=0)
    items.sort()
    return line.split(","), np.max(a), n * n, "torch.nn.Linear"
"""
    assert translate("import torch\n" + text) == "import paddle\n" + text


def test_every_comment_survives(translate):
    text = """\
#!/usr/bin/env python
import torch  # a
# b
from torch import (  # c
    nn,  # d
    cat,  # e
)
import torch.nn.functional as F  # f
torch.backends.cudnn.benchmark = True  # g
def forward(x, mask):
    y = (x  # h
         .max(  # i
             1)  # j
         .values * # k
         mask)
    y += (torch  # l
          .zeros(2,  # m
                 3))
    return F.relu(y,  # n
                  inplace=True)  # o
# p
"""
    assert comments(translate(text)) == comments(text)
    assert translate(text).startswith("#!")


def test_every_gap_is_listed_with_its_line_and_marked(project, tmp_path):
    conversion = project(
        model="""\
        import torch
        import timm
        a = torch.nn.EmbeddingBag(3, 2, scale_grad_by_freq=True)
        if torch.made_up(a):
            torch.zeros(2, names=["n"]).to_sparse()
        """
    )
    found = [(gap.op, gap.origin.line) for gap in conversion.gaps]
    assert found[:3] == [("timm", 2), ("torch.nn.EmbeddingBag", 3), ("torch.made_up", 4)]
    assert found[3:] == [("torch.zeros", 5), ("torch.Tensor.to_sparse", 5)]
    with pytest.raises(ck.UnmappedError, match="scale_grad_by_freq"):
        conversion.save(tmp_path / "out")
    assert not (tmp_path / "out").exists()
    text = (conversion.save(tmp_path / "out", partial=True) / "model.py").read_text()
    assert ast.parse(text) and text.count("# TODO(convkit):") == 5


def test_a_users_rule_fills_a_gap_or_replaces_ours(project):
    @ck.rule("torch.special.i1")
    def bessel(g, input):
        return g.paddle.i1(input)

    @ck.rule("torch.Tensor.sum")
    def total(g, input, dim=0):
        return f"paddle.nansum({input} * 1, {dim})"

    conversion = project([bessel, total], model="import torch\ny = torch.special.i1(input=x)\nz = (y + 1).sum(2)\n")
    expected = "import paddle\ny = paddle.i1(x)\nz = paddle.nansum((y + 1) * 1, 2)\n"
    assert conversion.target.files["model.py"].after == expected
    assert [mapping.status for mapping in conversion.mappings] == ["custom", "custom"]
    (gap,) = project([bessel], model="import torch\ntorch.special.i1(x, out=y)\n").gaps
    assert "out" in gap.reason and gap.traceback


def test_mapping_runs_nothing(project, tmp_path):
    project(model=f"import torch\nopen({str(tmp_path / 'ran')!r}, 'w')\n")
    assert not (tmp_path / "ran").exists()


def test_a_project_runs_without_torch(project, tmp_path, run_without_torch):
    conversion = project(
        INIT="",
        common="import torch\nimport torch.nn as nn\nfrom torch.nn import Linear\n",
        parts__INIT="",
        parts__scores="def best(scores):\n    return scores.max(1)[1]\n",
        net="""\
        from .common import *
        from .common import nn
        from .parts.scores import best
        layer = nn.Sequential(Linear(2, 3))
        print(best(torch.tensor([[1.0, 3.0]])).tolist(), list(layer[0].weight.shape))
        """,
    )
    (tmp_path / "source" / "notes.txt").write_bytes(b"\xff")
    out = ck.map(ck.load(tmp_path / "source")).save(tmp_path / "out")
    assert (out / "notes.txt").read_bytes() == b"\xff"
    assert "Conv2d" not in conversion.target.helper and "class Linear" in conversion.target.helper
    assert run_without_torch("import out.net", tmp_path) == "[1] [3, 2]\n"


def test_saving_never_touches_the_source(project, tmp_path):
    conversion, source = project(model="import torch\ntorch.cat(x)\n"), tmp_path / "source"
    (tmp_path / "link").symlink_to(source)
    single = ck.map(ck.load(source / "model.py"))
    for each, place in [(conversion, source), (conversion, source / "in"), (single, tmp_path / "link")]:
        with pytest.raises(ck.ConvkitError, match="source"):
            each.save(place)
    assert [path.name for path in source.iterdir()] == ["model.py"]


def test_a_second_translation_keeps_what_the_first_needs(tmp_path):
    for name in ("cat", "gather"):
        (tmp_path / f"{name}.py").write_text(f"import torch\nf = torch.{name}\n")
        ck.map(ck.load(tmp_path / f"{name}.py")).save(tmp_path / "out")
    assert {"cat", "gather"} <= library.contents((tmp_path / "out" / "paddle_compat.py").read_text())[0]


def test_each_helper_brings_all_that_it_needs():
    for helper in library.helpers().values():
        known = helper.part.names | helper.part.imports.keys()
        nodes = list(ast.walk(helper.node))
        local = {node.arg for node in nodes if isinstance(node, ast.arg)}
        local |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
        called = {getattr(node.func, "id", "") for node in nodes if isinstance(node, ast.Call)}
        hidden = (called & known & local) - set(helper.needs)
        assert not hidden, f"{helper.name} both binds and calls {hidden}"


def test_cifar_is_read_from_torchvisions_folder(project, tmp_path, run_without_torch):
    text = "from torchvision import datasets\nimage, label = datasets.CIFAR10('.', train=False)[1]\n"
    out = project(model=text + "print(image.getpixel((1, 0)), label)\n").save(tmp_path / "out")
    planes = np.arange(2 * 3072).reshape(2, 3072) // 1024
    (out / "cifar-10-batches-py").mkdir()
    batch = pickle.dumps({"data": planes.astype("uint8"), "labels": [4, 7]}, 2)
    (out / "cifar-10-batches-py" / "test_batch").write_bytes(batch)
    assert run_without_torch("import model", out) == "(3, 4, 5) 7\n"


def test_files_that_star_import_each_other_are_resolved_at_once(project):
    files = {f"nets__part{index}": "from nets import *\nlayer = nn.ReLU(), missing\n" for index in range(12)}
    stars = "".join(f"from .part{index} import *\n" for index in range(12))
    conversion = project(**files, nets__INIT=stars + "from torch import nn\n")
    assert not conversion.gaps and "paddle.nn.ReLU()" in conversion.target.files["nets/part7.py"].after


def test_a_method_that_is_chosen_as_the_code_runs_is_a_gap(project):
    conversion = project(model="import torch\nx = torch.ones(2)\ngetattr(x, name)(0)\ngetattr(other, name)(0)\n")
    assert [gap.origin.line for gap in conversion.gaps] == [3]


def test_only_indexing_that_may_go_wrong_goes_through_a_helper(translate):
    after = translate(
        """\
        import torch
        def forward(x: torch.Tensor, ids, table):
            fresh = torch.zeros(3, 4)
            fresh[0] = x[1:, 0]
            x[0] = table["key"]
            return fresh, x[:, ids]
        """
    )
    assert "    fresh[0] = x[1:, 0]" in after and 'compat.writing(x)[0] = table["key"]' in after
    assert "compat.reading(x)[:, ids]" in after


@pytest.mark.parametrize(
    ("use", "kind"),
    [
        ("x = torch.tanh(net[0](x))[1:]", "paddle.nn.Sequential"),
        ("net[-1] = other", "compat.Sequential"),
        ("net[1:]", "compat.Sequential"),
    ],
)
def test_sequential_stays_paddles_own_unless_the_project_reshapes_one(project, use, kind):
    use = f"import torch\nfrom model import net\n{use}\n"
    conversion = project(model="from torch import nn\nnet = nn.Sequential(nn.Tanh())\n", train=use)
    assert f"net = {kind}(" in conversion.target.files["model.py"].after


def test_a_sublayer_that_one_of_paddles_methods_would_hide_is_a_gap(project):
    text = "from torch import nn\nclass Net(nn.Module):\n  def __init__(self):\n    self.sublayers = nn.ModuleList()\n"
    (gap,) = project(model=text).gaps
    assert gap.origin.line == 4 and "sublayers" in gap.reason
    assert not project(model=text.replace("nn.ModuleList()", "list()")).gaps


def test_an_optional_library_that_needs_torch_gives_way_to_the_codes_own_fallback(project, run_without_torch, tmp_path):
    text = "try:\n    from apex.normalization import FusedLayerNorm as Norm\nexcept ImportError:\n    {}\n"
    assert project(model="import torch\n" + text.format("raise")).gaps
    project(model=text.format("from torch.nn import LayerNorm as Norm")).save(tmp_path / "out")
    assert run_without_torch("import model; print(model.Norm(3).weight.shape[0])", tmp_path / "out") == "3\n"
