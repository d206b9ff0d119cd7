"""`verify` and `audit` give the same verdict on the same model, whatever the size of the windows."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import convkit as ck
from convkit.comparison import alignment, windows
from convkit.formats.torch import interpreter
from convkit.mapping.target import Runner
from tests.torch_cases import load


class Net(nn.Module):
    def __init__(self, last, blocks=3):
        super().__init__()
        self.blocks, self.last = nn.ModuleList(nn.Linear(16, 16) for _ in range(blocks)), last

    def forward(self, x):
        for block in self.blocks:
            x = F.layer_norm(x + F.gelu(block(x)), (16,))
        return self.last(x.tanh())


ENDS = {"floats": lambda x: x * 2, "argmax": lambda x: x.argmax(-1), "sum, then argmax": lambda x: (x + 1).argmax(-1)}
FAULTS = {
    "right": [],
    "tanh": [ck.rule("aten.tanh")(lambda g, x: g.Sigmoid(x))],
    "gelu": [ck.rule("aten.gelu")(lambda g, x: g.Relu(x))],
}


def both(conversion, folder):
    parities = ck.verify(conversion), ck.audit(conversion.source, conversion.save(folder / "model.onnx"))
    return [(parity.ok, [layer.name for layer in parity.culprits]) for parity in parities]


@pytest.mark.parametrize("window", [windows.WINDOW_BYTES, 1500])
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("end", ENDS)
def test_verify_and_audit_agree(end, fault, window, tmp_path, monkeypatch):
    monkeypatch.setattr(windows, "WINDOW_BYTES", window)
    source = ck.load(Net(ENDS[end]).eval(), torch.randn(6, 16), dynamic_shapes={"x": {0: "batch"}})
    verified, audited = both(ck.map(source, rules=FAULTS[fault]), tmp_path)
    assert verified == audited == (fault == "right", [node.name for node in source.graph.nodes if fault in node.op])


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("how", ["source", "quantized"])
def test_they_agree_in_half_precision(how, fault, tmp_path):
    model, x = Net(ENDS["floats"]).eval(), torch.randn(6, 16)
    conversion = ck.map(ck.load(model.half(), x.half()) if how == "source" else ck.load(model, x), rules=FAULTS[fault])
    verified, audited = both(conversion if how == "source" else ck.quantize(conversion, "fp16"), tmp_path)
    assert verified == audited and verified[0] == (fault == "right")


def test_an_audit_has_a_table_and_a_graph(tmp_path):
    source = ck.load(Net(ENDS["floats"]).eval(), torch.randn(6, 16))
    audited = ck.audit(source, ck.map(source).save(tmp_path / "model.onnx")).conversion
    assert ck.inspect(audited).ops["aten.tanh.default"].becomes == ("onnx.Tanh",)
    assert {node.layer for node in audited.graph.nodes} == {node.name for node in source.graph.nodes}


def test_an_audit_holds_a_few_windows_at_a_time(tmp_path, monkeypatch):
    source = ck.load(Net(ENDS["floats"], 60).eval(), torch.randn(6, 16))
    path, held, measured = ck.map(source).save(tmp_path / "model.onnx"), [], alignment.Alignment._measured

    def watched(self, *arguments):
        held.append(len(self.known) + sum(self.file.position(value) >= 0 for value in self.file.current))
        return measured(self, *arguments)

    monkeypatch.setattr(alignment.Alignment, "_measured", watched)
    monkeypatch.setattr(windows, "WINDOW_BYTES", 8 * 6 * 16 * 4)
    parity = ck.audit(source, path)
    assert parity.ok and all(layer.ok for layer in parity.layers) and len(held) > 20 and max(held) < 6 * 8


@pytest.mark.parametrize("to", ["onnx", "mnn"])
def test_a_window_does_not_run_the_model_from_its_start(to, monkeypatch):
    source = load(lambda x: nn.Sequential(*(nn.Tanh() for _ in range(40)))(x), torch.randn(64))
    conversion, counts, call, execute = ck.map(source, to), [0, 0], interpreter.Run.node, Runner._execute

    def counted(side, count, result):
        counts[side] += count
        return result

    monkeypatch.setattr(interpreter.Run, "node", lambda *a: counted(0, 1, call(*a)))
    monkeypatch.setattr(Runner, "_execute", lambda s, graph, f: counted(1, len(graph.nodes), execute(s, graph, f)))
    totals = []
    for window in (1 << 20, 3 * 64 * 4):
        monkeypatch.setattr(windows, "WINDOW_BYTES", window)
        counts[:] = 0, 0
        assert ck.verify(conversion, source.cases()[0].feeds).ok
        totals.append(counts[:])
    assert totals[0] == totals[1] and totals[0][0] == 40


def test_an_onnx_source_resumes_from_inner_values(tmp_path, monkeypatch):
    path = ck.map(ck.load(Net(ENDS["floats"]).eval(), torch.randn(6, 16))).save(tmp_path / "model.onnx")
    conversion = ck.map(ck.load(path))
    whole = ck.verify(conversion)
    monkeypatch.setattr(windows, "WINDOW_BYTES", 800)
    parts = ck.verify(conversion)
    assert parts.ok and [x.isolated.max_abs for x in parts.layers] == [x.isolated.max_abs for x in whole.layers]
    assert all(layer.accumulated.ok for layer in parts.layers)
