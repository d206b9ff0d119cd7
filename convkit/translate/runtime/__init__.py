"""torch's signatures and behaviour, written on Paddle.

`library.py` copies the definitions that a translation uses into one module beside the output. So:

- nothing here imports torch or the rest of convkit, and nothing patches Paddle;
- top-level names are unique across the package, and each statement defines one;
- a module's public names stand for the same names in the torch namespaces that its `SERVES` lists,
  after `PREFIX` is taken off; a module without `SERVES` is internal;
- `families.py` adds the helpers that differ only in a name or two, or are one call; import those from here;
- signatures are torch's, and `refuse(name=name)` makes a true value of that parameter a gap.
"""

from functools import cache
from typing import Any

from convkit.translate import library


def __getattr__(name: str) -> Any:
    """A helper whose source is written from a table."""
    if name not in library.helpers():
        raise AttributeError(name)
    return _built(name)


@cache
def _built(name: str) -> Any:
    space = {"__name__": "paddle_compat", "__file__": __file__, "__spec__": None}
    exec(library.helper_module([name], {}), space)
    return space[name]
