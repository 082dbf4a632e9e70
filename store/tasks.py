"""Tasks as clients see and change them. `queue` has the workers' side."""

import time
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from store.database import Row, hold
from store.errors import KeyReusedError, NotFoundError
from store.tables import initializations, requests, tasks

RESEND_SECONDS = 5
"""A task that is still queued after this long has its message sent again."""

DESCRIBED = sa.select(
    tasks, (initializations.c.name + "@" + initializations.c.version).label("initialization")
).join_from(tasks, initializations)
BY_ID = DESCRIBED.where(tasks.c.tenant == sa.bindparam("tenant"), tasks.c.id == sa.bindparam("id"))


def queued() -> dict[str, Any]:
    """The state of a task that starts afresh."""
    now = time.time()
    fresh = {"lease": None, "outcome": None, "alone": False, "crashes": 0, "restarts": 0}
    return fresh | {"status": "queued", "queued_at": now, "due_at": now + RESEND_SECONDS}


def find(connection: sa.Connection, tenant: str, id: str, lock: bool = False) -> Row | None:
    """With `lock`, nobody else changes or creates this task until the transaction ends."""
    if lock:
        hold(connection, "task", tenant, id)
        # Locked apart from the join, which would drop a row whose initialization just changed.
        connection.execute(sa.select(tasks.c.pk).filter_by(tenant=tenant, id=id).with_for_update())
    return connection.execute(BY_ID, {"tenant": tenant, "id": id}).first()


def get(connection: sa.Connection, tenant: str, id: str, lock: bool = False) -> Row:
    if (task := find(connection, tenant, id, lock)) is None:
        raise NotFoundError("there is no such task")
    return task


def page(connection: sa.Connection, tenant: str, before: int | None, limit: int) -> Sequence[Row]:
    """The newest first."""
    query = DESCRIBED.where(tasks.c.tenant == tenant).order_by(tasks.c.pk.desc()).limit(limit)
    return connection.execute(query.where(tasks.c.pk < before) if before else query).all()


def create(connection: sa.Connection, tenant: str, id: str, **values: Any) -> int:
    row = queued() | values | {"tenant": tenant, "id": id, "version": 1, "created_at": time.time()}
    pk: int = connection.execute(tasks.insert().returning(tasks.c.pk), row).scalar_one()
    return pk


def requeue(connection: sa.Connection, pk: int, **values: Any) -> None:
    connection.execute(tasks.update().where(tasks.c.pk == pk), queued() | values)


def delete(connection: sa.Connection, pk: int) -> None:
    """Its examples, embeddings and versions go with it."""
    connection.execute(tasks.delete().where(tasks.c.pk == pk))


def replayed(connection: sa.Connection, tenant: str, key: str, digest: str) -> Row | None:
    """The task that an earlier request with this idempotency key made or changed."""
    hold(connection, "request", tenant, key)
    query = DESCRIBED.add_columns(requests.c.digest).join(
        requests, requests.c.task_pk == tasks.c.pk
    )
    mine = query.where(requests.c.tenant == tenant, requests.c.idempotency_key == key)
    task = connection.execute(mine).first()
    if task and task.digest != digest:
        raise KeyReusedError("Idempotency-Key: it was used before with another request")
    return task


def remember(connection: sa.Connection, task: Row, key: str, digest: str) -> None:
    row = {"tenant": task.tenant, "idempotency_key": key, "digest": digest, "task_pk": task.pk}
    connection.execute(requests.insert(), row)
