"""What a running function is going to do: which values it may still read, and whether it is about to raise."""

from __future__ import annotations

import dis
import re
from collections.abc import Iterable
from functools import lru_cache
from inspect import CO_GENERATOR
from types import CodeType, FrameType
from typing import Any

_ACCESS = re.compile(r"(LOAD|STORE|DELETE)_(?:FAST|DEREF|CLOSURE|CLASSDEREF)")
_GATHERS = re.compile("LIST_APPEND|SET_ADD|MAP_ADD")
_STORES = re.compile("STORE_|DELETE_|POP_TOP")
_ENDS = re.compile(r"RETURN_(VALUE|CONST)|RAISE_VARARGS|RERAISE|JUMP_(FORWARD|BACKWARD.*)")


def live_variables(frame: FrameType) -> dict[str, Any]:
    """The variables that have a value, and that a later statement or an inner function may read."""
    code = frame.f_code
    live = {*live_names(frame), *code.co_cellvars, *code.co_freevars}
    return {name: value for name, value in frame.f_locals.items() if name in live and name != "__class__"}


def live_names(frame: FrameType) -> frozenset[str]:
    """The variables that the function itself may read before it assigns them."""
    live = _liveness(frame.f_code)
    return live[max(offset for offset in live if offset <= frame.f_lasti)]


def raising_answer(frames: Iterable[FrameType]) -> bool | None:
    """The answer to the test in the first frame at which it goes straight to a `raise` that no frame may catch."""
    first, *others = frames
    if any(_may_catch(frame.f_code, frame.f_lasti) for frame in (first, *others)):
        return None
    return _raising_answer(first.f_code, first.f_lasti)


@lru_cache(4096)
def may_still_hold(code: CodeType, then: int, now: int) -> bool:
    """Whether a result from the one offset may, at the other, be a part of an expression that is not finished."""
    steps = list(dis.get_instructions(code))
    first, last = (max(i for i, step in enumerate(steps) if step.offset <= offset) for offset in (then, now))
    jumps = (i for i, step in enumerate(steps) if "BACKWARD" in step.opname and step.argval <= min(then, now))
    loop_ends = [i for i in jumps if i >= max(first, last)]
    if loop_ends and (code.co_flags & CO_GENERATOR or any(_GATHERS.fullmatch(steps[i - 1].opname) for i in loop_ends)):
        return True
    if first >= last:
        return first == last and not loop_ends  # as where `map` calls a function for each item
    inner, outer = (steps[index].positions or dis.Positions() for index in (first, last))
    starts = ((each.lineno or 0, each.col_offset or 0) for each in (outer, inner))
    is_argument = "CALL" in steps[last].opname and next(starts) <= next(starts)
    return not is_argument and not any(_STORES.match(step.opname) for step in steps[first:last])


@lru_cache(4096)
def _raising_answer(code: CodeType, offset: int) -> bool | None:
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    running = max(index for index, step in enumerate(steps) if step.offset <= offset)
    # From Python 3.13 a comparison takes the truth itself. An equality may be of shapes, and ask of each size.
    takes_the_truth = steps[running].opname == "TO_BOOL" or steps[running].argrepr.startswith(("bool(<", "bool(>"))
    jump = steps[running + takes_the_truth]
    if not (found := re.fullmatch(r"POP_JUMP_(?:\w+_)?IF_(TRUE|FALSE)", jump.opname)):
        return None
    for answer, start in ((found[1] == "TRUE", jump.argval), (found[1] != "TRUE", jump.offset + 1)):
        end = next(x for x in steps if x.offset >= start and (x.opcode in dis.hasjrel or _ENDS.fullmatch(x.opname)))
        if end.opname == "RAISE_VARARGS":
            return answer
    return None


@lru_cache(4096)
def _may_catch(code: CodeType, offset: int) -> bool:
    bytecode: Any = dis.Bytecode(code)
    if not any(entry.start <= offset < entry.end for entry in bytecode.exception_entries):
        return False
    names = [step.opname for step in bytecode]
    return names.count("PUSH_EXC_INFO") > names.count("WITH_EXCEPT_START")


@lru_cache(256)
def _liveness(code: CodeType) -> dict[int, frozenset[str]]:
    bytecode: Any = dis.Bytecode(code)
    steps = list(bytecode)
    following: dict[int, list[int]] = {}
    for step, after in zip(steps, [*steps[1:], None], strict=True):
        following[step.offset] = [after.offset] if after and not _ENDS.fullmatch(step.opname) else []
        following[step.offset] += [step.argval] if step.opcode in dis.hasjrel else []
        following[step.offset] += [e.target for e in bytecode.exception_entries if e.start <= step.offset < e.end]
    live: dict[int, frozenset[str]] = dict.fromkeys(following, frozenset())
    changed = True
    while changed:
        changed = False
        for step in reversed(steps):
            names = frozenset().union(*(live[offset] for offset in following[step.offset]))
            operands = step.argval if isinstance(step.argval, tuple) else (step.argval,)
            for kind, name in reversed(list(zip(_ACCESS.findall(step.opname), operands, strict=False))):
                names = names | {name} if kind == "LOAD" else names - {name}
            changed |= names != live[step.offset]
            live[step.offset] = names
    return live
