"""Drawing few-shot episodes from encoded data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from kshot.models.episodes import Episode, Support, stack_episodes, upcast

Rows = NDArray[np.int64]


class EpisodeSpec(NamedTuple):
    """An episode's size. Shots and queries count per class, or per task for targets."""

    ways: int
    shots: int
    queries: int


class EpisodeSampler(Protocol):
    def sample(self, rng: np.random.Generator, shape: EpisodeSpec, count: int) -> Episode:
        """A batch of `count` episodes."""


@dataclass(frozen=True)
class EncodedDataset:
    """A data set as tensors: n rows, C classes."""

    x: Tensor
    y: Tensor
    """[n] class numbers (integers) or targets."""
    known: Tensor | None = None
    """[C] each class's number among the initialization's known labels."""
    names: Tensor | None = None
    """[C, ...] the encoded label names."""
    groups: Rows | None = None
    """[n] rows of one group are never both examples and queries."""

    def episode(self, support: Rows, query: Rows, classes: Rows | None) -> Episode:
        known = None if self.known is None or classes is None else self.known[classes]
        names = None if self.names is None or classes is None else upcast(self.names[classes])

        def part(rows: Rows) -> Support:
            y = self.y[rows, None]
            y = y if classes is None else y == torch.from_numpy(classes)
            return Support.of(upcast(self.x[rows]), y.float(), known, names)

        return Episode(part(support), part(query))

    def split(self, rng: np.random.Generator, rows: Rows, shape: EpisodeSpec) -> tuple[Rows, Rows]:
        """Disjoint examples and queries, of which a quarter are queries where rows are short."""
        rows = rng.permutation(rows)
        if self.groups is not None and (apart := self.groups[rows] != self.groups[rows[0]]).any():
            support = rows[apart][: shape.shots]
            query = rows[~np.isin(self.groups[rows], self.groups[support])]
            return support, query[: shape.queries]
        shots = max(1, min(shape.shots, len(rows) - max(1, min(shape.queries, len(rows) // 4))))
        return rows[:shots], rows[shots : shots + shape.queries]

    def draw(self, rng: np.random.Generator, parts: Sequence[Rows], shape: EpisodeSpec) -> Episode:
        """An episode from one part's rows for targets, or from one part for each class."""
        halves = zip(*(self.split(rng, rows, shape) for rows in parts), strict=True)
        support, query = (rng.permutation(np.concatenate(half)) for half in halves)
        classes = self.y.numpy()[[rows[0] for rows in parts]]
        return self.episode(support, query, None if self.y.is_floating_point() else classes)

    def by_class(self, rows: Rows) -> list[Rows]:
        if self.y.is_floating_point():
            return [rows]
        order = rows[np.argsort(self.y.numpy()[rows], kind="stable")]
        return np.split(order, np.flatnonzero(np.diff(self.y.numpy()[order])) + 1)


class DatasetSampler:
    """Episodes from stored tasks. A plain labelled data set is one task with many classes."""

    def __init__(self, data: EncodedDataset, tasks: Sequence[Rows]) -> None:
        self.data = data
        self.tasks = [data.by_class(rows) for rows in tasks]

    def sample(self, rng: np.random.Generator, shape: EpisodeSpec, count: int) -> Episode:
        episodes = []
        for _ in range(count):
            parts = self.tasks[rng.integers(len(self.tasks))]
            chosen = rng.permutation(len(parts))[: shape.ways]
            episodes.append(self.data.draw(rng, [parts[i] for i in chosen], shape))
        return stack_episodes(episodes)


@dataclass(frozen=True)
class Mixture:
    """Each batch from one of several sources, all equally likely."""

    sources: Sequence[EpisodeSampler]

    def sample(self, rng: np.random.Generator, shape: EpisodeSpec, count: int) -> Episode:
        return self.sources[int(rng.integers(len(self.sources)))].sample(rng, shape, count)


@dataclass(frozen=True)
class RotatedSampler:
    """New classes from old: each class of an episode is turned by its own quarter turns.

    With `distortion`, half of the classes are mirrored too, and every image gets a small
    random affine change of that strength.
    """

    source: EpisodeSampler
    distortion: float = 0.0

    def sample(self, rng: np.random.Generator, shape: EpisodeSpec, count: int) -> Episode:
        batch = self.source.sample(rng, shape, count)
        angle = rng.integers(4, size=batch.support.classes.shape) * np.pi / 2
        mirror = rng.choice([-1, 1] if self.distortion else [1], size=angle.shape)
        cos, sin, zero = np.cos(angle), np.sin(angle), np.zeros_like(angle)
        turns = np.stack([cos * mirror, -sin * mirror, zero, sin, cos, zero], -1)

        def turn(part: Support) -> Support:
            affine = (part.y @ torch.from_numpy(turns).float()).view(-1, 2, 3)
            affine += torch.from_numpy(rng.uniform(-1, 1, affine.shape)).float() * self.distortion
            images = part.x.flatten(0, 1)
            grid = F.affine_grid(affine, list(images.shape), align_corners=False)
            turned = F.grid_sample(images, grid, padding_mode="border", align_corners=False)
            return part._replace(x=turned.view_as(part.x))

        return Episode(turn(batch.support), turn(batch.query))
