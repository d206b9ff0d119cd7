"""Finding and reading a model's files, sound or not."""

import json
import runpy
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import convkit as ck
from convkit.cli import main
from convkit.formats.paddle import wire
from convkit.formats.paddle.parameters import write_records

DATA = Path(__file__).parents[2] / "data" / "paddle"
MODELS = DATA / "models"
MUTATIONS = runpy.run_path(str(DATA / "mutations.py"))


@pytest.fixture
def copy(tmp_path):
    return lambda name: Path(shutil.copytree(MODELS / name, tmp_path / "é model"))


def matches(what, name):
    return ck.verify(ck.map(ck.load(what)), reference=MODELS / name / "io.npz").ok


def refusal(what):
    with pytest.raises(ck.ConvkitError) as caught:
        ck.load(what)
    return str(caught.value)


def edit_json(folder, change):
    document = json.loads((folder / "model.json").read_text())
    change(document["program"]["regions"][0]["blocks"][0]["ops"])
    (folder / "model.json").write_text(json.dumps(document))
    return folder


def edit_proto(folder, change):
    program = wire.message("Program").FromString((folder / "model.pdmodel").read_bytes())
    change(program)
    (folder / "model.pdmodel").write_bytes(program.SerializeToString())
    return folder


@pytest.mark.parametrize(("name", "program"), [("lstm_pir", "model.json"), ("lstm_legacy", "model.pdmodel")])
def test_a_folder_a_prefix_or_either_file_names_the_model(copy, name, program):
    folder = copy(name)
    assert all(matches(what, name) for what in (folder, str(folder / "model"), *folder.glob("model.*")))
    for file in folder.glob("model.*"):
        file.rename(folder / f"v1.2{file.suffix.upper()}")
    assert matches(folder / "v1.2", name) and matches(folder, name)


def test_json_may_have_a_bom_and_windows_line_ends(copy):
    file = copy("conv_basic_pir") / "model.json"
    file.write_bytes(
        b"\xef\xbb\xbf" + json.dumps(json.loads(file.read_text()), indent=1).replace("\n", "\r\n").encode()
    )
    assert ck.verify(ck.map(ck.load(file))).ok


@pytest.mark.parametrize("separate", [False, True])
def test_the_oldest_layout_loads_and_runs(copy, separate):
    folder = copy("if_true_legacy")
    weights = ck.load(folder).model.weights
    (folder / "model.pdmodel").rename(folder / "__model__")
    (folder / "model.pdiparams").rename(folder / "__params__")
    if separate:
        (folder / "__params__").unlink()
        for name, array in weights.items():
            write_records(folder / name, [array])
    assert matches(folder, "if_true_legacy") and ck.verify(ck.map(ck.load(folder / "__model__"))).ok
    if separate:
        (folder / "linear_1.w_0").unlink()
        assert "'linear_1.w_0', which is missing" in refusal(folder)


def test_a_parameter_cannot_lie_outside_the_folder(copy):
    def escape(program):
        next(each for each in program.blocks[0].variables if each.persistable and each.type.type == 7).name = "../w"
        del program.blocks[0].ops[1:]

    folder = edit_proto(copy("conv_basic_legacy"), escape)
    (folder / "model.pdiparams").rename(folder.parent / "w")
    assert "outside its folder" in refusal(folder)


def test_a_loaded_model_outlives_its_files(copy):
    folder = copy("conv_basic_pir")
    source = ck.load(folder)
    shutil.rmtree(folder)
    assert ck.verify(ck.map(source)).ok


def test_a_checkpoint_is_told_how_to_export(tmp_path):
    (tmp_path / "net.pdparams").write_bytes(b"\x80\x04.")
    for what in (tmp_path / "net.pdparams", tmp_path / "net", tmp_path):
        assert "paddle.jit.save" in refusal(what)


def test_a_folder_of_several_models_asks_for_one(copy):
    folder = copy("conv_basic_pir")
    shutil.copy(folder / "model.json", folder / "other.json")
    assert "model.json, other.json" in refusal(folder)


@pytest.mark.parametrize("file", ["lstm_pir/model.json", "lstm_legacy/model.pdmodel", "lstm_pir/model.pdiparams"])
@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: b"version https://git-lfs.github.com/spec/v1\n",
        lambda data: b"<!DOCTYPE html><html>",
        lambda data: b"\x89PNG\r\n" * 9,
        lambda data: b'{"a": 1}',
        lambda data: b"[" * 100_000,
    ],
)
def test_a_damaged_file_is_named(copy, file, damage, capsys):
    name, _, leaf = file.partition("/")
    path = copy(name) / leaf
    path.write_bytes(damage(path.read_bytes()))
    assert str(path) in refusal(path.parent)
    assert main(["inspect", str(path)]) == 2 and "Traceback" not in capsys.readouterr().err


def test_missing_or_foreign_parameters_are_named(copy):
    folder = copy("conv_basic_pir")
    weights = folder / "model.pdiparams"
    weights.write_bytes(weights.read_bytes() + bytes(8))
    assert "8 bytes follow" in refusal(folder)
    shutil.copy(MODELS / "dw_basic_pir" / "model.pdiparams", weights)
    assert "where the model declares" in refusal(folder)
    head = wire.message("Tensor")(dtype=5, dims=[2**18, 2**18]).SerializeToString()
    weights.write_bytes(struct.pack("<IQIi", 0, 0, 0, len(head)) + head)
    assert f"needs {2**38} more bytes" in refusal(folder)
    weights.rename(folder / "alone.pdiparams")
    assert "model.pdiparams is missing" in refusal(folder / "model.json")
    assert "their graph is missing" in refusal(folder / "alone.pdiparams")


def test_a_cyclic_pir_graph_is_refused(copy):
    def feed_back(ops):
        conv = next(op for op in ops if op["#"] == "1.conv2d")
        conv["I"][0]["%"] = conv["O"][0]["%"]

    assert "cyclic" in refusal(edit_json(copy("conv_basic_pir"), feed_back))


def test_a_legacy_block_that_runs_itself_is_refused(copy):
    def recurse(program):
        program.blocks[1].ops.append(next(op for op in program.blocks[0].ops if op.type == "while"))

    assert "cyclic" in refusal(edit_proto(copy("while3_legacy"), recurse))


def test_nesting_has_a_limit(copy):
    def nest(ops):
        inner = []
        for _ in range(40):
            inner = [{"#": "1.if", "A": [], "I": [], "O": [], "regions": [{"blocks": [{"ops": inner}]}]}]
        ops += inner

    assert "nested blocks, and the limit is 32" in refusal(edit_json(copy("if_true_pir"), nest))


def test_an_input_too_large_to_make_up_is_refused(copy):
    def enlarge(ops):
        next(op for op in ops if op["#"] == "1.data")["O"][0]["TT"]["D"][1][0] = 2**30

    with pytest.raises(ck.ConvkitError, match="input elements to make up"):
        ck.load(edit_json(copy("conv_basic_pir"), enlarge)).cases()


@pytest.mark.parametrize(
    ("op", "attribute", "reason"),
    [("my_conv", "", "no rule"), ("sequence_slice", "", "LoD"), ("conv2d", "fuse_relu", "fuse_relu=True")],
)
def test_what_no_rule_can_honour_is_a_gap(copy, op, attribute, reason):
    def change(program):
        conv = next(each for each in program.blocks[0].ops if each.type == "conv2d")
        conv.type = op
        if attribute:
            conv.attributes.add(name=attribute, type=6, b=True)

    (gap,) = ck.map(ck.load(edit_proto(copy("conv_basic_legacy"), change))).gaps
    assert gap.op == f"paddle.{op}" and reason in gap.reason


@pytest.mark.parametrize("kind", MUTATIONS["KINDS"])
def test_fuzzed_files_map_or_are_refused(kind, tmp_path):
    files = MUTATIONS["seeds"](kind)
    outcomes = {MUTATIONS["trial"](kind, seed, files, tmp_path) for seed in range(150)}
    assert {"refused", "mapped"} <= outcomes


def test_converting_and_stored_verification_need_neither_paddle_nor_torch(tmp_path):
    code = f"""
import sys
sys.modules["paddle"] = sys.modules["torch"] = None
import convkit as ck
from convkit.cli import main
folder = {str(MODELS / "transformer_pir")!r}
conversion = ck.map(ck.load(folder))
assert ck.verify(conversion, reference=folder + "/io.npz").ok
assert main(["convert", folder, "-o", {str(tmp_path / "a.onnx")!r}, "--reference", folder + "/io.npz"]) == 0
assert main(["verify", folder]) == 2
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=DATA.parents[2])
    assert done.returncode == 0 and 'pip install ".[paddle]"' in done.stderr, done.stderr


def test_stored_outputs_that_differ_fail_and_wrong_ones_are_refused():
    conversion = ck.map(ck.load(MODELS / "conv_basic_pir"))
    arrays = dict(np.load(MODELS / "conv_basic_pir" / "io.npz"))
    assert ck.verify(conversion, {"x": arrays["in.x"]}, reference=[arrays["out.0"]]).ok
    assert not ck.verify(conversion, reference=arrays | {"out.0": arrays["out.0"] + 1}).ok
    for reference in (arrays | {"out.1": 0}, {"in.x": arrays["in.x"]}, [arrays["out.0"]], MODELS / "none.npz"):
        with pytest.raises(ck.ConvkitError):
            ck.verify(conversion, reference=reference)


def test_inputs_that_paddle_rejects_give_its_reason_and_the_next_run_works():
    conversion = ck.map(ck.load(MODELS / "emb_plain_pir"))
    (ids,) = conversion.source.cases()[0].feeds.values()
    with pytest.raises(ck.ConvkitError, match="Paddle failed"):
        ck.verify(conversion, ids + 10_000)
    with pytest.raises(ck.ConvkitError, match="wrong dtype"):
        ck.verify(conversion, ids.astype(np.float32))
    assert ck.verify(conversion, ids.tolist()).ok
