"""What the lean forward passes of BERT and DINOv2 share."""

from collections.abc import Callable
from typing import TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Part = TypeVar("Part", bound=nn.Module)
Layer = Callable[[Tensor, Tensor | None], Tensor]
"""From [rows, length, width], and what to add to the attention's scores, to the same shape."""


def parts(layer: nn.Module, kind: type[Part]) -> list[Part]:
    """In their order, since their names differ among models and releases of transformers."""
    return [part for part in layer.modules() if isinstance(part, kind)]


def joined(query: nn.Linear, key: nn.Linear, value: nn.Linear, heads: int) -> tuple[Tensor, Tensor]:
    """The weight and bias that give all three at once, with the queries scaled for attention."""
    scale = (query.out_features / heads) ** -0.5
    return (
        torch.cat([query.weight * scale, key.weight, value.weight]),
        torch.cat([query.bias * scale, key.bias, value.bias]),
    )


def attend(projected: Tensor, heads: int, mask: Tensor | None) -> Tensor:
    """[rows, length, width] from the `joined` queries, keys and values."""
    split = projected.view(*projected.shape[:2], 3, heads, -1).permute(2, 0, 3, 1, 4)
    if projected.is_cpu and projected.dtype == torch.bfloat16:
        # There the fused kernel takes more than twice as long.
        query, key, value = split.contiguous()
        scores = query @ key.mT
        attended = (scores if mask is None else scores.add_(mask)).softmax(-1) @ value
    else:
        query, key, value = split
        attended = F.scaled_dot_product_attention(query, key, value, mask, scale=1)
    return torch.flatten(attended.transpose(1, 2), 2)
