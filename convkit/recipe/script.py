"""Rules and values as Python text, and Python text as rules."""

from __future__ import annotations

import ast
import builtins
import copy
import inspect
import keyword
import linecache
import math
import os
import re
import sys
import textwrap
from collections.abc import Collection, Iterable, Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from convkit.mapping.rules import Rule, RuleSet
from convkit.recipe.syntax import Function, lines_of, outer_names, tree_of
from convkit.system.errors import ConvkitError
from convkit.system.files import PathLike, as_path
from convkit.system.writer import write_text

_SHORT, _LONGEST = 64, 20_000
"""Elements of an array: a short one is written out even if a variable holds it, and a longer one never."""
Seen = Mapping[tuple[FunctionType, str], Any]
"""What a function found under a name."""


class _Namespace(dict[str, Any]):
    """Sees every rule that is defined, also one whose name a later rule takes."""

    def __init__(self, names: Mapping[str, Any]) -> None:
        super().__init__(names)
        self.rules: list[Rule] = []

    def __setitem__(self, name: str, value: Any) -> None:
        if isinstance(value, Rule):
            self.rules.append(value)
        super().__setitem__(name, value)


def run_rules(text: str, file: str, names: Mapping[str, Any]) -> list[Rule]:
    """Run `text` among a copy of `names`, and return the rules that it defines."""
    linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)
    namespace = _Namespace({"__name__": "__rules__"} | dict(names))
    exec(compile(text, file, "exec"), namespace)
    return list(in_force(namespace.rules))


def in_force(rules: Iterable[Rule]) -> tuple[Rule, ...]:
    """`rules` in their order, without those that later ones replace."""
    listed = list(rules)
    winners = set(RuleSet.of(listed))
    return tuple(reversed(dict.fromkeys(rule for rule in reversed(listed) if rule in winners)))


def save_rules(rules: Iterable[Rule], path: PathLike, sources: Collection[Path] = (), seen: Seen | None = None) -> Path:
    """Write a file that defines `rules` with all that they use, as `--rules` takes it."""
    script = Script(seen=seen)
    for rule in rules:
        script.rule(rule)
    if script.needs:
        raise ConvkitError(f"These rules cannot stand in a file of their own: they need {script.needed}.")
    return write_text(as_path(path), script.text(), sources)


def surroundings(rules: Iterable[Rule]) -> Seen:
    """The variables that `rules` read, as they are now. A notebook may change them after the rules have run."""
    script = Script()
    for rule in rules:
        script.rule(rule)
    return script.seen


class Script:
    """Python text that grows by the imports and definitions that its rules and values need.

    What cannot be written out, such as a model, is called by its name among `variables`.
    """

    def __init__(self, variables: Mapping[str, Any] | None = None, seen: Seen | None = None) -> None:
        self.seen = dict(seen or {})
        self.needs: dict[str, Any] = {}
        """The names that the text reads and does not define."""
        self._known = dict(variables or {})
        self._variables = {id(v): name for name, v in reversed(self._known.items()) if name[:1] != "_"}
        self._imports = {"import convkit as ck"}
        self._definitions: list[str] = []
        self._bound: dict[str, Any] = {"ck": sys.modules["convkit"]}
        self._annotated = False

    @property
    def needed(self) -> str:
        return ", ".join(f"{name} (a {type(value).__name__})" for name, value in self.needs.items())

    def text(self, *statements: str) -> str:
        """The whole script, which ends in `statements`."""
        head = [f"# Define these first: {self.needed}."] if self.needs else []
        head += ["from __future__ import annotations\n"] if self._annotated else []
        head += sorted(self._imports, key=lambda line: (line.startswith("from"), line))
        blocks = ["\n".join(head), *self._definitions, "\n".join(statements)]
        return ("\n\n\n" if self._definitions else "\n\n").join(filter(None, blocks)) + "\n"

    def rule(self, rule: Rule) -> str:
        """Define `rule`, and return its name."""
        if (tree := tree_of(rule.function)) is None:
            return self._need(rule, rule.name)
        wish = rule.name if rule.name.isidentifier() else re.sub(r"\W", "_", rule.ops[0].removesuffix(".default"))
        name, _ = self._bind(wish, object())
        arguments = [*map(_literal, rule.ops), *([f"since={rule.since}"] if rule.since else [])]
        definition = self._definition(rule.function, tree, name)
        self._definitions.append(f"@ck.rule({', '.join(arguments)})\n{definition}")
        return name

    def lacks(self, value: Any) -> bool:
        """Whether `value` holds something that can neither be written out nor called by a variable."""
        trial = Script(self._known)
        trial.value(value)
        return any(id(each) not in self._variables for each in trial.needs.values())

    def expression(self, text: str) -> str:
        """What the user typed among their variables, with those that it reads imported or asked for."""
        tree = ast.parse(text.strip(), mode="eval")
        for node in ast.walk(tree):
            if isinstance(node, ast.Name) and node.id in self._known:
                found = self._known[node.id]
                node.id = self.value(found, node.id) if inspect.ismodule(found) else self._need(found, node.id)
        return ast.unparse(tree)

    def value(self, value: Any, hint: str = "value") -> str:
        """An expression for `value`. `hint` is what to call it, if it needs a name."""
        kind = type(value)
        if value is None or value is ... or kind in (bool, int, str, bytes, complex, range, slice):
            return _literal(value)
        if kind is float:
            return repr(value) if math.isfinite(value) else f'float("{value}")'
        if isinstance(value, os.PathLike):
            return _literal(os.fspath(value))
        if isinstance(value, (tuple, list, Mapping)) and id(value) in self._variables and self._holds_large(value):
            return self._need(value, hint)
        if kind in (tuple, list, set, frozenset):
            items = ", ".join(self.value(item, hint) for item in value)
            if kind is tuple:
                return f"({items},)" if len(value) == 1 else f"({items})"
            return f"[{items}]" if kind is list else f"{kind.__name__}([{items}])"
        if isinstance(value, Mapping):
            pairs = (f"{self.value(key)}: {self.value(item, str(key))}" for key, item in value.items())
            return f"{{{', '.join(pairs)}}}"
        if isinstance(value, ModuleType):
            name, new = self._bind(hint, value)
            if new:
                self._imports.add(f"import {value.__name__}" + ("" if name == value.__name__ else f" as {name}"))
            return name
        written = self._array(value) or self._dimension(value) or self._record(value)
        return written or self._imported(value, hint) or self._helper(value, hint) or self._need(value, hint)

    def _holds_large(self, value: Any) -> bool:
        if isinstance(value, (tuple, list, Mapping)):
            return any(map(self._holds_large, value.values() if isinstance(value, Mapping) else value))
        return hasattr(value, "dtype") and math.prod(getattr(value, "shape", ())) > _SHORT

    def _dimension(self, value: Any) -> str | None:
        """An entry of `dynamic_shapes`."""
        export = sys.modules.get("torch.export")
        if export is None or type(value) not in (export.Dim, type(export.Dim.AUTO)):
            return None
        dim = f"{self.value(sys.modules['torch'], 'torch')}.export.Dim"
        limits = ((name, getattr(value, name)) for name in ("min", "max"))
        bounds = [f"{name}={limit}" for name, limit in limits if isinstance(limit, int)]
        if type(value) is export.Dim:
            return f"{dim}({', '.join([_literal(value.__name__), *bounds])})"
        return f"{dim}.{value.type.name}" + (f"({', '.join(bounds)})" if bounds else "")

    def _record(self, value: Any) -> str | None:
        """A frozen dataclass that convkit offers, such as a profile."""
        kind = type(value)
        if (
            not is_dataclass(kind)
            or kind.__eq__ is object.__eq__
            or getattr(self._bound["ck"], kind.__name__, None) is not kind
        ):
            return None
        given = ((each, getattr(value, each.name)) for each in fields(kind) if each.init)
        keywords = (f"{each.name}={self.value(item, each.name)}" for each, item in given if item is not each.default)
        return f"ck.{kind.__name__}({', '.join(keywords)})"

    def _array(self, value: Any) -> str | None:
        torch = sys.modules.get("torch")
        if torch is not None and isinstance(value, torch.dtype):
            return f"{self.value(torch, 'torch')}.{str(value).removeprefix('torch.')}"
        if isinstance(value, np.dtype) and value.kind in "biufc":
            return f'{self.value(np, "np")}.dtype("{value.name}")'
        is_tensor = torch is not None and isinstance(value, torch.Tensor)
        if not is_tensor and not (isinstance(value, (np.ndarray, np.generic)) and value.dtype.kind in "biufc"):
            return None
        size = math.prod(value.shape)
        if size > (_SHORT if id(value) in self._variables else _LONGEST):
            return None
        data = self.value(value.tolist())
        if isinstance(value, np.generic):
            return f"{self.value(np, 'np')}.{type(value).__name__}({data})"
        maker = f"{self.value(torch, 'torch')}.tensor" if is_tensor else f"{self.value(np, 'np')}.array"
        made = f"{maker}({data}, dtype={self.value(value.dtype)})"
        return made if size else f"{made}.reshape({tuple(value.shape)})"

    def _imported(self, value: Any, hint: str, module: str | None = None) -> str | None:
        """An import from where `value` was defined, or else from `module`, which calls it `hint`."""
        homes = [(getattr(value, "__module__", None), getattr(value, "__name__", None)), (module, hint)]
        for home, original in homes if not isinstance(value, Rule) else []:
            found = sys.modules.get(str(home))
            if home != "__main__" and getattr(found, "__spec__", None) and getattr(found, str(original), None) is value:
                name, new = self._bind(hint, value)
                if new:
                    self._imports.add(f"from {home} import {original}" + ("" if name == original else f" as {name}"))
                return name
        return None

    def _helper(self, value: Any, hint: str) -> str | None:
        function = value.function if isinstance(value, Rule) else value
        if (tree := tree_of(function)) is None:
            return None
        name, new = self._bind(hint, function)
        if new:
            definition = self._definition(function, tree, name)
            self._definitions.append(definition)
        return name

    def _need(self, value: Any, hint: str) -> str:
        name, _ = self._bind(self._variables.get(id(value), hint), value)
        self.needs[name] = value
        return name

    def _bind(self, wish: str, value: Any) -> tuple[str, bool]:
        """A name for `value` that nothing else has, and whether it is new. Python's own names stay free."""
        wish = re.sub(r"\W|^(?=\d)", "_", wish) or "value"
        name, count = f"{wish}_" if hasattr(builtins, wish) or keyword.iskeyword(wish) else wish, 1
        while self._bound.get(name, value) is not value:
            count += 1
            name = f"{wish}_{count}"
        new = name not in self._bound
        self._bound[name] = value
        return name, new

    def _global(self, name: str, value: Any, function: FunctionType) -> str:
        """The name under which a function finds what it calls `name`."""
        is_ours = type(value) in (list, dict) and not function.__globals__.get("__spec__")
        value = self.seen.setdefault((function, name), _copied(value) if is_ours else value)
        if not isinstance(value, ModuleType) and name in function.__globals__:
            if imported := self._imported(value, name, function.__globals__.get("__name__")):
                return imported
        spelled = self.value(value, name)
        if spelled in self._bound:
            return spelled
        name, new = self._bind(name, value)
        if new:
            self._definitions.append(f"{name} = {spelled}")
        return name

    def _definition(self, function: Any, original: Function, name: str) -> str:
        """The function's own text, or that of its syntax tree where a name or a default must change."""
        tree, code = copy.deepcopy(original), function.__code__
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        free = {free: cell.cell_contents for free, cell in cells}
        body = [tree.body] if isinstance(tree, ast.Lambda) else tree.body
        for node in [node for part in body for node in outer_names(part, {*code.co_varnames, *code.co_cellvars})]:
            if node.id in free:
                node.id = self._global(node.id, free[node.id], function)
            elif (node.id in function.__globals__ or (function, node.id) in self.seen) and node.id != "print":
                node.id = self._global(node.id, function.__globals__.get(node.id), function)

        def default(written: ast.expr, value: Any) -> ast.expr:
            named = any(isinstance(node, ast.Name) for node in ast.walk(written))
            return ast.parse(self.value(value), mode="eval").body if named else written

        arguments, by_keyword = tree.args, function.__kwdefaults__ or {}
        arguments.defaults = [
            default(*pair) for pair in zip(arguments.defaults, function.__defaults__ or (), strict=False)
        ]
        arguments.kw_defaults = [
            written and default(written, by_keyword[each.arg])
            for each, written in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
        ]
        if isinstance(tree, ast.Lambda):
            return f"def {name}({ast.unparse(arguments)}):\n    return {ast.unparse(tree.body)}"
        self._annotated |= bool(tree.returns or any(getattr(node, "annotation", None) for node in ast.walk(arguments)))
        text = textwrap.dedent("".join(lines_of(function)[tree.lineno - 1 : tree.end_lineno])).rstrip()
        if ast.dump(tree) != ast.dump(original) or not text.startswith("def"):
            tree.decorator_list = []
            text = ast.unparse(tree)
        return re.sub(r"def\s+\w+", f"def {name}", text, count=1)


def _copied(value: Any) -> Any:
    if type(value) is dict:
        return {key: _copied(item) for key, item in value.items()}
    return [*map(_copied, value)] if type(value) is list else value


def _literal(value: Any) -> str:
    text = repr(value)
    return f'"{text[1:-1]}"' if isinstance(value, str) and '"' not in value else text
