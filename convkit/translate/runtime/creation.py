"""New tensors, random ones included."""

import functools
import math
import numbers
from typing import Any

import numpy as np
import paddle

from convkit.translate.runtime import rand, randn
from convkit.translate.runtime.base import (
    cast,
    category,
    common_dtype,
    dtype_name,
    finish,
    moved,
    op,
    promote,
    shape_of,
    sizes_of,
    wider_dtype,
)
from convkit.translate.runtime.operators import op_number

SERVES = ("torch",)


def _dtype(options: Any, default: Any = None) -> Any:
    return dtype_name(options.get("dtype") or default or paddle.get_default_dtype())


def _computed(values: Any, options: Any, default: Any = None) -> Any:
    """A new tensor of values that NumPy worked out."""
    return finish(cast(paddle.to_tensor(values), _dtype(options, default)), **options)


def _like(input: Any, options: Any) -> Any:
    return {**options, "dtype": options.get("dtype") or input.dtype, "device": options.get("device") or input.device}


def _plain_data(data: Any, leaves: Any) -> Any:
    """Nested lists of numbers. `leaves` gets the numbers, arrays and tensors that they come from."""
    if not isinstance(data, (paddle.Tensor, np.ndarray, np.generic, numbers.Number)):
        return [_plain_data(item, leaves) for item in data]
    leaves.append(data)
    return data.item() if isinstance(data, paddle.Tensor) and data.size == 1 else np.asarray(data).tolist()


def tensor(data: Any, **options: Any) -> Any:
    """A copy of `data`. Python floats take the default dtype, and NumPy's keep their own."""
    if paddle.is_tensor(data):
        return finish(data.detach().clone(), **options)
    if isinstance(data, np.ndarray):
        return finish(paddle.to_tensor(np.array(data, order="C")), **options)
    leaves: list[Any] = []
    array = np.array(_plain_data(data, leaves))
    dtypes = {dtype_name(leaf.dtype) if hasattr(leaf, "dtype") else common_dtype(leaf) for leaf in leaves}
    return _computed(array, options, functools.reduce(wider_dtype, dtypes) if dtypes else None)


def from_numpy(ndarray: Any) -> Any:
    """A tensor that shares the array's memory. Paddle's own `from_numpy` copies."""
    if paddle.in_dynamic_mode() and ndarray.flags.writeable and ndarray.size and min(ndarray.strides, default=1) > 0:
        return paddle.from_dlpack(ndarray)
    return paddle.to_tensor(ndarray.copy(), place="cpu")


def as_tensor(data: Any, dtype: Any = None, device: Any = None) -> Any:
    """`data` as a tensor, sharing its memory if the dtype allows."""
    if isinstance(data, np.ndarray):
        data = from_numpy(data)
    return moved(cast(data, dtype), device) if paddle.is_tensor(data) else tensor(data, dtype=dtype, device=device)


@op
def full(size: Any, fill_value: Any, **options: Any) -> Any:
    """One value throughout. The dtype follows `fill_value`; Paddle's is float32 unless told."""
    dtype = _dtype(options, common_dtype(fill_value))
    return finish(paddle.full(shape_of((), size), op_number(fill_value), dtype), **options)


def full_like(input: Any, fill_value: Any, **options: Any) -> Any:
    """One value throughout, in the shape, dtype and device of `input` unless told otherwise."""
    return full(sizes_of(input), fill_value, **_like(input, options))


@op
def eye(n: Any, m: Any = None, **options: Any) -> Any:
    """Ones on the diagonal, and zeros elsewhere."""
    return finish(paddle.eye(int(n), None if m is None else int(m)), **{**options, "dtype": _dtype(options)})


@op
def arange(start: Any = 0, end: Any = None, step: Any = 1, **options: Any) -> Any:
    """Numbers from `start` up to `end`, in steps.

    Integers only if all three bounds are; computed in double precision, as torch does.
    """
    start, end = (0, start) if end is None else (start, end)
    start, end, step = op_number(start), op_number(end), op_number(step)
    dtype = _dtype(options, common_dtype(start, end, step))
    if any(map(paddle.is_tensor, (start, end, step))):  # a size of an exported model
        return finish(paddle.arange(start, end, step, dtype), **options)
    count = math.ceil((end - start) / step)
    if category(dtype) == 1 and int(step):  # torch truncates the bounds, and for int64 it counts anew
        start, end, step = int(start), int(end), int(step)
        count = math.ceil((end - start) / step) if dtype == "int64" else count
    values = start + step * np.arange(count)
    return _computed(values, options, dtype)


def inclusive_range(start: Any, end: Any, step: Any = 1, **options: Any) -> Any:
    """torch's old `range`: floats, and the end is included."""
    values = start + step * np.arange(math.floor((end - start) / step) + 1)
    return _computed(values, options)


def _ends(start: Any, end: Any, options: Any) -> Any:
    return [op_number(bound) if category(_dtype(options)) >= 2 else int(bound) for bound in (start, end)]


@op
def linspace(start: Any, end: Any, steps: Any, **options: Any) -> Any:
    """`steps` evenly spaced points, with both ends."""
    start, end = _ends(start, end, options)
    values = np.linspace(start, end, int(steps))
    return _computed(values, options)


@op
def logspace(start: Any, end: Any, steps: Any, base: Any = 10.0, **options: Any) -> Any:
    """`base` to the power of evenly spaced points."""
    start, end = _ends(start, end, options)
    values = np.logspace(start, end, int(steps), base=base)
    return _computed(values, options)


class Generator:
    """A stream of random numbers of its own. A seed repeats it, but does not give torch's numbers."""

    def __init__(self, device: Any = "cpu") -> None:
        self.device = device
        self.manual_seed(67280421310721)

    def manual_seed(self, seed: Any) -> Any:
        self._seed, self.stream = int(seed), np.random.default_rng(int(seed) % 2**64)
        return self

    def initial_seed(self) -> Any:
        return self._seed


default_generator = Generator()


def manual_seed(seed: Any) -> Any:
    """Seed Paddle's generator. Runs repeat, but the numbers are not torch's."""
    paddle.seed(int(seed) % 2**63)
    return default_generator.manual_seed(seed)


def get_rng_state() -> Any:
    """Paddle's own record of its generator, which only `set_rng_state` can read; torch's is a tensor."""
    return paddle.get_rng_state("cpu")


def set_rng_state(new_state: Any) -> None:
    """Go back to what `get_rng_state` gave, so that the same numbers are drawn again."""
    paddle.set_rng_state(new_state, "cpu")


def _draw(native: Any, shape: Any, generator: Any, options: Any) -> Any:
    dtype, name = _dtype(options), "standard_normal" if native is paddle.randn else "random"
    if category(dtype) == 3:
        real, imaginary = (_draw(native, shape, generator, {}) for _ in range(2))
        values = paddle.complex(real, imaginary) * (0.5**0.5 if name == "standard_normal" else 1.0)
    elif generator is None:
        values = native(shape, "float64" if dtype == "float64" else "float32")
    else:
        values = paddle.to_tensor(np.asarray(getattr(generator.stream, name)(shape)))
    return finish(cast(values, dtype), **options)


@op
def randint(low: Any = 0, high: Any = None, size: Any = None, *, generator: Any = None, **options: Any) -> Any:
    """Whole numbers from `low` up to `high`. One bound is the upper one, and the size follows it."""
    if size is None or high is None:
        low, high, size = 0, low, high if size is None else size
    values = rand(size, generator=generator, dtype="float64") * float(high - low)
    return finish(cast(values.floor().astype("int64") + int(low), _dtype(options, "int64")), **options)


def randint_like(input: Any, low: Any = 0, high: Any = None, **options: Any) -> Any:
    """Whole numbers from `low` up to `high`, in the shape and dtype of `input`."""
    return randint(*((0, low) if high is None else (low, high)), sizes_of(input), **_like(input, options))


@op
def randperm(n: Any, *, generator: Any = None, **options: Any) -> Any:
    """The numbers below `n`, shuffled."""
    native = generator is None and n > 0
    values = paddle.randperm(int(n)) if native else paddle.to_tensor((generator or Generator()).stream.permutation(n))
    return finish(values, **options)


@op
def normal(mean: Any = 0.0, std: Any = 1.0, size: Any = None, *, generator: Any = None, **options: Any) -> Any:
    """Normal numbers. The mean and the deviation may be tensors, which are broadcast."""
    mean, std = promote(mean * 1.0, std * 1.0)
    size = paddle.broadcast_shape(sizes_of(mean), sizes_of(std)) if size is None else size
    return finish((mean + std * randn(size, generator=generator, dtype=mean.dtype)).detach(), **options)


class _TensorType(type):
    """`FloatTensor` and its kin: called with sizes they allocate, and called with data they convert."""

    dtype: Any
    device: Any

    def __call__(cls, *args: Any, device: Any = None, size: Any = None, data: Any = None) -> Any:
        dtype, given = cls.dtype or paddle.get_default_dtype(), args[0] if len(args) == 1 else data
        if paddle.is_tensor(given):
            made = (given if "float" in (cls.dtype or "float") else given.detach()).astype(cls.dtype or given.dtype)
        elif given is None or isinstance(given, (numbers.Integral, paddle.Size)):
            made = paddle.zeros(given if isinstance(given, paddle.Size) else size or args or [0], dtype)
        else:
            made = paddle.to_tensor(np.array(_plain_data(given, []))).astype(dtype)
        return moved(made, device or cls.device)

    def __instancecheck__(cls, value: Any) -> bool:
        same = paddle.is_tensor(value) and cls.dtype in (None, dtype_name(value.dtype))
        return same and (cls.dtype is None or value.place.is_gpu_place() == (cls.device == "cuda"))


def _tensor_type(dtype: Any, device: Any = None) -> Any:
    """A constructor such as `FloatTensor`: given sizes it allocates, and given data it converts."""
    return _TensorType("TensorType", (), {"dtype": dtype, "device": device})


Tensor = _tensor_type(None)
