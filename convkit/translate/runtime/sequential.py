"""A chain of layers that takes positions as torch's does."""

import operator
from typing import Any

import paddle


class Sequential(paddle.nn.Sequential):
    """Layers in turn, for code that slices them or changes them by position.

    Paddle's takes a position for a name, so `layers[-1] = layer` would add a layer, and it numbers a slice anew.
    """

    def _name(self, index: Any) -> Any:
        return list(self._sub_layers)[operator.index(index)]

    def _renumber(self, layers: Any) -> None:
        self._sub_layers.clear()
        self._sub_layers.update((str(number), layer) for number, layer in enumerate(layers))

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return Sequential(*list(self._sub_layers.items())[index])
        return self._sub_layers[self._name(index)]

    def __setitem__(self, index: Any, layer: Any) -> None:
        self._sub_layers[self._name(index)] = layer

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
