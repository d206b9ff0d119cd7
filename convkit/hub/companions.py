"""The files that belong beside a model: its config, its processors, and what a client needs besides."""

from __future__ import annotations

import copy
import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from convkit.hub.processing import Processors
from convkit.hub.repository import is_processor, quiet, read_settings
from convkit.system.errors import ConvkitError, first_line


class Companions:
    """Holds the configs as they were when the model was loaded."""

    def __init__(self, model: Any, processors: Processors, warn: Callable[[str], None]) -> None:
        self.config, self.processors, self.warn = copy.deepcopy(model.config), processors, warn
        self.config.architectures = [type(model).__name__]
        self.generation = copy.deepcopy(getattr(model, "generation_config", None))

    def write(self, scratch: Path, folder: Path, *, layout: str | None = None, has_cache: bool = False) -> None:
        """Write into `scratch` what is to go to `folder`."""
        try:
            with quiet():
                repository = self.processors.repository
                if repository and repository.folder == folder.resolve():
                    return  # they are there already, and that config belongs to the user's checkpoint
                files = repository.companions() if repository else []
                if repository and repository.offline and not any(map(is_processor, files)):
                    raise ConvkitError("the Hugging Face Hub cannot be reached, and its files are not in the cache.")
        except Exception as error:
            self.warn(
                f"The tokenizer of {self.processors.name} was not saved beside the model: {first_line(error, 600)}"
            )
            files = []
        for file in files:
            shutil.copyfile(file, scratch / file.name)
        config = copy.deepcopy(self.config)
        if layout and hasattr(config, "use_cache"):
            config.use_cache = has_cache
        with quiet():
            config.save_pretrained(scratch)
            if has_cache and self.generation is not None:  # a live model's may have been changed
                self.generation.to_json_file(scratch / "generation_config.json")
        if layout == "transformers.js" and any(map(is_processor, files)):
            self._complete_tokenizer(scratch)

    def _complete_tokenizer(self, scratch: Path) -> None:
        """transformers.js reads a tokenizer from two files alone, and knows none of the defaults of its class."""
        try:
            tokenizer = self.processors.fresh_tokenizer()
        except ConvkitError:
            return  # a model of images or sound
        if not (whole := scratch / "tokenizer.json").exists():
            if hasattr(tokenizer, "backend_tokenizer"):
                tokenizer.backend_tokenizer.save(str(whole))
            else:
                self.warn(f"transformers.js needs a tokenizer.json, and {type(tokenizer).__name__} cannot write one.")
        path = scratch / "tokenizer_config.json"
        defaults = {"tokenizer_class": type(tokenizer).__name__, **tokenizer.special_tokens_map}
        defaults |= {"chat_template": tokenizer.chat_template} if isinstance(tokenizer.chat_template, str) else {}
        settings = defaults | (read_settings(path) if path.exists() else {})
        path.write_text(json.dumps(settings, indent=2) + "\n", encoding="utf-8")
