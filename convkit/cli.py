"""The command line. Exit 0: done. Exit 1: gaps or a mismatch. Exit 2: bad input or usage."""

from __future__ import annotations

import argparse
import codecs
import contextlib
import importlib
import io
import json
import os
import re
import runpy
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import convkit as ck
from convkit.system.errors import first_line
from convkit.system.files import as_path
from convkit.system.writer import check_ending

_IN_ASCII = {"→": "->", "×": "x", "…": "...", "≤": "<=", "≥": ">=", "·": "-", "“": '"', "”": '"'}


def _spell(error: Any) -> tuple[str, int]:
    missing = error.object[error.start : error.end]
    return "".join(_IN_ASCII.get(each) or ascii(each)[1:-1] for each in missing), error.end


codecs.register_error("convkit.spell", _spell)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a console that is not UTF-8 must not fail work that is done
        sys.stdout.reconfigure(errors="convkit.spell")
    parser = _parser()
    options, rest = parser.parse_known_args(arguments)
    if rest and options.command != "lab":
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    try:
        if options.command == "lab":
            from convkit.lab import launch

            return launch(options.folder, rest)
        # Whatever a model or a library prints must not end up inside the JSON.
        with warnings.catch_warnings(), contextlib.redirect_stdout(sys.stderr):
            warnings.simplefilter("ignore", ck.ConvkitWarning)  # they are printed as notes
            status, text = _run(options)
    except ck.ConvkitError as error:
        named = options.command == "lab" or Path(options.source).name in str(error)
        print(f"convkit: {error}" if named else f"convkit: {options.source}: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("convkit: interrupted", file=sys.stderr)
        return 130
    print(text)
    return status


def _run(options: argparse.Namespace) -> tuple[int, str]:
    out = as_path(options.out) if options.command == "convert" else None
    _check_destinations(out, options.report and as_path(options.report), options.force)
    with contextlib.ExitStack() as held:
        if options.command in ("audit", "compare"):
            result = _compared(options, held)
            return int(not result.ok), _present(result, options, None)
        return _converted(options, out, held)


def _converted(options: argparse.Namespace, out: Path | None, held: contextlib.ExitStack) -> tuple[int, str]:
    from convkit import menu, plugins  # here, with NumPy, so that --help does not wait for them

    is_checkpoint = out is not None and out.suffix.lower() == ".pdparams"
    if is_checkpoint and not (menu.is_code(options.source) and options.entry and options.weights):
        raise ck.ConvkitError(
            "A checkpoint is converted for the model that takes it, as in: "
            "convkit convert model.py --entry 'Net(10)' --weights net.pt -o net.pdparams"
        )
    target = options.to or ("paddle" if is_checkpoint or options.style else plugins.target_for(out) if out else None)
    # Source code is translated, unless something is asked of it that only a model file has.
    as_model = any(getattr(options, name, None) for name in ("weights", "dynamic", "opset", "profile", "runtime"))
    is_code = menu.is_code(options.source) and (target == "paddle" if target else bool(out) or not as_model)
    inputs, checking = _read_inputs(options.inputs), _given(options, "rtol", "atol", "reference", "runtime")
    if is_code:  # it is loaded as text; its inputs belong to the model that `--entry` builds
        source = ck.load(options.source, **_loading(options))
        checking |= _given(options, "entry", "weights")
    else:
        source = _source(options, inputs, held)
    if not (target or is_code):  # what else is asked may suit one format alone
        formats = {each.name.lower(): each.format for each in plugins.runtimes()} if "runtime" in checking else {}
        target = formats.get(checking.get("runtime", "").lower(), "onnx" if options.opset or options.profile else None)
    rules = [rule for given in options.rules for rule in _read_rules(given)]
    profile = {"profile": _read_profile(options.profile)} if options.profile else {}
    conversion = ck.map(source, target, opset=options.opset, rules=rules, **profile, **_given(options, "style"))
    result: ck.Inspection | ck.Parity = ck.inspect(conversion)
    ok = not conversion.gaps
    if (
        ok
        and options.verify
        and not (is_code and out and ("entry" not in checking or (options.weights and not inputs)))
    ):
        result = ck.verify(conversion, inputs if is_code else None, **checking)
        ok = result.ok
    report = options.report and as_path(options.report)
    before = report and _identity(report)
    saved = conversion.save(out, layout=options.layout) if ok and out and not is_checkpoint else None
    if ok and out and is_code and options.weights:
        from convkit.translate.verification import save_checkpoint

        beside = (out if out.is_dir() else out.parent) / f"{Path(options.weights).stem}.pdparams"
        if not is_checkpoint:
            _check_destinations(beside, None, options.force)
        checkpoint = save_checkpoint(conversion, options.entry, options.weights, out if is_checkpoint else beside)
        saved = saved or checkpoint
    if report and _identity(report) != before:
        raise ck.ConvkitError(f"{options.source} was saved, but no report: {report} is one of the model's files.")
    return int(not ok), _present(result, options, saved)


def _compared(options: argparse.Namespace, held: contextlib.ExitStack) -> ck.Parity:
    from convkit import menu
    from convkit.api import is_opaque

    inputs, checking = _read_inputs(options.inputs), _given(options, "rtol", "atol", "runtime", "strict")
    if menu.is_code(options.file) and not menu.is_code(options.source):  # the options describe the code
        other = argparse.Namespace(**vars(options) | {"source": options.file})
        return ck.compare(options.source, _source(other, inputs, held), **checking)
    if is_opaque(options.source) or (options.source.lower().endswith(".onnx") and not _loading(options)):
        _refuse(options, "entry", "weights")
        if inputs is None or is_opaque(options.source):
            return ck.compare(options.source, options.file, inputs, **checking)
    return ck.compare(_source(options, inputs, held), options.file, **checking)


def _source(options: argparse.Namespace, inputs: Any, held: contextlib.ExitStack) -> ck.Source:
    from convkit import api, menu

    if not menu.is_code(options.source):
        if options.entry and options.source.endswith(".py"):
            raise ck.ConvkitError(f"{options.source} does not exist.")
        _refuse(options, "entry", "weights")
        return ck.load(options.source, inputs, **_loading(options))
    if not options.entry or inputs is None:
        raise ck.ConvkitError(
            f"To make a model of {options.source}, pass --entry, as in model:Net(10), and example --inputs."
        )
    if list(inputs) == [f"arr_{index}" for index in range(len(inputs))]:  # saved with no names
        inputs = tuple(inputs.values())
    return held.enter_context(
        api.from_code(options.source, options.entry, options.weights, inputs, **_loading(options))
    )


def _loading(options: argparse.Namespace) -> dict[str, Any]:
    given = _given(options, "task", "trust", "assume", "state", "revision", "subfolder", "layout")
    for text in options.dynamic:
        name, _, axes = text.rpartition(":")
        for axis, _, label in (each.strip().partition("=") for each in axes.split(",")):
            if not name or not re.fullmatch(r"-?\d+", axis) or not re.fullmatch(r"(\w+)?", label):
                raise ck.ConvkitError(f"--dynamic takes INPUT:AXIS=NAME, as in x:0=batch,1=length; not {text!r}.")
            given.setdefault("dynamic_shapes", {}).setdefault(name, {})[int(axis)] = (
                label or f"{name}_{axis.strip('-')}"
            )
    return given


def _given(options: argparse.Namespace, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(options, name, None)) is not None}


def _refuse(options: argparse.Namespace, *names: str) -> None:
    for name in _given(options, *names):
        raise ck.ConvkitError(f"--{name} is for Python code, and {options.source} is none.")


def _check_destinations(out: Path | None, report: Path | None, force: bool) -> None:
    written = [out, Path(f"{out}.data")] if out else []
    if report:
        check_ending(report, "a report", ".html", ".htm", ".json")
        if os.path.realpath(report) in map(os.path.realpath, written):
            raise ck.ConvkitError(f"--report and -o would both write {report}. Give the report another name.")
    for path in filter(None, () if force else (*written, report)):
        if os.path.lexists(path) and not (path.is_dir() and not any(path.iterdir())):
            raise ck.ConvkitError(f"{path} exists already. Pass --force to replace it.")


def _identity(path: Path) -> int | None:
    return path.stat().st_ino if os.path.isfile(path) else None


def _present(result: ck.Inspection | ck.Parity, options: argparse.Namespace, saved: Path | None) -> str:
    if options.report:
        result.save_report(options.report)
    model = ck.inspect(result.conversion.source) if options.command == "inspect" else None
    found = _reproduced(result, options.reproducer) if getattr(options, "reproducer", None) else []
    if options.json:
        about = {"model": model.to_dict()["model"]} if model else {}
        return json.dumps(result.to_dict() | about | {"saved": saved and str(saved)}, indent=2)
    lines = [*([repr(model), ""] if model and model.inputs else []), repr(result), *found]
    if isinstance(result, ck.Inspection):
        lines += _op_table(result) if options.command == "inspect" else []
        lines += [f"  {note}" for note in (*result.conversion.source.notes, *result.conversion.notes)]
    if options.command == "convert":
        unverified = "" if isinstance(result, ck.Parity) else ", not verified"
        lines.append(f"Saved {saved}{unverified}" if saved else "Nothing was saved.")
    return "\n".join(lines)


def _reproduced(result: ck.Inspection | ck.Parity, folder: str) -> list[str]:
    """The first culprit; or, where there is none, the fewest nodes that fail together."""
    if not isinstance(result, ck.Parity) or result.ok:
        return []
    try:
        fault = result.culprits[0] if result.culprits else ck.shrink(result)
        return [*([] if result.culprits else [repr(fault)]), f"Saved a reproducer in {fault.save_reproducer(folder)}"]
    except ck.ConvkitError as error:  # the verdict stands without it
        print(f"convkit: no reproducer: {error}", file=sys.stderr)
        return []


def _op_table(inspection: ck.Inspection) -> list[str]:
    width = max(map(len, inspection.ops), default=0)
    lines = [""]
    for use in inspection.ops.values():
        lines.append(f"  {use.op:<{width}}  {use.count:>5}  {use.status:<10}  {use.rule.name if use.rule else ''}")
    if inspection.min_opset is not None:
        cause = f", set by {inspection.min_opset_op}" if inspection.min_opset_op else ""
        lines += ["", f"Lowest opset: {inspection.min_opset}{cause}"]
    for hint in dict.fromkeys(gap.hint for gap in inspection.unmapped if "@ck.rule" in gap.hint):
        lines += ["", "To start a rule for --rules:", hint]
    return [line.rstrip() for line in lines]


def _read_inputs(path: str | None) -> dict[str, Any] | None:
    from convkit.formats.npz import read_npz

    if path is None:
        return None
    arrays = read_npz(path)
    # A file of stored references holds its inputs as `in.<name>`.
    return {name[3:]: arrays[name] for name in arrays if name.startswith("in.")} or arrays


def _read_rules(given: str) -> Sequence[ck.Rule]:
    """From a file, from a package's folder, or from a module that Python finds, in the current folder too."""
    from convkit.mapping.rules import collected, rules_among

    path = as_path(given).absolute()
    is_name = not path.exists() and not given.endswith(".py") and all(map(str.isidentifier, given.split(".")))
    sys.path.insert(0, folder := os.getcwd() if is_name else str(path.parent))
    try:
        if is_name or path.is_dir():
            importlib.invalidate_caches()
            return collected(importlib.import_module(given if is_name else path.name))
        rules = rules_among(runpy.run_path(str(path), {"ck": ck}))
    except ck.ConvkitError:
        raise
    except Exception as error:
        raise ck.ConvkitError(f"Cannot load rules from {given}: {type(error).__name__}: {first_line(error)}") from error
    finally:
        sys.path.remove(folder)
    if not rules:
        raise ck.ConvkitError(f"{given} defines no rule. Decorate a function with @ck.rule(op).")
    return rules


def _read_profile(given: str) -> ck.Profile | str:
    if not given.lower().endswith(".json"):
        return given
    from convkit.system.limits import read_whole

    try:
        return ck.Profile(**{"name": Path(given).name} | json.loads(read_whole(as_path(given))))
    except (ValueError, TypeError, RecursionError) as error:
        raise ck.ConvkitError(f"{given} is no JSON object of ops, dtypes, max_rank and dynamic: {error}") from error


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="convkit",
        description="Convert neural networks, and see what happened.",
        epilog="Exit status: 0 done, 1 gaps or a mismatch, 2 bad input or usage.",
    )
    parser.add_argument("--version", action="version", version=f"convkit {ck.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    lab = commands.add_parser(
        "lab",
        help="copy the notebooks to a folder and open JupyterLab there",
        epilog="Other options go to JupyterLab; write them as --name=value.",
    )
    lab.add_argument("folder", nargs="?", default="convkit-notebooks", help="default: %(default)s")
    for name, summary in (
        ("inspect", "show a model's inputs, outputs, size and ops, and every op that cannot be mapped"),
        ("verify", "compare the converted model with its source, layer by layer"),
        ("convert", "map, verify and save"),
        ("audit", "compare another converter's ONNX file with its source, layer by layer"),
        ("compare", "compare any two models, layer by layer"),
    ):
        command = commands.add_parser(name, help=summary, description=summary)
        command.set_defaults(verify=name != "inspect")
        add = command.add_argument
        add("source", metavar="SOURCE", help="a file, a folder, a Hugging Face id, or demo")
        if name == "convert":
            add("-o", "--out", required=True, help="where to save the converted model")
            add("--layout", metavar="CLIENT", help="write the folder that optimum or transformers.js loads")
            add("--no-verify", dest="verify", action="store_false", help="save without comparing")
        if name in ("audit", "compare"):
            add("file", metavar="FILE.onnx" if name == "audit" else "OTHER", help="the model to check")
            add("--strict", action="store_const", const=True, help="fail on an axis that is fixed on one side only")
        else:
            add("--to", metavar="FORMAT", help="the target, if it does not follow from SOURCE or OUT")
            add("--opset", type=int, metavar="N", help="the ONNX opset (default: the catalogue's, else 18)")
            add("--style", choices=("exact", "native"), help="of translated code: native writes Paddle's own layers")
            add("--profile", metavar="NAME", help="keep to a runtime's ops, or to those in a JSON file")
            add("--rules", metavar="MODULE", action="append", default=[], help="a file, package or module of rules")
        add("--task", help="the head of a Hugging Face model")
        add("--revision", help="a branch, tag or commit of a model on the Hub")
        add("--subfolder", help="where in its repository a Hugging Face model is")
        add("--inputs", metavar="FILE.npz", help="example inputs, as arrays by name")
        add("--dynamic", metavar="INPUT:AXIS=NAME", action="append", default=[], help="a free axis, as x:0=batch")
        add("--entry", metavar="MODULE:CALL", help="for Python code: the model to build, as model:Net(10)")
        add("--weights", metavar="FILE", help="for Python code: a checkpoint to load into that model")
        if name in ("verify", "convert"):
            add("--reference", metavar="FILE.npz", help="for a Paddle model: stored outputs to verify against")
        if name != "inspect":
            add("--runtime", metavar="NAME", help="what runs the converted model (default: onnxruntime, or MNN)")
            add("--reproducer", metavar="FOLDER", help="on a mismatch, save the nodes that cause it, with a run.py")
            add("--rtol", type=float, help="relative tolerance (default: by dtype)")
            add("--atol", type=float, help="absolute tolerance (default: by dtype)")
        add(
            "--trust",
            action="store_const",
            const=True,
            help="let the model run its own code or unpickle objects as it loads",
        )
        add("--assume", action="store_const", const=True, help="keep the example's path at a branch on a value")
        add("--no-state", dest="state", action="store_const", const=False, help="make every call like the first")
        add("--report", metavar="FILE", help="write a report: HTML, or JSON if FILE ends in .json")
        add("--json", action="store_true", help="print the report as JSON")
        add("--force", action="store_true", help="replace files that exist")
    return parser
