"""Find the user's line behind each captured op."""

from __future__ import annotations

import os
import re
import sys
import sysconfig
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

import torch
import torch.fx.traceback as fx_traceback
from torch.overrides import TorchFunctionMode

from convkit.formats.torch.calling import Arguments
from convkit.ir.origin import Origin

KEY, SEEDED = "convkit_line", "convkit_seeded"
ROOT = "model"
"""The attribute under which the capture wrapper holds the user's module."""
SCRIPT_LINES: dict[str, list[tuple[str, int]]] = {}
"""For the Python that is made of TorchScript, the place of each line."""
_TORCH = os.path.dirname(torch.__file__) + os.sep
_CONVKIT = str(Path(__file__).parents[2]) + os.sep
_OUR_MODELS = os.path.join(_CONVKIT, "hub", "models") + os.sep, str(Path(__file__).with_name("programs.py"))
_STDLIB = sysconfig.get_path("stdlib") + os.sep
_TRACE_LINE = re.compile(r'File "(.+)", line (\d+), in .*(?:\n +(?!File ")(.*))?')


@cache
def is_users(file: str) -> bool:
    """Whether a file is outside torch, NumPy, convkit's machinery and Python's own library."""
    if file.startswith((_TORCH, "torch/", "<frozen", "<eval_with_key")):
        return False
    if re.search(r"-packages[/\\](numpy|scipy|sympy)[/\\]", file):
        return False
    if file.startswith(_CONVKIT):
        return file.startswith(_OUR_MODELS)
    return not file.startswith(_STDLIB) or "-packages" in file


def is_model_code(file: str) -> bool:
    """Whether a file is the user's, or a part of torch that runs as their model does, and not to trace it."""
    return is_users(file) or file.startswith((f"{_TORCH}nn", f"{_TORCH}distributions", f"{_TORCH}__init__"))


def running_frames() -> Iterator[FrameType]:
    """The frames of the call of a model that is running now, the innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code is not Arguments.on.__code__:
        yield frame
        frame = frame.f_back


def current_line() -> tuple[str, int]:
    """The innermost of the user's lines that is running now. A model that is all torch's own has none."""
    places = (written_at(frame.f_code.co_filename, frame.f_lineno) for frame in running_frames())
    return next((place for place in places if place[0] and is_users(place[0])), ("", 0))


def written_at(file: str, line: int) -> tuple[str, int]:
    """Where a line that Python runs was written, which differs for TorchScript."""
    return SCRIPT_LINES[file][line - 1] if file in SCRIPT_LINES else (file, line)


class LineRecorder(TorchFunctionMode):
    """Tags each op with the line that called it. torch's own record keeps only `forward` frames."""

    def __init__(self, advance: Callable[[], None]) -> None:
        super().__init__()
        self.advance = advance
        self.seeded = False
        """Whether the model has seeded torch's generator."""

    def note_seed(self, seed: int = 0) -> torch.Generator:
        self.seeded = True
        return torch.Generator()

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.compiler.is_dynamo_compiling():  # a branch of torch.cond, which records its own lines
            return func(*args, **(kwargs or {}))
        self.advance()
        kwargs = dict(kwargs or {})
        # A generator that the model holds is state, and one that it makes starts from a seed.
        seeded = kwargs.pop("generator", None) is not None or self.seeded
        with fx_traceback.annotate({KEY: current_line(), SEEDED: seeded}):
            return func(*args, **kwargs)


def origin_of(node: torch.fx.Node, *, wrapped: bool, nested: bool = False) -> Origin | None:
    """A captured node's line and module; None if it has no record, as with sizes that torch adds."""
    stack = list((node.meta.get("nn_module_stack") or {}).values())
    module = stack[-1][0] if stack and not nested else ""
    module = "" if module.startswith("_empty_nn_module_stack") else module
    if wrapped:
        module = "" if module == ROOT else module.removeprefix(f"{ROOT}.")
    recorded = (node.meta.get("custom") or {}).get(KEY)
    frames = [frame for frame in _TRACE_LINE.findall(node.meta.get("stack_trace") or "") if is_users(frame[0])]
    frames = [frame for frame in frames if frame[0] not in SCRIPT_LINES and not frame[0].startswith("<string")]
    if recorded and not (nested and frames):
        return Origin.at(recorded[0], recorded[1], module)
    if frames:
        file, line, text = frames[-1]
        return Origin(file, int(line), module, text.strip() or Origin.at(file, int(line)).text)
    return Origin(module=module) if module else None
