"""The wheel works outside the checkout."""

import ast
import os
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import packages_distributions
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


def imported_by(file):
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module
        elif isinstance(node, ast.Call) and getattr(node.func, "id", "") == "require" and len(node.args) == 2:
            yield from (first.value for first in node.args[:1] if isinstance(first, ast.Constant))


def test_every_imported_package_is_declared():
    def plain(requirement):
        return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [each for name, listed in project["optional-dependencies"].items() if name != "dev" for each in listed]
    declared = set(map(plain, project["dependencies"] + extras))
    files = [file for folder in ("convkit", "widgets") for file in (ROOT / folder).rglob("*.py")]
    packages = {name.partition(".")[0] for file in files for name in imported_by(file)}
    owners = packages_distributions()
    assert {"torch", "safetensors", "traitlets"} <= packages
    assert [
        package
        for package in sorted(packages - sys.stdlib_module_names - {"convkit"})
        if declared.isdisjoint(map(plain, owners.get(package, [package])))
    ] == []
