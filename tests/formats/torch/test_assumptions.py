"""What a model's Python code takes for granted about sizes and values is converted, or checked in the file."""

import json
import math

import onnx
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import convkit as ck
from tests.torch_cases import Function, assert_file_matches, assert_file_stops, load

AXES = [{0: "batch", 1: "length"}]
X = torch.randn(3, 5, 4, generator=torch.Generator().manual_seed(0))


def saved(function, tmp_path, example=X, dynamic_shapes=AXES, suffix=".onnx", **options):
    path = tmp_path / f"m{suffix}"
    return ck.convert(Function(function), path, example, dynamic_shapes=dynamic_shapes, **options).conversion, path


def conditions(conversion):
    return [assumption.condition for assumption in conversion.source.assumptions]


def ops(conversion):
    return [node.op for node in conversion.graph.nodes]


def five_guards(x):
    for bound in (6, 7, 8, 9, 2000):
        if x.shape[1] > bound:
            x = x + bound
    return x


def padded_if_needed(x):
    length = x.shape[1]
    if length % 4:
        x = F.pad(x, (0, 0, 0, -length % 4), value=1.0)
    return x.unflatten(1, (-1, 4)).sum(2)


def two_harmless_branches_that_meet(x):
    long, wide = 0, 0
    if x.shape[1] > 6:
        long = 1
    if x.shape[0] > 4:
        wide = 1
    return x * 2 if long and wide else x * 3


def through_a_python_number(x):
    scale = 2.0 if x.shape[1] > 6 else 3.0
    return (x * scale).sin() * scale


def writes_on_one_side(x):
    y = x * 2
    first = y[:, :1]
    if x.shape[1] > 6:
        first.zero_()
    return y, first


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x if x.shape[1] == 1 else x - x.mean(1, keepdim=True),
        lambda x: x.new_ones(4) if x.shape[0] == 0 else x.sum((0, 1)),
        lambda x: x * 2 if x.numel() else x.new_ones(1, 1, 4),
        lambda x: x.sin() if x.shape[1] <= 2000 else x.cos(),
        lambda x: x.sin() if x.shape[0] == x.shape[1] else x.cos(),
        lambda x: x.sin() if x.shape[:2] == (2, 8) else x.cos(),
        lambda x: x.sin() if x.shape[1] in (1, 7) or 4 < x.shape[0] < 6 else x.cos(),
        lambda x: x.sin() if x.shape[1] / 2 > 3.2 else x.cos(),
        lambda x: x.squeeze().sum(),
        five_guards,
        padded_if_needed,
        two_harmless_branches_that_meet,
        through_a_python_number,
        writes_on_one_side,
    ],
)
def test_a_branch_on_a_size_is_right_on_every_side(function, tmp_path):
    conversion, path = saved(function, tmp_path)
    assert not conditions(conversion)
    for sizes in [(3, 5), (2, 1), (1, 1), (0, 4), (2, 8), (5, 7), (5, 3), (6, 6), (1, 9), (1, 10), (1, 2001)]:
        assert_file_matches(path, Function(function), torch.randn(*sizes, 4))


def test_the_one_square_of_an_area_is_found(tmp_path):
    def positions(x):  # as DINOv2 tells its native resolution
        return x + 1 if (x.shape[0] // 14) * (x.shape[1] // 14) == 37 * 37 and x.shape[0] == x.shape[1] else x * 2

    conversion, path = saved(positions, tmp_path, torch.randn(224, 224))
    assert not conditions(conversion)
    for sizes in [(518, 518), (518, 520), (224, 224)]:
        assert_file_matches(path, Function(positions), torch.randn(sizes))


def refuses_long_inputs(x):
    if x.shape[1] > 5000:
        raise ValueError("too long")
    return x * 2


def blocks(x):
    return x[:, 0] * [1.0, 2.0, 5.0][x.shape[1] // 4]


def blocks_in_python(x):
    return x[:, 0] * math.factorial(x.shape[1] // 4)


def halves(x):
    first, second = x.chunk(2, 1)
    return first.sum(1) - second.sum(1)


def through_a_copy(x):
    y = x * 2
    y.transpose(0, 1).flatten().zero_()
    return y


@pytest.mark.parametrize(
    ("function", "condition", "inside", "outside"),
    [
        (lambda x: x.squeeze(1), "length != 1", (1, 2), (2, 1)),
        (lambda x: x if x.shape[1] < 3000 else x[0], "length < 3000", (1, 2999), (1, 3000)),
        (lambda x: torch.ones(2) if x.shape[0] else (x, x), "batch != 0", (1, 0), (0, 2)),
        (refuses_long_inputs, "length <= 5000", (1, 5000), (1, 5001)),
        (blocks, "finds the item", (2, 11), (2, 12)),
        (blocks_in_python, "length // 4 == 1", (2, 7), (2, 8)),
        (halves, "gives 2 pieces", (2, 2), (2, 1)),
        (through_a_copy, "makes a copy", (2, 2), (1, 3)),
    ],
)
def test_what_cannot_be_converted_is_checked_in_the_file(function, condition, inside, outside, tmp_path):
    conversion, path = saved(function, tmp_path)
    (assumption,) = conversion.source.assumptions
    assert condition in assumption.condition and assumption.origin.file == __file__
    assert_file_matches(path, Function(function), torch.randn(*inside, 4))
    assert_file_stops(path, str(assumption), torch.randn(*outside, 4))


def test_a_branch_on_a_size_inside_torch_cond_is_refused(tmp_path):
    def function(x):
        return torch.cond(x.abs().sum() >= 0, lambda x: x * 2 if x.shape[1] < 90 else x * 3, lambda x: x * 4, (x,))

    with pytest.raises(ck.MismatchError, match="length=90"):
        saved(function, tmp_path)


def test_the_check_comes_before_an_op_that_would_fail_with_no_name(tmp_path):
    def function(x):
        assert x.shape[1] % 5 == 0
        return x.reshape(x.shape[0], -1, 5, 4)

    _, path = saved(function, tmp_path, torch.randn(3, 10, 4))
    assert_file_stops(path, f"length % 5 == 0 at test_assumptions.py:{function.__code__.co_firstlineno + 1}", X[:, :3])


@pytest.mark.parametrize(
    "function", [lambda x, y: (x + y) / (x + y).shape[0], lambda x, y: x + y if x.shape == y.shape else x]
)
def test_axes_of_two_names_that_an_op_makes_one_are_checked(function, tmp_path):
    axes = [{0: "rows"}, {0: "others"}]
    _, path = saved(function, tmp_path, (X, X.clone()), axes)
    assert_file_stops(path, "== ", X[:1], X)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[:, :3].flatten(1) * x[:, 1:].shape[1],
        lambda x: x.transpose(0, 1).reshape(-1, 4).chunk(2)[0],
        lambda x: torch.cat([x, x]).chunk(2)[1],
        lambda x: x * 2 if (x.shape[1] > 1 and x.ndim == 3) or x.ndim else x,
        lambda x: x * 2 if x.shape[1] >= 0 else x,
    ],
)
def test_a_model_with_no_branch_that_matters_gets_no_check_and_no_if(function, tmp_path):
    conversion, path = saved(function, tmp_path)
    assert not conditions(conversion) and "onnx.If" not in ops(conversion)
    for sizes in [(1, 1), (2, 2), (7, 9)]:
        assert_file_matches(path, Function(function), torch.randn(*sizes, 4))


def test_what_follows_a_branch_is_kept_once(tmp_path):
    layers = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4)).eval()
    conversion, _ = saved(lambda x: layers(x * 2 if x.shape[1] > 8 else x), tmp_path)
    assert ops(conversion).count("onnx.If") == 1 and ops(conversion).count("onnx.MatMul") == 2


def test_verify_tries_0_and_1_and_both_sides_of_each_guard():
    parity = ck.verify(ck.map(load(lambda x: x.sin() if x.shape[1] < 1500 else x.cos(), X, dynamic_shapes=AXES)))
    tried = {run.shapes for run in parity.runs}
    assert {f"batch={b}, length={n}" for b, n in [(0, 5), (1, 5), (3, 0), (3, 1), (3, 1499), (3, 1500)]} <= tried


def test_verify_tries_only_sizes_that_the_dim_allows():
    axes = [{0: Dim("batch", min=2, max=4), 1: 4 * Dim("n", min=1) + 1}]
    source = load(lambda x: x.sin() if x.shape[1] < 20 else x.cos(), X, dynamic_shapes=axes)
    shapes = [case.feeds["x_0"].shape for case in source.cases()]
    assert all(2 <= batch <= 4 and length % 4 == 1 and length > 1 for batch, length, _ in shapes)
    assert {17, 21} <= {length for _, length, _ in shapes}


def test_inputs_of_the_user_that_break_an_assumption_fail_by_its_name():
    conversion = ck.map(load(lambda x: x.squeeze(1), X, dynamic_shapes=AXES))
    assert any("stops, as it should" in warning for warning in ck.verify(conversion).warnings)
    parity = ck.verify(conversion, X[:, :1])
    assert not parity.ok and parity.findings[0].kind == "assumption" and "length != 1" in parity.findings[0].message


def test_assumptions_are_shown(tmp_path):
    inspection = ck.inspect(ck.map(load(lambda x: x.squeeze(1), X, dynamic_shapes=AXES)))
    assert "length != 1 at test_assumptions.py" in repr(inspection) and "length != 1" in inspection.html()
    assert inspection.ops["convkit.assume.default"].assumptions == tuple(inspection.assumptions)
    (listed,) = json.loads(inspection.save_report(tmp_path / "r.json").read_text())["assumptions"]
    assert (listed["condition"], listed["checked"]) == ("length != 1", True)
    assert listed["origin"]["file"] == "test_assumptions.py"


@pytest.mark.parametrize("to", ["onnx", "mnn"])
def test_checks_can_be_left_out(to):
    source = load(lambda x: x.squeeze(1).relu(), X, dynamic_shapes=AXES)
    conversion = ck.map(source, to, checks=False)
    assert len(conversion.graph.nodes) == 1 and "length != 1" in conversion.notes[0]
    assert ck.verify(conversion).ok and not ck.verify(conversion, X[:, :1]).ok


@pytest.mark.parametrize("step", [lambda c: c, ck.optimize, lambda c: ck.quantize(c, "int8")])
def test_checks_outlast_tuning_and_the_way_through_a_file_to_mnn(step, tmp_path):
    layer = nn.Linear(4, 4).eval()
    conversion = step(ck.map(load(lambda x: layer(x).squeeze(1), X, dynamic_shapes=AXES), opset=14))
    path = conversion.save(tmp_path / "m.onnx")
    assert any(node.name.startswith("assumption") for node in onnx.load(path).graph.node)
    assert_file_stops(path, "length != 1", X[:, :1])
    in_mnn = ck.map(ck.load(path, X.numpy()), "mnn")
    assert any(node.name.startswith("assumption") for node in in_mnn.graph.nodes)


def test_mnn_keeps_checks_and_branches(tmp_path):
    conversion, _ = saved(lambda x: (x.sin() if x.shape[0] < 5 else x.cos()).squeeze(1), tmp_path, suffix=".mnn")
    assert ck.verify(conversion, torch.randn(7, 2, 4)).ok
    assert "assumption: length != 1" in ck.verify(conversion, X[:, :1]).outputs[0].error.difference.detail


def test_an_assertion_that_leaves_an_axis_one_size_fixes_it():
    def function(x):
        assert x.shape[1] == 5
        return x * 2

    with pytest.raises(ck.CaptureError, match=r"(?s)assert x.shape.*fixed at 5"):
        load(function, X, dynamic_shapes=AXES)
    source = load(function, X, dynamic_shapes=[{0: Dim.AUTO, 1: Dim.AUTO}])
    assert source.graph.inputs[0].dims == ("batch", 5, 4) and not source.assumptions


def test_assume_keeps_the_examples_path_and_checks_it(tmp_path):
    def function(x):
        return x[0] if x.sum() > 0 else x

    with pytest.raises(ck.CaptureError, match=r"(?s)x.sum\(\) > 0.*on the other.*assume=True"):
        load(function, X)
    for sign in (1, -1):
        _, path = saved(function, tmp_path, sign * X.abs(), assume=True)
        assert_file_matches(path, Function(function), sign * torch.rand(2, 7, 4))
        assert_file_stops(
            path, f"test_assumptions.py:{function.__code__.co_firstlineno + 1}", -sign * torch.rand(2, 7, 4)
        )


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize(
    ("holds", "outside"),
    [
        (lambda n: n > 4, 2),
        (lambda n: n < 100, 200),
        (lambda n: n % 2 == 0, 3),
        (lambda n: max(n, 20) * 0.5 < 15.0, 40),
    ],
)
def test_an_exported_program_keeps_its_guards(holds, outside, stored, tmp_path):
    class Branch(nn.Module):
        def forward(self, batch, scale):
            return batch["x"] * scale if holds(batch["x"].shape[0]) else batch["x"]

    program = torch.export.export(Branch(), ({"x": torch.ones(8)}, 2), dynamic_shapes=({"x": {0: Dim.AUTO}}, None))
    before = str(program.graph)
    torch.export.save(program, tmp_path / "m.pt2")
    ck.convert(tmp_path / "m.pt2" if stored else program, tmp_path / "m.onnx")
    assert_file_matches(tmp_path / "m.onnx", Branch(), {"x": torch.randn(10)}, 2)
    assert_file_stops(tmp_path / "m.onnx", "batch", torch.ones(outside))
    assert str(program.graph) == before


def test_a_stored_guard_is_read_and_never_run(tmp_path):
    program = torch.export.export(nn.ReLU(), (torch.ones(8),), dynamic_shapes=({0: Dim.AUTO},))
    program._guards_code = [f"open({str(tmp_path / 'ran')!r}, 'w')"]
    with pytest.raises(ck.CaptureError, match="cannot check"):
        ck.load(program)
    assert not list(tmp_path.iterdir())


def test_the_file_holds_no_source_text(tmp_path):
    def function(x):
        assert x.abs().max() < 1e6  # private remark
        return x * 2

    _, path = saved(function, tmp_path)
    assert b"private remark" not in path.read_bytes() and b"1e6" not in path.read_bytes()
    assert_file_stops(path, "test_assumptions.py", X * 1e9)


@pytest.mark.parametrize("dynamic", [None, [{0: "batch"}]])
@pytest.mark.parametrize("result", [lambda x: x.view(-1), lambda x: x.view(-1, 1, 3)[0, 0, 0], lambda x: x.view(-1, 3)])
def test_a_check_between_reshapes_survives_the_runtimes_optimizer(result, dynamic, tmp_path):
    def model(x):
        x = x.view(-1, 3)
        if x.max() > 5:
            raise ValueError("too large")
        return result(x)

    ck.convert(Function(model), tmp_path / "m.onnx", torch.rand(2, 6), dynamic_shapes=dynamic)
    assert_file_stops(tmp_path / "m.onnx", "the code does not raise", torch.full((2, 6), 9.0))
