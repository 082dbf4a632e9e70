"""The encoder of pictures, on a pretrained vision transformer."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from models import pictures
from models.encoders.pretrained import PretrainedEncoder
from models.examples import Input

PICTURES_PER_PASS = {"cpu": 8, "cuda": 64}
CENTRE_SPREAD = 0.3
"""Of the Gaussian that weighs the patches, where the picture's edge is at 1."""


def pool(pooling: str, tokens: Tensor) -> Tensor:
    """[n, width] from the class token, any registers, and a square of patches.

    `first` is the class token. The others average the patches: all alike (`mean`), those in the
    `centre`, where people put what they photograph, or those like the class token (`subject`).
    """
    if pooling == "first":
        return tokens[:, 0]
    side = math.isqrt(tokens.shape[1] - 1)
    patches = tokens[:, -side * side :]
    if pooling == "centre":
        across = torch.linspace(-1, 1, side, device=tokens.device).square()
        return (-(across[:, None] + across).flatten() / (2 * CENTRE_SPREAD**2)).softmax(0) @ patches
    if pooling == "subject":
        likeness = F.cosine_similarity(tokens[:, :1], patches, dim=-1)
        shares = (1.5 * F.layer_norm(likeness, likeness.shape[-1:])).softmax(1)
        return (shares[:, None] @ patches)[:, 0]
    return patches.mean(1)


@dataclass(frozen=True)
class VisionEncoder(PretrainedEncoder):
    side: int = 182
    mean: Sequence[float] = (0.485, 0.456, 0.406)
    spread: Sequence[float] = (0.229, 0.224, 0.225)

    name = "vision"
    kind = "image"
    usual_views = (("first", 1), ("centre", 1), ("subject", 1), ("centre", 2 / 3), ("mean", 7 / 12))

    def effort(self, size: int) -> float:
        return 16 + size / pictures.BYTES_PER_EFFORT

    def check(self, value: Input) -> None:
        pictures.check(cast(bytes, value))

    def prepare(self, value: Input) -> NDArray[np.uint8]:
        return pictures.decode(cast(bytes, value), self.side, Image.Resampling.BICUBIC)

    @torch.no_grad()
    def encode(self, prepared: Sequence[NDArray[np.uint8]], device: torch.device) -> Tensor:
        model, pixels = self.load(device), torch.from_numpy(np.stack(prepared))
        parts = torch.split(pixels, PICTURES_PER_PASS.get(device.type, 16))
        return self.finish(torch.cat([self.views_of(model, part) for part in parts]))

    def views_of(self, model: Any, pixels: Tensor) -> Tensor:
        mean, deviation = (
            torch.tensor(part, device=model.device) for part in (self.mean, self.spread)
        )
        scaled = ((pixels.to(model.device) / 255 - mean) / deviation).permute(0, 3, 1, 2)
        output = model(
            scaled.to(model.dtype), output_hidden_states=True, interpolate_pos_encoding=True
        )
        *inner, _ = output.hidden_states

        def tokens(layer: int) -> Tensor:
            """Inside the network a few tokens are far longer than the rest, and would rule."""
            if layer == len(inner):
                return cast(Tensor, output.last_hidden_state).float()
            return F.layer_norm(inner[layer].float(), inner[layer].shape[-1:])

        return torch.stack(
            [pool(pooling, tokens(layer)) for pooling, layer in self.parsed_views], 1
        )
