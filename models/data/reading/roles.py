"""Which column of a table holds what."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from kshot.models.data.reading.rows import find_column
from kshot.models.errors import InputError
from kshot.models.modalities import MODALITIES


@dataclass(frozen=True)
class ColumnNames:
    """These say which column of a table holds what, and how the data is to be read."""

    text: str = "text"
    image: str = "image"
    label: str = "label"
    target: str = "target"
    task: str = "task"
    id: str = "id"
    split: str = "split"
    group: str = ""
    features: Sequence[str] = ()
    """By default, these are all columns that have no other role."""
    ignored: Sequence[str] = ()
    answers: bool = True
    """This is off for queries, whose labels and targets are not read."""
    mixed: bool = False
    """Whether a column of texts beside other features makes a table, and not a set of texts."""
    blank_allowed: bool = False
    """Whether all answers may be blank, as they are for a task that starts from class names."""
    class_depth: int | None = None
    """This many levels of folders name a class. By default, all that every file has do."""
    lazy: bool = False
    """Whether an image stays a path, so that the caller can read the files one at a time."""

    def input_columns(self) -> dict[str, str]:
        """Return the column of each kind of input that fits in one cell."""
        return {kind: getattr(self, kind, kind) for kind in MODALITIES if kind != "features"}

    def wanted(self) -> list[str]:
        """Return the names by which a header row is recognized."""
        return [*self.input_columns().values(), self.label, self.target, self.task, *self.features]

    def find(self, columns: Collection[str], name: str, required: bool = False) -> str | None:
        """Return the table's spelling of a name. Only a default name may be missing."""
        found = find_column(columns, name) if name else None
        is_default = name in (*vars(DEFAULT_NAMES).values(), *MODALITIES)
        if found is None and (required or not is_default):
            raise InputError(f"there is no column {name}, only {', '.join(columns)}")
        return found


DEFAULT_NAMES = ColumnNames()


class Roles(NamedTuple):
    """These are the columns that one table has for each role, in its own spelling."""

    label: str | None
    target: str | None
    features: dict[str, str]
    """The keys are the names that the task knows them by."""
    sources: dict[str, str]
    """These are the columns of texts and images, by the kind of input."""

    @classmethod
    def find(cls, columns: Collection[str], names: ColumnNames) -> Self:
        label, target = names.find(columns, names.label), names.find(columns, names.target)
        if label and target and names.answers:
            chose_label = names.label != DEFAULT_NAMES.label
            if chose_label == (names.target != DEFAULT_NAMES.target) and label != target:
                raise InputError(f"both {label} and {target} could be the answer; remove one")
            label, target = (label, None) if chose_label else (None, target)
        others = [names.task, names.id, names.split, names.group, *names.ignored]
        taken = {label, target, *(names.find(columns, name) for name in others)}
        features = {name: str(names.find(columns, name, True)) for name in names.features}
        features = features or {name: name for name in columns if name not in taken}
        found = {kind: names.find(columns, name) for kind, name in names.input_columns().items()}
        sources = {kind: own for kind, own in found.items() if own and own in features}
        return cls(label, target, features, sources)
