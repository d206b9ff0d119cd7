"""Saving and loading. Checkpoints that torch wrote are read without torch."""

import contextlib
import hashlib
import io
import os
import pickle
import re
import shutil
import urllib.parse
import urllib.request
import zipfile
from typing import Any

import numpy as np
import paddle

from convkit.translate.runtime.base import moved

SERVES = ("torch",)


def _restored(array: Any, requires_grad: Any, device: Any) -> Any:
    """NumPy has no bfloat16, and Paddle takes uint16 for it."""
    result = moved(paddle.to_tensor(array), device)
    result.stop_gradient = not requires_grad
    return result


def _restored_parameter(data: Any, requires_grad: bool = True, *_: Any) -> Any:
    return paddle.nn.Parameter(data, requires_grad)


class _Saver(pickle.Pickler):
    def persistent_id(self, value: Any) -> Any:
        if not paddle.is_tensor(value):
            return None
        return ("tensor", 1, id(value), value.numpy(), not value.stop_gradient, isinstance(value, paddle.nn.Parameter))


def save(
    obj: Any, f: Any, pickle_module: Any = None, pickle_protocol: Any = 4, _use_new_zipfile_serialization: bool = True
) -> None:
    """Pickle anything that holds tensors, whole layers included, for `load`. Paddle's `save` takes no layers."""
    with open(f, "wb") if isinstance(f, (str, os.PathLike)) else contextlib.nullcontext(f) as file:
        _Saver(file, max(pickle_protocol, 4)).dump(obj)


class _Loader(pickle._Unpickler):
    """Reads our pickles and torch's. Unless `trusted`, it builds only tensors and plain containers.

    The base is pickle's Python version: the C one allocates as much as a damaged index claims.
    """

    def __init__(self, file: Any, trusted: Any, device: Any, read_storage: Any = None) -> None:
        super().__init__(file, encoding="latin1")
        self.trusted, self.device, self.read_storage = trusted, device, read_storage
        self.storages: dict[str, Any] = {}
        self.tensors: dict[int, Any] = {}

    def find_class(self, module: Any, name: Any) -> Any:
        kinds = {"Float": "f4", "Double": "f8", "Half": "f2", "BFloat16": "u2", "Long": "i8", "Int": "i4"}
        kinds |= {"Short": "i2", "Char": "i1", "Byte": "u1", "Bool": "?", "ComplexFloat": "c8", "ComplexDouble": "c16"}
        if module.partition(".")[0] == "torch":
            if name.removesuffix("Storage") in kinds:
                return np.dtype(kinds[name.removesuffix("Storage")])
            if name in ("_rebuild_tensor", "_rebuild_tensor_v2", "_rebuild_parameter", "Size"):
                return {"_rebuild_parameter": _restored_parameter, "Size": tuple}.get(name, self.rebuild)
            raise pickle.UnpicklingError(f"the checkpoint holds a {module}.{name}; save its state_dict() instead")
        plain = {"OrderedDict", "Counter", "defaultdict", "dict", "set", "ndarray", "dtype", "_reconstruct", "scalar"}
        known = module in ("collections", "builtins", "numpy", "numpy.core.multiarray", "numpy._core.multiarray")
        if self.trusted or (known and name in plain) or (module, name) == ("_codecs", "encode"):
            return super().find_class(module, name)
        raise pickle.UnpicklingError(f"{module}.{name} could run code; if you trust the file, pass weights_only=False")

    def rebuild(self, storage: Any, offset: Any, shape: Any, strides: Any, requires_grad: bool = False, *_: Any) -> Any:
        width = storage.itemsize
        if np.prod(shape, dtype=float) > 1024 * (storage.size + 1):
            raise pickle.UnpicklingError(
                f"a tensor of shape {list(shape)} claims to be stored in {storage.size} numbers"
            )
        view = np.ndarray(shape, storage.dtype, storage, offset * width, [stride * width for stride in strides])
        return _restored(view.copy(), requires_grad, self.device)

    def persistent_load(self, identity: Any) -> Any:
        if identity[0] == "tensor":
            _, version, key, array, requires_grad, is_parameter = identity
            if version != 1:
                raise pickle.UnpicklingError(f"this helper cannot read checkpoints of format {version}")
            if key not in self.tensors:  # tied weights stay tied
                data = _restored(array, requires_grad, self.device)
                self.tensors[key] = _restored_parameter(data, requires_grad) if is_parameter else data
            return self.tensors[key]
        dtype, key = identity[1:3]
        if key not in self.storages:
            self.storages[key] = np.frombuffer(self.read_storage(key, dtype), dtype)
        return self.storages[key]


def _load_legacy(file: Any, trusted: Any, device: Any) -> Any:
    """torch's format before 1.6 puts the numbers after the pickle, so the pickle is read twice."""
    for _ in range(3):  # a magic number, a version and a description of the machine
        _Loader(file, False, None).load()
    start, dtypes, numbers = file.tell(), {}, {}
    scout: Any = _Loader(file, trusted, None, lambda key, dtype: dtypes.update({key: dtype}) or b"")
    scout.rebuild = lambda *_: paddle.zeros([1])
    scout.load()
    for key in _Loader(file, False, None).load():
        numbers[key] = file.read(int.from_bytes(file.read(8), "little") * dtypes[key].itemsize)
    file.seek(start)
    return _Loader(file, trusted, device, lambda key, dtype: numbers[key]).load()


def load(
    f: Any,
    map_location: Any = None,
    pickle_module: Any = None,
    *,
    weights_only: Any = True,
    mmap: Any = None,
    encoding: Any = None,
) -> Any:
    """Read what `save` or torch wrote. As in torch, objects that could run code need `weights_only=False`."""
    with open(f, "rb") if isinstance(f, (str, os.PathLike)) else contextlib.nullcontext(f) as opened:
        file = io.BytesIO(opened.read())
    trusted = weights_only is False or pickle_module is not None
    device = map_location if isinstance(map_location, str) else None
    head = file.getbuffer()[:32].tobytes()
    if head.startswith(b"PK"):
        archive = zipfile.ZipFile(file)
        root = next(name for name in archive.namelist() if name.endswith("/data.pkl")).removesuffix("data.pkl")
        pickled = io.BytesIO(archive.read(f"{root}data.pkl"))
        return _Loader(pickled, trusted, device, lambda key, dtype: archive.read(f"{root}data/{key}")).load()
    if (0x1950A86A20F9469CFC6C).to_bytes(10, "little") in head:
        return _load_legacy(file, trusted, device)
    return _Loader(file, trusted, device).load()


def _download_cache() -> Any:
    """The folder in which torch keeps what it downloads."""
    cache = os.path.join(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "torch")
    return os.path.expanduser(os.environ.get("TORCH_HOME", cache))


def hub_dir() -> Any:
    """The folder of torch's hub, within its cache."""
    return os.path.join(_download_cache(), "hub")


def load_state_dict_from_url(
    url: Any,
    model_dir: Any = None,
    map_location: Any = None,
    progress: bool = True,
    check_hash: bool = False,
    file_name: Any = None,
    weights_only: Any = False,
) -> Any:
    """Download a torch checkpoint into torch's own cache, unless it is there, and load its tensors."""
    folder = model_dir or os.path.join(hub_dir(), "checkpoints")
    path = os.path.join(folder, file_name or os.path.basename(urllib.parse.urlparse(url).path))
    if not os.path.exists(path):
        os.makedirs(folder, exist_ok=True)
        with urllib.request.urlopen(url) as response, open(f"{path}.partial", "w+b") as file:
            shutil.copyfileobj(response, file)
            file.seek(0)
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        expected = re.search(r"-([a-f0-9]*)\.", os.path.basename(path)) if check_hash else None
        if expected and not digest.startswith(expected[1]):
            raise RuntimeError(f'invalid hash value (expected "{expected[1]}", got "{digest}")')
        os.replace(f"{path}.partial", path)
    return load(path, map_location)
