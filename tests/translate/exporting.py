"""What the children do with a model's file, or with its translation."""

import importlib
import runpy
import sys

import numpy as np

import convkit as ck


def _named(file, name):
    for stale in ("paddle_compat", file.stem):
        sys.modules.pop(stale, None)
    sys.path.insert(0, str(file.parent))
    importlib.invalidate_caches()
    try:
        return getattr(importlib.import_module(file.stem), name)
    finally:
        sys.path.pop(0)


def called(file, name):
    return _named(file, name)()


def in_torch(file, name, x):
    import torch

    model = runpy.run_path(str(file))[name]()
    model(torch.tensor(x))  # for statistics that are not the first ones
    with torch.no_grad():
        return {key: np.array(value) for key, value in model.state_dict().items()}, model.eval()(
            torch.tensor(x)
        ).numpy()


def saved(file, name, weights, x):
    import paddle

    model = ck.copy_weights(weights, called(file, name))
    model.eval()
    try:
        paddle.jit.save(model, str(file.with_name("saved")), [paddle.static.InputSpec([None, *x.shape[1:]], name="x")])
    except Exception as error:
        raise ck.ConvkitError(str(error)) from None
    return file.with_name("saved.json")


def loaded(file, name, checkpoint, x):
    import paddle

    model = called(file, name)
    assert model.set_state_dict(paddle.load(checkpoint)) == ([], [])
    model.eval()
    return model(paddle.to_tensor(x)).numpy()


def hooked(file):
    """The gradient through a view that a hook keeps of what a ReLU then overwrites, and what it should be."""
    import paddle

    model, kept = called(file, "Block"), []
    first, x = model.chain[0], paddle.eye(4)
    paddle.assign(x - 0.5, first.weight)
    paddle.assign(paddle.zeros([4]), first.bias)
    first.register_forward_post_hook(lambda layer, inputs, output: kept.append(output.flatten()))
    model.chain(x)
    kept[0].sum().backward()
    return first.weight.grad.numpy(), np.eye(4)
