"""Put the legacy format's `if` back together.

It is stored as a block that runs on the condition, another that runs on its negation, and a
`select_input` for each result. One `if` with two branches says the same without values that
exist on one path only.
"""

from __future__ import annotations

from dataclasses import replace

from convkit.formats.paddle.program import Block, Instruction, Ref

_BETWEEN = ("logical_not", "cast", "full", "assign")


def join_branches(instructions: list[Instruction]) -> list[Instruction]:
    """The instructions, with each such pattern as one `if`. What does not fit stays, and is still right."""
    joined: list[Instruction] = []
    index = 0
    while index < len(instructions):
        taken, made = _join(instructions, index)
        joined += made
        index += taken
    return joined


def _join(instructions: list[Instruction], start: int) -> tuple[int, list[Instruction]]:
    if [each.op for each in instructions[start : start + 3]] != ["if", "logical_not", "if"]:
        return 1, [instructions[start]]
    first, negation, second = instructions[start : start + 3]
    if len(first.blocks) != 2 or len(second.blocks) != 2:
        return 1, [first]
    condition, yes, no = first.args[0], first.blocks[0], second.blocks[0]
    if negation.args != [condition] or second.reads != [negation.results[0].key] or condition.key in yes.outer_writes:
        return 1, [first]
    changed = {*yes.outer_writes, *no.outer_writes}
    selections: list[Instruction] = []
    before, masks = [negation], set()
    end = start + 3
    while end < len(instructions):
        following = instructions[end]
        written = {write.key for write in following.results}
        if following.op == "select_input" and following.args[0] in masks and len(following.args[1]) == 2:
            if any(key == chosen.results[0].key for chosen in selections for key in following.reads):
                break
            selections.append(following)
            changed |= written
        elif following.op in _BETWEEN and not _conflicts(following, written, changed, condition, yes, no):
            before.append(following)
            if following.op == "cast" and following.args == [condition]:
                masks.add(Ref(following.results[0].key))
        else:
            break
        end += 1
    branches = [
        replace(block, yields=[chosen.args[1][side].key for chosen in selections])
        for block, side in ((yes, 1), (no, 0))
    ]
    results = [chosen.results[0] for chosen in selections]
    position = instructions[end - 1].position
    return end - start, [*before, replace(first, blocks=branches, results=results, position=position)]


def _conflicts(moved: Instruction, written: set[str], changed: set[str], condition: Ref, *branches: Block) -> bool:
    """Whether running `moved` before the branches could change anything."""
    read_inside = any(block.reads[key] for block in branches for key in written)
    return read_inside or condition.key in written or not changed.isdisjoint({*moved.reads, *written})
