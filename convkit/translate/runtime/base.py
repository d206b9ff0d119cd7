"""What the other helpers share: calling conventions, writing in place, and type promotion."""

import functools
import inspect
import numbers
import operator
from typing import Any

import numpy as np
import paddle

from convkit.translate.runtime.aliasing import write


def refuse(**arguments: Any) -> None:
    """Stop at an argument that Paddle cannot honour, rather than ignore it."""
    for name, value in arguments.items():
        if value:
            raise NotImplementedError(f"{name}={value!r} has no counterpart in Paddle")


def sizes_of(input: Any) -> Any:
    """The shape. While a model is exported, a size that is not fixed is a tensor, where Paddle has -1."""
    return [paddle.shape(input)[axis] if size < 0 else size for axis, size in enumerate(input.shape)]


def whole(size: Any) -> Any:
    """A size as a Python number, unless it is not known until an exported model runs."""
    return size if isinstance(size, paddle.pir.Value) else int(size.item() if paddle.is_tensor(size) else size)


def deliver(result: Any, out: Any) -> Any:
    """What `out=` does: the tensor takes the result's shape and values."""
    if out is None:
        return result
    if isinstance(out, (tuple, list)):
        return (
            type(result)(*map(deliver, result, out)) if hasattr(result, "_fields") else tuple(map(deliver, result, out))
        )
    if out.shape != result.shape:
        out.data = paddle.empty(result.shape, out.dtype)
    return write(out, result)


def op(function: Any, name: Any = None) -> Any:
    """Give a function NumPy's keywords. As a method, it leaves other objects to their own."""
    name = name or function.__name__
    own = inspect.signature(function).parameters
    spellings = {"axis": "dim", "keepdims": "keepdim", "x": "input", "a": "input", "x1": "input", "x2": "other"}
    spellings |= {"axis0": "dim0", "axis1": "dim1"}

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if args and not paddle.is_tensor(args[0]) and hasattr(args[0], name):
            return getattr(args[0], name)(*args[1:], **kwargs)
        return function(*args, **{key if key in own else spellings.get(key, key): v for key, v in kwargs.items()})

    call.__name__ = name
    return call


def with_out(decorator: Any) -> Any:
    """`op` for code that passes `out=`."""

    def decorate(function: Any, name: Any = None) -> Any:
        plain = decorator(function, name)

        @functools.wraps(plain)
        def call(*args: Any, **kwargs: Any) -> Any:
            is_foreign = args and not paddle.is_tensor(args[0]) and hasattr(args[0], plain.__name__)
            out = None if is_foreign else kwargs.pop("out", None)
            return deliver(plain(*args, **kwargs), out)

        return call

    return decorate


def kept(input: Any, *others: Any) -> Any:
    """`input`, or a copy if the backward pass, to it or to `others`, may need it after it is overwritten."""
    learns = any(paddle.is_tensor(each) and not each.stop_gradient for each in (input, *others))
    return input.clone() if learns and paddle.is_grad_enabled() else input


def all_learning(*tensors: Any) -> Any:
    """Some of Paddle's kernels crash unless all their operands want a gradient, or none does."""
    if all(each.stop_gradient for each in tensors):
        return tensors
    return [each.detach().requires_grad_() if each.stop_gradient else each for each in tensors]


def in_place(function: Any, tracked: bool = True) -> Any:
    """The form that writes into its first argument, as `add_` is to `add`. Gradients miss one that is not tracked."""

    @functools.wraps(function)
    def call(input: Any, *args: Any, **kwargs: Any) -> Any:
        old = kept(input, *args, *kwargs.values())
        target = input if tracked or input.stop_gradient else input.detach()
        written = write(target, function(old, *(old if arg is input else arg for arg in args), **kwargs))
        return written if target is input else input

    return op(call, f"{function.__name__}_")


def dtype_name(dtype: Any) -> str:
    """Such as `float32`, for one of Paddle's dtypes or Python's number types."""
    if isinstance(dtype, type):
        return {"float": "float64", "int": "int64", "complex": "complex128"}.get(dtype.__name__, dtype.__name__)
    return str(dtype).removeprefix("paddle.")


def category(dtype: Any) -> int:
    """0 for bool, 1 for integers, 2 for floats and 3 for complex numbers."""
    name = dtype_name(dtype)
    return 3 if "complex" in name else 2 if "float" in name else int(name != "bool")


def cast(input: Any, dtype: Any) -> Any:
    """Unlike Paddle's cast, one to integers stops the gradient."""
    if dtype is None or dtype_name(dtype) == dtype_name(input.dtype):
        return input
    return (input if category(dtype) >= 2 else input.detach()).astype(dtype_name(dtype))


def as_float(input: Any) -> Any:
    return input if category(input.dtype) >= 2 else input.astype(paddle.get_default_dtype())


def widened(function: Any, input: Any, *args: Any, **kwargs: Any) -> Any:
    """Call a Paddle function that has no kernel for bool and the small integers."""
    if dtype_name(input.dtype) in ("bool", "uint8", "int8", "int16"):
        return function(input.astype("int32"), *args, **kwargs).astype(input.dtype)
    return function(input, *args, **kwargs)


def wider_dtype(a: Any, b: Any) -> Any:
    if a == b or category(a) != category(b):
        if {a, b} == {"float64", "complex64"}:
            return "complex128"
        return a if category(a) >= category(b) else b
    if "bfloat16" in (a, b):
        return "float64" if "float64" in (a, b) else "float32"
    return np.promote_types(a, b).name


def common_dtype(*values: Any) -> Any:
    """torch's promotion: within a category, tensors with axes outrank those without, which outrank numbers."""
    ranks: list[list[str]] = [[], [], []]
    for value in values:
        if paddle.is_tensor(value):
            ranks[0 if value.ndim else 1].append(dtype_name(value.dtype))
        elif isinstance(value, (bool, np.bool_)):
            ranks[2].append("bool")
        elif isinstance(value, numbers.Integral):
            ranks[2].append("int64")
        else:
            ranks[2].append(paddle.get_default_dtype() if isinstance(value, numbers.Real) else "complex64")
    result = None
    for names in filter(None, ranks):
        name = functools.reduce(wider_dtype, names)
        if result is None or category(name) > category(result):
            result = name if result is None else wider_dtype(result, name)
    return result


def promote(*values: Any) -> Any:
    """Tensors and numbers, as tensors of their common dtype."""
    dtype = common_dtype(*values)
    place = next((value.place for value in values if isinstance(value, paddle.Tensor)), None)
    return [
        cast(value if paddle.is_tensor(value) else paddle.to_tensor(np.array(value), place=place), dtype)
        for value in values
    ]


def broadcast_tensors(*tensors: Any) -> Any:
    """Stretch tensors to one shape. They come one by one; Paddle takes a list."""
    if any(-1 in x.shape for x in tensors):
        return tuple(paddle.broadcast_tensors(list(tensors)))
    shape = np.broadcast_shapes(*(tuple(x.shape) for x in tensors))
    return tuple(x.expand(shape) for x in tensors)


def ntuple(value: Any, count: Any) -> Any:
    """One number for each of `count` axes."""
    value = value.tolist() if isinstance(value, (paddle.Tensor, np.ndarray)) else value
    values = list(value) if isinstance(value, (tuple, list)) else [value]
    return tuple(whole(item) for item in values * (count if len(values) == 1 else 1))


def shape_of(sizes: Any, size: Any = None) -> Any:
    """The shape in `zeros(2, 3)`, `zeros((2, 3))` or `zeros(size=(2, 3))`."""
    if size is not None or (len(sizes) == 1 and isinstance(sizes[0], (tuple, list))):
        sizes = sizes[0] if size is None else size
    return [whole(item) if paddle.is_tensor(item) else operator.index(item) for item in sizes]


def moved(input: Any, device: Any) -> Any:
    """`input` on a device that is named as torch names it."""
    if device is None or not paddle.in_dynamic_mode():
        return input
    name = f"gpu:{device}" if isinstance(device, int) else str(device).replace("cuda", "gpu")
    if name.startswith("cpu"):
        return input if input.place.is_cpu_place() else input.cpu()
    return input.to(name)


def finish(
    result: Any,
    *,
    dtype: Any = None,
    layout: Any = None,
    device: Any = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
    memory_format: Any = None,
) -> Any:
    """Apply the options that every creation function takes. Memory layout changes no value."""
    result = moved(cast(result, dtype), device)
    result.stop_gradient = not requires_grad
    return result


def new_parameter(*shape: Any, device: Any = None, dtype: Any = None, fill: Any = 0.0) -> Any:
    return paddle.nn.Parameter(moved(paddle.full(shape, fill, dtype_name(dtype or paddle.get_default_dtype())), device))


def along(input: Any, dim: Any, index: Any) -> Any:
    """`input` indexed on one axis."""
    return input[(slice(None),) * (dim % input.ndim) + (index,)]


def as_tuples(n: int, name: str = "parse") -> Any:
    """A function that gives a number as a tuple of `n`, and a sequence as a tuple."""
    return lambda value: tuple(value) if isinstance(value, (tuple, list)) else (value,) * n
