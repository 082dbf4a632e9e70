"""Sequence packing: token sequences of any lengths become a few batches with little padding."""

import heapq
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

TOKENS_PER_PASS = 2048
LENGTH_STEP = 4
"""Row lengths are rounded up to a multiple of this, because CPU kernels are compiled per shape."""
SHARED_ROW_LENGTH = 64
"""Attention costs a whole row for each token, so sequences share rows only up to this length."""


class PackedBatch(NamedTuple):
    """A batch of packed sequences. Each field is [rows, length]."""

    ids: Tensor
    positions: Tensor
    sequences: Tensor
    """The index of the sequence that each token belongs to, or -1 for padding."""


def fill_rows(lengths: Sequence[int], shared: bool) -> list[list[int]]:
    """Assign sequences to rows of about equal length, and return the longest row first."""
    longest_first = sorted(range(len(lengths)), key=lambda index: -lengths[index])
    if not shared:
        return [[index] for index in longest_first]
    count = min(len(lengths), math.ceil(sum(lengths) / SHARED_ROW_LENGTH))
    rows: list[list[int]] = [[] for _ in range(count)]
    used = [(0, row) for row in range(count)]
    for index in longest_first:
        tokens, row = used[0]
        rows[row].append(index)
        heapq.heapreplace(used, (tokens + lengths[index], row))
    return [rows[row] for _, row in sorted(used, reverse=True)]


def pack_batches(
    sequences: Sequence[Sequence[int]], pad: int, shared: bool, device: torch.device | None = None
) -> Iterator[PackedBatch]:
    """Yield the batches. With `shared`, a row may hold several sequences, and so needs a mask."""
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
