"""Imports: torch's modules give way to `paddle` and the helper module, and imported objects keep their names."""

from __future__ import annotations

import re
from pathlib import PurePosixPath
from typing import Any

import libcst as cst

from convkit.formats.python import tree
from convkit.formats.python.documents import Notebook
from convkit.formats.python.scopes import bound_by, imported_from
from convkit.translate import tables
from convkit.translate.catalogue import entries, namespaces
from convkit.translate.ledger import Ledger, Rewriter
from convkit.translate.library import helpers
from convkit.translate.names import is_torch
from convkit.translate.templates import rows

_BLOCKS = (cst.Module, cst.IndentedBlock)


class Imports(Rewriter):
    """Leaves a placeholder for each statement that goes, and fills them in once the file's needs are known."""

    def __init__(self, ledger: Ledger) -> None:
        super().__init__(ledger)
        self._slots: dict[cst.CSTNode, list[Any]] = {}
        self._headers: set[cst.CSTNode] = set()
        """The placeholders that also import `paddle` and the helper module."""
        self._covered = False
        """Whether such a placeholder comes, unconditionally, before anything that needs it."""
        self._settled = False

    def keeps(self, node: Any) -> bool:
        """Whether `node` is a name that a translated import still binds."""
        if not isinstance(node, cst.Name):
            return False
        bindings = self.scopes.reaching(node)
        return any(binding.how == "import" for binding in bindings) and not self._is_inlined(self.names.torch(node))

    def _is_inlined(self, op: str) -> bool:
        """In the native style, a file that no other imports from names Paddle's own at each use."""
        is_own = bool(rows(op)) or op in tables.PLAIN or op.endswith(("Tensor", "_BatchNorm"))
        return self.shared.survey is not None and is_own and len(self.names.project.documents) == 1

    def removed(self, node: Any, replacements: list[Any] | None = None) -> cst.Pass:
        """A placeholder for the statements that take the place of one, if any do."""
        slot = cst.Pass(node.semicolon)
        self._slots[slot] = replacements or []
        return self.ledger.replace(node, slot)

    def fallback(self, node: cst.Assign) -> Any:
        """`torch = None`, after an import that may fail, becomes `paddle = None`."""

        def translated(part: Any) -> Any:
            bindings = self.scopes.scope[node].bindings.get(tree.dotted(getattr(part, "target", None)), ())
            if any(self.names.imported(binding.imported) in namespaces() for binding in bindings):
                return part.with_changes(target=self.uses.refer("paddle"))
            return self.ledger.rewrite(part)

        return tree.rebuilt(node, translated)

    def statement(self, node: Any) -> Any:
        module = imported_from(node) if isinstance(node, cst.ImportFrom) else ""
        if module == "einops.layers.torch":
            return node.with_changes(module=tree.path("einops.layers.paddle"))
        if lacking := self._optional(node, module):
            self.ledger.record(node, lacking, ["ModuleNotFoundError"])
            why = "has no counterpart in Paddle" if is_torch(lacking) else "is built on torch"
            return self.ledger.replace(node, _small(f'raise ModuleNotFoundError("{lacking} {why}")'))
        if isinstance(node.names, cst.ImportStar):
            self._foreign(node, module)
            return self._header(node, []) if is_torch(module) else node
        staying, replacements = [], []
        for alias in node.names:
            local, imported = bound_by(node, alias)
            op = self.names.imported(imported)
            passed_on = is_torch(op) and not is_torch(imported)
            if not is_torch(op) or (passed_on and op in entries()):
                self._foreign(node, imported)
                staying.append(alias)
            elif self._is_inlined(op):
                continue
            elif op in entries() and entries()[op].value:
                replacements.append((local, self.uses.chosen(entries()[op].value)))
            elif op not in namespaces() and self._is_needed(local, op):
                self.ledger.no_rule(node, op)
                staying.append(alias)
        if len(staying) == len(node.names):
            return node
        statements = self._bindings(replacements)
        if staying:
            aliases = [cst.ImportAlias(alias.name, alias.asname) for alias in staying]
            rest = cst.ImportFrom(node.module, aliases, node.relative) if module else cst.Import(aliases)
            statements.append(rest)
        return self._header(node, statements)

    def _is_needed(self, local: str, op: str) -> bool:
        """Whether dropping an unknown import would go unnoticed: its uses are gaps of their own."""
        reads = [name for name in self.scopes.reads if name.value == local and name not in self.scopes.targets]
        return any(not self.names.torch(name) and self.keeps(name) for name in reads)

    def _needs_torch(self, imported: str) -> bool:
        root = imported.partition(".")[0]
        is_listed = re.fullmatch(tables.NEEDS_TORCH, root)
        return bool(is_listed) and not self.names.project.find(root, self.ledger.document)

    def _optional(self, node: Any, module: str) -> str:
        """What this imports, if Paddle lacks it and the code has its own way to do without it."""
        names = [module] if module else [tree.dotted(alias.name) for alias in node.names]
        if not self.names.has_fallback(node):
            return ""
        return names[0].partition(".")[0] if all(map(self._needs_torch, names)) else self.names.lacking(node)

    def _foreign(self, node: Any, imported: str) -> None:
        if self._needs_torch(imported):
            root = imported.partition(".")[0]
            reason = f"{root} is built on torch"
            self.ledger.gap(node, imported, reason, "copy the code that you need from it into the project")

    def _bindings(self, pairs: list[tuple[str, str]]) -> list[Any]:
        """Statements that bind each local name to its stand-in."""
        by_module: dict[str, list[str]] = {}
        lines = []
        for local, value in pairs:
            module, _, name = value.rpartition(".")
            if value in helpers() and not self.shared.packaged:
                self.uses.helpers.add(value)
                module = self.shared.helper_module
            if module.startswith("paddle"):
                by_module.setdefault(module, []).append(name if name == local else f"{name} as {local}")
            else:
                lines.append(f"{local} = {tree.code(self.uses.refer(value))}")
        imports = [f"from {module} import {', '.join(names)}" for module, names in by_module.items()]
        return [_small(line) for line in (*imports, *lines)]

    def _header(self, node: Any, statements: list[Any]) -> cst.Pass:
        slot = self.removed(node, statements)
        if not self._settled:
            self._headers.add(slot)
            block = self.parent[self.parent[node]]
            tried = isinstance(self.parent[block], cst.Try) and self.scopes.scope[node] is self.scopes.top
            self._settled = block is self.scopes.top.node
            if (self._settled or tried) and not self.ledger.mappings:
                self._covered = True
        return slot

    def _header_lines(self, paddle: bool) -> list[Any]:
        lines = []
        if paddle:
            lines.append("import paddle" + ("" if self.uses.paddle == "paddle" else f" as {self.uses.paddle}"))
        if self.uses.needs_compat and self.shared.packaged:
            # The file may be imported as part of the package, or run with the root on the path.
            depth = len(PurePosixPath(self.ledger.document.name).parts)
            package = f"(__package__ or '').split('.')[:{1 - depth or ''}]"
            name = f"'.'.join(filter(None, [*{package}, '{self.shared.helper_module}']))"
            lines += ["import importlib", f"{self.uses.compat} = importlib.import_module({name})".replace("'", '"')]
        elif self.uses.needs_compat:
            lines.append(f"import {self.shared.helper_module} as {self.uses.compat}")
        return [_small(line) for line in lines]

    def finish(self, module: Any) -> Any:
        """The module with its placeholders filled in."""
        for slot in self._headers:
            alone = not self.uses.needs_compat and not any(self._slots.values())
            self._slots[slot][:0] = self._header_lines(self.uses.needs_paddle or alone)
        if self._slots:
            module = self._fill(module)
        if not self._covered and self._needed_outside():
            body = list(module.body)
            at = next((index for index, line in enumerate(body) if not self._is_preamble(line, index)), len(body))
            body[at:at] = [cst.SimpleStatementLine([line]) for line in self._header_lines(self.uses.needs_paddle)]
            module = module.with_changes(body=body)
        return module

    def _needed_outside(self) -> bool:
        """Whether anything needs the header where no import of torch had to precede it."""
        methods = any(m.node.op.startswith(("torch.Tensor.", "torch.nn.Module.")) for m in self.ledger.mappings)
        starred = any(not is_torch(star.imported) for star in self.scopes.top.stars)
        is_used = self.uses.needs_compat or self.uses.needs_paddle
        return is_used and (methods or starred or self._settled or not self._headers)

    def _is_preamble(self, line: Any, index: int) -> bool:
        first = line.body[0] if isinstance(line, cst.SimpleStatementLine) else None
        if isinstance(first, cst.ImportFrom):
            return imported_from(first) == "__future__"
        if isinstance(self.ledger.document, Notebook):
            return isinstance(first, cst.Expr) and tree.dotted(first.value).startswith("__convkit_")
        return index == 0 and isinstance(first, cst.Expr) and isinstance(first.value, cst.BaseString)

    def _fill(self, node: Any) -> Any:
        if isinstance(node, cst.BaseExpression):
            return node
        if isinstance(node, (cst.SimpleStatementSuite, cst.SimpleStatementLine)):
            if not any(small in self._slots for small in node.body):
                return node
            body = [new for small in node.body for new in self._slots.get(small, [small])] or [cst.Pass()]
            return node.with_changes(body=[*body[:-1], body[-1].with_changes(semicolon=cst.MaybeSentinel.DEFAULT)])
        if not isinstance(node, _BLOCKS):
            return tree.rebuilt(node, self._fill)
        lines: list[Any] = []
        carried: list[cst.EmptyLine] = []
        for line in node.body:
            new = [self._fill(line)]
            if isinstance(line, cst.SimpleStatementLine) and len(line.body) == 1 and line.body[0] in self._slots:
                statements, ending = self._slots[line.body[0]], line.trailing_whitespace
                new = [line.with_changes(body=[small]) for small in statements[:1]]
                plain = cst.TrailingWhitespace(newline=ending.newline)
                new += [cst.SimpleStatementLine([small], trailing_whitespace=plain) for small in statements[1:]]
                if not new:
                    carried += line.leading_lines
                    carried += [cst.EmptyLine(comment=ending.comment, newline=ending.newline)] if ending.comment else []
            if new and carried:
                new[0], carried = new[0].with_changes(leading_lines=[*carried, *new[0].leading_lines]), []
            lines += new
        return node.with_changes(body=lines, footer=[*carried, *node.footer])  # an empty block is written as `pass`


def _small(line: str) -> Any:
    statement: Any = cst.parse_statement(line)
    return statement.body[0]
