"""Holding out whole tasks or classes, so that scores are earned on unseen ones."""

from dataclasses import dataclass

import numpy as np

from kshot.models.data.reading.dataset import SPLITS, Dataset
from kshot.models.data.sampling.samplers import Rows
from kshot.models.errors import InputError

MIN_TASKS = 5
MIN_CLASSES = 10
MAX_FOLDS = 5
HELD_OUT_SHARE = 0.15
MAX_HELD_OUT = 100
"""At most this many tasks or classes are held out at random for each part."""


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
    """Return the rows of each task that is large enough for an episode."""
    rows = np.arange(len(dataset.inputs)) if rows is None else rows
    names = np.asarray(dataset.tasks or [""] * len(dataset.inputs))[rows]
    tasks = [rows[names == name] for name in np.unique(names)]
    if dataset.labels:
        counts = [(len(task), len({dataset.labels[row] for row in task})) for task in tasks]
        return [task for task, (n, ways) in zip(tasks, counts, strict=True) if n > ways > 1]
    return [task for task in tasks if len(task) > 1]


def split_dataset(dataset: Dataset, seed: int, hold_out: int | None = None) -> Split:
    """Follow the data's own splits if they keep units whole, or else split at random.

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
            count = max(2 if unit == "classes" else 1, round(len(spare) * HELD_OUT_SHARE))
            count = count if unit == "rows" else min(count, MAX_HELD_OUT)
            part |= {spare[i]: name for i in rng.permutation(len(spare))[:count]}
    parts = np.array([part[key] for key in keys])
    tasks = [by_task(dataset, np.flatnonzero(parts == n)) for n in ("train", "validation", "test")]
    if not all(tasks):
        raise InputError(
            f"there are too few {unit} with enough rows to train on some and test on others",
            dataset.name,
        )
    return Split(unit, {"seed": seed, "hold_out": hold_out}, *tasks)


def independent_parts(dataset: Dataset, split: Split) -> list[list[Rows]]:
    """Divide the test rows into parts that share no held-out unit. Each is a list of tasks."""
    if split.unit == "tasks":
        return [[task] for task in split.test]
    rows = np.concatenate(split.test)
    labels = np.array([str(dataset.labels[row]) if dataset.labels else "" for row in rows])
    if split.unit == "classes":
        units = np.unique(labels, return_inverse=True)[1]
    else:
        units = np.argsort(np.argsort(labels, kind="stable"))  # Folds get rows of every class.
    for folds in range(min(MAX_FOLDS, (int(units.max()) + 1) // 2), 1, -1):
        if all(parts := [by_task(dataset, rows[units % folds == fold]) for fold in range(folds)]):
            return parts
    return [split.test]
