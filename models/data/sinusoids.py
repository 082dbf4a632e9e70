"""The papers' generated regression tasks: y = A sin(wx - p) on -5..5."""

from dataclasses import dataclass

import numpy as np
import torch

from models.data.episodes import Shape
from models.support import Episode, Support


@dataclass(frozen=True)
class Sinusoids:
    frequencies: tuple[float, float] = (1.0, 1.0)
    phases: tuple[float, float] = (0.0, np.pi)

    def sample(self, rng: np.random.Generator, shape: Shape, count: int) -> Episode:
        amplitude, frequency, phase = (
            rng.uniform(*bounds, (count, 1, 1))
            for bounds in ((0.1, 5.0), self.frequencies, self.phases)
        )

        def points(n: int) -> Support:
            x = rng.uniform(-5, 5, (count, n, 1))
            y = amplitude * np.sin(frequency * x - phase)
            return Support.of(torch.from_numpy(x).float(), torch.from_numpy(y).float())

        return Episode(points(shape.shots), points(shape.queries))
