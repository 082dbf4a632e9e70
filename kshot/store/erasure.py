"""Erasing what is left of a removed example, and tasks whose time to live has passed.

A model contains the examples that it was adapted to. So the versions that hold a removed example
expire after a day, which leaves time for its successor to be adapted and compared with it.
"""

import math
import time
from collections.abc import Sequence

import sqlalchemy as sa

from kshot.store import examples
from kshot.store.database import Row
from kshot.store.examples import StoredExample
from kshot.store.tables import embeddings, requests, tasks, versions
from kshot.store.tables import examples as example_table

RETENTION_SECONDS = 24 * 3600
MAX_SWEPT = 200


def remove_example(connection: sa.Connection, task: Row, id: str) -> None:
    """Remove one example from the version after `task.version`. The caller has locked the task."""
    removal = example_table.delete().filter_by(task_pk=task.pk, id=id)
    added_in = connection.execute(removal.returning(example_table.c.added_in)).scalar_one()
    schedule(connection, task, added_in)


def replace_examples(connection: sa.Connection, task: Row, new: Sequence[StoredExample]) -> None:
    """Make `new` the support set of the version after `task.version`.

    An example whose input and answer are both sent again does not count as removed.
    """
    added_in: dict[object, int] = {}
    for example in examples.read(connection, task.pk, content=False):
        added_in[example.pair] = min(example.added_in, added_in.get(example.pair, task.version))
    connection.execute(example_table.delete().filter_by(task_pk=task.pk))
    dated = [e._replace(added_in=added_in.get(e.pair, task.version + 1)) for e in new]
    examples.add(connection, task.pk, dated)
    if removed := added_in.keys() - {example.pair for example in new}:
        schedule(connection, task, min(added_in[pair] for pair in removed))


def schedule(connection: sa.Connection, task: Row, first_version: int) -> None:
    """Have the task's versions from `first_version` on expire, unless they expire already."""
    deadline = time.time() + RETENTION_SECONDS
    holders = versions.update().filter_by(task_pk=task.pk, expires_at=None)
    connection.execute(holders.where(versions.c.number >= first_version), {"expires_at": deadline})
    state = {"removed_in": task.version + 1, "erase_at": task.erase_at or deadline}
    connection.execute(tasks.update().filter_by(pk=task.pk), state)


def erase_now(connection: sa.Connection, task_pk: int) -> None:
    """Erase all remains of the task's removed examples, and refuse versions that are under way."""
    pending = tasks.update().where(tasks.c.pk == task_pk, tasks.c.erase_at.is_not(None))
    if connection.execute(pending.values(erased_in=tasks.c.removed_in)).rowcount:
        erase_remains(connection, task_pk, math.inf)


def erase_remains(connection: sa.Connection, task_pk: int, until: float) -> None:
    """Erase the versions that expire by `until`, unused embeddings, and the hashes of requests.

    If the version that answers is among them, the task has none until the next is ready.
    """
    own = versions.c.task_pk == task_pk
    connection.execute(versions.delete().where(own, versions.c.expires_at <= until))
    used = sa.select(example_table.c.digest).filter_by(task_pk=task_pk)
    unused = embeddings.c.digest.not_in(used)
    connection.execute(embeddings.delete().filter_by(task_pk=task_pk).where(unused))
    # The keys stay, so that a repeated request can't bring the example back.
    connection.execute(requests.update().filter_by(task_pk=task_pk), {"digest": ""})
    ready = sa.select(versions.c.number).where(own, versions.c.number == tasks.c.ready_version)
    upcoming = sa.select(sa.func.min(versions.c.expires_at)).where(own)
    state = {"ready_version": ready.scalar_subquery(), "erase_at": upcoming.scalar_subquery()}
    connection.execute(tasks.update().filter_by(pk=task_pk).values(state))


def is_due(connection: sa.Connection) -> bool:
    """Return whether `erase_due` has anything to erase."""
    passed = [sa.exists().where(c <= time.time()) for c in (tasks.c.expires_at, tasks.c.erase_at)]
    return bool(connection.scalar(sa.select(sa.or_(*passed))))


def erase_due(connection: sa.Connection) -> None:
    now, some = time.time(), sa.select(tasks.c.pk).limit(MAX_SWEPT)
    some = some.with_for_update(skip_locked=True)
    connection.execute(tasks.delete().where(tasks.c.pk.in_(some.where(tasks.c.expires_at <= now))))
    for pk in connection.scalars(some.where(tasks.c.erase_at <= now)).all():
        erase_remains(connection, pk, now)
