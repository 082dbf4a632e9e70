"""What a user may say about a training."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kshot.models.artifacts.card import Json

KERNEL_RIDGE = "kernel-ridge"
DEEP = "deep"
BAYES_LINEAR = "bayes-linear"


@dataclass(frozen=True)
class TrainOptions:
    """The user's wishes. `None` leaves a choice to the data."""

    learner: str | None = None
    network: str | None = None
    encoder: str | None = None
    inner_steps: int | None = None
    step_size: float | None = None
    minibatch: int | None = None
    test_steps: int | None = None
    inner_learner: str | None = None
    components: int | None = None
    steps: int | None = None
    tasks: int | None = None
    ways: Sequence[int] | None = None
    shots: Sequence[int] | None = None
    queries: int | None = None
    rate: float | None = None
    validations: int | None = None
    patience: int | None = None
    bfloat16: bool | None = None
    seed: int = 0
    hold_out: int | None = None
    turn: bool = False
    distort: float = 0.0


def given(**values: Any) -> Json:
    return {name: value for name, value in values.items() if value is not None}
