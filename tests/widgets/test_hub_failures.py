"""What the Workbench says when the Hub fails, on a Hub on this machine."""

import pytest
from huggingface_hub import constants

from convkit.widgets import Workbench
from tests.hub.mock import MODEL, STALL, serving
from tests.panels import click, convert, text


@pytest.fixture
def hub(notebook, tmp_path, monkeypatch):
    with serving(tmp_path, monkeypatch) as hub:
        yield hub


@pytest.mark.parametrize(
    ("name", "fault", "cause"),
    [
        ("config.json", (401, "RepoNotFound"), "no such model or refuses it (HTTP 401)"),
        ("config.json", (404, "RepoNotFound"), "no such model or refuses it (HTTP 404)"),
        ("config.json", (403, "GatedRepo"), "the model is gated"),
        ("model.safetensors", STALL, "the download of model.safetensors stalled"),
    ],
)
def test_the_verdict_names_the_cause(hub, monkeypatch, name, fault, cause):
    monkeypatch.setattr(constants, "HF_HUB_DOWNLOAD_TIMEOUT", 0.2 if fault == STALL else 60)
    hub.faults[name], bench = fault, Workbench()
    convert(bench, "Hugging Face", MODEL)
    assert cause in text(bench.picker.verdict) and bench.picker.save_button.disabled


def test_a_stalled_download_can_be_cancelled_and_keeps_nothing_waiting(hub):
    hub.faults["model.safetensors"], bench = STALL, Workbench()
    bench.picker.kind.value, bench.picker.hub_id.value = "Hugging Face", MODEL
    bench.picker.convert()
    assert hub.stalled.wait(60)
    click(bench.picker.verdict.progress.cancel_button, bench.state)
    assert "Cancelled" in text(bench.picker.verdict)
    hub.faults.clear()
    labels = []
    bench.state.observe(lambda change: labels.append(change.new[0]), "progress")
    convert(bench, "Demo", "demo-cnn")
    assert bench.parity.ok and not any("Waiting" in label for label in labels)
