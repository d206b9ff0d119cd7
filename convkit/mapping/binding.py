"""Fit a node's arguments to a rule's parameters, so that none is dropped in silence."""

from __future__ import annotations

import inspect
import keyword
import re
from typing import Any

import numpy as np

from convkit.ir.graph import REQUIRED, Node, Parameter, describe
from convkit.mapping.rules import Rule
from convkit.system.errors import Unsupported

_P = inspect.Parameter
_INERT = {"cudnn_enable", "cudnn_enabled", "use_cudnn"}  # these pick a kernel, and change no value


def signature(node: Node) -> list[Parameter]:
    """The op's parameters, with made-up ones for arguments that its format does not declare."""
    positional = [p for p in node.parameters if not p.keyword_only]
    for index in range(len(positional), len(node.args)):
        positional.append(Parameter(f"x{index}", None if node.args[index] is None else REQUIRED))
    named = [p for p in node.parameters if p.keyword_only]
    known = {p.name for p in positional + named}
    return positional + named + [Parameter(n, keyword_only=True) for n in node.kwargs if n not in known]


def bind(rule: Rule, node: Node) -> tuple[list[Any], dict[str, Any]]:
    """The arguments with which to call `rule` for `node`.

    Positional arguments go by position, whatever the rule calls them, and keyword ones by name.
    A rule may leave out an argument only while the node has it at the op's default.
    """
    declared = signature(node)
    positional = [p for p in declared if not p.keyword_only]
    given = {p.name: arg for p, arg in zip(positional, node.args, strict=False)} | node.kwargs
    left = {p.name: p for p in declared}
    by_keyword = {python_name(p.name): p for p in declared if p.keyword_only}
    by_name = {python_name(p.name): p for p in declared}
    args: list[Any] = []
    kwargs: dict[str, Any] = {}

    def take(theirs: Parameter | None, ours: _P) -> Any:
        if theirs is not None and theirs.name in left:
            del left[theirs.name]
            found = given.get(theirs.name, theirs.default)
            if found is not REQUIRED:
                return found
        if ours.default is _P.empty:
            raise Unsupported(f"rule {rule.name} takes an argument '{ours.name}' that this op lacks")
        return ours.default

    for ours in rule.parameters:
        if ours.kind is _P.VAR_POSITIONAL:
            rest = [p for p in positional if p.name in left]
            while rest and rest[-1].name not in given:
                rest.pop()
            args += [given.get(p.name, left.pop(p.name).default) for p in rest]
        elif ours.kind is _P.VAR_KEYWORD:
            kwargs |= {name: given[name] for name in left if name in given}
            left.clear()
        elif ours.kind is _P.KEYWORD_ONLY:
            kwargs[ours.name] = take(by_name.get(ours.name), ours)
        else:
            following = next((p for p in positional if p.name in left), None)
            args.append(take(by_keyword.get(ours.name, following), ours))
    for name, theirs in left.items():
        if name in given and name not in _INERT and not _is_default(given[name], theirs.default):
            raise Unsupported(f"rule {rule.name} does not take the argument {name}={given[name]!r}")
    return args, kwargs


def skeleton(node: Node) -> str:
    """A rule for the node's op with the right signature, ready to paste and fill in."""
    declared = signature(node)
    positional = [p for p in declared if not p.keyword_only]
    given = {p.name: arg for p, arg in zip(positional, node.args, strict=False)} | node.kwargs
    taken = {python_name(p.name) for p in declared}
    words = [next(name for name in ("g", "builder", "builder_") if name not in taken)]
    notes = []
    for parameter in declared:
        name = python_name(parameter.name)
        name = "x" if name == "self" and "x" not in taken else name
        if parameter.keyword_only and "*" not in words:
            words.append("*")
        default = "" if parameter.default is REQUIRED else f"={_literal(parameter.default)}"
        words.append(name + default)
        if parameter.name in given:
            notes.append(f"{name}: {describe(given[parameter.name])}")
    notes.append("returns " + ", ".join(value.type for value in node.outputs))
    parts = node.op.split(".")
    function = python_name(parts[-2] if len(parts) == 3 and parts[0] != "torch" else parts[-1])
    comments = "".join(f"    # {' '.join(note.split())}\n" for note in notes)
    return (
        f"@ck.rule({_quoted(node.op)})\ndef {function}({', '.join(words)}):\n{comments}"
        f"    raise NotImplementedError  # return {words[0]}.SomeOp(...)\n"
    )


def python_name(name: str) -> str:
    """`name` as an identifier."""
    name = re.sub(r"\W|^(?=\d)", "_", name, flags=re.ASCII) or "_"
    return f"{name}_" if keyword.iskeyword(name) else name


def _quoted(text: str) -> str:
    return f'"{text}"' if re.fullmatch(r"[\w.]+", text) else repr(text)


def _literal(default: Any) -> str:
    if isinstance(default, float) and not np.isfinite(default):
        return f'float("{default}")'
    return repr(default.name if isinstance(default, np.dtype) else default)


def _is_default(arg: Any, default: Any) -> bool:
    if isinstance(arg, (list, tuple)) and isinstance(default, (list, tuple)):
        return list(arg) == list(default)
    if arg is None or default is None or default is REQUIRED or isinstance(arg, np.ndarray):
        return arg is default
    return bool(arg == default)
