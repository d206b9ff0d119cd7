"""Read PIR, the JSON format of Paddle 3."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from convkit.formats.paddle.normal import normalise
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
    text,
)
from convkit.formats.paddle.signatures import signature
from convkit.ir.graph import Value, leaves
from convkit.ir.origin import Origin
from convkit.system.limits import PADDLE_NESTING

_NEWEST = 4  # the format of Paddle 3.3
_DIALECTS = {"", "0", "1", "2", "builtin", "pd_op", "cf"}
DTYPES = {
    **{f"t_i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"t_f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{"t_ui8": "uint8", "t_bool": "bool", "t_bf16": "bfloat16", "t_c64": "complex64", "t_c128": "complex128"},
}
_SPECIAL = {"INF": float("inf"), "-INF": float("-inf"), "NaN": float("nan")}
# An op whose name ends in `_` overwrites its first operand with its first result, except these.
# Those with None update statistics alone, which inference leaves as they are.
_OVERWRITES: dict[str, int | None] = {
    **{"assign_out_": 1, "where_": 1, "array_pop": 0},
    **dict.fromkeys(["batch_norm_", "sync_batch_norm_", "rnn_", "quantize_linear_", "dequantize_linear_"]),
    "fake_quantize_dequantize_moving_average_abs_max_": None,
}
_SAME_AS = {
    "sync_batch_norm": "batch_norm",
    "legacy_bilinear_interp": "bilinear_interp_v1",
    "legacy_nearest_interp": "nearest_interp_v1",
}


def read(data: bytes) -> Program:
    """The program in a `.json` file."""
    reader = _Reader()
    main = reader.block(_main_block(_parse(data)), 0)
    main.arguments = reader.inputs
    outputs = sorted(reader.outputs, key=lambda output: output[0])
    main.yields = [key for _, _, key in outputs]
    return Program(main, [name for _, name, _ in outputs], reader.stored, reader.types)


def with_probes(data: bytes, probes: Sequence[tuple[int, Any]], counts: bool) -> bytes:
    """The program, made to give values or their element `counts`. A probe is an op's position and a result's handle."""
    document = _parse(data)
    block = _main_block(document)
    after = defaultdict(list)
    identities = iter(range(1 << 30, 1 << 31))

    def op(name: str, source: int, kind: Any, *attributes: tuple[str, str, Any]) -> dict[str, Any]:
        listed = [{"N": key, "AT": {"#": tag, "D": value}} for key, tag, value in attributes]
        return {"#": name, "A": listed, "I": [{"%": source}], "O": [{"%": next(identities), "TT": kind}], "OA": []}

    for column, (position, (identity, index, kind)) in enumerate(probes):
        if index is not None:
            after[position].append(op("0.slice", identity, kind, ("index", "0.a_i32", index)))
            identity = after[position][-1]["O"][0]["%"]
        kind = {"#": "0.t_dtensor", "D": [{"#": "0.t_i64"}, [], "NCHW", [], 0]} if counts else kind
        copy = op("1.numel" if counts else "1.assign", identity, kind)  # a later op may change the value in place
        named = ("name", "0.a_str", f"convkit_probe_{column}"), ("col", "0.a_i32", column)
        after[position].append(copy)
        after[-1].append(op("1.fetch", copy["O"][0]["%"], kind, *named))
    ops = (each for position, own in enumerate(block["ops"]) for each in (own, *after[position]))
    block["ops"] = [each for each in ops if not each["#"].endswith(".fetch")] + after[-1]
    return json.dumps(document).encode()


def with_inputs(data: bytes, fed: dict[str, tuple[int, Any]]) -> bytes:
    """The program, with the ops at these probes replaced by inputs of these names."""
    document = _parse(data)
    for name, (position, (identity, _, kind)) in fed.items():
        _main_block(document)["ops"][position] = input_op(identity, name, kind)
    return json.dumps(document).encode()


def input_op(identity: int, name: str, kind: Any) -> dict[str, Any]:
    """The op that declares an input."""
    element, dims = kind["D"][:2]
    settings = {"name": ("0.a_str", name), "shape": ("1.a_intarray", dims), "place": ("1.a_place", [0, 0, ""])}
    settings["dtype"] = ("1.a_dtype", DTYPES[element["#"].rpartition(".")[2]])
    listed = [{"N": key, "AT": {"#": tag, "D": value}} for key, (tag, value) in settings.items()]
    return {"#": "1.data", "A": listed, "I": [], "O": [{"%": identity, "TT": kind}], "OA": []}


def with_idle_parameter(data: bytes) -> bytes:
    """The program with a parameter of one float32 that nothing reads."""
    document = _parse(data)
    kind = {"#": "0.t_dtensor", "D": [{"#": "0.t_f32"}, [1], "NCHW", [], 0]}
    parameter = {"#": "p", "A": [0, 1, 1, "convkit_idle"], "O": {"%": (1 << 31) - 1, "TT": kind}, "OA": [1, 1, 0]}
    _main_block(document)["ops"].insert(0, parameter | {"DA": [], "QA": []})
    return json.dumps(document).encode()


def _parse(data: bytes) -> Any:
    try:
        document = json.loads(data)
    except RecursionError:
        raise Damaged("its JSON is nested too deeply") from None
    except ValueError as error:
        raise Damaged(f"it is not complete JSON ({error})") from None
    if not isinstance(document, dict) or "program" not in document:
        raise Damaged("it is JSON, but holds no Paddle program")
    if (version := document["base_code"]["version"]) not in range(_NEWEST + 1):
        raise Damaged(f"its format version is {version!r:.20}, and convkit knows those up to {_NEWEST}")
    return document


def _main_block(document: Any) -> Any:
    return document["program"]["regions"][0]["blocks"][0]


def _attribute(item: Any, depth: int = 0) -> Any:
    kind, data = item["#"].rpartition(".")[2], item.get("D")
    if "VD" in item:
        return _SPECIAL[item["VD"]]
    if kind == "a_array" and depth < 2:
        return [_attribute(each, depth + 1) for each in data]
    if kind == "a_f32":
        return shortest(data)
    if kind == "a_dtype":
        return None if data.startswith("Undefined") else text(data)
    data = data[-1] if kind == "a_scalar" else data
    plain = (bool, int, float, str, type(None))
    return data if all(isinstance(each, plain) for each in (data if isinstance(data, list) else [data])) else kind


def _attributes(listed: Any) -> dict[str, Any]:
    return {text(item["N"]): _attribute(item["AT"]) for item in listed}


def _type(name: str, described: Any) -> Value:
    kind = described["#"].rpartition(".")[2] if described else ""
    if kind not in ("t_dtensor", "t_dense_tensor_array"):
        return Value(name, np.dtype(np.float32))
    element, dims = described["D"][:2]
    code = element["#"].rpartition(".")[2]
    if code not in DTYPES and code not in ("NULL", "t_undefined"):
        raise Damaged(f"{code} is no dtype that convkit knows")
    dtype = dtype_named(DTYPES.get(code, "float32"))
    return declared(name, dtype, dims) if kind == "t_dtensor" else Value(name, dtype, kind="sequence")


class _Reader:
    def __init__(self) -> None:
        self.values: dict[int, Any] = {}
        """A `Ref` or a list of them, by id. The result of an in-place op shares its operand's."""
        self.types: dict[str, Value] = {}
        self.inputs: list[Write] = []
        self.stored: list[Write] = []
        self.outputs: list[tuple[int, str, str]] = []

    def operand(self, identity: int, op: str) -> Any:
        if identity != 0 and identity not in self.values:
            raise Damaged(f"{op} reads value {identity}, which no earlier op makes; the graph is cyclic or cut")
        return self.values.get(identity)

    def define(self, block: Block, identity: int, described: Any, name: str = "") -> list[Write]:
        if identity in self.values or type(identity) is not int:
            raise Damaged(f"value {identity!r} is made twice, or is no number")
        many = bool(described) and described["#"].endswith("t_vec")
        parts = list(enumerate(described["D"])) if many else [(None, described)]
        writes = [Write(f"{identity}.{index}", _type(name, kind), (identity, index, kind)) for index, kind in parts]
        if identity != 0:
            self.values[identity] = [Ref(write.key) for write in writes] if many else Ref(writes[0].key)
        self.types.update((write.key, write.type) for write in writes)
        block.owned.update(write.key for write in writes)
        return writes

    def block(self, described: Any, depth: int) -> Block:
        PADDLE_NESTING.check(depth, "it")
        block = Block()
        for argument in described.get("args", ()):
            block.arguments += self.define(block, argument["#"], argument["TT"], "carried")
        for position, op in enumerate(described["ops"]):
            dialect, _, name = text(op["#"]).rpartition(".")
            name = name if dialect in _DIALECTS else op["#"]
            if name == "p":
                parameter = self.define(block, op["O"]["%"], op["O"]["TT"], text(op["A"][3]))
                if op["OA"][0] if op.get("OA") else "dropout_state" not in op["A"][3]:
                    self.stored += parameter
                continue
            operands = [self.operand(each["%"], name) for each in op["I"]]
            attributes = _attributes(op["A"])
            if not self.structure(block, name, op, operands, attributes):
                inner = [self.block(region["blocks"][0], depth + 1) for region in op.get("regions", ()) if _has(region)]
                instruction = self.instruction(block, name, op, operands, attributes)
                block.instructions.append(replace(instruction, blocks=inner, position=position))
        return block

    def structure(self, block: Block, name: str, op: Any, operands: list[Any], attributes: dict[str, Any]) -> bool:
        """Take in an op that computes nothing, and say whether it is one."""
        results = op["O"]
        if name in ("data", "feed"):
            made = self.define(block, results[0]["%"], results[0]["TT"], text(attributes["name"]))
            persistable = _attributes(op.get("OA", ())).get("persistable") == [True]
            (self.stored if persistable else self.inputs).extend(made)
        elif name == "fetch":
            self.outputs.append((int(attributes["col"]), text(attributes["name"]), operands[0].key))
        elif name == "yield":
            block.yields = [ref.key for ref in operands]
        elif name == "combine":
            self.values[results[0]["%"]] = [Ref(ref.key) for ref in operands]
        elif name == "split" and isinstance(operands[0], list):
            self.values.update((result["%"], ref) for result, ref in zip(results, operands[0], strict=True))
        elif name == "slice" and isinstance(operands[0], list):
            self.values[results[0]["%"]] = operands[0][attributes["index"]]
        else:
            return False
        return True

    def instruction(
        self, block: Block, name: str, op: Any, operands: list[Any], attributes: dict[str, Any]
    ) -> Instruction:
        plain = name.removesuffix("_")
        known = signature(_SAME_AS.get(plain, plain))
        results = [write for result in op["O"] for write in self.define(block, result["%"], result.get("TT"))]
        overwritten = _OVERWRITES.get(name, 0 if plain != name and operands else None)
        changed = None if overwritten is None else operands[overwritten]
        if isinstance(changed, Ref):
            results[0] = replace(results[0], key=changed.key)
            self.values[op["O"][0]["%"]] = changed
        origin = Origin(module=".".join(filter(None, text(attributes.pop("struct_name", "")).split("/"))))
        if known is None:
            return Instruction(plain, operands, attributes, results, origin=origin, spelling=name)
        if changed is not None and not known.operands:  # `full_` and `assign_value_` only overwrite theirs
            operands = operands[1:]
        if plain == "select_input":
            operands = [operands[0], list(leaves(operands[1:]))]
        count = len(known.operands)
        # An attribute that became an operand in some release is still an attribute in older files.
        movable = [each for each in known.attributes if each.operand and each.name not in attributes]
        if len(operands) > count + len(movable):
            raise Damaged(f"{name} has {len(operands)} operands, and takes at most {count + len(movable)}")
        attributes |= {each.name: ref for each, ref in zip(movable, operands[count:], strict=False) if ref}
        tensors = (operands + [None] * count)[:count]
        return replace(normalise(known, tensors, attributes), results=results, origin=origin, spelling=name)


def _has(region: Any) -> bool:
    return bool(region["blocks"])
