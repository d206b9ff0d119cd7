"""Build a module from the user's code, as their own script would, and load its checkpoint."""

from __future__ import annotations

import importlib
import pickle
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from convkit.formats.npz import read_npz
from convkit.formats.torch.turns import turn
from convkit.system.errors import ConvkitError, first_line, listed
from convkit.system.files import check_model_file
from convkit.system.limits import check_packing

_NESTED = ("state_dict", "model_state_dict", "model", "net")
_WRAPPERS = ("module.", "_orig_mod.", "model.")


@contextmanager
def built(path: Path, entry: str, weights: Path | None = None, *, trust: bool = False) -> Iterator[torch.nn.Module]:
    """The module that `entry`, such as `model:Net(10)`, gives. Its project can be imported until the block ends."""
    if not path.exists():
        raise ConvkitError(f"{path} does not exist.")
    name, colon, expression = entry.partition(":")
    if not colon or not all(part.isidentifier() for part in name.split(".")):
        name, expression = path.stem if path.is_file() else "", entry
    if not name or not expression.strip() or path.suffix == ".ipynb":
        raise ConvkitError(f"The entry {entry!r} must name a module of {path} and a call, as in model:Net(10).")
    with _importable(root := _root(path.absolute(), name), name):
        with turn(), torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            model = _evaluated(root, name, expression)
        if weights is not None:
            _load(model, weights, trust)
        yield model.eval()


def _root(path: Path, module: str) -> Path:
    """The folder from which `module` is imported: the project's own, or the one that holds its package."""
    top, folder = module.partition(".")[0], path if path.is_dir() else path.parent
    for root in (folder, folder / "src", *folder.parents):
        if (root / f"{top}.py").is_file() or (root / top).is_dir():
            return root
        if root != folder / "src" and root != folder and not (root / "__init__.py").is_file():
            break
    raise ConvkitError(f"{path} has no module {module!r}.")


@contextmanager
def _importable(root: Path, module: str) -> Iterator[None]:
    """Another project may have a module of the same name, before or afterwards. No bytecode is left in the project."""
    top, before = module.partition(".")[0], sys.dont_write_bytecode
    hidden = {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] == top}
    known, sys.dont_write_bytecode = set(sys.modules), True
    sys.path.append(str(root))
    importlib.invalidate_caches()
    try:
        yield
    finally:
        added = set(sys.modules) - known
        own = {name for name in added if "." not in name and _folder_of(sys.modules[name]) == root}
        for name in added:
            if name.partition(".")[0] in own:
                del sys.modules[name]
        del sys.path[len(sys.path) - 1 - sys.path[::-1].index(str(root))]
        sys.dont_write_bytecode = before
        sys.modules.update(hidden)


def _folder_of(module: Any) -> Path | None:
    """From where a top-level module was imported."""
    names = getattr(module, "__dict__", {})
    place = next(iter(names.get("__path__") or ()), None) or names.get("__file__")
    return Path(place).parent if isinstance(place, str) else None


def _evaluated(root: Path, name: str, expression: str) -> torch.nn.Module:
    """Only here does the project come first on the path, so that no file of it stands in for a library of ours."""
    arguments, sys.argv = sys.argv, [name]
    sys.path.insert(0, str(root))
    try:
        model = eval(expression.strip(), dict(vars(importlib.import_module(name))))
        model = model() if callable(model) and not isinstance(model, torch.nn.Module) else model
    except (Exception, SystemExit) as error:
        raise ConvkitError(f"Cannot build {name}:{expression}: {type(error).__name__}: {first_line(error)}") from error
    finally:
        sys.argv = arguments
        sys.path.remove(str(root))
    if not isinstance(model, torch.nn.Module):
        raise ConvkitError(f"{name}:{expression} gives a {type(model).__name__}, not a torch module.")
    return model


def _load(model: torch.nn.Module, path: Path, trust: bool) -> None:
    state, own = _read(path, trust), model.state_dict().keys()
    while isinstance(state, Mapping) and (key := next((k for k in _NESTED if k in state and k not in own), None)):
        if isinstance(state[key], torch.Tensor):
            break
        state = state[key]
    state = state.state_dict() if isinstance(state, torch.nn.Module) else state
    if not isinstance(state, Mapping):
        raise ConvkitError(f"{path} holds a {type(state).__name__}, not weights by name.")
    while state and own.isdisjoint(state):
        if not (prefix := next((p for p in _WRAPPERS if all(str(name).startswith(p) for name in state)), None)):
            break
        state = {name.removeprefix(prefix): value for name, value in state.items()}
    try:
        missing, unknown = model.load_state_dict(state, strict=False)
    except RuntimeError as error:
        raise ConvkitError(f"{path} does not fit the model: {' '.join(str(error).split())[:400]}") from error
    places = {name: x.data_ptr() for name, x in model.state_dict().items() if isinstance(x, torch.Tensor)}
    loaded = {place for name, place in places.items() if name not in missing}  # a tied weight is stored once
    missing = [name for name in missing if places.get(name) not in loaded]
    problems = [
        f"{words} {listed(names)}" for words, names in (("it lacks", missing), ("the model has no", unknown)) if names
    ]
    if problems:
        raise ConvkitError(f"{path} does not fit the model: {'; '.join(problems)}.")


def _read(path: Path, trust: bool) -> Any:
    check_model_file(path)
    if path.suffix.lower() == ".npz":
        return {name: torch.from_numpy(data) for name, data in read_npz(path).items()}
    check_packing(path, path.stat().st_size, path)
    try:
        if path.suffix.lower() == ".safetensors":
            from safetensors.torch import load_file

            return load_file(path)
        return torch.load(path, map_location="cpu", weights_only=not trust)
    except Exception as error:  # torch and pickle raise many kinds
        if isinstance(error, pickle.UnpicklingError) and "Unsupported global" in str(error):
            advice = "If you trust it, pass trust=True (--trust)."
            raise ConvkitError(f"{path} holds objects beside tensors, and loading those runs code. {advice}") from error
        raise ConvkitError(f"Cannot read {path} as a checkpoint of weights: {first_line(error)}") from error
