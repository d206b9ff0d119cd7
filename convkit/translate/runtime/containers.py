"""Lists and tables of layers and of parameters."""

from typing import Any

import paddle

SERVES = ("torch.nn",)


class ParameterList(paddle.nn.ParameterList):
    """Parameters by position. Unlike Paddle's, it takes negative indices and slices, and can be extended."""

    def __init__(self, values: Any = None) -> None:
        super().__init__()
        self.extend(values or ())

    def __getitem__(self, index: Any) -> Any:
        return list(self._parameters.values())[index]

    def extend(self, values: Any) -> Any:
        for value in values:
            self.append(value if isinstance(value, paddle.nn.Parameter) else paddle.nn.Parameter(value))
        return self


class ParameterDict(paddle.nn.ParameterDict):
    """Parameters by name. Paddle's has no `keys`, `values`, `items`, `get` or `pop`."""

    def __contains__(self, key: Any) -> bool:
        return key in self._parameters

    def keys(self) -> Any:
        return self._parameters.keys()

    def values(self) -> Any:
        return self._parameters.values()

    def items(self) -> Any:
        return self._parameters.items()

    def get(self, key: Any, default: Any = None) -> Any:
        return self._parameters.get(key, default)

    def pop(self, key: Any) -> Any:
        return self._parameters.pop(key)
