"""One graph form for the source and the target of every route."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

import numpy as np

from convkit.ir.origin import Origin
from convkit.system.errors import Unsupported

Array: TypeAlias = np.ndarray[Any, Any]
DType: TypeAlias = np.dtype[Any]
Dim: TypeAlias = int | str | None
"""A fixed size, the name of a dynamic one, or None when nothing is known."""

Tensors: TypeAlias = dict[str, Any]
"""Arrays by name; a sequence is a list of arrays."""

REQUIRED: Any = type("Required", (), {"__repr__": lambda self: "REQUIRED"})()


def is_float(dtype: DType) -> bool:
    """True for NumPy's floats and for bfloat16 and the 8-bit floats, which NumPy does not know."""
    return "float" in dtype.name


@dataclass(eq=False, slots=True, repr=False)
class Value:
    """A tensor in a graph. Values are equal only to themselves.

    `const` holds the data when it is known without running. A `number` is a Python scalar that
    is computed at run time, such as a dynamic size. For a `sequence`, `dtype` and `dims` describe
    the elements. A `complex` tensor is held, and described, as reals with a last axis of 2.
    """

    name: str
    dtype: DType
    dims: tuple[Dim, ...] | None = None
    const: Array | None = None
    kind: Literal["tensor", "number", "sequence", "complex"] = "tensor"

    @classmethod
    def of(cls, name: str, data: Array) -> Value:
        """A constant."""
        return cls(name, data.dtype, data.shape, data)

    @property
    def shape(self) -> tuple[Dim, ...]:
        """`dims`, for a rule that cannot work without knowing the rank."""
        if self.dims is None:
            raise Unsupported(f"the rank of {self.name} is not known before running")
        return self.dims

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def type(self) -> str:
        """Such as `float32[batch, 8]`."""
        sizes = "…" if self.dims is None else ", ".join("?" if d is None else str(d) for d in self.dims)
        tensor = f"{self.dtype.name}[{sizes}]"
        return f"sequence of {tensor}" if self.kind == "sequence" else tensor

    def like(self, name: str) -> Value:
        """A new value of the same type, with no data."""
        return Value(name, self.dtype, self.dims, None, self.kind)

    def __repr__(self) -> str:
        return f"{self.name}: {self.type}"


@dataclass(frozen=True, slots=True)
class Parameter:
    """One argument in an op's signature."""

    name: str
    default: Any = REQUIRED
    keyword_only: bool = False


@dataclass(frozen=True, eq=False, slots=True, repr=False)
class Node:
    """One call of an op. Arguments are values, graphs, plain data, or lists of these."""

    name: str
    op: str
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    outputs: tuple[Value, ...] = ()
    origin: Origin = Origin()
    parameters: tuple[Parameter, ...] = ()
    """The op's signature, where the format has one."""
    aliases: tuple[str, ...] = ()
    """Other ops whose rules serve this node, such as `add` for `add_`."""
    refusal: str = ""
    """Why no built-in rule can be right for this node, when only the reader can tell."""
    layer: str = ""
    """In a target graph, the name of the source node that this one came from."""
    native: Any = None
    """Whatever the format needs to run or decompose the node."""

    @property
    def inputs(self) -> list[Value]:
        """The values that the node reads, with those that its subgraphs take from outside."""
        found: list[Value] = []
        for leaf in leaves((self.args, tuple(self.kwargs.values()))):
            if isinstance(leaf, Value):
                found.append(leaf)
            elif isinstance(leaf, Graph):
                found.extend(leaf.free_values())
        return found

    @property
    def subgraphs(self) -> list[Graph]:
        return [g for g in leaves((self.args, tuple(self.kwargs.values()))) if isinstance(g, Graph)]

    def rewritten(self, change: Callable[[Any], Any]) -> Node:
        """A copy with `change` applied to every value and graph among the arguments."""
        kwargs = {name: map_leaves(arg, change) for name, arg in self.kwargs.items()}
        return replace(self, args=map_leaves(self.args, change), kwargs=kwargs)

    def __repr__(self) -> str:
        return f"<Node {self.name}: {self.op}>"


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """Nodes in execution order.

    A value that is neither an input nor a node's output is a stored constant or, in a subgraph,
    may belong to an enclosing graph.
    """

    inputs: list[Value]
    nodes: list[Node]
    outputs: list[Value]
    output_names: list[str] = field(default_factory=list)
    """The public names of `outputs`; a subgraph needs none."""

    def free_values(self) -> list[Value]:
        """The values that are read here and made elsewhere, in order of first use."""
        made = {*self.inputs, *(value for node in self.nodes for value in node.outputs)}
        read = [value for node in self.nodes for value in node.inputs] + self.outputs
        return [value for value in dict.fromkeys(read) if value not in made]

    def walk(self) -> Iterator[Node]:
        """Every node, with those of subgraphs."""
        for node in self.nodes:
            yield node
            for graph in node.subgraphs:
                yield from graph.walk()

    def __repr__(self) -> str:
        return f"<Graph of {len(self.nodes)} nodes: {self.inputs} → {self.outputs}>"


def leaves(tree: Any) -> Iterator[Any]:
    """The items of nested lists and tuples."""
    if isinstance(tree, (list, tuple)):
        for item in tree:
            if isinstance(item, (list, tuple)):
                yield from leaves(item)
            else:
                yield item
    else:
        yield tree


def map_leaves(tree: Any, change: Callable[[Any], Any]) -> Any:
    """Nested lists and tuples with `change` applied to each value and graph in them."""
    if isinstance(tree, (Value, Graph)):
        return change(tree)
    if isinstance(tree, (list, tuple)):
        items = [map_leaves(item, change) for item in tree]
        return items if isinstance(tree, list) else tuple(items)
    return tree


class Names:
    """Hands out names that are unique within a model."""

    def __init__(self) -> None:
        self._next: dict[str, int] = {}

    def fresh(self, wish: str) -> str:
        name = wish
        while name in self._next:
            self._next[wish] += 1
            name = f"{wish}_{self._next[wish]}"
        self._next[name] = 0
        return name


def describe(arg: Any) -> str:
    """An argument in a few characters: the type of a tensor, the value of anything else."""
    if isinstance(arg, Value):
        return arg.type
    if isinstance(arg, Graph):
        return f"graph of {len(arg.nodes)} nodes"
    if isinstance(arg, np.ndarray):
        return Value.of("", arg).type
    if isinstance(arg, (list, tuple)):
        more = ", …" if len(arg) > 8 else ""
        return f"[{', '.join(describe(item) for item in arg[:8])}{more}]"
    return arg.name if isinstance(arg, np.dtype) else repr(arg)
