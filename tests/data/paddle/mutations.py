"""Seeded damage to Paddle models, for the tests and for `benchmarks/paddle_fuzz.py`."""

import json
import random
from pathlib import Path

import convkit as ck
from convkit.formats.paddle import wire

HERE = Path(__file__).parent
KINDS = {"pir": "model.json", "legacy": "model.pdmodel", "parameters": "model.pdiparams"}
_NUMBERS = [0, 1, -1, 2, 7, 13, -7, 2**31 - 1, -(2**31)]
_ODD = [*_NUMBERS, 2**40, 2**70, 1e300, None, True, "", "x", "\ud800", [], {}, [[]], [-1], [2**33, 2**33], {"#": "p"}]


def seeds(kind):
    return sorted(file for file in HERE.glob(f"*/*/{KINDS[kind]}") if file.stat().st_size < 40_000)


def _bytes(data, draw):
    data = bytearray(data)
    for _ in range(draw.choice([1, 1, 2, 8])):
        at = draw.randrange(min(len(data), draw.choice([40, len(data)])) or 1)
        way = draw.randrange(5)
        if way == 0:
            del data[at:]
        elif way == 1:
            del data[at : at + draw.randrange(1, 9)]
        elif way == 2:
            data[at:at] = draw.randbytes(draw.randrange(1, 9))
        else:
            data[at : at + 1] = draw.choice([b"\xff", b"\x00", b"\x7f", b"9", draw.randbytes(1)])
    return bytes(data)


def _json(data, draw):
    document, places = json.loads(data), []
    pending = [document]
    while pending:
        node = pending.pop()
        for key in list(node) if isinstance(node, dict) else range(len(node)):
            places.append((node, key))
            if isinstance(node[key], (dict, list)):
                pending.append(node[key])
    node, key = draw.choice(places)
    other, its = draw.choice(places)
    way = draw.randrange(5)
    if way == 0:
        del node[key]
    elif way == 1:
        twins = [each[name] for each, name in places if name == key]
        node[key] = json.loads(json.dumps(draw.choice(twins) if twins else other[its]))
    else:
        node[key] = draw.choice(_ODD)
    return json.dumps(document).encode()


def _protobuf(data, draw):
    program = wire.message("Program").FromString(data)
    block = draw.choice([each for each in program.blocks if each.ops and each.variables])
    op, variable, way = draw.choice(block.ops), draw.choice(block.variables), draw.randrange(7)
    slots = [slot for slot in (*op.inputs, *op.outputs) if slot.variables]
    if way == 0:
        block.ops.remove(op)
    elif way == 1:
        op.type = draw.choice([*(each.type for each in block.ops), "while", "if", "select_input", "write_to_array"])
    elif way == 2 and slots:
        draw.choice(slots).variables[0] = variable.name
    elif way == 3 and op.attributes:
        attribute = draw.choice(op.attributes)
        attribute.i = attribute.block = draw.choice(_NUMBERS)
        attribute.ints[:] = draw.choices(_NUMBERS, k=draw.randrange(5))
        attribute.type = draw.choice([attribute.type, attribute.type, draw.randrange(19)])
    elif way == 4:
        variable.type.dense.tensor.dims[:] = draw.choices([*_NUMBERS, 2**62], k=draw.randrange(5))
    elif way == 5:
        variable.type.type, variable.persistable = draw.choice([7, 13, 11]), draw.random() < 0.3
    elif slots:
        del draw.choice(slots).variables[:]
    return program.SerializeToString()


def trial(kind, seed, files, folder):
    """Damage one of `files`, then load and map it. Anything but a `ConvkitError` that names the file propagates."""
    draw = random.Random(f"{kind} {seed}")
    file = draw.choice(files)
    for old in folder.iterdir():
        old.unlink()
    for each in file.parent.glob("model.*"):
        (folder / each.name).write_bytes(each.read_bytes())
    structured = {"pir": _json, "legacy": _protobuf}.get(kind) if draw.random() < 0.7 else None
    (folder / file.name).write_bytes((structured or _bytes)(file.read_bytes(), draw))
    try:
        source = ck.load(folder / file.name)
    except ck.ConvkitError as error:
        assert str(folder / "model.") in str(error), error
        return "refused"
    return "gaps" if ck.map(source).gaps else "mapped"
