"""The adapted weights of each version of a task."""

import time
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from kshot.store import pruning
from kshot.store.database import Row
from kshot.store.erasure import RETENTION_SECONDS
from kshot.store.errors import ConflictError, GoneError, NotFoundError
from kshot.store.tables import initializations, jobs, tasks, versions
from kshot.store.tasks import REFERENCE, lock_row

MAX_PARAMETERS = 5000
INSERT = versions.insert()
WANTED = sa.func.coalesce(
    sa.bindparam("number", type_=sa.Integer), tasks.c.live_version, tasks.c.ready_version
)
SERVING = (
    sa.select(jobs.c.status, tasks.c.version, versions.c.pk, versions.c.number)
    .add_columns(versions.c.task_pk, tasks.c.ready_version, tasks.c.live_version)
    .add_columns(sa.func.length(versions.c.content).label("size"))
    .join_from(tasks, jobs)
    .outerjoin(versions, sa.and_(versions.c.task_pk == tasks.c.pk, versions.c.number == WANTED))
    .where(tasks.c.tenant == sa.bindparam("tenant"), tasks.c.id == sa.bindparam("id"))
)
WEIGHTS = sa.select(versions.c.pk, versions.c.initialization_pk, versions.c.content).where(
    versions.c.pk.in_(sa.bindparam("pks", expanding=True))
)
DESCRIBED = (
    sa.select(versions.c.pk, versions.c.number.label("version"), REFERENCE, versions.c.quality)
    .add_columns(versions.c.created_at, versions.c.expires_at, versions.c.example_count)
    .join_from(versions, initializations)
    .order_by(versions.c.pk.desc())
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


def hold(connection: sa.Connection, version: Row) -> None:
    """Keep a version from `serving` from being pruned for a while, unless it just has been."""
    lock_row(connection, version.task_pk)
    if not existing(connection, [version.pk]):
        raise GoneError(f"version: {version.number} is no longer kept")
    pruning.record_uses(connection, [version.pk])


def pin(connection: sa.Connection, task: Row, number: int | None) -> None:
    """Prepare for the locked task's `live_version` to become `number`.

    The version that was pinned may be overdue for pruning or erasure. Requests may still be using
    it, so both wait a little longer.
    """
    try:
        if number and serving(connection, task.tenant, task.id, number).pk is None:
            raise ConflictError(f"live_version: {number} is {task.status}, so it can't be pinned")
    except (NotFoundError, GoneError) as error:
        raise type(error)(f"live_{error}") from None
    if not task.live_version:
        return
    soon = time.time() + pruning.SPARED_SECONDS
    released = sa.and_(versions.c.task_pk == task.pk, versions.c.number == task.live_version)
    state = {"prune_at": task.prune_at or soon}
    if expires_at := connection.scalar(sa.select(versions.c.expires_at).where(released)):
        expires_at = max(expires_at, soon)
        connection.execute(versions.update().where(released), {"expires_at": expires_at})
        state["erase_at"] = min(task.erase_at or expires_at, expires_at)
    connection.execute(tasks.update().filter_by(pk=task.pk), state)


def page(connection: sa.Connection, task_pk: int, before: int, limit: int) -> Sequence[Row]:
    """Describe the task's versions whose `pk` is below `before`, the newest first."""
    query = DESCRIBED.where(versions.c.task_pk == task_pk).limit(limit)
    return connection.execute(query.where(versions.c.pk < before) if before else query).all()


def suggestions(connection: sa.Connection, pk: int) -> list[str]:
    return connection.scalar(sa.select(versions.c.suggestions).filter_by(pk=pk)) or []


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


def add(connection: sa.Connection, task: Row, content: bytes, kept: int, **report: Any) -> bool:
    """Store `task.version` as the newest ready one, and prune all but the `kept` newest.

    The `report` holds its `quality` and `suggestions`.

    A version is stored even if the task has been edited since, so that steady edits can't keep
    it from ever answering. Return False, and store nothing, if the task has been deleted, if it
    has a version as new, or if this one may hold an erased example.
    """
    serve = {"task": task.pk, "adapted": task.version, "ready_version": task.version}
    if (removed_in := connection.scalar(SERVE, serve)) is None:
        return False
    row = {"task_pk": task.pk, "number": task.version, "initialization_pk": task.initialization_pk}
    expires_at = time.time() + RETENTION_SECONDS if task.version < removed_in else None
    row |= {"created_at": time.time(), "example_count": task.example_count, **report}
    connection.execute(INSERT, row | {"content": content, "expires_at": expires_at})
    if task.version > kept:
        pruning.keep_newest(connection, task.pk, kept)
    return True
