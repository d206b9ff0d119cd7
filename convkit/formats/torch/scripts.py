"""TorchScript as Python again, so that its branches, loops and numbers are captured like any others."""

from __future__ import annotations

import itertools
import linecache
import math
import operator
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch

from convkit.formats.torch import compat
from convkit.formats.torch.dynamic.builtins import stand_in
from convkit.formats.torch.dynamic.hooks import negated
from convkit.formats.torch.dynamic.series import Unconvertible, as_tensor
from convkit.formats.torch.frames import SCRIPT_LINES, is_users

_DTYPES = """uint8 int8 int16 int32 int64 float16 float32 float64 complex32 complex64 complex128 bool qint8 quint8
    qint32 bfloat16"""
_ENUMS: dict[str, list[Any]] = {
    "ScalarType": [getattr(torch, name) for name in _DTYPES.split()],
    "Layout": [torch.strided],
    "MemoryFormat": [torch.contiguous_format, torch.preserve_format, torch.channels_last, torch.channels_last_3d],
}
_ENDLESS = 2**63 - 1
_FILES = itertools.count(1)
_PLACE = re.compile(r'^ *File "(.+)", line (\d+)|^(.+)\((\d+)\): ', re.MULTILINE)
_STATEMENTS = {
    "prim::ListConstruct": "[{all}]",
    "prim::TupleConstruct": "({all})",
    "prim::DictConstruct": "dict(zip([{all}][::2], [{all}][1::2]))",
    **dict.fromkeys(("prim::ListUnpack", "prim::TupleUnpack", "prim::unchecked_cast", "prim::data"), "{0}"),
    **dict.fromkeys(("prim::TupleIndex", "aten::__getitem__"), "{0}[{1}]"),
    **dict.fromkeys(("prim::Uninitialized", "aten::warn", "prim::Print", "prim::Enter", "prim::Exit"), "None"),
    **dict.fromkeys(("aten::Int", "aten::IntImplicit"), "int(number({0}))"),
    **dict.fromkeys(("aten::Float", "aten::FloatImplicit"), "float(number({0}))"),
    **dict.fromkeys(("prim::is_cuda", "prim::is_nested", "prim::is_sparse", "prim::is_quantized"), "False"),
    **dict.fromkeys(("prim::requires_grad", "aten::is_grad_enabled", "aten::is_autocast_enabled"), "False"),
    **dict.fromkeys(("aten::format", "aten::str"), "str({0})"),
    **{"aten::ScalarImplicit": "number({0})", "aten::Bool": "truth({0})", "aten::len": "len({0})"},
    **{"aten::__is__": "{0} is {1}", "aten::__isnot__": "{0} is not {1}", "aten::__contains__": "{1} in {0}"},
    **{"aten::__not__": "negated({0})", "aten::list": "list({0})", "aten::_set_item": "{0}.__setitem__({1}, {2})"},
    **{"aten::__range_length": "len(range({0}, {1}, {2}))", "aten::__derive_index": "{1} + {0} * {2}"},
    **{"aten::dim": "{0}.ndim", "aten::numel": "{0}.numel()", "prim::shape": "list({0}.shape)"},
    **{"prim::device": "{0}.device", "prim::dtype": "DTYPES.index({0}.dtype)", "prim::tolist": "{0}.tolist()"},
    **{
        "prim::NumToTensor": "boxed({0})",
        "prim::CreateObject": "None",
        "prim::type": "{0}.type",
        "aten::item": "{0}.item()",
    },
}
_METHODS = {"append", "extend", "insert", "pop", "reverse", "copy", "keys", "values", "items", "get", "update"}
_ON_NUMBERS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "floordiv", "pow", "abs")},
    **{name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge", "__and__", "__or__")},
    **{name: getattr(math, name) for name in ("floor", "ceil", "sqrt", "log", "exp", "sin", "cos", "tanh")},
    **{"div": operator.truediv, "remainder": operator.mod, "add_": operator.iadd, "sum": sum, "round": round},
    "slice": lambda items, start=None, end=None, step=1: items[start:end:step],
}
_SPELLED = {"cat", "stack", "unbind", "split", "chunk", "squeeze", "tensor", "as_tensor", "max_pool1d", "linspace"}
_SPELLED |= {"lstm", "gru", "rnn_tanh", "rnn_relu", "_pack_padded_sequence", "_pad_packed_sequence"}
_SPELLED |= {"_native_multi_head_attention", "_transformer_encoder_layer_fwd"}
"""Calls that the capture steers or spells anew, which it knows by their Python functions."""


def as_python(graph: Any) -> Callable[..., Any]:
    """A function that does what the graph of a scripted or traced function does. A method's takes its module first."""
    writer = _Writer(f"<TorchScript {next(_FILES)}>")
    graph = compat.with_functions_inlined(graph)
    writer.line(0, f"def scripted({writer.names(graph.inputs())}):", graph.return_node())
    writer.block(graph, 1)
    writer.line(1, f"return {writer.names(graph.outputs()).rstrip(', ')}", graph.return_node())
    linecache.cache[writer.file] = (0, None, writer.lines, writer.file)
    SCRIPT_LINES[writer.file] = writer.places
    exec(compile("".join(writer.lines), writer.file, "exec"), writer.known)
    return writer.known["scripted"]


class _Writer:
    """No text of the graph's goes into the code. It stands in `known`, under a name of ours."""

    def __init__(self, file: str) -> None:
        self.file = file
        self.lines: list[str] = []
        self.places: list[tuple[str, int]] = []
        self.known: dict[str, Any] = {"number": _number, "boxed": as_tensor, "negated": negated, "truth": _truth}
        self.known["DTYPES"] = _ENUMS["ScalarType"]

    def line(self, depth: int, text: str, node: Any) -> None:
        found = [(a or c, int(b or d)) for a, b, c, d in _PLACE.findall(node.sourceRange())]
        self.lines.append(f"{'    ' * depth}{text}\n")
        self.places.append(next((each for each in found if is_users(each[0]) and "__torch__" not in each[0]), ("", 0)))

    def names(self, values: Any) -> str:
        return "".join(f"v{value.unique()}, " for value in values)

    def constant(self, value: Any) -> str:
        self.known[name := f"c{len(self.known)}"] = value
        return name

    def assign(self, depth: int, targets: Any, values: Any, node: Any) -> None:
        if names := self.names(targets):
            self.line(depth, f"{names}= {self.names(values)}", node)

    def block(self, block: Any, depth: int) -> None:
        self.line(depth, "pass", block.return_node() if depth == 1 else block.returnNode())
        for node in block.nodes():
            if node.kind() == "prim::If":
                for head, side in zip((f"if v{node.input().unique()}:", "else:"), node.blocks(), strict=True):
                    self.line(depth, head, node)
                    self.block(side, depth + 1)
                    self.assign(depth + 1, node.outputs(), side.outputs(), node)
            elif node.kind() == "prim::Loop":
                self.loop(node, depth)
            elif node.kind() == "prim::RaiseException":
                self.line(depth, f"raise RuntimeError(v{node.inputsAt(0).unique()})", node)
            else:
                is_unpacked = node.outputsSize() > 1 or node.kind().endswith("Unpack")
                targets = self.names(node.outputs()) if is_unpacked else self.names(node.outputs()).rstrip(", ")
                self.line(depth, f"{targets or '_'} = {self.expression(node)}", node)

    def loop(self, node: Any, depth: int) -> None:
        (body,), (count, first, *start) = node.blocks(), node.inputs()
        (index, *carried), (going, *following) = body.inputs(), body.outputs()
        test, counter = f"going{index.unique()}", f"v{index.unique()}"
        self.assign(depth, carried, start, node)
        self.line(depth, f"{test} = v{first.unique()}", node)
        if is_while := count.toIValue() == _ENDLESS:
            self.line(depth, f"{counter} = 0", node)
            self.line(depth, f"while {test}:", node)
        else:
            self.line(depth, f"for {counter} in range(v{count.unique()} if {test} else 0):", node)
        self.block(body, depth + 1)
        self.assign(depth + 1, carried, following, node)
        if is_while:
            self.line(depth + 1, f"{test}, {counter} = v{going.unique()}, {counter} + 1", node)
        elif going.toIValue() is not True:
            self.line(depth + 1, f"if not v{going.unique()}: break", node)
        self.assign(depth, node.outputs(), carried, node)

    def expression(self, node: Any) -> str:
        kind, names = node.kind(), [f"v{value.unique()}" for value in node.inputs()]
        name, every = kind.partition("::")[2], self.names(node.inputs())
        if kind == "prim::Constant":
            value = node.output().toIValue()
            return f"{'list' if isinstance(value, list) else ''}({self.constant(value)})"
        if kind in ("prim::GetAttr", compat.SCRIPT_CALL):
            is_call, attribute = kind != "prim::GetAttr", node.s("name")
            owner = (
                names[0] if is_call and attribute == "forward" else f"getattr({names[0]}, {self.constant(attribute)})"
            )
            return f"{owner}({', '.join(names[1:])})" if is_call else owner
        if kind in _STATEMENTS:
            return _STATEMENTS[kind].format(*names, all=every)
        if kind == "aten::size":
            return f"{names[0]}.shape[{names[1]}]" if names[1:] else f"list({names[0]}.shape)"
        if kind == "prim::PythonOp":
            return f"{self.constant(node.pyobj())}({every})"
        schema = node.schema()
        op = compat.dispatched_op(schema)
        if op is None and name in _METHODS:
            return f"{names[0]}.{name}({', '.join(names[1:])})"
        if op is None and name in ("min", "max"):
            return f"{name}({every})"
        if op is None and name in _ON_NUMBERS:
            return f"{self.constant(partial(_on_numbers, _ON_NUMBERS[name]))}({every})"
        return f"{self.constant(partial(_call, kind, schema, op))}({every})"


def _on_numbers(function: Callable[..., Any], *args: Any) -> Any:
    return stand_in(function)(*args)


def _number(value: Any) -> Any:
    return value.item() if isinstance(value, torch.Tensor) else value


def _truth(value: Any) -> Any:
    """It stays open until a branch or a loop asks."""
    return value.bool().item() if isinstance(value, torch.Tensor) else value != 0


def _call(kind: str, schema: str, op: Any, *given: Any) -> Any:
    namespace, _, name = kind.partition("::")
    if namespace != "aten" and op is None:
        what = "assigns an attribute" if kind == "prim::SetAttr" else f"uses {kind}"
        raise Unconvertible(f"the TorchScript code {what}, which cannot be captured")
    pairs = list(_arguments(schema, given))
    args, kwargs = [value for key, value in pairs if not key], {key: value for key, value in pairs if key}
    if name == "_convolution":  # what a trace holds, with the backends' switches at its end
        return torch.convolution(*args[:9])
    function = compat.function(name) if name in _SPELLED else op or getattr(torch.ops.aten, name)
    result = function(*args, **{key: value for key, value in kwargs.items() if value is not None})
    return list(result) if type(result) is tuple and schema.endswith("[]") else result


def _arguments(schema: str, given: tuple[Any, ...]) -> Iterator[tuple[str, Any]]:
    """Each with its keyword, if it needs one. TorchScript holds a dtype or a layout as a number."""
    for argument, value in zip(compat.parsed_schema(schema).arguments, given, strict=True):
        kinds = (values for kind, values in _ENUMS.items() if kind in str(argument.real_type))
        values = next(kinds, None) if isinstance(value, int) else None
        yield argument.name if argument.kwarg_only else "", values[value] if values else value
