"""Turn a program's variables into values that are written once, which is what rules work on."""

from __future__ import annotations

from collections import ChainMap, Counter
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from convkit.formats.paddle import lod
from convkit.formats.paddle.program import (
    Block,
    Damaged,
    Instruction,
    Program,
    Ref,
    Write,
    declared,
    dtype_named,
    shortest,
)
from convkit.formats.paddle.signatures import PREFIX, other_names
from convkit.ir.graph import Array, Graph, Names, Node, Parameter, Value, leaves
from convkit.ir.passes import prune

Scope: TypeAlias = ChainMap[str, Value]
_SMALL = 64  # elements; a larger constant is no shape or list of axes
_UNDEFINED = 1.77113e27  # what the legacy exporter stores in a variable that is not set yet
_LOD_OPS = ("sequence_", "lod_", "im2sequence", "beam_search", "crf_", "linear_chain_crf", "dynamic_")
_LOD = "it works on LoD tensors, and has no rule; export the model with padded batches"
_NO_LENGTHS = "the offsets of its LoD tensor do not come from an input of one level; export it with padded batches"
_WHOLE_RESULT = {"crf_decoding": "int64", "generate_proposals": "int32"}
"""Paddle declares their last result a float, and so too what the ops of `_SAME_DTYPE` make of it."""
_SAME_DTYPE = {
    "scale",
    "slice",
    "strided_slice",
    "concat",
    "stack",
    "split",
    "reshape",
    "squeeze",
    "unsqueeze",
    "gather",
}
_SAME_DTYPE |= {"add", "subtract", "multiply", "add_n", "cumsum", "max", "min", "lod_reset", "share_data", "flatten"}
_UNPAD = Parameter("x"), Parameter("length")
_PAD = Parameter("x"), Parameter("pad_value"), Parameter("padded_length", -1, True), Parameter("lengths", None, True)
_IF = tuple(map(Parameter, ("condition", "on_true", "on_false")))
_WHILE = tuple(map(Parameter, ("condition", "carried", "body")))


def to_graph(program: Program, weights: dict[str, Array]) -> tuple[Graph, dict[str, tuple[int, Any]]]:
    """The graph, and for each of its top-level tensors where a run of the program has it."""
    builder = _Builder(program)
    scope: Scope = ChainMap()
    inputs = []
    for write in program.main.arguments:
        name = write.type.name
        if not name or builder.names.fresh(name) != name or write.type.dims is None:
            raise Damaged(f"its input {name!r} is unnamed, repeated, or no tensor")
        dims = tuple(f"{name}_dim{axis}" if size is None else size for axis, size in enumerate(write.type.dims))
        inputs.append(Value(name, write.type.dtype, dims))
        scope[write.key] = inputs[-1]
        if program.lod_levels.get(write.key) == 1 and any(each.op in lod.READS for each in program.main.instructions):
            inputs[-1:] = builder.take_padded(write, scope)
    for write in program.stored:
        scope[write.key] = Value.of(builder.names.fresh(write.type.name), weights[write.type.name])
    if not program.main.yields:
        raise Damaged("it has no outputs, so it is no inference model; export it with paddle.jit.save")
    graph = builder.graph(program.main, scope, inputs, program.main.yields)
    graph = builder.with_padded_outputs(graph)
    public = Names()
    graph = prune(replace(graph, output_names=[public.fresh(name or "out") for name in program.output_names]))
    # A result that nothing reads, such as a dropout's mask, may never be computed, and cannot be fetched.
    read = {value.name for value in (*graph.outputs, *(value for node in graph.nodes for value in node.inputs))}
    return graph, {name: probe for name, probe in builder.probes.items() if name in read}


class _Builder:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.names = Names()
        self.counts: Counter[str] = Counter()
        self.nodes: list[Node] = []
        self.depth = -1
        self.probes: dict[str, tuple[int, Any]] = {}
        self.known: dict[Value, list[Any]] = {}
        """The entries of small tensors that may serve as attributes; numbers, or values of one element."""
        self.sizes_hold = True
        """False after a loop that changes a shape: Paddle declares the sizes of its first round."""
        self.unset: set[Value] = set()
        self.elements: dict[str, Value] = {}
        self.lengths: dict[Value, Value] = {}
        """For each LoD tensor, the lengths of its sequences."""
        self.padded: dict[Value, Value] = {}
        """The padded input that each input of lengths belongs to."""
        self.dequantized = Counter(
            each.args[0].key for each in program.main.instructions if each.op == "dequantize_linear"
        )
        self.note_arrays(program.main)

    def take_padded(self, write: Write, scope: Scope) -> list[Value]:
        """The two inputs that stand for a LoD tensor, which a first node makes of them."""
        name, dtype, dims = write.type.name, write.type.dtype, scope[write.key].shape[1:]
        padded = Value(name, dtype, (f"{name}_batch", f"{name}_time", *dims))
        lengths = Value(self.names.fresh(name + lod.SUFFIX), np.dtype(np.int64), (f"{name}_batch",))
        rows = Write(write.key, replace(write.type, name=f"{name}_rows"), write.handle)
        self.depth, last_feed = 0, len(self.program.main.arguments) - 1
        self.emit(
            Instruction("sequence_unpad", results=[rows], parameters=_UNPAD, position=last_feed),
            scope,
            [padded, lengths],
            {},
        )
        self.depth, self.padded[lengths] = -1, padded
        return [padded, lengths]

    def with_padded_outputs(self, graph: Graph) -> Graph:
        """`graph`, after the nodes of `take_padded`, and with one more for each output that is a LoD tensor."""
        first, self.nodes, outputs = self.nodes, [], list(graph.outputs)
        for index, (key, value) in enumerate(zip(self.program.main.yields, graph.outputs, strict=True)):
            if key in self.program.lod_levels and (like := self.padded.get(self.lengths.get(value, value))):
                kind = Value(f"{value.name}_padded", value.dtype, value.dims and (None, *value.dims))
                made = Instruction("sequence_pad", results=[Write("", kind)], parameters=_PAD)
                zero = Value.of(self.names.fresh("zero"), np.zeros(1, value.dtype))
                outputs[index] = self.emit(made, ChainMap(), [value, zero], {"padded_length": like}).outputs[0]
        return replace(graph, nodes=[*first, *graph.nodes, *self.nodes], outputs=outputs)

    def note_arrays(self, block: Block) -> None:
        """An array's declared dtype is often a default; what is written to it tells the truth."""
        for each in reversed(block.instructions):
            for inner in each.blocks:
                self.note_arrays(inner)
            if each.op == "array_write":
                self.elements[each.args[0].key] = self.program.types[each.args[1].key]
            elif each.op == "while" and each.blocks:
                for start, inside in zip(each.args[1:], each.blocks[0].arguments, strict=False):
                    if inside.key in self.elements:
                        self.elements[start.key] = self.elements[inside.key]

    def graph(self, block: Block, scope: Scope, inputs: list[Value], results: list[str]) -> Graph:
        outer, self.nodes = self.nodes, []
        self.depth += 1
        for instruction in block.instructions:
            {"if": self.branch, "while": self.loop}.get(instruction.op, self.plain)(instruction, scope)
        lenient = self.depth > 0
        graph = Graph(inputs, self.nodes, [self.read(key, scope, "the result", lenient) for key in results])
        self.nodes = outer
        self.depth -= 1
        return graph

    def read(self, key: str, scope: Scope, reader: str, lenient: bool = False) -> Value:
        """A variable's value. With `lenient`, one that is set on other paths only gets a stand-in."""
        if key in scope:
            return scope[key]
        kind = self.program.types[key]
        if kind.kind == "sequence":  # the legacy format has no op that makes an array
            self.emit(Instruction("create_array", results=[Write(key, kind)]), scope, [], {})
            return scope[key]
        if lenient:
            return self.stand_in(kind)
        raise Damaged(f"{reader} reads {kind.name or key!r}, which no earlier op makes; the graph is cyclic or cut")

    def stand_in(self, kind: Value) -> Value:
        value = Value.of(self.names.fresh("unset"), np.zeros((1,) * len(kind.dims or ()), kind.dtype))
        self.unset.add(value)
        return value

    def resolve(self, item: Any, scope: Scope, op: str) -> Any:
        if isinstance(item, list):
            return [self.resolve(each, scope, op) for each in item]
        return self.read(item.key, scope, op, op == "select_input") if isinstance(item, Ref) else item

    def plain(self, instruction: Instruction, scope: Scope) -> None:
        args = self.resolve(instruction.args, scope, instruction.op)
        defaults = {parameter.name: parameter.default for parameter in instruction.parameters}
        kwargs = {
            name: self.as_data(self.resolve(given, scope, instruction.op), isinstance(defaults.get(name), list))
            for name, given in instruction.kwargs.items()
        }
        if self.is_filler(instruction, args, kwargs):
            scope[instruction.results[0].key] = self.stand_in(instruction.results[0].type)
            return
        node = self.emit(instruction, scope, args, kwargs, self.true_types(instruction, args))
        if node.outputs and instruction.parameters and (entries := self.entries(instruction.op, node)) is not None:
            self.known[node.outputs[0]] = entries

    def is_filler(self, instruction: Instruction, args: list[Any], kwargs: dict[str, Any]) -> bool:
        """Whether the op only gives a first value to a variable that Python had not set yet."""
        if instruction.op == "assign":
            return args[0] in self.unset
        if instruction.op == "assign_value":
            return len(kwargs["values"]) == 1 and abs(kwargs["values"][0] / _UNDEFINED - 1) < 1e-6
        if instruction.spelling == "full":  # PIR leaves the attributes, and retypes the result
            return kwargs["shape"] == [] and bool(instruction.results[0].type.dims)
        return False

    def true_types(self, instruction: Instruction, args: list[Any]) -> list[Value] | None:
        """The types of an op's results, where those that Paddle declares cannot be relied on."""
        if instruction.op in ("assign", "assign_out"):  # its variable may hold another shape at another time
            return args[:1]
        if instruction.op in ("full", "assign_value") and instruction.spelling != "full":
            shape = instruction.kwargs["shape"]
            if isinstance(shape, list) and all(isinstance(size, int) for size in shape):
                return [declared("", dtype_named(instruction.kwargs["dtype"]), shape)]
        types = [write.type for write in instruction.results]
        if instruction.op in ("matrix_nms", "multiclass_nms3") and not isinstance((args[0].dims or [4])[-1], int):
            return [Value("", types[0].dtype, (None, 6))]
        first = next(leaves(args), None)
        if instruction.op in _WHOLE_RESULT:
            return [*types[:-1], replace(types[-1], dtype=np.dtype(_WHOLE_RESULT[instruction.op]))]
        if instruction.op in _SAME_DTYPE and isinstance(first, Value) and first.dtype.kind == "i":
            return [replace(kind, dtype=first.dtype) if kind.dtype == np.float32 else kind for kind in types]
        if instruction.op == "expand_v1":  # Paddle 3 declares the counts as if they were the shape
            return [Value("", args[0].dtype)]
        if instruction.op == "quantize_linear" and not instruction.kwargs["only_observer"]:
            result = instruction.results[0]  # Paddle keeps the whole numbers in floats
            is_paired = self.dequantized[result.key] == self.program.main.reads[result.key]
            return (
                [replace(result.type, dtype=np.dtype(np.int8))]
                if is_paired and instruction.kwargs["bit_length"] == 8
                else None
            )
        if instruction.op == "unique":
            positions = Value("", np.dtype(instruction.kwargs["dtype"]), (None,))
            return [Value("", args[0].dtype), positions, positions, positions]
        return None

    def as_data(self, given: Any, listed: bool) -> Any:
        """An attribute as plain data, as far as the ops that make it are constants."""
        if isinstance(given, list):
            return [self.as_data(each, False) for each in given]
        entries = self.known.get(given) if isinstance(given, Value) else None
        if entries is None or (not listed and len(entries) != 1):
            return given
        return entries if listed else entries[0]

    def entries(self, op: str, node: Node) -> list[Any] | None:
        result, kwargs = node.outputs[0], node.kwargs
        if (
            op in ("stack", "concat")
            and result.dtype.kind == "i"
            and result.dims is not None
            and result.rank <= 1 + (op == "stack")
        ):
            single = all(part.dims in ((), (1,)) for part in node.args[0])
            return [self.as_data(part, False) for part in node.args[0]] if single else None
        if op == "assign":
            return self.known.get(node.args[0])
        if op == "full" and kwargs["shape"] in ([], [1]):
            numbers = [kwargs["value"]]
        elif op in ("full_int_array", "assign_value") and len(kwargs.get("shape", ())) < 2:
            numbers = kwargs["value" if op == "full_int_array" else "values"]
        else:
            return None
        if len(numbers) > _SMALL or not all(isinstance(number, (int, float)) for number in numbers):
            return None
        if result.dtype.kind == "i":
            return [int(max(-(2**63), min(number, 2**63 - 1))) for number in numbers]
        convert = {"float32": shortest, "float64": float}.get(result.dtype.name)
        return None if convert is None else [convert(number) for number in numbers]

    def emit(
        self,
        instruction: Instruction,
        scope: Scope,
        args: list[Any],
        kwargs: dict[str, Any],
        types: list[Value] | None = None,
    ) -> Node:
        op = instruction.op
        name = f"{op}_{self.counts[op]}"
        self.counts[op] += 1
        outputs = []
        for index, write in enumerate(instruction.results):
            kind = types[index] if types and index < len(types) else write.type
            dims = kind.dims and tuple(d if isinstance(d, int) and self.sizes_hold else None for d in kind.dims)
            dtype = self.elements.get(write.key, kind).dtype if kind.kind == "sequence" else kind.dtype
            if kind.kind == "sequence" and op in ("array_write", "array_pop"):
                dtype = args[0].dtype
            value = Value(self.names.fresh(write.type.name or name), dtype, dims, kind=kind.kind)
            outputs.append(value)
            scope[write.key] = value
            if self.depth == 0 and write.handle is not None and kind.kind == "tensor":
                self.probes[value.name] = (instruction.position, write.handle)
        aliases = (instruction.spelling,) if instruction.spelling in (f"{op}_", *other_names(op)) else ()
        uses_lod = not instruction.parameters and op.startswith(_LOD_OPS)
        refusal, parameters = _LOD if uses_lod else "", instruction.parameters
        if op in lod.READS and parameters and not (op == "crf_decoding" and args[3] is not None):
            kwargs = kwargs | {"lengths": self.lengths.get(args[lod.READS[op]])}
            parameters = (*(each for each in parameters if each.name != "lengths"), Parameter("lengths", None, True))
            is_nested = op == "sequence_expand" and args[0] in self.lengths
            refusal = _NO_LENGTHS if kwargs["lengths"] is None or is_nested else ""
        self.pass_lengths_on(op, args, kwargs, outputs)
        node = Node(
            self.names.fresh(f"{name}.op").removesuffix(".op"),
            PREFIX + op,
            tuple(args),
            kwargs,
            tuple(outputs),
            instruction.origin,
            parameters,
            tuple(PREFIX + alias for alias in aliases),
            refusal,
        )
        self.nodes.append(node)
        return node

    def pass_lengths_on(self, op: str, args: list[Any], kwargs: dict[str, Any], outputs: list[Value]) -> None:
        """As in Paddle, a result has the offsets of the first operand that has any, unless its rows are others."""
        own = (self.lengths[each] for each in leaves(args) if isinstance(each, Value) and each in self.lengths)
        lengths = args[1] if op == "sequence_unpad" else kwargs.get("lengths") or next(own, None)
        joins_rows = op == "concat" and kwargs["axis"] == 0
        if lengths is not None and op not in ("sequence_pool", "sequence_pad") and not joins_rows:
            self.lengths.update((each, lengths) for each in outputs if each.dims != ())

    def changes(self, blocks: list[Block], scope: Scope) -> list[Write]:
        """The outer variables that the blocks write and that matter afterwards."""
        writes = {key: write for block in blocks for key, write in block.outer_writes.items()}
        everywhere = self.program.main.reads
        return [
            write
            for key, write in writes.items()
            if key in scope or everywhere[key] > sum(block.reads[key] for block in blocks) or self.is_array(key)
        ]

    def is_array(self, key: str) -> bool:
        return self.program.types[key].kind == "sequence"

    def branch(self, instruction: Instruction, scope: Scope) -> None:
        blocks = (instruction.blocks + [Block()])[:2]
        condition = self.read(instruction.args[0].key, scope, "if")
        changes = self.changes(blocks, scope)
        keys = [write.key for write in changes]
        yes, no = (self.graph(block, scope.new_child(), [], block.yields + keys) for block in blocks)
        results = instruction.results + changes
        if not len(yes.outputs) == len(no.outputs) == len(results):
            raise Damaged("the branches of an if give different numbers of results")
        for one, other in ((yes.outputs, no.outputs), (no.outputs, yes.outputs)):
            for index, value in enumerate(one):
                if value in self.unset and other[index].kind == "tensor":
                    one[index] = self.stand_in(other[index])
        types = [_either(one, other) for one, other in zip(yes.outputs, no.outputs, strict=True)]
        self.emit(replace(instruction, results=results, parameters=_IF), scope, [condition, yes, no], {}, types)

    def loop(self, instruction: Instruction, scope: Scope) -> None:
        (block,) = instruction.blocks
        changes = self.changes([block], scope)
        keys = [write.key for write in changes]
        condition, *start = self.resolve(instruction.args, scope, "while")
        start += [self.read(key, scope, "while", lenient=True) for key in keys]
        inner, formal = scope.new_child(), []
        for write, first in zip(block.arguments + changes, start, strict=True):
            inner[write.key] = first.like(self.names.fresh(write.type.name or "carried"))
            formal.append(inner[write.key])
        body = self.graph(block, inner, formal, block.yields + keys)
        results = instruction.results + changes
        if not len(body.outputs) - 1 == len(results) == len(start):
            raise Damaged("the body of a while gives another number of values than it takes")
        read = {*body.outputs, *(value for node in body.nodes for value in node.inputs)}
        for index, (argument, last) in enumerate(zip(formal, body.outputs[1:], strict=True)):
            other_rank = argument.dims is not None and last.dims is not None and argument.rank != last.rank
            if argument not in read and last.kind == "tensor" and (argument.dtype != last.dtype or other_rank):
                start[index] = self.stand_in(last)  # the variable is first set inside the loop
                argument.dtype, argument.dims = last.dtype, start[index].dims
            merged = _either(argument, last).dims
            if argument in read and _fixed(merged) != _fixed(argument.dims):
                self.forget_sizes(body)
            argument.dims = merged
        self.emit(replace(instruction, results=results, parameters=_WHILE), scope, [condition, start, body], {}, formal)

    def forget_sizes(self, body: Graph) -> None:
        self.sizes_hold = False
        for value in leaves([node.outputs for node in body.walk()]):
            value.dims = value.dims and (None,) * value.rank


def _fixed(dims: Any) -> Any:
    return dims and [dim if isinstance(dim, int) else None for dim in dims]


def _either(one: Value, other: Value) -> Value:
    if one.dims is None or other.dims is None or one.rank != other.rank:
        return Value("", one.dtype, kind=one.kind)
    return Value("", one.dtype, tuple(a if a == b else None for a, b in zip(one.dims, other.dims, strict=True)))
