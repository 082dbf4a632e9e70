"""Warnings that a task can't be learned, which only encoding and adapting reveal."""

import math
from collections.abc import Sequence
from functools import lru_cache
from statistics import fmean

import torch
from torch import Tensor

from kshot.models.examples import Example, Json

ROUNDING = 0.01
"""A pretrained model's embeddings of equal content differ by up to this share of their length."""
MIN_SCORED = 8
"""Fewer held-out examples than this say too little about a task."""
Z_ONE_SIDED_95 = 1.645
MIN_ERROR_REDUCTION = 0.05
"""Held-out targets must be predicted this much better than by their mean."""
ROWS_PER_CHUNK = 128


@lru_cache(maxsize=8)
def random_direction(width: int) -> Tensor:
    return torch.randn(width, generator=torch.Generator().manual_seed(0))


def alike_groups(x: Tensor, tolerance: float) -> list[list[int]]:
    """Return the groups of equal rows of `x` [n, ...], without comparing all pairs.

    Sorting the rows by a random projection puts equal ones next to each other.
    """
    rows = x.flatten(1)
    direction = random_direction(rows.shape[1]).to(x.device)
    keys = [(chunk.nan_to_num() * direction).sum(1) for chunk in torch.split(rows, ROWS_PER_CHUNK)]
    order = torch.cat(keys).argsort(stable=True)
    groups = [[int(order[0])]]
    for start in range(0, len(order) - 1, ROWS_PER_CHUNK):
        indices = order[start : start + ROWS_PER_CHUNK + 1]
        chunk = rows[indices].nan_to_num().float()
        alike = chunk.diff(dim=0).norm(dim=1) <= tolerance * chunk[1:].norm(dim=1)
        for index, joins in zip(indices[1:].tolist(), alike.tolist(), strict=True):
            if not joins:
                groups.append([])
            groups[-1].append(index)
    return [sorted(group) for group in groups if len(group) > 1]


def alike_warnings(
    examples: Sequence[Example], x: Tensor, embedded: bool, repeats_count: bool
) -> list[str]:
    """Warn of examples that differ in their input and their answer, but not in their encoding.

    Where repeats count, as in a table, that is usual unless it is true of all examples.
    """
    count, pairs = 0, []
    for group in alike_groups(x, ROUNDING if embedded else 0):
        first, *others = (examples[row] for row in group)
        rivals = [e for e in others if (e.label, e.target) != (first.label, first.target)]
        differ = any(other.digest != first.digest for other in others)
        if rivals and differ and (len(group) == len(examples) or not repeats_count):
            count += len(group)
            pairs.append((first.id, rivals[0].id))
    if not count:
        return []
    named = " (such as {} and {})".format(*pairs[0]) if all(pairs[0]) else ""
    return [
        f"{count} examples{named} have different inputs and answers but look the same to the "
        "encoder; check that they are not blank, or choose an initialization that can read them"
    ]


def is_at_chance(quality: Json, count: int) -> bool:
    """Return whether the held-out answers to `count` examples are not clearly better than guesses.

    Classes are judged by their mean recall, which their sizes don't change.
    """
    if quality.get("rmse"):
        no_better = 0 < (1 - MIN_ERROR_REDUCTION) * quality["baseline"] < quality["rmse"]
        return count >= MIN_SCORED and bool(no_better)
    scored = [each for each in quality.get("classes", []) if each.get("accuracy") is not None]
    sizes = [each["examples"] for each in scored]
    if len(scored) < 2 or sum(sizes) < MIN_SCORED:
        return False
    chance = 1 / len(quality["classes"])
    standard_error = math.sqrt(chance * (1 - chance) * sum(1 / size for size in sizes)) / len(sizes)
    margin = min(Z_ONE_SIDED_95 * standard_error, (1 - chance) / 2)
    return fmean(each["accuracy"] for each in scored) < chance + margin


def chance_warnings(quality: Json | None, count: int) -> list[str]:
    if not quality or not is_at_chance(quality, count):
        return []
    return [
        "held-out examples are not answered clearly better than by guessing; "
        "check the answers, add examples, or try another initialization"
    ]
