"""An index of the `runtime` package, and the helper module that is cut from it.

The package is read as text, so mapping needs neither Paddle nor torch.
"""

from __future__ import annotations

import ast
import builtins
import hashlib
import inspect
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from pathlib import Path

from convkit.translate import families, native_tables, tables, templates

ADAPTER = "Paddle"
"""Before torch's name for a layer, the subclass of Paddle's own that takes torch's arguments."""
BASE = "Base"
"""After it, one that also has torch's attributes, for code that derives from it."""
OUT = "with_out"
"""The helper that gives all others `out=`. Writing in place takes many lines, so it comes only where it may be used."""
FORMAT = 2
HEADER = f'"""PyTorch\'s behaviour on Paddle, for the code beside this file. Written by convkit (format {FORMAT})."""\n'
_SEAL = "# Replaced only while unedited. SHA-256 of the above: "
_UNCONVERTED = """\
# `paddle.jit.save` rewrites the source of the functions that a model calls. These are to run as they are.
for _helper in filter(inspect.isfunction, list(globals().values())):
    paddle.jit.not_to_static(_helper)"""
_PLAIN = (ast.FunctionDef, ast.ClassDef)
_PACKAGE = f"{__package__}.runtime"
_Parameter = inspect.Parameter
# Parsing the whole package would take as long as translating 300 lines, so each helper is parsed when it is needed.
_DEFINITION = re.compile(r"^(?:@.*\n)*(?:(?:def|class) (\w+)|(\w+) = )", re.MULTILINE)


@dataclass(eq=False)
class Part:
    """One module of the runtime."""

    serves: tuple[str, ...] = ()
    """The torch namespaces in which its public names stand for those of the same name."""
    prefix: str = ""
    """What its names start with, where torch has the same name in two namespaces."""
    names: set[str] = field(default_factory=set)
    imports: dict[str, list[str]] = field(default_factory=dict)
    """The statements that bind each imported name."""


@dataclass(eq=False)
class Helper:
    """A top-level function, class or constant of the runtime."""

    name: str
    source: str
    part: Part

    @cached_property
    def node(self) -> ast.stmt:
        return ast.parse(self.source).body[0]

    @property
    def is_class(self) -> bool:
        return bool(re.search("^class ", self.source, re.MULTILINE))

    @cached_property
    def _reads(self) -> list[ast.Name]:
        """The names that it reads and does not bind itself."""
        nodes = list(ast.walk(self.node))
        names = [node for node in nodes if isinstance(node, ast.Name)]
        local = {node.arg for node in nodes if isinstance(node, ast.arg)}
        local |= {node.id for node in names if not isinstance(node.ctx, ast.Load)}
        # In a class, one method's parameter does not hide a function from the others.
        called = {node.func for node in nodes if isinstance(node, ast.Call)} if self.is_class else set()
        return [node for node in names if node.id not in local or node in called]

    @cached_property
    def needs(self) -> list[str]:
        return [node.id for node in self._reads if node.id in self.part.names]

    @cached_property
    def imports(self) -> set[str]:
        return {line for node in self._reads for line in self.part.imports.get(node.id, ())}

    def text(self, shadowed: Iterable[str] = ()) -> str:
        """Its source. Built-ins that other helpers shadow, such as `max`, are spelled in full."""
        lines = self.source.split("\n")
        clashes = [node for node in self._reads if node.id in shadowed and node.id not in self.part.names]
        for node in sorted(clashes, key=lambda node: -node.col_offset):
            line = lines[node.lineno - 1]
            lines[node.lineno - 1] = f"{line[: node.col_offset]}builtins.{line[node.col_offset :]}"
        return "\n".join(lines)

    @cached_property
    def lineage(self) -> list[Helper]:
        """Itself, then its bases, or what it is made from as in `add_ = in_place(add)`."""
        sources: list[ast.expr] = []
        if isinstance(self.node, ast.ClassDef):
            sources = self.node.bases
        elif isinstance(self.node, ast.Assign):
            value = self.node.value
            sources = [value]
            if isinstance(value, ast.Call):
                wraps = getattr(value.func, "id", "") in ("op", "in_place")
                sources = [value.args[0], value.func] if wraps else [value.func]
        names = [node.id for node in sources if isinstance(node, ast.Name) and node.id in self.part.names]
        return [self, *(ancestor for name in names for ancestor in helpers()[name].lineage)]

    @cached_property
    def doc(self) -> str:
        """Its own docstring, else that of the function that a layer hands its work to, else an ancestor's."""
        if own := ast.get_docstring(self.node) if isinstance(self.node, (ast.FunctionDef, ast.ClassDef)) else "":
            return own
        applied = re.search(r"def (?:forward|__call__|_direction)\(.*\n(?:.*\n)*? +return (\w+)\(", self.source)
        others = [helpers()[applied[1]]] if applied and applied[1] in self.part.names else self.lineage[1:]
        found = next(filter(None, (helper.doc for helper in others)), "")
        return f"{found} This form writes the result into its first argument." if "in_place" in self.needs else found

    @cached_property
    def _function(self) -> ast.FunctionDef | None:
        """The definition whose parameters a call must fit."""
        for helper in self.lineage:
            node = helper.node
            if isinstance(node, ast.FunctionDef):
                if helper is not self and helper.name.startswith("_") and helper._is_factory:
                    return next((item for item in node.body if isinstance(item, ast.FunctionDef)), None)
                return node
            for item in node.body if isinstance(node, ast.ClassDef) else ():
                if isinstance(item, ast.FunctionDef) and item.name == "__init__":
                    return item
        return None

    @property
    def _is_factory(self) -> bool:
        plain = (each for each in helpers().values() if not isinstance(each, _Written))
        return any(each.source.startswith(f"{each.name} = {self.name}(") for each in plain)

    @cached_property
    def is_op(self) -> bool:
        """Whether `@op` gives it `out=`, NumPy's keywords, and the fallback for other objects' methods."""
        return not self.is_class and any("op" in helper.needs for helper in self.lineage)

    @cached_property
    def signature(self) -> inspect.Signature | None:
        """Defaults are kept as their source text."""
        if self._function is None:
            return None
        given = self._function.args
        defaults = [None] * (len(given.args) - len(given.defaults)) + given.defaults

        def named(names: list[ast.arg], values: Iterable[ast.expr | None], kind: int) -> list[_Parameter]:
            texts = (ast.unparse(value) if value else _Parameter.empty for value in values)
            return [_Parameter(a.arg, kind, default=text) for a, text in zip(names, texts, strict=True)]  # type: ignore[arg-type]

        found = named(given.args, defaults, _Parameter.POSITIONAL_OR_KEYWORD)[self._function.name == "__init__" :]
        found += [_Parameter(given.vararg.arg, _Parameter.VAR_POSITIONAL)] if given.vararg else []
        found += named(given.kwonlyargs, given.kw_defaults, _Parameter.KEYWORD_ONLY)
        if given.kwarg and given.kwarg.arg == "options":  # they are passed on to `finish`
            options = helpers()["finish"].signature
            assert options is not None
            return inspect.Signature([*found, *list(options.parameters.values())[1:]])
        found += [_Parameter(given.kwarg.arg, _Parameter.VAR_KEYWORD)] if given.kwarg else []
        return inspect.Signature(found)

    @cached_property
    def refused(self) -> set[str]:
        """The parameters that it hands to `refuse`: any true value of theirs is a gap."""
        calls = (node for node in ast.walk(self._function or self.node) if isinstance(node, ast.Call))
        return {k.arg for call in calls if getattr(call.func, "id", "") == "refuse" for k in call.keywords if k.arg}


@cache
def helpers() -> dict[str, Helper]:
    """Every definition of the runtime. They share one module in the output, so names are unique."""
    found: dict[str, Helper] = {}
    parts: dict[str, Part] = {}
    for file in sorted(Path(__file__).with_name("runtime").glob("[a-z]*.py")):
        text, part = file.read_text(encoding="utf-8"), parts.setdefault(file.stem, Part())
        starts = list(_DEFINITION.finditer(text))
        bounds = [*(match.start() for match in starts), len(text)]
        for node in ast.parse(text[: bounds[0]]).body:
            if isinstance(node, ast.ImportFrom) and (node.module or "").startswith(_PACKAGE):
                part.names.update(alias.name for alias in node.names)
            elif isinstance(node, (ast.Import, ast.ImportFrom)):
                start = f"from {node.module} import" if isinstance(node, ast.ImportFrom) else "import"
                for alias in node.names:
                    bound = alias.asname or alias.name.partition(".")[0]
                    part.imports.setdefault(bound, []).append(f"{start} {ast.unparse(alias)}")
        for match, end in zip(starts, bounds[1:], strict=True):
            name, source = match[1] or match[2], text[match.start() : end].rstrip()
            if name in ("SERVES", "PREFIX"):
                setattr(part, name.lower(), ast.literal_eval(source.partition("=")[2].strip()))
            elif name in found:
                raise ValueError(f"the runtime defines {name} twice")
            else:
                found[name] = Helper(name, source, part)
                part.names.add(name)
    _from_tables(found, parts)
    return found


def _from_tables(found: dict[str, Helper], parts: dict[str, Part]) -> None:
    """Add the helpers that `families` and the native style's rows describe. They may use any other."""
    imports = {name: [f"import {name}"] for name in ("paddle", "operator", "numbers", "math", "functools")}
    imports |= {"np": ["import numpy as np"], "F": ["import paddle.nn.functional as F"]}
    names = set(found)
    parts = {module: Part(part.serves, part.prefix, names, imports) for module, part in parts.items()}
    for module, source in families.sources():
        (name,) = _defined(source)
        found[name] = Helper(name, source, parts[module])
    names |= {*found, *families.LAYERS}
    for module, rows in (("layers", families.LAYERS), ("transforms", families.TRANSFORMS)):
        for name, row in rows.items():
            found[name] = _Written(name, parts[module], families.layer, found[row.partition(":")[0]])
    adapters = Part(names=found["mixed"].part.names, imports=imports)
    for name, row in native_tables.LAYERS.items():
        if row.startswith(("paddle.nn", "unbiased")):
            kinds = [ADAPTER + name, *([name + BASE] if name.startswith(tuple(native_tables.BASES)) else [])]
            for new in kinds + ([name + templates.OVERWRITING] if tables.ACTIVATIONS.fullmatch(name.lower()) else []):
                write = partial(templates.adapter, op=f"torch.nn.{name}", is_base=new.endswith(BASE))
                found[new] = _Written(new, adapters, write, found[name])


class _Written(Helper):
    """Its source is written, when it is needed, from a table and another helper's signature."""

    def __init__(self, name: str, part: Part, write: Callable[[str, inspect.Signature], str], model: Helper) -> None:
        self.name, self.part, self._write, self._model = name, part, write, model

    @cached_property
    def source(self) -> str:  # type: ignore[override]
        return self._write(self.name, self._model.signature or inspect.Signature())


def needed(names: Iterable[str]) -> dict[str, Helper]:
    """These helpers and all that they need, each after its own needs."""
    found: dict[str, Helper] = {}
    seen: set[str] = set()

    def add(name: str) -> None:
        if name not in seen:
            seen.add(name)
            for need in helpers()[name].needs:
                add(need)
            found[name] = helpers()[name]

    for name in names:
        add(name)
    return found


def helper_module(names: Iterable[str], namespaces: dict[str, dict[str, str]]) -> str:
    """The source of a module with `names` and what they need, each after its own needs.

    `namespaces` are tables for code that looks names up as it runs, such as `getattr(nn, name)`.
    """
    names = set(names)
    listed = {value for table in namespaces.values() for value in table.values() if value in helpers()}
    wanted = sorted(needed({*names, *listed}))
    chosen = needed(["op", OUT, *wanted] if OUT in wanted else wanted)
    shadowed = chosen.keys() & dir(builtins)
    blocks = [helper.text(shadowed) for helper in chosen.values()]
    if OUT in chosen:
        blocks.insert(list(chosen).index(OUT) + 1, f"op = {OUT}(op)")
    imports = {line for helper in chosen.values() for line in helper.imports}
    for name, table in sorted(namespaces.items()):
        rows = "".join(f'        "{key}": {value},\n' for key, value in sorted(table.items()))
        blocks.append(f"{name} = types.SimpleNamespace(\n    **{{\n{rows}    }}\n)")
        imports |= {"import types", "import paddle"}
    called = {*names, *(need for each in chosen.values() if each.is_class for need in each.needs)}
    marked = [at for at, each in enumerate(chosen.values()) if each.name in called and each.source.startswith("def ")]
    is_plain = not namespaces and "op" not in chosen and all(isinstance(each.node, _PLAIN) for each in chosen.values())
    if is_plain and len(marked) < 5:
        for at in marked:  # a few are marked one by one
            blocks[at] = f"@paddle.jit.not_to_static\n{blocks[at]}"
        imports |= {"import paddle"}
    elif any(block.startswith(("def ", "@")) for block in blocks):
        blocks.append(_UNCONVERTED)
        imports |= {"import inspect", "import paddle"}
    body = "\n\n\n".join(blocks)
    imports |= {"import builtins"} if "builtins." in body else set()
    lines = sorted(imports, key=lambda line: (line.startswith("from"), line))
    outside = [line for line in lines if re.search("numpy|paddle|PIL", line)]
    groups = ("\n".join(line for line in lines if line not in outside), "\n".join(outside))
    return _sealed(HEADER + "\n" + "\n\n".join(filter(None, groups)) + "\n\n\n" + body + "\n\n")


def _sealed(text: str) -> str:
    return f"{text}{_SEAL}{hashlib.sha256(text.encode()).hexdigest()}\n"


def is_unedited(text: str) -> bool:
    """Whether this is a module as `helper_module` wrote it."""
    return text == _sealed(text.rpartition(_SEAL)[0])


def is_unsealed(text: str) -> bool:
    """Whether this is a module of format 1, which does not show whether it was edited."""
    return text.startswith(HEADER.replace(f"format {FORMAT}", "format 1"))


def _defined(text: str) -> set[str]:
    return {a or b for a, b in _DEFINITION.findall(text)}


def retired(text: str) -> set[str]:
    """The helpers in an earlier release's module that this one no longer has."""
    return {name for name in _defined(text) - helpers().keys() if "_names" not in name}


def contents(text: str) -> tuple[set[str], set[str]]:
    """The helpers and the namespaces in a module that `helper_module` wrote."""
    return _defined(text) & helpers().keys(), set(re.findall(r"(?m)^(\w+_names) = types\.SimpleNamespace\($", text))
