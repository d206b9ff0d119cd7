"""PyTorch code as a source, and its translation as a conversion."""

from __future__ import annotations

import re
from functools import cache
from pathlib import PurePosixPath
from typing import Any

import libcst as cst

from convkit.formats.python.depth import room_for
from convkit.formats.python.documents import Document
from convkit.formats.python.project import Project
from convkit.formats.python.tree import children, code, dotted
from convkit.ir.graph import Graph
from convkit.mapping.rules import RuleSet
from convkit.mapping.source import Source
from convkit.system.errors import ConvkitError
from convkit.system.progress import track
from convkit.translate.catalogue import entries, namespaces
from convkit.translate.kinds import Kind, Kinds
from convkit.translate.ledger import Shared
from convkit.translate.library import needed
from convkit.translate.names import Names
from convkit.translate.ownership import Ownership
from convkit.translate.survey import Survey, opens_chains
from convkit.translate.tables import SETTINGS
from convkit.translate.translation import Translation


class PythonSource(Source):
    """A node is a place where the code uses torch. Nothing of the user's is run to find them."""

    format = "python"
    default_target = "paddle"
    obstacle = ""
    """Why this code is not to be run, if that is so."""

    def __init__(self, project: Project, inputs: Any = None, entry: str | None = None) -> None:
        self.project, self.inputs, self.entry = project, inputs, entry
        self._analysed: dict[Document, Ownership] = {}
        self._opens = cache(lambda: opens_chains([file.kinds for file in self._analysed.values()]))
        self._translations = self._translate(RuleSet())
        nodes = [mapping.node for translation in self._translations for mapping in translation.mappings]
        super().__init__(project.path.name, Graph([], nodes, []))
        self.files += [project.root / name for name in (*(each.name for each in project.documents), *project.others)]
        self.notes += [note for document in project.documents for note in document.notes]
        self.notes += [f"{name} is not translated, only copied. {why}" for name, why in self.project.unread.items()]
        if not self._translations:
            self.notes.append(f"{self.name} does not import torch, so there is nothing to translate.")

    @property
    def helper_module(self) -> str:
        """The name of the helper module: one that the project does not use."""
        taken = {PurePosixPath(document.name).stem for document in self.project.documents}
        name = "paddle_compat"
        while name in taken:
            name += "_"
        return name

    def translations(self, overrides: RuleSet, style: str = "exact") -> list[Translation]:
        """Each file's translation under the user's rules."""
        if style == "exact" or not self._translations:
            return self._translate(overrides) if overrides.ops else self._translations
        with room_for(max(document.depth for document in self.project.documents)):
            survey = Survey.of([file.kinds for file in self._analysed.values()])
        while True:
            before, found = set(survey.exact), self._translate(overrides, survey)
            if survey.settle(name for each in found for name in each.uses.helpers) and survey.exact == before:
                return found

    def _translate(self, overrides: RuleSet, survey: Survey | None = None, writes: bool = False) -> list[Translation]:
        documents, files, found = self.project.documents, self._analysed, []
        shared = Shared(overrides, self.helper_module, self.project.is_package, writes=writes, survey=survey)
        shared.swaps = survey.swaps if survey else {}
        try:
            with room_for(max((document.depth for document in documents), default=0)):
                for document in documents:
                    if document not in files:
                        files[document] = Ownership(Kinds(Names(self.project, document)), files.values(), self._opens)
                    _share(files[document].kinds, shared)
                if any(_imports_torch(file.names) for file in files.values()):
                    for document in track(documents, "Translating"):
                        found.append(Translation(files[document], shared))
        except RecursionError as error:
            reason = "has an expression that is nested too deeply to translate."
            if len(documents) == 1:
                raise ConvkitError(f"{document.path} {reason}") from error
            self.project, self._analysed = self.project.without(document, f"It {reason}"), {}
            return self._translate(overrides, survey, writes)
        used = (name for each in found for name in each.uses.helpers)
        is_at_risk = not writes and any(each.order.waiting for each in found) and "_rebound" in needed(used)
        return self._translate(overrides, survey, True) if is_at_risk else found

    def __repr__(self) -> str:
        count, uses = len(self.project.documents), len(self.graph.nodes)
        return f"<Source {self.name} (python), {uses} uses of torch in {count} file{'s' * (count != 1)}>"


def _imports_torch(names: Names) -> bool:
    return "torch" in names.document.text and any(
        isinstance(node, (cst.Import, cst.ImportFrom)) and "torch" in code(node) for node in names.scopes.order
    )


def _share(kinds: Kinds, shared: Shared) -> None:
    """Note what one file does that the translation of the others must allow for."""
    scopes = kinds.scopes
    shared.passed_around |= _passed_around(kinds.names)
    shared.defined |= scopes.defined - {"train"}  # which counts only as a method with torch's `mode`
    for node in scopes.order:
        if isinstance(node, cst.FunctionDef) and node.name.value == "train":
            if len(node.params.params) == 2 and isinstance(scopes.scope[node].node, cst.ClassDef):
                shared.defined.add("train")
        elif _reshapes_chain(kinds, node):
            if shared.survey and isinstance(node, cst.Subscript) and node not in scopes.targets:
                shared.swaps.setdefault("paddle.nn.Sequential", "Sliceable")
            else:
                shared.swaps["paddle.nn.Sequential"] = "Sequential"


def _reshapes_chain(kinds: Kinds, node: cst.CSTNode) -> bool:
    """Whether a node slices, assigns into, extends or pops from anything that may be a `Sequential`."""

    def may_be_one(owner: Any) -> bool:
        return kinds.of(owner) in (Kind.UNKNOWN, Kind.SETTING) and not re.search("(state_dict|kwargs)$", dotted(owner))

    if isinstance(node, cst.Subscript):
        index = node.slice[0].slice
        is_assigned = node in kinds.scopes.targets and not isinstance(getattr(index, "value", None), cst.BaseString)
        return len(node.slice) == 1 and (is_assigned or isinstance(index, cst.Slice)) and may_be_one(node.value)
    if isinstance(node, cst.Attribute):
        return node.attr.value == "pop" and may_be_one(node.value)
    if isinstance(node, cst.Assign):
        return isinstance(node.targets[0].target, cst.Subscript) and kinds.names.called(node.value).startswith(
            "torch.nn."
        )
    is_sum = isinstance(node, (cst.BinaryOperation, cst.AugAssign)) and "Add" in type(node.operator).__name__
    return is_sum and any(kinds.names.called(part) == "torch.nn.Sequential" for part in children(node))


def _passed_around(names: Names) -> set[str]:
    """The classes that a file uses other than by calling them, or imports by name, and the settings that it reads."""
    found = set()
    for name in names.scopes.reads:
        node: Any = name
        while names.torch(node) in namespaces() and isinstance(names.scopes.parent[node], cst.Attribute):
            node = names.scopes.parent[node]
        op = names.torch(node)
        is_called = node is not name and getattr(names.scopes.parent[node], "func", None) is node
        if op and not is_called and node not in names.scopes.targets:
            found |= {known for known in entries() if known.rpartition(".")[0] == op} if op in namespaces() else {op}
    classes = {op for op in found if op in entries() and (helper := entries()[op].helper) and helper.is_class}
    return classes | (found & SETTINGS)
