"""Runs the snippets in tests/data/source, as torch code or translated, many to a process.

A snippet is one line, with any lines after it that are indented; its last expression is its result.
As a script, in an environment that has torchvision, this stores torchvision's results:

    python tests/translate/differential.py
"""

import ast
import contextlib
import importlib
import re
import sys
import tempfile
import textwrap
import traceback
import warnings
from pathlib import Path
from unittest import mock

import numpy as np

DATA = Path(__file__).parents[1] / "data" / "source"
STORED = DATA / "torchvision.npz"
TENSORS = {
    "x": "t(3, 4)",
    "y": "t(3, 4, seed=1)",
    "p": "torch.tensor(np.abs(array(3, 4)) / 4 + 0.05)",
    "i": "torch.tensor([[1, -2, 3, 7], [4, 5, -6, 0], [2, 2, 9, -1]])",
    "b": "torch.tensor(array(3, 4, seed=2) > 0)",
    "c": "torch.tensor([0, 3, 1])",
    "seq": "t(2, 4, 7)",
    "img": "t(2, 4, 7, 6)",
    "vol": "t(2, 4, 5, 6, 5)",
}


def snippets(name):
    blocks = re.split(r"\n(?=\S)", (DATA / f"{name}.txt").read_text(encoding="utf-8").strip())
    return [block.strip().replace("\n  ", "\n") for block in blocks if not block.startswith("#")]


def program(name):
    """One module with a function for each snippet."""
    parts = [(DATA / "prelude.txt").read_text(encoding="utf-8")]
    if name == "torchvision":
        parts.append("import torchvision\nfrom torchvision import datasets, models, transforms as T\n")
    for index, snippet in enumerate(snippets(name)):
        tree = ast.parse(snippet)
        tree.body[-1] = ast.Return(tree.body[-1].value)
        used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
        lines = [f"{variable} = {made}" for variable, made in TENSORS.items() if variable in used]
        parts.append(f"def case_{index}():\n" + textwrap.indent("\n".join([*lines, ast.unparse(tree)]), "    "))
    return "\n\n".join(parts) + "\n"


def leaves(value, path=""):
    """Arrays by their place in the result. The place also says whether it was a tensor."""
    if hasattr(value, "detach"):
        return {f"{path} tensor": np.array(value.detach().numpy())}
    if isinstance(value, (dict, list, tuple)):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        found = {place: leaf for key, item in items for place, leaf in leaves(item, f"{path}/{key}").items()}
        return found or {f"{path} empty": np.zeros(0)}
    if hasattr(value, "getbands"):
        return {f"{path} image {value.mode}": np.array(value)}
    assert isinstance(value, (int, float, str, np.ndarray, np.generic, type(None))), f"cannot compare {value!r}"
    return {path: np.array("None" if value is None else value)}


def results(file, unfilled=()):
    """Each snippet's leaves, or its traceback. Those in `unfilled` need no random weights, which are slow."""
    warnings.simplefilter("ignore")
    sys.modules.pop("paddle_compat", None)
    sys.path.insert(0, str(file.parent))
    importlib.invalidate_caches()
    names, found = {"__name__": "snippets"}, []
    with contextlib.chdir(file.parent):
        exec(compile(file.read_text(encoding="utf-8"), str(file), "exec"), names)
        while function := names.get(f"case_{len(found)}"):
            skipped = dict.fromkeys(("init_uniform_", "init_normal_") * (len(found) in unfilled), lambda *_: None)
            if skipped and snippets("torchvision")[len(found)].startswith("[layout"):  # no weight is even read
                skipped["new_parameter"] = lambda *shape, **_: names["paddle"].nn.Parameter(
                    names["paddle"].empty(shape)
                )
            try:
                with mock.patch.dict(vars(names["compat"]) if skipped else {}, skipped):
                    found.append(leaves(function()))
            except Exception:
                found.append(traceback.format_exc(-3))
    sys.path.pop(0)
    return found


def stored():
    """torchvision's results, by snippet."""
    found = {}
    with np.load(STORED) as arrays:
        for key, value in arrays.items():
            index, _, place = key.partition(":")
            if index.isdigit():
                found.setdefault(str(arrays["snippets"][int(index)]), {})[place] = value
    return found


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "snippets.py").write_text(program("torchvision"), encoding="utf-8")
        outcomes = results(Path(folder, "snippets.py"))
    assert not (errors := [each for each in outcomes if isinstance(each, str)]), "\n".join(errors)
    values = {f"{index}:{place}": leaf for index, each in enumerate(outcomes) for place, leaf in each.items()}
    version = importlib.import_module("torchvision").__version__
    np.savez_compressed(STORED, snippets=snippets("torchvision"), torchvision=version, **values)
