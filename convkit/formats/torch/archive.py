"""Open a `.pt2` file without letting it run code.

`torch.export.load` unpickles parts of the archive, evaluates its size expressions, looks its
operators up as attributes of `torch`, and loads compiled libraries. Without `trust`, a file may
hold none of that.
"""

from __future__ import annotations

import ast
import io
import json
import math
import re
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram

from convkit.formats.torch.compat import SERIALIZED_DTYPES, drop_guard_code, pytree
from convkit.formats.torch.turns import quiet_turn
from convkit.system import limits
from convkit.system.errors import ConvkitError, first_line
from convkit.system.files import check_model_file

_MEMBERS = re.compile(
    r"archive_format|archive_version|byteorder|\.data/\w+|extra/.*|models/\w+\.json|data/sample_inputs/\w+\.pt"
    r"|data/(weights|constants)/(\w+_config\.json|weight_\d+|tensor_\d+)"
)
_TARGETS = re.compile(
    r"torch\.ops\.(?!aten\.(from_file|save)\b)(?!load_library|import_module)[a-zA-Z]\w*\.\w+(\.(?!__)\w+)?"
    r"|_operator\.(add|sub|mul|neg|pos|truediv|floordiv|mod|pow|eq|ne|lt|le|gt|ge|and_|or_|lshift|rshift|getitem)"
    r"|torch\.(sym_\w+|_sym_\w+)|math\.(ceil|floor|trunc)"
)
_CONTAINERS = re.compile(r"builtins\.(tuple|list|dict)|collections\.(OrderedDict|namedtuple)|transformers\.[\w.]+")


class _Unsafe(Exception):
    pass


def load_program(path: Path, *, trust: bool) -> ExportedProgram:
    """The program in a `.pt2` file."""
    check_model_file(path)
    try:
        with zipfile.ZipFile(path) as archive:
            members = {name.partition("/")[2]: name for name in archive.namelist() if not name.endswith("/")}
            if "data.pkl" in members:
                raise checkpoint_error(path)
            if "archive_format" not in members and not trust:
                raise ValueError("it has no archive_format entry")
            limits.check_packing(path, path.stat().st_size, "it")  # torch stores its members uncompressed
            if not trust:
                _vet(archive, members)
        with path.open("rb") as file, quiet_turn():
            program = torch.export.load(file)
    except limits.LimitError as error:
        raise limits.LimitError(f"Cannot load {path}: {error}") from None
    except _Unsafe as error:
        advice = "Pass trust=True (--trust) if you trust where it came from."
        raise ConvkitError(f"{path} holds {error}, and loading that could run code. {advice}") from None
    except ConvkitError:
        raise
    except Exception as error:
        cause = first_line(error.__cause__ or error)
        raise ConvkitError(f"{path} is not a readable torch.export program: {cause}") from error
    drop_guard_code(program)
    return program


def checkpoint_error(path: Path | str) -> ConvkitError:
    """The error for weights that come without their model."""
    return ConvkitError(
        f"{path} is a checkpoint, such as a state_dict: it holds weights, not the model's code. Load it into your "
        "nn.Module and pass that with example inputs, or save the model with torch.export.save as a .pt2 file."
    )


def _vet(archive: zipfile.ZipFile, members: dict[str, str]) -> None:
    if len(members) != sum(not name.endswith("/") for name in archive.namelist()):
        raise _Unsafe("two entries of one name")
    claimed = 0  # with strides of 0, a tensor of any size takes no room
    for short, name in members.items():
        if not _MEMBERS.fullmatch(short):
            raise _Unsafe(f"an entry {short!r} that is no graph or plain tensor")
        if short.startswith("data/sample_inputs/") and (data := archive.read(name)):
            limits.check_packing(io.BytesIO(data), len(data), "it")
            try:
                examples = torch.load(io.BytesIO(data), weights_only=True)
            except Exception as error:
                raise _Unsafe("pickled example inputs") from error
            tensors = (leaf for leaf in pytree.tree_leaves(examples) if isinstance(leaf, torch.Tensor))
            claimed += max(0, sum(tensor.numel() * tensor.element_size() for tensor in tensors) - len(data))
        elif short.endswith(".json") and not short.startswith("extra/"):
            limits.PARSED_BYTES.check(archive.getinfo(name).file_size, f"its {short}")
            tree = json.loads(archive.read(name))
            _vet_json(tree)
            for weight, entry in tree["config"].items() if short.startswith("data/") else ():
                stored = archive.getinfo(members[f"{short.rpartition('/')[0]}/{entry['path_name']}"])
                claimed += max(0, _checked_size(weight, entry, stored) - stored.file_size)
    limits.UNBACKED_BYTES.check(claimed, "it")


def _checked_size(name: str, entry: dict[str, Any], stored: zipfile.ZipInfo) -> int:
    """The bytes of a weight as it would be written."""
    meta = entry["tensor_meta"]
    sizes, strides = ([item["as_int"] for item in meta[key]] for key in ("sizes", "strides"))
    span = 1 + sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))
    width = SERIALIZED_DTYPES[meta["dtype"]].itemsize
    if math.prod(sizes) and span * width > stored.file_size:
        raise ValueError(f"tensor {name} claims the shape {sizes}, but has only {stored.file_size} bytes")
    return int(math.prod(sizes) * width)


def _vet_json(tree: Any) -> None:
    for key, item in tree.items() if isinstance(tree, dict) else enumerate(tree) if isinstance(tree, list) else ():
        if key == "use_pickle" and item:
            raise _Unsafe("a pickled object")
        if key == "as_operator" or (key == "target" and "inputs" in tree):
            if not _TARGETS.fullmatch(item):
                raise _Unsafe(f"a call of {item!r}")
        elif key == "expr_str":
            _vet_expression(item)
        elif key in ("in_spec", "out_spec"):
            _vet_json(json.loads(item))
        elif key == "type" and item is not None and "children_spec" in tree and not _CONTAINERS.fullmatch(item):
            raise _Unsafe(f"a container of type {item!r}")
        elif key == "forward_arg_names" or key in ("name", "as_name") or str(key).endswith("_name"):
            names = item if isinstance(item, list) else [item]
            if any(isinstance(name, str) and not re.fullmatch(r"[\w.\-/ ]*", name) for name in names):
                raise _Unsafe(f"the name {item!r}")
        _vet_json(item)


def _vet_expression(text: str) -> None:
    """Allow sympy's constructors, such as `Mul(Integer(2), Symbol('s0'))`, and nothing else."""
    plain = (ast.Expression, ast.Call, ast.keyword, ast.BinOp, ast.UnaryOp, ast.Compare, ast.Load)
    tree = ast.parse(text, mode="eval")
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            safe = re.fullmatch(r"[A-Z]\w*|[a-z]{1,3}\d+|true|false|oo|int_oo|floor|ceiling", node.id)
        elif isinstance(node, ast.Constant):
            safe = re.fullmatch(r"[a-z]{1,3}\d+|[-+.\de]+|True|False", str(node.value))
        else:
            safe = isinstance(node, (*plain, ast.operator, ast.unaryop, ast.cmpop))  # type: ignore[assignment]
        if not safe:
            raise _Unsafe(f"the expression {text[:60]!r}")
    limits.PT2_POWER.check(_power(tree), "it")


def _power(node: ast.AST) -> int:
    """The highest power to which an expression raises anything, since sympy works `9**9**9` out."""
    operands = node.args if isinstance(node, ast.Call) else [getattr(node, side, None) for side in ("left", "right")]
    name = ast.unparse(node.func) if isinstance(node, ast.Call) else type(getattr(node, "op", None)).__name__
    if not re.search("Pow|LShift", name) or len(operands) != 2 or None in operands:
        return max(map(_power, ast.iter_child_nodes(node)), default=1)
    base, exponent = operands
    assert base and exponent
    literals = (str(part.value) for part in ast.walk(exponent) if isinstance(part, ast.Constant))
    factor = math.prod(max(1, math.ceil(abs(float(text)))) for text in literals if re.match(r"[-+.\d]", text))
    return _power(base) * int(factor ** min(_power(exponent), 64))
