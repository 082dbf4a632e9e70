"""A pretrained encoder with a low-rank update before each of its upper layers: h += h Dᵀ U / d."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from kshot.models.encoders.forward.hidden_states import LayerHook
from kshot.models.encoders.text import TextEncoder
from kshot.models.encoders.vision import VisionEncoder
from kshot.models.episodes import Params
from kshot.models.learners.deep.frozen_prefix import FrozenImagePrefix, FrozenTextPrefix
from kshot.models.networks.base import Normalizer

DOWN, UP = "adapters.down", "adapters.up"
TOKENS_PER_CHUNK = 8192


@dataclass(frozen=True)
class Adapters:
    """A network over the tokens that `prefix` gives. Both of its weights are [layers, rank, d]."""

    encoder: TextEncoder | VisionEncoder
    shape: Sequence[int]
    """The number and the width of the encoder's views."""
    layers: int
    sharpness: float
    """The logit scale of the head that the steps are taken under."""
    rank: int = 16
    vectorizes = False

    @property
    def depth(self) -> int:
        return self.encoder.parsed_views[0][1]

    @property
    def top_views(self) -> list[tuple[str, int]]:
        return self.encoder.top_views

    @property
    def width(self) -> int:
        return len(self.top_views) * self.shape[1]

    @cached_property
    def prefix(self) -> FrozenTextPrefix | FrozenImagePrefix:
        if isinstance(self.encoder, TextEncoder):
            return FrozenTextPrefix(self.encoder, self.depth - self.layers)
        return FrozenImagePrefix(self.encoder, self.depth - self.layers)

    def initial(self) -> Params:
        size = self.layers, self.rank, self.shape[1]
        return {DOWN: torch.randn(size), UP: torch.zeros(size)}

    def hook(self, adapters: Sequence[Params], task_index: Tensor | None = None) -> LayerHook:
        """Return the hook that applies one task's adapters, or each input's by `task_index` [n]."""
        down, up = (torch.cat([each[name] for each in adapters], 1) for name in (DOWN, UP))
        task_of_rank = torch.arange(down.shape[1], device=down.device) // self.rank

        def tuned(layer: int, h: Tensor, sample_index: Tensor) -> Tensor:
            index = layer - self.prefix.cut
            low = F.linear(h, down[index].to(h.dtype)) / h.shape[-1]
            if task_index is not None:
                low = low * (task_index[sample_index][..., None] == task_of_rank)
            return (low @ up[index].to(h.dtype)).add_(h)

        return tuned

    def __call__(self, weights: Params, x: Tensor, normalize: Normalizer) -> Tensor:
        """Return the top layer's views [n, width], centred on the batch, for the steps alone."""
        layers, hook = self.encoder.load(x.device).layers, self.hook([weights])
        batches = (batch.forward(layers, hook) for batch in self.prefix.hidden_states(x))
        views = self.encoder.pool(batches, len(x), self.top_views)
        unit = F.normalize(views - views.mean(0), dim=-1).flatten(1) / len(self.top_views) ** 0.5
        scaled: Tensor = unit * (self.sharpness / 2) ** 0.5
        return scaled

    def views(self, raw: Tensor, hooks: Sequence[LayerHook]) -> Iterator[Tensor]:
        """Yield the views [n, views, d] under each hook. The lower layers run only once."""
        encoder, layers = self.encoder, self.encoder.load(raw.device).layers
        embedded = encoder.embed(list(raw.cpu().numpy()), raw.device)
        batches = [batch.forward(layers[: self.prefix.cut]) for batch in embedded]
        for hook in hooks:
            tuned = (batch.forward(layers, hook) for batch in batches)
            yield encoder.pool(tuned, len(raw), encoder.parsed_views)

    def chunks(self, raw: Tensor) -> Sequence[Tensor]:
        """Split the inputs into parts whose hidden states are small enough to keep."""
        return torch.split(raw, max(1, TOKENS_PER_CHUNK // raw.shape[1]))
