"""The kinds of answer. Each is the one place for the facts about its answers."""

from kshot.models.examples import Json
from kshot.models.task_types.base import TaskType
from kshot.models.task_types.classification import Classification
from kshot.models.task_types.regression import Regression

TASK_TYPES: dict[str, type[TaskType]] = {
    "classification": Classification,
    "regression": Regression,
}


def task_type_for(answer: str) -> type[TaskType]:
    """Return the type of a task whose examples have this field, such as `label`."""
    return next(each for each in TASK_TYPES.values() if each.answer == answer)


def build_task_type(spec: Json) -> TaskType:
    """Return the task type that `TaskType.to_json` described."""
    settings = dict(spec)
    return TASK_TYPES[settings.pop("name")](**settings)
