"""Token sequences of any lengths in few passes through a model, with little padding."""

import heapq
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

TOKENS_PER_PASS = 2048
LENGTH_STEP = 4
"""The CPU's kernels are compiled for each shape, so there had better be few."""
SHARED_ROW = 64
"""Attention costs a whole row for each token, so sequences share rows only up to this length."""


class PackedBatch(NamedTuple):
    """All are [rows, length]."""

    ids: Tensor
    positions: Tensor
    sequences: Tensor
    """Which sequence each token is of; -1 for padding."""


def fill_rows(lengths: Sequence[int], shared: bool) -> list[list[int]]:
    """The sequences in each row. Shared rows come out about equally full."""
    longest_first = sorted(range(len(lengths)), key=lambda index: -lengths[index])
    if not shared:
        return [[index] for index in longest_first]
    count = min(len(lengths), math.ceil(sum(lengths) / SHARED_ROW))
    rows: list[list[int]] = [[] for _ in range(count)]
    used = [(0, row) for row in range(count)]
    for index in longest_first:
        tokens, row = used[0]
        rows[row].append(index)
        heapq.heapreplace(used, (tokens + lengths[index], row))
    return [rows[row] for _, row in sorted(used, reverse=True)]


def passes(
    sequences: Sequence[Sequence[int]], pad: int, shared: bool, device: torch.device | None = None
) -> Iterator[PackedBatch]:
    """With `shared`, several sequences lie end to end in a row, and need a mask between them."""
    lengths = [len(sequence) for sequence in sequences]
    rows = fill_rows(lengths, shared)
    while rows:
        length = math.ceil(sum(lengths[index] for index in rows[0]) / LENGTH_STEP) * LENGTH_STEP
        count = max(1, TOKENS_PER_PASS // length)
        taken, rows = rows[:count], rows[count:]
        ids, positions, sample_index = (
            np.full((len(taken), length), fill) for fill in (pad, 0, -1)
        )
        for row, members in enumerate(taken):
            end = 0
            for index in members:
                place = row, slice(end, end := end + lengths[index])
                ids[place], positions[place], sample_index[place] = (
                    sequences[index],
                    range(lengths[index]),
                    index,
                )
        yield PackedBatch(
            *(torch.as_tensor(part, device=device) for part in (ids, positions, sample_index))
        )
