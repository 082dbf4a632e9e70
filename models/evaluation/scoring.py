"""Scoring a method on unseen tasks, with 95% intervals."""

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
from kshot.models.learners.network import NetworkState
from kshot.models.learners.state import flatten, unflatten
from kshot.models.task_types.base import Z_95

Method = Callable[[Support, Tensor], Tensor]
"""It takes a support set and queries [q, ...], and returns logits or targets [q, N]."""

CONVERGENCE_STEPS = 150
CONVERGENCE_RATE = 0.003


@dataclass(frozen=True)
class Score:
    """The mean of a metric over episodes, with the half-width of its 95% interval."""

    mean: float
    interval: float

    @classmethod
    def of(cls, values: Iterable[float]) -> "Score":
        array = np.fromiter(values, float)
        spread = array.std(ddof=1) if len(array) > 1 else 0.0
        return cls(float(array.mean()), float(Z_95 * spread / np.sqrt(len(array))))

    def __str__(self) -> str:
        return f"{self.mean:.4g} ± {self.interval:.2g}"


def student_interval(values: Sequence[float]) -> float:
    """Return the half-width of the mean's 95% interval, for a small sample."""
    from scipy import stats

    return float(stats.t.ppf(0.975, len(values) - 1) * stats.sem(values))


def draw(sampler: EpisodeSampler, spec: EpisodeSpec, count: int, seed: int = 0) -> list[Episode]:
    rng = np.random.default_rng(seed)
    return [sampler.sample(rng, spec, 1).tasks()[0] for _ in range(count)]


def by_type(episodes: Sequence[Episode]) -> list[list[Episode]]:
    """Group the episodes by task type, in the order in which the types first occur."""
    groups: dict[str, list[Episode]] = {}
    for episode in episodes:
        groups.setdefault(episode.support.task_type.name, []).append(episode)
    return list(groups.values())


@torch.no_grad()
def results(method: Method, episodes: Sequence[Episode]) -> list[float]:
    """Return each episode's metric on its queries."""
    return [
        support.task_type.score(method(support, query.x).cpu(), query.y)
        for support, query in episodes
    ]


def score(method: Method, episodes: Sequence[Episode]) -> Score:
    return Score.of(results(method, episodes))


def adapted(
    initialization: Initialization, steps: int | None = None, transductive: bool = False
) -> Method:
    """Return the method that is served, or the same with another number of `steps`.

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
            kept = {path: t for path, t in flatten(phi).items() if "statistics/" not in path}
            phi = unflatten(learner.state_class, kept)
        return learner.predict(theta, phi, x.to(device)).values

    return method


def unadapted(initialization: Initialization) -> Method:
    learner, theta, device = initialization.learner, initialization.theta, initialization.device
    return lambda support, x: learner.unadapted(theta, support.to(device), x.to(device))


def converged(initialization: Initialization) -> Method:
    """Return the method of the upper bound, which trains a gradient learner on with Adam."""
    learner, theta, device = initialization.learner, initialization.theta, initialization.device
    if not isinstance(learner, MAML):
        return adapted(initialization)

    def method(support: Support, x: Tensor) -> Tensor:
        support = support.to(device)
        start = learner.body(theta) | learner.adapt(theta, support).weights
        weights = {name: weight.clone().requires_grad_() for name, weight in start.items()}
        optimizer = torch.optim.Adam(weights.values(), CONVERGENCE_RATE)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, CONVERGENCE_STEPS)
        for _ in range(CONVERGENCE_STEPS):
            with torch.enable_grad():
                optimizer.zero_grad()
                learner.support_loss(weights, support).backward()  # type: ignore[no-untyped-call]
            optimizer.step()
            schedule.step()
        phi = NetworkState(weights, learner.statistics(weights, support))
        return learner.predict(theta, phi, x.to(device)).values

    return method


def probe(support: Support, x: Tensor) -> Tensor:
    """Answer by logistic or ridge regression on the frozen inputs or embeddings."""
    from sklearn.linear_model import LogisticRegression, RidgeCV

    def plain(rows: Tensor) -> Tensor:
        return rows[:, 0] if rows.dim() == 3 else rows.flatten(1)

    examples, queries = plain(support.x).numpy(), plain(x).numpy()
    if not support.regression:
        with warnings.catch_warnings(action="ignore"):  # It warns about one example a class.
            model = LogisticRegression(C=100, max_iter=1000).fit(examples, support.y.argmax(1))
        return torch.from_numpy(model.predict_proba(queries)).clamp(min=1e-30).log()
    if len(examples) == 1:
        return support.y.expand(len(x), 1)
    ridge = RidgeCV(np.logspace(-3, 3, 13)).fit(examples, support.y[:, 0])
    return torch.from_numpy(ridge.predict(queries))[:, None]
