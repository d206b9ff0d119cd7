"""What a learner calls: `check` and `solution`."""

from __future__ import annotations

import ast
import inspect
import textwrap
from dataclasses import dataclass
from types import ModuleType

from convkit.mapping.rules import Rule
from convkit.report.markup import code, styled, tag
from convkit.system.errors import ConvkitError
from convkit.teaching.checker import Exercise, Grade, grade
from convkit.teaching.exercises import EXERCISES


@dataclass(frozen=True, repr=False)
class Solution:
    """What `solution` returns: it shows code that runs as it stands, and `rule` can be passed to `check`."""

    rule: Rule

    def __repr__(self) -> str:
        function = self.rule.function
        if not (source := textwrap.dedent(self.rule.source)) or self.rule.name == "<lambda>":
            return source or repr(self.rule)
        (definition,) = ast.parse(source).body
        assert isinstance(definition, ast.FunctionDef)
        used = {node.id for line in definition.body for node in ast.walk(line) if isinstance(node, ast.Name)}
        imports = [
            f"import {name}" if module.__name__ == name else f"import {module.__name__} as {name}"
            for name in sorted(used - {"ck"})
            if isinstance(module := function.__globals__.get(name), ModuleType)
        ]
        bare = [each.replace(annotation=each.empty) for each in inspect.signature(function).parameters.values()]
        ops = ", ".join(f'"{op}"' for op in self.rule.ops)
        head = f"@ck.rule({ops})\ndef {definition.name}{inspect.Signature(bare)}:"
        body = source.splitlines()[definition.body[0].lineno - 1 :]
        return "\n".join([*imports, "import convkit as ck", "", "", head, *body, ""])

    def _repr_html_(self) -> str:
        return styled(tag("pre", code(repr(self))))


def check(name: str | Exercise, rule: Rule) -> Grade:
    """Search for a call on which a rule differs from the framework, and show the smallest one."""
    return grade(*_find(name), rule)


def solution(name: str | Exercise) -> Solution:
    """One right answer to an exercise."""
    name, exercise = _find(name)
    if exercise.solution is None:
        raise ConvkitError(f"The exercise {name} was written without a solution.")
    return Solution(exercise.solution)


def _find(name: str | Exercise) -> tuple[str, Exercise]:
    if isinstance(name, Exercise):
        return name.op, name
    if not isinstance(name, str) or name not in EXERCISES:
        raise ConvkitError(f"There is no exercise {name!r}. There are: {', '.join(EXERCISES)}.")
    return name, EXERCISES[name]
