"""Gradients, devices, and switches that Paddle does not need."""

import contextlib
import enum
import functools
import importlib
import types
from typing import Any

import paddle

from convkit.translate.runtime.base import refuse


def Variable(data: Any, requires_grad: bool = False, volatile: bool = False) -> Any:
    """A new handle on the same memory, with no history."""
    result = data.detach()
    result.stop_gradient = not requires_grad
    return result


def _listed(values: Any) -> Any:
    return [values] if paddle.is_tensor(values) else None if values is None else list(values)


def grad(
    outputs: Any,
    inputs: Any,
    grad_outputs: Any = None,
    retain_graph: Any = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: Any = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> Any:
    """The gradients as a tuple, without adding them to any `.grad`."""
    refuse(is_grads_batched=is_grads_batched)
    inputs, unused = _listed(inputs), bool(allow_unused or materialize_grads)
    found = paddle.grad(_listed(outputs), inputs, _listed(grad_outputs), retain_graph, create_graph, True, unused)
    if materialize_grads:
        return tuple(paddle.zeros_like(x) if each is None else each for x, each in zip(inputs, found, strict=True))
    return tuple(found)


def backward_all(tensors: Any, grad_tensors: Any = None, retain_graph: Any = None, create_graph: bool = False) -> None:
    """One backward pass from several tensors."""
    refuse(create_graph=create_graph)
    paddle.autograd.backward(_listed(tensors), _listed(grad_tensors), bool(retain_graph))


class _Context:
    """The `ctx` of a custom function, with torch's names."""

    needs_input_grad: tuple[bool, ...]

    def save_for_backward(self, *tensors: Any) -> None:
        self.saved_tensors = self.saved_variables = tensors

    def mark_non_differentiable(self, *tensors: Any) -> None:
        self.constants = tensors


class Function:
    """A custom gradient. `backward` returns one value for each argument; Paddle's wants one for each tensor."""

    forward: Any
    backward: Any

    @classmethod
    @paddle.jit.not_to_static
    def apply(cls, *args: Any) -> Any:
        context = _Context()
        context.needs_input_grad = tuple(paddle.is_tensor(a) and not a.stop_gradient for a in args)
        learned = [arg for arg in args if paddle.in_dynamic_mode() and paddle.is_tensor(arg) and not arg.stop_gradient]

        class Bridge(paddle.autograd.PyLayer):
            @staticmethod
            def forward(ctx: Any, *_: Any) -> Any:
                given = [arg.detach() if paddle.is_tensor(arg) else arg for arg in args]
                result = cls.forward(*given) if hasattr(cls, "setup_context") else cls.forward(context, *given)
                if hasattr(cls, "setup_context"):
                    cls.setup_context(context, given, result)
                is_input = paddle.is_tensor(result) and any(result._is_shared_buffer_with(x) for x in learned)
                return result.clone() if is_input else result  # Paddle would take it for a change in place

            @staticmethod
            def backward(ctx: Any, *gradients: Any) -> Any:
                found = cls.backward(context, *gradients)
                found = found if isinstance(found, tuple) else (found,)
                wanted = [each for each, needed in zip(found, context.needs_input_grad, strict=False) if needed]
                return tuple(paddle.zeros_like(x) if g is None else g for x, g in zip(learned, wanted, strict=True))

        return Bridge.apply(*learned) if learned else Bridge.forward(None)


def no_grad(function: Any = None) -> Any:
    """Record no gradients. Also works as a decorator without parentheses, which Paddle's does not."""
    return paddle.no_grad() if function is None else paddle.no_grad()(function)


def inference_mode(mode: Any = True) -> Any:
    """As `no_grad`, which has the same effect on values."""
    return no_grad(mode) if callable(mode) else paddle.no_grad() if mode else paddle.enable_grad()


def checkpoint(
    function: Any,
    *args: Any,
    use_reentrant: Any = None,
    preserve_rng_state: bool = True,
    determinism_check: str = "",
    **kwargs: Any,
) -> Any:
    """The same values and gradients, but the activations are kept, not computed again."""
    return (function if paddle.in_dynamic_mode() else paddle.jit.dy2static.Call(function))(*args, **kwargs)


def as_it_is(model: Any = None, *args: Any, **kwargs: Any) -> Any:
    """Compiling or scripting changes speed, not meaning, so the model or function stays as it is."""
    return as_it_is if model is None else model


def nothing(*args: Any, **kwargs: Any) -> None:
    """A hint about speed or memory, which changes no value."""


def _annotated(the_type: Any, the_value: Any) -> Any:
    """The value. Its type is for torch's compiler."""
    return the_value


def _asserted(condition: Any, message: Any) -> None:
    """An `assert` as a function."""
    if not condition:
        raise AssertionError(message)


def set_device(device: Any) -> None:
    """Make a GPU the default. A negative number does nothing, as in torch."""
    if not isinstance(device, int) or device >= 0:
        paddle.set_device(f"gpu:{device}" if isinstance(device, int) else str(device).replace("cuda", "gpu"))


def synchronize(device: Any = None) -> None:
    """Wait for the GPU. Paddle's raises where there is none."""
    if paddle.cuda.is_available():
        paddle.cuda.synchronize(device)


def empty_cache() -> None:
    """Give unused GPU memory back. Paddle's raises where there is no GPU."""
    if paddle.cuda.is_available():
        paddle.cuda.empty_cache()


def unavailable() -> Any:
    """Paddle has no such backend."""
    return False


def current_accelerator(check_available: bool = False) -> Any:
    """The GPU, or nothing."""
    return paddle.device("cuda") if paddle.cuda.is_available() else None


def get_default_dtype() -> Any:
    """The dtype of new float tensors. A dtype; Paddle's is a string."""
    return getattr(paddle, paddle.get_default_dtype())


class autocast(contextlib.nullcontext[Any], contextlib.ContextDecorator):
    """The block runs in full precision, which is slower than torch's mixed precision and no less exact."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(self)


class GradScaler:
    """Full precision needs no loss scaling, so this behaves as torch's does when it is disabled."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.unscale_ = self.update = self.load_state_dict = nothing
        self.state_dict, self.is_enabled, self.get_scale = dict, unavailable, functools.partial(float, 1)

    def scale(self, outputs: Any) -> Any:
        return outputs

    def step(self, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        return optimizer.step(*args, **kwargs)


class plainly(autocast):
    """The block picks a kernel or labels a profile, which changes no value, so it simply runs."""


SDPBackend = enum.Enum("SDPBackend", "ERROR OVERRIDEABLE MATH FLASH_ATTENTION EFFICIENT_ATTENTION CUDNN_ATTENTION")


settings = types.SimpleNamespace(
    cudnn_benchmark=False, cudnn_deterministic=False, cudnn_enabled=True, cudnn_allow_tf32=True,
    cuda_matmul_allow_tf32=False,
)  # fmt: skip


class named_device(paddle.device.Device):
    """A device by torch's name. Paddle's own refuses `mps`, and forgets the index of a CPU."""

    def __new__(cls, type: Any = "cpu", index: Any = None, device: Any = None) -> Any:
        name = type if device is None else device
        name = f"cuda:{name}" if isinstance(name, int) else str(name)
        made = str.__new__(cls, name if index is None else f"{name}:{index}")
        kind, _, number = made.partition(":")
        made._dev_type, made._index = kind, int(number) if number else None
        return made

    def __init__(self, type: Any = "cpu", index: Any = None, device: Any = None) -> None:
        pass

    def __str__(self) -> str:
        return self[:]

    def __reduce__(self) -> Any:
        return str, (self[:],)


def SummaryWriter(log_dir: Any = None, **kwargs: Any) -> Any:
    """TensorBoard's writer needs torch. That of the tensorboardX package has the same methods, and does not."""
    return importlib.import_module("tensorboardX").SummaryWriter(log_dir, **kwargs)
