"""Generated table tasks of any width, with labels or targets."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from kshot.models.data.sampling.samplers import EncodedDataset, EpisodeSpec
from kshot.models.episodes import Episode, stack_episodes
from kshot.models.task_types.classification import CLASSIFICATION
from kshot.models.task_types.regression import REGRESSION

Matrix = NDArray[np.float64]
ROWS = 500


def columns(rng: np.random.Generator, causes: Matrix) -> Matrix:
    """Correlated columns that share `causes`, some skewed, some flags and some pure noise."""
    width = int(np.exp(rng.uniform(0, np.log(60)))) + 1
    loadings = rng.normal(size=(causes.shape[1], width)) * (
        rng.random(width) < rng.uniform(0.3, 1.5)
    )
    x = causes @ loadings * rng.uniform(0, 1.5) + rng.normal(size=(ROWS, width))
    x /= x.std(0)
    form = rng.choice(3, width, p=rng.dirichlet([2, 0.5, 0.5]))
    flags = x > rng.normal(0.5, 0.7, width)
    return np.where(form == 0, x, np.where(form == 1, np.exp(0.6 * x), flags))


def signal(rng: np.random.Generator, x: Matrix, outputs: int) -> Matrix:
    """A random function of some of the columns, from linear to curved, with noise."""
    width = x.shape[1]
    relevance = rng.gamma(rng.choice([0.2, 1, 5]), size=width) + 1e-9
    z = (x - x.mean(0)) / (x.std(0) + 1e-9) * np.sqrt(relevance / relevance.sum())
    waves = np.cos(z @ rng.normal(0, rng.uniform(0.5, 2), (width, 32)) + rng.uniform(0, 7, 32))
    parts = [z @ rng.normal(size=(width, outputs)), waves @ rng.normal(size=(32, outputs))]
    linear, curved = ((part - part.mean(0)) / (part.std(0) + 1e-9) for part in parts)
    bend = rng.choice([0, rng.random()], p=[0.35, 0.65])
    noise = np.exp(rng.uniform(np.log(0.05), np.log(2.0))) * rng.normal(size=(ROWS, outputs))
    values: Matrix = np.sqrt(1 - bend) * linear + np.sqrt(bend) * curved + noise
    return values


@dataclass(frozen=True)
class RandomTables:
    def sample(self, rng: np.random.Generator, shape: EpisodeSpec, count: int) -> Episode:
        return stack_episodes([self.episode(rng, shape) for _ in range(count)])

    def episode(self, rng: np.random.Generator, shape: EpisodeSpec) -> Episode:
        causes = rng.normal(size=(ROWS, rng.integers(1, 6)))
        form = rng.choice(["target", "borders", "clusters"], p=[0.45, 0.25, 0.3])
        labels = rng.integers(shape.ways, size=ROWS)
        if form == "clusters":
            centres = rng.normal(0, rng.uniform(0.5, 3), (shape.ways, causes.shape[1]))
            causes = (causes + centres[labels]) / np.sqrt(1 + centres.var())
        x = columns(rng, causes)
        if form == "target":
            y = torch.from_numpy(signal(rng, x, 1)[:, 0]).float()
            shape = EpisodeSpec(1, min(max(shape.ways * shape.shots, 4), 300), 60)
        else:
            y = torch.from_numpy(
                signal(rng, x, shape.ways).argmax(1) if form == "borders" else labels
            )
        data = EncodedDataset(
            REGRESSION if form == "target" else CLASSIFICATION, torch.from_numpy(x).float(), y
        )
        parts = [rows for rows in data.by_class(np.arange(ROWS)) if len(rows) > 1]
        return (
            data.draw(rng, parts, shape)
            if len(parts) > 1 or form == "target"
            else self.episode(rng, shape)
        )
