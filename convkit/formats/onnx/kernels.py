"""Which ops onnxruntime's CPU provider has, for which versions and types.

The table is stored, because asking for it kills a GPU build that lacks its libraries. So a model also maps
alike on every machine. `python -m convkit.formats.onnx.kernels` writes it anew from the installed build.
"""

from __future__ import annotations

import json
from functools import cache
from pathlib import Path
from typing import NamedTuple

TABLE = Path(__file__).with_suffix(".json")


class Kernel(NamedTuple):
    first: int
    last: int | None
    """None for a kernel of the newest version."""
    types: dict[str, frozenset[str]]


@cache
def kernels() -> dict[str, list[Kernel]]:
    """The kernels of each op in ONNX's own domain."""

    def spelled(name: str) -> str:
        return f"seq(tensor({name[:-2]}))" if name.endswith("[]") else f"tensor({name})"

    return {
        op: [
            Kernel(a, b, {v: frozenset(map(spelled, names.split())) for v, names in types.items()})
            for a, b, types in rows
        ]
        for op, rows in json.loads(TABLE.read_bytes()).items()
    }


def installed() -> str:
    """The table's text, from the installed onnxruntime."""
    from onnxruntime.capi import _pybind_state

    def short(allowed: list[str]) -> str:
        plain = (name for name in allowed if name.startswith(("tensor(", "seq(tensor(")))
        return " ".join(sorted({name[11:-2] + "[]" if name.startswith("seq") else name[7:-1] for name in plain}))

    table: dict[str, set[str]] = {}
    for kernel in _pybind_state.get_all_opkernel_def():
        if kernel.provider == "CPUExecutionProvider" and not kernel.domain:
            first, last = kernel.version_range
            types = {name: short(allowed) for name, allowed in sorted(kernel.type_constraints.items())}
            table.setdefault(kernel.op_name, set()).add(json.dumps([first, last if last < 2**31 - 1 else None, types]))
    return "{\n" + ",\n".join(f'"{op}": [{", ".join(sorted(table[op]))}]' for op in sorted(table)) + "\n}\n"


if __name__ == "__main__":
    TABLE.write_text(installed(), encoding="utf-8")
