import pytest

import convkit as ck
from tests.hub.tiny import tiny


@pytest.fixture(scope="session")
def bert():
    """A model with two layers and tied embeddings, and its conversion."""
    model = tiny("bert", "AutoModelForMaskedLM", num_hidden_layers=2, vocab_size=300)
    return model, ck.map(ck.load(model), opset=16)
