"""The adapted weights of each version of a task."""

import time
from collections.abc import Sequence

import sqlalchemy as sa

from kshot.store.database import Row
from kshot.store.erasure import RETENTION_SECONDS
from kshot.store.errors import GoneError, NotFoundError
from kshot.store.tables import jobs, tasks, versions

MAX_PARAMETERS = 5000
INSERT = versions.insert()
WANTED = sa.func.coalesce(sa.bindparam("number", type_=sa.Integer), tasks.c.ready_version)
SERVING = (
    sa.select(jobs.c.status, tasks.c.version, versions.c.pk, versions.c.number)
    .add_columns(sa.func.length(versions.c.content).label("size"))
    .join_from(tasks, jobs)
    .outerjoin(versions, sa.and_(versions.c.task_pk == tasks.c.pk, versions.c.number == WANTED))
    .where(tasks.c.tenant == sa.bindparam("tenant"), tasks.c.id == sa.bindparam("id"))
)
WEIGHTS = sa.select(versions.c.pk, versions.c.initialization_pk, versions.c.content).where(
    versions.c.pk.in_(sa.bindparam("pks", expanding=True))
)
IS_WANTED = sa.and_(
    tasks.c.pk == sa.bindparam("task"),
    sa.func.coalesce(tasks.c.ready_version, 0) < sa.bindparam("adapted"),
    tasks.c.erased_in <= sa.bindparam("adapted"),
)
SERVE = tasks.update().where(IS_WANTED).returning(tasks.c.removed_in)


def serving(connection: sa.Connection, tenant: str, id: str, number: int | None) -> Row:
    """Return the version asked for, or the one that answers. Its `pk` is null until it is ready."""
    row = connection.execute(SERVING, {"tenant": tenant, "id": id, "number": number}).first()
    if row is None:
        raise NotFoundError("there is no such task")
    if row.pk is None and number is not None:
        if number > row.version:
            raise NotFoundError(f"version: the task's newest is {row.version}")
        if number < row.version:
            raise GoneError(f"version: {number} is no longer kept; the newest is {row.version}")
    return row


def existing(connection: sa.Connection, pks: Sequence[int]) -> set[int]:
    found: set[int] = set()
    for start in range(0, len(pks), MAX_PARAMETERS):
        among = versions.c.pk.in_(pks[start : start + MAX_PARAMETERS])
        found.update(connection.scalars(sa.select(versions.c.pk).where(among)))
    return found


def weights(connection: sa.Connection, pks: Sequence[int]) -> dict[int, Row]:
    """Return the weights of those versions that still exist, by their `pk`."""
    return {row.pk: row for row in connection.execute(WEIGHTS, {"pks": pks})}


def is_superseded_but_wanted(connection: sa.Connection, task: Row) -> bool:
    """Return whether the task has been edited, and `add` would still store `task.version`."""
    query = sa.exists().where(IS_WANTED, tasks.c.version > task.version).select()
    return bool(connection.scalar(query, {"task": task.pk, "adapted": task.version}))


def add(connection: sa.Connection, task: Row, content: bytes, kept: int) -> bool:
    """Store `task.version` as the one that answers, and prune all but the `kept` newest.

    A version is stored even if the task has been edited since, so that steady edits can't keep
    it from ever answering. Return False, and store nothing, if the task has been deleted, if it
    has a version as new, or if this one may hold an erased example.
    """
    serve = {"task": task.pk, "adapted": task.version, "ready_version": task.version}
    if (removed_in := connection.scalar(SERVE, serve)) is None:
        return False
    row = {"task_pk": task.pk, "number": task.version, "initialization_pk": task.initialization_pk}
    expires_at = time.time() + RETENTION_SECONDS if task.version < removed_in else None
    connection.execute(INSERT, row | {"content": content, "expires_at": expires_at})
    if task.version > kept:
        own = versions.c.task_pk == task.pk
        newest = sa.select(versions.c.pk).where(own).order_by(versions.c.number.desc()).limit(kept)
        connection.execute(versions.delete().where(own, versions.c.pk.not_in(newest)))
    return True
