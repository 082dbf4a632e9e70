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
    """As a network, it takes the tokens that `lower` gives. Both weights are [layers, rank, d]."""

    encoder: TextEncoder | VisionEncoder
    shape: Sequence[int]
    """Of the encoder's views."""
    layers: int
    sharpness: float
    """What a cosine of features counts for in a logit."""
    rank: int = 16
    vectorizes = False

    @property
    def depth(self) -> int:
        return self.encoder.parsed_views[0][1]

    @property
    def top_views(self) -> list[tuple[str, int]]:
        return [view for view in self.encoder.parsed_views if view[1] == self.depth]

    @property
    def width(self) -> int:
        return len(self.top_views) * self.shape[1]

    @cached_property
    def lower(self) -> FrozenTextPrefix | FrozenImagePrefix:
        if isinstance(self.encoder, TextEncoder):
            return FrozenTextPrefix(self.encoder, self.depth - self.layers)
        return FrozenImagePrefix(self.encoder, self.depth - self.layers)

    def initial(self) -> Params:
        size = self.layers, self.rank, self.shape[1]
        return {DOWN: torch.randn(size), UP: torch.zeros(size)}

    def tune(self, adapters: Sequence[Params], whose: Tensor | None = None) -> LayerHook:
        """For one task's `adapters`, or for several, where `whose` [n] says each input's."""
        down, up = (torch.cat([each[name] for each in adapters], 1) for name in (DOWN, UP))
        task_of_rank = torch.arange(down.shape[1], device=down.device) // self.rank

        def tuned(layer: int, h: Tensor, sample_index: Tensor) -> Tensor:
            index = layer - self.lower.cut
            low = F.linear(h, down[index].to(h.dtype)) / h.shape[-1]
            if whose is not None:
                low = low * (whose[sample_index][..., None] == task_of_rank)
            return (low @ up[index].to(h.dtype)).add_(h)

        return tuned

    def __call__(self, weights: Params, x: Tensor, normalize: Normalizer) -> Tensor:
        """The top layer's views, centred on the batch. It is for taking steps, not for queries."""
        layers, tune = self.encoder.load(x.device).layers, self.tune([weights])
        flows = (flow.forward(layers, tune) for flow in self.lower.flows(x))
        views = self.encoder.pool(flows, len(x), self.top_views)
        unit = F.normalize(views - views.mean(0), dim=-1).flatten(1) / len(self.top_views) ** 0.5
        scaled: Tensor = unit * (self.sharpness / 2) ** 0.5
        return scaled

    def views(self, raw: Tensor, tunes: Sequence[LayerHook]) -> Iterator[Tensor]:
        """[n, views, d] under each of the `tunes`, which share the work of the lower layers."""
        encoder, layers = self.encoder, self.encoder.load(raw.device).layers
        entering = encoder.embed(list(raw.cpu().numpy()), raw.device)
        flows = [flow.forward(layers[: self.lower.cut]) for flow in entering]
        for tune in tunes:
            tuned = (flow.forward(layers, tune) for flow in flows)
            yield encoder.pool(tuned, len(raw), encoder.parsed_views)

    def chunks(self, raw: Tensor) -> Sequence[Tensor]:
        """Small enough to keep the lower layers' outputs for."""
        return torch.split(raw, max(1, TOKENS_PER_CHUNK // raw.shape[1]))
