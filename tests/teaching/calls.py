"""Whether a model holds the op that it was built for."""

RECORDED_AS = {
    "aten.lift_fresh.default": "aten.lift_fresh_copy.default",
    "paddle.tril_triu": "paddle.tril",
    "paddle.lod_array_length": "paddle.array_length",
    "paddle.read_from_array": "paddle.array_read",
    "paddle.tensor_array_to_tensor": "paddle.array_to_tensor",
    "paddle.write_to_array": "paddle.array_write",
}
"""True aliases: the framework writes the one down as the other."""
FOLDED = {"aten.sym_numel.default", "aten.sym_size.int", "torch.sym_int", "operator.pos", "onnx.Constant"}
"""These run, and leave no node: they give a constant, or their argument."""


def assert_calls(source, op):
    found = {name for node in source.graph.walk() for name in (node.op, *node.aliases)}
    aliases = {op, RECORDED_AS.get(op), "paddle.triu" if op == "paddle.tril_triu" else None}
    assert found & aliases or (op in FOLDED and found <= {"aten.item.default"}), (op, found)
