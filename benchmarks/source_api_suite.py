"""Run an outside per-API suite through the source route: the `tests` folder of a PaConvert checkout.

    python benchmarks/source_api_suite.py PACONVERT/tests [--beyond] [--half 0]

A case counts if its torch code runs here and the suite does not mark it unsupported. It passes if
the translation gives the suite's named results with the same structure, shapes, dtypes,
`requires_grad` and, where the suite checks them, values (rtol 1e-5 and atol 1e-6, or the suite's
own if looser). By default it runs the files for the names in tests/data/torch-apis.json;
`--beyond` runs those for every other name that has a rule.
"""

import argparse
import ast
import collections
import contextlib
import json
import re
import sys
import tempfile
import textwrap
import warnings
from pathlib import Path

import numpy as np

import convkit as ck
from convkit.system.errors import RunError
from convkit.system.worker import worker
from convkit.translate import ROUTE

LISTED = Path(__file__).parents[1] / "tests" / "data" / "torch-apis.json"
NEEDS_NETWORK = re.compile(r"https?://|download=True|pretrained=True|weights=(?!None)|_Weights|init_process_group")


def cases(file):
    """The name, code, results and checks of each case in one of the suite's files."""
    for function in ast.parse(file.read_text(encoding="utf-8")).body:
        if not isinstance(function, ast.FunctionDef) or not function.name.startswith("test") or function.decorator_list:
            continue
        calls = [node for node in ast.walk(function) if isinstance(node, ast.Call)]
        texts = [c.args[0] for c in calls if getattr(c.func, "attr", "") == "dedent"]
        run = next((call for call in calls if getattr(call.func, "attr", "") == "run"), None)
        with contextlib.suppress(ValueError, IndexError, AttributeError):
            checks = {keyword.arg: ast.literal_eval(keyword.value) for keyword in run.keywords}
            names = ast.literal_eval(run.args[1]) if len(run.args) > 1 else checks.get("compared_tensor_names", [])
            code = texts[0]
            if isinstance(code, ast.Call):
                code = ast.Constant(template(file, code))
            code = textwrap.dedent(code.value)
            if not checks.get("unsupport") and not NEEDS_NETWORK.search(code):
                yield f"{file.stem[5:]}:{function.name[5:]}", code, names, checks


def template(file, call):
    """The optimizer and scheduler cases are built by small functions of the suite's."""
    names = {}
    for helper in ("optimizer_helper.py", "lr_scheduler_helper.py"):
        exec(file.with_name(helper).read_text(encoding="utf-8"), names)
    try:
        return eval(compile(ast.Expression(call), str(file), "eval"), names)
    except NameError as error:
        raise ValueError from error


def plain(value):
    if hasattr(value, "detach"):
        data = value.detach().cpu()
        data = data.float() if "bfloat16" in str(data.dtype) else data
        return {"tensor": np.array(data.numpy()), "requires_grad": bool(value.requires_grad)}
    if isinstance(value, dict):
        return [[str(key), plain(item)] for key, item in value.items()]
    if isinstance(value, (list, tuple)):
        return [plain(item) for item in value]
    if "dtype" in type(value).__name__.lower() or type(value).__name__.lower() in ("device", "datatype"):
        return str(value).rpartition(".")[2]
    return value if isinstance(value, (int, float, str, np.ndarray, np.generic, type(None))) else "an object"


def execute(file, names):
    """Runs in a child, in the file's folder."""
    sys.modules.pop("paddle_compat", None)
    warnings.simplefilter("ignore")
    found = {"__name__": "case"}
    try:
        with contextlib.chdir(file.parent):
            sys.path.insert(0, str(file.parent))
            exec(compile(file.read_text(encoding="utf-8"), str(file), "exec"), found)
        return [plain(found[name]) for name in names]
    finally:
        sys.path.pop(0)
        for framework in filter(None, (sys.modules.get("torch"), sys.modules.get("paddle"))):
            framework.set_grad_enabled(True)
            framework.set_default_dtype(framework.float32)


def difference(theirs, ours, checks):
    """What is wrong, or nothing."""
    if type(theirs) is not type(ours):
        return f"a {type(ours).__name__} for a {type(theirs).__name__}"
    if isinstance(theirs, list):
        if len(theirs) != len(ours):
            return "length"
        return next(filter(None, (difference(a, b, checks) for a, b in zip(theirs, ours, strict=True))), "")
    if isinstance(theirs, dict):
        if checks.get("check_stop_gradient", True) and theirs["requires_grad"] != ours["requires_grad"]:
            return "requires_grad"
        theirs, ours = theirs["tensor"], ours["tensor"]
    if isinstance(theirs, np.ndarray) and checks.get("check_dtype", True) and theirs.dtype != ours.dtype:
        return f"dtype {ours.dtype} for {theirs.dtype}"
    if not checks.get("check_value", True):
        return ""
    if not isinstance(theirs, (np.ndarray, float)):
        return "" if theirs == ours else f"{ours!r} for {theirs!r}"
    if np.shape(theirs) != np.shape(ours):
        return f"shape {np.shape(ours)} for {np.shape(theirs)}"
    rtol, atol = max(checks.get("rtol", 0), 1e-5), max(checks.get("atol", 0), 1e-6)
    return "" if np.allclose(ours, theirs, rtol, atol, equal_nan=True) else "values"


def outcome(code, names, checks):
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "case.py")
        file.write_text(code, encoding="utf-8")
        try:
            theirs = worker("torch").call("source_api_suite:execute", file, names, timeout=120)
        except RunError:
            return "not counted", "torch fails"
        conversion = ck.map(ck.load(file))
        if conversion.gaps:
            return "gap", f"{conversion.gaps[0].op}: {conversion.gaps[0].reason}"
        try:
            saved = conversion.save(Path(folder, "out")) / file.name
            ours = worker("Paddle").call("source_api_suite:execute", saved, names, timeout=120)
        except RunError as error:
            return "raises", " ".join(str(error).split())[:200]
    wrong = difference(theirs, ours, checks)
    return ("wrong", wrong) if wrong else ("pass", "")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--beyond", action="store_true", help="the names that have a rule but are not listed")
    parser.add_argument("--half", type=int, choices=(0, 1), help="every other case, to keep half of them unseen")
    parser.add_argument("--only", default="", help="a regular expression for the cases' names")
    options = parser.parse_args()
    listed = {name for group in json.loads(LISTED.read_text()).values() for name in group}
    counts = collections.Counter()
    for op in sorted(set(ROUTE.rules().ops) - listed if options.beyond else listed):
        stem = op.removeprefix("torch.").removeprefix("torchvision.").replace(".", "_")
        short = (
            stem.removeprefix("transforms_").removeprefix("datasets_").removeprefix("models_").removeprefix("utils_")
        )
        files = [options.folder / f"test_{stem}.py"]
        if op.startswith("torchvision."):
            files = [options.folder / "torchvision_tests" / f"test_{short}.py"]
        for file in filter(Path.exists, files):
            for index, (name, *case) in enumerate(cases(file)):
                if options.half in (None, index % 2) and re.search(options.only, name):
                    status, detail = outcome(*case)
                    counts[status] += 1
                    if status not in ("pass", "not counted"):
                        print(f"{status:7} {name}: {detail}", flush=True)
    total = sum(counts.values()) - counts["not counted"]
    print(f"{counts['pass']} of {total} pass ({counts['pass'] / max(total, 1):.1%}): {dict(counts)}")


if __name__ == "__main__":
    main()
