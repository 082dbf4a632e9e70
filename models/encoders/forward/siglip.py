"""The forward pass of SigLIP's image tower, on the same fused layers as DINOv2's."""

from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from kshot.models.encoders.forward.dinov2 import PreNormLayer, patch_rows, rotation
from kshot.models.encoders.forward.layers import submodules
from kshot.models.encoders.forward.prepacked import Dense, NormedDense


class SiglipImageTower:
    """It uses the exact GELU in place of SigLIP's approximation, which differs by under 0.001."""

    def __init__(self, tower: Any, dtype: torch.dtype) -> None:
        config, projection = tower.config, tower.embeddings.patch_embedding
        final = tower.post_layernorm
        basis, heads = rotation(config.hidden_size).to(final.bias), config.num_attention_heads
        self.dtype, self.patch = dtype, config.patch_size
        kernel = projection.weight.permute(0, 2, 3, 1).flatten(1)
        self.project = Dense(basis @ kernel, basis @ projection.bias, dtype)
        self.positions = (tower.embeddings.position_embedding.weight @ basis).to(dtype)
        self.layers = []
        for layer in tower.encoder.layers:
            key, value, query, *others = submodules(layer, nn.Linear)
            linears, norms = [query, key, value, *others], submodules(layer, nn.LayerNorm)
            self.layers.append(PreNormLayer(linears, norms, (1, 1), heads, basis, dtype))
        # These are copied, because the originals would keep the whole file mapped in memory.
        self.final = NormedDense(final.weight[:, None] * basis, final.bias.clone(), dtype)
        self.head = deepcopy(tower.head).to(dtype)

    def __call__(self, pixels: Tensor) -> Tensor:
        """Return the embeddings [n, width] of standardised pixels [n, side, side, 3]."""
        h = self.project(patch_rows(pixels, self.patch).to(self.dtype)).add_(self.positions)
        for layer in self.layers:
            h = layer(h, None)
        # On a CPU, PyTorch's attention module is many times slower for a batch than for one image.
        return torch.cat([self.head(tokens[None]) for tokens in self.final(h)])
