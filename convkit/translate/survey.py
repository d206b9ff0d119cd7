"""Which of Paddle's own layers and optimizers a project can use, given what it does with torch's."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise
from typing import Any

import libcst as cst

from convkit.formats.python.tree import code, descendants, dotted, last_name, literal
from convkit.translate import native_tables
from convkit.translate.catalogue import entries, namespaces
from convkit.translate.kinds import NO_TENSORS, TENSORS, Kind, Kinds
from convkit.translate.library import ADAPTER, BASE, helpers, needed
from convkit.translate.templates import rows

LINEAR, BATCH_NORMS = "torch.nn.Linear", "torch.nn._BatchNorm"
LAYERS = {f"torch.nn.{name}" for name in native_tables.LAYERS}
_OPTIMIZERS = {op for op in native_tables.ROWS if op.startswith("torch.optim")}
_REACHES_WEIGHTS = re.compile(
    r"""(weight|spectral)_norm|_parameters\[|\.linear\(\w+,|[gs]etattr\(.*weight|[=.] ?["']?weight["']"""
)
"""Ways to get at a weight other than as an attribute."""
_STATEFUL = {op for op in LAYERS if re.search("Linear|BatchNorm|InstanceNorm|PReLU|LSTM|GRU|RNN", op)}


@dataclass
class Survey:
    """What holds for a whole project."""

    exact: set[str] = field(default_factory=set)
    """The classes that keep the exact style, because the code relies on something that Paddle's lack."""
    tested: set[str] = field(default_factory=set)
    """The classes that the code tests for, whose instances must all be of one kind."""
    compared: set[str] = field(default_factory=set)
    """Those that it compares with `type(layer)`, which even a subclass would fail."""
    described: set[str] = field(default_factory=set)
    """Those whose settings or name it reads, which a subclass of Paddle's then provides."""
    facts: dict[str, bool] = field(default_factory=dict)
    """What the conditions of the rows may ask."""
    minds_writes: bool = False
    """Whether it has layers whose form depends on the fact `writes`."""

    @classmethod
    def of(cls, files: list[Kinds]) -> Survey:
        text = "\n".join(kinds.names.document.text for kinds in files)
        survey = cls(minds_writes=bool(re.search("ropout|GroupNorm", text)))
        survey.facts = {
            "pads_same": bool(re.search("""["']same["']""", text)),
            "resizes_oddly": bool(re.search("""["'](area|bicubic|nearest-exact)["']""", text)),
            "pads_round": "circular" in text,
            "crops": bool(re.search(r"\bpad\(.*[\[(,] ?-", text)),
            "writes": False,
            "trains": bool(re.search(r"\.(backward|train|(named_)?parameters)\(|\boptim\b", text)),
            "takes_logs": bool(re.search(r"(torch|th|np)\.log\d*\(|\.log\d*_?\(\)|binary_cross|BCEL|xlogy", text)),
            "has_batches": bool(re.search(r"(?i)batch_?size|DataLoader", text)),
            "packs": bool(re.search(r"pack_(padded_)?sequence|PackedSequence", text)),
            "downloads": bool(re.search(r"load_url|_from_url", text)),
        }
        survey.exact |= _STATEFUL if survey.facts["downloads"] else set()  # what comes has torch's names and layout
        survey.exact |= _STATEFUL | {op for op in LAYERS if "Conv" in op} if "fuse_modules" in text else set()
        survey.exact |= {f"torch.nn.{name}" for name in ("LSTM", "GRU", "RNN") if survey.facts["packs"]}
        survey.exact |= {LINEAR} if _REACHES_WEIGHTS.search(text) else set()
        for kinds in files:
            for node in kinds.scopes.order:
                survey._note(kinds, node)
        return survey

    @property
    def swaps(self) -> dict[str, str]:
        """What stands for each class where it is passed around, by the name of its exact helper."""
        names = (op.rpartition(".")[2] for op in LAYERS - self.exact)
        found = {name: ADAPTER + name for name in names if ADAPTER + name in helpers()}
        found |= {(name := op.rpartition(".")[2]): name + BASE for op in self.described - self.exact}
        return found | ({"Linear": "paddle.compat.nn.Linear"} if LINEAR in self.exact else {})

    def settle(self, used: Iterable[str]) -> bool:
        """Whether a translation that used these helpers holds. If it mixed two kinds of a class, it is to be redone."""
        names, before, wrote = set(needed(used)), len(self.exact), self.facts["writes"]
        self.facts["writes"] |= bool(names & {"write", "overwritten"}) and self.minds_writes
        self.exact |= {op for op in self.tested & LAYERS if op.rpartition(".")[2] in names}
        if "_BatchNorm" in names or any("BatchNorm" in op for op in self.exact & self.tested):
            self.exact |= {BATCH_NORMS, *(op for op in self.tested if "BatchNorm" in op)}
        for op in self.compared & LAYERS:
            name = op.rpartition(".")[2]
            if names & {ADAPTER + name, name + BASE, *(row.function.partition("(")[0] for row in rows(op))}:
                self.exact.add(op)
        self.exact |= _OPTIMIZERS if names & {"Optimizer", "LRScheduler"} else set()
        return len(self.exact) == before and self.facts["writes"] == wrote

    def _note(self, kinds: Kinds, node: Any) -> None:
        parent = kinds.scopes.parent[node]
        op = kinds.names.torch(node) if isinstance(node, (cst.Name, cst.Attribute)) else ""
        if op in namespaces():
            is_asked = dotted(getattr(kinds.scopes.parent[parent], "func", None)) == "hasattr"
            if not is_asked and not isinstance(parent, cst.Attribute):
                self.exact |= {n for n in LAYERS if n.startswith(op + ".")}
        elif op:
            self._note_class(kinds, node, op)
        elif isinstance(node, cst.SimpleString):
            word = str(literal(node)) if len(node.value) < 24 else ""
            self.exact |= _OPTIMIZERS if word == "params" else set()
            if re.fullmatch(r"[A-Z]\w+|running_\w+", word):  # a test of the class's name
                named = {n for n in LAYERS if word in n and word not in rows(n)[0].function}
                if _is_sought(kinds, node):
                    self._describe(named)
                else:
                    self.exact |= named
                    self.compared |= {f"torch.nn.{word}"}
                self.exact |= _having().get(word, set()) if word.startswith("running") else set()
        elif isinstance(node, cst.Attribute) and not kinds.names.of(node):
            self._note_attribute(kinds, node)
        elif isinstance(node, cst.Arg) and dotted(node.keyword) == "inplace" and not kinds.names.torch(parent.func):
            self.facts["passes_inplace"] = True

    def _note_class(self, kinds: Kinds, node: Any, op: str) -> None:
        parent = kinds.scopes.parent[node]
        helper = entries()[op].helper if op in entries() else None
        if helper and helper.is_class and getattr(parent, "func", None) is not node:
            kin = {n for n in LAYERS if helper in entries()[n].helper.lineage}  # type: ignore[union-attr]
            is_base = isinstance(kinds.scopes.parent[parent], cst.ClassDef)
            if is_base and op.rpartition(".")[2] + BASE in helpers():
                return
            if op == BATCH_NORMS and is_tested(kinds, node):
                self.tested |= kin
            elif is_base or op not in LAYERS or isinstance(parent, cst.Attribute):
                self.exact |= kin
            elif is_tested(kinds, node):
                self.tested.add(op)
                self.compared |= {op} if re.search(r"\btype\(|__class__", kinds.names.document.text) else set()
        if op.endswith("SyncBatchNorm"):
            self.exact |= {n for n in LAYERS if "BatchNorm" in n}

    def _note_attribute(self, kinds: Kinds, node: cst.Attribute) -> None:
        name, is_stored = node.attr.value, node in kinds.scopes.targets
        self.exact |= _OPTIMIZERS if name in native_tables.OPTIMIZER_STATE else set()
        having = _having().get(name)
        if not having or (name in ("stride", "dilation") and kinds.of(node.value) in TENSORS):
            return
        classes = classes_of(kinds, node.value, is_stored)
        given = {op for op in having if not is_stored and _is_provided(op, name)}
        if dotted(node.value) == "self" or dotted(getattr(node.value, "func", None)) == "super":
            classes = _bases(kinds, node)
            is_own = is_stored and _computes_alone(kinds, node)  # then only its own code reads the setting
            having = having - given - {op for op in having if is_own and _is_provided(op, name)}
        if classes is not None and not is_stored and name in native_tables.ATTRIBUTES:
            classes = {op for op in classes if "Conv" not in op}
        if name in ("weight", "bias") and (name == "bias" or _is_layout_blind(kinds, node)):
            having = set() if name == "bias" else having - {LINEAR}
            having = having if classes is not None else having - {"torch.nn.PReLU"}
        having = having if classes is None else having & classes
        self._describe(having & given)
        self.exact |= having - given

    def _describe(self, classes: set[str]) -> None:
        can = {op for op in classes if op.rpartition(".")[2] + BASE in helpers()}
        self.described |= can
        self.exact |= classes - can


def _is_provided(op: str, name: str) -> bool:
    """Whether the subclass that has torch's attributes has this one."""
    lines = (lines for kind, lines in native_tables.BASES.items() if op.startswith(f"torch.nn.{kind}"))
    return any(re.search(rf"self\.{name}\b[^=\n]* = |[( ]{name}=", each) for each in lines)


def _is_sought(kinds: Kinds, word: Any) -> bool:
    """Whether a string is looked for inside another, as by `name.find("Conv2d")` or `"Conv2d" in name`."""
    parent = kinds.scopes.parent[word]
    if isinstance(parent, cst.Comparison):
        return isinstance(parent.comparisons[0].operator, cst.In) and "name" in code(parent.comparisons[0]).lower()
    return last_name(getattr(kinds.scopes.parent[parent], "func", None)) == "find"


def is_tested(kinds: Kinds, node: Any) -> bool:
    """Whether a class stands in a test of an object's type, or in an annotation."""
    listing = (cst.Element, cst.Tuple, cst.List, cst.Arg, cst.ComparisonTarget)
    node = next(each for each in kinds.above(node) if not isinstance(each, listing))
    if isinstance(node, cst.Comparison):
        return bool(re.search(r"\btype\(|__class__", code(node)))
    return isinstance(node, cst.Annotation) or dotted(getattr(node, "func", None)) in ("isinstance", "issubclass")


def classes_of(kinds: Kinds, owner: Any, is_stored: bool = False) -> set[str] | None:
    """The classes of torch that an object may have, or nothing if that is not known."""
    for node, above in pairwise([owner, *kinds.above(owner)]):
        if isinstance(above, cst.If) and above.body is node:
            tests = (t for t in descendants(above.test) if dotted(getattr(t, "func", None)) == "isinstance")
            wanted = [t.args[1].value for t in tests if len(t.args) == 2 and dotted(t.args[0].value) == dotted(owner)]  # type: ignore[attr-defined]
            if wanted and dotted(owner):
                return {kinds.names.torch(part) for each in wanted for part in descendants(each)} & LAYERS
    ops = [kinds.names.called(binding.value) for binding in kinds.bindings(owner) if binding.how == "assign"]
    if ops and all(op in entries() and op[9:10].isupper() for op in ops):
        return set(ops) & LAYERS
    is_setting = kinds.of(owner) is Kind.SETTING and not is_stored
    if kinds.of(owner) in NO_TENSORS or native_tables.SETTINGS_NAMES.fullmatch(dotted(owner)):
        return set()
    return set() if is_setting and not re.search("conv|layer|module|fc|linear|norm|bn|^m$", dotted(owner)) else None


def _bases(kinds: Kinds, node: Any) -> set[str]:
    """The layers of torch from which the class around `node` derives, as far as its file shows."""
    scope, found = kinds.scopes.scope[node].enclosing(cst.ClassDef), set()
    classes = [scope.node] if scope else []
    for each in classes:
        found |= {kinds.names.torch(base.value) for base in each.bases}
        above = (binding.node for base in each.bases for binding in kinds.bindings(base.value))
        classes += [one for one in above if isinstance(one, cst.ClassDef) and one not in classes]
    return found & LAYERS


def _computes_alone(kinds: Kinds, node: Any) -> bool:
    """Whether the class around `node` has a `forward` that does without that of its base."""
    scope = kinds.scopes.scope[node].enclosing(cst.ClassDef)
    return bool(scope and "forward" in scope.bindings and not re.search(r"(\.|_conv_)forward\(", code(scope.node)))


@cache
def _having() -> dict[str, set[str]]:
    """By attribute, the classes that have it in torch, and lack it or lay it out otherwise in Paddle."""
    found = {"weight": {LINEAR}}
    for op in LAYERS:
        signature = entries()[op].helper.signature  # type: ignore[union-attr]
        state = " ".join(names for kind, names in native_tables.STATE.items() if re.search(kind, op))
        own = set(signature.parameters if signature else ()) - {"device", "dtype", "size", "value", "dim", "init"}
        for each in (*own - {"p"}, *state.split(), "reset_parameters"):  # Paddle's dropout layers have `p` too
            found.setdefault(each, set()).add(op)
    return found


def _is_layout_blind(kinds: Kinds, weight: Any) -> bool:
    parent = kinds.scopes.parent[weight]
    if isinstance(parent, cst.Attribute):
        name = parent.attr.value
        return _is_layout_blind(kinds, parent) if name == "data" else bool(native_tables.LAYOUT_BLIND.fullmatch(name))
    if isinstance(parent, cst.Arg):
        space, _, name = kinds.names.called(kinds.scopes.parent[parent]).rpartition(".")
        return space == "torch.nn.init" and bool(native_tables.LAYOUT_BLIND.fullmatch(name))
    return isinstance(parent, cst.Comparison) and dotted(parent.comparisons[0].comparator) == "None"


def opens_chains(files: list[Kinds]) -> bool:
    """Whether a project calls the layers of a `Sequential` one by one, and so may keep what lies between them."""
    nodes = [(kinds, node) for kinds in files for node in kinds.scopes.order]
    built = (node for kinds, node in nodes if isinstance(node, cst.Assign) and _builds_chain(kinds, node.value))
    chains = {last_name(node.targets[0].target) for node in built} - {""}
    for kinds, node in nodes:
        if isinstance(node, cst.Attribute) and node.attr.value in ("children", "named_children", "_modules"):
            return True
        if isinstance(node, (cst.For, cst.CompFor, cst.Subscript)):
            opened = node.value if isinstance(node, cst.Subscript) else node.iter
            parts, parent = list(descendants(opened)), kinds.scopes.parent[node]
            if kinds.is_in_forward(opened) and any(_may_be_chain(kinds, part) for part in parts):
                return True
            held = (part for part in parts if _is_chain(kinds, part, chains))
            users = (kinds.scopes.parent.get(part) for part in held)
            if not last_name(parent) and any(user and not last_name(user) for user in users):  # `net.features`
                return True
    return False


def _is_chain(kinds: Kinds, node: Any, attributes: set[str]) -> bool:
    """Whether this is a `Sequential` that another object holds as one of `attributes`, or a name for one."""
    is_read = isinstance(node, cst.Name) and node in kinds.scopes.scope
    values = kinds.values(node) if is_read else [node]
    held = (each for each in values if last_name(each) in attributes and (is_read or dotted(each.value) != "self"))
    return any(held) or (is_read and any(_builds_chain(kinds, each) for each in values))


def _builds_chain(kinds: Kinds, node: Any) -> bool:
    return kinds.names.called(node) == "torch.nn.Sequential"


def _may_be_chain(kinds: Kinds, node: Any) -> bool:
    if not isinstance(node, cst.Attribute) or dotted(node.value) != "self":
        return dotted(node) == "self" and not isinstance(kinds.scopes.parent[node], cst.Attribute)
    made = [value for value in kinds.values(node) if kinds.of(value) is Kind.UNKNOWN]
    return any(not kinds.names.called(value).endswith(("List", "Dict")) for value in made)
