"""What a rule writes to: the part that is the same for every target format."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from convkit.ir.graph import DType, Graph, Names, Node, Value
from convkit.system.errors import Unsupported


class Builder(ABC):
    """Collects target nodes and stamps each with the source node being mapped."""

    identity: str
    """The target's op that passes a value on."""

    def __init__(self, opset: int | None) -> None:
        self.opset: int = opset or 0
        self.nodes: list[Node] = []
        self.names = Names()
        # The dispatcher sets the rest.
        self.node = Node("", "")
        """The node whose rule is running. Its outputs have the types that the rule must give."""
        self.layer = self.node
        """The top-level source node that `node` is, or is a part of."""
        self.checks = True
        """Whether the model is to stop where an assumption is broken."""
        self.inline: Callable[[Graph, Sequence[Value]], list[Value]]
        """Maps a source subgraph in place, given its inputs, and returns its outputs."""

    @property
    def result(self) -> Value:
        """The source's first output: its dtype and shape are what the rule must produce."""
        return self.node.outputs[0]

    @abstractmethod
    def constant(self, data: Any, dtype: Any = None) -> Value:
        """A stored value."""

    def stored_dtype(self, dtype: DType) -> DType:
        """The dtype in which the target holds a source value of `dtype`."""
        return dtype

    def adopt(self, value: Value) -> Value:
        """The target's twin of a source input or constant."""
        dtype = self.stored_dtype(value.dtype)
        data = None if value.const is None else value.const.astype(dtype, copy=False)
        return Value(self.names.fresh(value.name), dtype, value.dims, data, value.kind)

    def emit(self, op: str, args: Sequence[Any], kwargs: dict[str, Any], outputs: Sequence[Value]) -> None:
        """Append a node, naming it and its outputs."""
        name = self.names.fresh(f"{self.layer.name}/{op.rpartition('.')[2]}")
        for index, value in enumerate(outputs):
            value.name = self.names.fresh(f"{name}:{index}")
        origin = self.node.origin if self.node.origin.file else self.layer.origin
        self.nodes.append(Node(name, op, tuple(args), kwargs, tuple(outputs), origin, layer=self.layer.name))

    def alias(self, value: Value) -> Value:
        """A new value that equals `value`."""
        twin = Value("", value.dtype, value.dims, value.const, value.kind)
        self.emit(self.identity, [value], {}, [twin])
        return twin

    def subgraph(self, inputs: Sequence[Value], body: Callable[..., Sequence[Value]]) -> Graph:
        """The graph that `body` emits when called with new values of the types of `inputs`."""
        formal = [value.like(self.names.fresh(f"{self.layer.name}/{value.name or 'in'}")) for value in inputs]
        outer, self.nodes = self.nodes, []
        try:
            outputs = list(body(*formal))
            return Graph(formal, self.nodes, outputs)
        finally:
            self.nodes = outer

    def check(self, got: Value, wanted: Value, dynamic: frozenset[str]) -> None:
        """Raise unless `got` can have the type of `wanted`. `dynamic` names the inputs' free axes."""
        wrong = got.dtype != self.stored_dtype(wanted.dtype)
        wrong |= (got.kind == "sequence") != (wanted.kind == "sequence")
        if got.dims is not None and wanted.dims is not None:
            wrong |= len(got.dims) != len(wanted.dims) or any(
                isinstance(theirs, int) and ours != theirs and (isinstance(ours, int) or ours in dynamic)
                for ours, theirs in zip(got.dims, wanted.dims, strict=False)
            )
        if wrong:
            what = "shape" if got.dtype == self.stored_dtype(wanted.dtype) else "dtype"
            raise Unsupported(f"wrong {what}: it returned {got.type} where the op gives {wanted.type}")
