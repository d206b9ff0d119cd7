"""Changes in place through a view. Paddle's views share values with their base, but not its gradient."""

from __future__ import annotations

from typing import Any

import libcst as cst

from convkit.formats.python import tree
from convkit.translate import tables
from convkit.translate.imports import Imports
from convkit.translate.kinds import TENSORS, Kind
from convkit.translate.ledger import Ledger


class Views:
    """The part of a translation that tells a base of a change to its view."""

    def __init__(self, translation: Ledger, imports: Imports) -> None:
        self.imports = imports
        self.translation, self.scopes, self.kinds = translation, translation.scopes, translation.kinds
        self._last_read = {(self.scopes.scope[name], name.value): name for name in self.scopes.reads}

    def rejoined(self, target: Any, changed: Any) -> Any:
        """`changed`, the code that writes into `target` and gives it, wrapped if that may be a view."""
        base = self._base(target)
        return changed if base is None else self._call(base, changed)

    def after_assignment(self, old: Any, new: Any, targets: list[Any]) -> Any:
        """`new`, followed by a statement for each view whose elements it assigns."""
        names = [t.value for t in targets if isinstance(t, cst.Subscript) and isinstance(t.value, cst.Name)]
        calls = [self._call(base, cst.Name(name.value)) for name in names if (base := self._base(name))]
        if not calls:
            return new
        statements = [new.with_changes(semicolon=cst.MaybeSentinel.DEFAULT), *map(cst.Expr, calls)]
        return self.imports.replaced(old, statements)

    def _call(self, base: Any, view: Any) -> cst.Call:
        return cst.Call(self.translation.uses.refer("rejoined"), [cst.Arg(base.deep_clone()), cst.Arg(view)])

    def _base(self, target: Any) -> Any:
        """The name or attribute of which `target` is a view, if anything reads that afterwards."""
        made = target
        if isinstance(target, cst.Name):
            bindings = self.scopes.scope[target].bindings.get(target.value, [])
            earlier = [b for b in bindings if b.how != "update" and b.order < self.scopes.order[target]]
            if not earlier or earlier[-1].how != "assign" or not self.scopes.surely_precedes(earlier[-1], target):
                return None
            made = earlier[-1].value
        base = made
        while (under := _viewed(base)) is not None:
            base = under
        name = tree.dotted(base)
        if base is made or not name or name == tree.dotted(target) or name.endswith((".data", ".grad")):
            return None
        if self.kinds.of(base) not in (*TENSORS, Kind.LIKELY):
            return None
        last = self._last_read.get((self.scopes.scope[target], name))
        is_read_later = last is not None and self.scopes.order[last] > self.scopes.order[target]
        return base if is_read_later or "." in name or made is target else None


def _viewed(node: Any) -> Any:
    """What one step of indexing or reshaping is applied to."""
    if isinstance(node, cst.Subscript) or (isinstance(node, cst.Attribute) and node.attr.value in ("T", "mT")):
        return node.value
    function = getattr(node, "func", None)
    return function.value if isinstance(function, cst.Attribute) and function.attr.value in tables.VIEWS else None
