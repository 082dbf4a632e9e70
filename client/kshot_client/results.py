"""The service's replies as typed objects. The API reference describes their fields."""

from collections.abc import Callable
from datetime import datetime
from functools import cache
from typing import TYPE_CHECKING, Any, get_args, get_type_hints

Label = str | int
Json = dict[str, Any]
Converter = Callable[[Any], Any]


class Record(Json):
    """A record is a reply's JSON object, whose fields can also be read as attributes.

    A declared field that the reply lacks is `None`. A field from a newer service is kept.
    """

    if not TYPE_CHECKING:  # A type checker should still report a misspelled field.

        def __getattr__(self, name):
            declared = converters(type(self))
            if name not in self and name not in declared:
                raise AttributeError(f"{type(self).__name__} has no field {name!r}")
            value, convert = self.get(name), declared.get(name)
            if value is None or convert is None:
                return value
            return [*map(convert, value)] if isinstance(value, list) else convert(value)


def converter(annotation: Any) -> Converter | None:
    """Return what turns JSON into the record or time that the annotation names, if it names one."""
    if annotation is datetime:
        return datetime.fromisoformat
    if type(annotation) is type and issubclass(annotation, Record):
        return annotation
    return next(filter(None, map(converter, get_args(annotation))), None)


@cache
def converters(record: type) -> dict[str, Converter | None]:
    return {name: converter(hint) for name, hint in get_type_hints(record).items()}


class Score(Record):
    label: Label
    probability: float


class Neighbor(Record):
    example_id: str
    label: Label | None
    target: float | None
    similarity: float


class Prediction(Record):
    """It has a `label` or a `value`, by the task's type, or else an `error`."""

    id: Label | None
    label: Label | None
    confidence: float | None
    scores: list[Score] | None
    value: float | None
    stddev: float | None
    unknown: bool | None
    novelty: float | None
    accept: bool | None
    neighbors: list[Neighbor] | None
    version: int | None
    error: str | None


class Example(Record):
    id: str
    text: str | None
    image: str | None
    """The file is in base64."""
    features: list[Any] | Json | None
    label: Label | None
    target: float | None


class ClassQuality(Record):
    label: Label
    examples: int
    accuracy: float | None


class Confusion(Record):
    label: Label
    predicted: Label
    count: int


class Suspect(Record):
    example_id: str | None
    label: Label | None
    target: float | None
    predicted: Label | float | None
    confidence: float | None


class ColumnImportance(Record):
    name: str
    importance: float | None


class Quality(Record):
    accuracy: float | None
    rmse: float | None
    interval: list[float] | None
    baseline: float | None
    threshold: float | None
    coverage: float | None
    labels_needed: int | None
    held_out: int | None
    classes: list[ClassQuality] | None
    columns: list[ColumnImportance] | None
    confused: list[Confusion] | None
    suspects: list[Suspect] | None


class Progress(Record):
    stage: str
    done: int
    total: int


class TaskFields(Record):
    id: str
    status: str
    version: int
    ready_version: int | None
    live_version: int | None
    initialization: str
    kind: str
    type: str
    labels: list[Label] | None
    classes: list[Label] | None
    columns: list[str] | None
    column_types: dict[str, str]
    descriptions: dict[str, str]
    priors: str | dict[str, float] | None
    target_precision: float | None
    metadata: Any
    example_count: int
    unlabeled_count: int
    quality: Quality | None
    responsibilities: list[float] | None
    strength: float | None
    progress: Progress | None
    warnings: list[str]
    error: str | None
    created_at: datetime
    expires_at: datetime | None
    timings: Json


class Version(Record):
    version: int
    live: bool
    created_at: datetime | None
    expires_at: datetime | None
    initialization: str
    example_count: int | None
    quality: Quality | None


class Evaluation(Record):
    version: int
    accuracy: float | None
    rmse: float | None
    interval: list[float] | None
    unseen: int | None
    coverage: float | None
    precision: float | None
    difference: float | None
    difference_interval: list[float] | None
    fixed: int | None
    broken: int | None


class Initialization(Record):
    name: str
    version: str
    shared: bool
    kind: str
    answers: list[str]
    labels: list[Label]
    encoder: Json
    network: Json
    learner: Json
    target_scale: Json | None
    training: Json
    scores: Json


class Training(Record):
    id: str
    name: str
    base: str
    status: str
    progress: Progress | None
    initialization: str | None
    promoted: bool | None
    scores: Json | None
    error: str | None
    created_at: datetime
