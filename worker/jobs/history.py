"""A tenant's stored support sets as a data set to meta-train on."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from kshot.models.artifacts.card import Card
from kshot.models.data.reading.dataset import Dataset
from kshot.models.errors import InputError
from kshot.models.examples import Example
from kshot.runtime.examples import as_example
from kshot.store import examples, tasks
from kshot.store.database import Database

MAX_EXAMPLES = 200_000
MAX_BYTES = 2**31


def layout(example: Example) -> Hashable:
    """Return the kind of answer and the columns, in which tasks must agree to train together."""
    row = example.input
    columns = (
        frozenset(row) if isinstance(row, dict) else len(row) if isinstance(row, list) else None
    )
    return example.answer, columns


def read_history(
    database: Database, tenant: str, pks: Sequence[int], base: Card, chosen: bool
) -> Dataset:
    """Read these tasks in order, up to the limits.

    If the user has `chosen` them, they must all have one layout. Otherwise the largest group
    that shares a layout is used.
    """
    groups: dict[Hashable, dict[str, list[Example]]] = defaultdict(dict)
    count = size = 0
    for pk in pks:
        with database.read() as connection:
            id = tasks.id_of(connection, tenant, pk)
            stored = examples.read(connection, pk, where=examples.matching(unlabeled=False))
        count, size = count + len(stored), size + sum(len(e.content) for e in stored)
        if count > MAX_EXAMPLES or size > MAX_BYTES:
            break
        support = [as_example(base.kind, example) for example in stored]
        # A task whose other classes have only names has nothing to tell apart in an episode.
        labels = {example.label for example in support}
        usable = len(labels) > 1 or labels == {None}
        if id and usable and (chosen or support[0].answer in base.answers):
            groups[layout(support[0])][id] = support
    if not groups:
        raise InputError("none of them is left, or suits the base", "tasks")
    if chosen and len(groups) > 1:
        one, other, *_ = (next(iter(group)) for group in groups.values())
        raise InputError(f"{one} and {other} differ in their columns or their answers", "tasks")
    rows = [(id, e) for id, support in max(groups.values(), key=len).items() for e in support]
    return Dataset(
        "tasks",
        base.kind,
        [example.input for _, example in rows],
        [f"task {id}, example {example.id}" for id, example in rows],
        [example.label for _, example in rows if example.label is not None],
        [example.target for _, example in rows if example.target is not None],
        [id for id, _ in rows],
    )
