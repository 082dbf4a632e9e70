"""Augmentation that makes training episodes as irregular as users' tasks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from kshot.models.data.sampling.samplers import DatasetSampler, EpisodeSampler, EpisodeSpec
from kshot.models.episodes import Episode, Support, stack_episodes
from kshot.models.task_types.regression import REGRESSION

MAX_EXAMPLES, MAX_QUERIES = 300, 120
OOD_QUERIES = EpisodeSpec(ways=20, shots=1, queries=1)
SIMILAR_CLASSES, VIEW_NOISE, TARGETS, SHUFFLED, UNEQUAL_SHOTS = 0.4, 0.4, 0.1, 0.06, 0.35
"""The probability of each augmentation."""
NAME_CHANGES = {"kept": 0.55, "none": 0.25, "some": 0.07, "wrong": 0.13}
CANDIDATES_PER_CLASS = 6
"""Similar classes are chosen from this many times as many random ones."""


@dataclass(frozen=True)
class AugmentedSampler:
    """It gives one episode a batch, whose queries include some of no class from another source.

    A source's probability grows as the square root of its number of tasks.
    """

    sources: Sequence[EpisodeSampler]

    def sample(self, rng: np.random.Generator, shape: EpisodeSpec, count: int) -> Episode:
        odds = np.sqrt([len(s.tasks) if isinstance(s, DatasetSampler) else 1 for s in self.sources])
        source = self.sources[rng.choice(len(odds), p=odds / odds.sum())]
        support, query = augmented_episode(rng, source, shape)
        others = [other for other in self.sources if other is not source]
        if others and not support.regression:
            x = others[rng.integers(len(others))].sample(rng, OOD_QUERIES, 1).query.x[0]
            if x.shape[1:] == query.x.shape[1:]:
                y = F.pad(query.y, (0, 0, 0, len(x)))
                query = Support.of(query.task_type, torch.cat([query.x, x]), y)
        return stack_episodes([Episode(support, query)])


def augmented_episode(
    rng: np.random.Generator, source: EpisodeSampler, shape: EpisodeSpec
) -> Episode:
    ways = max(2, min(shape.ways, MAX_EXAMPLES // shape.shots))
    similar = rng.random() < SIMILAR_CLASSES and isinstance(source, DatasetSampler)
    queries = max(2, min(shape.queries, MAX_QUERIES // ways))
    drawn = EpisodeSpec(ways * CANDIDATES_PER_CLASS if similar else ways, shape.shots, queries)
    (episode,) = source.sample(rng, drawn, 1).tasks()
    if episode.support.regression:
        return episode
    if similar:
        episode = closest_classes(rng, episode, ways)
    if episode.support.x.dim() == 3 and rng.random() < VIEW_NOISE:
        episode = with_view_noise(rng, episode)
    if rng.random() < TARGETS:
        return with_targets(rng, episode)
    if rng.random() < SHUFFLED:  # No learner can solve this, so it should answer at chance.
        episode = Episode(*(replace(p, x=p.x[rng.permutation(len(p.x))]) for p in episode))
    support, query = episode
    if rng.random() < UNEQUAL_SHOTS:
        sizes = torch.from_numpy((shape.shots + 1) ** rng.random(support.y.shape[1])).float()
        support = support.rows((support.y.cumsum(0) * support.y).sum(1) <= support.y @ sizes)
    return Episode(replace(support, names=corrupt_names(rng, support.names)), query)


@dataclass(frozen=True)
class BlurredSampler:
    """It lowers the resolution of most episodes of pixels [..., side, side, 3], and dims some.

    Clear photographs are told apart before any step, so they teach adapters nothing.
    """

    source: EpisodeSampler

    def sample(self, rng: np.random.Generator, shape: EpisodeSpec, count: int) -> Episode:
        batch = self.source.sample(rng, shape, count)
        side, light = int(np.exp(rng.uniform(2.6, 4.6))), min(1, rng.uniform(0.3, 2))

        def blurred(part: Support) -> Support:
            images = part.x.flatten(0, 1).permute(0, 3, 1, 2) * light
            small = F.interpolate(images.float(), side, mode="bilinear", antialias=True)
            large = F.interpolate(small, images.shape[2:], mode="bicubic").clamp(0, 255)
            return replace(part, x=large.permute(0, 2, 3, 1).byte().reshape(part.x.shape))

        return Episode(*map(blurred, batch))


def closest_classes(rng: np.random.Generator, episode: Episode, ways: int) -> Episode:
    """Keep a random class and its nearest ones, since users' classes often share a domain."""
    query = episode.query
    means = F.normalize(query.y.T @ query.x.flatten(1))
    kept = (means @ means[int(rng.integers(len(means)))]).argsort(descending=True)[:ways]

    def only(part: Support) -> Support:
        y = part.y[:, kept]
        return replace(part, y=y, classes=part.classes[kept], names=part.names[kept]).rows(y.any(1))

    return Episode(*map(only, episode))


def with_view_noise(rng: np.random.Generator, episode: Episode) -> Episode:
    """Add a random amount of other rows to each view, so that the best view varies by task."""
    x = torch.cat([part.x for part in episode])
    amounts = torch.from_numpy(rng.uniform(0, 1.2, (x.shape[1], 1)) ** 2).float()
    noise = sum(x[torch.from_numpy(rng.permutation(len(x)))] - x.mean(0) for _ in range(2)) / 2**0.5
    parts = F.normalize(x + amounts * noise, dim=-1).tensor_split([len(episode.support.x)])
    return Episode(*(replace(part, x=rows) for part, rows in zip(episode, parts, strict=True)))


def corrupt_names(rng: np.random.Generator, names: Tensor) -> Tensor:
    """Keep the names [N, ...], drop all or half of them, or give them to other classes."""
    choice = rng.choice(list(NAME_CHANGES), p=list(NAME_CHANGES.values()))
    if choice == "wrong":
        return names[rng.permutation(len(names))]
    names = names.clone()
    dropped = rng.random(len(names)) < {"kept": 0, "some": 0.5, "none": 1}[choice]
    names[torch.from_numpy(dropped)] = 0
    return names


def with_targets(rng: np.random.Generator, episode: Episode) -> Episode:
    """Turn labels into targets: each class gets a random number, to which noise is added."""
    values, noise = rng.normal(size=(episode.support.y.shape[1], 1)), rng.uniform(0.05, 0.7)

    def numbers(part: Support) -> Support:
        y = part.y.numpy() @ values + rng.normal(0, noise, (len(part.y), 1))
        return Support.of(REGRESSION, part.x, torch.from_numpy(y).float())

    return Episode(*map(numbers, episode))
