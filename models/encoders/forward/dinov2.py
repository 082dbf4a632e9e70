"""DINOv2's forward pass in few operations, with its norms and layer scales folded into weights.

The hidden states are kept in a rotated basis, as in QuaRot (Ashkboos et al. 2024). The rotation
changes no result, but it spreads the outlier channels out, so that int8 can hold a norm's output.
"""

import math
from collections.abc import Sequence
from copy import deepcopy
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from kshot.models.encoders.forward.layers import Layer, attend, fuse_qkv, submodules
from kshot.models.encoders.forward.prepacked import Dense, NormedDense, normed_dense


def is_plain_dinov2(config: Any) -> bool:
    return config.model_type == "dinov2" and (
        (config.hidden_act, config.use_swiglu_ffn, config.qkv_bias, config.layer_norm_eps)
        == ("gelu", False, True, NormedDense.epsilon)
    )


def rotation(width: int) -> Tensor:
    """Return an orthogonal, symmetric matrix [width, width] that commutes with a layer norm.

    It maps the constant vector to itself. Stored weights are in this basis, so it must not change.
    """
    steps = torch.arange(width, dtype=torch.float64)
    cosines = F.normalize((steps[:, None] * (steps + 0.5) * math.pi / width).cos())
    signs = 1 - 2 * (steps.long() ** 3 % 1009 % 2)
    return (cosines.T * signs @ cosines).float()


def patch_rows(pixels: Tensor, patch: int) -> Tensor:
    """Cut images [n, side, side, 3] into flattened patches [n, patches, 3 * patch²]."""
    patches = pixels.unfold(1, patch, patch).unfold(2, patch, patch)
    return patches.permute(0, 1, 2, 4, 5, 3).flatten(3).flatten(1, 2)


class PreNormLayer:
    """A layer with a norm before its attention and its MLP, and a scale [width] after each."""

    def __init__(
        self,
        linears: Sequence[nn.Linear],
        norms: Sequence[nn.LayerNorm],
        scales: Sequence[Tensor | float],
        heads: int,
        basis: Tensor,
        dtype: torch.dtype,
    ) -> None:
        query, key, value, output, up, down = linears

        def after_norm(
            norm: nn.LayerNorm, weight: Tensor, bias: Tensor, gelu: bool = False
        ) -> Dense:
            return normed_dense(
                weight * norm.weight @ basis, bias + weight @ norm.bias, dtype, gelu
            )

        def with_scale(layer: nn.Linear, scale: Tensor | float) -> Dense:
            return Dense(basis * scale @ layer.weight, basis * scale @ layer.bias, dtype)

        self.heads = heads
        self.qkv = after_norm(norms[0], *fuse_qkv(query, key, value, heads))
        self.attention_output = with_scale(output, scales[0])
        self.mlp_input = after_norm(norms[1], up.weight, up.bias, gelu=True)
        self.mlp_output = with_scale(down, scales[1])

    def __call__(self, h: Tensor, mask: Tensor | None) -> Tensor:
        h = self.attention_output(attend(self.qkv(h), self.heads, mask)).add_(h)
        return self.mlp_output(self.mlp_input(h)).add_(h)


class Dinov2:
    def __init__(self, model: Any, dtype: torch.dtype) -> None:
        # These are copied, because the originals would keep the whole file mapped in memory.
        config, embeddings, final = model.config, *deepcopy([model.embeddings, model.layernorm])
        basis, heads = rotation(config.hidden_size).to(model.device), config.num_attention_heads
        (projection,) = submodules(embeddings, nn.Conv2d)
        zeros = torch.zeros_like(final.bias)
        self.dtype, self.patch, self.width = dtype, config.patch_size, config.hidden_size
        self.project = Dense(basis @ projection.weight.permute(0, 2, 3, 1).flatten(1), zeros, dtype)
        self.layers: list[Layer] = [
            PreNormLayer(
                submodules(each, nn.Linear), (each.norm1, each.norm2),
                (each.layer_scale1.lambda1, each.layer_scale2.lambda1), heads, basis, dtype,
            )
            for each in model.encoder.layer
        ]  # fmt: skip
        self.inner = NormedDense(basis, zeros, dtype)
        self.final = NormedDense(final.weight[:, None] * basis, final.bias, dtype)

        @cache
        def constant_tokens(side: int) -> Tensor:
            """Return the tokens of an all-zero image: the class token, positions and biases."""
            with torch.inference_mode(False):
                tokens: Tensor = embeddings(basis.new_zeros(1, 3, side, side))
                return (tokens @ basis).to(dtype)

        self.constant_tokens = constant_tokens

    def embed(self, pixels: Tensor) -> dict[int, Tensor]:
        """Return the first layer's input for standardised pixels [n, side, side, 3]."""
        rows = patch_rows(pixels, self.patch).to(self.dtype)
        return {
            0: F.pad(self.project(rows), (0, 0, 1, 0)).add_(self.constant_tokens(pixels.shape[1]))
        }

    def tokens(self, h: Tensor, layer: int) -> Tensor:
        """Normalise a layer's output [n, tokens, width], and rotate it back to the usual basis."""
        return (self.final if layer == len(self.layers) else self.inner)(h).float()
