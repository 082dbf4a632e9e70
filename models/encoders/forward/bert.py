"""The forward pass of BERT and MPNet, on packed sequences and with fused operations.

On one short text, it takes half as long as transformers' own.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from kshot.models.encoders.forward.hidden_states import HiddenStates
from kshot.models.encoders.forward.layers import Layer, attend, fuse_qkv, submodules
from kshot.models.encoders.forward.packing import PackedBatch
from kshot.models.encoders.forward.prepacked import Dense


def is_plain_bert(config: Any) -> bool:
    positions = getattr(config, "position_embedding_type", "absolute")
    known = config.model_type in ("bert", "mpnet")
    return known and (config.hidden_act, positions) == ("gelu", "absolute")


def norm(layer: nn.LayerNorm, dtype: torch.dtype) -> Callable[[Tensor], Tensor]:
    return partial(
        torch.layer_norm,
        normalized_shape=layer.normalized_shape,
        weight=layer.weight.to(dtype),
        bias=layer.bias.to(dtype),
        eps=layer.eps,
    )


class BertLayer:
    def __init__(self, source: nn.Module, heads: int, dtype: torch.dtype) -> None:
        query, key, value, output, up, down = submodules(source, nn.Linear)
        self.heads = heads
        self.qkv = Dense(*fuse_qkv(query, key, value, heads), dtype)
        self.attention_output = Dense(output.weight, output.bias, dtype)
        self.mlp_input = Dense(up.weight, up.bias, dtype, gelu=True)
        self.mlp_output = Dense(down.weight, down.bias, dtype)
        self.norms = [norm(each, dtype) for each in submodules(source, nn.LayerNorm)]

    def __call__(self, h: Tensor, mask: Tensor | None) -> Tensor:
        h = self.norms[0](self.attention_output(attend(self.qkv(h), self.heads, mask)).add_(h))
        return self.norms[1](self.mlp_output(self.mlp_input(h)).add_(h))


class Bert:
    def __init__(self, model: Any, dtype: torch.dtype) -> None:
        embeddings, heads = model.embeddings, model.config.num_attention_heads
        positions = embeddings.position_embeddings.weight
        self.width: int = model.config.hidden_size
        self.relative_bias: Tensor | None = None
        if model.config.model_type == "mpnet":
            positions = positions[embeddings.padding_idx + 1 :]
            distances = torch.arange(-len(positions), len(positions), device=model.device)
            buckets = model.encoder.relative_position_bucket(distances)
            self.relative_bias = model.encoder.relative_attention_bias(buckets).T.to(dtype)
        else:
            positions = positions + embeddings.token_type_embeddings.weight[0]
        self.word_embeddings = embeddings.word_embeddings.weight.to(dtype)
        self.positions = positions.to(dtype)
        self.norm = norm(embeddings.LayerNorm, dtype)
        self.layers: list[Layer] = [BertLayer(each, heads, dtype) for each in model.encoder.layer]

    def attention_mask(self, tokens: PackedBatch) -> Tensor:
        """Return the additive mask that keeps attention inside a sequence, with MPNet's bias."""
        _, positions, sequences = tokens
        apart = sequences[:, None, :, None] != sequences[:, None, None]
        mask = apart.to(self.word_embeddings.dtype).masked_fill_(apart, -torch.inf)
        if self.relative_bias is None:
            return mask
        distances = positions[:, None] - positions[:, :, None] + len(self.positions)
        return mask + self.relative_bias[:, distances].transpose(0, 1)

    def embed(self, tokens: PackedBatch, sample_index: Tensor) -> HiddenStates:
        h = F.embedding(tokens.ids, self.word_embeddings) + F.embedding(
            tokens.positions, self.positions
        )
        return HiddenStates(
            {0: self.norm(h)}, sample_index, self.attention_mask(tokens), tokens.positions
        )
