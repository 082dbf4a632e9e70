"""Drawing few-shot episodes from encoded data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from kshot.models.episodes import Episode, Support, stack_episodes, upcast
from kshot.models.task_types.base import TaskType

Rows = NDArray[np.int64]


class EpisodeSpec(NamedTuple):
    """An episode's size. Shots and queries count per class, or per task for targets."""

    ways: int
    shots: int
    queries: int


class EpisodeSampler(Protocol):
    def sample(self, rng: np.random.Generator, spec: EpisodeSpec, count: int) -> Episode:
        """Return a batch of `count` episodes."""


@dataclass(frozen=True)
class EncodedDataset:
    """A data set as tensors: n rows, C classes."""

    task_type: TaskType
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
            return Support.of(self.task_type, upcast(self.x[rows]), y.float(), known, names)

        return Episode(part(support), part(query))

    def split(self, rng: np.random.Generator, rows: Rows, spec: EpisodeSpec) -> tuple[Rows, Rows]:
        """Return disjoint examples and queries. If rows are short, a quarter become queries."""
        rows = rng.permutation(rows)
        if self.groups is not None and (apart := self.groups[rows] != self.groups[rows[0]]).any():
            support = rows[apart][: spec.shots]
            query = rows[~np.isin(self.groups[rows], self.groups[support])]
            return support, query[: spec.queries]
        shots = max(1, min(spec.shots, len(rows) - max(1, min(spec.queries, len(rows) // 4))))
        return rows[:shots], rows[shots : shots + spec.queries]

    def draw(self, rng: np.random.Generator, parts: Sequence[Rows], spec: EpisodeSpec) -> Episode:
        """Return an episode from the rows of each class, or from one set of rows with targets."""
        halves = zip(*(self.split(rng, rows, spec) for rows in parts), strict=True)
        support, query = (rng.permutation(np.concatenate(half)) for half in halves)
        classes = self.y.numpy()[[rows[0] for rows in parts]]
        return self.episode(support, query, classes if self.task_type.has_classes else None)

    def by_class(self, rows: Rows) -> list[Rows]:
        if not self.task_type.has_classes:
            return [rows]
        order = rows[np.argsort(self.y.numpy()[rows], kind="stable")]
        return np.split(order, np.flatnonzero(np.diff(self.y.numpy()[order])) + 1)


class DatasetSampler:
    """It draws from stored tasks. A plain labelled data set is one task with many classes."""

    def __init__(self, data: EncodedDataset, tasks: Sequence[Rows]) -> None:
        self.data = data
        self.tasks = [data.by_class(rows) for rows in tasks]

    def sample(self, rng: np.random.Generator, spec: EpisodeSpec, count: int) -> Episode:
        episodes = []
        for _ in range(count):
            parts = self.tasks[rng.integers(len(self.tasks))]
            chosen = rng.permutation(len(parts))[: spec.ways]
            episodes.append(self.data.draw(rng, [parts[i] for i in chosen], spec))
        return stack_episodes(episodes)


@dataclass(frozen=True)
class MixedSampler:
    """It draws each batch from one of several samplers, all equally likely."""

    samplers: Sequence[EpisodeSampler]

    def sample(self, rng: np.random.Generator, spec: EpisodeSpec, count: int) -> Episode:
        return self.samplers[int(rng.integers(len(self.samplers)))].sample(rng, spec, count)


@dataclass(frozen=True)
class RotatedSampler:
    """It makes new classes by rotating each class of an episode by a multiple of 90 degrees.

    With `distortion`, half of the classes are mirrored too, and every image gets a small
    random affine change of that strength.
    """

    sampler: EpisodeSampler
    distortion: float = 0.0

    def sample(self, rng: np.random.Generator, spec: EpisodeSpec, count: int) -> Episode:
        batch = self.sampler.sample(rng, spec, count)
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
            return replace(part, x=turned.view_as(part.x))

        return Episode(turn(batch.support), turn(batch.query))
