"""How much a file may ask for. Each limit lies above what real models need; `docs/limits.md` lists them."""

from __future__ import annotations

import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from convkit.system.errors import ConvkitError


class LimitError(ConvkitError):
    """An input asks for more than one of the stated limits allows."""


@dataclass(frozen=True)
class Limit:
    """At most `most` of `what`, which reads on after a number."""

    most: int
    what: str

    def check(self, amount: int, subject: object, advice: str = "") -> None:
        """Raise `LimitError` if `subject` asks for too much."""
        if amount > self.most:
            shown = f"{amount:,}" if amount < 10**24 else "countless"
            raise LimitError(f"{subject} has {shown} {self.what}, and the limit is {self.most:,}. {advice}".strip())


PARSED_BYTES = Limit(256 << 20, "bytes to parse")
UNBACKED_BYTES = Limit(512 << 20, "bytes of tensors that it does not store")
UNPACKING = Limit(200, "times its own size in packed data")
MADE_UP = Limit(1 << 27, "input elements to make up")
RANK = Limit(32, "axes")

ONNX_NESTING = Limit(16, "levels of nested subgraphs or functions")
ONNX_EXPANDED_NODES = Limit(250_000, "nodes that come from expanding its functions")
ONNX_EXPANDED_BYTES = Limit(256 << 20, "bytes that come from expanding its functions")
ONNX_BYTES = Limit(2**31 - 1, "bytes that must stand in one protobuf message")

PADDLE_NESTING = Limit(32, "levels of nested blocks")
PADDLE_ELEMENTS = Limit(1 << 40, "elements in one declared tensor")

PT2_POWER = Limit(1024, "as the power in an expression of sizes")

CONFIG_LAYERS = Limit(2000, "layers")
CONFIG_LABELS = Limit(250_000, "labels")
CONFIG_SIZE = Limit(1 << 24, "as a size")
CONFIG_PARTS = Limit(50_000, "modules and weights")
CONFIG_FRESH = Limit(1 << 27, "weights beyond those that its checkpoint can hold")
IMAGE_SIDE = Limit(8192, "pixels on one side of an image")

PYTHON_TOKENS = Limit(500_000, "operators, brackets, commas, strings and lines")
PYTHON_DEPTH = Limit(1000, "links in one chain of operators, calls, brackets, joined strings or elif branches")
NOTEBOOK_MAGICS = Limit(500, "magics in one cell")

MNN_ELEMENTS = Limit(2**31 - 1, "elements in one tensor")
MNN_BYTES = Limit(2**31 - 1, "bytes in one MNN file")


def read_whole(path: Path) -> bytes:
    """The content of a file that is parsed as a whole, such as JSON or source code."""
    try:
        PARSED_BYTES.check(path.stat().st_size, path)
        return path.read_bytes()
    except OSError as error:
        raise ConvkitError(f"Cannot read {path}: {error.strerror}.") from error


def check_packing(file: Path | BinaryIO, size: int, subject: object, *, spare: int = 0) -> None:
    """Refuse a zip archive of `size` bytes that unpacks to far more, not counting `spare` bytes.

    Any other file passes. Readers stop at the sizes that an archive declares, so those can be trusted.
    """
    if zipfile.is_zipfile(file):
        with zipfile.ZipFile(file) as archive:
            UNPACKING.check((sum(entry.file_size for entry in archive.infolist()) - spare) // size, subject)
