"""Models that generate with several graphs: encoder-decoders, and language models that see."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from convkit.comparison.generation import Step, Transcript
from convkit.formats.torch.axes import Axis
from convkit.formats.torch.composed import SideBySide
from convkit.formats.torch.module import ModuleSource
from convkit.formats.torch.source import TorchSource
from convkit.formats.torch.tensors import to_torch
from convkit.hub import catalogue, causal, generating
from convkit.hub.checkpoint import Loaded
from convkit.hub.models.with_past import PAST, Decoder, EmbedTokens, Encoder, VisionEncoder, WithPast
from convkit.hub.pretrained import Find, PretrainedSource, report_fresh
from convkit.hub.repository import quiet
from convkit.ir.graph import Array, Tensors
from convkit.ir.part import Part
from convkit.mapping.source import Case, Request
from convkit.system.errors import ConvkitError

_FILES = {"encoder": "encoder_model", "decoder": "decoder_model_merged"}
_IN_FILES = {"decoder_input_ids": "input_ids", "token_embeds": "inputs_embeds"}
"""Names that two parts would share are apart in the graph, and are the clients' in the files."""
_SEEING = ("llava",)


class _Member(ModuleSource):
    def __init__(
        self, front: PretrainedSource, module: Any, inputs: dict[str, Any], axes: Any, request: Request
    ) -> None:
        with quiet():
            super().__init__(
                module, inputs, (), axes, name=front.name, share=True, assume=request.assume, state=request.state
            )

    def cases(self, inputs: Any = None) -> list[Case]:
        new = "decoder_sequence" if "decoder_sequence" in self.symbols.ranges else "sequence"
        return causal.with_step_cases(self, super().cases(inputs), new)


class _Pipeline(SideBySide):
    """`front` is the member that takes the model's sentences, images or audio."""

    def __init__(self, front: PretrainedSource, members: Mapping[str, TorchSource], loaded: Loaded) -> None:
        super().__init__(front.name, members)
        self.front, self.model = front, loaded.model
        self.config, self.interface, self.processors = front.config, front.interface, front.processors
        self.files, self.write_companions = front.files, front.write_companions
        self.default_opset, self.external_data = front.default_opset, front.external_data
        self.parts = tuple(_part(name, member) for name, member in members.items())
        front.notes = self.notes
        report_fresh(self, loaded)

    def companions_for(self, layout: str) -> Any:
        return self.front.companions_for(layout)

    def feeds(self, inputs: Any) -> Tensors:
        """The inputs of every part; or a prompt, which gives the first step of generation."""
        if causal.holds_a_past(inputs):
            return super().feeds(inputs)

        def step(part: str, feeds: Tensors) -> Tensors:
            member = self.members[part]
            return dict(zip(member.graph.output_names, member.run(feeds), strict=True))

        return self._first_step(step, self._prompt(inputs), None)

    def transcript(self, inputs: Any = None) -> Transcript | None:
        """What `generate` makes of a prompt of ours, or of the user's. None if `inputs` are no prompt."""
        if causal.holds_a_past(inputs):
            return None
        prompt = self._prompt(inputs)

        def replay(step: Step, start: Array, tokens: Array) -> Iterator[tuple[Tensors, Array]]:
            first = self._first_step(step, prompt, start)
            own = {value.name: first[value.name] for value in self.members["decoder"].graph.inputs}
            for feeds, logits in generating.decoder_steps(
                partial(step, "decoder"), own, tokens, partial(self._fed, step)
            ):
                yield first | feeds, logits

        return generating.transcribe(self.model, self.processors, prompt, replay, made_up=inputs is None)

    @abstractmethod
    def _prompt(self, inputs: Any) -> Tensors:
        """The arguments for `generate`."""

    @abstractmethod
    def _first_step(self, step: Step, prompt: Tensors, start: Array | None) -> Tensors:
        """The inputs of every part, up to the first new token. `start` is what `generate` gave the decoder."""

    @abstractmethod
    def _fed(self, step: Step, tokens: Array) -> Tensors:
        """The decoder's inputs that hold new tokens."""


class _EncoderSource(PretrainedSource):
    has_cache = True

    def _wrapped(self, model: Any) -> Any:
        if {"cache", PAST}.isdisjoint(self.interface.parameters) or not model.can_generate():
            raise ConvkitError(f"{self.name} is a {type(model).__name__}, which does not generate. Name its task.")
        return Encoder(model)

    def _named(self, inputs: Any, usual: Sequence[str], *, exactly: bool = False) -> dict[str, Any]:
        self._refuse_others(inputs, lambda name: name == "decoder_input_ids" or not name.startswith("decoder_"))
        return super()._named(inputs, usual, exactly=exactly)

    def _call(self, module: Any, inputs: dict[str, Any]) -> dict[str, Any]:
        return {name: data for name, data in inputs.items() if not name.startswith("decoder_")}


class EncoderDecoderSource(_Pipeline):
    """An encoder, and a decoder with its cache: T5, BART, Whisper, TrOCR and their like."""

    def __init__(self, name: str, loaded: Loaded, request: Request, find: Find, entry: catalogue.Entry | None) -> None:
        encoder = _EncoderSource(name, replace(loaded, fresh=[]), request, find, entry)
        example, states = encoder.examples[0], encoder.graph.outputs[0]
        batch = Axis("batch", required=False)
        given = {"encoder_hidden_states": to_torch(encoder.run(example)[0])}
        axes = {"encoder_hidden_states": {0: batch}}
        if not isinstance(states.shape[1], int):
            axes["encoder_hidden_states"][1] = Axis("sequence" if states.shape[1] == "sequence" else "encoder_sequence")
        for mask in (value for value in encoder.graph.inputs if value.name == "attention_mask"):
            given["encoder_attention_mask"] = to_torch(example[mask.name], copy=True)
            axes["encoder_attention_mask"] = {i: Axis(dim) for i, dim in enumerate(mask.shape) if isinstance(dim, str)}
            axes["encoder_attention_mask"][0] = batch
        ids = encoder.interface.completed(
            ["decoder_input_ids"], {"encoder_hidden_states": given["encoder_hidden_states"]}
        )
        module = Decoder(loaded.model)
        past = causal.past_after(name, module, {"decoder_input_ids": ids["decoder_input_ids"][:, :3]} | given)
        axes["decoder_input_ids"] = {0: batch, 1: Axis("decoder_sequence")}
        axes |= {key: {0: batch, 2: Axis("past_sequence")} for key in past}
        decoder = _Member(encoder, module, ids | given | past, axes, request)
        super().__init__(encoder, {"encoder": encoder, "decoder": decoder}, loaded)

    def _prompt(self, inputs: Any) -> Tensors:
        if inputs is None:
            prompt = dict(self.front.examples[0])
            if {"input_ids", "attention_mask"} <= prompt.keys():
                pad = generating.pad_token(self.interface.text)
                prompt |= generating.padded_on_the_left(
                    prompt["input_ids"], prompt["attention_mask"], pad, made_up=True
                )
            return prompt
        if not (isinstance(inputs, Mapping) and "decoder_input_ids" in inputs):
            return self.front.feeds(inputs)
        rest = {name: data for name, data in inputs.items() if name != "decoder_input_ids"}
        return self.front.feeds(rest) | {"decoder_input_ids": np.asarray(inputs["decoder_input_ids"], np.int64)}

    def _first_step(self, step: Step, prompt: Tensors, start: Array | None) -> Tensors:
        states = step("encoder", prompt)["last_hidden_state"]
        if start is None:
            start = prompt.get("decoder_input_ids", np.full((len(states), 1), generating.start_token(self.model)))
        mask = {"encoder_attention_mask": prompt["attention_mask"]} if "attention_mask" in prompt else {}
        past = generating.no_past(self.graph.inputs, len(states))
        return prompt | {"decoder_input_ids": start, "encoder_hidden_states": states} | mask | past

    def _fed(self, step: Step, tokens: Array) -> Tensors:
        return {"decoder_input_ids": tokens}


class _VisionSource(PretrainedSource):
    has_cache = True

    def _wrapped(self, model: Any) -> Any:
        return VisionEncoder(model)

    def _named(self, inputs: Any, usual: Sequence[str], *, exactly: bool = False) -> dict[str, Any]:
        given = {} if inputs is None else _with_images(self, inputs)
        return self.interface.completed(["pixel_values"], {key: given[key] for key in given if key == "pixel_values"})

    def _axes(self, inputs: dict[str, Any]) -> dict[str, dict[int, Axis]]:
        return {"pixel_values": {0: Axis("images")}}


class VisionLanguageSource(_Pipeline):
    """A vision encoder, the token embeddings, and a decoder that takes embeddings of both."""

    def __init__(self, name: str, loaded: Loaded, request: Request, find: Find, entry: catalogue.Entry | None) -> None:
        model = loaded.model
        if model.config.model_type not in _SEEING:
            raise ConvkitError(
                f"{name} is a {model.config.model_type} model. Of the language models that take images, only LLaVA "
                "can be split for generation. Leave '-with-past' out of the task for one graph with no cache."
            )
        vision = _VisionSource(name, replace(loaded, fresh=[]), request, find, entry)
        ids = vision.interface.completed(["input_ids"], {})
        embed = _Member(vision, EmbedTokens(model), ids, {"input_ids": {0: Axis("batch"), 1: Axis("tokens")}}, request)
        module = WithPast(model)
        call = causal.with_a_past(name, module, "inputs_embeds", to_torch(embed.run(embed.examples[0])[0]), None)
        decoder = _Member(vision, module, call, causal.step_axes(call), request)
        super().__init__(vision, {"vision_encoder": vision, "embed_tokens": embed, "decoder": decoder}, loaded)

    def companions_for(self, layout: str) -> Any:
        if layout == "optimum":
            raise ConvkitError('Optimum has no class that runs LLaVA in onnxruntime. Use layout="transformers.js".')
        return super().companions_for(layout)

    def _prompt(self, inputs: Any) -> Tensors:
        pad, image = generating.pad_token(self.interface.text), self.config.image_token_id
        if inputs is not None:
            given = {name: np.asarray(data) for name, data in _with_images(self.front, inputs).items()}
            if "input_ids" not in given:
                raise ConvkitError(f"{self.name} needs a text beside its images: pass text, or input_ids.")
            ids, pixels = given["input_ids"], self.front.feeds({"pixel_values": given["pixel_values"]})
            return pixels | generating.padded_on_the_left(
                ids, given.get("attention_mask", ids * 0 + 1), pad, made_up=False
            )
        pixels = self.front.examples[0]
        count, features = len(pixels["pixel_values"]), self.front.graph.outputs[0].shape[1]
        words = np.resize(self.members["embed_tokens"].examples[0]["input_ids"], (count, 6))
        words[words == image] = pad + (pad == image)
        ids = np.concatenate([words[:, :3], np.full((count, features), image), words[:, 3:]], 1)  # type: ignore[type-var]
        mask = np.ones_like(ids)
        ids[0, :2], mask[0, :2] = pad + (pad == image), 0
        return pixels | {"input_ids": ids, "attention_mask": mask}

    def _first_step(self, step: Step, prompt: Tensors, start: Array | None) -> Tensors:
        features = step("vision_encoder", prompt)["image_features"]
        features, places = features.reshape(-1, features.shape[-1]), prompt["input_ids"] == self.config.image_token_id
        if places.sum() != len(features):
            raise ConvkitError(f"The prompt has {places.sum()} image tokens, and its images have {len(features)}.")
        embeds = self._fed(step, prompt["input_ids"])["inputs_embeds"].copy()
        embeds[places] = features
        rest = {"inputs_embeds": embeds, "position_ids": generating.positions(prompt["attention_mask"])}
        return prompt | rest | generating.no_past(self.graph.inputs, len(embeds))

    def _fed(self, step: Step, tokens: Array) -> Tensors:
        return {"inputs_embeds": step("embed_tokens", {"input_ids": tokens})["token_embeds"]}


def _with_images(front: PretrainedSource, inputs: Any) -> dict[str, Any]:
    given = front.processors.encode(inputs) or inputs
    if not isinstance(given, Mapping) or "pixel_values" not in given:
        raise ConvkitError(f"{front.name} takes a dict of text and images, or of input_ids and pixel_values.")
    return {name: torch.as_tensor(data) for name, data in given.items()}


def _part(name: str, member: TorchSource) -> Part:
    graph = member.graph
    inputs, outputs = (
        {x: _IN_FILES.get(x, x) for x in side} for side in ([v.name for v in graph.inputs], graph.output_names)
    )
    kept = {output: output.replace("present", PAST) for output in outputs if ".encoder." in output}
    return Part(name, _FILES.get(name, name), inputs, outputs, kept)
