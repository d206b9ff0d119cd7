"""The tokenizer beside a saved model is the one from that model's revision and subfolder."""

import copy
import json
import sys

import pytest
import torch
import transformers

import convkit as ck
from convkit.hub.origin import origin_of
from convkit.tuning.cells import Job
from tests.hub.mock import MODEL, serving
from tests.hub.tiny import shallow

SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]


def checkpoint(folder, cat):
    """A model whose tokenizer gives "cat" this id, and whose width is 2 * cat."""
    words = [*SPECIAL, *(f"w{n}" for n in range(cat - len(SPECIAL))), "cat", "dog"]
    shallow(hidden_size=2 * cat).save_pretrained(folder)
    transformers.BertTokenizer({word: index for index, word in enumerate(words)}).save_pretrained(folder)


def cat_and_width(source, out):
    ck.map(source).save(out)
    ids = transformers.AutoTokenizer.from_pretrained(out)("cat").input_ids
    assert source.feeds("cat")["input_ids"].tolist() == [ids]
    return ids[1], source.graph.outputs[0].dims[-1] // 2


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with serving(tmp_path, monkeypatch) as hub:
        for place, cat in (("hub", 5), ("hub/sub", 6), ("v1", 7), ("v1/sub", 8)):
            checkpoint(tmp_path / place, cat)
        yield hub


PLACES = [({}, 5), ({"subfolder": "sub"}, 6), ({"revision": "v1"}, 7), ({"revision": "v1", "subfolder": "sub"}, 8)]


def test_each_place_on_the_hub_gives_its_own_model_and_tokenizer(hub, tmp_path):
    for place, cat in PLACES:
        assert cat_and_width(ck.load(MODEL, **place), tmp_path / f"out{cat}") == (cat, cat)
    for place, message in (({"revision": "v2"}, "no revision 'v2'"), ({"subfolder": "x"}, "in the subfolder 'x'")):
        with pytest.raises(ck.ConvkitError, match=message):
            ck.load(MODEL, **place)


@pytest.mark.parametrize(("place", "cat"), PLACES[1:])
def test_a_live_model_is_traced_to_where_it_was_loaded_from(hub, tmp_path, place, cat):
    model = transformers.AutoModel.from_pretrained(MODEL, **place)
    assert cat_and_width(ck.load(model), tmp_path / "out") == (cat, cat)


def test_a_live_model_from_a_cache_of_its_own_never_gets_the_tokenizer_of_main(hub, tmp_path):
    transformers.AutoModel.from_pretrained(MODEL)
    place = {"revision": "v1", "cache_dir": tmp_path / "own"}
    model = transformers.AutoModel.from_pretrained(MODEL, **place)
    if sys.platform == "linux":
        assert cat_and_width(ck.load(model), tmp_path / "a") == (7, 7)
    copied = copy.deepcopy(model)
    with pytest.warns(ck.ConvkitWarning, match="was not saved.*Pass the revision="):
        ck.map(ck.load(copied)).save(tmp_path / "b")
    assert not (tmp_path / "b" / "tokenizer.json").exists()
    assert origin_of(copied, MODEL, False, "v1", None).revision == "v1"


def test_a_trained_model_is_traced_by_its_embeddings(hub):
    models = [transformers.AutoModel.from_pretrained(MODEL, **place) for place, _ in PLACES[:2]]
    for model, subfolder in zip(map(copy.deepcopy, models), ("", "sub"), strict=True):
        model.resize_token_embeddings(120, mean_resizing=False)
        words = model.get_input_embeddings().weight.data
        words += 0.2 * words.std() * torch.randn_like(words)
        assert origin_of(model, MODEL, False, None, None).subfolder == subfolder
        words.copy_(words.roll(1, 0))
        with pytest.raises(ck.ConvkitError, match="revision is unknown"):
            origin_of(model, MODEL, False, None, None)


def test_a_sweep_notices_a_new_commit_and_with_no_hub_goes_by_the_cache(hub, monkeypatch):
    def fingerprint():
        return Job.of(None, MODEL, {}).fingerprint

    transformers.AutoConfig.from_pretrained(MODEL)
    before = fingerprint()
    hub.main = "v1"
    assert fingerprint() != before
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert fingerprint() == before


def test_a_sweep_notices_a_change_in_the_base_of_an_adapter(hub, tmp_path):
    def fingerprints():
        places = (tmp_path / "of_id", tmp_path / "of_folder", {"what": MODEL, "revision": "of_id"})
        return {Job.of(None, place, {}).fingerprint for place in places}

    for name, base in (("of_id", MODEL), ("of_folder", str(tmp_path / "v1"))):
        (tmp_path / name).mkdir()
        (tmp_path / name / "adapter_config.json").write_text(json.dumps({"base_model_name_or_path": base}))
    before = fingerprints()
    assert fingerprints() == before
    checkpoint(tmp_path / "v1", 9)
    hub.main = "v1"
    assert fingerprints().isdisjoint(before)


def test_a_live_model_that_may_be_from_two_places_gets_no_guessed_tokenizer(tmp_path):
    checkpoint(tmp_path / "m", 5)
    checkpoint(tmp_path / "m" / "same", 5)
    assert cat_and_width(ck.load(transformers.AutoModel.from_pretrained(tmp_path / "m")), tmp_path / "a") == (5, 5)
    checkpoint(tmp_path / "m" / "sub", 6)
    model = transformers.AutoModel.from_pretrained(tmp_path / "m", subfolder="sub")
    with pytest.raises(ck.ConvkitError, match="Pass the revision= or subfolder="):
        ck.load(model, "cat")
    with pytest.warns(ck.ConvkitWarning, match="was not saved"):
        ck.map(ck.load(model)).save(tmp_path / "b")
    assert not (tmp_path / "b" / "tokenizer.json").exists()
    assert cat_and_width(ck.load(model, subfolder="sub"), tmp_path / "c") == (6, 6)


def test_a_checkpoint_keeps_the_config_and_tokenizer_that_convkit_wrote_first(tmp_path):
    checkpoint(tmp_path / "first", 5)
    checkpoint(tmp_path / "other", 6)
    model, out = transformers.AutoModel.from_pretrained(tmp_path / "first"), tmp_path / "out"
    ck.map(ck.load(model)).save(out)
    model.save_pretrained(out)
    before = {name: (out / name).read_bytes() for name in ("config.json", "tokenizer.json", "model.safetensors")}
    with pytest.raises(ck.ConvkitError, match=r"Cannot replace .*config\.json"):
        ck.map(ck.load(tmp_path / "other")).save(out)
    assert cat_and_width(ck.load(out), out) == (5, 5)
    assert {name: (out / name).read_bytes() for name in before} == before


def test_a_subfolder_needs_no_model_above_it(tmp_path):
    checkpoint(tmp_path / "top" / "sub", 6)
    (tmp_path / "top" / "train.py").write_text("import torch\n")
    assert cat_and_width(ck.load(tmp_path / "top", subfolder="sub"), tmp_path / "out") == (6, 6)


def test_a_tokenizers_own_files_and_code_are_saved_and_no_others(tmp_path):
    checkpoint(folder := tmp_path / "m", 5)
    (folder / "tokenizer_config.json").write_text('{"auto_map": {"AutoTokenizer": ["words.Words", null]}}')
    texts = {"words.py": "from .pieces import x\n", "pieces.py": "x = 1\n", "bpe.codes": "", "train.py": ""}
    for name, text in texts.items():
        (folder / name).write_text(text)
    ck.map(ck.load(folder)).save(tmp_path / "out")
    assert [name for name in texts if not (tmp_path / "out" / name).exists()] == ["train.py"]


def test_a_tokenizer_that_cannot_be_fetched_is_missed_aloud(hub, tmp_path):
    ck.load(MODEL)
    hub.faults["config.json"] = (503, "")
    with pytest.warns(ck.ConvkitWarning, match="was not saved.*cannot be reached"):
        ck.map(ck.load(MODEL)).save(tmp_path / "out")


@pytest.mark.parametrize("option", ["revision", "subfolder"])
def test_other_models_take_no_place(option):
    with pytest.raises(ck.ConvkitError, match=f"{option} does not apply"):
        ck.load(torch.nn.ReLU(), torch.ones(1), **{option: "v1"})
