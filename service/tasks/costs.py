"""What adapting to a task will cost, and the limits on a whole task's size."""

import time
from collections.abc import Collection, Sequence

from kshot.models.artifacts.initialization import Initialization
from kshot.models.errors import InputError
from kshot.models.examples import Input
from kshot.models.inference.adaptation import input_checker
from kshot.runtime.settings import Settings
from kshot.service.cancellation import CancellableList
from kshot.service.http.limits import MAX_SLOW_COST, MAX_SLOW_EXAMPLES, at_most
from kshot.store.database import Row
from kshot.store.examples import StoredExample
from kshot.store.fairness import SLOW

COST_PER_CHECK_SECOND = 1500
"""A second of work is about 500 units of cost, and adapting takes at least thrice the check."""
COST_OF_ENCODED = 0.25
"""This is the cost of adapting to an example whose embedding is stored."""


def check_and_estimate(
    initialization: Initialization, inputs: Sequence[tuple[str, Input]], like: Input | None
) -> float:
    """Refuse inputs that cannot join `like`, and return the cost of encoding them.

    Each input comes with its place. A small file can hold a huge image, so the time that the
    check took sets a lower bound.
    """
    if like is None:
        return 0
    started, check = time.thread_time(), input_checker(initialization, like)
    for place, value in CancellableList(inputs):
        try:
            check(value)
        except InputError as error:
            raise error.within(place) from None
    measured = COST_PER_CHECK_SECOND * (time.thread_time() - started)
    encoder = initialization.encoder
    return max(measured, sum(encoder.cost(encoder.size(value)) for _, value in inputs))


def cost_of_kept(task: Row, count: int) -> float:
    """Return the cost of adapting again to `count` examples that the task already holds."""
    unfinished = task.status != "ready" and task.cost < SLOW
    return float(task.cost) if unfinished else COST_OF_ENCODED * count


def check_task_size(
    initialization: Initialization,
    examples: Collection[StoredExample],
    like: Input | None,
    settings: Settings,
) -> None:
    """Refuse a task that is too large. `like` is one of its inputs."""
    encoder, name = initialization.encoder, initialization.card.name
    if isinstance(like, list | dict):
        at_most(len(examples) * len(like), settings.max_cells, "cells", "support")
    if not encoder.pretrained:  # No embeddings are stored, so a worker reads all inputs at once.
        size = sum(example.size for example in examples)
        at_most(size, settings.max_task_bytes, f"bytes of inputs for {name}", "support")
    if initialization.learner.slow:
        sizes = [example.size for example in examples if example.is_labelled]
        at_most(len(sizes), MAX_SLOW_EXAMPLES, f"examples for {name}", "support")
        cost = round(sum(map(encoder.cost, sizes)))
        at_most(cost, MAX_SLOW_COST, f"sentences' worth of inputs for {name}", "support")
