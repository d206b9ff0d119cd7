"""Downloads, from a Hub on this machine."""

import pytest
from huggingface_hub import constants

import convkit as ck
from tests.hub.mock import MODEL, STALL, serving


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with serving(tmp_path, monkeypatch) as hub:
        yield hub


@pytest.mark.parametrize("shard", ["1GB", "10kB"])
def test_each_file_is_sent_once_with_progress(tmp_path, monkeypatch, shard):
    heard, before = [], constants.HF_HUB_DISABLE_TELEMETRY
    with serving(tmp_path, monkeypatch, max_shard_size=shard) as hub, ck.watch(lambda *said: heard.append(said)):
        assert ck.verify(ck.map(ck.load(MODEL)), layers=False).ok
    files = [name for name in hub.sent if (tmp_path / "hub" / name).is_file()]
    assert sorted(files) == sorted(path.name for path in (tmp_path / "hub").iterdir())
    assert [said[1:] for said in heard if said[0].endswith(".safetensors, in MB") and said[2]] == [
        (0, 2),
        (1, 2),
        (2, 2),
    ]
    assert constants.HF_HUB_DISABLE_TELEMETRY is before


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ((403, "GatedRepo"), "gated"),
        ((401, ""), "HTTP 401 for model.safetensors.*hf auth login"),
        ((404, "EntryNotFound"), "does not appear to have a file named"),
        (STALL, "download of model.safetensors stalled"),
    ],
)
def test_a_failure_at_the_weights_names_its_cause(hub, monkeypatch, fault, cause):
    monkeypatch.setattr(constants, "HF_HUB_DOWNLOAD_TIMEOUT", 0.2 if fault == STALL else 60)
    hub.faults["model.safetensors"] = fault
    with pytest.raises(ck.ConvkitError, match=f"Cannot load {MODEL}: .*{cause}"):
        ck.load(MODEL)


def test_a_mirror_may_answer_a_bare_404_for_the_files_that_a_model_lacks(hub):
    hub.faults |= dict.fromkeys(["modules.json", "adapter_config.json"], (404, ""))
    assert ck.load(MODEL).graph.nodes


def test_a_listener_cancels_a_download_halfway(hub):
    def cancel(label, done, total):
        if label.startswith("Downloading") and done:
            raise ck.Cancelled("Cancelled.")

    with ck.watch(cancel), pytest.raises(ck.Cancelled):
        ck.load(MODEL)
    assert ck.load(MODEL).graph.nodes
