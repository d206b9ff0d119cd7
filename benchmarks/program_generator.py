"""Seeded random torch programs with two dynamic axes, as source text.

A statement is drawn from the tables below, and kept if torch runs it at two sizes. Programs leave out what torch
itself does not fix: the positions of ties, writes that overlap, and a step function of a float that was rounded.
"""

import random
import re
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F

# a, b, c: tensors.  d, e: axes of a.  at: the commas that lead to axis d.  k: 1 to 3.  i: -2 to 2.  keep: a bool.
VIEWS = """
{a}.transpose({d}, {e}); {a}.permute({order}); {a}.movedim({d}, {e}); {a}.mT; {a}.unsqueeze({d}); {a}[..., None]
{a}[{at}{i}]; {a}[{at}{i}:]; {a}[{at}:{i}]; {a}[{at}::2]; {a}[{at}1::{k}]; {a}[{at}1:-1]; {a}.narrow({d}, 0, {k})
{a}[{at}:{a}.shape[{d}] // 2]; {a}.select({d}, -1); {a}.diagonal({i}, {d}, {e}); {a}.unfold({d}, {k}, {k})
{a}.flatten(); {a}.flatten({d}); {a}.reshape(-1); {a}.view(-1); {a}.reshape({a}.shape[0], -1); {a}.reshape(-1, 2)
{a}.reshape({a}.shape[::-1]); {a}.unflatten({d}, (2, -1)); {a}.unsqueeze({d}).squeeze({d}); {a}.squeeze({d})
{a}.view_as({b}); {a}.split([1, {a}.shape[{d}] - 1], {d})[1]; {a}.chunk(2, {d})[0]; {a}.unbind({d})[0]
{a}.detach(); {a}.contiguous(); {a}.type_as({b}); {a}.data; F.dropout({a}, 0.5, False); {a}.expand_as({b}).clone()
"""
WRITES = """
{a}.add_({i}); {a}.mul_({i}); {a}.neg_(); {a}.zero_(); {a}.fill_({k}); {a}.clamp_(-{k}, {k}); {a}.relu_()
{a}.copy_({b}.clone()); {a}.sub_({b}.clone()); {a}.mul_({b}.clone()); {a}[{at}{i}] = {k}; {a}[{at}::2] *= {i}
{a}[{at}1:] = {a}[{at}:-1].clone(); {a}[{at}:{k}] += {k}; {a}[{at}-1] = {a}[{at}0] * 2; {a}[{at}[0, -1]] = {i}
{a}.index_fill_({d}, torch.tensor([0]), {i}); {a}.index_add_({d}, torch.tensor([0, 0]), {a}[{at}:2].clone())
{a}.diagonal(0, {d}, {e}).add_({k})
"""
MASKED_WRITES = "{a}[{a} > {i}] = {k}; {a}.masked_fill_({b} < {i}, {k}); {a}[{a} < 0] *= -{k}"
COPIES = """
{a}.clone(); {a}.flip({d}); {a}.roll({i}, {d}); {a}.repeat_interleave({k}, {d}); {a}.tril({i}); {a}.triu({i})
torch.cat([{a}, {b}], {d}); torch.cat([{a}, {a}[{at}1:]], {d}); torch.stack([{a}, {b}], {d}); {a}.tile(({k},))
F.pad({a}, ({k}, 1), value={i}); F.pad({a}, (1, -1)); {a}.unfold({d}, 2, 1).clone(); {a}[{at}[0, -1, 0]]
{a}.index_select({d}, torch.arange(0, {a}.shape[{d}], 2)); {a}.new_ones({a}.shape[{d}], {k}); torch.full_like({a}, {i})
torch.arange({a}.shape[{d}]) - {k}; torch.diag_embed({a})
"""
INDEXING = """
{a}.gather({d}, {b}.long() % {a}.shape[{d}]); {a}[{at}{b}.long() % {a}.shape[{d}] - {a}.shape[{d}]]
{a}.take_along_dim({a}.argsort(dim={d}, stable=True), {d}); {a}.take({b}.long() % {a}.numel()); {a}[{b} > {i}]
{a}.masked_select({b} != {i}); ({a} > {i}).nonzero(); torch.where({b} > {i}, {a}, {c}); {a}.masked_fill({b} <= 0, {i})
{a}.scatter({d}, {a}.argsort(dim={d}, stable=True), {a}); {a}.scatter_add({d}, {b}.long() % {a}.shape[{d}], {a})
{a}.scatter_reduce({d}, {b}.long() % {a}.shape[{d}], {a}, {combine}, include_self={keep})
{a}.index_add({d}, torch.arange({a}.shape[{d}]) // 2, {a}); F.one_hot({a}.long() % 3, 3)
{a}.index_put(({b}.long() % {a}.shape[0],), {a}.new_tensor({i}), accumulate=True)
"""
ARITHMETIC = """
{a} + {b}; {a} - {b}; {a} * {b}; {a} * {i} + {k}; {k} - {a}; -{a}; {a}.abs(); {a} ** 2; {a}.relu(); {a}.clamp({i}, 3)
torch.maximum({a}, {b}); torch.minimum({a}, {b}); {a}.clamp(min={b}); {a} * {a}.shape[{d}]; {a} + {b}.numel()
{a} @ {a}.mT; {a} @ {b}; torch.einsum("...i,...i->...", {a}, {b}); torch.outer({a}, {b}); {a}.diff(dim={d})
"""
REDUCTIONS = """
{a}.sum(); {a}.sum({d}, keepdim={keep}); {a}.sum(({d}, {e})); {a}.amax({d}, {keep}); {a}.amin(({d}, {e})); {a}.max()
{a}.cumsum({d}); {a}.sort({d}, descending={keep}).values; {a}.topk({k}, {d}, largest={keep}).values
{a}.median({d}).values; {a}.cummax({d}).values; {a}.min({d}, {keep}).values; {a}.kthvalue(1, {d}).values
"""
STEPS = """
{a} > {b}; {a} == {b}; {a} <= {i}; {a} != {i}; {a}.sign(); {a}.long(); {a}.bool(); {a}.any({d}); {a}.all({d}, {keep})
{a}.argmax({d}); {a}.argmin({d}, {keep}); {a}.max({d}).indices; {a}.argsort(dim={d}, descending={keep}, stable=True)
{a}.count_nonzero({d}); {a}.floor(); {a}.round(); {a} // {k}; {a} % -{k}; {a}.fmod({k}); torch.isin({a}, {b})
torch.bucketize({a}.contiguous(), torch.tensor([-2, 0, 3]))
"""
INTEGERS = """
{a} // ({b} % 5 + 1); {a} % ({b} % 5 - 7); {a}.div({b} % 3 - 4, rounding_mode="trunc"); {a}.fmod({b} % 7 + 1)
{a} ** 3; ({a} % 9 - 4) ** ({b} % 13); {a} & {b}; {a} | {k}; {a} ^ {b}; ~{a}; {a} << {k}; {a} >> {k}; {a} * 16777217
{a}.prod({d}); {a}.cumprod({d}); {a}.int(); {a}.to(torch.int8); {a}.to(torch.uint8); {a}.to(torch.int16)
{a}.sum({d}) // {k}; ({a} % 64).float(); {a}.clamp(-100, 100) / {k}
"""
ROUNDED = """
{a}.tanh(); {a}.sigmoid(); F.gelu({a}); {a}.clamp(-9, 9).exp(); ({a}.abs() + 1).log(); ({a}.abs() + 1).sqrt()
{a} / ({b}.abs() + 1); {a}.mean({d}, {keep}); {a}.mean(); {a}.var({d}, correction=0); {a}.norm(dim={d})
{a}.softmax({d}); {a}.log_softmax({d}); {a}.logsumexp({d}); {a}.clamp(-2, 2).prod({d}); {a}.clamp(-2, 2).cumprod({d})
"""


@dataclass(frozen=True)
class Family:
    table: str
    weight: int
    writes: bool = False
    steps: bool = False
    """Whether the result jumps, so that the operands must be free of rounding."""
    rounds: bool = False
    floats: bool | None = None
    """Whether the operands must be floats or integers."""


FAMILIES = [
    Family(VIEWS, 10),
    Family(WRITES, 5, writes=True),
    Family(MASKED_WRITES, 1, writes=True, steps=True),
    Family(COPIES, 3),
    Family(INDEXING, 4, steps=True),
    Family(ARITHMETIC, 4),
    Family(REDUCTIONS, 4),
    Family(STEPS, 3, steps=True),
    Family(INTEGERS, 4, floats=False),
    Family(ROUNDED, 3, rounds=True, floats=True),
]
_NAME = re.compile(r"\b(?:v\d+|[xyn])\b")


@dataclass(frozen=True)
class Program:
    inputs: dict[str, tuple[torch.dtype, tuple[int | str, ...]]]
    sizes: tuple[int, int]
    """The example's sizes of the axes b and t."""
    lines: tuple[str, ...] = ()

    def draw(self, sizes, bits, seed):
        """Inputs of these sizes. Integers have up to `bits` bits, and floats are eighths, whose sums are exact."""
        generator, lengths = torch.Generator().manual_seed(seed), dict(zip("bt", sizes, strict=True))
        tensors = {}
        for name, (dtype, dims) in self.inputs.items():
            shape = [lengths.get(dim, dim) for dim in dims]
            top = 32 if dtype.is_floating_point else 2 ** min(bits, torch.iinfo(dtype).bits - 1) - 1
            whole = torch.randint(-top, top + 1, shape, generator=generator)
            whole >>= torch.randint(0, 2, shape, generator=generator) * (bits // 2) * (top > 32)
            tensors[name] = whole / 8 if dtype.is_floating_point else whole.to(dtype)
        return tensors

    def example(self):
        return self.draw(self.sizes, 3, 0)

    def variables(self, tensors):
        """Every tensor by name, after the statements have run."""
        exec("\n".join(self.lines), {"torch": torch, "F": F}, tensors)
        return tensors

    def with_lines(self, lines):
        """The program of those statements whose operands exist, with only the inputs that they read."""
        kept, known = [], set(self.inputs)
        for line in lines:
            made = set(re.findall(r"^(v\d+) = ", line))
            if set(_NAME.findall(line)) <= known | made:
                kept.append(line)
                known |= made
        read = set(_NAME.findall(" ".join(kept)))
        return Program({name: kind for name, kind in self.inputs.items() if name in read}, self.sizes, tuple(kept))

    @property
    def dynamic_shapes(self):
        return {n: {i: d for i, d in enumerate(dims) if isinstance(d, str)} for n, (_, dims) in self.inputs.items()}

    @property
    def source(self):
        """A module that returns whatever no statement reads, and whatever was written to."""
        names = _NAME.findall(" ".join(self.lines))
        results = [
            name
            for name, tensor in self.variables(self.example()).items()
            if tensor._version or (names.count(name) == 1 and name not in self.inputs)
        ]
        body = "".join(f"        {line}\n" for line in self.lines)
        kinds = "; ".join(f"{name}: {dtype} {list(dims)}" for name, (dtype, dims) in self.inputs.items())
        return (
            "import torch\nimport torch.nn.functional as F\n\n\nclass Model(torch.nn.Module):\n"
            f"    def forward(self, {', '.join(self.inputs)}):  # {kinds}; b, t = {self.sizes}\n"
            f"{body}        return ({', '.join(results)},)\n"
        )


def generate(seed):
    """The program of this seed: three to nine statements."""
    rng = random.Random(seed)
    inputs = {
        "x": (torch.float32, rng.choice([("b", "t", 4), ("b", 2, "t"), ("b", "t")])),
        "y": (torch.float32, rng.choice([("t",), ("b", "t"), ("t", 4), ("b", 1)])),
        "n": (
            rng.choice([torch.int64] * 3 + [torch.int32]),
            rng.choice([("b", "t"), ("t", "b"), ("b", "t", 4), ("b", 3)]),
        ),
    }
    program = Program(inputs, tuple(rng.sample([3, 4, 5, 6], 2)))
    rounded = set()
    for _ in range(rng.randint(3, 9)):
        while (longer := _extended(program, rng, rounded)) is None:
            pass
        program = longer
    return program.with_lines(program.lines)


def _extended(program, rng, rounded):
    """The program with one more statement, or None if the one drawn does not fit. Keeps `rounded` up to date."""
    (family,) = rng.choices(FAMILIES, [family.weight for family in FAMILIES])
    template = rng.choice(re.split(r"; |\n", family.table.strip()))
    tensors = program.variables(program.example())
    fitting = [
        name
        for name, tensor in tensors.items()
        if family.floats in (None, tensor.is_floating_point()) and not (family.steps and name in rounded)
    ]
    for _ in range(8 if fitting else 0):
        operands = rng.choices(fitting, range(1, len(fitting) + 1), k=3)  # later tensors are likelier
        line = template.format(**dict(zip("abc", operands, strict=True)), **_arguments(rng, tensors[operands[0]].ndim))
        target = operands[0] if family.writes else f"v{len(program.lines)}"
        longer = replace(program, lines=(*program.lines, line if family.writes else f"{target} = {line}"))
        try:
            longer.variables(longer.draw((program.sizes[0] + 4, program.sizes[1] + 5), 3, 1))
            after = longer.variables(longer.example())
        except (RuntimeError, IndexError, TypeError, ValueError):
            continue
        result, read = after[target], set(_NAME.findall(line)) - {target}
        if result.ndim > 5 or not 0 < result.numel() <= 2000 or not result.isfinite().all():
            continue
        # An integer may have more digits than a float holds.
        wide = any(not after[name].is_floating_point() and after[name].dtype != torch.bool for name in read)
        if not result.is_floating_point() and read & rounded and ("type_as" in line or family.writes):
            continue
        if result.is_floating_point() and (family.rounds or wide or read & rounded):
            memory = result.untyped_storage().data_ptr()
            rounded.update(name for name, tensor in after.items() if tensor.untyped_storage().data_ptr() == memory)
        return longer
    return None


def _arguments(rng, rank):
    first, second = rng.sample(range(rank), 2) if rank > 1 else (0, 0)
    return {
        "d": first - rank * rng.randint(0, 1),
        "e": second,
        "at": ":, " * first,
        "order": rng.sample(range(rank), rank),
        "k": rng.randint(1, 3),
        "i": rng.randint(-2, 2),
        "keep": rng.random() < 0.5,
        "combine": repr(rng.choice(["sum", "amax", "amin"])),
    }
