"""What a name or a chain of attributes means: `F.relu` is `torch.nn.functional.relu`."""

from __future__ import annotations

import builtins
import re
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

import libcst as cst

from convkit.formats.python.documents import Document
from convkit.formats.python.project import Project
from convkit.formats.python.scopes import Binding, Scope, bound_by, imported_from
from convkit.formats.python.tree import code, descendants, dotted, literal
from convkit.translate import tables
from convkit.translate.catalogue import entries, namespaces

_SPELLINGS = [(re.compile(rf"{pattern}(?=\.|$)"), name) for pattern, name in tables.SPELLINGS.items()]
_CATCHES_IMPORTS = re.compile(r"\b(ImportError|ModuleNotFoundError|(Base)?Exception)\b")
_Seen = set[tuple[str, str]]
"""The files and names that one search has been to: modules may import each other in a circle."""
_Question = TypeVar("_Question", bound=Callable[..., Any])


def remembered(in_a_circle: Any) -> Callable[[_Question], _Question]:
    """Keep a method's answers in its object's `known`. A question that comes back to itself gets `in_a_circle`."""

    def decorate(question: Any) -> Any:
        @wraps(question)
        def ask(self: Any, node: Any) -> Any:
            if (key := (question, node)) not in self.known:
                self.known[key] = in_a_circle
                self.known[key] = question(self, node)
            return self.known[key]

        return ask

    return decorate


def is_torch(name: str) -> bool:
    return name.partition(".")[0] in ("torch", "torchvision")


def canonical(name: str) -> str:
    """The usual spelling: `torch.nn.modules.conv.Conv2d` is `torch.nn.Conv2d`."""
    if is_torch(name) and name not in entries():
        for pattern, usual in _SPELLINGS:
            if match := pattern.match(name):
                name = match.expand(usual) + name[match.end() :]
    return name


class Names:
    """Resolves the expressions of one file, following imports through the project's other files."""

    def __init__(self, project: Project, document: Document) -> None:
        self.project, self.document, self.scopes = project, document, document.scopes
        self.known: dict[Any, str] = {}

    @remembered("")
    def of(self, node: Any) -> str:
        """The dotted name of the import that `node` stands for, or nothing."""
        return canonical(self._resolve(node))

    def torch(self, node: Any) -> str:
        """As `of`, for torch's names alone."""
        return name if is_torch(name := self.of(node)) else ""

    def called(self, node: Any) -> str:
        """torch's name for what `node` calls, if it is such a call."""
        return self.torch(node.func) if isinstance(node, cst.Call) else ""

    def is_builtin(self, node: Any, *names: str) -> bool:
        return isinstance(node, cst.Name) and node.value in names and not self.scopes.reaching(node)

    def imported(self, name: str, document: Document | None = None, seen: _Seen | None = None) -> str:
        """`name`, or torch's name for it if one of the project's files merely passes it on."""
        module, _, last = name.rpartition(".")
        if not is_torch(name) and (module or name.startswith(".")):
            module += "." if not module.strip(".") else ""
            if other := self.project.find(module, document or self.document):
                return self._exported(other, last, set() if seen is None else seen) or name
        return canonical(name)

    def _exported(self, document: Document, name: str, seen: _Seen) -> str:
        if (document.name, name) in seen:
            return ""
        seen.add((document.name, name))
        scopes = document.scopes
        bindings = scopes.final(scopes.top, name)
        if not bindings:
            return self._starred(scopes.top, name, document, seen)
        found = self.imported(bindings[0].imported, document, seen) if bindings[0].imported else ""
        return found if is_torch(found) else ""

    def _starred(self, scope: Scope, name: str, document: Document, seen: _Seen) -> str:
        for star in reversed(scope.stars):
            found = self.imported(f"{star.imported.removesuffix('.')}.{name}", document, seen)
            if is_torch(star.imported):
                if found in entries() or found in namespaces():
                    return found
            elif is_torch(found):
                return found
        return ""

    def _resolve(self, node: Any) -> str:
        if isinstance(node, cst.Attribute):
            base = self.of(node.value)
            return self.imported(f"{base}.{node.attr.value}") if base else ""
        if isinstance(node, cst.Call) and len(node.args) in (2, 3) and self.is_builtin(node.func, "getattr"):
            base = self.torch(node.args[0].value)
            if base in namespaces() and isinstance(name := literal(node.args[1].value), str):
                return f"{base}.{name}" if len(node.args) == 2 or f"{base}.{name}" in entries() else ""
        if not isinstance(node, cst.Name) or node not in self.scopes.scope or node in self.scopes.targets:
            return ""
        bindings = self.scopes.reaching(node)
        if not bindings:
            return self._unbound(node.value)
        meanings = [self._meaning(b) for b in bindings if not (b.how == "assign" and dotted(b.value) == "None")]
        if self.scopes.scope[node] is not self.scopes.top and bindings[0].block is self.document.module:
            meanings = meanings[:1]  # by the time a function runs, the module's last word stands
        modules = [meaning for meaning in meanings if meaning in namespaces()]
        return modules[0] if modules else meanings[0] if len(set(meanings)) == 1 else ""

    def _unbound(self, name: str) -> str:
        top = self.scopes.top
        if found := self._starred(top, name, self.document, set()):
            return found
        # Where every star import is torch's, a name that nothing else defines can only be torch's too.
        ours = top.stars and all(is_torch(star.imported) for star in top.stars)
        unknown = not hasattr(builtins, name) and not name.startswith("_") and name not in ("display", "get_ipython")
        return f"{top.stars[-1].imported}.{name}" if ours and unknown else ""

    def _meaning(self, binding: Binding) -> str:
        if binding.how == "import":
            falls_back = self.has_fallback(binding.node) and self.lacking(binding.node)
            return "" if falls_back else self.imported(binding.imported)
        aliased = self.torch(binding.value) if binding.how == "assign" else ""
        return aliased if aliased in namespaces() and self.is_alias(binding.node) else ""

    def lacking(self, statement: Any) -> str:
        """The first name of torch's in an import that is not known here, as one that torch has dropped is not."""
        is_star = isinstance(statement.names, cst.ImportStar)
        names = [imported_from(statement)] if is_star else [bound_by(statement, each)[1] for each in statement.names]
        names += [dotted(each.name) for each in statement.names] if isinstance(statement, cst.Import) else []
        known = entries().keys() | namespaces()
        return next((name for name in map(canonical, names) if is_torch(name) and name not in known), "")

    def has_fallback(self, statement: Any) -> bool:
        """Whether an import is in a `try` that goes on without it."""
        block = self.scopes.parent[self.scopes.parent[statement]]
        attempt = self.scopes.parent[block]
        for handler in attempt.handlers if isinstance(attempt, cst.Try) and attempt.body is block else ():
            if handler.type is None or _CATCHES_IMPORTS.search(code(handler.type)):
                return not any(isinstance(part, cst.Raise) for part in descendants(handler.body))
        return False

    def is_alias(self, statement: Any) -> bool:
        """Whether a statement such as `F = torch.nn.functional` is an import by other means."""
        if not isinstance(statement, cst.Assign) or self.torch(statement.value) not in namespaces():
            return False
        target = statement.targets[0].target
        if len(statement.targets) > 1 or not isinstance(target, cst.Name):
            return False
        return len(self.scopes.scope[statement].bindings.get(target.value, ())) == 1
