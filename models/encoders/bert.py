"""BERT's forward pass, with several sequences in a row and few operations.

On one short text, that of transformers takes twice as long.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from models.encoders.prepacked import linear


def is_plain_bert(config: Any) -> bool:
    positions = getattr(config, "position_embedding_type", "absolute")
    return bool(
        config.model_type == "bert" and (config.hidden_act, positions) == ("gelu", "absolute")
    )


def norm(layer: nn.LayerNorm) -> Callable[[Tensor], Tensor]:
    return partial(
        F.layer_norm,
        normalized_shape=layer.normalized_shape,
        weight=layer.weight,
        bias=layer.bias,
        eps=layer.eps,
    )


class Layer:
    def __init__(self, source: Any) -> None:
        attention, after = source.attention.self, source.attention.output
        parts = (attention.query, attention.key, attention.value)
        self.heads = attention.num_attention_heads
        self.project = linear(
            torch.cat([p.weight for p in parts]), torch.cat([p.bias for p in parts])
        )
        self.merge = linear(after.dense.weight, after.dense.bias)
        self.expand = linear(
            source.intermediate.dense.weight, source.intermediate.dense.bias, gelu=True
        )
        self.contract = linear(source.output.dense.weight, source.output.dense.bias)
        self.norms = norm(after.LayerNorm), norm(source.output.LayerNorm)

    def __call__(self, h: Tensor, mask: Tensor) -> Tensor:
        query, key, value = (
            self.project(h).view(*h.shape[:2], 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        )
        attended = (
            F.scaled_dot_product_attention(query, key, value, mask).transpose(1, 2).flatten(2)
        )
        h = self.norms[0](self.merge(attended).add_(h))
        return self.norms[1](self.contract(self.expand(h)).add_(h))


class Bert:
    def __init__(self, model: Any) -> None:
        embeddings = model.embeddings
        self.words = embeddings.word_embeddings.weight
        self.positions = (
            embeddings.position_embeddings.weight + embeddings.token_type_embeddings.weight[0]
        )
        self.norm = norm(embeddings.LayerNorm)
        self.layers = [Layer(layer) for layer in model.encoder.layer]

    def __call__(self, ids: Tensor, positions: Tensor, sequences: Tensor) -> list[Tensor]:
        """Each layer's [rows, length, width]. A token attends to those of its own sequence."""
        apart = sequences[:, None, :, None] != sequences[:, None, None]
        mask = apart.to(self.words.dtype).masked_fill_(apart, -torch.inf)
        states = [self.norm(F.embedding(ids, self.words) + F.embedding(positions, self.positions))]
        for layer in self.layers:
            states.append(layer(states[-1], mask))
        return states
