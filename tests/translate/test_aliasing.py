"""A change in place reaches every alias and view, in values, gradients and exports, or it raises."""

import numpy as np
import onnxruntime
import pytest

import convkit as ck
from convkit.system.worker import worker
from tests.translate import exporting
from tests.translate.models import PREAMBLE, drawn


@pytest.mark.parametrize("style", ["exact", "native"])
def test_an_update_of_a_computed_target_reaches_its_aliases_and_calls_once(project, style):
    text = f"""{PREAMBLE}class Net(nn.Module):
    def forward(self, x):
        first, second, third, keys = x * 2, x * 3, x * 4, [2, 1, 1, 0]
        table = [first, [x, second]]
        table[keys.pop()] += x
        table[keys.pop()][keys.pop()] *= x
        (lambda: third)()[: keys.pop(), 1] -= x[:2, 0]
        return first, second, third, x + len(keys)
"""
    parity = ck.verify(project(model=text).remap(style=style), drawn(3, 4), entry="Net()")
    assert parity.ok, parity


HIDDEN_VIEWS = """
import collections, logging, queue, threading, types
import numpy as np
from google.protobuf.json_format import Error
class Box: pass
class Slots: __slots__ = ("view",)
net, box, slots, space = nn.Sequential(nn.Identity()), Box(), Slots(), types.SimpleNamespace(deep=[{}])
numbers, records, cells = [0] * 20_000, [[0] for _ in range(3000)], np.empty(1, object)
chain, local, waiting = collections.ChainMap(), threading.local(), queue.Queue()
"""

HIDING = """
def keep_{index}(view):
    global kept
    {hide}
def gradient_{index}():
    x = torch.ones(2, 3, requires_grad=True)
    y = x * 2
    keep_{index}(y[0])
    y *= 5
    {find}.sum().backward()
    return x.grad.tolist()
"""

PLACES = "kept net[0].view box.view Box.view slots.view space.deep[0]['a'] numbers[7] records[7][0] chain['a']"

HIDDEN = [(f"{place} = view", place) for place in [*PLACES.split(), "local.view"]] + [
    ("kept = lambda: view", "kept()"),
    ("kept = (each for each in [view])", "next(kept)"),
    ("waiting.put(view)", "waiting.get()"),
    ("kept = logging.makeLogRecord({'view': view})", "kept.view"),
    ("kept = Error(view)", "kept.args[0]"),
    ("cells.fill([view])", "cells[0][0]"),
]


def test_a_gradient_follows_a_view_whatever_holds_it(project, tmp_path):
    cases = (HIDING.format(index=index, hide=hide, find=find) for index, (hide, find) in enumerate(HIDDEN))
    conversion = project(model=PREAMBLE + HIDDEN_VIEWS + "".join(cases))
    exact, own = (conversion.remap(style=style).save(tmp_path / style) / "model.py" for style in ("exact", "native"))
    for index, case in enumerate(HIDDEN):
        assert worker("Paddle code").call(exporting.called, exact, f"gradient_{index}") == [[10] * 3, [0] * 3], case
        with pytest.raises(ck.ConvkitError, match="would miss this change"):
            worker("Paddle code").call(exporting.called, own, f"gradient_{index}")


BLOCK = """
class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.act = nn.Linear(4, 4), nn.LeakyReLU(0.3, inplace=True)
        self.chain = nn.Sequential(nn.Linear(4, 4), nn.ReLU(True), nn.Linear(4, 4))
    def forward(self, x):
        out = self.chain(x)
        out += F.relu(self.a(x), inplace=True)
        return self.act(out)
"""


def test_a_usual_block_needs_no_search_for_views_until_it_is_hooked(project, tmp_path):
    conversion = project(model=PREAMBLE + BLOCK)
    assert conversion.target.files["model.py"].after.count("unshared") == 4
    parity = ck.verify(conversion, drawn(4, 4), entry="Block()", gradients=True)
    assert parity.ok, parity
    seen, expected = worker("Paddle code").call(exporting.hooked, conversion.save(tmp_path / "out") / "model.py")
    np.testing.assert_allclose(seen, expected)


@pytest.mark.parametrize("style", ["exact", "native"])
@pytest.mark.parametrize(
    "body",
    [
        "y = self.a(x); self.act(y); return y",
        "seen, block = [x], self\n  for layer in block.chain: seen.append(layer(seen[-1]))\n  return seen[1]",
    ],
)
def test_a_change_in_place_is_kept_where_another_file_calls_the_layer(project, style, body):
    text = f"from block import Block\nclass Net(Block):\n def forward(self, x):\n  {body}\n"
    conversion = project(block=PREAMBLE + BLOCK, model=text).remap(style=style)
    assert conversion.target.files["block.py"].after.count("unshared") == (3 if style == "exact" else 0)
    parity = ck.verify(conversion, drawn(4, 4), entry="model:Net()")
    assert parity.ok, parity


def test_a_gradient_follows_a_view_that_waits_in_an_expression(project):
    text = """class Net(nn.Linear):
        def forward(self, x):
            y = F.linear(x, self.weight)
            return y[0] + y.mul_(3), torch.cat([y.t(), F.relu(y, inplace=True)])
    """
    parity = ck.verify(project(model=PREAMBLE + text), drawn(4, 4), entry="Net(4, 4)", gradients=True)
    assert parity.ok, parity


@pytest.mark.parametrize("style", ["exact", "native"])
def test_an_export_follows_a_change_to_an_earlier_operand_and_keeps_repeated_results(project, tmp_path, style):
    text = """class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.act = nn.LeakyReLU(0.5, inplace=True)
        def forward(self, x):
            y = x - 2 * self.act(x)
            z = torch.cat([y, self.act(y)], 1)
            return z, z
    """
    conversion, x = project(model=PREAMBLE + text).remap(style=style), drawn(2, 3)
    saved = worker("Paddle code").call(exporting.saved, conversion.save(tmp_path / "out") / "model.py", "Net", {}, x)
    found = onnxruntime.InferenceSession(ck.map(ck.load(saved)).save(tmp_path / "model.onnx")).run(None, {"x": x})
    np.testing.assert_allclose(found, [np.tile(-0.5 * x, 2)] * 2)


@pytest.mark.parametrize("style", ["exact", "native"])
@pytest.mark.parametrize(
    "body",
    [
        "row = y[:, 0]; row += 1; return y",
        "self.row = y[:, 0]; y += 1; return self.row",
        "return y[:, :2] + y.mul_(2)[:, 1:]",
        "return y[:, np.squeeze(np.argwhere(y[0].numpy()))]",
    ],
)
def test_what_an_export_would_lose_raises(project, tmp_path, style, body):
    text = f"import numpy as np\nclass Net(nn.Module):\n def forward(self, x):\n  y = x * 2\n  {body}\n"
    out = project(model=PREAMBLE + text).remap(style=style).save(tmp_path / "out")
    with pytest.raises(ck.ConvkitError, match="cannot be exported"):
        worker("Paddle code").call(exporting.saved, out / "model.py", "Net", {}, drawn(2, 3))


@pytest.mark.parametrize("shift", ["y[:, 1:] = y[:, :-1]", "y[:, 1:].copy_(y[:, :-1])"])
def test_a_copy_that_torch_leaves_undefined_raises(project, tmp_path, shift):
    conversion = project(model=f"{PREAMBLE}def shifted():\n y = torch.rand(2, 3)\n {shift}\n")
    with pytest.raises(ck.ConvkitError, match="overlaps its source"):
        worker("Paddle code").call(exporting.called, conversion.save(tmp_path / "out") / "model.py", "shifted")
