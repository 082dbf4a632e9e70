"""Pruning a task's older versions, except the pinned one and those that have just answered.

Recording every prediction would cost a write each. Instead, a replica records the use of a version
at most once in `RECORD_SECONDS`, and a record spares the version for that much longer.
"""

import time
from collections.abc import Collection

import sqlalchemy as sa

from kshot.store.tables import tasks, uses, versions

RECORD_SECONDS = 60
SPARED_SECONDS = 5 * 60 + RECORD_SECONDS

IS_PINNED = sa.exists().where(
    tasks.c.pk == versions.c.task_pk, tasks.c.live_version == versions.c.number
)
"""This condition on `versions` holds for a task's `live_version`."""
FORGET = uses.delete().where(uses.c.used_at < sa.bindparam("before"))
INSERT = uses.insert()


def record_uses(connection: sa.Connection, version_pks: Collection[int]) -> None:
    now = time.time()
    connection.execute(FORGET, {"before": now - SPARED_SECONDS})
    connection.execute(INSERT, [{"version_pk": pk, "used_at": now} for pk in version_pks])


def keep_newest(connection: sa.Connection, task_pk: int, count: int) -> None:
    """Prune all but the `count` newest versions. The caller has locked the task."""
    newest = sa.select(versions.c.number).filter_by(task_pk=task_pk)
    oldest_kept = newest.order_by(versions.c.number.desc()).offset(count - 1).limit(1)
    if kept_from := connection.scalar(oldest_kept):
        prune(connection, task_pk, kept_from)


def prune(connection: sa.Connection, task_pk: int, kept_from: int) -> None:
    """Delete the versions before `kept_from`. If one is in use, schedule another attempt."""
    now = time.time()
    old = sa.and_(versions.c.task_pk == task_pk, versions.c.number < kept_from, ~IS_PINNED)
    used = sa.exists().where(
        uses.c.version_pk == versions.c.pk, uses.c.used_at >= now - SPARED_SECONDS
    )
    connection.execute(versions.delete().where(old, ~used))
    spared = connection.scalar(sa.exists().where(old).select())
    state = {"kept_from": kept_from, "prune_at": now + SPARED_SECONDS if spared else None}
    connection.execute(tasks.update().filter_by(pk=task_pk), state)
