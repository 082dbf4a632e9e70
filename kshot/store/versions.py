"""A task's adapted weights, by version."""

from collections.abc import Sequence

import sqlalchemy as sa

from kshot.store.database import Row
from kshot.store.errors import GoneError, NotFoundError
from kshot.store.tables import tasks, versions

MAX_PARAMETERS = 5000
INSERT = versions.insert()
WANTED = sa.func.coalesce(sa.bindparam("number", type_=sa.Integer), tasks.c.ready_version)
SERVING = (
    sa.select(tasks.c.status, tasks.c.version, versions.c.pk, versions.c.number)
    .add_columns(sa.func.length(versions.c.content).label("size"))
    .outerjoin(versions, sa.and_(versions.c.task_pk == tasks.c.pk, versions.c.number == WANTED))
    .where(tasks.c.tenant == sa.bindparam("tenant"), tasks.c.id == sa.bindparam("id"))
)
WEIGHTS = sa.select(versions.c.pk, versions.c.initialization_pk, versions.c.content).where(
    versions.c.pk.in_(sa.bindparam("pks", expanding=True))
)


def serving(connection: sa.Connection, tenant: str, id: str, number: int | None) -> Row:
    """The version asked for, or the newest ready one. Its `pk` is null while it is not ready."""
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
    """Of those that still exist."""
    return {row.pk: row for row in connection.execute(WEIGHTS, {"pks": pks})}


def add(connection: sa.Connection, task: Row, content: bytes, kept: int) -> None:
    """Store `task.version`, and prune all but the `kept` newest."""
    row = {"task_pk": task.pk, "number": task.version, "initialization_pk": task.initialization_pk}
    connection.execute(INSERT, row | {"content": content})
    if task.version > kept:
        mine = versions.c.task_pk == task.pk
        newest = sa.select(versions.c.pk).where(mine).order_by(versions.c.number.desc()).limit(kept)
        connection.execute(versions.delete().where(mine, versions.c.pk.not_in(newest)))
