"""DINOv2's forward pass in few operations, with its norms and layer scales folded into weights.

The tokens travel in a rotated basis, as in QuaRot (Ashkboos et al. 2024). That changes no result,
but spreads the few very large channels over all, so that int8 can hold what a norm gives.
"""

import math
from copy import deepcopy
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from kshot.models.encoders.forward.layers import Layer, attend, joined, parts
from kshot.models.encoders.forward.prepacked import Dense, NormedDense, normed_dense


def is_plain_dinov2(config: Any) -> bool:
    return config.model_type == "dinov2" and (
        (config.hidden_act, config.use_swiglu_ffn, config.qkv_bias, config.layer_norm_eps)
        == ("gelu", False, True, NormedDense.epsilon)
    )


def rotation(width: int) -> Tensor:
    """Orthogonal and symmetric. It keeps the constant vector, and so commutes with a layer norm.

    Stored adapters are in this basis, so it must never change.
    """
    steps = torch.arange(width, dtype=torch.float64)
    cosines = F.normalize((steps[:, None] * (steps + 0.5) * math.pi / width).cos())
    signs = 1 - 2 * (steps.long() ** 3 % 1009 % 2)
    return (cosines.T * signs @ cosines).float()


class Dinov2Layer:
    def __init__(self, source: Any, heads: int, turn: Tensor, dtype: torch.dtype) -> None:
        query, key, value, merge, expand, contract = parts(source, nn.Linear)

        def reading(norm: nn.LayerNorm, weight: Tensor, bias: Tensor, gelu: bool = False) -> Dense:
            return normed_dense(weight * norm.weight @ turn, bias + weight @ norm.bias, dtype, gelu)

        def writing(layer: nn.Linear, scale: Tensor) -> Dense:
            return Dense(turn * scale @ layer.weight, turn * scale @ layer.bias, dtype)

        self.heads = heads
        self.project = reading(source.norm1, *joined(query, key, value, heads))
        self.merge = writing(merge, source.layer_scale1.lambda1)
        self.expand = reading(source.norm2, expand.weight, expand.bias, gelu=True)
        self.contract = writing(contract, source.layer_scale2.lambda1)

    def __call__(self, h: Tensor, mask: Tensor | None) -> Tensor:
        h = self.merge(attend(self.project(h), self.heads, mask)).add_(h)
        return self.contract(self.expand(h)).add_(h)


class Dinov2:
    def __init__(self, model: Any, dtype: torch.dtype) -> None:
        # Copies, since any of the originals would keep their whole file mapped in memory.
        config, embeddings, final = model.config, *deepcopy([model.embeddings, model.layernorm])
        turn, heads = rotation(config.hidden_size).to(model.device), config.num_attention_heads
        (projection,) = parts(embeddings, nn.Conv2d)
        nothing = torch.zeros_like(final.bias)
        self.dtype, self.patch, self.width = dtype, config.patch_size, config.hidden_size
        self.project = Dense(
            turn @ projection.weight.permute(0, 2, 3, 1).flatten(1), nothing, dtype
        )
        self.layers: list[Layer] = [
            Dinov2Layer(each, heads, turn, dtype) for each in model.encoder.layer
        ]
        self.inner = NormedDense(turn, nothing, dtype)
        self.final = NormedDense(final.weight[:, None] * turn, final.bias, dtype)

        @cache
        def blank(side: int) -> Tensor:
            """The tokens of an image of zeros: the class token, positions and biases."""
            with torch.inference_mode(False):
                tokens: Tensor = embeddings(turn.new_zeros(1, 3, side, side))
                return (tokens @ turn).to(dtype)

        self.blank = blank

    def states(self, pixels: Tensor) -> dict[int, Tensor]:
        """The first layer's input, from standardised [n, side, side, 3]."""
        patches = pixels.unfold(1, self.patch, self.patch).unfold(2, self.patch, self.patch)
        rows = patches.permute(0, 1, 2, 4, 5, 3).flatten(3).flatten(1, 2).to(self.dtype)
        return {0: F.pad(self.project(rows), (0, 0, 1, 0)).add_(self.blank(pixels.shape[1]))}

    def tokens(self, h: Tensor, layer: int) -> Tensor:
        """That layer's output, normalised and in the model's own basis."""
        return (self.final if layer == len(self.layers) else self.inner)(h).float()
