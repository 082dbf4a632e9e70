"""Support sets and episodes as tensors, and their padded batches."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

Params = dict[str, Tensor]


class Support(NamedTuple):
    """One task's examples: n rows and N classes. A batch has a leading task dimension."""

    x: Tensor
    """[n, ...] encoded inputs."""
    y: Tensor
    """[n, N] one-hot labels, or [n, 1] targets. Padding rows and classes are zero."""
    mask: Tensor
    """[n] 1 for an example, 0 for padding."""
    classes: Tensor
    """[N] each class's number among the initialization's known labels, or 0."""
    names: Tensor
    """[N, ...] each label's encoded name, zero where it has none; [N, 0] without names."""

    @classmethod
    def of(
        cls, x: Tensor, y: Tensor, classes: Tensor | None = None, names: Tensor | None = None
    ) -> "Support":
        """Without padding. `y` is [..., n, N]."""
        per_class = (*y.shape[:-2], y.shape[-1])
        if classes is None:
            classes = y.new_zeros(per_class, dtype=torch.long)
        if names is None:
            names = x.new_zeros((*per_class, 0))
        return cls(x, y, y.new_ones(()).expand(y.shape[:-1]), classes, names)

    @property
    def regression(self) -> bool:
        return self.y.shape[-1] == 1

    @property
    def unpadded(self) -> bool:
        """Known from how `of` lays `mask` out, since `vmap` allows no branch on a value."""
        return self.mask.stride(-1) == 0

    def to(self, device: torch.device) -> "Support":
        return Support(*(part.to(device) for part in self))

    def task(self, index: int) -> "Support":
        return Support(*(part[index] for part in self))

    def rows(self, index: Tensor | slice) -> "Support":
        return self._replace(x=self.x[index], y=self.y[index], mask=self.mask[index])

    def minibatch(self, step: int, size: int) -> "Support":
        """Each step takes the next rows, round and round."""
        count = len(self.y)
        return self.rows((step * size + torch.arange(min(size, count))) % count)

    def sample_weights(self) -> Tensor:
        """[n] each example's share of its class, so that all classes weigh the same."""
        if self.regression:
            return self.mask / self.mask.sum()
        return (self.y / self.y.sum(0).clamp(min=1)).sum(1)

    def loss(self, outputs: Tensor) -> Tensor:
        """Mean squared error, or the sum over classes of their mean cross-entropy.

        With K shots of each class, that is the MAML paper's sum over examples divided by K.
        """
        if self.regression:
            losses = (outputs - self.y).square()
        else:
            losses = -self.y * outputs.log_softmax(-1)
        return (losses.sum(-1) * self.sample_weights()).sum()

    def gaussian_nll(self, values: Tensor, stddev: Tensor) -> Tensor:
        """The targets' mean negative log-likelihood under Gaussians, less its constant."""
        return (
            ((values - self.y)[:, 0] / stddev).square() / 2 + stddev.log()
        ) @ self.sample_weights()


class Episode(NamedTuple):
    """A task to learn from: adapt on `support`, be scored on `query`."""

    support: Support
    query: Support

    def to(self, device: torch.device) -> "Episode":
        return Episode(self.support.to(device), self.query.to(device))

    def tasks(self) -> list["Episode"]:
        """The episodes of a batch."""
        count = len(self.support.y)
        return [Episode(self.support.task(i), self.query.task(i)) for i in range(count)]


def pad(tensors: Sequence[Tensor]) -> Tensor:
    """Stack tensors, filling up every dimension with zeros."""
    shapes = {tensor.shape for tensor in tensors}
    if len(shapes) == 1:
        return torch.stack(list(tensors))
    batch = tensors[0].new_zeros(len(tensors), *map(max, zip(*shapes, strict=True)))
    for slot, tensor in zip(batch, tensors, strict=True):
        slot[tuple(map(slice, tensor.shape))] = tensor
    return batch


def joined(batches: Sequence[Tensor]) -> Tensor:
    """Their rows in one batch, padded where they differ in length."""
    if len({batch.shape[1:] for batch in batches}) == 1:
        return torch.cat(list(batches))
    return pad([row for batch in batches for row in batch])


def upcast(x: Tensor) -> Tensor:
    """Embeddings from the precision that they are stored in. Pixels and token IDs stay whole."""
    return x.float() if x.is_floating_point() else x


def stack(supports: Sequence[Support]) -> Support:
    batch = Support(*(pad(parts) for parts in zip(*supports, strict=True)))
    if all(each.unpadded and len(each.y) == batch.y.shape[1] for each in supports):
        return Support.of(batch.x, batch.y, batch.classes, batch.names)
    return batch


def stack_episodes(episodes: Sequence[Episode]) -> Episode:
    return Episode(*(stack(parts) for parts in zip(*episodes, strict=True)))
