"""The interface of a task type."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self

from torch import Tensor

from kshot.models.examples import Answer, Example, Json, Label
from kshot.models.task_options import DEFAULT_OPTIONS, TaskOptions

if TYPE_CHECKING:
    from kshot.models.artifacts.card import Card

UNKNOWN_THRESHOLD = 0.5
MAX_LISTED = 10
"""`quality` lists at most this many suspects, and as many confused pairs."""
Z_95 = 1.96


class Output(NamedTuple):
    """A learner's answers to q queries."""

    values: Tensor
    """[q, N] logits, or [q, 1] predicted targets."""
    stddev: Tensor | None = None
    """[q] the standard deviation of each target, if the learner estimates it."""
    novelty: Tensor | None = None
    """[q] from 0 to 1, how unlike the examples each query is, if the learner estimates it."""


@dataclass(frozen=True)
class TaskType(ABC):
    """A kind of answer: its encoding as a tensor, its loss, its metric and its reply.

    An instance's fields say how one task's answers are encoded, such as the order of its labels.
    In the shapes, n counts examples, q queries and N classes. N is 1 for a target.
    """

    name: ClassVar[str]
    answer: ClassVar[Answer]
    """The field of an example that holds its answer."""
    has_classes: ClassVar[bool]
    """Whether the outputs are the logits of classes that exclude each other."""
    metric: ClassVar[str]
    """The name of what `score` returns."""

    @property
    def classes(self) -> Sequence[Label]:
        """The labels in the order of the logits, if there are any."""
        return ()

    @classmethod
    @abstractmethod
    def fit(
        cls,
        examples: Sequence[Example],
        card: "Card | None" = None,
        options: TaskOptions = DEFAULT_OPTIONS,
    ) -> Self:
        """Return the encoding for these examples. The card may fix it for all of its tasks."""

    def to_json(self) -> Json:
        return {"name": self.name, **asdict(self)}

    @abstractmethod
    def encode(self, examples: Sequence[Example]) -> Tensor:
        """Return the answers `y` [n, N]."""

    @abstractmethod
    def sample_weights(self, y: Tensor, mask: Tensor) -> Tensor:
        """Return each example's weight [n] in the loss. `mask` [n] is 0 for padding."""

    @abstractmethod
    def loss(self, outputs: Tensor, y: Tensor, mask: Tensor) -> Tensor:
        """Return the loss of `outputs` [n, N] as a scalar."""

    @abstractmethod
    def score(self, outputs: Tensor, y: Tensor) -> float:
        """Return the metric of `outputs` [q, N]."""

    @abstractmethod
    def gain(self, score: float, baseline: float) -> float:
        """Return how much better `score` is than `baseline`, in points or percent."""

    @abstractmethod
    def quality(self, loo_outputs: Tensor, examples: Sequence[Example]) -> Json:
        """Return a task's `quality` from each example's leave-one-out output [n, N]."""

    def calibrated(self, quality: Json) -> Self:
        """Return the task type with whatever its replies take from the task's `quality`."""
        return self

    def uncertainty(self, output: Output) -> Tensor:
        """Return [q] how much each query's true answer would teach, which is not negative."""
        if output.stddev is None:
            return output.values.new_ones(len(output.values))
        return output.stddev.square()

    @abstractmethod
    def reply(
        self, output: Output, top_k: int | None = None, threshold: float = UNKNOWN_THRESHOLD
    ) -> list[Json]:
        """Return each query's prediction as the API gives it."""


def as_list(values: Tensor | None, count: int) -> list[float | None]:
    """Return an optional part of an `Output` as a list, which holds `None` if it is missing."""
    return [None] * count if values is None else values.tolist()
