"""The encoder of images, on a pretrained vision transformer."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from kshot.models.devices import fastest_dtype
from kshot.models.encoders import colour
from kshot.models.encoders.forward.dinov2 import Dinov2, is_plain_dinov2
from kshot.models.encoders.forward.hidden_states import HiddenStates
from kshot.models.encoders.pretrained import (
    PretrainedEncoder,
    View,
    checked,
    read_json,
    read_transformer,
)
from kshot.models.examples import Input
from kshot.models.modalities import image_files

RESAMPLE = Image.Resampling.BICUBIC
IMAGES_PER_PASS = {"cpu": 5, "cuda": 64}
CHECKED_PATCHES = 6
"""The test image at loading has this many patches on each side."""
MAX_FORWARD_ERROR = 0.3
"""int8 gives a relative error of about 0.05 in the tokens, and misplaced weights about 1."""
CENTRE_STDDEV = 0.3
"""The width of the Gaussian in `centre` pooling, on a scale where the image's edge is at 1."""

COLOUR = "colour"
"""This view pools the pixels themselves into a histogram, whatever layer it names."""
PIXELS = -1
"""A batch keeps its pixels under this key, before the hidden states."""


def centre_weights(side: int, device: torch.device) -> Tensor:
    """Return Gaussian weights [side²] for the places of a square grid. They add up to 1."""
    across = torch.linspace(-1, 1, side, device=device).square()
    return (-(across[:, None] + across).flatten() / (2 * CENTRE_STDDEV**2)).softmax(0)


def pool_patches(pooling: str, tokens: Tensor) -> Tensor:
    """Pool [n, tokens, width], the class token followed by any registers and the patches.

    `first` is the class token. The others average the patches: all alike (`mean`), those in the
    `centre`, where people put what they photograph, or those like the class token (`subject`).
    """
    if pooling == "first":
        return tokens[:, 0]
    side = math.isqrt(tokens.shape[1] - 1)
    patches = tokens[:, -side * side :]
    if pooling == "centre":
        return centre_weights(side, tokens.device) @ patches
    if pooling == "subject":
        similarity = F.cosine_similarity(tokens[:, :1], patches, dim=-1)
        weights = (1.5 * F.layer_norm(similarity, similarity.shape[-1:])).softmax(1)
        return (weights[:, None] @ patches)[:, 0]
    return patches.mean(1)


def batches(rows: Sequence[int], device: torch.device) -> list[list[int]]:
    """Split the rows into batches of about equal size that suit the device."""
    passes = math.ceil(len(rows) / IMAGES_PER_PASS.get(device.type, 16))
    return [part.tolist() for part in np.array_split(rows, passes)] if rows else []


def check_pattern(side: int, device: torch.device) -> Tensor:
    """Return the image [1, side, side, 3] on which a model is checked when it loads."""
    waves = torch.linspace(0, 1, side * side, device=device).view(1, side, side, 1)
    return torch.cat([(waves * 9).sin(), (waves.transpose(1, 2) * 5).cos(), waves], 3)


class TransformersVisionModel:
    """A model without a fast forward pass, which transformers runs."""

    layers = ()

    def __init__(self, model: Any, dtype: torch.dtype) -> None:
        self.model = model.to(dtype)

    def embed(self, pixels: Tensor) -> dict[int, Tensor]:
        """Return every layer's output, normalised, because a few tokens have very large norms."""
        output = self.model(
            pixels.permute(0, 3, 1, 2).to(self.model.dtype),
            output_hidden_states=True,
            interpolate_pos_encoding=True,
        )
        inner = [F.layer_norm(h.float(), h.shape[-1:]) for h in output.hidden_states[:-1]]
        return dict(enumerate([*inner, output.last_hidden_state]))

    def tokens(self, h: Tensor, layer: int) -> Tensor:
        return h.float()


@dataclass(frozen=True)
class VisionEncoder(PretrainedEncoder):
    side: int = 182
    mean: Sequence[float] = (0.485, 0.456, 0.406)
    spread: Sequence[float] = (0.229, 0.224, 0.225)
    auto_contrast: bool = False
    """Whether the range of values and the background suit each image. Older cards lack it."""

    name = "vision"
    kind = "image"
    default_views = (
        ("first", 1), ("centre", 1), ("subject", 1), ("centre", 2 / 3), ("mean", 7 / 12),
        ("mean", 1 / 4), (COLOUR, 0),
    )  # fmt: skip

    def cost(self, size: int) -> float:
        return 16 + size / image_files.BYTES_PER_COST

    def check(self, value: Input) -> None:
        image_files.check(cast(bytes, value))

    def prepare(self, value: Input) -> NDArray[np.uint8]:
        return image_files.decode(cast(bytes, value), [self.side], RESAMPLE, self.auto_contrast)[0]

    @classmethod
    def read_settings(cls, model: str, folder: Path, config: Any) -> dict[str, Any]:
        processor = read_json(folder / "preprocessor_config.json")
        side = round(cls.side / config.patch_size) * config.patch_size
        settings = {"side": side, "auto_contrast": True}
        if not processor.get("do_normalize", True):
            return settings | {"mean": [0.0] * 3, "spread": [1.0] * 3}
        return settings | {
            field: np.broadcast_to(processor[key], 3).tolist()
            for field, key in (("mean", "image_mean"), ("spread", "image_std"))
            if key in processor
        }

    def read(self, folder: Path, device: torch.device) -> Any:
        source, dtype = read_transformer(folder, device), fastest_dtype(device)
        pixels = check_pattern(CHECKED_PATCHES * source.config.patch_size, device)
        reference = TransformersVisionModel(source, torch.float32).embed(pixels)
        depth = max(reference)

        def run(model: Dinov2) -> Tensor:
            batch = HiddenStates(model.embed(pixels), pixels.new_zeros(1, 1))
            return model.tokens(batch.forward(model.layers).states[depth], depth)

        fast = is_plain_dinov2(source.config) and checked(
            lambda: Dinov2(source, dtype), run, reference[depth], MAX_FORWARD_ERROR
        )
        return fast or TransformersVisionModel(source, dtype)

    def model_inputs(
        self, prepared: Sequence[Any], device: torch.device
    ) -> Sequence[NDArray[np.uint8]]:
        return prepared

    def standardised(self, pixels: Tensor) -> Tensor:
        mean, spread = 255 * torch.tensor([self.mean, self.spread], device=pixels.device)
        return torch.sub(pixels, mean).div_(spread)

    def embed(self, raw: Sequence[NDArray[Any]], device: torch.device) -> Iterator[HiddenStates]:
        for rows in batches(range(len(raw)), device):
            pixels = torch.from_numpy(np.stack([raw[row] for row in rows])).to(device)
            states = {PIXELS: pixels} | self.load(device).embed(self.standardised(pixels))
            yield HiddenStates(states, torch.tensor(rows, device=device)[:, None])

    def pooling_terms(self, batch: HiddenStates, views: Sequence[View]) -> Tensor:
        device = batch.sample_index.device
        layers = {layer for pooling, layer in views if pooling != COLOUR}
        tokens = {layer: self.load(device).tokens(batch.states[layer], layer) for layer in layers}

        def pooled(pooling: str, layer: int) -> Tensor:
            if pooling != COLOUR:
                return pool_patches(pooling, tokens[layer])
            weights = centre_weights(colour.SAMPLE_SIDE, device)
            return colour.histogram(batch.states[PIXELS], weights, batch.states[layer].shape[2])

        return torch.stack([pooled(*view) for view in views], 1)
