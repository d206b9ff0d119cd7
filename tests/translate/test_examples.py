"""Every name on the source route is torch's own, has a meaning, and has examples that match."""

import builtins
import importlib
import itertools
import symtable

import numpy as np
import pytest

from convkit.teaching.ops import ops_of
from convkit.teaching.trial import Trial
from convkit.translate import ROUTE, library

BY_LETTER = {
    letter: list(ops)
    for letter, ops in itertools.groupby(ops_of(ROUTE), lambda op: op.name.rpartition(".")[2].lstrip("_")[0].lower())
}
PRIVATE = {
    "_BatchNorm",
    "_InstanceNorm",
    "_NormBase",
    "_ConvNd",
    "_Loss",
    "_WeightedLoss",
    "_single",
    "_pair",
    "_triple",
    "_ntuple",
}


def exists(name):
    found, parts = importlib.import_module("torch"), name.split(".")
    for count, part in enumerate(parts[1:], 2):
        try:
            found = getattr(found, part) if hasattr(found, part) else importlib.import_module(".".join(parts[:count]))
        except ImportError:
            return False
    return True


def test_every_name_is_one_of_torchs():
    names = [op for op in ROUTE.rules().ops if op.startswith("torch.") and op.rpartition(".")[2] not in PRIVATE]
    assert [name for name in names if "tensorboard" not in name and not exists(name)] == []


@pytest.mark.parametrize("letter", BY_LETTER)
def test_examples_match_or_say_why_they_are_not_run(letter):
    for op in BY_LETTER[letter]:
        assert op.examples and op.rules[0].doc and op.rules[0].source, op.name
        for example in op.examples:
            trial = Trial.run(ROUTE, name := example.op, example)
            assert trial.emitted and "torch" not in trial.emitted, (name, trial.problem, trial.emitted)
            if trial.source.obstacle:
                assert trial.source.obstacle in trial.problem
            elif trial.is_random:
                pairs = [(each.reference, each.converted) for each in trial.results]
                assert pairs and all((a.dtype, np.shape(a)) == (b.dtype, np.shape(b)) for a, b in pairs), name
            else:
                assert trial.ok and trial.results, (name, trial.problem, [each.check for each in trial.results])


def test_every_helper_defines_the_names_that_it_reads():
    text = library.helper_module(library.helpers(), {})
    top = symtable.symtable(text, "paddle_compat.py", "exec")
    scopes = [top]
    for scope in scopes:
        scopes += scope.get_children()
    read = {symbol.get_name() for scope in scopes for symbol in scope.get_symbols() if symbol.is_global()}
    bound = {symbol.get_name() for symbol in top.get_symbols() if symbol.is_assigned() or symbol.is_imported()}
    assert read - bound - set(dir(builtins)) == {"__file__"}
