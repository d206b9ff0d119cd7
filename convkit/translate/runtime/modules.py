"""What is done to whole layers: loading weights, clipping gradients, and reparametrising a weight."""

import collections
from typing import Any

import paddle
import paddle.nn.functional as F

from convkit.translate.runtime.aliasing import write
from convkit.translate.runtime.base import cast
from convkit.translate.runtime.elementwise import clamp
from convkit.translate.runtime.methods import numel
from convkit.translate.runtime.reductions import norm
from convkit.translate.runtime.shapes import split

SERVES = ("torch.nn.utils",)

_Incompatible = collections.namedtuple("_Incompatible", "missing_keys unexpected_keys")


def state_dict(layer: Any, *args: Any, **kwargs: Any) -> Any:
    """Detached tensors that share the weights' memory; Paddle gives the parameters, which refuse to be written to."""
    if not isinstance(layer, paddle.nn.Layer) or type(layer).state_dict is not paddle.nn.Layer.state_dict:
        return layer.state_dict(*args, **kwargs)
    options = dict(zip(("destination", "prefix", "keep_vars"), args, strict=False)) | kwargs
    found = collections.OrderedDict() if options.get("destination") is None else options["destination"]
    for name, value in layer.state_dict().items():
        found[options.get("prefix", "") + name] = value if options.get("keep_vars") else value.detach()
    return found


def load_state_dict(layer: Any, state_dict: Any, strict: bool = True, assign: bool = False) -> Any:
    """Set a layer's weights by name. A weight of the wrong shape raises; Paddle skips it with a warning."""
    if isinstance(layer, paddle.optimizer.lr.LRScheduler):
        return layer.set_state_dict(state_dict)
    if not isinstance(layer, paddle.nn.Layer):
        return layer.load_state_dict(state_dict, *([] if strict else [strict]))
    if type(layer).load_state_dict is not paddle.nn.Layer.load_state_dict:
        return layer.load_state_dict(state_dict, **({} if strict else {"strict": strict}))
    own = layer.state_dict()
    missing = [name for name in own if name not in state_dict and not name.endswith("num_batches_tracked")]
    unexpected = [name for name in state_dict if name not in own]
    given = {name: paddle.to_tensor(value) for name, value in state_dict.items() if name in own}
    errors = [
        f"size mismatch for {name}: {list(value.shape)} given, {list(own[name].shape)} needed"
        for name, value in given.items()
        if value.shape != own[name].shape
    ]
    errors += [f"Missing key(s) in state_dict: {missing}"] if strict and missing else []
    errors += [f"Unexpected key(s) in state_dict: {unexpected}"] if strict and unexpected else []
    if errors:
        raise RuntimeError("\n\t".join([f"Error(s) in loading state_dict for {type(layer).__name__}:", *errors]))
    for name, value in given.items():
        paddle.assign(value.detach().astype(own[name].dtype), own[name].detach())
    return _Incompatible(missing, unexpected)


def parameters(layer: Any, *args: Any, **kwargs: Any) -> Any:
    """A layer's parameters. An iterator, for `next`; Paddle's is a list."""
    found = layer.parameters(*args, **kwargs)
    return iter(found) if isinstance(layer, paddle.nn.Layer) else found


def layer_train(layer: Any, *args: Any, **kwargs: Any) -> Any:
    """Switch between training and inference.

    Paddle sets every flag at once, so a child's own `train` would never run.
    """
    result = layer.train(*args, **kwargs)
    if isinstance(layer, paddle.nn.Layer):
        for child in layer.sublayers():
            if type(child).train is not paddle.nn.Layer.train:
                child.train(child.training)
    return result


def layer_eval(layer: Any, *args: Any, **kwargs: Any) -> Any:
    """`train(False)`, as in torch; Paddle's `eval` does not call `train`."""
    if not isinstance(layer, paddle.nn.Layer) or type(layer).eval is not paddle.nn.Layer.eval:
        return layer.eval(*args, **kwargs)
    layer_train(layer, False)
    return layer


def _gradients(parameters: Any) -> Any:
    held = [parameters] if paddle.is_tensor(parameters) else parameters
    return [each.grad.detach() for each in held if each.grad is not None]


def clip_grad_value_(parameters: Any, clip_value: Any, foreach: Any = None) -> None:
    """Clamp each gradient in place."""
    for gradient in _gradients(parameters):
        write(gradient, clamp(gradient, -float(clip_value), float(clip_value)))


def clip_grad_norm_(
    parameters: Any, max_norm: Any, norm_type: Any = 2.0, error_if_nonfinite: bool = False, foreach: Any = None
) -> Any:
    """Scale all gradients alike so that their joint norm is at most `max_norm`, and return the norm before."""
    gradients, order = _gradients(parameters), float(norm_type)
    if not gradients:
        return paddle.zeros([])
    total = norm(paddle.stack([norm(gradient, order) for gradient in gradients]), order)
    if error_if_nonfinite and not bool(paddle.isfinite(total)):
        raise RuntimeError("the total norm of the gradients is not finite, so they cannot be clipped")
    scale = clamp(float(max_norm) / (total + 1e-6), max=1.0)
    for gradient in gradients:
        write(gradient, gradient * cast(scale, gradient.dtype))
    return total


def parameters_to_vector(parameters: Any) -> Any:
    """All the parameters in one flat tensor."""
    return paddle.concat([each.flatten() for each in parameters])


def vector_to_parameters(vec: Any, parameters: Any) -> None:
    """Fill the parameters, in turn, from one flat tensor."""
    held = list(parameters)
    for each, piece in zip(held, split(vec.detach(), [numel(each) for each in held]), strict=True):
        write(each.detach(), piece.reshape(each.shape))


class _Reparametrized:
    """A hook that computes a weight from other tensors before each call."""

    def __init__(self, name: str, weight: Any) -> None:
        self.name, self.weight = name, weight

    def __call__(self, layer: Any, inputs: Any) -> None:
        layer.__dict__[self.name] = self.weight(layer)  # not a buffer, which Paddle would make of it


def spectral_norm(
    module: Any, name: str = "weight", n_power_iterations: Any = 1, eps: float = 1e-12, dim: Any = None
) -> Any:
    """Divide a weight by its largest singular value, which is estimated a little better at each training call."""
    dim = int(any("Transpose" in kind.__name__ for kind in type(module).__mro__)) if dim is None else dim

    def divided(layer: Any) -> Any:
        weight, u, v = (getattr(layer, f"{name}_{part}") for part in ("orig", "u", "v"))
        matrix = paddle.moveaxis(weight, dim, 0).reshape([u.shape[0], -1])
        for _ in range(n_power_iterations if layer.training else 0):
            paddle.assign(F.normalize(paddle.matmul(u, matrix.detach()), axis=0, epsilon=eps), v)
            paddle.assign(F.normalize(paddle.matmul(matrix.detach(), v), axis=0, epsilon=eps), u)
        return weight / (u.clone().unsqueeze(1) * matrix * v.clone()).sum()

    module.add_parameter(f"{name}_orig", held := module._parameters.pop(name))
    for part, size in (("u", held.shape[dim]), ("v", held.size // held.shape[dim])):
        module.register_buffer(f"{name}_{part}", F.normalize(paddle.randn([size], held.dtype), axis=0, epsilon=eps))
    module.__dict__[name] = held.detach()
    module.register_forward_pre_hook(_Reparametrized(name, divided))
    return module


def weight_norm(module: Any, name: str = "weight", dim: Any = 0) -> Any:
    """Split a weight into a length `_g` and a direction `_v`."""

    def length(v: Any) -> Any:
        others = [axis for axis in range(v.ndim) if dim in (None, -1) or axis != dim % v.ndim]
        return (v * v).sum(others, keepdim=dim not in (None, -1)).sqrt() if others else v.abs()

    def joined(layer: Any) -> Any:
        return getattr(layer, f"{name}_v") * (getattr(layer, f"{name}_g") / length(getattr(layer, f"{name}_v")))

    module.__dict__[name] = held = module._parameters.pop(name).detach()
    module.add_parameter(f"{name}_g", paddle.nn.Parameter(length(held)))
    module.add_parameter(f"{name}_v", paddle.nn.Parameter(held.clone()))
    module.register_forward_pre_hook(_Reparametrized(name, joined))
    return module


def _made_plain(module: Any, name: str, parts: Any) -> Any:
    for key, hook in list(module._forward_pre_hooks.items()):
        if isinstance(hook, _Reparametrized) and hook.name == name and hasattr(module, f"{name}_{parts[0]}"):
            training, module.training = module.training, False
            weight, module.training = hook.weight(module).detach(), training
            del module._forward_pre_hooks[key]
            for part in parts:
                delattr(module, f"{name}_{part}")
            setattr(module, name, paddle.nn.Parameter(weight))
            return module
    raise ValueError(f"{module} has no such norm on '{name}'")
