"""A mixture of initializations (Jerfel et al. 2019), around any gradient learner.

E-step: a task is adapted from every component, and gamma = softmax(log p(S | phi)).
M-step: each component descends the tasks' losses, weighted by its gamma.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.func import vmap
from torch.optim.lr_scheduler import LRScheduler

from kshot.models.episodes import Episode, Params, Support
from kshot.models.learners.base import Learner, Output
from kshot.models.learners.gradient.maml import MAML


def component(theta: Params, index: int) -> Params:
    prefix = f"component{index}."
    return {name.removeprefix(prefix): w for name, w in theta.items() if name.startswith(prefix)}


def stacked(results: Sequence[Any]) -> Any:
    """Tensors, or dictionaries of them, under a new first dimension."""
    if isinstance(results[0], Tensor):
        return torch.stack(list(results))
    return {name: torch.stack([result[name] for result in results]) for name in results[0]}


@dataclass(frozen=True, kw_only=True)
class Mixture(Learner):
    """Each weight in `phi` has a first dimension for the components."""

    inner: MAML
    components: int = 3

    def initial(self) -> Params:
        return {
            f"component{index}.{name}": weight
            for index in range(self.components)
            for name, weight in self.inner.initial().items()
        }

    def inherit(self, fresh: Params, earlier: Params) -> Params:
        """A plain learner's weights seed every component, each a little differently."""
        seeded = {
            name: earlier[own] + 0.1 * (weight - weight.mean())
            for name, weight in fresh.items()
            if (own := name.partition(".")[2]) in earlier
        }
        return super().inherit(fresh | seeded, earlier)

    def in_use(self, theta: Params) -> Sequence[int]:
        return range(self.components)

    def each(
        self, work: Callable[..., Any], thetas: Sequence[Params], x: Tensor, *phi: Params
    ) -> Any:
        """`work` with each component, and its part of `phi`. As one batch where that is faster."""
        if self.inner.vectorizes(Support.of(x[None], x[None])):
            return vmap(work)(stacked(thetas), *phi)
        parts = [
            [{name: w[index] for name, w in each.items()} for each in phi]
            for index in range(len(thetas))
        ]
        return stacked([work(theta, *own) for theta, own in zip(thetas, parts, strict=True)])

    def thetas(self, theta: Params) -> list[Params]:
        return [component(theta, index) for index in self.in_use(theta)]

    def adapt_one(self, support: Support, theta: Params) -> Params:
        """With log p(S | phi). Targets' noise is taken to be as large as the misfit."""
        phi = self.inner.adapt(theta, support)
        loss = support.loss(self.inner.predict(theta, phi, support.x).values)
        each = (
            (loss + 1e-4).log() / 2 if support.regression else loss / support.sample_weights().sum()
        )
        return phi | {"evidence": -each * support.mask.sum()}

    def adapt(self, theta: Params, support: Support) -> Params:
        phi: Params = self.each(partial(self.adapt_one, support), self.thetas(theta), support.x)
        return phi | {
            "responsibilities": phi["evidence"].detach().nan_to_num(-1e9, neginf=-1e9).softmax(0)
        }

    def predict(self, theta: Params, phi: Params, x: Tensor) -> Output:
        values = self.each(
            lambda own, its: self.inner.predict(own, its, x).values, self.thetas(theta), x, phi
        )
        gamma = phi["responsibilities"][:, None, None]
        if values.shape[-1] == 1:
            return Output((gamma * values).sum(0))
        return Output(((gamma + 1e-30).log() + values.log_softmax(2)).logsumexp(0))

    def losses(self, thetas: Sequence[Params], episode: Episode) -> Tensor:
        losses: Tensor = self.each(
            lambda own: self.inner.loss(own, episode), thetas, episode.support.x
        )
        return losses

    def loss(self, theta: Params, episode: Episode) -> Tensor:
        constant = {name: weight.detach() for name, weight in theta.items()}
        gamma = self.adapt(constant, episode.support)["responsibilities"]
        return gamma @ self.losses(self.thetas(theta), episode)

    def unadapted(self, theta: Params, support: Support, x: Tensor) -> Tensor:
        return torch.stack(
            [self.inner.unadapted(own, support, x) for own in self.thetas(theta)]
        ).mean(0)

    def optimizer(self, theta: Params, rate: float, steps: int) -> LRScheduler:
        return self.inner.optimizer(theta, rate, steps)

    def vectorizes(self, tasks: Support) -> bool:
        return self.inner.vectorizes(tasks)
