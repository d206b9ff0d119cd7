"""Read the protobuf format of Paddle 1 and 2."""

from __future__ import annotations

import re
from collections import ChainMap, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from convkit.formats.paddle import wire
from convkit.formats.paddle.branches import join_branches
from convkit.formats.paddle.normal import normalise
from convkit.formats.paddle.program import (
    Block,
    Damaged,
    Instruction,
    Program,
    Ref,
    Write,
    declared,
    shortest,
    text,
    unwanted,
)
from convkit.formats.paddle.signatures import Signature, legacy_signature
from convkit.ir.graph import Value
from convkit.ir.origin import Origin
from convkit.system.limits import PADDLE_NESTING

_FIRST_WITH_SCALARS = 2_005_000  # earlier releases declare a single number as [1]; today's runs it as []
_PADDLE_3, _PADDLE_4 = 3_000_000, 4_000_000
_FRAME = re.compile(r'\s*File "(.+)", line (\d{1,9})')
_INSIDE_PADDLE = re.compile(r"[\\/]paddle[\\/](fluid|base|nn|tensor|jit|static|framework|utils|vision[\\/]ops)|^<")
_TYPED_VALUES = ("bool_values", "fp16_values", "fp32_values", "fp64_values", "int32_values", "int64_values")
_FIELDS = "i f s ints floats strings b bools block l blocks longs doubles variable variables double scalar scalars"
_FIELD_OF_TYPE = dict(enumerate(_FIELDS.split()))


def read(data: bytes) -> Program:
    """The program in a `.pdmodel` or `__model__` file."""
    proto = wire.message("Program").FromString(data)
    if not proto.blocks:
        raise Damaged("it holds no Paddle program")
    if not 0 <= proto.version.version < _PADDLE_4:
        raise Damaged(f"its format version is {proto.version.version}, and convkit knows those of Paddle 1 to 3")
    reader = _Reader(proto)
    main = reader.block(0, ChainMap(), 0)
    main.arguments = [write for _, write in sorted(reader.inputs, key=lambda pair: pair[0])]
    outputs = [write for _, write in sorted(reader.outputs, key=lambda pair: pair[0])]
    main.yields = [write.key for write in outputs]
    return Program(
        main, [write.type.name for write in outputs], list(reader.stored.values()), reader.types, reader.lod_levels
    )


def modernised(data: bytes) -> bytes:
    """The program, spelled so that today's Paddle reads it as the release that wrote it did.

    Paddle 2 wrote `x[::-1]` with an end of -1. To Paddle 3, as to Python, that slice is empty.
    """
    proto = wire.message("Program").FromString(data)
    changed = False
    slices = (op for block in proto.blocks for op in block.ops if op.type == "strided_slice")
    for op in slices if 0 < proto.version.version < _PADDLE_3 else ():
        lists = {each.name: each.ints for each in op.attributes}
        computed = any(slot.variables for slot in op.inputs if slot.name.startswith(("Ends", "Strides")))
        for index, (end, stride) in enumerate(zip(lists.get("ends", ()), lists.get("strides", ()), strict=False)):
            if end == -1 and stride < 0 and not computed:
                lists["ends"][index], changed = -(2**31) + 1, True
    return bytes(proto.SerializeToString()) if changed else data


def with_probes(data: bytes, probes: Sequence[tuple[int, Any]], counts: bool) -> bytes:
    """The program, made to give values or their element `counts`. A probe is an op's position and a variable's name."""
    proto = wire.message("Program").FromString(data)
    block = proto.blocks[0]
    variables = {variable.name: variable for variable in block.variables}
    sink = next(op.outputs[0].variables[0] for op in block.ops if op.type == "fetch")
    after = defaultdict(list)

    def op(kind: str, source: str, result: str, **more: Any) -> Any:
        inputs = [{"name": "Input" if kind == "size" else "X", "variables": [source]}]
        return wire.message("Op")(type=kind, inputs=inputs, outputs=[{"name": "Out", "variables": [result]}], **more)

    for column, (position, name) in enumerate(probes):
        copy = block.variables.add(name=f"convkit_probe_{column}", type=variables[name].type)
        if counts:
            copy.type.dense.tensor.CopyFrom(wire.message("Tensor")(dtype=wire.code_of("int64")))
        after[position].append(op("size" if counts else "assign", name, copy.name))  # a later op may overwrite it
        after[-1].append(op("fetch", copy.name, sink, attributes=[{"name": "col", "type": 0, "i": column}]))
    ops = [each for position, own in enumerate(block.ops) for each in (own, *after[position]) if each.type != "fetch"]
    rewritten = wire.message("Block")(ops=ops + after[-1])
    block.ClearField("ops")
    block.MergeFrom(rewritten)
    return bytes(proto.SerializeToString())


def with_inputs(data: bytes, fed: dict[str, tuple[int, Any]]) -> bytes:
    """The program, with the ops at these probes replaced by inputs of these names."""
    proto = wire.message("Program").FromString(data)
    block = proto.blocks[0]
    block.variables.add(name="convkit_feed", type={"type": wire.FEED}, persistable=True)
    feeds = [op for op in block.ops if op.type == "feed"]
    source = {"name": "X", "variables": feeds[0].inputs[0].variables if feeds else ["convkit_feed"]}
    for column, (position, name) in enumerate(fed.values(), len(feeds)):
        slots = {"inputs": [source], "outputs": [{"name": "Out", "variables": [name]}]}
        fed_op = wire.message("Op")(type="feed", **slots, attributes=[{"name": "col", "type": 0, "i": column}])
        block.ops[position].CopyFrom(fed_op)
    return bytes(proto.SerializeToString())


def _scalar(scalar: Any) -> Any:
    return {1: scalar.b, 2: scalar.i, 3: scalar.r}.get(scalar.type, "a complex number")


def _origin(stack: Any, scope: Any) -> Origin:
    module = ".".join(filter(None, scope.split("/"))) if isinstance(scope, str) else ""
    lines = [part for line in stack for part in line.splitlines()] if isinstance(stack, list) else []
    for index in reversed(range(len(lines))):
        frame = _FRAME.match(lines[index])
        if frame and not _INSIDE_PADDLE.search(frame[1]):
            return Origin(frame[1], int(frame[2]), module, "".join(lines[index + 1 : index + 2]).strip())
    return Origin(module=module)


class _Reader:
    def __init__(self, proto: Any) -> None:
        self.proto = proto
        self.has_scalars = not 0 < proto.version.version < _FIRST_WITH_SCALARS
        self.seen: set[int] = set()
        self.types: dict[str, Value] = {}
        self.lod_levels: dict[str, int] = {}
        self.stored: dict[str, Write] = {}
        self.inputs: list[tuple[int, Write]] = []
        self.outputs: list[tuple[int, Write]] = []

    def block(self, index: int, outer: ChainMap[str, Write], depth: int) -> Block:
        PADDLE_NESTING.check(depth, "it")
        if index in self.seen or not 0 <= index < len(self.proto.blocks):
            raise Damaged(f"block {index} is missing, or is used twice; the graph is cyclic or cut")
        self.seen.add(index)
        described, scope = self.proto.blocks[index], outer.new_child()
        block = Block()
        for variable in described.variables:
            name, kind = text(variable.name), variable.type.type
            if variable.persistable and name in outer:
                continue
            write = scope[name] = Write(f"{index}/{name}", self.type(name, variable.type), name)
            self.types[write.key] = write.type
            if kind == wire.DENSE and variable.type.dense.lod_level > 0:
                self.lod_levels[write.key] = variable.type.dense.lod_level
            block.owned.add(write.key)
            if variable.persistable and kind == wire.DENSE:
                scope[name] = self.stored.setdefault(name, write)
        for position, op in enumerate(described.ops):
            if instruction := self.op(op, scope, depth):
                instruction.position = position
                block.instructions.append(instruction)
        block.instructions = join_branches(block.instructions)
        return block

    def type(self, name: str, described: Any) -> Value:
        if described.type == wire.ARRAY:
            return Value(name, wire.dtype_of(described.array.tensor.dtype), kind="sequence")
        if described.type != wire.DENSE:
            return Value(name, np.dtype(np.float32))
        return declared(name, wire.dtype_of(described.dense.tensor.dtype), described.dense.tensor.dims)

    def op(self, op: Any, scope: ChainMap[str, Write], depth: int) -> Instruction | None:
        kind = text(op.type)

        def variable(name: str) -> Write:
            if name not in scope:
                raise Damaged(f"{kind} uses the variable {name!r}, which is not declared")
            return scope[name]

        def written(name: str) -> Write:
            write = variable(name) if name in scope else unwanted()
            if not self.has_scalars and write.type.dims == (1,):
                return replace(write, type=replace(write.type, dims=None))
            return write

        attributes = {text(each.name): self.attribute(each, variable) for each in op.attributes}
        if kind == "feed":
            self.inputs.append((int(attributes["col"]), variable(op.outputs[0].variables[0])))
            return None
        if kind == "fetch":
            self.outputs.append((int(attributes["col"]), variable(op.inputs[0].variables[0])))
            return None
        origin = _origin(attributes.pop("op_callstack", None), attributes.pop("op_namescope", None))
        if kind in ("while", "conditional_block", "conditional_block_infer"):
            condition = next(slot.variables[0] for slot in op.inputs if slot.name in ("Condition", "Cond"))
            key, body = variable(condition).key, self.block(attributes["sub_block"], scope, depth + 1)
            if kind == "while":
                body.yields = [key]
                return Instruction(kind, [Ref(key)], blocks=[body], origin=origin, spelling=kind)
            if attributes.get("is_scalar_condition"):
                return Instruction("if", [Ref(key)], blocks=[body, Block()], origin=origin, spelling=kind)
        inputs = {text(s.name): [Ref(variable(name).key) for name in s.variables] for s in op.inputs if s.variables}
        outputs = {text(slot.name): [written(name) for name in slot.variables] for slot in op.outputs}
        form = legacy_signature(kind)
        if form is None:
            args = [refs if len(refs) > 1 else refs[0] for _, refs in sorted(inputs.items())]
            kwargs = {name: given for name, given in attributes.items() if not name.startswith(("op_", "with_quant"))}
            results = [write for _, writes in sorted(outputs.items()) for write in writes]
            return Instruction(kind, args, kwargs, results, origin=origin, spelling=kind)
        if form.op == "array_write":
            inputs["Out"] = [Ref(write.key) for write in outputs["Out"]]
        return replace(_known(form, inputs, attributes), results=_results(form, outputs), origin=origin, spelling=kind)

    def attribute(self, described: Any, variable: Any) -> Any:
        field = _FIELD_OF_TYPE.get(described.type)
        if field is None:
            raise Damaged(f"the attribute {described.name!r} is of no type that convkit knows")
        convert = {
            "f": shortest,
            "float": shortest,
            "s": text,
            "string": text,
            "scalar": _scalar,
            "variable": lambda name: Ref(variable(name).key),
        }.get(field if field == "s" else field.removesuffix("s"), lambda item: item)
        data = getattr(described, field)
        return [convert(item) for item in data] if field != "s" and field.endswith("s") else convert(data)


def _known(form: Signature, inputs: dict[str, list[Ref]], attributes: dict[str, Any]) -> Instruction:
    tensors: list[Any] = []
    for operand in form.operands:
        refs = inputs.pop(operand.slot, None)
        tensors.append(refs if operand.many or not refs else refs[0])
    for name in _TYPED_VALUES:
        if listed := attributes.pop(name, None):
            attributes["values"] = listed
    if exact := attributes.pop("str_value", ""):
        attributes["value"] = float(exact)  # as Paddle does, even for an int64 that a double cannot hold
    for attribute in form.attributes:
        given = attributes.pop(attribute.legacy_name, attribute.default)
        if attribute.name.endswith("dtype") and isinstance(given, int):
            given = wire.dtype_of(given).name if given >= 0 else attribute.default
        for slot in reversed(attribute.slots):
            if refs := inputs.pop(slot.rstrip("*"), None):
                given = refs if slot.endswith("*") else refs[0]
        attributes[attribute.name] = given
    if form.op == "array_read":
        inputs.pop("X_W", None)
    if form.op == "array_write":
        inputs.pop("Out", None)
    return normalise(form, tensors, attributes | inputs)


def _results(form: Signature, outputs: dict[str, list[Write]]) -> list[Write]:
    # The running statistics are "written" to the variables that hold them, and stay as they are.
    slots = form.results[:1] if form.op == "batch_norm" else form.results
    return [write for slot in slots if slot != "XShape" for write in outputs.get(slot.rstrip("*")) or [unwanted()]]
