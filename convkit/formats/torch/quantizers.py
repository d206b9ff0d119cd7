"""What quantization-aware training leaves in a model, as one op that a trace can hold."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.ao.quantization import FakeQuantize, FusedMovingAvgObsFakeQuantize

from convkit.formats.torch import compat
from convkit.system.errors import ConvkitError

_LIBRARY = torch.library.Library("convkit", "FRAGMENT")
_LIBRARY.define("fake_quantize(Tensor x, Tensor scale, Tensor zero, int? axis, int low, int high) -> Tensor")
torch.library.register_fake("convkit::fake_quantize", lambda x, *_: torch.empty_like(x), lib=_LIBRARY)


@torch.library.impl(_LIBRARY, "fake_quantize", "CompositeExplicitAutograd")
def _rounded(x: Tensor, scale: Tensor, zero: Tensor, axis: int | None, low: int, high: int) -> Tensor:
    scale, zero = (each.reshape([-1 if index == axis else 1 for index in range(x.ndim)]) for each in (scale, zero))
    return ((((x * (1 / scale)).round() + zero).clamp(low, high) - zero) * scale).to(x.dtype)


def _per_channel(input: Tensor, scale: Any, zero_point: Any, axis: int | None, quant_min: int, quant_max: int) -> Any:
    scale, zero = (each if isinstance(each, Tensor) else torch.tensor(each) for each in (scale, zero_point))
    return torch.ops.convkit.fake_quantize(input, scale, zero, axis, quant_min, quant_max)


def _per_tensor(input: Tensor, scale: Any, zero_point: Any, quant_min: int, quant_max: int) -> Any:
    return _per_channel(input, scale, zero_point, None, quant_min, quant_max)


def _learnt(x: Tensor, scale: Tensor, zero: Tensor, axis: int | None, low: int, high: int, _: float = 1) -> Any:
    """A zero point that is learnt is a float. The last argument scales gradients."""
    return _per_channel(x, scale, zero.round().clamp(low, high).int(), axis, low, high)


SPELLINGS: dict[Any, Callable[..., Any]] = {
    torch.fake_quantize_per_tensor_affine: _per_tensor,
    torch.fake_quantize_per_channel_affine: _per_channel,
    compat.function("_fake_quantize_learnable_per_channel_affine"): _learnt,
    compat.function("_fake_quantize_learnable_per_tensor_affine"): lambda x, scale, zero, *more: _learnt(
        x, scale, zero, None, *more
    ),
}


class Quantizers:
    """A model's `FakeQuantize` layers. Each asks its buffers whether it is on, which a trace cannot read."""

    def __init__(self, module: nn.Module) -> None:
        self.calls: dict[FakeQuantize, Callable[[Tensor], Tensor]] = {}
        for name, part in module.named_modules():
            if isinstance(part, FakeQuantize) and type(part).__module__.startswith("torch."):
                if part.observer_enabled.any():
                    raise ConvkitError(
                        f"The observer of {name} is on, so each call moves its scale. "
                        "Call model.apply(torch.ao.quantization.disable_observer) first."
                    )
                is_on = part.fake_quant_enabled.any()
                self.calls[part] = partial(_quantized, part, _as_called(part)) if is_on else lambda x: x
            elif ".nn.quantized" in (kind := type(part).__module__) and kind.startswith("torch."):
                if not isinstance(part, torch.ao.nn.quantized.FloatFunctional):
                    raise ConvkitError(
                        f"{name or type(part).__name__} computes on torch's packed integers, which cannot be captured. "
                        "Pass the model as it was before torch.ao.quantization.convert, which gives Q/DQ nodes."
                    )

    @contextmanager
    def settled(self) -> Iterator[None]:
        for part, call in self.calls.items():
            vars(part)["forward"] = call
        try:
            yield
        finally:
            for part in self.calls:
                del vars(part)["forward"]


def _as_called(part: Any) -> Any:
    """What holds the scale that a call uses. The fused kind works it out from the observed range, in each call."""
    if not isinstance(part, FusedMovingAvgObsFakeQuantize):
        return part
    twin, channels = copy.deepcopy(part), part.activation_post_process.min_val
    with suppress(RuntimeError):  # it has observed nothing, and the model's own call says so
        twin(channels.new_zeros(*[1] * max(part.ch_axis, 0), channels.numel(), 1))
    return part if twin.scale.equal(part.scale) and twin.zero_point.equal(part.zero_point) else twin


def _quantized(part: Any, grid: Any, x: Tensor) -> Any:
    observer, axis = part.activation_post_process, part.ch_axis if part.is_per_channel else None
    return _per_channel(x, grid.scale, grid.zero_point, axis, observer.quant_min, observer.quant_max)
