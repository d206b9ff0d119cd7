"""How deep the tree of some code will be, judged from its text.

libcst nests every link of a chain in the one before, and its parser overflows the C stack on a long one. Python's own
parser is no guard: it keeps `a or b or ...` and joined strings flat, and does not know newer syntax.
"""

from __future__ import annotations

import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from convkit.system.limits import PYTHON_DEPTH, PYTHON_TOKENS

_TOKEN = re.compile(
    r"""(?P<string>(?:\b[rR]?[fFtT][rR]?)?(?:
        '''(?:[^'\\]++|\\.|'(?!''))*+(?:''')?|\"\"\"(?:[^"\\]++|\\.|"(?!""))*+(?:\"\"\")?
        |'(?:[^'\\\r\n]++|\\\r?.)*+'?|"(?:[^"\\\r\n]++|\\\r?.)*+"?))
    |(?P<line>[\r\n][ \t\f]*+(?![\r\n\#])(?:elif\b)?)
    |(?P<link>\*\*|//|<<|>>|[-+*/%@&|^~]|(?<![^\W\d])(?:and|or|not|if|await|yield|lambda|for)\b)
    |(?P<mark>[()\[\]{}.,;:]|\bin\b)
    |\#[^\r\n]*+|\\\r?\n?""",
    re.VERBOSE | re.DOTALL,
)
_SHALLOW = 50  # links that fit in Python's usual limit on recursion, whatever called us
_FRAMES_PER_LINK = 10
_turn = threading.RLock()


@dataclass
class _Chain:
    """The expression that is open within one pair of brackets."""

    operators: int = 0
    operand: int = 0
    """The depth of the operand being read, which each dot, call and joined string adds to."""
    deepest_operand: int = 0
    deepest_earlier: int = 0
    targets: int = 0
    """How many lambdas and `for`s still list their names, between which a comma ends nothing."""

    @property
    def depth(self) -> int:
        return max(self.deepest_earlier, self.operators + max(self.operand, self.deepest_operand))


def measure(text: str) -> tuple[int, int]:
    """The length of the longest chain and the offset where it ends. It stops early at one that is past the limit."""
    chains, deepest, place = [_Chain()], 0, 0
    ladders = {0: 0}  # the `elif`s so far of the open statement at each indentation
    for match in _TOKEN.finditer(f"{text}\n"):
        kind, token, chain = match.lastgroup, match[0], chains[-1]
        if kind == "link":
            chain.operators += 1
            chain.deepest_operand, chain.operand = max(chain.deepest_operand, chain.operand), 0
            chain.targets += token in ("lambda", "for")
        elif kind == "string":
            chain.operand = max(chain.operand, 0 if token[0] in "'\"" else _fields_depth(token)) + 1
        elif token in "([{":
            chains.append(_Chain())
        elif token in ")]}" and len(chains) > 1:
            chains[-1].operand = max(chains[-2].operand, chains.pop().depth) + 1
        elif token == ".":
            chain.operand += 1
        elif token in (":", "in"):
            chain.targets = max(0, chain.targets - 1)
        elif token in ",;" and not chain.targets:
            chains[-1] = _Chain(deepest_earlier=chain.depth)
        elif kind == "line" and len(chains) == 1:
            if (depth := chain.depth + sum(ladders.values()) + len(ladders)) > deepest:
                deepest, place = depth, match.start()
            indent, chains[0] = len(token.removesuffix("elif")), _Chain()
            before = ladders.get(indent, 0)
            ladders = {width: count for width, count in ladders.items() if width < indent}
            continues = token.endswith("elif") or text.startswith("else", match.end())
            ladders[indent] = before + 1 if continues else 0
        if max(deepest, len(chains)) > PYTHON_DEPTH.most:
            break
    unclosed = sum(chain.depth + 1 for chain in chains)
    return (deepest, place) if deepest >= unclosed else (unclosed, match.start())


def check_length(text: str, subject: object) -> None:
    """Refuse code whose tree would fill the memory. A long literal or comment costs little, and counts as one."""
    if len(text) > PYTHON_TOKENS.most:
        PYTHON_TOKENS.check(sum(1 for match in _TOKEN.finditer(text) if match.lastgroup), subject)


def _fields_depth(string: str) -> int:
    """The longest chain between the braces of an f-string."""
    fields, level, start = [], 0, 0
    for brace in re.finditer("[{}]", string):
        if level == 0 and string.startswith("{{", brace.start()):
            start = brace.end()  # the next one is its twin
        elif brace[0] == "{" and (level or brace.start() != start or not start):
            start, level = start if level else brace.end(), level + 1
        elif brace[0] == "}" and level:
            level -= 1
            if not level:
                fields.append(string[start : brace.start()])
                start = 0
    if level:  # since Python 3.12 a field may hold the string's own quotes
        fields.append(string[start:])
    return max((measure(f"({field})")[0] for field in fields if len(field) > _SHALLOW), default=0)


@contextmanager
def room_for(depth: int) -> Iterator[None]:
    """Let recursion reach the bottom of a tree this deep. Ordinary code leaves the process as it is."""
    if depth <= _SHALLOW:
        yield
        return
    with _turn:
        usual = sys.getrecursionlimit()
        sys.setrecursionlimit(usual + _FRAMES_PER_LINK * depth)
        try:
            yield
        finally:
            sys.setrecursionlimit(usual)
