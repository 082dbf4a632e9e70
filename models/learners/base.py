"""What a learner is. Training, evaluation and serving all go through these methods."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor
from torch.func import vmap
from torch.optim.lr_scheduler import CosineAnnealingLR, LRScheduler

from kshot.models.episodes import Episode, Params, Support, stack
from kshot.models.progress import Progress

ABSENT = -1e4
"""The logit of a class that is only padding."""


class Output(NamedTuple):
    """The answers to q queries."""

    values: Tensor
    """[q, N] logits, or [q, 1] predicted targets."""
    stddev: Tensor | None = None
    """[q] for targets, from learners that estimate it."""
    novelty: Tensor | None = None
    """[q] in 0..1 for labels, from learners that estimate it."""


@dataclass(frozen=True, kw_only=True)
class Learner(ABC):
    """Pure functions of `theta`, the meta-learned weights, and `phi`, a task's own."""

    known_labels: int = 0
    """How many labels mean the same in every task, and so get weights of their own."""
    slow: ClassVar[bool] = False
    """Whether adapting takes seconds, and reports progress."""

    @abstractmethod
    def initial(self) -> Params:
        """`theta` before meta-training."""

    def inherit(self, fresh: Params, earlier: Params) -> Params:
        """`theta` to go on training from another initialization's, `earlier`."""
        return {name: earlier.get(name, weight) for name, weight in fresh.items()}

    @abstractmethod
    def adapt(self, theta: Params, support: Support) -> Params:
        """`phi` for one task."""

    @abstractmethod
    def predict(self, theta: Params, phi: Params, x: Tensor) -> Output:
        """Each row of the output depends on its own row of `x` alone."""

    def compact(self, phi: Params) -> Params:
        """`phi` as it is stored and served."""
        return phi

    def predict_each(
        self, theta: Params, phis: Sequence[Params], xs: Sequence[Tensor]
    ) -> list[Output]:
        """`predict` for several tasks."""
        return [self.predict(theta, phi, x) for phi, x in zip(phis, xs, strict=True)]

    def reporting(self, progress: Progress) -> "Learner":
        """The same learner, telling `progress` how far a slow adaptation is."""
        return self

    def unadapted(self, theta: Params, support: Support, x: Tensor) -> Tensor:
        """The values that `theta` alone gives. Most learners have no opinion yet."""
        return support.y.new_zeros(len(x), support.y.shape[1])

    def query_loss(self, theta: Params, episode: Episode) -> Tensor:
        phi = self.adapt(theta, episode.support)
        return episode.query.loss(self.predict(theta, phi, episode.query.x).values)

    def loss(self, theta: Params, episode: Episode) -> Tensor:
        """The meta-objective on one task."""
        return self.query_loss(theta, episode)

    def optimizer(self, theta: Params, rate: float, steps: int) -> LRScheduler:
        """The outer optimizer, inside its schedule."""
        return CosineAnnealingLR(torch.optim.Adam(theta.values(), rate, fused=True), steps)

    def vectorizes(self, tasks: Support) -> bool:
        """Whether `vmap` is the fastest way through this batch of tasks."""
        return False

    def batch_loss(self, theta: Params, batch: Episode) -> Tensor:
        return self.over(partial(self.loss, theta), batch).mean()

    def validation_loss(self, theta: Params, batch: Episode) -> Tensor:
        return self.over(partial(self.query_loss, theta), batch).mean()

    def over(self, work: Callable[[Episode], Tensor], batch: Episode) -> Tensor:
        """[tasks, ...] the work's result on each task."""
        if len(batch.support.y) > 1 and self.vectorizes(batch.support):
            results: Tensor = vmap(work)(batch)
            return results
        return torch.stack([work(episode) for episode in batch.tasks()])

    def adapt_each(self, theta: Params, supports: Sequence[Support]) -> list[Params]:
        return [self.adapt(theta, support) for support in supports]

    def adapt_batch(self, theta: Params, supports: Sequence[Support]) -> list[Params]:
        """`adapt` for several tasks of any sizes. A `phi` may have padding classes."""
        sizes = [support.y.numel() for support in supports]
        alike = len({(support.x.shape[1:], support.regression) for support in supports}) == 1
        little_padding = max(sizes) * len(sizes) <= 2 * sum(sizes)
        if len(supports) > 1 and alike and little_padding:
            batch = stack(supports)
            if self.vectorizes(batch):
                phi = vmap(partial(self.adapt, theta))(batch)
                return [
                    dict(zip(phi, own, strict=True))
                    for own in zip(*map(torch.unbind, phi.values()), strict=True)
                ]
        return self.adapt_each(theta, supports)
