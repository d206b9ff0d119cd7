"""Every snippet gives the same result on torch and, translated, on Paddle."""

import functools
import json
import re
import tempfile
from pathlib import Path

import numpy as np
import pytest

import convkit as ck
from convkit.system.worker import worker
from convkit.translate.catalogue import namespaces
from convkit.translate.names import canonical
from tests.translate import differential

FILES = ("tensors", "layers", "training", "torchvision")
LARGE_MODELS = re.compile(r"\[layout|fixed\(models\.(vgg|resnext|mobilenet|alexnet)")


@functools.cache
def outcomes(name):
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "snippets.py")
        file.write_text(differential.program(name), encoding="utf-8")
        conversion = ck.map(ck.load(file))
        try:
            saved = conversion.save(Path(folder, "out")) / file.name
            large = [index for index, text in enumerate(differential.snippets(name)) if LARGE_MODELS.match(text)]
            ours = worker("Paddle code").call(differential.results, saved, large)
        except ck.ConvkitError as error:  # raising would leave nothing cached, and every snippet would try again
            ours = [str(error)] * len(differential.snippets(name))
        if name == "torchvision":
            theirs = list(map(differential.stored().get, differential.snippets(name)))
        else:
            theirs = worker("torch code").call(differential.results, file)
    return theirs, ours, {mapping.node.op for mapping in conversion.mappings}


@pytest.mark.parametrize(
    ("name", "index"),
    [
        pytest.param(name, index, id=f"{name}-{index}-{re.sub(r'[^a-zA-Z0-9_.]+', ' ', snippet)[:50]}")
        for name in FILES
        for index, snippet in enumerate(differential.snippets(name))
    ],
)
def test_snippet_matches(name, index):
    theirs, ours = (side[index] for side in outcomes(name)[:2])
    assert isinstance(theirs, dict), theirs or "no stored result: run differential.py where torchvision imports"
    assert isinstance(ours, dict), ours
    assert list(ours) == list(theirs)
    for place, expected in theirs.items():
        assert (ours[place].dtype, ours[place].shape) == (expected.dtype, expected.shape), place
        if expected.dtype.kind in "fc":
            scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
            np.testing.assert_allclose(ours[place], expected, rtol=1e-4, atol=1e-5 * scale, err_msg=place)
        else:
            np.testing.assert_array_equal(ours[place], expected, err_msg=place)


def test_every_listed_name_is_in_a_snippet():
    groups = json.loads((differential.DATA.parent / "torch-apis.json").read_text())
    listed = {canonical(name) for group in groups.values() for name in group} - namespaces()
    assert listed - {op for name in FILES for op in outcomes(name)[2]} == {
        "torch.multiprocessing.spawn",  # these need several processes: see test_distributed.py
        "torch.distributed.init_process_group",
        "torch.nn.parallel.DistributedDataParallel",
    }
