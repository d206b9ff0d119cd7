"""A chain of layers that takes positions as torch's does."""

import collections
from typing import Any

import paddle


class Sliceable(paddle.nn.Sequential):
    """Layers in turn. A slice keeps their names and the class, where Paddle's numbers them anew."""

    def __getitem__(self, index: Any) -> Any:
        chosen = list(self._sub_layers.items())[index]
        return type(self)(collections.OrderedDict(chosen)) if isinstance(index, slice) else chosen[1]


class Sequential(Sliceable):
    """Layers in turn, for code that changes them by position.

    Paddle's takes a position for a name, so `layers[-1] = layer` would add a layer.
    """

    def _renumber(self, layers: Any) -> None:
        self._sub_layers.clear()
        self._sub_layers.update((str(number), layer) for number, layer in enumerate(layers))

    def __setitem__(self, index: Any, layer: Any) -> None:
        self._sub_layers[list(self._sub_layers)[index]] = layer

    def __delitem__(self, index: Any) -> None:
        layers = list(self)
        del layers[index]
        self._renumber(layers)

    def __add__(self, other: Any) -> Any:
        return Sequential(*self, *other)

    def __iadd__(self, other: Any) -> Any:
        self.extend(list(other))
        return self

    def pop(self, key: Any) -> Any:
        taken = self[key]
        del self[key]
        return taken
