"""The wheel works outside the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
USE = """
import pathlib, convkit.cli, convkit.lab, convkit.widgets
assert pathlib.Path(convkit.widgets.__file__).is_relative_to(pathlib.Path.cwd().parent / "site")
assert convkit.cli.main(["convert", "demo-cnn", "-o", "demo.onnx"]) == 0
assert (convkit.lab.copy_notebooks("mine") / "lessons" / "1_opsets.ipynb").exists()
assert convkit.widgets.Workbench().picker.hub_id.options and convkit.widgets.netron_bundle.bundle()
"""


def test_the_wheel_holds_every_file_and_works_elsewhere(tmp_path):
    source, work = tmp_path / "source", tmp_path / "work"
    for folder in ("convkit", "widgets", "notebooks"):
        shutil.copytree(
            ROOT / folder, source / folder, symlinks=True, ignore=shutil.ignore_patterns("__pycache__", ".*")
        )
    for file in ("pyproject.toml", "setup.py", "README.md"):
        shutil.copy(ROOT / file, source)
    shipped = {
        f"convkit/{path.relative_to(source).as_posix().removeprefix('convkit/')}" for path in source.glob("*/**/*.*")
    }
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, source]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("convkit_lab-*.whl"))) as wheel:
        assert {name for name in shipped if not name.endswith((".onnx", ".mnn"))} - set(wheel.namelist()) == set()
        wheel.extractall(tmp_path / "site")
    work.mkdir()
    subprocess.run(
        [sys.executable, "-c", USE], cwd=work, env=os.environ | {"PYTHONPATH": str(tmp_path / "site")}, check=True
    )
