"""Read a captured FX graph into convkit's graph."""

from __future__ import annotations

import inspect
import operator
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import sympy
import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true

from convkit.formats.torch.compat import (
    HigherOrderOperator,
    OpOverload,
    detect_fake_mode,
    is_contiguous_or_false,
    schema,
    short_name,
)
from convkit.formats.torch.complex_ops import COMPLEX, renamed
from convkit.formats.torch.dynamic import markers
from convkit.formats.torch.frames import SEEDED, origin_of
from convkit.formats.torch.functional import Rewritten
from convkit.formats.torch.mutation import SCOPES, out_of_place, writes
from convkit.formats.torch.pieces import AS_SEQUENCE
from convkit.formats.torch.randomness import draws
from convkit.formats.torch.tensors import numpy_dtype, to_numpy
from convkit.ir.assumption import Assumption
from convkit.ir.graph import REQUIRED, Dim, Graph, Names, Node, Parameter, Value, leaves, map_leaves
from convkit.ir.origin import Origin
from convkit.ir.passes import prune
from convkit.ir.wiring import Wiring

# Where a tensor lives, how it is laid out and which generator draws it mean nothing to a file,
# so rules never see these keywords.
PLACEMENT = frozenset({"device", "layout", "pin_memory", "memory_format", "non_blocking", "generator"})
FOUND = "found_"
"""How the name of a size begins that only a run can tell, such as the number of selected rows."""
_REACH = 16
_NUMBERED = re.compile(r"([_.]\d+)+$")
_NUMBERS = ((bool, torch.SymBool, np.bool_), (int, torch.SymInt, np.int64), (float, torch.SymFloat, np.float64))

_WITH_BODIES = {
    torch.ops.higher_order.cond: ("condition", "on_true", "on_false", "operands"),
    markers.loop: tuple(inspect.signature(markers.loop).parameters),
}


@dataclass(frozen=True)
class Call:
    """A node as torch would run it: its own objects as arguments, with values for tensors."""

    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    fakes: tuple[Any, ...] = ()
    """The data-free twins of the node's inputs in the trace that it is from, for tracing it again."""
    mode: Any = None
    """What makes the data-free tensors of that trace."""


def rewired(
    node: Node, operands: Sequence[Value] | Mapping[Value, Value], change: Callable[[Graph], Graph] = lambda same: same
) -> Node:
    """A node that reads `operands`: one for each of its inputs, or for some of them by value."""
    listed = [operands.get(value, value) for value in node.inputs] if isinstance(operands, Mapping) else operands
    graphs = {graph: change(graph) for graph in node.subgraphs}

    def swapped(args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
        given = iter(listed)

        def swap(arg: Value | Graph) -> Value | Graph:
            if isinstance(arg, Value):
                return next(given)
            for _ in arg.free_values():  # weights, which stay
                next(given)
            return graphs.get(arg, arg)

        return {"args": map_leaves(args, swap), "kwargs": {k: map_leaves(v, swap) for k, v in kwargs.items()}}

    call, shown = node.native, swapped(node.args, node.kwargs)
    # A pass may have pruned the node's own subgraphs, which are the ones that count.
    own = iter([each for each in leaves(shown["args"]) if isinstance(each, (Value, Graph))])
    native = swapped(call.args, call.kwargs) if not graphs else {"args": map_leaves(call.args, lambda _: next(own))}
    return replace(node, **shown, native=replace(call, **native))


def unmarked(flag: Value, wiring: Wiring) -> Value:
    """The condition behind the marker of a question about data."""
    maker = wiring.maker.get(flag)
    return maker.args[0] if maker and maker.native.function is markers.ASKED else flag


def any_draws(node: Node) -> bool:
    """Whether a node, or one in its subgraphs, draws random numbers."""
    calls = (each.native for each in Graph([], [node], []).walk())
    return any(draws(call.function, call.args, call.kwargs) for call in calls)


class Reader:
    """Reads graphs that share one set of size symbols. Assertions and other dead nodes are dropped."""

    def __init__(self, symbols: dict[sympy.Symbol, str], *, wrapped: bool = False) -> None:
        self.symbols = {symbol: sympy.Symbol(name) for symbol, name in symbols.items()}
        self.wrapped = wrapped
        self.decomposing = False
        """Whether the graph being read is one node's decomposition, whose inputs are not the model's."""
        self.names = Names()
        self.fakes: dict[Value, Any] = {}
        """torch's data-free twin of each value, from which a node can be traced again."""
        self.assumptions: dict[str, Assumption] = {}
        """By the name of the node that checks it."""
        self._traced: dict[Value, Any] = {}
        self._mode: Any = None
        self._unclipped: dict[sympy.Expr, sympy.Expr] = {}
        self._dims: dict[Any, Dim] = {}
        self._unknown: dict[Any, sympy.Symbol] = {}
        self._constants: dict[Any, Value] = {}

    def rely_on(self, guards: Iterable[Any]) -> None:
        """`table[:n]` has `min(512, n)` rows. Where the model fails unless that is `n`, it is called `n`."""
        pairs = (pair for guard in guards if guard.is_Equality for pair in (guard.args, guard.args[::-1]))
        self._unclipped = {
            clipped: size
            for clipped, size in pairs
            if type(clipped).__name__ == "Min" and size in clipped.args and not size.is_number and 1 not in clipped.args
        }
        self._dims = {}

    def dim(self, size: int | torch.SymInt) -> Dim:
        """A size as a number, or as an expression in the axes' names."""
        if isinstance(size, int):
            return size
        expression, trace = size.node.expr, size.node.shape_env
        if (expression, trace) not in self._dims:
            names = dict(self.symbols)
            for symbol in sorted(expression.free_symbols - names.keys(), key=str):  # each trace numbers its own
                names[symbol] = self._unknown.setdefault((symbol, trace), sympy.Symbol(f"{FOUND}{len(self._unknown)}"))
            named = str(expression.xreplace(self._unclipped).xreplace(names))
            self._dims[expression, trace] = int(expression) if expression.is_number else named
        return self._dims[expression, trace]

    def in_input_sizes(self, value: Value) -> Any:
        """A number as an expression in the sizes of the inputs; None for any other value."""
        expression = getattr(getattr(self.fakes.get(value), "node", None), "expr", None)
        return expression if expression is not None and expression.free_symbols <= self.symbols.keys() else None

    def value(self, name: str, fake: Any) -> Value:
        """A value of the type of a fake tensor or a symbolic number."""
        name = self.names.fresh(name)
        if isinstance(fake, torch.Tensor) and fake.is_complex():
            value = Value(name, numpy_dtype(fake.dtype.to_real()), (*map(self.dim, fake.shape), 2), kind="complex")
        elif isinstance(fake, torch.Tensor):
            value = Value(name, numpy_dtype(fake.dtype), tuple(self.dim(size) for size in fake.shape))
        elif number := next((dtype for *types, dtype in _NUMBERS if isinstance(fake, tuple(types))), None):
            value = Value(name, np.dtype(number), (), kind="number")
        else:
            value = Value(name, np.dtype(np.float32))  # an optional result that is absent
        self.fakes[value] = fake
        return value

    def twin(self, value: Value, name: str) -> Value:
        """A new value of the same type."""
        twin = value.like(self.names.fresh(name))
        if value in self.fakes:
            self.fakes[twin] = self.fakes[value]
        return twin

    def copied(self, graph: Graph, swaps: Mapping[Value, Value]) -> Graph:
        """A graph whose inputs and nodes have new values, and that reads `swaps[value]` for others."""
        new = dict(swaps)

        def renewed(values: Sequence[Value]) -> list[Value]:
            new.update((value, self.twin(value, _NUMBERED.sub("", value.name))) for value in values)
            return [new[value] for value in values]

        inputs, nodes = renewed(graph.inputs), []
        for node in graph.nodes:
            node = rewired(node, new, lambda inner: self.copied(inner, {}))
            outputs = tuple(renewed(node.outputs))
            nodes.append(replace(node, name=outputs[0].name, outputs=outputs))
            if node.name in self.assumptions:
                self.assumptions[outputs[0].name] = self.assumptions[node.name]
        return Graph(inputs, nodes, [new.get(value, value) for value in graph.outputs])

    def call(self, function: Any, args: tuple[Any, ...], outputs: Sequence[Value], origin: Origin) -> Node:
        """A node that no trace has recorded."""
        signature = _parameters(function)
        call = Call(function, args, {})
        shown = _map(args, _neutral)
        return Node(outputs[0].name, op_name(function), shown, {}, tuple(outputs), origin, signature, native=call)

    def constant(self, name: str, tensor: torch.Tensor) -> Value:
        """A weight. Tied weights are one value."""
        data = to_numpy(tensor)
        key = (tensor.data_ptr(), data.shape, data.strides, data.dtype, tensor.dtype, tensor.is_conj())
        if key not in self._constants or tensor.device.type != "cpu":
            self._constants[key] = Value.of(self.names.fresh(name), data)
            self._constants[key].kind = "complex" if tensor.is_complex() else "tensor"
        return self._constants[key]

    def read(self, module: fx.GraphModule | Rewritten, arguments: Sequence[Any], within: Origin | None = None) -> Graph:
        """The graph of `module`, given what its placeholders stand for."""
        nodes: list[Node] = []
        fakes = [node.meta.get("val") for node in module.graph.nodes]
        self._mode = detect_fake_mode(list(leaves(fakes))) or self._mode
        # Several traces share their inputs, and each has its own twins of them.
        pairs = zip(arguments, module.graph.find_nodes(op="placeholder"), strict=True)
        self._traced |= {v: node.meta.get("val") for v, node in pairs if isinstance(v, Value) and v.const is None}
        results = list(leaves(self._body(module, arguments, nodes, within)))
        inputs = [value for value in arguments if isinstance(value, Value) and value.const is None]
        return Graph(inputs, nodes, [self._as_value(result) for result in results])

    def _as_value(self, result: Any) -> Value:
        if isinstance(result, Value):
            return result
        data = np.asarray(result) if isinstance(result, (bool, int, float)) else None
        if data is None:
            return Value(self.names.fresh("absent"), np.dtype(np.float32))
        return Value(self.names.fresh("number"), data.dtype, (), data, "number")

    def _body(
        self, module: fx.GraphModule | Rewritten, arguments: Sequence[Any], nodes: list[Node], within: Origin | None
    ) -> Any:
        env: dict[fx.Node, Any] = dict(zip(module.graph.find_nodes(op="placeholder"), arguments, strict=True))
        for node in module.graph.nodes:
            args, kwargs = _resolved(node.args, env), {k: _resolved(v, env) for k, v in node.kwargs.items()}
            kind = getattr(node.target, "__name__", "") if isinstance(node.target, HigherOrderOperator) else ""
            if node.op == "output":
                return args[0]
            if node.op == "get_attr":
                found = node.meta["attribute"] if "attribute" in node.meta else operator.attrgetter(node.target)(module)
                env[node] = self.constant(node.name, found) if isinstance(found, torch.Tensor) else found
            elif node.target is operator.getitem:
                env[node] = args[0][args[1]]
            elif isinstance(node.target, type) and issubclass(node.target, tuple):  # a named tuple of results
                env[node] = list(args)
            elif kind in SCOPES:
                env[node] = self._body(args[SCOPES[kind]], args[SCOPES[kind] + 1 :], nodes, within)
            elif node.op == "call_function":
                nodes.append(self._node(node, args, kwargs, within))
                env[node] = _nested_like(node.meta.get("val"), iter(nodes[-1].outputs))
        return ()

    def _node(self, node: fx.Node, args: tuple[Any, ...], kwargs: dict[str, Any], within: Origin | None) -> Node:
        origin = self._origin(node, within)
        function, fake = node.target, node.meta.get("val")
        aliases: tuple[str, ...] = ()
        refusal = ""
        if writes(function):
            twin = out_of_place(function)
            function, aliases = twin or function, (str(twin),) if twin else ()
            refusal = "" if twin else "it writes in place, and has no out-of-place form"
        if isinstance(function, OpOverload) and short_name(function).startswith("as_strided"):
            refusal = self._layout_refusal(node, args) or refusal
        if draws(function, args, kwargs) and (node.meta.get("custom") or {}).get(SEEDED):
            refusal = "the code seeds its generator, and no file can draw the very numbers that torch then gives"
        if isinstance(function, HigherOrderOperator):
            args = _map(args, lambda arg: self._subgraph(arg, origin) if isinstance(arg, fx.GraphModule) else arg)
        if isinstance(fake, (list, tuple)):
            name = self.names.fresh(node.name)
            outputs = tuple(self.value(f"{name}.{index}", item) for index, item in enumerate(leaves(fake)))
        else:
            outputs = () if fake is None else (self.value(node.name, fake),)
            name = outputs[0].name if outputs else node.name
        if function is AS_SEQUENCE:
            _as_sequence(outputs[0], *args[1:])
            if args[0].kind == "complex":
                refusal = "a list of dynamic length cannot hold complex tensors"
        lists = outputs if function in (markers.EMPTY_LIST, markers.INSERTED, markers.REPLACED) else ()
        if function in (markers.BEGIN, markers.END):
            pairs = zip(reversed(outputs), reversed(args[2 if function is markers.BEGIN else 3]), strict=False)
            lists = tuple(output for output, start in pairs if start.kind == "sequence")
        for each in lists:
            refusal = "a list of dynamic length cannot hold complex tensors" if each.kind == "complex" else refusal
            each.kind, each.dims = "sequence", (None,) * each.rank
        shown = {name: _map(arg, _neutral) for name, arg in kwargs.items() if name not in PLACEMENT}
        read = (value for value in leaves((args, tuple(kwargs.values()))) if isinstance(value, Value))
        call = Call(function, args, kwargs, tuple(self._traced.get(v, self.fakes.get(v)) for v in read), self._mode)
        signature = _parameters(function)
        op = renamed(op_name(node.target), function, (args, tuple(kwargs.values()), outputs))
        aliases = () if op.startswith(COMPLEX) else aliases
        return Node(name, op, _map(args, _neutral), shown, outputs, origin, signature, aliases, refusal, native=call)

    def _layout_refusal(self, node: fx.Node, args: tuple[Any, ...]) -> str:
        """Strides address memory, and ONNX knows only packed tensors that start where their memory does."""
        base = self.fakes.get(args[0])
        if base is None:
            return ""
        if not _is_packed(base):
            return "it addresses the memory of a tensor that is not contiguous"
        names = [argument.name for argument in schema(node.target).arguments]
        offset = (dict(zip(names, args, strict=False)) | dict(node.kwargs)).get("storage_offset")
        if offset is not None and not self.decomposing and node.all_input_nodes[0].op == "placeholder":
            return "its storage_offset counts from the start of an input's memory, which differs if the input is a view"
        return ""

    def _origin(self, node: fx.Node, within: Origin | None) -> Origin:
        """A node with no record, such as a size, takes that of its first reader, or else of a neighbour."""
        records = (origin_of(near, wrapped=self.wrapped, nested=within is not None) for near in _nearby(node))
        origin = None
        for record in filter(None, records):
            origin = replace(record, module=origin.module) if origin else record
            if origin.file:
                break
        if within is not None:
            return replace(origin, module=within.module) if origin and origin.file else within
        return origin or Origin()

    def _subgraph(self, module: fx.GraphModule, within: Origin) -> Graph:
        inputs = [self.value(node.name, node.meta.get("val")) for node in module.graph.find_nodes(op="placeholder")]
        return prune(self.read(module, inputs, within))


def _nearby(start: fx.Node) -> Iterator[fx.Node]:
    """The node, its first readers, and its neighbours. The reach is short, so that reading stays linear."""
    yield start
    for following in (lambda n: next(iter(n.users), n), lambda n: n.prev, lambda n: n.next):
        node = start
        for _ in range(_REACH):
            if (node := following(node)).op != "call_function":
                break
            yield node


def op_name(function: Any) -> str:
    """torch's spelling: `aten.gelu.default`, `higher_order.cond`, or `operator.add` for sizes."""
    if isinstance(function, OpOverload):
        return str(function)
    if isinstance(function, HigherOrderOperator):
        return f"higher_order.{function.__name__}"
    module = (getattr(function, "__module__", None) or "python").partition(".")[0].lstrip("_")
    return f"{module}.{getattr(function, '__name__', function)}"


@cache
def _parameters(op: Any) -> tuple[Parameter, ...]:
    if not isinstance(op, OpOverload):
        return tuple(map(Parameter, _WITH_BODIES.get(op, ())))
    found = []
    for argument in schema(op).arguments:
        default = argument.default_value if argument.has_default_value() else REQUIRED
        if "ScalarType" in str(argument.real_type) and isinstance(default, int):
            default = np.dtype(np.int64)  # the only dtype that schemas have as a default
        if not (argument.kwarg_only and argument.name in PLACEMENT):
            found.append(Parameter(argument.name, default, argument.kwarg_only))
    return tuple(found)


def _is_packed(fake: torch.Tensor) -> bool:
    return statically_known_true(fake.storage_offset() == 0) and is_contiguous_or_false(fake)


def _as_sequence(piece: Value, size: int | None, axis: int) -> None:
    piece.kind = "sequence"
    if size is not None:  # the last piece may be shorter
        piece.dims = (*piece.shape[:axis], None, *piece.shape[axis + 1 :])


def _nested_like(fake: Any, values: Iterator[Value]) -> Any:
    return [_nested_like(item, values) for item in fake] if isinstance(fake, (list, tuple)) else next(values, None)


def _resolved(tree: Any, env: dict[fx.Node, Any]) -> Any:
    return _map(tree, lambda arg: env[arg] if isinstance(arg, fx.Node) else arg)


def _map(tree: Any, change: Any) -> Any:
    if isinstance(tree, (list, tuple)):
        items = [_map(item, change) for item in tree]
        return items if isinstance(tree, list) else tuple(items)
    return change(tree)


def _neutral(arg: Any) -> Any:
    """An argument with no torch object in it."""
    if isinstance(arg, torch.dtype):
        return numpy_dtype(arg)
    return str(arg) if isinstance(arg, (torch.device, torch.layout, torch.memory_format)) else arg
