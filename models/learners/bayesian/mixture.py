"""A mixture of initializations (Jerfel et al. 2019), around any gradient learner.

E-step: a task is adapted from every component, and gamma = softmax(log p(S | phi)).
M-step: each component descends the tasks' losses, weighted by its gamma.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor
from torch.func import vmap
from torch.optim.lr_scheduler import LRScheduler

from kshot.models.artifacts.card import Card
from kshot.models.episodes import Episode, Params, Support, detached
from kshot.models.errors import KshotError
from kshot.models.examples import Answer, Json
from kshot.models.learners.base import Diagnostics, Learner
from kshot.models.learners.gradient.maml import MAML
from kshot.models.learners.state import flatten, under, unflatten
from kshot.models.task_types.base import Output
from kshot.models.training.config import TrainConfig

SEED_NOISE = 0.1
"""Components that start from one set of weights differ by this much of a random one."""


@dataclass(frozen=True)
class MixtureState:
    components: Params
    """The inner learner's flattened states, stacked along a first dimension."""
    evidence: Tensor
    """[components] log p(S | phi)."""
    responsibilities: Tensor
    """[components] gamma."""
    has_classes: Tensor
    """Whether the components' outputs are logits, as a boolean."""


def component(theta: Params, index: int) -> Params:
    prefix = f"component{index}."
    return {name.removeprefix(prefix): w for name, w in theta.items() if name.startswith(prefix)}


def stacked(results: Sequence[Any]) -> Any:
    """Stack tensors, or dictionaries of them, along a new first dimension."""
    if isinstance(results[0], Tensor):
        return torch.stack(list(results))
    return {name: torch.stack([result[name] for result in results]) for name in results[0]}


def gradient_learner(name: str) -> type[MAML]:
    from kshot.models.learners import learner_class  # The registry imports this module.

    if not issubclass(found := learner_class(name), MAML):
        raise KshotError(f"a mixture needs a gradient learner, and {name} is not one")
    return found


@dataclass(frozen=True, kw_only=True)
class Mixture(Learner[MixtureState]):
    inner: MAML
    components: int = 3

    state_class = MixtureState
    family = MAML.family
    network_spec = MAML.network_spec

    def initial(self) -> Params:
        return {
            f"component{index}.{name}": weight
            for index in range(self.components)
            for name, weight in self.inner.initial().items()
        }

    def inherit(self, fresh: Params, earlier: Params) -> Params:
        """A plain learner's weights seed every component, each a little differently."""
        seeded = {
            name: earlier[own] + SEED_NOISE * (weight - weight.mean())
            for name, weight in fresh.items()
            if (own := name.partition(".")[2]) in earlier
        }
        return super().inherit(fresh | seeded, earlier)

    def in_use(self, theta: Params) -> Sequence[int]:
        return range(self.components)

    def thetas(self, theta: Params) -> list[Params]:
        return [component(theta, index) for index in self.in_use(theta)]

    def map_components(
        self, work: Callable[..., Any], thetas: Sequence[Params], x: Tensor, *phi: Params
    ) -> Any:
        """Stack the results of `work` on each component, and on its slice of `phi` if given."""
        if self.inner.vectorizes_over(x):
            return vmap(work, randomness="different")(stacked(thetas), *phi)
        parts = [
            [{name: w[index] for name, w in each.items()} for each in phi]
            for index in range(len(thetas))
        ]
        return stacked([work(theta, *own) for theta, own in zip(thetas, parts, strict=True)])

    def adapt_component(self, support: Support, theta: Params) -> Params:
        """Return the state and log p(S | phi). Targets' noise is taken to equal the misfit."""
        phi = self.inner.adapt(theta, support)
        loss = support.loss(self.inner.predict(theta, phi, support.x).values)
        weights = support.sample_weights()
        nll = (loss + 1e-4).log() / 2 if support.regression else loss / weights.sum()
        return flatten({"phi": phi, "evidence": -nll * support.mask.sum()})

    def adapt(self, theta: Params, support: Support) -> MixtureState:
        adapt = partial(self.adapt_component, support)
        found = self.map_components(adapt, self.thetas(theta), support.x)
        gamma = found["evidence"].detach().nan_to_num(-1e9, neginf=-1e9).softmax(0)
        has_classes = torch.tensor(support.task_type.has_classes)
        return MixtureState(under("phi", found), found["evidence"], gamma, has_classes)

    def predict(self, theta: Params, phi: MixtureState, x: Tensor) -> Output:
        def predict(own: Params, tensors: Params) -> Tensor:
            return self.inner.predict(own, unflatten(self.inner.state_class, tensors), x).values

        values = self.map_components(predict, self.thetas(theta), x, phi.components)
        gamma = phi.responsibilities[:, None, None]
        if phi.has_classes:
            return Output(((gamma + 1e-30).log() + values.log_softmax(2)).logsumexp(0))
        return Output((gamma * values).sum(0))

    def diagnostics(self, phi: MixtureState) -> Diagnostics:
        return Diagnostics(responsibilities=phi.responsibilities)

    def losses(self, thetas: Sequence[Params], episode: Episode) -> Tensor:
        """Return each component's meta-objective [components] on one task."""
        losses: Tensor = self.map_components(
            lambda own: self.inner.loss(own, episode), thetas, episode.support.x
        )
        return losses

    def loss(self, theta: Params, episode: Episode) -> Tensor:
        gamma = self.adapt(detached(theta), episode.support).responsibilities
        return gamma @ self.losses(self.thetas(theta), episode)

    def unadapted(self, theta: Params, support: Support, x: Tensor) -> Tensor:
        outputs = [self.inner.unadapted(own, support, x) for own in self.thetas(theta)]
        return torch.stack(outputs).mean(0)

    def optimizer(self, theta: Params, rate: float, steps: int) -> LRScheduler:
        return self.inner.optimizer(theta, rate, steps)

    def vectorizes(self, tasks: Support) -> bool:
        return self.inner.vectorizes(tasks)

    def in_training_mode(self) -> Self:
        return replace(self, inner=self.inner.in_training_mode())

    def default_config(self, card: Card) -> TrainConfig:
        return self.inner.default_config(card)

    @classmethod
    def default_settings(cls, answer: Answer, chosen: Json, earlier: Json) -> Json:
        """The inner learner is by default the base's, if that takes gradient steps."""
        inherited = earlier.get("inner", earlier["name"]) if "steps" in earlier else "maml"
        inner = str(chosen.get("inner", inherited))
        defaults = gradient_learner(inner).default_settings(answer, chosen, earlier)
        return defaults | {"inner": inner, "components": cls.components}

    @classmethod
    def from_card(cls, card: Card) -> Self:
        settings = card.learner_settings
        name, components = settings.pop("inner"), settings.pop("components")
        inner = gradient_learner(name).from_card(replace(card, learner={"name": name, **settings}))
        return cls(inner=inner, components=components)
