"""The papers' generated regression tasks: curves on -5..5."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray

from kshot.models.data.sampling.samplers import EpisodeSpec
from kshot.models.episodes import Episode, Support
from kshot.models.task_types.regression import REGRESSION

Points = NDArray[np.float64]
Family = Callable[[np.random.Generator, Points], Points]
"""It draws a curve for each row of x [tasks, points], and returns its values there."""


def draw(rng: np.random.Generator, x: Points, *bounds: tuple[float, float]) -> list[Points]:
    return [rng.uniform(low, high, (len(x), 1)) for low, high in bounds]


def sinusoid(rng: np.random.Generator, x: Points) -> Points:
    """This is the MAML paper's family."""
    amplitude, phase = draw(rng, x, (0.1, 5), (0, np.pi))
    return amplitude * np.sin(x - phase)


def stretched_sinusoid(rng: np.random.Generator, x: Points) -> Points:
    """This is the Meta-SGD paper's family."""
    amplitude, frequency, phase = draw(rng, x, (0.1, 5), (0.8, 1.2), (0, np.pi))
    return amplitude * np.sin(frequency * x + phase)


def polynomial(rng: np.random.Generator, x: Points) -> Points:
    a, b, c = draw(rng, x, (-5, 5), (-5, 5), (-5, 5))
    return a * (x / 5) ** 2 + b * (x / 5) + c


def sawtooth(rng: np.random.Generator, x: Points) -> Points:
    amplitude, period = draw(rng, x, (0.1, 5), (0, np.pi))
    return amplitude * (2 * (x / period % 1) - 1)


@dataclass(frozen=True)
class Curves:
    """Each task is from one of the families, all equally likely."""

    families: Sequence[Family]

    def sample(self, rng: np.random.Generator, spec: EpisodeSpec, count: int) -> Episode:
        x = rng.uniform(-5, 5, (count, spec.shots + spec.queries))
        curves = np.stack([family(rng, x) for family in self.families])
        y = curves[rng.integers(len(curves), size=count), np.arange(count)]
        parts = (
            torch.from_numpy(part[..., None]).float().tensor_split([spec.shots], 1)
            for part in (x, y)
        )
        return Episode(*map(partial(Support.of, REGRESSION), *parts))
