"""How long to meta-train, and on which episodes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kshot.models.data.sampling.samplers import EpisodeSpec


@dataclass(frozen=True)
class TrainConfig:
    steps: int
    tasks: int
    """The number of tasks in a step."""
    ways: Sequence[int]
    """Each batch draws its number of classes from these, and its shots from `shots`."""
    shots: Sequence[int]
    queries: int
    rate: float
    """The outer learning rate."""
    seed: int = 0
    validations: int = 20
    patience: int = 8
    """Training stops after this many validations without a new best."""
    bfloat16: bool = False
    batched: bool = True
    """Whether a step's tasks form one batch. If they don't, each has its own ways and shots."""
    scored_tasks: int = 200
    """The number of tasks in a validation, and in the final comparison."""

    @property
    def batch_size(self) -> int:
        return self.tasks if self.batched else 1

    def draw_spec(self, rng: np.random.Generator) -> EpisodeSpec:
        return EpisodeSpec(int(rng.choice(self.ways)), int(rng.choice(self.shots)), self.queries)
