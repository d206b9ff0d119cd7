"""What the panels say about a result or an error."""

from __future__ import annotations

import re

import convkit as ck
from convkit.recipe.result import Result

_IN_PANEL_TERMS = {
    r"([Pp])ass trust=True( \(--trust\))?": r"tick Trust and convert again",
    r"[Pp]ass opset=(\d+)": r"choose \1 under Opset",
    r"\bopset=(\d+)": r"Opset \1",
    r"(?:[Pp]ass )?\bstate=True": "set State to “inputs and outputs”",
    r"(?:[Pp]ass )?\bstate=False": "set State to “as in the first call”",
    r"[Pp]ass exclude=\[(.+?)\]": r"Add \1 under “Keep in float32”",
    r"\bmin_agreement[= ]": "“Least agreement” ",
    r"^exclude names": "“Keep in float32” names",
    r"[Pp]ass task=(\S+\w\W?)": r"enter \1 under Task",
    r"^task\b": "Task",
    r"\bother_inputs\b=?": "“Inputs of another size”",
    r"\bextra_inputs\b=?": "“Try it”",
    r"(?:[Pp]ass )?\bentry=": "“Model to build”: ",
    r"(?:ck\.)?load\(\w+, ([({].*[)}])\)": r"\1 under “Example inputs”",
    r"ck\.shrink\(parity\) finds": "“Save reproducer” under Export finds",
    r"print\(gap\.hint\) gives": "the Rules tab has",
}
_QUOTED = "    "  # how a line of the user's own code starts in a message
_CHANGES = {"to": "target", "other_inputs": "inputs", "providers": "provider"}


def in_panel_terms(text: str) -> str:
    """A message of the library, naming the panel's fields where it named Python arguments."""
    lines = text.split("\n")
    for pattern, replacement in _IN_PANEL_TERMS.items():
        lines = [line if line.startswith(_QUOTED) else re.sub(pattern, replacement, line) for line in lines]
    return "\n".join(lines)


def explain(error: BaseException) -> str:
    return in_panel_terms(str(error)) if isinstance(error, ck.ConvkitError) else f"{type(error).__name__}: {error}"


def title_of(result: Result) -> str:
    return result.conversion.title if result.conversion else ""


def describe(result: Result, earlier: Result | None) -> str:
    """A result's title in the history, with what was changed to get it."""
    changes = result.recipe.differences(earlier.recipe) if earlier else []
    keywords = result.recipe.verify
    words = [
        f"{name} {keywords[name]:g}"
        if name in ("rtol", "atol") and name in keywords
        else f"new {_CHANGES.get(name, name)}"
        for name in changes
        if name not in ("opset", "extra_inputs", "against", "tuning")
    ]
    words += [getattr(result.conversion, "variant", "plain")] if "tuning" in changes else []
    words += ["tried inputs"] if "extra_inputs" in changes else []
    words += [f"opset {result.conversion.opset}"] if "opset" in changes and result.conversion else []
    changed = "" if "model" in changes else ", ".join(dict.fromkeys(words))
    return f"{changed} · {title_of(result)}" if changed else title_of(result)


def verdict_of(result: Result) -> str:
    """In a word or two."""
    if result.conversion is not None and result.conversion.gaps:
        return "unmapped ops"
    return "not verified" if result.parity is None else "Match" if result.parity.ok else "Mismatch"


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
