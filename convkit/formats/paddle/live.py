"""Load a `paddle.nn.Layer` by exporting it as Paddle itself would."""

from __future__ import annotations

import copy
import inspect
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import paddle
from paddle.jit.dy2static.program_translator import StaticFunction

from convkit.comparison.state import Calls, StateError, require_stateless
from convkit.formats.paddle import locate
from convkit.formats.paddle.model import read_model
from convkit.formats.paddle.source import PaddleSource
from convkit.ir.graph import Array, Tensors
from convkit.mapping.source import CaptureError, Request
from convkit.system.errors import ConvkitError, RunError
from convkit.system.objects.changes import changes
from convkit.system.objects.copying import Copier
from convkit.system.objects.reach import Reach
from convkit.system.objects.undo import Record, diverted
from convkit.system.quiet import without_warnings


def load_layer(request: Request) -> PaddleSource:
    """Export a copy of the layer in evaluation mode, so that the user's own stays as it was."""
    name = type(request.what).__name__
    if request.inputs is None:
        raise ConvkitError(f"{name} needs example inputs, as in ck.load(layer, (x,)).")
    examples = [_by_name(request.what, given) for given in (request.inputs, *request.other_inputs)]
    specs = _specs(examples, request.dynamic_shapes)
    with tempfile.TemporaryDirectory(prefix="convkit-") as folder, without_warnings(), ExitStack() as stack:
        try:
            layer = stack.enter_context(_copy_of(request.what))
            layer.eval()
            calls = Calls(_Memory(Reach([layer])), partial(_call, layer), _elements, _is_users)
            eager, changed = [], False
            for example in examples:
                eager.append(calls.call(example))
                changed = changed or bool(changes(calls.record))
                calls.record.restore()
            if changed and request.state is None:
                require_stateless(name, calls, examples, "Pass state=False to make every call like the first.")
                calls.record.restore()
            _export(layer, specs, Path(folder, "model"))
        except StateError:
            raise
        except Exception as caught:
            error = caught.__cause__ if isinstance(caught, RunError) else caught
            lines = (line.strip() for line in reversed(str(error).splitlines()) if "Error" in line)
            cause = next(lines, str(error))[:400]
            raise CaptureError(f"Paddle could not run and export {name}: {type(error).__name__}: {cause}") from error
        model = read_model(locate.program_file(Path(folder, "model")))
    used = [{value.name: example[value.name] for value in model.graph.inputs} for example in examples]
    source = PaddleSource(name, model, used[0], used[1:])
    source.eager = [pair for pair in zip(used, eager, strict=True) if len(pair[1]) == len(model.graph.outputs)]
    if not source.eager:
        source.notes.append(
            f"{name} returns numbers that the export turns into tensors, so only the export is checked."
        )
    if any(part.training for part in request.what.sublayers(include_self=True)):
        source.notes.append(f"{name} is in training mode; a copy of it was exported in evaluation mode.")
    return source


class _LayerCopier(Copier):
    def contents(self, value: Any) -> Any:
        return copy.deepcopy(value) if isinstance(value, (paddle.Tensor, np.ndarray)) else value

    def uncompiled(self, value: Any) -> Any:
        return value.dygraph_function if isinstance(value, StaticFunction) else value


@contextmanager
def _copy_of(layer: Any) -> Iterator[Any]:
    """What a run of the copy leaves in classes and globals is undone."""
    copier = _LayerCopier(layer)
    with diverted([copier.twin], copier.swaps) as reach:
        record = _Memory(reach, shared_only=True)
        try:
            yield copier.twin
        finally:
            record.restore()


class _Memory(Record):
    def __init__(self, reach: Reach, *, shared_only: bool = False) -> None:
        super().__init__(reach)
        found = [each.value for each in reach.contents if each.shared or not shared_only]
        self.kept = {id(each): data for each in found if (data := _elements(each)) is not None}

    def is_changed(self, value: Any) -> bool:
        return id(value) in self.kept and np.array(value).tobytes() != self.kept[id(value)].tobytes()

    def restore_contents(self, value: Any) -> None:
        value.set_value(self.kept[id(value)]) if isinstance(value, paddle.Tensor) else np.copyto(
            value, self.kept[id(value)]
        )


def _elements(value: Any) -> Array | None:
    return np.array(value) if isinstance(value, (paddle.Tensor, np.ndarray)) else None


def _is_users(file: str) -> bool:
    return not file.startswith((*paddle.__path__, str(Path(__file__).parents[2]), "<frozen"))


def _call(layer: Any, feeds: Tensors) -> list[Array]:
    try:
        with paddle.no_grad():
            return _arrays(layer(*map(paddle.to_tensor, feeds.values())))
    except Exception as error:
        raise RunError(str(error)) from error


def _export(layer: Any, specs: list[Any], prefix: Path) -> None:
    layer.register_forward_post_hook(_with_distinct_outputs)
    with _block_arguments_copied():
        static = paddle.jit.to_static(layer, input_spec=specs, full_graph=True)
        # Paddle's pruning refuses inputs that it takes for unused; the reader drops dead ops anyway.
        paddle.jit.save(static, str(prefix), skip_prune_program=True)


def _with_distinct_outputs(layer: Any, inputs: Any, outputs: Any) -> Any:
    """Paddle saves a value once, however often it is returned, and saves `x` for an output `x + 1`."""
    seen: list[Any] = []

    def distinct(item: Any) -> Any:
        if not isinstance(item, paddle.pir.Value):
            return item
        at_risk = any(map(item.is_same, seen)) or item.get_defining_op().name() == "pd_op.scale"
        seen.append(paddle.assign(item) if at_risk else item)
        return seen[-1]

    return paddle.utils.map_structure(distinct, outputs)


@contextmanager
def _block_arguments_copied() -> Iterator[None]:
    """Keep Paddle 3.3 from exporting some other value as the result of a loop.

    `Block.args()` gives references into a vector, and `while_loop` holds one while that vector moves.
    If the loop's results come to lie at the freed address, pybind hands the stale object out for one of them.
    """
    block = paddle.pir.Block
    original = vars(block)["args"]
    block.args = lambda self: [argument._clone() for argument in original(self)]
    try:
        yield
    finally:
        block.args = original


def _by_name(layer: Any, given: Any) -> dict[str, Array]:
    parameters = inspect.signature(getattr(layer.forward, "dygraph_function", layer.forward)).parameters.values()
    names = [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
    if isinstance(given, Mapping):
        if set(given) != set(names[: len(given)]):
            title = f"{type(layer).__name__}.forward({', '.join(names)})"
            raise ConvkitError(f"The inputs {', '.join(map(str, given))} are not the first arguments of {title}.")
        given = tuple(given[name] for name in names[: len(given)])
    several = isinstance(given, tuple) or (isinstance(given, list) and all(hasattr(item, "shape") for item in given))
    items = list(given) if several else [given]
    names += [f"input_{index}" for index in range(len(names), len(items))]
    return {name: _array(name, item) for name, item in zip(names, items, strict=False)}


def _array(name: str, item: Any) -> Array:
    array = np.asarray(item.numpy() if isinstance(item, paddle.Tensor) else item)
    if array.dtype.kind not in "biufc":
        raise ConvkitError(f"Input {name!r} is a {type(item).__name__}; a layer's inputs must be tensors or arrays.")
    return array.astype(np.float32) if array.dtype.kind == "f" and not hasattr(item, "dtype") else array


def _specs(examples: list[dict[str, Array]], dynamic_shapes: Any) -> list[Any]:
    first = examples[0]
    if any(
        list(other) != list(first) or any(other[name].ndim != first[name].ndim for name in first) for other in examples
    ):
        raise ConvkitError("other_inputs must have the same names and ranks as inputs.")
    if not isinstance(dynamic_shapes, Mapping):
        dynamic_shapes = dict(zip(first, dynamic_shapes or (), strict=False))
    if unknown := set(dynamic_shapes) - set(first):
        raise ConvkitError(f"dynamic_shapes names {unknown}, but the inputs are {', '.join(first)}.")
    specs = []
    for name, data in first.items():
        named = dynamic_shapes.get(name) or {}
        pairs = named.items() if isinstance(named, Mapping) else enumerate(named)
        free = {axis % data.ndim for axis, label in pairs if label is not None}
        free |= {axis for other in examples for axis, size in enumerate(other[name].shape) if size != data.shape[axis]}
        shape = [None if axis in free else size for axis, size in enumerate(data.shape)]
        specs.append(paddle.static.InputSpec(shape, data.dtype.name, name))
    return specs


def _arrays(result: Any) -> list[Array]:
    return [np.array(item.numpy()) for item in paddle.utils.flatten(result) if isinstance(item, paddle.Tensor)]
