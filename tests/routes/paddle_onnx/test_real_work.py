"""A two-stage detector, a quantized network and a tagger on LoD tensors, each run in onnxruntime beside Paddle."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import convkit as ck
from convkit.formats.paddle import wire
from convkit.formats.paddle.single import single_op
from convkit.mapping.examples import call
from convkit.system.worker import worker
from tests.routes.paddle_onnx import networks

MODELS = Path(__file__).parents[2] / "data" / "paddle" / "models"


def session(conversion, folder):
    return onnxruntime.InferenceSession(conversion.save(folder / "model.onnx"), providers=["CPUExecutionProvider"])


def test_two_stage_detector_matches_on_other_images_and_when_it_finds_nothing(tmp_path):
    random = np.random.default_rng(0)
    images = [random.standard_normal(shape, "float32") for shape in ((1, 3, 64, 64), (2, 3, 96, 128), (3, 3, 32, 48))]
    images += [np.zeros((1, 3, 64, 64), "float32"), np.concatenate([images[0] * 0, images[0]])]
    feeds = [{"image": x, "sizes": np.tile(np.float32(x.shape[2:]), (len(x), 1))} for x in images]
    expected = worker("Paddle models").call(networks.detector, tmp_path / "net", feeds)
    assert [bool(counts.sum()) for _, counts in expected] == [True, True, True, False, True]
    conversion = ck.map(ck.load(tmp_path / "net"))
    converted = session(conversion, tmp_path)
    for given, (boxes, counts) in zip(feeds, expected, strict=True):
        found = converted.run(None, given)
        np.testing.assert_array_equal(found[1], counts)
        np.testing.assert_allclose(found[0], boxes, atol=1e-3)
    assert ck.verify(conversion, feeds[1]).ok


@pytest.mark.parametrize("kind", ["linear", "fake"])
def test_quantized_model_has_real_quantize_nodes_and_is_right_in_a_default_session(kind, tmp_path):
    x = np.random.default_rng(0).standard_normal((2, 3, 16, 16), "float32")
    expected = worker("Paddle models").call(networks.quantized, tmp_path / "net", kind, x)
    conversion = ck.map(ck.load(tmp_path / "net"))
    (found,) = session(conversion, tmp_path).run(None, {"x": x})
    graph = onnx.load(tmp_path / "model.onnx").graph
    ops = [node.op_type for node in graph.node]
    assert (ops.count("QuantizeLinear"), ops.count("DequantizeLinear")) == (4, 8)
    floats = [each.dims for each in graph.initializer if len(each.dims) > 1 and each.data_type != onnx.TensorProto.INT8]
    assert floats == [[8, 8, 1, 1]]
    np.testing.assert_allclose(found, expected, atol=1e-4)
    assert ck.verify(conversion, {"x": x}).ok


def test_tagger_takes_padded_words_with_their_lengths(tmp_path):
    lengths = np.array([5, 1, 0, 7])
    words = np.random.default_rng(0).integers(0, 20, (4, 9, 1))
    rows = np.concatenate([row[:length] for row, length in zip(words, lengths, strict=True)])
    expected = worker("Paddle models").call(networks.tagger, tmp_path / "net", rows, lengths)
    conversion = ck.map(ck.load(tmp_path / "net"))
    converted = session(conversion, tmp_path)
    (tags,) = converted.run(None, {"words": words, "words_lengths": lengths})
    live = np.arange(9) < lengths[:, None]
    assert tags.shape == (4, 9, 1) and not tags[~live].any() and len(set(expected.ravel())) > 2
    np.testing.assert_array_equal(tags[live], expected)
    assert ck.verify(conversion).ok
    with pytest.raises(Exception, match="assumption"):
        converted.run(None, {"words": words, "words_lengths": lengths + 3})


@pytest.mark.parametrize("name", ["conv_basic_pir", "conv_basic_legacy"])
def test_a_later_format_version_is_refused(name, tmp_path):
    folder = shutil.copytree(MODELS / name, tmp_path / name)
    for file in folder.glob("*.json"):
        document = json.loads(file.read_text())
        document["base_code"]["version"] = 99
        file.write_text(json.dumps(document))
    for file in folder.glob("*.pdmodel"):
        program = wire.message("Program").FromString(file.read_bytes())
        program.version.version = 99_000_000
        file.write_bytes(program.SerializeToString())
    with pytest.raises(ck.ConvkitError, match="format version is 99"):
        ck.load(folder)


@pytest.mark.parametrize("dialect", ["pir", "legacy"])
@pytest.mark.parametrize(("op", "settings"), [("gaussian", {"std": 2.0}), ("uniform", {"min": 2.0, "max": 5.0})])
def test_random_ops_are_verified_on_the_same_numbers(op, settings, dialect):
    source = single_op(f"paddle.{op}", call(shape=[2, 3], **settings), dialect=dialect)
    assert ck.verify(ck.map(source)).ok and ck.verify(ck.map(source, to="mnn")).ok
