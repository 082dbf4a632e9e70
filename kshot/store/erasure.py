"""Erasing what is left of a removed example, and tasks whose time to live has passed.

A model contains the examples that it was adapted to. So the versions that hold a removed example
expire after a day, which leaves time for its successor to be adapted and compared with it. A pinned
version outlasts that, until it is no longer pinned.
"""

import math
import time
from collections.abc import Sequence

import sqlalchemy as sa

from kshot.store import examples
from kshot.store.database import Row
from kshot.store.errors import ConflictError
from kshot.store.examples import StoredExample
from kshot.store.pruning import IS_PINNED, prune
from kshot.store.tables import embeddings, requests, tasks, versions
from kshot.store.tables import examples as example_table

RETENTION_SECONDS = 24 * 3600
MAX_SWEPT = 200


def change_examples(
    connection: sa.Connection, task: Row, old: Sequence[StoredExample], new: Sequence[StoredExample]
) -> None:
    """Turn the `old` examples into the `new` ones of the version after `task.version`.

    One that keeps its `pk` may have another answer, and does not count as removed. The caller has
    locked the task.
    """
    kept, unchanged = {example.pk for example in new}, set(old)
    if removed := [example for example in old if example.pk not in kept]:
        removal = example_table.delete().where(example_table.c.pk == sa.bindparam("row"))
        connection.execute(removal, [{"row": example.pk} for example in removed])
        schedule(connection, task, min(example.added_in for example in removed))
    examples.set_answers(connection, [e for e in new if e.pk and e not in unchanged])
    added = [e._replace(added_in=task.version + 1) for e in new if not e.pk]
    examples.add(connection, task.pk, added)


def replace_examples(connection: sa.Connection, task: Row, new: Sequence[StoredExample]) -> None:
    """Make `new` the support set of the version after `task.version`.

    An example does not count as removed if its input is sent again with its answer, or if it had
    no answer and gets one.
    """
    old: dict[object, StoredExample] = {}
    for example in examples.read(connection, task.pk, content=False):
        if example.added_in < old.setdefault(example.pair, example).added_in:
            old[example.pair] = example
    removed, rows = dict(old), []
    for example in new:
        if before := old.get(example.pair) or old.get((example.digest, None, None)):
            removed.pop(before.pair, None)
            suggested = before.suggested or before.pair != example.pair
            rows.append(example._replace(added_in=before.added_in, suggested=suggested))
        else:
            rows.append(example._replace(added_in=task.version + 1))
    connection.execute(example_table.delete().filter_by(task_pk=task.pk))
    examples.add(connection, task.pk, rows)
    if removed:
        schedule(connection, task, min(example.added_in for example in removed.values()))


def schedule(connection: sa.Connection, task: Row, first_version: int) -> None:
    """Have the task's versions from `first_version` on expire, unless they expire already."""
    deadline = time.time() + RETENTION_SECONDS
    holders = versions.update().filter_by(task_pk=task.pk, expires_at=None)
    connection.execute(holders.where(versions.c.number >= first_version), {"expires_at": deadline})
    state = {"removed_in": task.version + 1, "erase_at": task.erase_at or deadline}
    connection.execute(tasks.update().filter_by(pk=task.pk), state)


def erase_now(connection: sa.Connection, task_pk: int) -> None:
    """Erase all remains of the task's removed examples, and refuse versions that are under way."""
    holder = sa.select(versions.c.number).where(IS_PINNED, versions.c.expires_at.is_not(None))
    if pinned := connection.scalar(holder.where(versions.c.task_pk == task_pk)):
        raise ConflictError(
            f"erase: the pinned version {pinned} holds a removed example; set `live_version` to "
            "null or to a version without it, and then erase"
        )
    pending = tasks.update().where(tasks.c.pk == task_pk, tasks.c.erase_at.is_not(None))
    if connection.execute(pending.values(erased_in=tasks.c.removed_in)).rowcount:
        erase_remains(connection, task_pk, math.inf)


def erase_remains(connection: sa.Connection, task_pk: int, until: float) -> None:
    """Erase the versions that expire by `until`, unused embeddings, and the hashes of requests.

    If the version that answers is among them, the task has none until the next is ready.
    """
    own = versions.c.task_pk == task_pk
    connection.execute(versions.delete().where(own, ~IS_PINNED, versions.c.expires_at <= until))
    used = sa.select(example_table.c.digest).filter_by(task_pk=task_pk)
    unused = embeddings.c.digest.not_in(used)
    connection.execute(embeddings.delete().filter_by(task_pk=task_pk).where(unused))
    # The keys stay, so that a repeated request can't bring the example back.
    connection.execute(requests.update().filter_by(task_pk=task_pk), {"digest": ""})
    ready = sa.select(versions.c.number).where(own, versions.c.number == tasks.c.ready_version)
    upcoming = sa.select(sa.func.min(versions.c.expires_at)).where(own, ~IS_PINNED)
    state = {"ready_version": ready.scalar_subquery(), "erase_at": upcoming.scalar_subquery()}
    connection.execute(tasks.update().filter_by(pk=task_pk).values(state))


def is_due(connection: sa.Connection) -> bool:
    """Return whether `erase_due` has anything to erase."""
    deadlines = tasks.c.expires_at, tasks.c.erase_at, tasks.c.prune_at
    passed = [sa.exists().where(deadline <= time.time()) for deadline in deadlines]
    return bool(connection.scalar(sa.select(sa.or_(*passed))))


def erase_due(connection: sa.Connection) -> None:
    now, some = time.time(), sa.select(tasks.c.pk).limit(MAX_SWEPT)
    some = some.with_for_update(skip_locked=True)
    connection.execute(tasks.delete().where(tasks.c.pk.in_(some.where(tasks.c.expires_at <= now))))
    for pk in connection.scalars(some.where(tasks.c.erase_at <= now)).all():
        erase_remains(connection, pk, now)
    due = some.add_columns(tasks.c.kept_from).where(tasks.c.prune_at <= now)
    for pk, kept_from in connection.execute(due).all():
        prune(connection, pk, kept_from)
