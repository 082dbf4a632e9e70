"""The reports that workers store as JSON: a task's quality, and a training's scores.

Stored reports outlive the code that wrote them. So every key is optional, unknown keys are kept,
and a report that does not match its type is served as it is. A float is null if it was not finite.
"""

from typing import Any, TypeAlias, TypeVar

from pydantic import ConfigDict, with_config
from pydantic.json_schema import SkipJsonSchema
from typing_extensions import TypedDict

from kshot.models.examples import Label

Report = TypeVar("Report")
OrAnyJson: TypeAlias = Report | SkipJsonSchema[dict[str, Any]]


@with_config(ConfigDict(extra="allow", strict=True, use_attribute_docstrings=True))
class Record(TypedDict, total=False):
    pass


class ClassQuality(Record, total=False):
    label: Label
    examples: int
    accuracy: float | None
    """This is null for a class with no example that could be scored."""


class Confusion(Record, total=False):
    """`count` examples of `label` were answered with `predicted`."""

    label: Label
    predicted: Label
    count: int


class Suspect(Record, total=False):
    """The other examples disagree strongly with this one's label or target."""

    example_id: str | None
    label: Label
    target: float
    predicted: Label | float | None
    confidence: float | None


class ColumnImportance(Record, total=False):
    name: str
    importance: float | None


class Quality(Record, total=False):
    """Quality is estimated by answering each example without it."""

    accuracy: float | None
    rmse: float | None
    interval: list[float | None] | None
    """The 95% interval of `accuracy` or `rmse`."""
    held_out: int
    """The number of examples that the estimate rests on. Those that a model chose are left out."""
    baseline: float | None
    """The `accuracy` of always answering the commonest class, or the `rmse` of the mean."""
    columns: list[ColumnImportance]
    """The columns of a table that mattered, the most important first."""
    threshold: float | None
    """With `target_precision`, answers of at least this confidence are accepted. Null is none."""
    coverage: float
    """The share of held-out answers that would be accepted."""
    labels_needed: int
    """About how many more labels a threshold needs."""
    classes: list[ClassQuality]
    confused: list[Confusion]
    suspects: list[Suspect]


class Timings(Record, total=False):
    queue_seconds: float
    adapt_seconds: float
    batch_size: int
    """The number of tasks that were adapted together."""


class Score(Record, total=False):
    mean: float | None
    interval: float | None
    """Half the width of the 95% interval."""


class Scores(Record, total=False):
    """These scores compare an initialization with the alternatives on held-out tasks."""

    measure: str
    ways: int
    shots: int
    methods: dict[str, Score]
    base: str
    """The initialization that it was compared with, as `name@version`."""
    gain: Score
    """The paired improvement on the base."""
