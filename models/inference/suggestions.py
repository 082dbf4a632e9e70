"""Choosing the unlabelled examples that are most worth labelling next.

Most are chosen by uncertainty herding (Bae et al. 2025): each pick is the input that best covers
the uncertain inputs which no example or earlier pick covers. While a task is unsure of everything,
that gives typical and diverse inputs, and later it gives those that the task finds hard. The rest
are random, because only a random sample can measure the task. In the shapes, u counts unlabelled
inputs, n examples and d features.
"""

import heapq
from collections.abc import Iterator, Sequence
from itertools import compress, islice

import numpy as np
import torch
from torch import Tensor

from kshot.models.examples import RANDOM_SAMPLE_STEP, Example
from kshot.models.inference.adapted_model import AdaptedModel
from kshot.models.progress import Progress

MAX_SUGGESTIONS = 1000
MAX_CANDIDATES = 2048
"""The suggestions come from this many inputs, which change as some of them are labelled."""
MAX_SLOW_CANDIDATES = 256
"""A slow learner runs its encoder over the candidates at each edit, so it gets fewer."""
CHUNK_ROWS = 256
RANDOM_EVERY_FOR_PRECISION = 2
"""With a target precision, which needs more evidence, one suggestion in this many is random."""
BANDWIDTH = 1.0
"""An input covers another by exp(-d² / BANDWIDTH), where the mean of d² is 2."""


def herding(x: Tensor, examples: Tensor, weights: Tensor) -> Iterator[int]:
    """Yield the rows of `x` [u, d] in greedy order of the weighted coverage that they add.

    A row's gain can only fall, so it is recomputed only when it is at the top of the heap.
    """
    unit = BANDWIDTH * x.var(0, correction=0).sum() + 1e-6

    def coverage(rows: Tensor) -> Tensor:
        return torch.cdist(rows, x).square_().div_(-unit).exp_().mul_(weights)

    covered = np.zeros(len(x), np.float32)
    for rows in torch.split(examples, MAX_CANDIDATES) if len(examples) else ():
        covered = np.maximum(covered, coverage(rows).amax(0).cpu().numpy())
    covers = coverage(x).cpu().numpy()
    heap = [(-np.inf, row) for row in range(len(x))]
    while heap:
        _, row = heapq.heappop(heap)
        loss = -float(np.maximum(covers[row] - covered, 0).sum())
        if heap and loss > heap[0][0]:
            heapq.heappush(heap, (loss, row))
        else:
            covered = np.maximum(covered, covers[row])
            yield row


def suggest(
    model: AdaptedModel,
    candidates: Sequence[Example],
    encoded: Tensor,
    for_precision: bool,
    progress: Progress,
) -> list[str | None]:
    """Return the IDs of the best `candidates`, whose inputs are `encoded` [u, ...].

    They come in the order of their digests, in which those of the random sample are suggested,
    whatever the model says of them.
    """
    learner, theta = model.initialization.learner, model.initialization.theta
    features, uncertainties = [], []
    for start in range(0, len(candidates), CHUNK_ROWS):
        progress("suggesting", start, len(candidates))
        x = encoded[start : start + CHUNK_ROWS]
        uncertainties.append(model.task_type.uncertainty(learner.predict(theta, model.phi, x)))
        queries, examples = learner.neighbor_features(theta, model.phi, x)
        features.append(queries)
    examples = examples[: len(model.examples or ())]
    # Uncertainty says little until the classes have examples, so at first all inputs weigh alike.
    uncertainty, ways = torch.cat(uncertainties), max(len(model.task_type.classes), 1)
    weights = uncertainty / (uncertainty.mean() + 1e-12) + ways / (len(examples) + 1)
    order = herding(torch.cat(features), examples, weights)
    random = [candidate.in_random_sample for candidate in candidates]
    sample, chosen = compress(candidates, random), (candidates[i] for i in order if not random[i])
    every = RANDOM_EVERY_FOR_PRECISION if for_precision else RANDOM_SAMPLE_STEP
    picks: list[Example] = []
    while len(picks) < min(MAX_SUGGESTIONS, len(candidates)):
        picks += [*islice(chosen, every - 1), *islice(sample, 1)]
    return [pick.id for pick in picks[:MAX_SUGGESTIONS]]
