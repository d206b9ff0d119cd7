"""What the tests of whole translated models share."""

from pathlib import Path

import numpy as np

MODELS = Path(__file__).parents[1] / "data" / "source" / "models.txt"

PREAMBLE = "import torch\nimport torch.nn.functional as F\nfrom torch import nn\n"


def text_of(name):
    return PREAMBLE + next(f"class {part}" for part in MODELS.read_text().split("\nclass ") if part.startswith(name))


def native(project, text):
    conversion = project(model=PREAMBLE + text).remap(style="native")
    assert not conversion.gaps
    return conversion


def drawn(*shape):
    return np.random.default_rng(0).standard_normal(shape, "float32")
