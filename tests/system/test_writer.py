"""Whatever stops a save, at whichever step, the old result or the new one is there, and the next save tidies up."""

import errno
import itertools
import os
import shutil
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

import convkit as ck
from convkit.formats.onnx.read import read_graph
from convkit.formats.onnx.saving import save
from convkit.formats.onnx.write import outline
from convkit.mapping.reproducer import reproducer_folder, write_case
from convkit.system.writer import write_text, writing

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
STEPS = {"mkdir", "BufferedWriter.write", "TextIOWrapper.write", "sendfile", "fsync", "link", "replace", "unlink"}


def model(number):
    """The two differ in their graphs and in their weights."""
    made = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 18]> g (float[2000] x) => (float[2000] y)'
        f"{{ y = {('Add', 'Mul')[number]} (x, w) }}"
    )
    made.graph.initializer.append(onnx.numpy_helper.from_array(np.full(2000, number + 2, "f"), "w"))
    return made


def onnx_with_data(number, _):
    made = outline(read_graph(model(number)), 18)
    return lambda out: save(made, out / "model.onnx", external=True)


def hub_folder(number, _):
    made = outline(read_graph(model(number)), 18)

    def companions(scratch, folder):
        (scratch / "config.json").write_text(str(number))

    return lambda out: save(made, out, companions=companions)


def mnn(number, _):
    conversion = ck.map(ck.load(model(number)))
    return lambda out: conversion.save(out / "model.mnn")


def report(number, _):
    inspection = ck.inspect(ck.map(ck.load(model(number))))
    return lambda out: inspection.save_report(out / "report.json")


def translation(number, scratch):
    for name in ("a.py", f"sub{number}/b.py"):
        (scratch / name).parent.mkdir(parents=True, exist_ok=True)
        (scratch / name).write_text(f"import torch\nf = torch.{('cat', 'gather')[number]}\n")
    return ck.map(ck.load(scratch)).save


def reproducer(number, _):
    node = read_graph(model(number)).nodes[0]

    def write(out):
        with reproducer_folder(out) as folder:
            onnx.save(model(number), folder / "model.onnx")
            write_case(folder, "onnx", node, {"x": np.ones(number)}, {})

    return write


def tree(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def result(folder):
    """What a user finds; of an ONNX model, what a reader gets from it."""
    found = {name: data for name, data in tree(folder).items() if ".convkit-" not in name}
    if found.pop("out/model.onnx.data", None) and "out/model.onnx" in found:
        graph = onnx.load(folder / "out/model.onnx").graph
        found["out/model.onnx"] = graph.node[0].op_type, graph.initializer[0].raw_data
    return found


def fail(error):
    raise error


FAULTS = {
    "interrupt": ("c_return", lambda: fail(KeyboardInterrupt())),
    "full disk": ("c_call", lambda: fail(OSError(errno.ENOSPC, "No space left on device"))),
    "SIGTERM": ("c_return", lambda: os.kill(os.getpid(), signal.SIGTERM)),
    "SIGKILL": ("c_return", lambda: os.kill(os.getpid(), signal.SIGKILL)),
}


def stopped(action, fault, step, steps=STEPS):
    """Run `action` in a child, with the fault at its `step`th change to the disk. False if it has no such step."""
    moment, strike = FAULTS[fault]
    if pid := os.fork():
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        assert code != 2, "an error that is no ConvkitError"
        return code != 0
    count, code = itertools.count(), 2

    def watch(frame, event, function):
        if event == moment and function.__qualname__ in steps and next(count) == step:
            strike()

    try:
        sys.setprofile(watch)
        action()
        code = int(next(count) > step)
    except (KeyboardInterrupt, ck.ConvkitError):
        code = 1
    finally:
        os._exit(code)


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("kind", [onnx_with_data, hub_folder, mnn, report, translation, reproducer])
def test_a_save_stopped_at_any_step(kind, fault, tmp_path):
    first, second = (kind(number, tmp_path / f"source{number}") for number in (0, 1))
    start, work = tmp_path / "start", tmp_path / "work"
    first(start / "out")
    second(shutil.copytree(start, work) / "out")
    old, new, clean = result(start), result(work), tree(work)
    assert old != new
    for step in itertools.count():
        shutil.rmtree(work)
        shutil.copytree(start, work)
        if not stopped(lambda: second(work / "out"), fault, step):
            break
        found = result(work)
        if fault == "SIGKILL" and kind in (hub_folder, translation, reproducer):
            assert all(found.get(name) in (old.get(name), new.get(name)) for name in old | new), step
            write_text(work / "out" / "other", "").unlink()
            found = result(work)
        assert found in (old, new), step
        second(work / "out")
        assert tree(work) == clean, step
    assert step > 5


def test_a_new_folder_arrives_whole_or_not_at_all(tmp_path):
    write, work = translation(0, tmp_path / "source"), tmp_path / "work"
    write(work / "out")
    clean = tree(work)
    for step in itertools.count():
        shutil.rmtree(work / "out")
        if not stopped(lambda: write(work / "out"), "SIGKILL", step):
            break
        assert result(work) in ({}, clean)
        write(work / "out")
        assert tree(work) == clean


def write_pair(folder, text):
    with writing(folder) as staging:
        for name in "ab":
            (staging.new / name).write_text(text)


def test_a_dead_save_is_not_finished_over_later_edits(tmp_path):
    write_pair(tmp_path, "old")
    assert stopped(lambda: write_pair(tmp_path, "new"), "SIGKILL", 0, {"replace"})
    (tmp_path / "b").write_text("edited")
    later = (tmp_path / "b").stat().st_mtime + 1
    os.utime(tmp_path / "b", (later, later))
    write_text(tmp_path / "c", "c")
    assert tree(tmp_path) == {"a": b"new", "b": b"edited", "c": b"c"}


def test_saves_at_the_same_time_neither_mix_nor_clear_each_other(tmp_path):
    jobs = [(write_pair, tmp_path, str(n)) if n % 2 else (write_text, tmp_path / f"{n}.txt", "") for n in range(40)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda job: job[0](*job[1:]), jobs))
    found = tree(tmp_path)
    assert len(found) == 22 and found["a"] == found["b"]


def test_a_disk_without_hard_links_rolls_back_too(tmp_path, monkeypatch):
    write_pair(tmp_path, "old")
    move = os.replace
    monkeypatch.setattr(os, "link", lambda *_, **__: fail(PermissionError()))
    monkeypatch.setattr(os, "replace", lambda a, b: fail(PermissionError()) if Path(b).name == "b" else move(a, b))
    with pytest.raises(ck.ConvkitError):
        write_pair(tmp_path, "new")
    assert tree(tmp_path) == {"a": b"old", "b": b"old"}


def test_a_link_and_permissions_stay_and_a_pipe_is_refused(tmp_path):
    write_text(tmp_path / "file", "old").chmod(0o440)
    (tmp_path / "link").symlink_to("file")
    write_text(tmp_path / "link", "new")
    assert (tmp_path / "file").read_text() == "new" and (tmp_path / "file").stat().st_mode & 0o777 == 0o440
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ck.ConvkitError, match="no ordinary file"):
        write_text(tmp_path / "pipe", "")
