"""The part of verification that runs the user's code, in a child process for each framework."""

from __future__ import annotations

import dataclasses
import importlib
import os
import random
import sys
import traceback
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from convkit.ir.graph import Array
from convkit.system.errors import ConvkitError, RunError, first_line

Values = dict[str, Array]
Calls = dict[str, "Call"]
ROOT = "model"
ENTRY = "__convkit_entry__"


@dataclass(frozen=True)
class Job:
    """What to build and run. `folders` go on the path, and the first is the project's root."""

    expression: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    checkpoint: Path | None
    layers: bool = False
    gradients: bool = False
    steps: int = 0
    folders: list[str] = field(default_factory=list)
    module: str = ""


@dataclass
class Call:
    """One call of a module. Its name is the module's path, with a number from the second call on."""

    parent: str
    inputs: Values
    outputs: Values = field(default_factory=dict)
    op: str = ""
    place: tuple[str, int] = ("", 0)


@dataclass
class Record:
    """What one side computed. Calls are in the order in which they ended."""

    outputs: Values = field(default_factory=dict)
    calls: Calls = field(default_factory=dict)
    isolated: Calls = field(default_factory=dict)
    gradients: Values = field(default_factory=dict)
    losses: list[float] = field(default_factory=list)
    weights: Values = field(default_factory=dict)
    rate: float = 0.0
    is_random: bool = False
    error: str = ""
    failed_in: str = ""
    met_gap: bool = False


def reference(job: Job, gaps: Iterable[tuple[str, int]] = ()) -> Record:
    """Build the torch model and run it, up to the first of the files' lines in `gaps`."""
    import torch

    torch.default_generator.manual_seed(0)
    torch.set_default_dtype(torch.float32)
    torch.set_grad_enabled(True)
    record = Record()
    with _project(job), _watching_gaps(job, gaps, record), ExitStack() as later:
        later.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
        torch.backends.mha.set_fastpath_enabled(False)  # it skips the modules inside, which are to be compared
        try:
            with _places(torch.nn.Module, job) as places:
                model = _build(job, torch.nn.Module)
            if job.checkpoint:
                model.load_state_dict(torch.load(job.checkpoint, "cpu", weights_only=True))
            side = _Side(model, job, torch, lambda array: torch.from_numpy(array.copy()))
            if not job.checkpoint:
                _stir_weights(model, torch)
                _settle_spectral_norms(model, torch)
            _calibrate(side, torch)
            record.weights = _values(model.state_dict(), "")
            record.outputs = side.trace(record.calls)
            start = {name: torch.from_numpy(value) for name, value in record.weights.items()}
            model.load_state_dict(start, strict=False)  # a forward pass may change buffers
            record.is_random = any(not _same(v, record.outputs.get(k)) for k, v in side.trace(None).items())
            for name, call in record.calls.items():
                module = side.modules[name.partition("#")[0]]
                kind = type(module)
                call.op = f"torch.nn.{kind.__name__}" if kind.__module__.startswith("torch.nn.") else kind.__name__
                call.place = places.get(id(module), ("", 0))
            model.load_state_dict(start, strict=False)
            side.learn(record, torch.optim.SGD)
        except (Exception, SystemExit) as error:
            if not record.met_gap:
                raise RunError(f"The torch code fails: {_describe(error, job)}") from error
    return record


@contextmanager
def _watching_gaps(job: Job, gaps: Iterable[tuple[str, int]], record: Record) -> Iterator[None]:
    """End the run at the first line that has a gap."""
    watched: dict[str, set[int]] = {}
    for name, line in gaps:
        watched.setdefault(os.path.join(job.folders[0], *name.split("/")), set()).add(line)

    def trace(frame: Any, event: str, _: Any) -> Any:
        lines = watched.get(frame.f_code.co_filename)
        if lines and event == "line" and frame.f_lineno in lines:
            record.met_gap = True
            raise SystemExit
        return trace if lines else None

    before = sys.gettrace()
    sys.settrace(trace if watched else before)
    try:
        yield
    finally:
        sys.settrace(before)


def _stir_weights(model: Any, torch: Any) -> None:
    """A fresh weight that is one value throughout, as a gate of 0 is, would hide what it multiplies or adds."""
    with torch.no_grad():
        for weight in model.parameters():
            is_made = not isinstance(weight, torch.nn.parameter.UninitializedParameter) and weight.numel() > 0
            if is_made and weight.is_floating_point() and weight.requires_grad and bool(weight.min() == weight.max()):
                size = 0.5 if weight.numel() == 1 else 0.1 if weight.dim() == 1 else weight[0].numel() ** -0.5
                weight.add_(size * (0.5 + torch.rand_like(weight) if weight.numel() == 1 else torch.randn_like(weight)))


def _settle_spectral_norms(model: Any, torch: Any) -> None:
    """Until training settles them, they divide by a number near zero, which turns rounding into a mismatch."""
    from torch.nn.utils.spectral_norm import SpectralNorm

    from convkit.formats.torch.compat import pre_hooks

    for module in model.modules():
        for hook in pre_hooks(module):
            for _ in range(10 if isinstance(hook, SpectralNorm) else 0):
                with torch.no_grad():
                    hook.compute_weight(module, do_power_iteration=True)


def _calibrate(side: _Side, torch: Any) -> None:
    """Give fresh normalisation layers statistics that suit their inputs.

    A mean of 0 and a variance of 1 would hide a mistake in using them, and would let the signal
    of a deep, untrained model fade until any translation matches.
    """

    def fit(module: Any, args: Any) -> None:
        if args and bool((module.running_var == 1).all()) and (power := float(args[0].square().mean())) > 0:
            module.running_mean.add_(torch.rand_like(module.running_mean) * 0.2 * power**0.5)
            module.running_var.copy_((1 + torch.rand_like(module.running_var) * 0.2) * power)

    with ExitStack() as hooks:
        norms = [each for each in side.modules.values() if hasattr(each, "track_running_stats")]
        norms = [each for each in norms if getattr(each, "running_var", None) is not None]
        for module in norms:
            hooks.enter_context(module.register_forward_pre_hook(fit))
        if norms:
            side.trace(None)


def candidate(job: Job, expected: Record) -> Record:
    """Build the Paddle model, give it the reference's weights, and run it. A failure is part of the record."""
    import paddle

    from convkit.translate.runtime import SGD
    from convkit.translate.weights import as_torch_has_them, copy_weights

    paddle.seed(0)
    paddle.set_default_dtype("float32")
    paddle.set_grad_enabled(True)
    record, side = Record(rate=expected.rate), None

    def overwrite(tensor: Any, array: Array) -> None:
        if tensor.is_contiguous() and tensor.stop_gradient:
            paddle.assign(paddle.to_tensor(array).astype(tensor.dtype), tensor)

    with _project(job):
        try:
            model = copy_weights(expected.weights, _build(job, paddle.nn.Layer))
            for layer in model.sublayers(include_self=True):
                if hasattr(layer, "enable_nested_tensor"):  # torch's side ran without that, which zeroes the padding
                    layer.enable_nested_tensor = False
            side = _Side(model, job, paddle, paddle.to_tensor)
            record.outputs = side.trace(record.calls)
            if job.layers:
                copy_weights(expected.weights, model)  # a forward pass may change buffers
                side.trace(record.isolated, expected.calls, overwrite)
            copy_weights(expected.weights, model)
            side.learn(record, SGD)
            record.gradients = as_torch_has_them(record.gradients, model, expected.weights)
        except (Exception, SystemExit) as error:
            record.error, record.failed_in = _describe(error, job), side.open[-1] if side and side.open else ""
    return record


def checkpoint(job: Job, path: str) -> None:
    """Build the Paddle model, fill it from the job's checkpoint, and save its weights."""
    import paddle

    from convkit.translate.weights import copy_weights

    with _project(job):
        paddle.save(copy_weights(job.checkpoint, _build(job, paddle.nn.Layer)).state_dict(), path)


class _Side:
    """A model of either framework. They agree on the few methods that are used here."""

    def __init__(self, model: Any, job: Job, framework: Any, tensor: Callable[[Array], Any]) -> None:
        self.model, self.job, self.framework, self.tensor = model, job, framework, tensor
        root = "(model)" if ROOT in dict(model.named_children()) else ROOT
        self.modules = {name or root: module for name, module in model.named_modules()}
        self.open: list[str] = []
        model.train(False)

    def run(self) -> Any:
        def convert(value: Any) -> Any:
            if isinstance(value, (list, tuple)):
                return type(value)(map(convert, value))
            if isinstance(value, dict):
                return {key: convert(item) for key, item in value.items()}
            return self.tensor(value) if isinstance(value, np.ndarray) else value

        random.seed(0)
        np.random.seed(0)
        return self.model(*convert(self.job.args), **convert(self.job.kwargs))

    def trace(self, calls: Calls | None, given: Calls | None = None, overwrite: Any = None) -> Values:
        """Run once and fill `calls`. With `given`, every module's inputs and outputs are then set to those."""
        counts: Counter[str] = Counter()
        started: Calls = {}

        def correct(tree: Any, prefix: str, expected: Values) -> None:
            for name, value in _leaves(tree, prefix):
                if hasattr(value, "detach") and name in expected and list(value.shape) == list(expected[name].shape):
                    if expected[name].size and not _same(array_of(value), expected[name]):
                        overwrite(value, expected[name])

        def before(path: str, args: Any) -> None:
            counts[path] += 1
            name = path if counts[path] == 1 else f"{path}#{counts[path]}"
            started[name] = Call(self.open[-1] if self.open else "", _values(args, "input"))
            self.open.append(name)
            if given and name in given:
                correct(args, "input", given[name].inputs)

        def after(result: Any) -> None:
            assert calls is not None
            name = self.open.pop()
            calls[name] = dataclasses.replace(started.pop(name), outputs=_values(result, "output"))
            if given and name in given:
                correct(result, "output", given[name].outputs)

        hooks = []
        for path, module in self.modules.items() if calls is not None and self.job.layers else ():
            hooks.append(module.register_forward_pre_hook(lambda _, args, path=path: before(path, args)))
            hooks.append(module.register_forward_hook(lambda _, args, result: after(result)))
        with self.framework.no_grad():
            outputs = _values(self.run(), "output")
        for hook in hooks:
            hook.remove()
        return outputs

    def loss(self) -> Any:
        """The mean squared distance of the float outputs from fixed random targets."""
        stream = np.random.default_rng(0)
        outputs = [x for _, x in _leaves(self.run(), "") if hasattr(x, "detach") and "float" in str(x.dtype)]
        errors = (x.float() - self.tensor(stream.standard_normal(tuple(x.shape), "float32")) for x in outputs)
        terms = [(error**2).mean() for error in errors]
        loss = sum(terms[1:], terms[0]) if terms else None
        if loss is None or not loss.requires_grad:
            raise ConvkitError("no output depends on a parameter, so there are no gradients to compare")
        return loss

    def learn(self, record: Record, optimizer_class: Any) -> None:
        if not self.job.gradients and not self.job.steps:
            return
        fused = [each for each in self.modules.values() if hasattr(each, "could_use_cudnn")]
        for module in fused:  # Paddle's recurrent kernel has no gradient in inference
            module.training, module.dropout = True, 0.0
        self.loss().backward()
        found = {name: array_of(p.grad) for name, p in self.model.named_parameters() if p.grad is not None}
        record.gradients = found if self.job.gradients else {}
        size = float(np.sqrt(sum(np.square(gradient, dtype=float).sum() for gradient in found.values())))
        record.rate = record.rate or 0.02 / max(1.0, size)  # small enough that the steps do not diverge
        for module in self.modules.values():  # dropout stays off, because its masks would differ
            is_norm = hasattr(module, "running_mean") or "BatchNorm" in str(type(module).__mro__)
            module.training = is_norm or module in fused
        optimizer = optimizer_class(self.model.parameters(), lr=record.rate, momentum=0.9)
        for _ in range(self.job.steps):
            optimizer.zero_grad()
            loss = self.loss()
            loss.backward()
            optimizer.step()
            record.losses.append(loss.item())


def _leaves(tree: Any, name: str) -> Iterator[tuple[str, Any]]:
    if dataclasses.is_dataclass(tree) and not isinstance(tree, (type, Mapping)):
        tree = vars(tree)
    if isinstance(tree, (Mapping, list, tuple)):
        for key, item in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
            yield from _leaves(item, f"{name}.{key}" if name else str(key))
    elif hasattr(tree, "dtype") or isinstance(tree, (int, float)):
        yield name, tree


def array_of(value: Any) -> Array:
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.resolve_conj().resolve_neg() if hasattr(value, "resolve_conj") else value
        value = (value.float() if "bfloat16" in str(value.dtype) else value).numpy()
    return np.array(value)


def _values(tree: Any, name: str) -> Values:
    return {key: array_of(value) for key, value in _leaves(tree, name) if hasattr(value, "shape") or name == "output"}


def _same(a: Array, b: Array | None) -> bool:
    return b is not None and np.array_equal(a, b, equal_nan=a.dtype.kind in "fc")


def _build(job: Job, base: type) -> Any:
    random.seed(0)
    np.random.seed(0)
    names = vars(importlib.import_module(job.module))
    model = names[ENTRY]() if ENTRY in names else eval(job.expression, names)
    if callable(model) and not isinstance(model, base):
        model = model()
    if not isinstance(model, base):
        raise ConvkitError(f"{job.expression} gives a {type(model).__name__}, not a {base.__name__}")
    return model


@contextmanager
def _project(job: Job) -> Iterator[None]:
    """Import the project as a script in its folder would, and forget it afterwards: the child is used again."""
    before = sys.path[:], sys.argv, os.getcwd(), sys.dont_write_bytecode
    tops = (job.module.partition(".")[0], "paddle_compat")
    hidden = {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in tops}
    sys.path[:0], sys.argv, sys.dont_write_bytecode = job.folders, [job.module], True
    os.chdir(job.folders[0])
    known = set(sys.modules)
    try:
        yield
    finally:
        added = {name: vars(sys.modules[name]) for name in sys.modules.keys() - known if sys.modules[name]}
        places = {name: str(v.get("__file__") or next(iter(v.get("__path__") or ()), "")) for name, v in added.items()}
        for name, place in places.items():
            if place.startswith(tuple(job.folders)) and "site-packages" not in place:
                del sys.modules[name]
        sys.modules.update(hidden)
        sys.path[:], sys.argv, folder, sys.dont_write_bytecode = before
        os.chdir(folder)


@contextmanager
def _places(base: Any, job: Job) -> Iterator[dict[int, tuple[str, int]]]:
    """The line of the project that builds each module; for one of its own classes, where `forward` starts."""
    places: dict[int, tuple[str, int]] = {}
    original = base.__init__

    def noting(self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        forward = getattr(type(self).forward, "__code__", None)
        found = [(forward.co_filename, forward.co_firstlineno)] if forward else []
        found += [(frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(sys._getframe())]
        places[id(self)] = next(((name, line) for file, line in found if (name := _own(file, job))), ("", 0))

    base.__init__ = noting
    try:
        yield places
    finally:
        base.__init__ = original


def _own(file: str, job: Job) -> str:
    """A file's name within the project, if it is the project's."""
    inside = file.startswith(job.folders[0] + os.sep) and not Path(file).name.startswith("paddle_compat")
    return Path(file).relative_to(job.folders[0]).as_posix() if inside else ""


def _describe(error: BaseException, job: Job) -> str:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if _own(frame.filename, job)]
    place = f", at {_own(frames[-1].filename, job)}:{frames[-1].lineno}: {frames[-1].line}" if frames else ""
    return (str(error) if isinstance(error, ConvkitError) else f"{type(error).__name__}: {first_line(error)}") + place
