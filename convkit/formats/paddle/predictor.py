"""The child's side of a reference run."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from paddle import inference

from convkit.formats.paddle.lod import Offsets
from convkit.formats.paddle.program import dtype_named
from convkit.ir.graph import Array, Tensors
from convkit.system.errors import RunError

_KEPT = 3  # a model, and its twins that give every layer and the size of each
_predictors: dict[Hashable, Any] = {}


def run(key: Hashable, feeds: Tensors, offsets: Offsets, program: Path | None) -> list[Array] | None:
    """The outputs, or None if the predictor is not here and `program` is needed."""
    predictor = _predictors.pop(key, None)
    if predictor is None and program is None:
        return None
    with paddles_complaint():
        if program is not None:
            predictor = _load(program)
        for name in predictor.get_input_names():
            handle = predictor.get_input_handle(name)
            handle.reshape(list(feeds[name].shape))
            handle.copy_from_cpu(np.asarray(feeds[name], order="C"))
            if name in offsets:
                handle.set_lod([offsets[name]])
        predictor.run()
        results = [predictor.get_output_handle(name).copy_to_cpu() for name in predictor.get_output_names()]
    _predictors[key] = predictor  # one that failed is not kept: its state is unknown
    return [data.view(dtype_named("bfloat16")) if data.dtype == np.uint16 else data for data in results]


def _load(program: Path) -> Any:
    while len(_predictors) >= _KEPT:
        del _predictors[next(iter(_predictors))]
    config = inference.Config(str(program), str(program.with_suffix(".pdiparams")))
    config.disable_gpu()
    config.disable_onednn()
    config.switch_ir_optim(False)
    # This pass runs even so, and of two outputs that it finds equal, one is lost.
    config.delete_pass("common_subexpression_elimination_pass")
    config.disable_glog_info()
    return inference.create_predictor(config)


@contextmanager
def paddles_complaint() -> Iterator[None]:
    """Raise what Paddle raises as a `RunError`, without the stacks that it puts before the cause."""
    try:
        yield
    except Exception as error:
        message = " ".join(str(error).split())
        causes = list(re.finditer(r"\w+Error: |\((?:[A-Z][a-z]+)+\) ", message))
        cause = re.sub(r" \(at [^)]*\)", "", message[causes[-1].start() if causes else 0 :])
        raise RunError(f"Paddle failed: {cause[:500] or type(error).__name__}") from error
