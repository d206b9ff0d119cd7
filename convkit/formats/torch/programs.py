"""Python code that a capture turns into convkit's own ops, as their examples."""

from __future__ import annotations

import torch
from torch import Tensor


def running_sums(x: Tensor, count: Tensor) -> Tensor:
    total, sums = torch.zeros_like(x[0]), []
    for index in range(int(count)):
        total = total + x[index]
        sums.append(total)
    return torch.stack(sums)


def growing_rows(x: Tensor, count: Tensor) -> tuple[Tensor, Tensor]:
    rows = [x[index, : index + 1] for index in range(int(count))]
    rows[0] = rows[1] * 2
    return torch.cat(rows), rows[1]
