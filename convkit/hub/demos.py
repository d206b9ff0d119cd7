"""Load a demo by name, with example inputs."""

from __future__ import annotations

from typing import Any

import torch

from convkit.formats.torch.module import ModuleSource
from convkit.formats.torch.randomness import own_generator
from convkit.hub.models.demos import Clipped, ResidualNet, Transformer
from convkit.mapping.source import Request


def load_demo(request: Request) -> ModuleSource:
    """The demo with the same weights every time. The user's random state is left alone."""
    model: torch.nn.Module
    with own_generator():
        if request.what == "demo":
            model, axes = Transformer(), {0: "batch", 1: "sequence"}
            inputs = {"input_ids": torch.randint(256, (2, 12)), "attention_mask": torch.ones(2, 12, dtype=torch.int64)}
        elif request.what == "demo-cnn":
            model, axes = ResidualNet(), {0: "batch"}
            inputs = {"pixel_values": torch.randn(2, 3, 32, 32)}
        else:
            model, axes = Clipped(), {0: "batch"}
            inputs = {"features": torch.randn(4, 16)}
    dynamic: Any = dict.fromkeys(inputs, axes) if request.dynamic_shapes is None else request.dynamic_shapes
    given = inputs if request.inputs is None else request.inputs
    return ModuleSource(model.eval(), given, request.other_inputs, dynamic, name=request.what, share=True, state=False)
