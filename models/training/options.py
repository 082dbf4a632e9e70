"""The options of a training."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kshot.models.columns.inference import ColumnType
from kshot.models.examples import Json


@dataclass(frozen=True)
class TrainOptions:
    """What the user chose. `None` leaves a choice to the learner and the data."""

    learner: str | None = None
    network: str | None = None
    encoder: str | None = None
    encoder_steps: int | None = None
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
    column_types: Mapping[str, ColumnType] | None = None


def given(**values: Any) -> Json:
    """Return the keyword arguments that are not `None`."""
    return {name: value for name, value in values.items() if value is not None}
