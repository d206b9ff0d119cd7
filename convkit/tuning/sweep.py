"""`ck.sweep`: which models convert at which opsets."""

from __future__ import annotations

import json
import os
import queue
import threading
from collections.abc import Generator, Iterable, Iterator, Mapping
from concurrent.futures import Executor, as_completed
from contextlib import closing
from dataclasses import asdict, dataclass
from numbers import Integral
from pathlib import Path
from typing import Any

from convkit.ir.graph import Names
from convkit.report import markup
from convkit.system.errors import ConvkitError, first_line
from convkit.system.files import PathLike, as_path
from convkit.system.progress import stage
from convkit.system.worker import Worker
from convkit.system.writer import write_text
from convkit.tuning.cells import Cell, Job, measure, measure_row, new_worker
from convkit.tuning.text import aligned

VERSION = 1
_Rows = list[tuple[Job, list[int]]]


@dataclass(frozen=True, repr=False)
class Sweep:
    """What `sweep` returns. `sweep[model, opset]` is one cell, and iterating gives them all."""

    models: list[str]
    opsets: list[int]
    cells: dict[tuple[str, int], Cell]

    @property
    def ok(self) -> bool:
        return all(cell.ok for cell in self)

    def __getitem__(self, key: tuple[PathLike, int]) -> Cell:
        return self.cells[os.fspath(key[0]), key[1]]

    def __iter__(self) -> Iterator[Cell]:
        return iter(self.cells.values())

    def __repr__(self) -> str:
        rows = [[model, *(self[model, opset].status for opset in self.opsets)] for model in self.models]
        failures = [f"{cell.model} at {cell.opset}: {cell.detail.splitlines()[0]}" for cell in self if not cell.ok]
        return "\n".join([*aligned([self._heads(), *rows]), *failures])

    def _heads(self) -> list[str]:
        return ["model", *(f"opset {opset}" for opset in self.opsets)]

    def _repr_html_(self) -> str:
        def shown(cell: Cell) -> object:
            badge = markup.badge(cell.status, "good" if cell.ok else "bad")
            return badge if cell.ok else markup.details(badge, markup.tag("pre", cell.detail))

        rows = ([model, *(shown(self[model, opset]) for opset in self.opsets)] for model in self.models)
        return markup.styled(markup.table(self._heads(), rows))


def sweep(
    models: Iterable[Any] | Mapping[str, Any],
    opsets: int | Iterable[int],
    executor: Executor | None = None,
    *,
    resume: PathLike | Sweep | None = None,
    retry: bool = False,
    workers: int | None = None,
    timeout: float | None = None,
    **load_options: Any,
) -> Sweep:
    """Load, map and verify each model at each opset. A model that crashes costs only its own cell.

    A model is anything that `load` takes, a `(module, inputs)` pair, or a dict of `load`'s
    arguments; `models` may be a dict by name. `resume` is an earlier result, or a JSON file that
    is read first and written after every cell. Its cells are not run again, unless they failed
    and `retry` is set. Without an `executor`, `workers` local processes do the work. `timeout`
    is in seconds for one cell.
    """
    jobs = _jobs(models, load_options)
    wanted = list(dict.fromkeys(opsets if isinstance(opsets, Iterable) else [opsets]))
    if not jobs or not wanted or not all(isinstance(opset, Integral) for opset in wanted):
        raise ConvkitError('A sweep needs models and whole opsets, as in ck.sweep(["demo"], [16, 18]).')
    wanted = [int(opset) for opset in wanted]
    path = None if resume is None or isinstance(resume, Sweep) else as_path(resume)
    cells = dict(resume.cells) if isinstance(resume, Sweep) else _read(path)

    def is_done(job: Job, opset: int) -> bool:
        cell = cells.get((job.name, opset))
        return cell is not None and cell.fingerprint == job.fingerprint and (cell.ok or not retry)

    rows = [(job, left) for job in jobs if (left := [opset for opset in wanted if not is_done(job, opset)])]
    results = _locally(rows, workers, timeout) if executor is None else _through(executor, rows, timeout)
    with closing(results), stage("Sweeping", sum(len(left) for _, left in rows)) as advance:
        for cell in results:
            cells[cell.model, cell.opset] = cell
            if path:
                write_text(path, json.dumps({"version": VERSION, "cells": [*map(asdict, cells.values())]}, indent=1))
            advance()
    names = [job.name for job in jobs]
    return Sweep(names, wanted, {(name, opset): cells[name, opset] for name in names for opset in wanted})


def _jobs(models: Any, options: Mapping[str, Any]) -> list[Job]:
    if isinstance(models, Mapping):
        return [Job.of(str(name), model, options) for name, model in models.items()]
    one = isinstance(models, (str, os.PathLike)) or not isinstance(models, Iterable)
    names = Names()
    jobs = (Job.of(None, model, options) for model in ([models] if one else models))
    return [Job(names.fresh(job.name), job.arguments, job.fingerprint) for job in jobs]


def _read(path: Path | None) -> dict[tuple[str, int], Cell]:
    if path is None or not path.exists():
        return {}
    try:
        data = json.loads(path.read_bytes())
        if data["version"] != VERSION:
            raise ValueError(f"its version is {data['version']!r}, and this convkit reads {VERSION}")
        return {(cell["model"], cell["opset"]): Cell(**cell) for cell in data["cells"]}
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise ConvkitError(f"Cannot resume from {path}, which is not a saved sweep: {first_line(error)}") from error


def _locally(rows: _Rows, count: int | None, timeout: float | None) -> Generator[Cell]:
    """Each thread drives one child, which starts from a command line and so needs no main guard."""
    if count is not None and (not isinstance(count, Integral) or count < 1):
        raise ConvkitError(f"workers must be a whole number of 1 or more, not {count!r}.")
    count = count or min(4, max(1, (os.cpu_count() or 1) // 2))  # each holds a whole model
    waiting, stopped = iter(rows), threading.Event()
    results: queue.SimpleQueue[Cell | Exception] = queue.SimpleQueue()

    def drive(worker: Worker) -> None:
        try:
            for job, opsets in waiting:
                for cell in measure(worker, job, opsets, timeout):
                    if stopped.is_set():
                        return
                    results.put(cell)
        except Exception as error:
            results.put(error)

    workers = [new_worker() for _ in rows[:count]]
    threads = [threading.Thread(target=drive, args=(worker,), daemon=True) for worker in workers]
    try:
        for thread in threads:
            thread.start()
        for _ in range(sum(len(opsets) for _, opsets in rows)):
            if isinstance(result := results.get(), Exception):
                raise result
            yield result
    finally:
        stopped.set()
        for worker, thread in zip(workers, threads, strict=True):
            worker.close()
            while thread.is_alive():  # it may have been starting a child just now
                thread.join(0.1)
                worker.close()


def _through(executor: Any, rows: _Rows, timeout: float | None) -> Generator[Cell]:
    executor = executor.get_executor() if hasattr(executor, "get_executor") else executor  # Dask's client
    if not hasattr(executor, "submit"):
        raise ConvkitError(f"executor must be a concurrent.futures.Executor, not a {type(executor).__name__}.")
    futures = {executor.submit(measure_row, job, opsets, timeout): (job, opsets) for job, opsets in rows}
    try:
        for future in as_completed(futures):
            job, opsets = futures[future]
            try:
                yield from future.result()
            except Exception as error:  # not the model's fault, so with no fingerprint these are run again
                detail = f"The executor failed: {type(error).__name__}: {first_line(error)}"
                yield from (Cell(job.name, opset, "crash", detail) for opset in opsets)
    finally:
        for future in futures:
            future.cancel()
