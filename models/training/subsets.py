"""Parts of a data set with its split, so that training encodes and holds only what it needs."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kshot.models.data.sampling.distributions import DatasetDistribution
from kshot.models.data.sampling.samplers import Rows


def only(distribution: DatasetDistribution, **parts: Sequence[Rows]) -> DatasetDistribution:
    """Return the data with just the rows of these `train`, `validation` and `test` tasks."""
    rows = np.unique(np.concatenate([task for tasks in parts.values() for task in tasks]))
    train, validation, test = (
        [np.searchsorted(rows, task) for task in parts.get(name, [])]
        for name in ("train", "validation", "test")
    )
    kept = np.isin(np.arange(len(distribution.dataset.inputs)), rows).tolist()
    split = replace(distribution.split, train=train, validation=validation, test=test)
    return DatasetDistribution(distribution.dataset.where(kept), split)


def held_out_rows(distribution: DatasetDistribution) -> DatasetDistribution:
    """Return the data without its training rows. The validation tasks take their place."""
    split = distribution.split
    return only(distribution, train=split.validation, validation=split.validation, test=split.test)


def at_most(distribution: DatasetDistribution, limit: int) -> DatasetDistribution:
    """Return at most `limit` rows each of the training and validation parts, in whole tasks."""
    rng, split = np.random.default_rng(0), distribution.split

    def first(tasks: Sequence[Rows]) -> list[Rows]:
        if sum(map(len, tasks)) <= limit:
            return list(tasks)
        shuffled = [rng.permutation(tasks[index])[:limit] for index in rng.permutation(len(tasks))]
        return shuffled[: np.searchsorted(np.cumsum([*map(len, shuffled)]), limit, side="right")]

    return only(distribution, train=first(split.train), validation=first(split.validation))
