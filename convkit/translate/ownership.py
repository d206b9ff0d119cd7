"""Whether a change in place can be seen through anything else. Where it cannot, plain Paddle will do."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any

import libcst as cst

from convkit.formats.python.scopes import Binding
from convkit.formats.python.tree import children, code, descendants, dotted, last_name
from convkit.translate import tables
from convkit.translate.catalogue import entries
from convkit.translate.kinds import LIKELY_TENSORS, TENSORS, Kinds
from convkit.translate.names import remembered

_COMPUTED = (cst.BinaryOperation, cst.UnaryOperation, cst.Comparison)
_HOLDERS = (cst.Arg, cst.Element, cst.List, cst.Tuple, cst.IfExp)
_CONVERTS = re.compile(
    r"to|type\w*|cpu|cuda|float|double|half|long|int|bool|byte|\w*dropout\w*|\w*Tensor|\w*numpy|\w+_"
)
FACTS = ("shape", "size", "dim", "ndim", "dtype", "device", "is_cuda")


class Ownership:
    """Answers for one file. A doubt counts as a no."""

    def __init__(self, kinds: Kinds, project: Iterable[Ownership], opens_chains: Callable[[], bool]) -> None:
        """`project` holds the same for every file. Whether they open chains is slow to find, and seldom asked."""
        self.kinds, self.names, self.scopes, self.parent = kinds, kinds.names, kinds.scopes, kinds.scopes.parent
        self.project, self.opens_chains = project, opens_chains
        self.is_watched = any("_hook" in each.text for each in self.names.project.documents)
        """Whether the project has hooks, which may keep what a layer gives."""
        self.known: dict[Any, bool] = {}

    @remembered(True)
    def is_private(self, name: Any) -> bool:
        """Whether this is a local name, and nothing else holds its tensor or a view of it."""
        order, bindings = self.scopes.order, self.scopes.reaching(name) if isinstance(name, cst.Name) else []
        for binding in bindings:
            if binding.how == "update":
                is_new = self.is_private(binding.node.target)
            elif binding.how == "unpack":
                is_new = isinstance(binding.value, cst.Call) and self.makes(binding.value.func)
            else:
                is_alone = binding.how == "assign" and len(getattr(binding.node, "targets", [0])) == 1
                is_new = is_alone and (isinstance(binding.value, cst.BaseNumber) or self.is_spent(binding.value))
            if not is_new or self.scopes.scope[binding.node] is not self.scopes.scope[name]:
                return False
            any_order = binding.order > order[name] or self._repeats(name, binding)
            others = (read for read in self._reads[binding] if read is not name)
            if not all(self._is_consumed(read, name) for read in others if any_order or order[read] < order[name]):
                return False
        return bool(bindings) and self.scopes.scope[name] is not self.scopes.top

    def is_spent(self, node: Any) -> bool:
        """Whether nothing reads the tensor of `node` afterwards."""
        if isinstance(node, cst.Name):
            return self.is_private(node) and not self._is_read_later(node)
        if isinstance(node, cst.IfExp):
            return self.is_spent(node.body) and self.is_spent(node.orelse)
        if isinstance(node, cst.Tuple):  # of results
            return len({code(each.value) for each in node.elements}) == len(node.elements) and all(
                self.is_spent(each.value) for each in node.elements
            )
        passed = self._passed(node)
        return passed is not None and all(map(self.is_spent, passed))

    @remembered(False)
    def makes(self, node: Any) -> bool:
        """Whether a layer, or the list of a chain of them, surely gives a new tensor."""
        if self.is_watched:
            return False
        if isinstance(node, (cst.List, cst.Tuple, cst.ListComp)):
            return any(map(self.makes, [node.elt] if isinstance(node, cst.ListComp) else self._members(node)))
        if isinstance(node, cst.IfExp):
            return all(self.makes(side) for side in (node.body, node.orelse) if dotted(side) != "None")
        if not isinstance(node, cst.Call):
            given = (self._value(binding, node) for binding in self.kinds.bindings(node) if binding.how != "update")
            values = [value for value in given if dotted(value) != "None"]
            is_list = bool(values) and all(isinstance(value, cst.List) for value in values)
            return any(map(self.makes, self._added(node))) if is_list else bool(values) and all(map(self.makes, values))
        op = self.names.of(node.func)
        if op.endswith("_norm") and node.args and isinstance(statement := self.parent[node], cst.Assign):
            if (name := dotted(node.args[0].value)).startswith("self.") and name == dotted(statement.targets[0].target):
                return len(self.kinds.bindings(node.args[0].value)) > 1  # its other assignments decide
        if op.endswith((".Sequential", ".OrderedDict", "_norm")):
            return any(map(self.makes, self._members(node)))
        if op:
            return bool(tables.MAKERS.match(op))
        defined = [binding.node for binding in self.kinds.bindings(node.func)]
        if len(defined) != 1 or not isinstance(defined[0], (cst.FunctionDef, cst.ClassDef)):
            return False
        is_class = isinstance(defined[0], cst.ClassDef)
        forwards = [each for each in children(defined[0].body) if dotted(getattr(each, "name", None)) == "forward"]
        bodies = forwards if is_class else defined
        results = [part.value for body in bodies for part in descendants(body) if isinstance(part, cst.Return)]
        if not is_class and node.args and not node.args[0].keyword and self._only_wraps(defined[0], results):
            return self.makes(node.args[0].value)
        return bool(results) and not self._keeps_state and all(map(self.is_spent if is_class else self.makes, results))

    @remembered(False)
    def gets_spent_inputs(self, layer: Any) -> bool:
        """Whether a layer that is built or named here is only ever given tensors that nothing reads afterwards."""
        parent = self.parent[layer]
        above = self.parent[parent]
        if isinstance(parent, cst.Call) and parent.func is layer:
            return len(parent.args) == 1 and self.is_spent(parent.args[0].value)
        if isinstance(parent, (cst.Comparison, cst.If, cst.BooleanOperation)) or getattr(parent, "test", None) is layer:
            return not isinstance(parent, cst.BooleanOperation) or self.gets_spent_inputs(parent)
        if isinstance(parent, cst.IfExp):
            return self.gets_spent_inputs(parent)
        if (target := self._targets.get(layer)) is not None:
            uses = self._uses(target)
            return uses is not None and all(map(self.gets_spent_inputs, uses))
        if not isinstance(parent, (cst.Arg, cst.Element)) or self.opens_chains():
            return False
        if isinstance(above, cst.Tuple):  # a name and its layer
            layer, parent, above = above, self.parent[above], self.parent[self.parent[above]]
        is_chain = isinstance(above, cst.List) or self.names.called(above) == "torch.nn.Sequential"
        earlier = [item for item in self._members(above) if self.scopes.order[item] < self.scopes.order[layer]]
        if is_chain and any(map(self.makes, earlier)):
            return True
        while isinstance(above, (cst.List, cst.Arg)):
            above = self.parent[above]
        if isinstance(above, cst.Call) and is_chain and not _extended(above):  # it comes first in its chain
            return self.names.torch(above.func) == "torch.nn.Sequential" and self.gets_spent_inputs(above)
        added = self._added(_extended(above)) if _extended(above) else ()
        return any(self.scopes.order[item] < self.scopes.order[layer] and self.makes(item) for item in added)

    @remembered(True)
    def writes_shared(self, function: Any) -> bool:
        """Whether a function changes in place a tensor that may be shared."""

        def is_write(part: Any) -> bool:
            if isinstance(part, cst.Subscript):
                return part in self.scopes.targets and not self.is_private(part.value)
            if isinstance(part, cst.AugAssign):
                return not self.is_private(part.target) and not self.kinds.starts_plain(part.target)
            in_place = isinstance(part, cst.Attribute) and part.attr.value.endswith("_") and part.attr.value[0] != "_"
            return (in_place and not self.is_spent(part.value)) or dotted(getattr(part, "keyword", None)) == "inplace"

        return any(map(is_write, descendants(function)))

    def viewed(self, node: Any) -> str:
        """The name whose tensor an expression may be a view of, as `y` is for `y[0].t()`; or the name itself."""
        if isinstance(node, cst.Call):
            name = last_name(node.func)
            is_view = tables.MAY_SHARE.fullmatch(name) and not _CONVERTS.fullmatch(name)
            operand = next(iter(node.args), None) if self.names.torch(node.func) else node.func
            return self.viewed(getattr(operand, "value", None)) if is_view else ""
        if isinstance(node, cst.Subscript) or last_name(node) in ("T", "mT"):
            return self.viewed(node.value) if self.kinds.of(node.value) in LIKELY_TENSORS else ""
        return dotted(node)

    def has_views(self, target: Any) -> bool:
        """Whether the function around a name shows that another name holds a view of its tensor, or its base."""
        for node in descendants(self.kinds.function(target)):
            if isinstance(node, cst.Assign) and not dotted(node.value) and (base := self.viewed(node.value)):
                names = {base, *(dotted(part) for part in descendants(node.targets[0]) if part in self.scopes.targets)}
                if len(names - {""}) > 1 and dotted(target) in names - {""}:
                    return True
        return False

    @cached_property
    def _reads(self) -> dict[Binding, list[cst.Name]]:
        found = defaultdict(list)
        for name in self.scopes.reads:
            if name not in self.scopes.targets or isinstance(self.parent[name], cst.AugAssign):
                for binding in self.scopes.reaching(name):
                    found[binding].append(name)
        return found

    @cached_property
    def _targets(self) -> dict[Any, Any]:
        """What each value is assigned to, also in `a, b = c, d`."""
        assignments = (node for node in self.scopes.order if isinstance(node, cst.Assign) and len(node.targets) == 1)
        found = {each.value: each.targets[0].target for each in assignments}
        for values, targets in list(found.items()):
            if isinstance(values, cst.Tuple) and isinstance(targets, cst.Tuple):
                if all(isinstance(each, cst.Element) for each in (*values.elements, *targets.elements)):
                    found |= dict(zip(self._members(values), self._members(targets), strict=False))
        return found

    def _value(self, binding: Binding, name: Any) -> Any:
        """What a binding gives to `name`."""
        own = [each for each in self._members(binding.value) if dotted(self._targets.get(each)) == dotted(name)]
        return own[-1] if own and isinstance(binding.value, cst.Tuple) else binding.value

    def _repeats(self, name: cst.Name, binding: Binding) -> bool:
        """Whether a loop may come back to `name` while it holds the same tensor."""
        loops = {node for node in self.kinds.above(name) if isinstance(node, (cst.For, cst.While, cst.BaseComp))}
        return not loops <= set(self.kinds.above(binding.node))

    def _is_read_later(self, name: cst.Name) -> bool:
        above = list(self.kinds.above(name))
        start = next(node for node in above if not isinstance(node, (cst.BaseExpression, cst.Arg, cst.Element)))
        rebinds = any(isinstance(node, cst.Assign) and dotted(node.targets[0].target) == name.value for node in above)
        for binding in self.scopes.reaching(name):
            if self._repeats(name, binding) and not rebinds:
                return True
            for read in self._reads[binding]:
                is_fact = last_name(self.parent[read]) in FACTS
                if read is not name and not is_fact and self.scopes.order[read] > self.scopes.order[start]:
                    return True
        return False

    def _is_consumed(self, node: Any, name: cst.Name) -> bool:
        """Whether the use of a tensor at `node` leaves nothing but `name` that holds it."""
        parent = self.parent[node]
        if isinstance(parent, (*_COMPUTED, cst.ComparisonTarget, cst.AugAssign, cst.Index, cst.Return, cst.Expr)):
            return True
        if isinstance(parent, cst.Assign):
            target = parent.targets[0].target
            copied = isinstance(target, cst.Subscript) and self.kinds.of(target.value) in TENSORS
            return len(parent.targets) == 1 and (copied or dotted(target) == name.value)
        if node in self.scopes.targets or last_name(parent) in FACTS:
            return True
        if isinstance(parent, cst.Call):
            passed = self._passed(parent)
            is_passed = any(each is getattr(node, "value", None) for each in passed or ())
            return passed is not None and (not is_passed or self._is_consumed(parent, name))
        return isinstance(parent, (*_HOLDERS, cst.Attribute, cst.Subscript)) and self._is_consumed(parent, name)

    def _passed(self, node: Any) -> list[Any] | None:
        """The operands whose memory the result of `node` may share, or nothing if that is not known."""
        if isinstance(node, _COMPUTED):
            return []
        if isinstance(node, cst.Subscript) and self.kinds.of(node.value) in TENSORS:
            return [node.value]
        if not isinstance(node, cst.Call):
            return None
        operands, function = [argument.value for argument in node.args], node.func
        space, _, name = self.names.torch(function).rpartition(".")
        if isinstance(function, cst.Attribute) and re.fullmatch(r"self\.(.+\.)?forward", dotted(function)):
            function = function.value
        if isinstance(function, cst.Attribute) and not name and dotted(function.value) != "self":
            name, operands = function.attr.value, [function.value]
            space = "torch" if f"torch.Tensor.{name}" in entries() and name not in self.scopes.defined else ""
        if name == "einsum" and "," not in "".join(map(code, operands[:1])) and len(operands) == 2:
            return operands[1:]
        if space in tables.TENSOR_NAMESPACES:
            takes_inplace = space != "torch" and (len(operands) > 1 and bool(tables.ACTIVATIONS.fullmatch(name)))
            return (operands[:1] or None) if tables.MAY_SHARE.fullmatch(name) or takes_inplace else []
        if self.makes(function):
            return []
        is_layer = isinstance(function, cst.Attribute) and bool(self.kinds.bindings(function))
        return operands if is_layer and operands and not self.is_watched and not self._keeps_state else None

    @cached_property
    def _keeps_state(self) -> bool:
        """Whether a layer of this file stores something as it runs, which may be its result."""
        stores = (node for node in self.scopes.targets if isinstance(node, cst.Attribute))
        return any(self.kinds.is_in(node, "forward") for node in stores)

    def _only_wraps(self, function: Any, results: list[Any]) -> bool:
        """Whether a function gives the layer that is its first argument, perhaps with a norm on its weight."""
        layers = [
            each.args[0].value if self.names.called(each).endswith("_norm") and each.args else each for each in results
        ]
        origins = {tuple(binding.node for binding in self.kinds.bindings(layer)) for layer in layers}
        return bool(function.params.params) and origins == {(function.params.params[0],)}

    def _members(self, group: Any) -> list[Any]:
        return [item.value for item in getattr(group, "args", None) or getattr(group, "elements", ())]

    def _added(self, chain: Any) -> Iterator[Any]:
        """What the function around `chain` puts into the list or `Sequential` of that name."""
        for node in descendants(self.kinds.function(chain)):
            if isinstance(node, cst.Assign) and dotted(node.targets[0].target) == dotted(chain):
                yield node.value
            elif (other := _extended(node)) and dotted(other) == dotted(chain):
                yield from [node.value] if isinstance(node, cst.AugAssign) else self._members(node)

    def _uses(self, target: Any) -> list[Any] | None:
        """The reads of what is assigned to a local name or to an attribute of `self`."""
        if isinstance(target, cst.Name):
            scope = self.scopes.scope[target]
            found = [read for binding in scope.bindings.get(target.value, ()) for read in self._reads[binding]]
            return found if isinstance(scope.node, cst.FunctionDef) else None
        own, name = self.kinds.bindings(target), last_name(target)
        others = (file for file in self.project if file is not self)
        if any(not file.kinds.bindings(node) for file in others for node in file._attributes.get(name, ())):
            return None  # as where a subclass in another file calls the layer
        alike = (node for node in self._attributes.get(name, ()) if node not in self.scopes.targets)
        return [node for node in alike if self.kinds.bindings(node) in (own, [])] if own else None

    @cached_property
    def _attributes(self) -> dict[str, list[cst.Attribute]]:
        found = defaultdict(list)
        for node in self.scopes.order:
            if isinstance(node, cst.Attribute) and not self.names.of(node):
                found[node.attr.value].append(node)
        return found


def _extended(node: Any) -> Any:
    """The list or `Sequential` to which a call or a `+=` adds."""
    if isinstance(node, cst.AugAssign):
        return node.target
    adds = isinstance(node, cst.Call) and last_name(node.func) in ("append", "extend", "add_module")
    return node.func.value if adds else None
