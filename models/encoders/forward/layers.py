"""Attention, and other pieces that the fast forward passes of BERT and DINOv2 share."""

from collections.abc import Callable
from typing import TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Part = TypeVar("Part", bound=nn.Module)
Layer = Callable[[Tensor, Tensor | None], Tensor]
"""A layer maps [rows, length, width] and an additive attention mask to [rows, length, width]."""


def submodules(layer: nn.Module, kind: type[Part]) -> list[Part]:
    """Return the submodules of one type, in the order in which they were registered.

    Their names differ among models and releases of transformers, so the order identifies them.
    """
    return [part for part in layer.modules() if isinstance(part, kind)]


def fuse_qkv(
    query: nn.Linear, key: nn.Linear, value: nn.Linear, heads: int
) -> tuple[Tensor, Tensor]:
    """Return one weight [3 * width, width] and bias, with 1 / sqrt(head width) in the queries."""
    scale = (query.out_features / heads) ** -0.5
    return (
        torch.cat([query.weight * scale, key.weight, value.weight]),
        torch.cat([query.bias * scale, key.bias, value.bias]),
    )


def attend(projected: Tensor, heads: int, mask: Tensor | None) -> Tensor:
    """Apply self-attention to the fused projections [rows, length, 3 * width]."""
    split = projected.view(*projected.shape[:2], 3, heads, -1).permute(2, 0, 3, 1, 4)
    if projected.is_cpu and projected.dtype == torch.bfloat16:
        # In bfloat16 on a CPU, PyTorch's fused attention takes more than twice as long.
        query, key, value = split.contiguous()
        scores = query @ key.mT
        attended = (scores if mask is None else scores.add_(mask)).softmax(-1) @ value
    else:
        query, key, value = split
        attended = F.scaled_dot_product_attention(query, key, value, mask, scale=1)
    return torch.flatten(attended.transpose(1, 2), 2)
