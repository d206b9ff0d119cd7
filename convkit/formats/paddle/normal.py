"""Bring an op's arguments into the one form that rules see, whichever format they came from."""

from __future__ import annotations

from typing import Any

from convkit.formats.paddle.program import Damaged, Instruction, Ref
from convkit.formats.paddle.signatures import Signature, signature

# These choose a kernel, or concern training or the books. Any other attribute that the signature
# lacks reaches the rule, which refuses it, unless it is switched off.
_HARMLESS = (
    *("op_", "use_", "Scale_", "mkldnn_", "onednn_", "is_", "print_", "with_quant", "workspace_size", "place"),
    *("exhaustive_search", "force_cpu", "fuse_brelu_threshold", "in_dtype", "out_dtype", "dtype", "data_format"),
    *("x_data_format", "y_data_format", "infer_flags", "entry", "table_", "head_number", "diag_val", "scale_"),
    *("stop_gradient", "persistable", "origin_id", "callstack", "out_threshold", "skip_quant", "remote_prefetch"),
    *("MomentumTensor", "allow_out_of_range", "moving_rate", "name", "force_backend", "chunk_id", "fwd_", "Out"),
)


def normalise(form: Signature, tensors: list[Any], attributes: dict[str, Any]) -> Instruction:
    """An instruction from the op's tensors, in order, and its attributes by their PIR names."""
    main = signature(form.op) or form
    args = []
    for operand, given in zip(form.operands, tensors, strict=True):
        if operand.idle:
            continue
        if given is None and not operand.optional:
            raise Damaged(f"{form.op} lacks its operand {operand.name}")
        if given is not None and isinstance(given, list) != operand.many:
            raise Damaged(f"the operand {operand.name} of {form.op} must be {'a list' if operand.many else 'a tensor'}")
        args.append(given)
    left = dict(attributes)
    everything = left.pop("reduce_all", False)
    kwargs = {}
    for attribute in main.attributes:
        given = left.pop(attribute.name, attribute.default)
        if isinstance(attribute.default, list) and not isinstance(given, (list, Ref)):
            given = [given]
        if not attribute.idle:
            kwargs[attribute.name] = given
    if everything:
        kwargs["axis"] = []
    kwargs |= {name: given for name, given in left.items() if given and not name.startswith(_HARMLESS)}
    return Instruction(form.op, args, kwargs, parameters=main.parameters)
