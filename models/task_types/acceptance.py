"""The confidence above which a task's answers reach a target precision.

It follows Learn then Test (Angelopoulos et al. 2021). Each candidate threshold gets an exact
binomial test on the held-out answers, and the fallback procedure (Wiens 2003) bounds the chance
that any threshold passes whose true precision is below the target.
"""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.special import betainc

RISK = 0.1
"""At most this share of tasks may get a threshold that misses the target."""
CANDIDATES = 20
"""The candidate thresholds accept 5%, 10% and so on of the held-out answers."""
SECOND_START_MULTIPLE = 4
GROWTH_FACTORS = (1.1, 1.25, 1.5, 2, 3, 4)
"""These multiples of the held-out answers are tried, to estimate how many would be enough."""


def min_answers(target: float, risk: float = RISK) -> int:
    """Return how many answers it takes to pass the test if all of them are right."""
    return math.ceil(math.log(risk) / math.log(target))


def passing(counts: NDArray[np.float64], hits: NDArray[np.float64], target: float) -> int | None:
    """Return the index of the last candidate that passes, given its answers and its right ones.

    Testing starts at the first candidate that is large enough, and each that passes hands its risk
    on to the next. With many answers, half of the risk is kept for a second start halfway, so that
    one wrong label among the most confident answers doesn't end it.
    """
    starts = 2 if counts[-1] >= SECOND_START_MULTIPLE * min_answers(target) else 1
    tested = np.flatnonzero(counts >= min_answers(target, RISK / starts)).tolist()
    p_values, level, last = betainc(hits, counts - hits + 1, target), 0.0, None
    for position, index in enumerate(tested):
        if position in (0, len(tested) // 2)[:starts]:
            level += RISK / starts
        if level and p_values[index] <= level:
            last = index
        else:
            level = 0
    return last


def fit_threshold(
    confidence: NDArray[np.float32], right: NDArray[np.bool_], target: float
) -> tuple[float | None, int]:
    """Return the lowest safe threshold, or `None` and an estimate of the answers that it lacks.

    `confidence` and `right` [n] describe held-out answers to a random sample of the inputs.
    """
    count = len(right)
    if target >= 1:
        return None, count
    if count < min_answers(target):
        return None, min_answers(target) - count
    ranks = np.ceil(np.linspace(0, count, CANDIDATES + 1)[1:]).astype(int)
    thresholds = np.unique(np.sort(confidence)[count - ranks])[::-1]
    accepted = confidence >= thresholds[:, None]
    counts, hits = accepted.sum(1, dtype=float), (accepted & right).sum(1, dtype=float)
    if (index := passing(counts, hits, target)) is not None:
        return float(thresholds[index]), 0
    enough = (f for f in GROWTH_FACTORS if passing(f * counts, f * hits, target) is not None)
    return None, math.ceil((next(enough, GROWTH_FACTORS[-1]) - 1) * count)
