"""The demo models. They are plain PyTorch, written as a user's would be."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Block(nn.Module):
    """Self-attention and a feed-forward layer, each with a residual connection."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = nn.Linear(width, 3 * width)
        self.project = nn.Linear(width, width)
        self.up = nn.Linear(width, 4 * width)
        self.down = nn.Linear(4 * width, width)
        self.norm1 = nn.LayerNorm(width)
        self.norm2 = nn.LayerNorm(width)

    def forward(self, x: Tensor, keep: Tensor) -> Tensor:
        batch, length, width = x.shape
        qkv = self.qkv(x).reshape(batch, length, 3, self.heads, width // self.heads)
        query, key, value = qkv.permute(2, 0, 3, 1, 4).unbind(0)
        mixed = F.scaled_dot_product_attention(query, key, value, attn_mask=keep)
        x = self.norm1(x + self.project(mixed.transpose(1, 2).reshape(batch, length, width)))
        hidden = F.gelu(self.up(x))
        result: Tensor = self.norm2(x + self.down(hidden))
        return result


class Transformer(nn.Module):
    """Token ids and a padding mask to the logits of three classes."""

    def __init__(self, vocabulary: int = 256, width: int = 32, positions: int = 512) -> None:
        super().__init__()
        self.tokens = nn.Embedding(vocabulary, width)
        self.positions = nn.Embedding(positions, width)
        self.layers = nn.ModuleList(Block(width, heads=4) for _ in range(2))
        self.head = nn.Linear(width, 3)

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> dict[str, Tensor]:
        x = self.tokens(input_ids) + self.positions(torch.arange(input_ids.shape[1]))
        keep = attention_mask[:, None, None, :] == 1
        for layer in self.layers:
            x = layer(x, keep)
        weights = attention_mask.unsqueeze(-1).to(x.dtype)
        pooled = (x * weights).sum(1) / weights.sum(1).clamp(min=1)
        return {"logits": self.head(pooled)}


class ResidualNet(nn.Module):
    """Images to the logits of ten classes."""

    def __init__(self, width: int = 16) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, width, 3, padding=1), nn.BatchNorm2d(width), nn.ReLU())
        self.conv1 = nn.Conv2d(width, width, 3, padding=1)
        self.conv2 = nn.Conv2d(width, width, 3, padding=2, dilation=2, groups=4)
        self.head = nn.Linear(width, 10)

    def forward(self, pixel_values: Tensor) -> dict[str, Tensor]:
        x = F.max_pool2d(self.stem(pixel_values), 2)
        x = F.relu(x + self.conv2(F.relu(self.conv1(x))))
        return {"logits": self.head(x.mean((2, 3)))}


@torch.library.custom_op("demo::soft_clip", mutates_args=())
def soft_clip(x: Tensor, limit: float) -> Tensor:
    """An op that no converter knows."""
    return limit * torch.tanh(x / limit)


soft_clip.register_fake(lambda x, limit: torch.empty_like(x))


class Clipped(nn.Module):
    """Two layers with `soft_clip` between them."""

    def __init__(self, width: int = 16) -> None:
        super().__init__()
        self.first = nn.Linear(width, width)
        self.second = nn.Linear(width, 4)

    def forward(self, features: Tensor) -> dict[str, Tensor]:
        hidden = soft_clip(self.first(features), 0.5)
        return {"logits": self.second(hidden)}
