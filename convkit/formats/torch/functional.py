"""Rewrite a graph that writes in place, also through views, as one that only makes new tensors.

A write to a view becomes a new version of the tensor that it views, and other views are taken again from that.
torch's own pass traces the graph anew, which fixes dynamic axes and loses aliases that no schema declares.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node, map_arg
from torch.multiprocessing.reductions import StorageWeakRef

from convkit.formats.torch.compat import HigherOrderOperator, OpOverload, schema, short_name
from convkit.formats.torch.dynamic.markers import BEGIN, END
from convkit.formats.torch.mutation import SCOPES, may_alias, out_of_place, writes

aten = torch.ops.aten
_LIBRARY = torch.library.Library("convkit", "FRAGMENT")
_LIBRARY.define("positions(Tensor x) -> Tensor")
_LIBRARY.define("put_at(Tensor x, Tensor positions, Tensor values) -> Tensor")
_LIBRARY.impl("positions", lambda x: torch.arange(x.numel()).view(x.shape), "CompositeExplicitAutograd")
_LIBRARY.impl("put_at", lambda x, at, new: x.contiguous().put(at, new), "CompositeExplicitAutograd")
torch.library.register_fake("convkit::positions", lambda x: x.new_empty(x.shape, dtype=torch.int64), lib=_LIBRARY)
torch.library.register_fake("convkit::put_at", lambda x, at, new: x.new_empty(x.shape), lib=_LIBRARY)

_SAME = frozenset(
    [
        "alias",
        "contiguous",
        "detach",
        "detach_",
        "lift_fresh",
        "positive",
        "requires_grad_",
        "resolve_conj",
        "resolve_neg",
        "to",
        "type_as",
    ]
)
"""If one of these returns a view at all, it has the same elements in the same places."""
_RESHAPES = frozenset(
    [
        "_unsafe_view",
        "flatten",
        "ravel",
        "reshape",
        "reshape_as",
        "squeeze",
        "unflatten",
        "unsqueeze",
        "view",
        "view_as",
    ]
)
_MAY_COPY = frozenset(["contiguous", "flatten", "ravel", "reshape", "reshape_as"])
_OWN_INVERSES = frozenset(["mT", "numpy_T", "swapaxes", "swapdims", "t", "transpose"])
_SCATTERS = {"slice": aten.slice_scatter.default, "select": aten.select_scatter.default}
_READS_NO_ELEMENT = frozenset(["sym_size", "sym_numel", "sym_stride", "sym_storage_offset"])


class NeedsRetracing(Exception):
    """The graph writes in a way that only torch's own pass knows."""


@dataclass
class Rewritten:
    """A graph with the same inputs and outputs as the original, and no writes."""

    graph: Graph = field(default_factory=Graph)
    written: dict[str, tuple[Node, Node]] = field(default_factory=dict)
    """For each placeholder that the original changes: its last value, and the first node that writes."""
    layouts: list[tuple[Node, bool]] = field(default_factory=list)
    """The original's reshapes of which it matters whether they are views, and whether they were."""


def functionalised(module: GraphModule, *, live: bool) -> Rewritten:
    """Raises `NeedsRetracing`. Only in a graph that is `live` from a trace do the fake tensors share memory."""
    graph = _inlined(module)
    result = (first := _Rewriter(graph, live, {})).run()
    return _Rewriter(graph, live, first.written_in).run() if first.written_in else result


def _inlined(module: GraphModule) -> Graph:
    """The graph with the bodies of `torch.no_grad()` and the like in place of their calls."""
    graph = Graph()

    def copy(part: GraphModule, env: dict[Node, Any]) -> Any:
        for node in part.graph.nodes:
            kind = getattr(node.target, "__name__", "") if isinstance(node.target, HigherOrderOperator) else ""
            if node.op == "output":
                return map_arg(node.args[0], env.__getitem__)
            if kind == "wrap_with_autocast" and node.args[2]:
                raise NeedsRetracing  # the casts are implicit until the graph is traced again
            if kind in SCOPES:
                body = getattr(part, node.args[SCOPES[kind]].target)
                operands = map_arg(node.args[SCOPES[kind] + 1 :], env.__getitem__)
                env[node] = copy(body, dict(zip(body.graph.find_nodes(op="placeholder"), operands, strict=True)))
            elif node.target is operator.getitem and not isinstance(env[node.args[0]], Node):
                env[node] = env[node.args[0]][node.args[1]]
            elif node not in env:
                env[node] = graph.node_copy(node, env.__getitem__)
                if node.op == "get_attr":
                    env[node].meta["attribute"] = found = operator.attrgetter(node.target)(part)
                    is_scope = any(getattr(user.target, "__name__", "") in SCOPES for user in node.users)
                    if isinstance(found, GraphModule) and not is_scope and _has_writes(found):
                        raise NeedsRetracing
        return ()

    graph.output(copy(module, {}))
    return graph


def _has_writes(module: GraphModule) -> bool:
    parts = (part for part in module.modules() if isinstance(part, GraphModule))
    return any(writes(node.target) for part in parts for node in part.graph.nodes)


class _Rewriter:
    def __init__(self, original: Graph, live: bool, carried: dict[Node, dict[Node, None]]) -> None:
        """`carried` is the `written_in` of an earlier pass."""
        self.original, self.live, self.result = original, live, Rewritten()
        self.graph = self.result.graph
        self.current: dict[Node, Node] = {}
        """What stands for each of the original's nodes, unless it is `stale`."""
        self.stale: set[Node] = set()
        self.parents: dict[Node, Node] = {}
        self.families: dict[Node, list[Node]] = {}
        self.writes: dict[Node, list[int]] = {}
        self.reads: dict[Node, int] = {}
        """When each family, by its root, was written to, and when it was last read."""
        self.clock = 0
        self.born: dict[Node, int] = {}
        self.loops: list[Node] = []
        self.carried = carried
        self.written_in: dict[Node, dict[Node, None]] = {}
        """For each loop, by its first marker, the roots from before it that it writes to."""

    def run(self) -> Rewritten:
        for index, node in enumerate(self.original.nodes):
            self.born[node] = self.clock = index
            if node.op == "output":
                self.graph.output(map_arg(node.args[0], self._read))
            elif writes(node.target):
                self._write(node)
            elif node.target in (BEGIN, END):
                self._mark(node)
            else:
                parent = _viewed(node, self.live)
                read = self.current.__getitem__ if short_name(node.target) in _READS_NO_ELEMENT else self._read
                self.current[node] = self.graph.node_copy(node, read)
                self._join(node, parent)
        for node in self.original.nodes:
            if short_name(node.target) in _MAY_COPY and self._shows(node, self.born[node]):
                self.result.layouts.append((node, node in self.parents))
        return self.result

    def _mark(self, node: Node) -> None:
        """A loop carries what it writes to, after its variables."""
        if node.target is BEGIN:
            self.loops.append(node)
            for written in node.args[4]:  # type: ignore[union-attr]
                self._carry(self._root(written))  # type: ignore[arg-type]
        roots = list(self.carried.get(self.loops[-1] if node.target is BEGIN else self.loops.pop(), ()))
        args: Any = list(map_arg(node.args, self._read))
        values = 2 if node.target is BEGIN else 3
        args[values : values + 2] = [*args[values], *map(self._read, roots)], [*args[values + 1], *[0] * len(roots)]
        own, fakes = node.meta["val"], [root.meta["val"] for root in roots]
        self.current[node] = marker = self._add(node.target, args, [*own, *fakes], node)
        for index, (root, fake) in enumerate(zip(roots, fakes, strict=True), len(own)):
            self.current[root] = self._add(operator.getitem, (marker, index), fake, node)
            self.stale |= {*self.families.get(root, ())}
            if root.op == "placeholder":
                self._note(root, self.current[root], node)

    def _shows(self, node: Node, born: int) -> bool:
        """Whether a later write would be seen on the other side of a reshape if it were a view."""
        one, other = self._root(node), self._root(node.args[0])  # type: ignore[arg-type]
        return any(
            born < time < self.reads.get(read, 0)
            for written, read in ((one, other), (other, one))
            for time in self.writes.get(written, ())
        )

    def _root(self, node: Node) -> Node:
        while node in self.parents:
            node = self.parents[node]
        return node

    def _join(self, node: Node, parent: Node | None) -> None:
        if parent is not None:
            self.parents[node] = parent
            self.families.setdefault(self._root(parent), []).append(node)

    def _read(self, node: Node) -> Node:
        self.reads[self._root(node)] = self.clock
        if node in self.stale:
            parent = self._read(self.parents[node])
            self.current[node] = parent if _is_same(node) else self._replay(node, parent, node.meta["val"], node)
            self.stale.remove(node)
        return self.current[node]

    def _replay(self, view: Node, parent: Node, fake: Any, cause: Node) -> Node:
        """The same view of another tensor."""
        call = view.args[0] if view.target is operator.getitem else view
        assert isinstance(call, Node)
        if _addresses_memory(call):
            raise NeedsRetracing
        args, kwargs = map_arg(
            (call.args, call.kwargs), lambda n: parent if n is self.parents[view] else self.current[n]
        )
        function = out_of_place(call.target) if writes(call.target) else call.target
        if call is view:
            return self._add(function, args, fake, cause, kwargs)
        fakes = [each.new_empty(each.shape, dtype=fake.dtype) for each in call.meta["val"]]
        return self._add(operator.getitem, (self._add(function, args, fakes, cause, kwargs), view.args[1]), fake, cause)

    def _add(self, function: Any, args: Any, fake: Any, cause: Node, kwargs: Any = None) -> Node:
        node = self.graph.call_function(function, tuple(args), kwargs)
        node.meta = cause.meta | {"val": fake}
        return node

    def _write(self, node: Node) -> None:
        op: Any = node.target
        if op is aten.set_.source_Tensor:  # x.data = y
            target, source = node.all_input_nodes[0], node.all_input_nodes[-1]
            self.current[node] = self._read(source)
            self._join(node, source)
            if self._root(target).op == "placeholder" and self._root(source) is not self._root(target):
                self._note(self._root(target), self.current[node], node)
            return
        twin, changed = out_of_place(op), [a for a in schema(op).arguments if a.alias_info and a.alias_info.is_write]
        if twin is None or len(changed) != 1 or not isinstance(node.args[0], Node) or _addresses_memory(node):
            raise NeedsRetracing
        args, kwargs = map_arg((node.args, node.kwargs), self._read)
        fake = node.meta["val"]
        self._join(node, node.args[0])
        if torch.Tag.inplace_view in op.tags:
            self.current[node] = self._add(twin, args, fake, node, kwargs)
            return
        value = self._add(twin, args, _fake_call(twin, node), node, kwargs)
        if value.meta["val"].dtype != fake.dtype:  # half += float stays half
            value = self._add(aten.to.dtype, (value, fake.dtype), fake, node)
        root, updated = self._root(node), {node: value}
        view = node
        while view in self.parents:
            value = self._written_back(view, value, node)
            view = self.parents[view]
            updated[view] = value
        self.current |= updated
        self.stale = (self.stale | {*self.families[root]}) - updated.keys()
        self.writes.setdefault(root, []).append(self.clock)
        self._carry(root)
        if root.op == "placeholder":
            self._note(root, value, node)

    def _carry(self, root: Node) -> None:
        for loop in (loop for loop in self.loops if self.born[root] < self.born[loop]):
            self.written_in.setdefault(loop, {})[root] = None

    def _note(self, placeholder: Node, value: Node, writer: Node) -> None:
        self.result.written[placeholder.name] = value, self.result.written.get(placeholder.name, (None, writer))[1]

    def _written_back(self, view: Node, value: Node, cause: Node) -> Node:
        """The parent of `view`, with `value` where the view is."""
        if _is_same(view):
            return value
        parent, name = self.parents[view], short_name(view.target).removesuffix("_")
        old, fake = self._read(parent), parent.meta["val"]
        rest: Any = map_arg(view.args[1:], self.current.__getitem__)
        if _addresses_memory(view):
            raise NeedsRetracing
        if name in _SCATTERS and not view.kwargs:
            return self._add(_SCATTERS[name], (old, value, *rest), fake, cause)
        if name in _RESHAPES:
            return self._add(aten.reshape_as.default, (value, old), fake, cause)
        if name in _OWN_INVERSES:
            return self._replay(view, value, fake, cause)
        if name == "permute":
            order = [axis % fake.ndim for axis in rest[0]]
            return self._add(aten.permute.default, (value, [order.index(i) for i in range(fake.ndim)]), fake, cause)
        # The same view of each element's own position tells where the values go.
        everywhere = self._add(torch.ops.convkit.positions.default, (old,), _integers(fake), cause)
        positions = self._replay(view, everywhere, _integers(view.meta["val"]), cause)
        return self._add(torch.ops.convkit.put_at.default, (old, positions, value), fake, cause)


def _integers(fake: torch.Tensor) -> torch.Tensor:
    return fake.new_empty(fake.shape, dtype=torch.int64)


def _fake_call(function: Callable[..., Any], node: Node) -> Any:
    """What the out-of-place twin gives. Only its dtype can differ, so sizes are left out of the question."""
    own = node.meta["val"]
    if torch.Tag.pointwise not in function.tags:  # type: ignore[attr-defined]
        return own

    def small(arg: Node) -> Any:
        fake = arg.meta["val"]
        if isinstance(fake, torch.Tensor):
            return torch.ones([1] * fake.ndim, dtype=fake.dtype)
        return {torch.SymInt: 1, torch.SymFloat: 1.0, torch.SymBool: True}.get(type(fake), fake)

    args, kwargs = map_arg((node.args, node.kwargs), small)
    dtype = function(*args, **kwargs).dtype
    return own if dtype == own.dtype else own.new_empty(own.shape, dtype=dtype)


def _is_same(view: Node) -> bool:
    op: Any = view.target
    if writes(op):
        return op is aten.set_.source_Tensor or torch.Tag.inplace_view not in op.tags
    return short_name(op) in _SAME or _is_idle_dropout(view)


def _is_idle_dropout(node: Node) -> bool:
    """Dropout that is off returns its very input, although its data-free twin is a copy."""
    if not short_name(node.target).endswith("dropout") or len(node.args) != 3:
        return False
    return node.args[2] is False or bool(node.args[1] == 0)


def _addresses_memory(node: Node) -> bool:
    name = short_name(node.target)
    return node.target is aten.view.dtype or name.startswith(("as_strided", "view_as_", "resize", "real", "imag"))


def _viewed(node: Node, live: bool) -> Node | None:
    """The node whose memory this one's result shares."""
    if _is_idle_dropout(node):
        return node.all_input_nodes[0]
    call = node.args[0] if node.target is operator.getitem else node
    if not isinstance(call, Node) or not isinstance(call.target, OpOverload):
        return None
    fake = node.meta.get("val")
    if not live and may_alias(call.target):
        args, kwargs = map_arg((call.args, call.kwargs), lambda arg: arg.meta["val"])
        fake = call.target(*args, **kwargs)
        fake = fake if call is node else fake[node.args[1]]
    return next((each for each in call.all_input_nodes if _share_memory(fake, each.meta.get("val"))), None)


def _share_memory(*fakes: Any) -> bool:
    if not all(isinstance(fake, torch.Tensor) and fake.layout == torch.strided for fake in fakes):
        return False
    return len({StorageWeakRef(fake.untyped_storage()) for fake in fakes}) == 1
