"""Scoring a way of answering on unseen tasks, with 95% intervals."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from kshot.models.artifacts.initialization import Initialization
from kshot.models.data.sampling.samplers import EpisodeSampler, EpisodeSpec
from kshot.models.episodes import Episode, Support
from kshot.models.errors import KshotError
from kshot.models.learners.gradient.maml import MAML

Method = Callable[[Support, Tensor], Tensor]
"""From a support set and queries to logits or predicted targets."""

CEILING_STEPS = 150


@dataclass(frozen=True)
class Score:
    """Accuracy in percent, or mean squared error in the targets' own unit."""

    mean: float
    interval: float

    @classmethod
    def of(cls, values: Iterable[float]) -> "Score":
        array = np.fromiter(values, float)
        spread = array.std(ddof=1) if len(array) > 1 else 0.0
        return cls(float(array.mean()), float(1.96 * spread / np.sqrt(len(array))))

    def __str__(self) -> str:
        return f"{self.mean:.4g} ± {self.interval:.2g}"


def draw(source: EpisodeSampler, shape: EpisodeSpec, count: int, seed: int = 0) -> list[Episode]:
    rng = np.random.default_rng(seed)
    return [source.sample(rng, shape, 1).tasks()[0] for _ in range(count)]


@torch.no_grad()
def results(method: Method, episodes: Sequence[Episode], spread: float = 1.0) -> list[float]:
    """Each episode's accuracy or error. `spread` is what the targets were divided by."""
    values = []
    for support, query in episodes:
        outputs = method(support, query.x).cpu()
        if support.regression:
            values.append(float((outputs - query.y).square().mean()) * spread**2)
        else:
            values.append(100 * float((outputs.argmax(1) == query.y.argmax(1)).float().mean()))
    return values


def score(method: Method, episodes: Sequence[Episode], spread: float = 1.0) -> Score:
    return Score.of(results(method, episodes, spread))


def adapted(
    initialization: Initialization, steps: int | None = None, transductive: bool = False
) -> Method:
    """As served, or with another number of `steps`.

    The papers' `transductive` protocol normalises the queries by their own joint statistics.
    """
    learner, theta, device = initialization.learner, initialization.theta, initialization.device
    if steps is not None:
        if not isinstance(learner, MAML):
            raise KshotError(f"{initialization.card.learner['name']} takes no adaptation steps")
        learner = replace(learner, steps=steps)

    def method(support: Support, x: Tensor) -> Tensor:
        phi = learner.adapt(theta, support.to(device))
        if transductive:
            phi = {name: w for name, w in phi.items() if not name.startswith("statistics.")}
        return learner.predict(theta, phi, x.to(device)).values

    return method


def unadapted(initialization: Initialization) -> Method:
    learner, theta, device = initialization.learner, initialization.theta, initialization.device
    return lambda support, x: learner.unadapted(theta, support.to(device), x.to(device))


def converged(initialization: Initialization) -> Method:
    """For the ceiling: a gradient learner's adapted weights, trained on by Adam."""
    learner, theta, device = initialization.learner, initialization.theta, initialization.device
    if not isinstance(learner, MAML):
        return adapted(initialization)

    def method(support: Support, x: Tensor) -> Tensor:
        support = support.to(device)
        initialization = learner.body(theta) | learner.adapt(theta, support)
        phi = {
            name: weight.clone().requires_grad_()
            for name, weight in initialization.items()
            if not name.startswith("statistics.")
        }
        optimizer = torch.optim.Adam(phi.values(), 0.003)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, CEILING_STEPS)
        for _ in range(CEILING_STEPS):
            with torch.enable_grad():
                optimizer.zero_grad()
                learner.support_loss(phi, support).backward()  # type: ignore[no-untyped-call]
            optimizer.step()
            schedule.step()
        return learner.predict(theta, phi | learner.statistics(phi, support), x.to(device)).values

    return method


def probe(support: Support, x: Tensor) -> Tensor:
    """The usual alternative: logistic or ridge regression on the frozen inputs or embeddings."""
    from sklearn.linear_model import LogisticRegression, RidgeCV

    def plain(rows: Tensor) -> Tensor:
        return rows[:, 0] if rows.dim() == 3 else rows.flatten(1)

    examples, queries = plain(support.x).numpy(), plain(x).numpy()
    if not support.regression:
        with warnings.catch_warnings(action="ignore"):  # It takes one shot a class for a slip.
            model = LogisticRegression(C=100, max_iter=1000).fit(examples, support.y.argmax(1))
        return torch.from_numpy(model.predict_proba(queries)).clamp(min=1e-30).log()
    if len(examples) == 1:
        return support.y.expand(len(x), 1)
    ridge = RidgeCV(np.logspace(-3, 3, 13)).fit(examples, support.y[:, 0])
    return torch.from_numpy(ridge.predict(queries))[:, None]
