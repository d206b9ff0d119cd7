"""Every torch name that the route knows, gathered from the tables and from the runtime."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from functools import cache

from convkit.translate import tables
from convkit.translate.library import Helper, helpers


@dataclass(frozen=True)
class Plain:
    """A Paddle call that is right as long as only these arguments are given."""

    function: str
    """Empty for a method that stays as it is."""
    keywords: dict[str, str] = field(default_factory=dict)
    """Paddle's name for each of torch's parameters, in their order."""
    variadic: bool = False
    gathers: bool = False
    """Paddle takes the sizes as one list."""

    @classmethod
    def parse(cls, row: str) -> Plain:
        """From a row such as `paddle.unsqueeze(input=x, dim=axis)`."""
        function, _, rest = row.partition("(")
        parts = re.findall(r"(\w+)(?:=(\w+))?", rest)
        return cls(function, {theirs: ours or theirs for theirs, ours in parts}, "*" in rest, "[*]" in rest)


@dataclass
class Entry:
    """The ways in which one torch name can be written for Paddle."""

    renamed: str = ""
    """A Paddle object or a constant that can take its place anywhere."""
    plain: Plain | None = None
    helper: Helper | None = None

    @property
    def value(self) -> str:
        """What stands for the name where it is not called, as in `norm=nn.BatchNorm2d`."""
        return self.renamed or (self.helper.name if self.helper else self.plain.function if self.plain else "")


@cache
def entries() -> dict[str, Entry]:
    found: dict[str, Entry] = {}
    for helper in helpers().values():
        if not helper.name.startswith("_"):
            for space in helper.part.serves:
                op = f"{space}.{helper.name.removeprefix(helper.part.prefix)}"
                if op in tables.MISSING_METHODS if space == "torch.Tensor" else not tables.NOT_IN_TORCH.fullmatch(op):
                    found[op] = Entry(helper=helper)
    found.update((op, Entry(helper=helpers()[name])) for op, name in tables.HELPERS.items())
    for op, name in tables.RENAMED.items():
        found.setdefault(op, Entry()).renamed = name
    for op, row in tables.PLAIN.items():
        found.setdefault(op, Entry()).plain = Plain.parse(row)
    for owner, rows in tables.KEPT_METHODS.items():
        for name, parameters in re.findall(r"(\w+)\((.*?)\)", rows):
            found.setdefault(f"{owner}.{name}", Entry()).plain = Plain.parse(f"(self, {parameters})")
    return found


@cache
def namespaces() -> frozenset[str]:
    """The modules of torch and torchvision that hold something known."""
    spaces = {op.rsplit(".", depth)[0] for op in entries() for depth in range(1, op.count(".") + 1)}
    return frozenset(spaces - entries().keys())


def namespace_name(space: str) -> str:
    """What the helper module calls its table of a namespace: `nn_functional_names`."""
    return f"{space.partition('.')[2].replace('.', '_') or ('top' if space == 'torch' else 'vision')}_names"


def members(space: str) -> dict[str, str]:
    """What stands for each name directly in a namespace."""
    found = ((op.rpartition("."), entry.value) for op, entry in entries().items())
    return {name: value for (owner, _, name), value in found if owner == space and value}
