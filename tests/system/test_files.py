"""Writes that fail leave what was there."""

import errno
import os

import pytest

from convkit import ConvkitError
from convkit.system.files import staged


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


@pytest.fixture
def earlier(tmp_path):
    (tmp_path / "m.onnx").write_text("old")
    (tmp_path / "m.onnx.data").write_text("old data")
    return tmp_path


def write_both(scratch):
    scratch.write_text("new")
    scratch.with_name("m.onnx.data").write_text("new data")


def test_a_model_and_its_data_are_replaced_together(earlier):
    with staged(earlier / "m.onnx") as scratch:
        write_both(scratch)
    assert contents(earlier) == {"m.onnx": "new", "m.onnx.data": "new data"}


@pytest.mark.parametrize(
    ("failure", "raised"), [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "No space"), ConvkitError)]
)
def test_an_interrupt_or_a_full_disk_leaves_the_earlier_files(earlier, failure, raised):
    with pytest.raises(raised), staged(earlier / "m.onnx") as scratch:
        write_both(scratch)
        raise failure
    assert contents(earlier) == {"m.onnx": "old", "m.onnx.data": "old data"}


def test_an_interrupt_between_the_two_moves_puts_the_data_back(earlier, monkeypatch):
    move = os.replace

    def interrupted(source, destination):
        if destination == earlier / "m.onnx":
            raise KeyboardInterrupt
        move(source, destination)

    monkeypatch.setattr(os, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt), staged(earlier / "m.onnx") as scratch:
        write_both(scratch)
    assert contents(earlier) == {"m.onnx": "old", "m.onnx.data": "old data"}
