"""From `task=` to the transformers class that has that head."""

from __future__ import annotations

import difflib
from dataclasses import dataclass
from typing import Any

import transformers

from convkit.system.errors import ConvkitError

_WITH_PAST = "-with-past"
_GENERATING = ("text-generation", "text2text-generation", "automatic-speech-recognition", "image-to-text")
_PIPELINES = {
    "AutoModel": ("feature-extraction", "image-feature-extraction", "sentence-similarity", "default"),
    "AutoModelForMaskedLM": ("fill-mask", "masked-lm"),
    "AutoModelForCausalLM": ("text-generation", "causal-lm"),
    "AutoModelForSeq2SeqLM": ("text2text-generation", "translation", "summarization", "seq2seq-lm"),
    "AutoModelForSequenceClassification": (
        "text-classification",
        "sentiment-analysis",
        "zero-shot-classification",
        "sequence-classification",
    ),
    "AutoModelForTokenClassification": ("token-classification", "ner"),
    "AutoModelForQuestionAnswering": ("question-answering", "document-question-answering", "visual-question-answering"),
    "AutoModelForMultipleChoice": ("multiple-choice",),
    "AutoModelForNextSentencePrediction": ("next-sentence-prediction",),
    "AutoModelForPreTraining": ("pretraining",),
    "AutoModelForImageClassification": ("image-classification",),
    "AutoModelForMaskedImageModeling": ("masked-im",),
    "AutoModelForObjectDetection": ("object-detection",),
    "AutoModelForSemanticSegmentation": ("image-segmentation", "semantic-segmentation"),
    "AutoModelForDepthEstimation": ("depth-estimation",),
    "AutoModelForZeroShotImageClassification": ("zero-shot-image-classification",),
    "AutoModelForImageTextToText": ("image-to-text", "image-text-to-text"),
    "AutoModelForAudioClassification": ("audio-classification",),
    "AutoModelForSpeechSeq2Seq": ("automatic-speech-recognition",),
}
_CANDIDATES = {
    "AutoModelWithLMHead": ("AutoModelForSeq2SeqLM", "AutoModelForMaskedLM", "AutoModelForCausalLM"),
    "AutoModelForSpeechSeq2Seq": ("AutoModelForSpeechSeq2Seq", "AutoModelForCTC"),
    "AutoModelForQuestionAnswering": (
        "AutoModelForQuestionAnswering",
        "AutoModelForDocumentQuestionAnswering",
        "AutoModelForVisualQuestionAnswering",
    ),
}
"""Heads that are one of several classes, depending on the architecture. The first that exists wins."""


@dataclass(frozen=True)
class Task:
    """A head, named by its auto class; no name means the head that the config names."""

    head: str = ""
    with_past: bool = False
    embeds: bool = True
    """Whether the layers that sentence-transformers puts after the network belong to it."""
    declared: str = ""
    """The class that an adapter was trained on, in place of the one that the config names."""

    @classmethod
    def parse(cls, task: Any) -> Task:
        """From an auto class, its name, or a pipeline's name."""
        if task is None:
            return cls()
        text = str(getattr(task, "__name__", task)).strip()
        name = text.removesuffix(_WITH_PAST)
        if name in _CANDIDATES or (name.startswith("AutoModel") and hasattr(transformers, name)):
            return cls(name, name != text, False)
        pipeline = "translation" if name.startswith("translation_") else name.lower().replace("_", "-")
        for head, names in _PIPELINES.items():
            if pipeline in names:
                return cls(head, name != text, head == "AutoModel")
        usual = [names[0] for names in _PIPELINES.values()] + [name + _WITH_PAST for name in _GENERATING]
        near = difflib.get_close_matches(text, [*usual, *_PIPELINES, *_CANDIDATES], 1)
        advice = f"Did you mean {near[0]!r}? " if near else ""
        raise ConvkitError(f"Unknown task {text!r}. {advice}Give an auto class's name, or one of: {', '.join(usual)}.")

    def model_class(self, config: Any, name: str, *, trust: bool = False) -> Any:
        """The class to load: a model's own, or an auto class where the model brings code that is trusted."""
        remote = {auto: path for auto, path in getattr(config, "auto_map", {}).items() if auto.startswith("AutoModel")}
        declared = self.declared or (config.architectures or [""])[0]
        is_built_in = type(config).__module__.startswith("transformers.")
        if trust or not is_built_in:
            own = [auto for auto, path in remote.items() if path.endswith(f".{declared}")]
            own += [] if declared and is_built_in else ["AutoModel"]
            for auto in self._candidates(config) if self.head else own:
                if auto in remote:
                    return getattr(transformers, auto)
        if is_built_in and declared and not self.head:
            if hasattr(transformers, declared):
                return getattr(transformers, declared)
            own_code = "If you trust its code, pass trust=True (--trust)" if remote and not trust else "Pass the module"
            raise ConvkitError(
                f"{name} was saved from the class {declared}, which transformers does not have. {own_code}, "
                'or name the task whose head it has, as in task="text-generation"; "feature-extraction" gives no head.'
            )
        if config.model_type == "timm_wrapper" and config.num_labels and not self.head:
            return transformers.AutoModelForImageClassification  # timm's configs name no class
        for auto in self._candidates(config):
            if found := _classes(auto, config):
                return next((each for each in found if each.__name__ == declared), found[0])
        has = [names[0] for head, names in _PIPELINES.items() if _has(head, config)] + list(remote)
        raise ConvkitError(
            f"{name} is a {config.model_type} model, which has no {self.head or 'AutoModel'} head. "
            f"Its tasks are: {', '.join(has) or 'none that transformers knows'}."
        )

    def _candidates(self, config: Any) -> tuple[str, ...]:
        if self.head != "AutoModelWithLMHead":
            return _CANDIDATES.get(self.head, (self.head or "AutoModel",))
        seq2seq, masked, causal = _CANDIDATES[self.head]
        if config.is_encoder_decoder:
            return seq2seq, "AutoModelForSpeechSeq2Seq"
        return (causal, masked) if getattr(config, "is_decoder", False) else (masked, causal)


def _classes(auto: str, config: Any) -> tuple[Any, ...]:
    found = getattr(transformers, auto)._model_mapping.get(type(config), ())
    return tuple(found) if isinstance(found, (tuple, list)) else (found,)


def _has(head: str, config: Any) -> bool:
    return any(_classes(auto, config) for auto in _CANDIDATES.get(head, (head,)))
