"""Imports run one way: widgets → api → routes → formats → core."""

import ast
import subprocess
import sys
from pathlib import Path

import convkit

ROOT = Path(__file__).parents[1]
LEVELS = {
    "system": 0,
    "ir": 0,
    "mapping": 0,
    "comparison": 0,
    "runtimes": 1,
    "formats": 1,
    "report": 1,
    "hub": 2,
    "routes": 3,
}
FRAMEWORKS = {"torch", "transformers", "onnx", "onnxruntime", "paddle", "MNN", "matplotlib", "libcst", "ipywidgets"}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_no_layer_imports_one_above_it():
    for folder, level in LEVELS.items():
        for path in (ROOT / "convkit" / folder).rglob("*.py"):
            for name in imports(path):
                if name[0] == "convkit":
                    assert len(name) > 1 and LEVELS.get(name[1], 9) <= level, (path, name)


def test_routes_never_import_each_other():
    for path in (ROOT / "convkit" / "routes").glob("*/**/*.py"):
        own = path.relative_to(ROOT).parts[2]
        assert all(name[2] == own for name in imports(path) if name[:2] == ["convkit", "routes"]), path


def test_widgets_use_the_public_api_alone():
    for path in (ROOT / "widgets").rglob("*.py"):
        for name in imports(path):
            if name[0] == "convkit" and len(name) > 1:
                assert name[1] in ("widgets", "report", "menu", "teaching", *convkit.__all__), (
                    path,
                    name,
                )


def test_starting_up_imports_no_framework():
    code = "import sys, convkit.cli, convkit.plugins; convkit.plugins.routes(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert FRAMEWORKS.isdisjoint(loaded)
