"""Holding out whole tasks or classes, so that scores are earned on unseen ones."""

from dataclasses import dataclass

import numpy as np

from kshot.models.data.reading.dataset import SPLITS, Dataset
from kshot.models.data.sampling.samplers import Rows
from kshot.models.errors import InputError

MIN_TASKS = 5
MIN_CLASSES = 10


@dataclass(frozen=True)
class Split:
    """Each part is a list of tasks, and each task an array of row numbers."""

    unit: str
    """What is held out: `tasks`, `classes`, or `rows` where there are too few of both."""
    arguments: dict[str, int | None]
    """What `split_dataset` needs to make it again."""
    train: list[Rows]
    validation: list[Rows]
    test: list[Rows]


def by_task(dataset: Dataset, rows: Rows | None = None) -> list[Rows]:
    """The rows of each task that is large enough for an episode."""
    rows = np.arange(len(dataset.inputs)) if rows is None else rows
    names = np.asarray(dataset.tasks or [""] * len(dataset.inputs))[rows]
    tasks = [rows[names == name] for name in np.unique(names)]
    if dataset.labels:
        counts = [(len(task), len({dataset.labels[row] for row in task})) for task in tasks]
        return [task for task, (n, ways) in zip(tasks, counts, strict=True) if n > ways > 1]
    return [task for task in tasks if len(task) > 1]


def split_dataset(dataset: Dataset, seed: int, hold_out: int | None = None) -> Split:
    """By the data's own train, val and test splits if they keep units whole, else at random.

    With `hold_out`, the test units are that many from the end, sorted by split and name.
    """
    if len(set(dataset.tasks)) >= MIN_TASKS:
        unit, keys = "tasks", dataset.tasks
    elif len(set(dataset.labels)) >= MIN_CLASSES:
        unit, keys = "classes", [str(label) for label in dataset.labels]
    else:
        unit, keys = "rows", [f"{row:012}" for row in range(len(dataset.inputs))]
    pairs = sorted(set(zip(dataset.splits or [""] * len(keys), keys, strict=True)))
    whole = len(pairs) == len(set(keys))
    units = [key for _, key in pairs] if whole else sorted(set(keys))
    part = {key: SPLITS.get(split, "train") if whole else "train" for split, key in pairs}
    if hold_out is not None:
        part = {
            key: "train" if i < len(units) - hold_out else "test" for i, key in enumerate(units)
        }
    rng = np.random.default_rng(seed)
    for name in ("test", "validation"):
        if name not in part.values():
            spare = [key for key in units if part[key] == "train"]
            count = max(2 if unit == "classes" else 1, round(len(spare) * 0.15))
            count = count if unit == "rows" else min(count, 100)
            part |= {spare[i]: name for i in rng.permutation(len(spare))[:count]}
    parts = np.array([part[key] for key in keys])
    tasks = [by_task(dataset, np.flatnonzero(parts == n)) for n in ("train", "validation", "test")]
    if not all(tasks):
        raise InputError(
            f"there are too few {unit} with enough rows to train on some and test on others",
            dataset.name,
        )
    return Split(unit, {"seed": seed, "hold_out": hold_out}, *tasks)
