"""Wrong variants of a rule, made by changing one place in its code."""

import ast
import copy
import math

import convkit as ck

SIBLINGS = {
    "Add": "Sub Mul",
    "Sub": "Add",
    "Mul": "Add Div",
    "Div": "Mul",
    "Sigmoid": "Tanh HardSigmoid",
    "Tanh": "Erf",
    "Erf": "Tanh",
    "Greater": "Less",
    "HardSwish": "Relu",
    "Softmax": "LogSoftmax Hardmax",
    "Gather": "GatherElements",
    "GatherElements": "Gather",
    "Conv": "ConvTranspose",
    "ReduceMax": "ReduceMin ReduceMean",
    "ReduceSum": "ReduceMean ReduceMax",
    "Round": "Floor Ceil",
    "Log": "Sqrt",
}
OPERATORS = {ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mod: ast.Add, ast.FloorDiv: ast.Mult, ast.Div: ast.Mult}
COMPARISONS = {ast.GtE: ast.Lt, ast.Eq: ast.NotEq}


def changed(node, **fields):
    twin = copy.copy(node)
    vars(twin).update(fields)
    return twin


def variants(node, parameters):
    if isinstance(node, ast.Constant) and isinstance(node.value, (int, float)):
        yield from (ast.Constant(node.value + step) for step in (1, -1))
    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load) and node.id in parameters:
        yield from (ast.Constant(fixed) for fixed in (0, 1))
    elif isinstance(node, ast.UnaryOp):
        yield node.operand
    elif isinstance(node, ast.BinOp):
        yield from (node.left, node.right)
        if not isinstance(node.op, ast.Mult):
            yield changed(node, left=node.right, right=node.left)
        if type(node.op) in OPERATORS:
            yield changed(node, op=OPERATORS[type(node.op)]())
    elif isinstance(node, ast.Compare):
        yield from (ast.Constant(True), ast.Constant(False), changed(node, ops=[COMPARISONS[type(node.ops[0])]()]))
    elif isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Load):
        yield node.value
    elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        yield from (first for first in node.args[:1] if not isinstance(first, ast.Starred))
        for name in SIBLINGS.get(node.func.attr, "").split():
            yield changed(node, func=changed(node.func, attr=name))
        for dropped in node.keywords:
            yield changed(node, keywords=[each for each in node.keywords if each is not dropped])
        if len(node.args) > 1:
            yield changed(node, args=node.args[:-1])
        if len(node.args) > 1 and node.func.attr not in ("Add", "Mul"):
            yield changed(node, args=[*node.args[:-2], node.args[-1], node.args[-2]])


def mutants(code):
    """What was changed, and the rule, for each mutant."""
    definition = ast.parse(code).body[-1]
    parameters = {each.arg for each in definition.args.args[1:] + definition.args.kwonlyargs}
    lines = code.encode().splitlines(keepends=True)
    for node in (node for statement in definition.body[1:] for node in ast.walk(statement)):
        for variant in variants(node, parameters):
            line = lines[node.lineno - 1]
            line = line[: node.col_offset] + f"({ast.unparse(variant)})".encode() + line[node.end_col_offset :]
            namespace = {"ck": ck, "math": math}
            exec(b"".join([*lines[: node.lineno - 1], line, *lines[node.lineno :]]), namespace)
            yield f"{ast.unparse(node)} → {ast.unparse(variant)}", namespace[definition.name]
