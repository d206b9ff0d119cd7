import torch

import convkit as ck
from convkit.widgets.tuning_panel import TuningPanel


def click(panel, button):
    assert not button.disabled
    button.click()
    panel.state.wait()


def test_the_panel_optimizes_quantizes_excludes_and_times(bert):
    panel = TuningPanel(bert[1])
    assert panel.worst_button.disabled
    click(panel, panel.optimize_button)
    assert "2 Attention" in panel.summary.value and panel.state.parity.ok
    click(panel, panel.quantize_button)
    worst = panel.state.parity.ranking[0]
    assert worst.origin.module in panel.summary.value
    click(panel, panel.worst_button)
    assert panel.state.conversion.excluded == (worst.name,)
    panel.batches.value, panel.lengths.value = "1", "4, 8"
    click(panel, panel.benchmark_button)
    assert list(panel.result.sizes) == ["torch", "onnx", "optimized", "optimized int8"]
    assert "<svg" in panel.chart.value
    panel.variant.value = "optimized"
    assert panel.state.conversion.variant == "optimized" and panel.state.parity.ok
    panel.state.show(ck.map(bert[1].source))
    assert list(panel.variants) == ["onnx"] and not panel.chart.value


def test_an_error_shows_and_the_panel_stays_usable(bert):
    assert "Convert a model" in TuningPanel().summary.value
    panel = TuningPanel(bert[1])
    panel.exclude.value, panel.lengths.value = "nonesuch", "long"
    for button, cause in ((panel.quantize_button, "nonesuch"), (panel.benchmark_button, "whole numbers")):
        click(panel, button)
        assert panel.state.outcome[0] == "bad" and cause in panel.state.outcome[1]
    assert panel.state.conversion is bert[1]


def test_the_plot_shows_each_variant_and_picks_one(monkeypatch):
    examples = list(torch.randn(4, 2, 3, 32, 32))
    monkeypatch.setattr("convkit.widgets.panel.notebook_variables", lambda: {"images": examples})
    panel = TuningPanel(ck.verify(ck.map(ck.load("demo-cnn"))))
    panel.calibration.value, panel.min_agreement.value = "images[:3]", "50%"
    click(panel, panel.quantize_button)
    static = panel.state.conversion
    assert "static int8" in static.schemes.values() and static.search
    assert "min_agreement=0.5" in panel.state.result.code({"images": examples})
    panel.mode.value, panel.calibration.value, panel.min_agreement.value = "fp16", "", ""
    click(panel, panel.quantize_button)
    points = {point["name"]: point for point in panel.plot.figure["points"]}
    assert points["int8"]["size"] < points["fp16"]["size"] < points["onnx"]["size"]
    assert points["int8"]["latency"] is None and points["onnx"]["agreement"] == 1
    click(panel, panel.benchmark_button)
    assert all(point["latency"] > 0 for point in panel.plot.figure["points"])
    panel.plot.selected = "int8"
    panel.state.wait()
    assert panel.state.conversion is static and panel.variant.value == "int8"
    assert (panel.calibration.value, panel.min_agreement.value) == ("images[:3]", "0.5")
