"""Tensors that many examples share."""

from math import inf, nan

from convkit.mapping.examples import indices, literal, tensor

ROWS, SQUARE, VECTOR = tensor(3, 4), tensor(3, 3), tensor(4)
STEPS, SIGNALS, IMAGES, VOLUMES = tensor(3, 2, 4), tensor(1, 2, 6), tensor(1, 2, 5, 5), tensor(1, 2, 3, 4, 4)
BY_RANK = {1: SIGNALS, 2: IMAGES, 3: VOLUMES}
SHARES, POSITIVE = tensor(3, 4, low=0.05, high=0.95), tensor(3, 4, low=1.1, high=4)
WHOLE, COUNTS = indices(3, 4, low=-5, below=6), indices(4, low=1, below=5)
MASK, CLASSES, SIGNS = tensor(3, 4, dtype="bool"), indices(3, below=4), literal([1, -1, 1])
ODD = literal([[1.5, nan, -inf], [inf, -0.0, -2.5]])
TIES = literal([[3, 1, 1, 2], [0, 2, 2, 5]])
SYMMETRIC = literal([[4, 1, 0], [1, 3, 1], [0, 1, 2]])
COMPLEX = literal([1 + 2j, -3j, 0.5], "complex64")
PICTURE = tensor(3, 4, 5, low=0, high=1)
