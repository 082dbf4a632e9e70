"""Episodes as rough as users' tasks, for the learner that must cope with all of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F

from kshot.models.data.sampling.samplers import DatasetSampler, EpisodeSampler, EpisodeSpec
from kshot.models.episodes import Episode, Support, stack_episodes
from kshot.models.task_types.regression import REGRESSION

MAX_EXAMPLES = 450
MAX_QUERIES = 120


@dataclass(frozen=True)
class AugmentedSampler:
    """One episode a batch: with unequal shots, poor names, outsiders, or targets for labels."""

    sources: Sequence[EpisodeSampler]

    def sample(self, rng: np.random.Generator, shape: EpisodeSpec, count: int) -> Episode:
        ways = max(2, min(shape.ways, MAX_EXAMPLES // shape.shots))
        shape = EpisodeSpec(ways, shape.shots, max(2, min(shape.queries, MAX_QUERIES // ways)))
        own, other = rng.permutation(len(self.sources))[[0, -1]]
        narrow = rng.random() < 0.4 and isinstance(self.sources[own], DatasetSampler)
        drawn = shape._replace(ways=ways * 6) if narrow else shape
        support, query = self.sources[own].sample(rng, drawn, 1).tasks()[0]
        if support.regression:
            return stack_episodes([Episode(support, query)])
        if narrow:
            support, query = closest_classes(rng, Episode(support, query), ways)
        if support.x.dim() == 3 and rng.random() < 0.4:
            support, query = with_view_noise(rng, Episode(support, query))
        if rng.random() < 0.1:
            return stack_episodes([with_targets(rng, Episode(support, query))])
        if rng.random() < 0.3:
            sizes = torch.from_numpy(rng.integers(1, shape.shots + 1, support.y.shape[1])).float()
            support = support.rows((support.y.cumsum(0) * support.y).sum(1) <= support.y @ sizes)
        support = replace(support, names=corrupt_names(rng, support.names))
        outsiders = self.sources[other].sample(rng, EpisodeSpec(20, 1, 1), 1).query.x[0]
        if outsiders.shape[1:] == query.x.shape[1:] and own != other:
            y = F.pad(query.y, (0, 0, 0, len(outsiders)))
            query = Support.of(query.task_type, torch.cat([query.x, outsiders]), y)
        return stack_episodes([Episode(support, query)])


@dataclass(frozen=True)
class BlurredSampler:
    """Most episodes of pixels [..., side, side, 3] at a low resolution, and some of them dim.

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
    """Users' classes often come from one narrow field, and so resemble each other."""
    query = episode.query
    means = F.normalize(query.y.T @ query.x.flatten(1))
    kept = (means @ means[int(rng.integers(len(means)))]).argsort(descending=True)[:ways]

    def only(part: Support) -> Support:
        y = part.y[:, kept]
        return Support.of(part.task_type, part.x, y, part.classes[kept], part.names[kept]).rows(
            y.any(1)
        )

    return Episode(*map(only, episode))


def with_view_noise(rng: np.random.Generator, episode: Episode) -> Episode:
    """Each view gets its own dose of other rows, as in a field where other layers are the best."""
    x = torch.cat([part.x for part in episode])
    doses = torch.from_numpy(rng.uniform(0, 1.2, (x.shape[1], 1)) ** 2).float()
    others = sum(x[torch.from_numpy(rng.permutation(len(x)))] - x.mean(0) for _ in range(2))
    parts = F.normalize(x + doses * others / 2**0.5, dim=-1).tensor_split([len(episode.support.x)])
    return Episode(*(replace(part, x=rows) for part, rows in zip(episode, parts, strict=True)))


def corrupt_names(rng: np.random.Generator, names: torch.Tensor) -> torch.Tensor:
    """Names as they are, or none, or only some, or ones that belong to other classes."""
    choice = rng.choice(["kept", "none", "some", "wrong"], p=[0.55, 0.25, 0.07, 0.13])
    if choice == "wrong":
        return names[rng.permutation(len(names))]
    names = names.clone()
    dropped = rng.random(len(names)) < {"kept": 0, "some": 0.5, "none": 1}[choice]
    names[torch.from_numpy(dropped)] = 0
    return names


def with_targets(rng: np.random.Generator, episode: Episode) -> Episode:
    """Each class stands for a number, seen through noise."""
    values, noise = rng.normal(size=(episode.support.y.shape[1], 1)), rng.uniform(0.05, 0.7)

    def numbers(part: Support) -> Support:
        y = part.y.numpy() @ values + rng.normal(0, noise, (len(part.y), 1))
        return Support.of(REGRESSION, part.x, torch.from_numpy(y).float())

    return Episode(*map(numbers, episode))
