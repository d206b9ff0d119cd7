"""Broken folders, untrusted code and a Hub that says no."""

import http.server
import json
import os
import threading

import huggingface_hub
import pytest
import torch

import convkit as ck
from convkit.hub.checkpoint import from_repository
from convkit.hub.repository import Repository
from convkit.hub.tasks import Task
from tests.hub.tiny import tiny


@pytest.fixture
def folder(tmp_path):
    tiny("distilbert").save_pretrained(tmp_path)
    return tmp_path


def edit_config(folder, **changes):
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | changes))


def pickled(folder, state):
    (folder / "model.safetensors").unlink()
    torch.save(state, folder / "pytorch_model.bin")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: (f / "config.json").unlink(), "has no config.json"),
        (lambda f: (f / "config.json").write_text("{"), "not valid JSON"),
        (lambda f: (f / "config.json").write_text("[]"), "not the config"),
        (lambda f: edit_config(f, model_type="nonesuch"), "'nonesuch', which transformers does not know"),
        (lambda f: edit_config(f, hidden_dim=32), r"do not fit its config.*\[24\], but should be \[32\]"),
        (lambda f: edit_config(f, n_layers=2), "lacks the weights transformer.layer.1"),
        (lambda f: edit_config(f, n_layers=10**9), "1,000,000,000"),
        (lambda f: edit_config(f, vocab_size=16_000_000), "weights beyond"),
        (lambda f: (f / "model.safetensors").unlink(), "model.safetensors"),
        (lambda f: os.truncate(f / "model.safetensors", 3000), "model.safetensors is damaged"),
        (lambda f: (f / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1"), "LFS pointer"),
    ],
)
def test_a_broken_folder_is_named_with_the_cause(folder, damage, message):
    damage(folder)
    with pytest.raises(ck.ConvkitError, match=message) as caught:
        ck.load(folder)
    assert folder.name in str(caught.value)


def test_plain_pickled_weights_load(folder):
    state = tiny("distilbert").state_dict()
    pickled(folder, state)
    torch.testing.assert_close(from_repository(Repository.open(str(folder)), Task()).model.state_dict(), state)


def test_pickled_objects_are_not_run(folder):
    class Marker:
        def __reduce__(self):
            return open, (str(folder / "ran"), "w")

    pickled(folder, {"weight": Marker()})
    with pytest.raises(ck.ConvkitError, match="trust=True"):
        ck.load(folder)
    assert not (folder / "ran").exists()


def test_a_models_own_code_runs_only_with_trust(folder, tmp_path_factory, monkeypatch):
    modules = str(tmp_path_factory.mktemp("modules"))
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", modules)
    monkeypatch.syspath_prepend(modules)
    (folder / "own.py").write_text(
        f"import transformers\nopen({str(folder / 'ran')!r}, 'w').close()\n"
        "class Config(transformers.DistilBertConfig):\n    model_type = 'own'\n"
        "class Model(transformers.DistilBertModel):\n    config_class = Config\n"
    )
    edit_config(folder, model_type="own", auto_map={"AutoConfig": "own.Config", "AutoModel": "own.Model"})
    with pytest.raises(ck.ConvkitError, match="trust=True"):
        ck.load(folder)
    assert not (folder / "ran").exists()
    assert type(from_repository(Repository.open(str(folder), trust=True), Task()).model).__name__ == "Model"


@pytest.mark.parametrize(
    ("status", "code", "message"),
    [
        (404, "RepoNotFound", "no such model.*Did you mean bert-large-cased"),
        (401, "GatedRepo", "gated"),
        (404, "EntryNotFound", "not a transformers model"),
        (503, "", "cannot be reached"),
    ],
)
def test_the_hubs_refusal_is_explained_after_one_request(status, code, message, monkeypatch):
    requests = []

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            requests.append(self.path)
            self.send_response_only(status)
            self.send_header("X-Error-Code", code)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/{{}}/resolve/main/{{}}"
        monkeypatch.setattr(huggingface_hub, "hf_hub_url", lambda *parts, revision: url.format(*parts))
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
        with pytest.raises(ck.ConvkitError, match=f"Cannot load bert-large-cassed: .*{message}"):
            ck.load("bert-large-cassed")
        server.shutdown()
    assert len(requests) == 1
