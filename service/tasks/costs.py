"""What adapting to a task will cost, and the limits on a whole task's size."""

import time
from collections.abc import Sequence

from kshot.models.artifacts.initialization import Initialization
from kshot.models.examples import Example, Input
from kshot.models.inference.adaptation import check_examples
from kshot.runtime.settings import Settings
from kshot.service.cancellation import CancellableList
from kshot.service.http.limits import MAX_SLOW_COST, MAX_SLOW_EXAMPLES, at_most

COST_PER_CHECK_SECOND = 1500
"""A second of work is about 500 units of cost, and adapting takes at least thrice the check."""


def check_and_estimate(
    initialization: Initialization, support: Sequence[Example], like: Example
) -> float:
    """Refuse examples that cannot join `like`, and return the cost of encoding them.

    A small file can hold a huge image, so the time that the check took sets a lower bound.
    """
    started = time.thread_time()
    check_examples(initialization, CancellableList(support), like)
    measured = COST_PER_CHECK_SECOND * (time.thread_time() - started)
    encoder = initialization.encoder
    return max(measured, sum(encoder.cost(encoder.size(e.input)) for e in support))


def check_task_size(
    initialization: Initialization, sizes: Sequence[int], like: Input, settings: Settings
) -> None:
    """Refuse a task that is too large. `sizes` are the bytes of its inputs, and `like` is one."""
    encoder, name = initialization.encoder, initialization.card.name
    if isinstance(like, list | dict):
        at_most(len(sizes) * len(like), settings.max_cells, "cells", "support")
    if not encoder.pretrained:  # No embeddings are stored, so a worker reads all inputs at once.
        at_most(sum(sizes), settings.max_task_bytes, f"bytes of inputs for {name}", "support")
    if initialization.learner.slow:
        at_most(len(sizes), MAX_SLOW_EXAMPLES, f"examples for {name}", "support")
        cost = round(sum(map(encoder.cost, sizes)))
        at_most(cost, MAX_SLOW_COST, f"sentences' worth of inputs for {name}", "support")
