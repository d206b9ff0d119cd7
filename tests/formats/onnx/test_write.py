import errno
import tracemalloc

import numpy as np
import onnx
import pytest
import torch

import convkit as ck
from convkit.formats.onnx import write
from tests.hub.tiny import run

X = torch.ones(1, 3, 1024)


def linear():
    model = torch.nn.Linear(1024, 2048).eval()
    return model, ck.load(model, X)


@pytest.mark.parametrize("limit", [write.MAX_INLINE_BYTES, 1000])
def test_weights_go_to_a_second_file_only_past_the_limit_and_are_never_copied_whole(limit, tmp_path, monkeypatch):
    monkeypatch.setattr(write, "MAX_INLINE_BYTES", limit)
    model, source = linear()
    ck.map(source)  # imports the rules
    tracemalloc.start()
    path = ck.map(source).save(tmp_path / "m.onnx")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < model.weight.nbytes / 2
    assert sorted(file.name for file in tmp_path.iterdir()) == ["m.onnx", "m.onnx.data"][: 1 + (limit == 1000)]
    onnx.checker.check_model(path, full_check=True)
    np.testing.assert_allclose(run(path, {"input": X})["output"], model(X).detach(), atol=1e-4)


def test_a_full_disk_leaves_the_earlier_model_and_its_data_whole(tmp_path, monkeypatch):
    ck.map(linear()[1], external_data=True).save(tmp_path / "m.onnx")
    before = {file.name: file.read_bytes() for file in tmp_path.iterdir()}

    def full(file, data):
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(write, "_write_array", full)
    with pytest.raises(ck.ConvkitError, match="No space left"):
        ck.map(linear()[1], external_data=True).save(tmp_path / "m.onnx")
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_a_view_of_any_layout_is_written_in_row_order(tmp_path):
    data = np.random.default_rng(0).random((300, 50, 70), np.float32)
    views = [
        data,
        data.T,
        data[::-1],
        data.ravel()[::2],
        data.reshape(-1, 70).T,
        np.broadcast_to(data[0, 0], (999, 70)),
    ]
    stored = write.stream_weights(views, tmp_path / "data")
    for view, tensor in zip(views, stored, strict=True):
        np.testing.assert_array_equal(onnx.numpy_helper.to_array(tensor, str(tmp_path)), view)
