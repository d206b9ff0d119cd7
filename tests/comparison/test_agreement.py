import numpy as np
import pytest
import torch

import convkit as ck
from convkit.comparison.agreement import Agreement, score


def agreement(reference, actual, **feeds):
    scores = {name: score(name, np.float32(reference[name]), np.float32(actual[name]), feeds) for name in reference}
    return Agreement.of([scores])


@pytest.mark.parametrize(
    ("name", "reference", "actual", "expected"),
    [
        ("logits", [[2, 1], [0, 3], [1, 0], [5, 4]], [[9, 1], [0, 1], [0, 1], [5, 4]], "same label on 3 of 4"),
        ("logits", [[2, -np.inf], [0, 3]], [[1, -np.inf], [0, 1]], "same label on 2 of 2"),
        ("logits", [[2, 1]], [[np.nan, 1]], "same label on 0 of 1"),
        ("logits", [[4], [3]], [[4], [3.5]], "agreement 0.9000 (1 − relative error)"),
        ("output", [[0.9, 0.1], [0.4, 0.6]], [[0.8, 0.2], [0.6, 0.4]], "same label on 1 of 2"),
        ("sentence_embedding", [[1, 0], [0, 2]], [[5, 0], [2, 0]], "cosine 0.5000"),
        ("output", [3e-30, 4e-30], [0, 0], "agreement 0.0000 (1 − relative error)"),
        ("output", [1, 2], [1, 2, 3], "agreement 0.0000 (1 − relative error)"),
    ],
)
def test_an_output_is_scored_in_its_own_terms(name, reference, actual, expected):
    assert str(agreement({name: reference}, {name: actual})) == expected


def test_padding_and_the_cache_do_not_count():
    logits = np.random.default_rng(0).standard_normal((2, 3, 300))
    changed = logits.copy()
    changed[0, 0], changed[1, 2] = -logits[0, 0], -logits[1, 2]
    feeds = {"attention_mask": np.array([[1, 1, 1, 1], [1, 1, 1, 0]]), "past_key_values.0.key": np.zeros(1)}
    found = agreement({"logits": logits, "present.0.key": [1]}, {"logits": changed, "present.0.key": [9]}, **feeds)
    assert str(found) == "same token on 4 of 5"


def test_any_parity_has_an_agreement():
    source = ck.load(torch.nn.Tanh().eval(), torch.randn(3, 4))
    assert ck.verify(ck.map(source)).agreement == pytest.approx(1)
    low = ck.rule("aten.tanh")(lambda g, x: g.Mul(g.Tanh(x), 0.75))
    assert ck.verify(ck.map(source, rules=low)).to_dict()["parity"]["agreement"] == pytest.approx(0.75)
