"""Imports run one way, with no cycle, and torch's private names stand in one file."""

import ast
import graphlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

import convkit

ROOT = Path(__file__).parents[1]
FLOORS = [
    "system",
    "ir",
    "report",
    "runtimes",
    "mapping",
    "comparison",
    "formats",
    "hub",
    "routes translate",
    "plugins",
    "api",
    "tuning",
    "recipe",
    "teaching menu lab",
    "__init__",
    "cli widgets",
    "__main__",
]
FLOOR = {name: number for number, names in enumerate(FLOORS) for name in names.split()}
LAZY = ("convkit", "convkit.teaching")  # these import their public names on first use, and list them for types too
FOR_PANELS = ("widgets", "report", "menu", "recipe", "teaching", "system", *convkit.__all__)
DRAWING = ("convkit.comparison.plots", "convkit.mapping.views", "convkit.formats.onnx.sketch")
FRAMEWORKS = {"torch", "transformers", "onnx", "onnxruntime", "paddle", "MNN", "matplotlib", "libcst", "ipywidgets"}


def sources():
    """The text of each module of the package, by its name."""
    paths = {path: path.relative_to(ROOT) for path in (ROOT / "convkit").rglob("*.py")}
    paths = {path: name for path, name in paths.items() if name.parts[1] != "widgets"}
    paths |= {path: "convkit" / path.relative_to(ROOT) for path in (ROOT / "widgets").rglob("*.py")}
    return {
        ".".join(name.with_suffix("").parts).removesuffix(".__init__"): path.read_text(encoding="utf-8")
        for path, name in paths.items()
    }


def named(module, text):
    """The dotted names that a module imports: plainly, inside functions, for types, or by string."""
    tree = ast.parse(text)
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{module} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("import_module", "__import__")):
            name = ast.unparse(node.args[0]).lstrip("f").strip("'").replace("{__name__}", module)
            assert module in LAZY or not re.search(r"convkit.*\{|__package__", name), f"{module}: {name}"
            yield from () if "{" in name else (name,)
        elif isinstance(node, ast.Constant) and re.fullmatch(r"convkit(\.\w+){2,}(:\w+)?", str(node.value)):
            if Path(ROOT, *(name := node.value.partition(":")[0]).split(".")).with_suffix(".py").is_file():
                yield name


def imports(modules):
    def home(name):
        return name if name in modules or not name else home(name.rpartition(".")[0])

    return {module: {home(name) for name in named(module, text)} - {"", module} for module, text in modules.items()}


def private_names(text):
    """torch's private modules, and private attributes of all but the class itself, sys, a config and aten."""
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Attribute) and re.fullmatch(r"_(?!_)\w*", node.attr):
            if not re.fullmatch(r"self|cls|super\(\)|sys|config|(\w+\.)*aten", ast.unparse(node.value)):
                yield ast.unparse(node)
        elif isinstance(node, ast.Call) and ast.unparse(node.func) in ("getattr", "hasattr", "setattr"):
            yield from re.findall(r"^'(_(?!_|fields)\w*)'$", ast.unparse(node.args[1]))
    yield from (name for name in named("", text) if re.match(r"torch\b.*\._(?!_)", name))


MODULES = sources()
IMPORTS = imports(MODULES)


def floor(module):
    return FLOOR[f"{module}.__init__".split(".")[1]]


def test_no_floor_imports_one_above_it():
    assert [(ours, other) for ours, others in IMPORTS.items() for other in others if floor(other) > floor(ours)] == []


def test_no_import_runs_in_a_circle():
    assert len(list(graphlib.TopologicalSorter(IMPORTS).static_order())) == len(MODULES)


@pytest.mark.parametrize(
    "text",
    [
        "if TYPE_CHECKING:\n    from convkit.mapping.conversion import Conversion",
        "def late():\n    from convkit.mapping import conversion",
        "HOME = 'convkit.mapping.conversion'",
    ],
)
def test_a_hidden_circle_is_found(text):
    with pytest.raises(graphlib.CycleError):
        graphlib.TopologicalSorter(IMPORTS | imports(MODULES | {"convkit.mapping.route": text})).prepare()


def test_routes_never_import_each_other():
    for module, others in IMPORTS.items():
        if module.startswith("convkit.routes."):
            assert {x.split(".")[2] for x in others if x.startswith("convkit.routes.")} <= {module.split(".")[2]}


def test_torchs_private_names_stand_in_one_file():
    using = {m: text for m, text in MODULES.items() if any(x.partition(".")[0] == "torch" for x in named(m, text))}
    using |= {m: text for m, text in MODULES.items() if m.startswith("convkit.formats.torch.")}
    found = {module: names for module, text in using.items() if (names := sorted(set(private_names(text))))}
    assert list(found) == ["convkit.formats.torch.compat"], found


def test_panels_hold_no_conversion_logic():
    for module, text in MODULES.items():
        for name in named(module, text) if module.startswith("convkit.widgets") else ():
            if name.startswith("convkit."):
                assert name.split(".")[1] in FOR_PANELS or name.startswith(DRAWING), (module, name)


def test_starting_up_imports_no_framework():
    code = "import sys, convkit.cli, convkit.api, convkit.plugins; convkit.plugins.routes(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert FRAMEWORKS.isdisjoint(loaded)
