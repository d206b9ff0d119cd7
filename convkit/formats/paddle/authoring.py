"""The child's side of `single`: have Paddle write the program for one op."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import paddle
from paddle.base import core
from paddle.base.proto import framework_pb2

from convkit.formats.paddle import lod, wire
from convkit.formats.paddle.predictor import paddles_complaint
from convkit.formats.paddle.signatures import Signature
from convkit.ir.graph import Value, leaves, map_leaves

# How many results an op has for inference, where the others serve training alone.
_RESULTS = dict.fromkeys(
    [
        "batch_norm",
        "layer_norm",
        "group_norm",
        "instance_norm",
        "dropout",
        "einsum",
        "rrelu",
        "norm",
        "lstm",
        "quantize_linear",
        "dequantize_linear",
        "fake_quantize_dequantize_abs_max",
        "fake_channel_wise_quantize_dequantize_abs_max",
        "fake_quantize_dequantize_moving_average_abs_max",
    ],
    1,
)
_TRANSLATED = ("partial_concat", "partial_sum", "tril_triu", "select_input")  # Python cannot add these to PIR


def build(
    dialect: str, op: str, form: Signature | None, inputs: list[Value], args: list[Any], kwargs: dict[str, Any]
) -> bytes:
    """The serialised program. Each `Value` among the arguments is one of its `inputs`."""
    paddle.enable_static()
    if dialect == "pir" and op in _TRANSLATED:
        return _translated(build("legacy", op, form, inputs, args, kwargs))
    guard = paddle.pir_utils.OldIrGuard() if dialect == "legacy" else nullcontext()
    with paddles_complaint(), guard:
        program = paddle.static.Program()
        with paddle.static.program_guard(program, paddle.static.Program()):
            fed = {
                v: paddle.static.data(v.name, [-1 if d is None else d for d in v.shape], v.dtype.name) for v in inputs
            }
            args = map_leaves(args, fed.get)
            if op in lod.READS:
                args[lod.READS[op]].desc.set_lod_level(1)
            kwargs = {name: map_leaves(given, fed.get) for name, given in kwargs.items()}
            if form is None:
                results = _SCRIPTS[op](*args, **kwargs)
            else:
                listed = zip(form.operands, args + [None] * len(form.operands), strict=False)
                tensors = [_tensor(given, operand.many) for operand, given in listed]
                name = op if dialect == "pir" or (op != form.op and op in form.legacy_ops) else form.legacy_ops[0]
                results = (_append_legacy if dialect == "legacy" else _append_pir)(name, form, tensors, kwargs)
            outputs = [paddle.assign(result) for result in leaves(results)]
            for output in outputs if op in lod.READS and op != "sequence_pool" else ():
                output.desc.set_lod_level(1)
            save = _save_legacy if dialect == "legacy" else _save_pir
            return save(program, list(fed.values()), outputs)


def _translated(legacy: bytes) -> bytes:
    with paddles_complaint():
        return _save_pir(paddle.pir.translate_to_pir(core.ProgramDesc(legacy)), [], [])


def _tensor(given: Any, many: bool) -> Any:
    if many and given is not None:
        return [_tensor(each, False) for each in given]
    if isinstance(given, (list, int, float)):
        data = np.array(given)
        return paddle.assign(data.astype(np.float32) if data.dtype.kind == "f" else data)
    return given


def _append_pir(name: str, form: Signature, tensors: list[Any], kwargs: dict[str, Any]) -> Any:
    settings = []
    for attribute in form.attributes:
        given = kwargs.get(attribute.name, attribute.default)
        if attribute.name.endswith("dtype"):
            given = paddle.pir.core.convert_np_dtype_to_dtype_(given) if given else core.DataType.UNDEFINED
        if attribute.name == "place":
            given = paddle.CPUPlace()
        if isinstance(given, list) and any(isinstance(each, paddle.pir.Value) for each in given):
            given = [paddle.full([1], each, "int64") if isinstance(each, int) else each for each in given]
        if not attribute.legacy_only:
            settings.append(given)
    if name == "rnn":
        tensors[-1] = paddle.full([], 0, "uint8")
    if name.endswith("quantize_linear"):
        tensors[3:] = [paddle.zeros([1]), paddle.zeros([1])]
    if name.endswith("moving_average_abs_max"):
        tensors[2:] = [paddle.zeros([1]), paddle.zeros([1])]
    if name in ("argmax", "argmin"):  # these two take the arguments of the public function
        axis, keepdims, flatten, dtype = settings
        return getattr(paddle, name)(tensors[0], axis=None if flatten else axis, keepdim=keepdims, dtype=dtype)
    ops = core.pir.ops
    if name in ("assign_out", "share_data"):
        name += "_"
    results = getattr(ops, name)(*tensors, *settings)
    if name == "rnn":
        return [results[0], results[2]]
    return results[: _RESULTS.get(name)] if isinstance(results, (tuple, list)) else results


def _append_legacy(name: str, form: Signature, tensors: list[Any], kwargs: dict[str, Any]) -> Any:
    block = paddle.static.default_main_program().current_block()
    inputs = {operand.slot: given for operand, given in zip(form.operands, tensors, strict=True) if given is not None}
    described = paddle.base.framework.OpProtoHolder.instance().get_op_proto(name)
    kinds = {attribute.name: attribute.type for attribute in described.attrs}
    attributes = {}
    for attribute in form.attributes:
        given = kwargs.get(attribute.name, attribute.default)
        if any(isinstance(each, paddle.static.Variable) for each in leaves(given)):
            many = isinstance(given, list)
            slot = next(slot for slot in attribute.slots if slot.endswith("*") == many).rstrip("*")
            inputs[slot] = [paddle.full([1], e, "int64") if isinstance(e, int) else e for e in leaves(given)]
            count = len(given) if many else given.shape[0] if given.shape else 1
            given = (
                [-1] * count * (name != "reshape2" or many)
                if isinstance(attribute.default, list)
                else attribute.default
            )
        if attribute.name.endswith("dtype") and given:
            given = wire.code_of(given)
        if given is not None and attribute.legacy_name in kinds:
            is_float = kinds[attribute.legacy_name] in (framework_pb2.FLOAT, framework_pb2.FLOAT64)
            attributes[attribute.legacy_name] = float(given) if is_float else given
    if name == "cast":
        attributes["in_dtype"] = tensors[0].dtype
    if "reduce_all" in kinds:
        attributes["reduce_all"] = not kwargs.get("axis")
    if "infer_flags" in kinds:
        attributes["infer_flags"] = [-1 if len(inputs) > 1 else 1] * len(kwargs["axes"])
    first = inputs.get("W", next(leaves([each for each in tensors if each is not None]), None))
    dtype = kwargs.get("dtype") or (first.dtype if first is not None else "float32")
    outputs = {
        slot.name: [block.create_var(dtype=dtype) for _ in range(_count(form.op, tensors, kwargs, slot.duplicable))]
        for slot in described.outputs
    }
    if name == "batch_norm":
        outputs |= {"MeanOut": [inputs["Mean"]], "VarianceOut": [inputs["Variance"]]}
    block.append_op(type=name, inputs=inputs, outputs=outputs, attrs=attributes)
    slots = [slot.rstrip("*") for slot in form.results[: _RESULTS.get(form.op)]]
    return [outputs[slot] for slot in slots if slot not in ("XShape", "DropoutState", "Reserve")]


def _count(op: str, tensors: list[Any], kwargs: dict[str, Any], many: bool) -> int:
    if not many:
        return 1
    if op == "distribute_fpn_proposals":
        return int(kwargs.get("max_level", 5) - kwargs.get("min_level", 2) + 1)
    if op == "split":
        return int(kwargs.get("num") or len(kwargs["sections"]))
    if op in ("unbind", "unstack"):
        return int(tensors[0].shape[kwargs.get("axis", 0)])
    return len(tensors[op == "rnn"])


def _save_pir(program: Any, inputs: list[Any], outputs: list[Any]) -> bytes:
    for column, output in enumerate(outputs):
        core.pir.ops.fetch(output, f"out{column}", column)
    with tempfile.TemporaryDirectory(prefix="convkit-") as folder:
        core.serialize_pir_program(program, f"{folder}/model.json")
        return Path(folder, "model.json").read_bytes()


def _save_legacy(program: Any, inputs: list[Any], outputs: list[Any]) -> bytes:
    paddle.static.io.prepend_feed_ops(program, [variable.name for variable in inputs])
    paddle.static.io.append_fetch_ops(program, [variable.name for variable in outputs])
    program.desc.flush()
    return bytes(program.desc.serialize_to_string())


def _branch(flag: Any, x: Any) -> Any:
    return paddle.static.nn.cond(flag, lambda: x + 1, lambda: x * 2)


def _select(mask: Any, first: Any, second: Any) -> Any:
    return paddle.static.nn.control_flow.select_input([first, second], mask)


def _double(x: Any, limit: Any) -> Any:
    return paddle.static.nn.while_loop(lambda x: paddle.mean(x) < limit, lambda x: [x * 2], [x])


def _powers(x: Any, count: Any) -> Any:
    """The array x, x², x³, … of `count` entries, written in a loop."""
    array = paddle.tensor.array_write(x, paddle.zeros([1], "int64"), paddle.tensor.create_array(x.dtype))

    def step(index: Any, array: Any) -> list[Any]:
        return [index + 1, paddle.tensor.array_write(paddle.tensor.array_read(array, index - 1) * x, index, array)]

    return paddle.static.nn.while_loop(lambda index, _: index < count, step, [paddle.ones([1], "int64"), array])[1]


def _stacked(x: Any, count: Any, axis: int = 0, use_stack: bool = True) -> Any:
    return paddle.tensor.manipulation.tensor_array_to_tensor(_powers(x, count), axis, use_stack)[0]


def _overwritten(x: Any, count: Any, index: Any) -> Any:
    array = paddle.tensor.array_write(-x, index, _powers(x, count))
    return paddle.tensor.manipulation.tensor_array_to_tensor(array, 0, True)[0]


def _popped(x: Any, count: Any, index: int = -1) -> Any:
    array = _powers(x, count)
    return core.pir.ops.array_pop(array, index), paddle.tensor.array_length(array)


_SCRIPTS: dict[str, Callable[..., Any]] = {
    "if": _branch,
    "select_input": _select,
    "while": _double,
    "create_array": _stacked,
    "array_to_tensor": _stacked,
    "array_write": _overwritten,
    "array_read": lambda x, count, index: paddle.tensor.array_read(_powers(x, count), index),
    "array_length": lambda x, count: paddle.tensor.array_length(_powers(x, count)),
    "array_pop": _popped,
    "slice_array_dense": lambda x, count, index: core.pir.ops.slice_array_dense(_powers(x, count), index),
}
