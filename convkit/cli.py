"""The command line. Exit 0: done. Exit 1: gaps or a mismatch. Exit 2: bad input or usage."""

from __future__ import annotations

import argparse
import codecs
import contextlib
import io
import json
import os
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
    from convkit import menu, plugins  # here, with NumPy, so that --help does not wait for them

    out = as_path(options.out) if options.command == "convert" else None
    _check_destinations(out, options.report and as_path(options.report), options.force)
    loading = {name: getattr(options, name) for name in ("task", "trust", "assume", "state", "revision", "subfolder")}
    if options.command == "audit":
        source = ck.load(options.source, _read_inputs(options.inputs), **loading)
        parity = ck.audit(source, options.file, rtol=options.rtol, atol=options.atol, runtime=options.runtime)
        return int(not parity.ok), _present(parity, options, None)
    rules = [rule for path in options.rules for rule in _read_rules(as_path(path))]
    inputs = _read_inputs(options.inputs)
    given = {name: value for name, value in vars(options).items() if value is not None}
    checking = {name: given[name] for name in ("rtol", "atol", "entry", "reference", "runtime") if name in given}
    # Source code is loaded as text; its inputs belong to the model that `--entry` builds.
    is_code = menu.is_code(options.source)
    source = ck.load(options.source, None if is_code else inputs, **loading)
    target = options.to or (plugins.target_for(out) if out else None)
    conversion = ck.map(source, target, opset=options.opset, rules=rules)
    result: ck.Inspection | ck.Parity = ck.inspect(conversion)
    ok = not conversion.gaps
    if ok and options.verify and not (is_code and out and "entry" not in checking):
        result = ck.verify(conversion, inputs if is_code else None, **checking)
        ok = result.ok
    report = options.report and as_path(options.report)
    before = report and _identity(report)
    saved = conversion.save(out) if ok and out else None
    if report and _identity(report) != before:
        raise ck.ConvkitError(f"{options.source} was saved, but no report: {report} is one of the model's files.")
    return int(not ok), _present(result, options, saved)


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
    if options.json:
        return json.dumps(result.to_dict() | {"saved": saved and str(saved)}, indent=2)
    lines = [repr(result)]
    if isinstance(result, ck.Inspection):
        lines += _op_table(result) if options.command == "inspect" else []
        lines += [f"  {note}" for note in (*result.conversion.source.notes, *result.conversion.notes)]
    if options.command == "convert":
        unverified = "" if isinstance(result, ck.Parity) else ", not verified"
        lines.append(f"Saved {saved}{unverified}" if saved else "Nothing was saved.")
    return "\n".join(lines)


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


def _read_rules(path: Path) -> list[ck.Rule]:
    try:
        names = runpy.run_path(str(path), {"ck": ck})
    except Exception as error:
        raise ck.ConvkitError(f"Cannot load rules from {path}: {type(error).__name__}: {first_line(error)}") from error
    rules = [item for item in names.values() if isinstance(item, ck.Rule)]
    if not rules:
        raise ck.ConvkitError(f"{path} defines no rule. Decorate a function with @ck.rule(op).")
    return rules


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
        ("inspect", "list a model's ops, and every one that cannot be mapped"),
        ("verify", "compare the converted model with its source, layer by layer"),
        ("convert", "map, verify and save"),
        ("audit", "compare another converter's ONNX file with its source, layer by layer"),
    ):
        command = commands.add_parser(name, help=summary, description=summary)
        command.set_defaults(verify=name != "inspect")
        add = command.add_argument
        add("source", metavar="SOURCE", help="a file, a folder, a Hugging Face id, or demo")
        if name == "convert":
            add("-o", "--out", required=True, help="where to save the converted model")
            add("--no-verify", dest="verify", action="store_false", help="save without comparing")
        if name == "audit":
            add("file", metavar="FILE.onnx", help="the file to check")
        else:
            add("--to", metavar="FORMAT", help="the target, if it does not follow from SOURCE or OUT")
            add("--opset", type=int, metavar="N", help="the ONNX opset (default: the catalogue's, else 18)")
            add("--rules", metavar="FILE.py", action="append", default=[], help="run this file and use its rules")
        add("--task", help="the head of a Hugging Face model")
        add("--revision", help="a branch, tag or commit of a model on the Hub")
        add("--subfolder", help="where in its repository a Hugging Face model is")
        add("--inputs", metavar="FILE.npz", help="example inputs, as arrays by name")
        if name in ("verify", "convert"):
            add("--entry", metavar="MODULE:CALL", help="for source code: the model to verify, as model:Net(10)")
            add("--reference", metavar="FILE.npz", help="for a Paddle model: stored outputs to verify against")
        if name != "inspect":
            add("--runtime", metavar="NAME", help="what runs the converted model (default: onnxruntime, or MNN)")
            add("--rtol", type=float, help="relative tolerance (default: by dtype)")
            add("--atol", type=float, help="absolute tolerance (default: by dtype)")
        add("--trust", action="store_true", help="let the model run its own code or unpickle objects as it loads")
        add("--assume", action="store_true", help="keep the example's path at a branch that cannot be converted")
        add("--no-state", dest="state", action="store_const", const=False, help="make every call like the first")
        add("--report", metavar="FILE", help="write a report: HTML, or JSON if FILE ends in .json")
        add("--json", action="store_true", help="print the report as JSON")
        add("--force", action="store_true", help="replace files that exist")
    return parser
