"""Source lines and graph nodes, as they are shown."""

from __future__ import annotations

from collections.abc import Sequence

from markupsafe import Markup

from convkit.ir.graph import Graph, Node, Value, describe
from convkit.ir.origin import Origin
from convkit.report.markup import join, muted, tag

_NODES_SHOWN = 40


def short_ops(ops: Sequence[str]) -> str:
    return ", ".join(op.partition(".")[2] or op for op in ops)


def source_context(origin: Origin, around: int = 2) -> Markup:
    """The user's line among its neighbours."""
    lines = origin.context(around)
    if not lines:
        return tag("p", muted(str(origin) or "This format records no source line."))
    margin = min((len(text) - len(text.lstrip()) for _, text in lines if text), default=0)
    shown = [tag("mark" if n == origin.line else "span", muted(f"{n:>4}  "), text[margin:]) for n, text in lines]
    return join([tag("p", tag("b", origin.location), " ", muted(origin.module)), tag("pre", join(shown, "\n"))])


def node_lines(nodes: Sequence[Node]) -> str:
    """Nodes as short statements, such as `t1 = Mul(x, t0)`."""
    names: dict[Value, str] = {}

    def spell(arg: object) -> str:
        if not isinstance(arg, Value):
            return "_" if arg is None else describe(arg)
        if arg not in names and arg.const is not None and arg.const.size <= 6 and arg.dtype.kind in "biuf":
            return str(arg.const.tolist() if arg.dtype.kind != "f" or arg.const.ndim else f"{arg.const:.6g}")
        return names.get(arg, arg.type if arg.name.endswith("const") or "/const_" in arg.name else arg.name)

    def statements(nodes: Sequence[Node]) -> list[str]:
        lines = []
        for node in nodes[:_NODES_SHOWN]:
            bodies = {name: arg for name, arg in node.kwargs.items() if isinstance(arg, Graph)}
            named = (f"{name}={spell(arg)}" for name, arg in node.kwargs.items() if name not in bodies)
            arguments = ", ".join([*map(spell, node.args), *named])
            results = fresh(node.outputs)
            lines.append(f"{results}{' = ' if results else ''}{short_ops([node.op])}({arguments})")
            for name, body in bodies.items():
                lines += [f"  {name}({fresh(body.inputs)}):", *(f"    {line}" for line in statements(body.nodes))]
                lines.append(f"    return {', '.join(map(spell, body.outputs))}")
        return lines + [f"… and {len(nodes) - _NODES_SHOWN} more"] * (len(nodes) > _NODES_SHOWN)

    def fresh(values: Sequence[Value]) -> str:
        names.update((value, f"t{number}") for number, value in enumerate(values, len(names)))
        return ", ".join(names[value] for value in values)

    return "\n".join(statements(nodes))
