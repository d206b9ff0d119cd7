"""Keep what a module does when it is called, where torch would do something else while it traces."""

from __future__ import annotations

import inspect
import sys
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import nn

from convkit.formats.torch.calling import Arguments
from convkit.formats.torch.quantizers import Quantizers


class EagerCaller:
    """Calls one method of a module, for real or in a trace."""

    def __init__(self, module: nn.Module, method: str) -> None:
        self.method, self.quantizers = method, Quantizers(module)
        self.with_gradients: list[bool] | None = None
        """For a model that runs only with gradients on, whether each input requires one."""
        self.encoders = [part for part in module.modules() if isinstance(part, nn.TransformerEncoder)]
        self.tagged = [
            (part, name, vars(weight))
            for part in module.modules()
            for name, weight in (*part.named_parameters(recurse=False), *part.named_buffers(recurse=False))
            if vars(weight)
        ]

    def __call__(self, module: nn.Module, call: Arguments) -> Any:
        with ExitStack() as hooks:
            if torch.compiler.is_exporting():
                hooks.enter_context(self.quantizers.settled())
                for part, name, attributes in self.tagged:  # a weight's data-free twin has none of them
                    twin = vars(getattr(part, name))
                    twin.update(attributes | twin)
                for encoder in filter(_skips_padding, self.encoders):
                    hook = partial(_without_padding, encoder)
                    hooks.enter_context(encoder.layers[-1].register_forward_hook(hook, with_kwargs=True))
            if self.with_gradients is not None:
                hooks.enter_context(torch.enable_grad())
                pairs = zip(call.tensors().values(), self.with_gradients, strict=True)
                call = call.with_tensors([x.detach().requires_grad_() if needs else x for x, needs in pairs])
            return getattr(module, self.method)(*call.args, **call.kwargs)


def _skips_padding(encoder: nn.TransformerEncoder) -> bool:
    fast = torch.backends.mha.get_fastpath_enabled() and getattr(encoder, "use_nested_tensor", False)
    return bool(fast and len(encoder.layers) and not encoder.layers[0].training)


def _without_padding(encoder: nn.Module, layer: nn.Module, args: Any, kwargs: Any, y: torch.Tensor) -> torch.Tensor:
    """If every row is padded on the right alone, the encoder runs on nested tensors and pads the result with zeros."""
    padding = kwargs.get("src_key_padding_mask")
    if padding is None or kwargs.get("src_mask") is not None or y.ndim != 3 or not _is_running(encoder):
        return y
    padded = padding != 0
    on_the_right = (padded == (padded.cumsum(1) > 0)).all()
    return y.masked_fill((padded & on_the_right)[..., None], 0)


def _is_running(encoder: nn.Module) -> bool:
    """Whether torch's own `forward` calls the layers, and not the user's loop over them."""
    frame: Any = sys._getframe()
    code = inspect.unwrap(nn.TransformerEncoder.forward).__code__
    while frame and not (frame.f_code is code and frame.f_locals["self"] is encoder):
        frame = frame.f_back
    return frame is not None
