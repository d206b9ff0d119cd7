"""One model at one opset, converted in a child process so that its crash ends nothing else."""

from __future__ import annotations

import hashlib
import json
import os
import pickle
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, fields
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Any, Literal

import cloudpickle

from convkit import api
from convkit.formats.onnx.read import open_model
from convkit.formats.onnx.tensors import data_files
from convkit.hub import DEMOS
from convkit.mapping.source import Request, Source
from convkit.routes.torch_onnx import TorchToOnnx
from convkit.system.errors import ConvkitError, ConvkitWarning, RunError, first_line
from convkit.system.files import as_path
from convkit.system.quiet import without_warnings
from convkit.system.worker import Worker
from convkit.tuning.digest import digest

Status = Literal["pass", "gaps", "mismatch", "error", "crash"]
_WEIGHTS = (".data", "_data", ".pdiparams", ".bin")
_LOAD_OPTIONS = {field.name for field in fields(Request)} - {"path"}


@dataclass(frozen=True)
class Cell:
    """How one conversion ended. `detail` is the verdict, the gaps or the error."""

    model: str
    opset: int
    status: Status
    detail: str
    seconds: float = 0.0
    fingerprint: str = ""
    """Changes with the model, its files or commit, its inputs and its options, so that no stale cell is resumed."""

    @property
    def ok(self) -> bool:
        return self.status == "pass"


@dataclass(frozen=True)
class Job:
    """A model, packed for another process."""

    name: str
    arguments: bytes
    """Those of `load`. cloudpickle also carries classes that were defined in a notebook."""
    fingerprint: str

    @classmethod
    def of(cls, name: str | None, model: Any, shared: Mapping[str, Any]) -> Job:
        """From anything that `load` takes, a `(module, inputs)` pair, or a dict of `load`'s arguments."""
        if isinstance(model, tuple) and len(model) == 2:
            model = {"what": model[0], "inputs": model[1]}
        options = {**shared, **(model if isinstance(model, Mapping) else {"what": model})}
        if "what" not in options or options.keys() - _LOAD_OPTIONS:
            given = ", ".join(map(str, options))
            raise ConvkitError(f"A sweep takes the arguments of load: {', '.join(sorted(_LOAD_OPTIONS))}; got {given}.")
        what = options["what"]
        if isinstance(what, Source):
            raise ConvkitError(f"A sweep loads each model in its own process. Pass what {what.name} was loaded from.")
        named = isinstance(what, (str, os.PathLike))
        name = name or (os.fspath(what) if named else type(what).__name__)
        state = [(key, value) for key, value in sorted(options.items()) if isinstance(value, (str, bool))]
        state += [(key, digest(value)) for key, value in sorted(options.items()) if _is_live(key, value)]
        if named and what not in DEMOS:
            stamps, adapter = _stamps(what, options.get("revision"), options.get("subfolder"))
            state += [*stamps, *_stamps_of_base(adapter)]
            if os.path.exists(path := as_path(what)):
                options["what"] = os.path.abspath(path)  # a cluster's workers may start in another folder
        try:
            return cls(name, cloudpickle.dumps(options), hashlib.sha256(repr(state).encode()).hexdigest()[:16])
        except Exception as error:
            raise ConvkitError(f"{name} cannot be sent to another process: {first_line(error)}") from error


def _stamps(what: Any, revision: str | None, subfolder: Any = None) -> tuple[list[tuple[str, str]], Path | None]:
    """What changes with a path's files or an id's commit, and where its config is if it is an adapter."""
    adapter = PurePosixPath(str(subfolder or "").strip("/"), "adapter_config.json")
    if os.path.exists(path := as_path(what)):
        stamps = [(f.name, f"{f.stat().st_size} {f.stat().st_mtime_ns}") for f in _files_of(path) if f.is_file()]
        return stamps, path / adapter
    if isinstance(what, str) and TorchToOnnx.is_name(what, path):
        with suppress(ImportError):  # its cell will say what to install
            from convkit.hub.downloads import commit_of, file_if_any

            return [("commit", commit_of(what, revision))], file_if_any(what, str(adapter), revision)
    return [], None


def _stamps_of_base(adapter: Path | None) -> list[tuple[str, str]]:
    with suppress(OSError, ValueError, LookupError, TypeError, ConvkitError):  # no adapter, or one that will not load
        if adapter and adapter.is_file() and (settings := json.loads(adapter.read_bytes()))["base_model_name_or_path"]:
            return _stamps(settings["base_model_name_or_path"], settings.get("revision"))[0]
    return []


def _is_live(key: str, value: Any) -> bool:
    """Whether an argument is more than its spelling: a module, tensors, or an input that names a file."""
    if isinstance(value, (str, os.PathLike)):
        return key != "what" and (not isinstance(value, str) or (key == "inputs" and os.path.isfile(value)))
    return value is not None and not isinstance(value, bool)


def _files_of(path: Path) -> list[Path]:
    """A folder's files, those of its subfolders too; or a file with the weights that lie beside it."""
    if path.is_dir():
        return sorted(f for f in path.rglob("*") if not any(part[0] == "." for part in f.relative_to(path).parts[:-1]))
    beside = {f for f in path.parent.iterdir() if f.name.startswith(path.stem) and f.name.endswith(_WEIGHTS)}
    if path.suffix.lower() == ".onnx":
        with suppress(ConvkitError):  # its cell will say what is wrong with it
            beside.update(path.parent / name for name in data_files(open_model(path)))
    return [path, *sorted(beside - {path})]


def measure(worker: Worker, job: Job, opsets: Sequence[int], timeout: float | None) -> Iterator[Cell]:
    """A cell for each opset. The model is captured once, unless the child dies."""
    for opset in opsets:
        start = time.perf_counter()
        try:
            status, detail = worker.call(_convert, job.arguments, opset, timeout=timeout)
        except RunError as error:
            status, detail = "crash", str(error)
        yield Cell(job.name, opset, status, detail, round(time.perf_counter() - start, 2), job.fingerprint)


def new_worker() -> Worker:
    return Worker("The conversion")


def measure_row(job: Job, opsets: Sequence[int], timeout: float | None) -> list[Cell]:
    """What an executor runs. Its own threads and processes must survive a crash too."""
    with closing(new_worker()) as worker:
        return list(measure(worker, job, opsets, timeout))


@lru_cache(maxsize=1)
def _loaded(arguments: bytes) -> Source | Exception:
    try:
        return api.load(**pickle.loads(arguments))
    except Exception as error:
        return error


def _convert(arguments: bytes, opset: int) -> tuple[Status, str]:
    try:
        with without_warnings(), without_warnings(ConvkitWarning):
            source = _loaded(arguments)
            if isinstance(source, Exception):
                raise source
            conversion = api.map(source, opset=opset)
            if conversion.gaps:
                return "gaps", repr(api.inspect(conversion))
            parity = api.verify(conversion)
    except ConvkitError as error:
        return "error", str(error)
    except Exception as error:
        return "error", f"{type(error).__name__}: {first_line(error)}"
    return ("pass", parity.verdict) if parity.ok else ("mismatch", repr(parity))
