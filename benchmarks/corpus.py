"""Real modules, cut out of the `generated/` folder of jansel/pytorch-jit-paritybench.

Its files hold other people's scripts, so a module comes with only the definitions that it needs, and with imports
of a few known packages. Run what uses them with no network, as under `unshare -n`.
"""

import ast
import builtins
import random
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

_PACKAGES = {"torch", "numpy", "abc", "collections", "copy", "dataclasses", "enum", "functools", "itertools", "math"}
_PACKAGES |= {"numbers", "operator", "random", "typing", "warnings"}
_UNWANTED = {"open", "exec", "eval", "compile", "__import__", "input", "exit", "quit", "breakpoint"}


@dataclass(frozen=True)
class Module:
    """`source` is a whole file. Its `make()` gives the module, and its `example()` a call as (args, kwargs)."""

    name: str
    source: str


def modules(folder: Path, seed: int = 0, pattern: str = "test_[a-l]*.py") -> Iterator[Module]:
    """One module of each file that has any, in a seeded order. Some will not run on today's torch."""
    files = sorted(folder.glob(pattern))
    if not files:
        sys.exit(f"{folder} holds no {pattern}.")
    random.Random(seed).shuffle(files)
    for file in files:
        try:
            statements = ast.parse(file.read_text(encoding="utf-8")).body
        except SyntaxError:
            continue
        known = _definitions(statements)
        cases = list(known["TESTCASES"].value.elts) if "TESTCASES" in known else []
        random.Random(f"{seed} {file.name}").shuffle(cases)
        for case in cases:
            if source := _cut(known, *case.elts[:3]):
                yield Module(f"{file.stem.removeprefix('test_')}.{ast.unparse(case.elts[0])}", source)
                break


def _definitions(statements: list[ast.stmt]) -> dict[str, ast.stmt]:
    """The last statement that binds each name, in the order of those statements."""
    known: dict[str, ast.stmt] = {}

    def bind(name: str, statement: ast.stmt) -> None:
        known.pop(name, None)
        known[name] = statement

    for statement in statements:
        match statement:
            case ast.Import(names=names):
                for alias in names:
                    bind(alias.asname or alias.name.partition(".")[0], ast.Import([alias]))
            case ast.ImportFrom(module=module, names=names):
                for alias in names:
                    bind(alias.asname or alias.name, ast.ImportFrom(module, [alias], 0))
            case ast.ClassDef(name=name) | ast.FunctionDef(name=name) | ast.Assign(targets=[ast.Name(id=name)]):
                if name in known and isinstance(statement, ast.Assign) and ast.unparse(statement.value) == "_module":
                    continue
                bind(name, statement)
    return known


def _cut(known: dict[str, ast.stmt], kind: ast.expr, arguments: ast.expr, example: ast.expr) -> str:
    """Empty if the module needs something that we do not run."""
    needed: set[str] = set()
    waiting: list[ast.AST] = [kind, arguments, example]
    for tree in waiting:
        if isinstance(tree, ast.Import | ast.ImportFrom):
            continue
        bound = {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}
        bound |= {node.name for node in ast.walk(tree) if isinstance(node, ast.FunctionDef) and node is not tree}
        names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
        bound |= {node.id for node in names if not isinstance(node.ctx, ast.Load)}
        for name in sorted({node.id for node in names} - bound - needed):
            if name in _UNWANTED or not (name in known or hasattr(builtins, name)):
                return ""
            needed.add(name)
            waiting += [known[name]] if name in known else []
    for node in (node for tree in waiting for node in ast.walk(tree)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            imported = [node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]
            if any(str(name).partition(".")[0] not in _PACKAGES for name in imported):
                return ""
    kept = [statement for name, statement in known.items() if name in needed]
    kept.sort(key=lambda statement: not isinstance(statement, ast.Import | ast.ImportFrom))
    make = f"def make():\n    args, kwargs = {ast.unparse(arguments.body)}\n    return {kind.id}(*args, **kwargs)"
    parts = [*map(ast.unparse, kept), make, f"def example():\n    return {ast.unparse(example.body)}"]
    return "\n\n\n".join(parts) + "\n"
