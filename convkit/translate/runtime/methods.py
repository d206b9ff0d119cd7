"""Methods that only tensors have: conversions, new tensors like this one, and filling in place."""

import math
from typing import Any

import numpy as np
import paddle

from convkit.translate.runtime import rand_like, randn_like
from convkit.translate.runtime.aliasing import refuse_shift, write
from convkit.translate.runtime.base import cast, category, dtype_name, moved, op, refuse, shape_of, sizes_of
from convkit.translate.runtime.creation import _tensor_type, randint_like
from convkit.translate.runtime.elementwise import where
from convkit.translate.runtime.shapes import _swapped

SERVES = ("torch.Tensor",)
PREFIX = "tensor_"


def _converter(name: Any, dtype: Any) -> Any:
    """A cast. Unlike Paddle's, one to integers or booleans stops the gradient."""

    def call(input: Any, memory_format: Any = None) -> Any:
        return cast(input, dtype)

    return op(call, name)


def to(input: Any, *args: Any, **kwargs: Any) -> Any:
    """Move or cast a tensor or a layer. A layer's integer buffers keep their dtype, as in torch."""
    is_layer = isinstance(input, paddle.nn.Layer) and type(input).to is paddle.nn.Layer.to
    if not is_layer and not paddle.is_tensor(input):
        return input.to(*args, **kwargs)
    device, dtype = kwargs.get("device"), kwargs.get("dtype")
    flags = [arg for arg in args if isinstance(arg, bool)]  # non_blocking, then copy
    for arg in (*args, kwargs.get("other"), kwargs.get("tensor")):
        if arg is not None and paddle.is_tensor(arg):
            device, dtype = arg.device, arg.dtype
        elif isinstance(arg, (paddle.dtype, type)):
            dtype = arg
        elif arg is not None and not isinstance(arg, bool):
            device = arg
    if not is_layer:
        result = moved(cast(input, dtype), device)
        return result.clone() if result is input and (kwargs.get("copy") or flags[1:] == [True]) else result
    for held in (*input.parameters(), *input.buffers()):
        new = moved(cast(held, dtype if category(held.dtype) >= 2 else None), device)
        if new is not held:
            held.get_tensor()._share_data_with(new.get_tensor())
    return input


def cuda(input: Any, device: Any = None, non_blocking: bool = False) -> Any:
    """Move a tensor or a layer to a GPU. Paddle's layers have no such method."""
    if not isinstance(input, (paddle.Tensor, paddle.pir.Value, paddle.nn.Layer)):
        return input.cuda() if device is None else input.cuda(device)
    return to(input, "cuda" if device is None else device)


def _floats_to(name: Any, dtype: Any) -> Any:
    """Cast a layer's floats. Paddle's own method also casts its integer and boolean buffers."""

    def call(layer: Any) -> Any:
        is_plain = isinstance(layer, paddle.nn.Layer) and getattr(type(layer), name) is getattr(paddle.nn.Layer, name)
        return to(layer, dtype=dtype) if is_plain else getattr(layer, name)()

    return call


def tensor_type(input: Any, *args: Any, **kwargs: Any) -> Any:
    """Cast to a dtype or a tensor type; with no argument, the type's name. In Paddle, `type` is no method."""
    if not isinstance(input, (paddle.Tensor, paddle.pir.Value, paddle.nn.Layer)):
        return input.type(*args, **kwargs)
    kinds = {"Float": "float32", "Double": "float64", "Half": "float16", "BFloat16": "bfloat16", "Long": "int64"}
    kinds |= {"Int": "int32", "Short": "int16", "Char": "int8", "Byte": "uint8", "Bool": "bool"}
    wanted = args[0] if args else kwargs.get("dtype", kwargs.get("dst_type"))
    if wanted is None:
        kind = next(kind for kind, dtype in kinds.items() if dtype == dtype_name(input.dtype))
        return f"torch.{'cuda.' * ('gpu' in str(input.place))}{kind}Tensor"
    if isinstance(wanted, str):
        wanted = _tensor_type(
            kinds[wanted.rpartition(".")[2].removesuffix("Tensor")], "cuda" if "cuda" in wanted else None
        )
    if isinstance(wanted, paddle.dtype):
        return to(input, dtype=wanted)
    dtype = paddle.get_default_dtype() if wanted is paddle.Tensor else wanted.dtype
    return to(input, dtype=dtype, device=None if wanted is paddle.Tensor else wanted.device)


def _numpy(input: Any, *, force: bool = False) -> Any:
    """An array that shares the tensor's memory; Paddle's is a copy."""
    if isinstance(input, paddle.pir.Value):  # Paddle's would hand NumPy a placeholder, and export what comes of that
        raise NotImplementedError("What NumPy computes from a tensor cannot be exported. Use Paddle's functions.")
    shares = input.place.is_cpu_place() and 0 not in input.shape and input.dtype != paddle.bfloat16
    return np.from_dlpack(input.detach()) if shares else input.numpy()


tensor_numpy = op(_numpy, "numpy")  # Paddle's exporter deletes any call of the form `a.numpy(...)`


@op
def numel(input: Any) -> Any:
    """How many elements there are. A Python number; Paddle's is a tensor."""
    return math.prod(sizes_of(input))


nelement = op(numel, "nelement")


def contiguous(input: Any, memory_format: Any = None) -> Any:
    """The tensor itself, or a copy if it is a view with gaps. A memory format changes no value.

    Paddle's method turns the view itself into the copy, which cuts it off from its base.
    """
    if not isinstance(input, paddle.Tensor):
        return input if paddle.is_tensor(input) else input.contiguous()
    steps = zip(input.shape, input.strides, strict=True)
    dense = all(size == 1 or step == math.prod(input.shape[at + 1 :]) for at, (size, step) in enumerate(steps))
    return input if dense else input.clone()


def _where(input: Any, condition: Any, other: Any) -> Any:
    """This tensor where `condition` holds, and `other` elsewhere.

    As a method, the tensor comes before the condition.
    """
    return where(condition, input, other)


tensor_where = op(_where, "where")


@op
def new(input: Any, *args: Any, device: Any = None) -> Any:
    """A tensor of this dtype and device: given sizes it allocates, and given data it converts."""
    return _tensor_type(dtype_name(input.dtype), input.device)(*args, device=device)


@op
def copy_(input: Any, src: Any = None, non_blocking: bool = False, *, other: Any = None) -> Any:
    """Overwrite with another tensor's values. Broadcasts and casts `src`; Paddle's takes over its shape and dtype."""
    src = other if src is None else src
    refuse_shift(input, src)
    return fill_(input, src)


@op
def fill_(input: Any, value: Any) -> Any:
    """Set every element to one value, which may be a tensor."""
    return write(input, value if paddle.is_tensor(value) else paddle.full([], value, input.dtype))


@op
def fill_diagonal_(input: Any, fill_value: Any, wrap: bool = False) -> Any:
    """Set the diagonal to one value. With `wrap`, it starts again further down a tall matrix."""
    mask = np.zeros(input.shape, "bool")
    np.fill_diagonal(mask, True, wrap)
    return write(input, where(paddle.to_tensor(mask), fill_value, input))


@op
def apply_(input: Any, callable: Any) -> Any:
    """Replace each element by a Python function of it. Paddle's method calls the function once, on the tensor."""
    values = [callable(value) for value in input.numpy().ravel().tolist()]
    return write(input, paddle.to_tensor(np.array(values).reshape(sizes_of(input))))


@op
def log_normal_(input: Any, mean: Any = 1.0, std: Any = 2.0, *, generator: Any = None) -> Any:
    """Fill with numbers whose logarithm is normal."""
    return write(input, paddle.exp(mean + std * randn_like(input, generator=generator)))


@op
def uniform_(input: Any, a: Any = 0.0, b: Any = 1.0, *, to: Any = None, generator: Any = None) -> Any:
    """Fill with uniform numbers, by default from 0 to 1; Paddle's start at -1."""
    b = b if to is None else to
    if generator is None and input.dtype == paddle.float32:
        return write(input, paddle.uniform(sizes_of(input), "float32", float(a), float(b)))
    return write(input, a + (b - a) * rand_like(input, generator=generator))


@op
def normal_(input: Any, mean: Any = 0.0, std: Any = 1.0, *, generator: Any = None) -> Any:
    """Fill with normal numbers."""
    return write(input, mean + std * randn_like(input, generator=generator))


@op
def bernoulli(input: Any, p: Any = None, *, generator: Any = None) -> Any:
    """1 with each element's probability, or with `p`, and else 0."""
    chance = input.detach() if p is None else p
    return cast(rand_like(input, generator=generator, dtype=getattr(chance, "dtype", "float32")) < chance, input.dtype)


@op
def exponential_(input: Any, lambd: Any = 1.0, *, generator: Any = None) -> Any:
    """Fill with exponential numbers of rate `lambd`."""
    return write(input, -paddle.log1p(-rand_like(input, generator=generator)) / lambd)


@op
def random_(input: Any, start: Any, to: Any = None, *, generator: Any = None) -> Any:
    """Fill with random whole numbers from `start` up to `to`, or below the one bound that is given."""
    return write(input, randint_like(input, start, to, generator=generator))


@op
def get_device(input: Any) -> Any:
    """The number of the tensor's GPU, or -1."""
    return input.place.gpu_device_id() if input.place.is_gpu_place() else -1


@op
def resize_(input: Any, *sizes: Any, size: Any = None) -> Any:
    """Take a new shape, of any size. Keeps the leading elements; new ones are zero."""
    shape = shape_of(sizes, size)
    flat = paddle.concat([input.detach().flatten(), paddle.zeros([math.prod(shape)], input.dtype)])
    input.data = flat[: math.prod(shape)].reshape(shape).clone()
    return input


@op
def relu_(input: Any) -> Any:
    """Set the negative elements to zero."""
    return write(input, paddle.nn.functional.relu(input) if input.is_floating_point() else where(input < 0, 0, input))


@op
def retain_grad(input: Any) -> None:
    """Keep the gradient of a tensor that is no leaf. Paddle calls this `retain_grads`."""
    input.retain_grads()


@op
def backward(input: Any, gradient: Any = None, retain_graph: Any = None, create_graph: bool = False) -> None:
    """Add the gradient of this tensor to the `.grad` of every leaf that it depends on."""
    refuse(create_graph=create_graph)
    input.backward(gradient, bool(retain_graph))


def is_floating_point(input: Any) -> Any:
    """Whether the elements are floats. Of a tensor or of a dtype."""
    return category(getattr(input, "dtype", input)) == 2


@op
def squeeze_(input: Any, dim: Any = None) -> Any:
    """Drop axes of size 1 from the tensor itself."""
    return input if dim in ((), []) else input.squeeze_(dim)


@op
def transpose_(input: Any, dim0: Any, dim1: Any) -> Any:
    """Swap two axes of the tensor itself. Paddle's takes a permutation."""
    return paddle.transpose_(input, _swapped(input.ndim, dim0, dim1)) if input.ndim else input


@op
def t_(input: Any) -> Any:
    """Transpose a matrix itself."""
    return transpose_(input, 0, -1) if input.ndim > 1 else input
