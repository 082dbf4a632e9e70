"""The options of a task that affect its model. This module imports no torch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Literal, Self

from kshot.models.columns.inference import ColumnType
from kshot.models.examples import Json, Label

Priors = Literal["observed", "equal"] | Mapping[str, float]

PSEUDO_COUNT = 2
"""Each class counts this many more examples, which shrinks small counts towards equal shares."""


@dataclass(frozen=True)
class TaskOptions:
    """Changing any of these makes a new version. Mappings name a label by `str(label)`."""

    type: str | None = None
    """The name of the task type. If it is `None`, the examples decide."""
    descriptions: Mapping[str, str] = field(default_factory=dict)
    priors: Priors = "observed"
    column_types: Mapping[str, ColumnType] = field(default_factory=dict)
    """The types that the user chose. Those of the other columns are inferred."""
    classes: Sequence[Label] = field(default_factory=list)
    """These labels belong to the task whether or not they have examples."""
    target_precision: float | None = None

    @classmethod
    def from_json(cls, document: Json) -> Self:
        """Read the options that a document has, and ignore its other keys."""
        return cls(**{f.name: document[f.name] for f in fields(cls) if f.name in document})


DEFAULT_OPTIONS = TaskOptions()


def class_shares(priors: Priors, counts: Mapping[Label, int]) -> dict[Label, float]:
    """Return each class's prior probability, given how many examples each has.

    Classes that have no stated share divide the rest as they would under `observed`. A class
    with no example counts as many as the rarest other, since it may just have been added.
    """
    rarest = min(filter(None, counts.values()), default=0)
    stated = {} if isinstance(priors, str) else priors
    weights = {
        label: 1 if priors == "equal" else (count or rarest) + PSEUDO_COUNT
        for label, count in counts.items()
        if str(label) not in stated
    }
    total = sum(stated.values())
    if not weights:
        return {label: stated[str(label)] / total for label in counts}
    scale = (1 - total) / sum(weights.values())
    return {label: stated.get(str(label)) or weights[label] * scale for label in counts}
