"""A Paddle inference model in memory, read from its files without Paddle."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from convkit.formats.paddle import legacy, locate, pir
from convkit.formats.paddle.graphing import to_graph
from convkit.formats.paddle.parameters import read_records, write_records
from convkit.formats.paddle.program import Damaged
from convkit.ir.graph import Array, Graph, Value
from convkit.system.errors import ConvkitError, Unsupported, first_line
from convkit.system.files import check_model_file
from convkit.system.limits import LimitError, read_whole

# A field of the wrong kind, or one that is missing, surfaces as one of these wherever it is used.
_MALFORMED = (
    Unsupported,
    LookupError,
    TypeError,
    ValueError,
    AttributeError,
    OverflowError,
    StopIteration,
    RecursionError,
)


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """The graph, and all that Paddle needs to run the original after its files are gone."""

    graph: Graph
    program: bytes
    is_legacy: bool
    weights: dict[str, Array]
    """In the order of a combined file."""
    probes: dict[str, tuple[int, Any]]

    @property
    def sequences(self) -> tuple[str, ...]:
        """The inputs that are LoD tensors to Paddle, and padded to us."""
        return tuple(value.name for value in self.graph.inputs if value.shape[1:2] == (f"{value.name}_time",))

    def with_inputs(self, names: list[str]) -> tuple[Model, list[str]]:
        """The model in which these values are fed, not computed, and the names to feed them by."""
        fed = {self.probes[n][1] if self.is_legacy else f"convkit_{n}": self.probes[n] for n in names}
        return replace(self, program=_dialect(self.is_legacy).with_inputs(self.program, fed)), list(fed)

    def probing(self, names: list[str] | None, counts: bool) -> bytes:
        """The program that gives the outputs, or the values of these names, or their element `counts`."""
        if names is None:
            return self.program
        return bytes(_dialect(self.is_legacy).with_probes(self.program, [self.probes[name] for name in names], counts))

    def write(self, folder: Path, names: list[str] | None, counts: bool) -> Path:
        """Write the files for a run of `probing`."""
        program, weights = self.probing(names, counts), list(self.weights.values())
        if not weights and not self.is_legacy:  # Paddle's predictor refuses a PIR model without parameters
            program, weights = pir.with_idle_parameter(program), [np.zeros(1, np.float32)]
        file = folder / ("model.pdmodel" if self.is_legacy else "model.json")
        file.write_bytes(program)
        write_records(file.with_suffix(".pdiparams"), weights)
        return file


def read_model(file: Path) -> Model:
    """The model whose graph is in `file`, with the parameters that lie beside it."""
    check_model_file(file)
    data = read_whole(file).removeprefix(b"\xef\xbb\xbf")
    with _blaming(file):
        is_legacy = file.suffix.lower() != ".json"
        data = legacy.modernised(data) if is_legacy else data
        program = _dialect(is_legacy).read(data)
    wanted = sorted({write.type.name: write.type for write in program.stored}.values(), key=lambda value: value.name)
    weights = _read_weights(file, wanted)
    with _blaming(file):
        graph, probes = to_graph(program, weights)
    return Model(graph, data, is_legacy, weights, probes)


def parse_model(data: bytes, is_legacy: bool) -> Model:
    """A model that has no parameters, from its program."""
    graph, probes = to_graph(_dialect(is_legacy).read(data), {})
    return Model(graph, data, is_legacy, {}, probes)


def _dialect(is_legacy: bool) -> ModuleType:
    return legacy if is_legacy else pir


def _read_weights(program: Path, wanted: list[Value]) -> dict[str, Array]:
    if not wanted:
        return {}
    if combined := locate.weights_file(program):
        files = [(combined, wanted)]
    else:
        files = [(program.parent / value.name, [value]) for value in wanted]
        folder = os.path.abspath(program.parent)
        for file, (value,) in files:
            if os.path.commonpath([folder, os.path.abspath(file)]) != folder:
                raise ConvkitError(f"{program} names the parameter {value.name!r}, which lies outside its folder.")
        missing = [value.name for file, (value,) in files if not os.path.isfile(file)]
        if len(missing) == len(wanted):
            name = "__params__" if program.name == "__model__" else f"{program.stem}.pdiparams"
            raise ConvkitError(f"{program} needs {len(wanted)} parameters, and {name} is missing beside it.")
        if missing:
            raise ConvkitError(f"{program} needs the parameter file {missing[0]!r}, which is missing beside it.")
    weights: dict[str, Array] = {}
    for file, values in files:
        check_model_file(file)
        with _blaming(file, f"does not hold the parameters of {program.name}"):
            weights |= read_records(file, values)
    return weights


@contextmanager
def _blaming(file: Path, verdict: str = "is not a sound Paddle model") -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ConvkitError(f"Cannot read {file}: {error.strerror}.") from error
    except LimitError as error:
        raise LimitError(f"Cannot load {file}: {error}") from None
    except Damaged as error:
        raise ConvkitError(f"{file} {verdict}: {error}.") from None
    except DecodeError as error:
        raise ConvkitError(f"{file} {verdict}: it is cut short, or of another format.") from error
    except _MALFORMED as error:
        cause = f"{type(error).__name__}: {first_line(error, 100)}"
        raise ConvkitError(f"{file} {verdict}: a field is missing or of the wrong kind ({cause}).") from error
