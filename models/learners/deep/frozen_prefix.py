"""The frozen lower layers, whose output tokens [n, length, width] all tuning steps reuse."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from kshot.models.encoders.forward.hidden_states import HiddenStates
from kshot.models.encoders.forward.packing import pack_batches
from kshot.models.encoders.text import TextEncoder
from kshot.models.encoders.vision import VisionEncoder

GREY = 115
TUNING_SIDE = 112
"""Steps at this size take a third of the time, and what they teach holds at the full one."""


def augmented(pixels: Tensor, rng: np.random.Generator) -> Tensor:
    """Crop, tilt and relight images [n, side, side, 3]. Mirroring could change their class."""
    zoom, tilt, right, down, contrast, light = rng.uniform(-1, 1, (6, len(pixels)))
    cos, sin = (0.88 + 0.15 * zoom) * np.array([np.cos(0.15 * tilt), np.sin(0.15 * tilt)])
    affine = torch.tensor(np.stack([cos, -sin, 0.12 * right, sin, cos, 0.12 * down], 1))
    size = [len(pixels), 3, TUNING_SIDE, TUNING_SIDE]
    grid = F.affine_grid(affine.float().view(-1, 2, 3), size, align_corners=False)
    moved = F.grid_sample(
        pixels.permute(0, 3, 1, 2).float(), grid, padding_mode="border", align_corners=False
    )
    gain, shift = torch.tensor(np.array([1 + 0.3 * contrast, 23 * light])).float()
    return torch.permute((moved.permute(2, 3, 1, 0) - GREY) * gain + GREY + shift, (3, 0, 1, 2))


@dataclass(frozen=True)
class FrozenImagePrefix:
    encoder: VisionEncoder
    cut: int

    copies = 3
    minibatch = 64

    def tokens(self, raw: Tensor, rng: np.random.Generator) -> Tensor:
        layers = self.encoder.load(raw.device).layers[: self.cut]
        parts = torch.split(raw.cpu(), self.minibatch)
        pixels = [each for part in parts for each in augmented(part, rng).numpy()]
        batches = self.encoder.embed(pixels, raw.device)
        return torch.cat([batch.forward(layers).states[self.cut] for batch in batches])

    def hidden_states(self, tokens: Tensor) -> Iterator[HiddenStates]:
        for rows in torch.split(torch.arange(len(tokens), device=tokens.device), self.minibatch):
            yield HiddenStates({self.cut: tokens[rows]}, rows[:, None])


@dataclass(frozen=True)
class FrozenTextPrefix:
    """It keeps only the first window of a long text, and pads with zeros."""

    encoder: TextEncoder
    cut: int

    copies = 1
    minibatch = 512

    def tokens(self, raw: Tensor, rng: np.random.Generator) -> Tensor:
        model, first = self.encoder.load(raw.device), raw[:, : self.encoder.window]
        tokens: Tensor = model.word_embeddings.new_zeros(*first.shape, model.width)
        for batch in self.encoder.embed(list(first.cpu().numpy()), raw.device):
            h, real = (
                batch.forward(model.layers[: self.cut]).states[self.cut],
                batch.sample_index >= 0,
            )
            # A text's tokens lie together and in order, which a stable sort keeps.
            sample_index, order = batch.sample_index[real].sort(stable=True)
            places = torch.arange(len(sample_index), device=h.device) - torch.searchsorted(
                sample_index, sample_index
            )
            tokens[sample_index, places] = h[real][order]
        return tokens

    def hidden_states(self, tokens: Tensor) -> Iterator[HiddenStates]:
        model, lengths = self.encoder.load(tokens.device), tokens[..., :8].any(2).sum(1).tolist()
        for each in pack_batches([range(length) for length in lengths], 0, True, tokens.device):
            h = tokens[each.sequences, each.positions]
            yield HiddenStates({self.cut: h}, each.sequences, model.attention_mask(each))
