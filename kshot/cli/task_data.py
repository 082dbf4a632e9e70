"""Reading a user's data in the form that an existing task takes."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from kshot.client import Task
from kshot.models.data.reading.dataset import ColumnNames, Dataset
from kshot.models.examples import Json

if TYPE_CHECKING:
    from kshot.local_model import LocalModel


def names_for(task: "Task | LocalModel", names: ColumnNames) -> ColumnNames:
    """Ask for the columns that the task uses. Those that it ignores may be missing."""
    types = task.column_types or {}
    used = [name for name in task.columns or () if types.get(name) != "ignore"]
    return replace(names, features=used, mixed=task.kind == "features")


def as_item(kind: str, value: Any, task: "Task | LocalModel | None" = None) -> Json:
    """A task whose columns have no names takes a row as a list."""
    takes_lists = task is not None and task.kind == "features" and not task.columns
    return {kind: list(value.values()) if takes_lists and isinstance(value, dict) else value}


def as_items(dataset: Dataset, task: Task | None = None) -> list[Json]:
    """Return the examples as the client takes them, with their IDs and any answers."""
    field, answers = ("label", dataset.labels) if dataset.labels else ("target", dataset.targets)
    return [
        as_item(dataset.kind, value, task) | {"id": id} | ({field: answers[row]} if answers else {})
        for row, (value, id) in enumerate(zip(dataset.inputs, dataset.example_ids(), strict=True))
    ]
