"""Tell harmless in-place ops from writes that another tensor can see."""

from __future__ import annotations

import operator
from functools import cache
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.multiprocessing.reductions import StorageWeakRef

from convkit.formats.torch.compat import HigherOrderOperator, OpOverload, pytree, schema, short_name
from convkit.formats.torch.dynamic.markers import BEGIN

aten = torch.ops.aten
SCOPES = {"wrap_with_set_grad_enabled": 1, "wrap_with_autocast": 4}
"""Ops that only run a subgraph, by the position of that subgraph among their arguments."""
_NO_WRITE = (aten.detach_.default, aten.requires_grad_.default)
# These may return their argument although their schemas do not say so.
_MAY_ALIAS = {
    "type_as",
    "atleast_1d",
    "atleast_2d",
    "atleast_3d",
    "broadcast_tensors",
    "meshgrid",
    "einsum",
    "_unsafe_view",
}


def writes(op: Any) -> bool:
    """Whether the op changes one of its arguments."""
    return isinstance(op, OpOverload) and schema(op).is_mutable and op not in _NO_WRITE


def may_alias(op: OpOverload) -> bool:
    """Whether the op can return an argument, or a view of one."""
    return any(result.alias_info for result in schema(op).returns) or short_name(op) in _MAY_ALIAS


@cache
def out_of_place(op: OpOverload) -> OpOverload | None:
    """`add.Tensor` for `add_.Tensor`: the op with the same arguments that returns a new tensor."""
    name = short_name(op)
    plain = f"__{name[3:]}" if name.startswith("__i") else name.removesuffix("_")
    plain = "normal_functional" if name == "normal_" else plain
    packet = getattr(getattr(torch.ops, op.namespace), plain, None) if plain != name else None
    if packet is None:
        return None

    def signature(overload: OpOverload) -> list[tuple[str, str]]:
        return [(argument.name, str(argument.type)) for argument in schema(overload).arguments]

    overloads = (getattr(packet, overload) for overload in packet.overloads())
    return next((o for o in overloads if not schema(o).is_mutable and signature(o) == signature(op)), None)


def needs_functionalising(module: GraphModule) -> bool:
    """True unless every in-place op can simply be read as its out-of-place twin."""
    nodes = list(module.graph.nodes)
    for node in nodes:
        if getattr(node.target, "__name__", "") == "wrap_with_autocast" and node.args[2]:
            return True  # the casts are implicit until the graph is traced again
    if any(isinstance(child, GraphModule) and needs_functionalising(child) for child in module.children()):
        return True
    writers = [node for node in nodes if writes(node.target)]
    if any(node.target is BEGIN and (writers or node.args[4]) for node in nodes):
        return True  # the next round reads what this one writes
    if not writers:
        return False
    position = {node: index for index, node in enumerate(nodes)}
    families = _families(nodes)
    for node in writers:
        if not _has_twin(node):
            return True
        for alias in families[node]:
            earlier = position[alias] < position[node]
            if earlier and (
                alias.op != "call_function" or any(position[user] > position[node] for user in alias.users)
            ):
                return True
    return False


def bypass_dropout(module: GraphModule) -> None:
    """Remove dropout that is off. It returns its very input, which functionalising would copy."""
    for node in list(module.graph.nodes):
        if (
            isinstance(node.target, OpOverload)
            and short_name(node.target).endswith("dropout")
            and node.args[2:] == (False,)
        ):
            if all(user.op != "output" for user in node.users):
                node.replace_all_uses_with(node.args[0])
                module.graph.erase_node(node)
    module.recompile()


def _has_twin(node: Node) -> bool:
    """Whether the twin gives the same type: `half += float` stays half, and `half + float` does not."""
    twin, result = out_of_place(node.target), node.meta.get("val")
    if twin is None or not isinstance(result, torch.Tensor) or torch.Tag.inplace_view in twin.tags:
        return False
    if torch.Tag.inplace_view in node.target.tags:  # type: ignore[union-attr]
        return False
    args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), lambda arg: arg.meta.get("val"))
    try:
        with result.fake_mode:  # type: ignore[attr-defined]
            return bool(twin(*args, **kwargs).dtype == result.dtype)
    except Exception:
        return False


def _families(nodes: list[Node]) -> dict[Node, set[Node]]:
    """For each node, the nodes whose results may share memory with its own."""
    families = {node: {node} for node in nodes}
    owners: dict[StorageWeakRef, Node] = {}

    def join(one: Node, other: Node) -> None:
        small, large = sorted((families[one], families[other]), key=len)
        if small is not large:
            large |= small
            families.update(dict.fromkeys(small, large))

    for node in nodes:
        for tensor in pytree.tree_leaves(node.meta.get("val")):
            if isinstance(tensor, torch.Tensor) and tensor.layout == torch.strided:
                join(node, owners.setdefault(StorageWeakRef(tensor.untyped_storage()), node))
        op = node.target
        if isinstance(op, OpOverload):
            if may_alias(op) or (torch.Tag.maybe_aliasing_or_mutating in op.tags and "dropout" in short_name(op)):
                for argument in pytree.tree_leaves(node.args[1] if short_name(op) == "einsum" else node.args[:1]):
                    if isinstance(argument, Node) and not (short_name(op) == "einsum" and len(node.args[1]) > 1):  # type: ignore[arg-type]
                        join(node, argument)
        elif op is operator.getitem or isinstance(op, HigherOrderOperator):
            for argument in node.all_input_nodes:
                join(node, argument)
    return families
