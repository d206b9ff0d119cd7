"""One component of a diffusers pipeline, such as its UNet or its autoencoder."""

from __future__ import annotations

import inspect
import re
import shutil
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from convkit.formats.torch.axes import Axis
from convkit.formats.torch.calling import Arguments
from convkit.formats.torch.module import ModuleSource
from convkit.hub import checkpoint, sizes
from convkit.hub.repository import Repository
from convkit.mapping.source import Request
from convkit.system.errors import ConvkitError, listed, require
from convkit.system.limits import MADE_UP
from convkit.system.progress import stage
from convkit.system.quiet import without_logs

_HALVES = {"vae-encoder": "encode", "vae-decoder": "decode"}
_CHECKPOINT = re.compile(r"diffusion_pytorch_model(?:\.([a-z]\w*))?(?:-\d+-of-\d+)?\.(?:safetensors|bin)")
_AXES = {4: ("batch", "", "height", "width"), 3: ("batch", "sequence", ""), 2: ("batch", ""), 1: ("batch",)}


class _Half(nn.Module):
    """An autoencoder's first or second half, under Optimum's names."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model, self.training = model, False


class _Decoder(_Half):
    def forward(self, latent_sample: Tensor) -> dict[str, Tensor]:
        return {"sample": self.model.decode(latent_sample).sample}


class _Encoder(_Half):
    def forward(self, sample: Tensor) -> dict[str, Tensor]:
        result = self.model.encode(sample)[0]
        return {"latent_sample": result} if isinstance(result, Tensor) else {"latent_parameters": result.parameters}


def load_component(name: str, repository: Repository, settings: dict[str, Any], request: Request) -> ModuleSource:
    """The model that the config's `_class_name` names, in float32."""
    diffusers, declared = require("diffusers", "diffusers"), str(settings["_class_name"])
    with checkpoint.explained(repository):
        kind = getattr(diffusers, declared, None)
    if not (isinstance(kind, type) and issubclass(kind, diffusers.ModelMixin)):
        raise ConvkitError(f"{name} was saved from the class {declared}, which is no model of diffusers.")
    half = _HALVES.get(str(request.task), "")
    if request.task and not (half and hasattr(kind, half)):
        raise ConvkitError(f"{name} is a {declared}. Only an autoencoder takes a task: {' or '.join(_HALVES)}.")
    request.refuse(name, "layout")
    model = _filled(kind, repository, settings)
    module = (_Decoder if half == "decode" else _Encoder)(model) if half else model
    inputs = _examples(model, half) if request.inputs is None else request.inputs
    axes = request.dynamic_shapes
    if axes is None:
        call = Arguments.parse(inspect.signature(module.forward), inputs)
        named = dict(zip(call.arg_names, call.args, strict=True)) | call.kwargs
        axes = _axes(named, any_size=not hasattr(model.config, "patch_size"))
    with without_logs("diffusers"):
        source = ModuleSource(
            module,
            inputs,
            request.other_inputs,
            axes,
            name=name,
            share=True,
            assume=request.assume,
            state=request.state,
        )
    config = repository.file("config.json")
    assert config is not None

    def write_config(scratch: Path, folder: Path) -> None:
        if folder.resolve() != repository.folder:
            shutil.copyfile(config, scratch / config.name)

    source.write_companions = write_config
    source.files += [config.absolute(), *repository.weight_files()]
    return source


def _filled(kind: Any, repository: Repository, settings: dict[str, Any]) -> Any:
    with stage(f"Loading {repository.location}"), without_logs("diffusers"):
        repository.download_weights()
        variant = _only_variant(repository)
        with checkpoint.loading(repository):
            if stored := checkpoint.stored_bytes(repository):
                sizes.check_model(lambda: kind.from_config(settings), stored, repository.location)
            place = {key: repository.options[key] for key in ("revision", "subfolder", "local_files_only")}
            model, report = kind.from_pretrained(
                repository.location, torch_dtype=torch.float32, output_loading_info=True, variant=variant, **place
            )
    if lost := sorted(report["missing_keys"]):
        raise ConvkitError(f"Cannot load {repository.location}: its checkpoint lacks the weights {listed(lost, 4)}.")
    if unused := sorted(report["unexpected_keys"]):
        raise ConvkitError(f"Cannot load {repository.location}: {kind.__name__} has no place for {listed(unused, 4)}.")
    return model.eval()


def _only_variant(repository: Repository) -> str | None:
    """Such as `fp16`, if the checkpoint is stored under no other name."""
    variants = {found[1] for name in repository.names() if (found := _CHECKPOINT.fullmatch(name))}
    return next(iter(variants)) if len(variants) == 1 else None


def _examples(model: Any, half: str) -> dict[str, Tensor]:
    """Small images where any size will do."""
    kind, config, random = type(model).__name__, model.config, torch.Generator().manual_seed(0)

    def noise(*shape: int) -> Tensor:
        MADE_UP.check(torch.Size(shape).numel(), f"{kind}, whose config makes an input {list(shape)},", "Pass inputs.")
        return torch.randn(shape, generator=random)

    conditions = ("class_embed_type", "num_class_embeds", "addition_embed_type", "encoder_hid_dim_type")
    known = ("UNet2DModel", "UNet2DConditionModel", "AutoencoderKL", "AutoencoderTiny", "VQModel")
    if kind not in known or any(config.get(key) for key in conditions):
        takes = ", ".join(name for name in inspect.signature(model.forward).parameters if name != "return_dict")
        raise ConvkitError(f"{kind} needs example inputs, as a dict by name. It takes {takes}.")
    if half == "decode":
        return {"latent_sample": noise(2, config.latent_channels, 4, 6)}
    step = 2 ** len(config.get("block_out_channels") or config.encoder_block_out_channels)
    odd = kind == "UNet2DConditionModel"  # it then takes a way that serves every size
    inputs = {"sample": noise(2, config.in_channels, 2 * step + odd, 3 * step + odd)}
    if kind.startswith("UNet"):
        inputs["timestep"] = torch.tensor([999.0, 40.0])
    if kind == "UNet2DConditionModel":
        width = config.cross_attention_dim
        inputs["encoder_hidden_states"] = noise(2, 7, width if isinstance(width, int) else width[0])
    return inputs


def _axes(inputs: dict[str, Any], *, any_size: bool) -> dict[str, dict[int, Axis]]:
    """An axis that the model's code fixes is noted, and is no error."""
    sizes: dict[str, int] = {}
    found = {}
    for name, data in inputs.items():
        layout = _AXES.get(getattr(data, "ndim", 0), ())
        free = [(i, axis) for i, axis in enumerate(layout) if axis and (any_size or axis not in ("height", "width"))]
        found[name] = {
            i: Axis(x, required=False) for i, x in free if sizes.setdefault(x, data.shape[i]) == data.shape[i] > 1
        }
    return {name: axes for name, axes in found.items() if axes}
