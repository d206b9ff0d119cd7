"""Verification runs the user's code, which may read the project and must never change it."""

import os
import textwrap

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

import convkit as ck

X = np.ones((2, 4), "float32")
NET = "\nnet = torch.nn.Linear(4, 2)\n"
MANY = 1100  # more than are copied at the start


def snapshot(folder):
    return {str(path): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text))


def verify(source, entry="model:net"):
    parity = ck.verify(ck.map(ck.load(source)), X, entry=entry)
    assert parity.ok, parity


@pytest.mark.parametrize("single_file", [False, True])
@pytest.mark.parametrize("crowded", [False, True])
def test_no_relative_write_reaches_the_project(tmp_path, monkeypatch, single_file, crowded):
    root = tmp_path / "work" / "my.project"
    names = ("log.txt", "gone.txt", "moved.txt", "old/a.txt", "tree/b/c.txt", "../beside.txt", "runs/deep/keep.txt")
    write(root, {f"data/in/{name}": "mine" for name in names} | {"../outer.txt": "mine", "sibling.py": ""})
    write(root, {f"data/{n}.txt": "" for n in range(MANY * crowded)})
    write(tmp_path, {"elsewhere/linked.txt": "mine"})
    (root / "link").symlink_to(tmp_path / "elsewhere")
    torch.save({"w": torch.ones(2)}, root / "net.pt")
    code = """
        import os, pathlib, shutil, numpy as np, torch, sibling
        assert float(torch.load("net.pt")["w"].sum()) == 2
        torch.save({"w": torch.zeros(2)}, "net.pt")
        assert float(torch.load("net.pt")["w"].sum()) == 0
        torch.save({}, "data/in/runs/deep/keep.txt")
        for name in ("../outer.txt", "link/linked.txt", "../../far.txt"):
            pathlib.Path(name).write_text("theirs")
        pathlib.Path(sibling.__file__).with_name("made.txt").write_text("theirs")
        os.chdir("data/in")
        with open("log.txt", "a") as file:
            file.write(" and more")
        assert open("log.txt").read() == "mine and more"
        np.save("../array.npy", np.ones(2))
        os.remove("gone.txt")
        os.rename("moved.txt", "../beside.txt")
        os.rename("old", "new")
        shutil.rmtree("tree")
        os.mkdir("tree")
        assert sorted(os.listdir()) == ["log.txt", "new", "runs", "tree"] and not os.listdir("tree")
        assert open("new/a.txt").read() == open("../beside.txt").read() == "mine"
    """
    write(root, {"model.py": textwrap.dedent(code) + NET})
    before = snapshot(tmp_path)
    monkeypatch.chdir(root)
    monkeypatch.setattr(os, "symlink", None)
    verify(root / "model.py" if single_file else root)
    assert snapshot(tmp_path) == before


def test_a_large_data_set_is_read_and_not_copied(tmp_path):
    root = tmp_path / "project"
    write(root, {f"data/{n}.txt": str(n) for n in range(MANY)} | {"../shared.txt": "above"})
    with (root / "huge.bin").open("wb") as file:
        file.truncate(200 << 30)  # sparse, and larger than a copy could be
    code = f"""
        import glob, os, numpy as np, torch
        assert sum(int(open(name).read()) for name in glob.glob("data/*.txt")) == {sum(range(MANY))}
        assert os.path.getsize("huge.bin") == len(np.memmap("huge.bin", mode="r")) == 200 << 30
        assert open("../shared.txt").read() == "above" and not os.path.exists("absent.txt")
    """
    write(root, {"model.py": textwrap.dedent(code) + NET})
    verify(root)


def test_a_large_file_that_a_library_opens_in_c_is_read(tmp_path):
    save_file({"w": np.ones(9 << 20, "float32")}, tmp_path / "w.safetensors")
    code = """
        import torch
        from safetensors.numpy import load_file
        assert load_file("w.safetensors")["w"][-1] == 1
    """
    write(tmp_path, {"model.py": textwrap.dedent(code) + NET})
    verify(tmp_path)


def test_code_that_misses_a_file_fails_with_its_own_error(tmp_path):
    write(tmp_path, {"model.py": "import torch\nopen('absent.txt')" + NET})
    with pytest.raises(ck.ConvkitError, match=r"FileNotFoundError.*absent.txt.*model.py:2"):
        verify(tmp_path)
