"""What the parts of a translation share: the file, and the record of what became of each use of torch."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import libcst as cst

from convkit.formats.python import tree
from convkit.ir.graph import Node
from convkit.mapping.draft import Gap, Mapping, Status
from convkit.mapping.rules import Rule, RuleSet
from convkit.translate import tables
from convkit.translate.builder import Uses
from convkit.translate.ownership import Ownership
from convkit.translate.rules import built_in
from convkit.translate.survey import Survey

GAP_MARK = "# TODO(convkit):"


@dataclass(frozen=True)
class Site:
    """`Node.native` on this route: the file's name in the project, and lines of the text that the diff shows."""

    file: str
    line: int
    end_line: int


@dataclass
class Shared:
    """What every file's translation must agree on."""

    overrides: RuleSet
    helper_module: str
    packaged: bool
    """The project's root is itself a package, so the helper module may need a relative import."""
    passed_around: set[str] = field(default_factory=set)
    defined: set[str] = field(default_factory=set)
    swaps: dict[str, str] = field(default_factory=dict)
    """Helpers that stand in for Paddle's own classes, because the project does with one what Paddle's gets wrong."""
    writes: bool = False
    """Whether some change in place is left to the helpers, and may come while an operand waits."""
    survey: Survey | None = None
    """Only in the native style."""


class Ledger(ABC):
    """One file while it is rewritten."""

    def __init__(self, ownership: Ownership, shared: Shared) -> None:
        self.ownership, names, kinds = ownership, ownership.names, ownership.kinds
        self.document = names.document
        self.names, self.kinds, self.shared, self.scopes = names, kinds, shared, names.scopes
        taken = {name.value for name in self.scopes.reads if not names.of(name).startswith("paddle")}
        taken |= self.scopes.defined | {name for name in self.scopes.top.bindings if name != "paddle"}
        self.uses = Uses(_free("paddle", taken), _free("compat", taken), swaps=shared.swaps)
        self.mappings: list[Mapping] = []
        self.sites: dict[str, cst.CSTNode] = {}
        """Each node's place in the original tree. For a method, that is the whole call."""
        self.late: set[cst.CSTNode] = set()
        """The operations, lists and tuples whose operands are to be read again once all are computed."""
        self._calls: dict[cst.CSTNode, cst.Call] = {}
        self._comments: list[str] = []
        self._is_one_line = False
        """Whether the statement at hand has no room for a comment inside."""
        self._counts: Counter[int] = Counter()

    @abstractmethod
    def rewrite(self, node: Any) -> Any:
        """The translation of any node."""

    def inside(self, node: Any) -> Any:
        """`node` with its children translated."""
        return tree.rebuilt(node, self.rewrite)

    def replace(self, old: Any, new: Any) -> Any:
        """`new` in the parentheses of `old`. Comments that it has no room for move above the statement."""
        if isinstance(old, cst.BaseExpression) and old.lpar and new.lpar is not old.lpar:
            new = new.with_changes(lpar=old.lpar, rpar=old.rpar)
        if not self._is_one_line and "#" in tree.code(old):
            self._comments += (Counter(tree.comments(old)) - Counter(tree.comments(new))).elements()
        return new

    def call(self, function: str, *values: Any) -> cst.Call:
        """A call of a helper, or of one of Paddle's functions."""
        return cst.Call(self.uses.refer(function), [cst.Arg(value) for value in values])

    def through(self, at: Any, method: str, helper: str, *values: Any) -> cst.Call:
        """The call of a helper that takes the place of a tensor's special method, on record."""
        self.record(at, f"torch.Tensor.{method}", [f"compat.{helper}"])
        return self.call(helper, *values)

    def record(self, at: Any, op: str, becomes: list[str], rule: Rule | None = None, status: Status = "mapped") -> None:
        """Note that the use of `op` at a node of the original tree was translated."""
        node = self._node(at, op)
        made = (Node(f"{node.name}/{i}", name, origin=node.origin, layer=node.name) for i, name in enumerate(becomes))
        self.mappings.append(Mapping(node, status, rule or built_in().find(op, None), tuple(made)))

    def gap(self, at: Any, op: str, reason: str, hint: str = "", trace: str = "", rule: Rule | None = None) -> None:
        """Note a use that stays as it is, and mark it in the code."""
        node = self._node(at, op)
        gap = Gap(op, reason, hint, node.origin, node.name, traceback=trace)
        self.mappings.append(Mapping(node, "unmapped", rule, gaps=(gap,)))
        self._comments.append(" ".join(f"{GAP_MARK} {op}: {reason}".split()))

    def no_rule(self, at: Any, op: str) -> None:
        name = op.rpartition(".")[2]
        start = f'@ck.rule("{op}")\ndef {name}(g, *args, **kwargs):\n    return g.paddle.{name}(*args, **kwargs)'
        self.gap(at, op, "no rule", start)

    def is_model(self, call: cst.Call, owner: Any) -> bool:
        """Whether a method's object looks like a layer: by its name, by its making, or as the result is not used."""
        while isinstance(owner, cst.Call) and isinstance(owner.func, cst.Attribute) and owner.func.attr.value.islower():
            owner = owner.func.value
        name = tree.dotted(getattr(owner, "func", owner)).rpartition(".")[2]
        is_built = isinstance(owner, cst.Call) and name[:1].isupper()
        is_named = not isinstance(owner, cst.Call) and bool(tables.MODEL_NAMES.fullmatch(name))
        return is_built or is_named or isinstance(self.scopes.parent[call], cst.Expr)

    def _node(self, at: Any, op: str) -> Node:
        line, end = self.document.positions.of(at)
        self._counts[line] += 1
        name = f"{self.document.name}:{line}" + (f"#{self._counts[line]}" if self._counts[line] > 1 else "")
        self.sites[name] = self._calls.get(at, at)
        return Node(name, op, origin=self.document.origin(line), native=Site(self.document.name, line, end))


class Rewriter:
    """The part of a translation that sees to one kind of syntax."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger, self.shared, self.uses, self.ownership = ledger, ledger.shared, ledger.uses, ledger.ownership
        self.names, self.kinds, self.scopes = ledger.names, ledger.kinds, ledger.scopes
        self.parent = ledger.scopes.parent
        self.known: dict[Any, Any] = {}


def _free(name: str, taken: set[str]) -> str:
    while name in taken:
        name += "_"
    return name
