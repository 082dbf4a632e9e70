"""Support sets and episodes as tensors, and their padded batches."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from kshot.models.task_types.base import TaskType

Params = dict[str, Tensor]


@dataclass(frozen=True)
class Support:
    """One task's n examples of N classes. In a batch, each tensor has a leading task dimension."""

    task_type: TaskType
    x: Tensor
    """[n, ...] the encoded inputs."""
    y: Tensor
    """[n, N] one-hot labels, or [n, 1] targets. Rows and classes that are padding hold zeros."""
    mask: Tensor
    """[n] 1 for an example and 0 for padding."""
    classes: Tensor
    """[N] each class's number among the initialization's known labels, or 0."""
    names: Tensor
    """[N, ...] each label's encoded name, or zeros where it has none. [N, 0] if none has one."""
    padded: bool = False
    """Whether `mask` may hold a 0. Code that runs under `vmap` can't branch on a tensor."""

    @classmethod
    def of(
        cls,
        task_type: TaskType,
        x: Tensor,
        y: Tensor,
        classes: Tensor | None = None,
        names: Tensor | None = None,
    ) -> "Support":
        """Return a support set, or a batch of them, that has no padding. `y` is [..., n, N]."""
        per_class = (*y.shape[:-2], y.shape[-1])
        if classes is None:
            classes = y.new_zeros(per_class, dtype=torch.long)
        if names is None:
            names = x.new_zeros((*per_class, 0))
        return cls(task_type, x, y, y.new_ones(y.shape[:-1]), classes, names)

    @property
    def regression(self) -> bool:
        return not self.task_type.has_classes

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return self.x, self.y, self.mask, self.classes, self.names

    def with_tensors(self, tensors: Sequence[Tensor]) -> "Support":
        x, y, mask, classes, names = tensors
        return Support(self.task_type, x, y, mask, classes, names, self.padded)

    def to(self, device: torch.device) -> "Support":
        return self.with_tensors([tensor.to(device) for tensor in self.tensors])

    def task(self, index: int) -> "Support":
        """Return one task of a batch."""
        return self.with_tensors([tensor[index] for tensor in self.tensors])

    def rows(self, index: Tensor | slice) -> "Support":
        return replace(self, x=self.x[index], y=self.y[index], mask=self.mask[index])

    def minibatch(self, step: int, size: int) -> "Support":
        """Return the rows for this step. Successive steps cycle through all rows."""
        count = len(self.y)
        return self.rows((step * size + torch.arange(min(size, count))) % count)

    def sample_weights(self) -> Tensor:
        """Return each example's weight [n] in the loss."""
        return self.task_type.sample_weights(self.y, self.mask)

    def loss(self, outputs: Tensor) -> Tensor:
        return self.task_type.loss(outputs, self.y, self.mask)

    def gaussian_nll(self, values: Tensor, stddev: Tensor) -> Tensor:
        """Return the targets' mean negative log-likelihood under Gaussians, less its constant."""
        nll = ((values - self.y)[:, 0] / stddev).square() / 2 + stddev.log()
        return nll @ self.sample_weights()


class Episode(NamedTuple):
    """A task to learn from. The learner adapts to `support` and is scored on `query`."""

    support: Support
    query: Support

    def to(self, device: torch.device) -> "Episode":
        return Episode(self.support.to(device), self.query.to(device))

    def tasks(self) -> list["Episode"]:
        """Return the episodes of a batch."""
        count = len(self.support.y)
        return [Episode(self.support.task(i), self.query.task(i)) for i in range(count)]

    def vmap(self, work: Callable[["Episode"], Tensor]) -> Tensor:
        """Return `work`'s results [tasks, ...] for all episodes of a batch, in one pass."""

        def one(support: Sequence[Tensor], query: Sequence[Tensor]) -> Tensor:
            return work(Episode(self.support.with_tensors(support), self.query.with_tensors(query)))

        each = torch.func.vmap(one, randomness="different")
        results: Tensor = each(self.support.tensors, self.query.tensors)
        return results


def detached(weights: Params) -> Params:
    return {name: weight.detach() for name, weight in weights.items()}


def to_device(weights: Params, device: torch.device) -> Params:
    return {name: weight.to(device) for name, weight in weights.items()}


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
    """Concatenate batches of rows, padding the rows where they differ in length."""
    if len({batch.shape[1:] for batch in batches}) == 1:
        return torch.cat(list(batches))
    return pad([row for batch in batches for row in batch])


def upcast(x: Tensor) -> Tensor:
    """Return stored embeddings in float32. Pixels and token IDs stay integers."""
    return x.float() if x.is_floating_point() else x


def stack(supports: Sequence[Support]) -> Support:
    """Return a batch of support sets of one task type, padded to the largest."""
    tensors = [pad(parts) for parts in zip(*(each.tensors for each in supports), strict=True)]
    padded = any(each.padded or len(each.y) != len(supports[0].y) for each in supports)
    return replace(supports[0], padded=padded).with_tensors(tensors)


def stack_episodes(episodes: Sequence[Episode]) -> Episode:
    return Episode(*(stack(parts) for parts in zip(*episodes, strict=True)))
