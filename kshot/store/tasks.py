"""Tasks as clients see and change them. `queue` has the workers' side."""

import time
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from kshot.store.database import Row, hold
from kshot.store.errors import BusyError, KeyReusedError, NotFoundError
from kshot.store.fairness import next_turn
from kshot.store.tables import initializations, requests, tasks

MAX_EXPIRED = 200

DESCRIBED = sa.select(
    tasks, (initializations.c.name + "@" + initializations.c.version).label("initialization")
).join_from(tasks, initializations)
BY_ID = DESCRIBED.where(tasks.c.tenant == sa.bindparam("tenant"), tasks.c.id == sa.bindparam("id"))
INSERT = tasks.insert().returning(tasks.c.pk)


def queued(connection: sa.Connection, tenant: str, effort: float, most: int) -> dict[str, Any]:
    """The state of a task that starts afresh, if its tenant has fewer than `most` waiting."""
    state, waiting = next_turn(connection, tenant, effort)
    if waiting >= most:
        raise BusyError(f"{waiting:,} of your tasks are waiting, which is the limit; try again")
    fresh = {"outcome": None, "alone": False, "crashes": 0, "restarts": 0}
    return state | fresh | {"queued_at": time.time()}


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


def of_kind(
    connection: sa.Connection, tenant: str, kind: str, ids: Sequence[str], most: int
) -> dict[str, int]:
    """The keys of those with these `ids`, or of all, by ID and the newest first."""
    query = sa.select(tasks.c.id, tasks.c.pk).order_by(tasks.c.pk.desc()).limit(most)
    query = query.where(tasks.c.tenant == tenant, tasks.c.kind == kind)
    return {
        row.id: row.pk
        for row in connection.execute(query.where(tasks.c.id.in_(ids)) if ids else query)
    }


def id_of(connection: sa.Connection, tenant: str, pk: int) -> str | None:
    return connection.execute(
        sa.select(tasks.c.id).filter_by(tenant=tenant, pk=pk)
    ).scalar_one_or_none()


def create(connection: sa.Connection, tenant: str, id: str, values: dict[str, Any]) -> int:
    row = values | {"tenant": tenant, "id": id, "version": 1, "created_at": time.time()}
    pk: int = connection.execute(INSERT, row).scalar_one()
    return pk


def update(connection: sa.Connection, pk: int, values: dict[str, Any]) -> None:
    connection.execute(tasks.update().where(tasks.c.pk == pk), values)


def delete_expired(connection: sa.Connection) -> int:
    expired = sa.select(tasks.c.pk).where(tasks.c.expires_at <= time.time()).limit(MAX_EXPIRED)
    expired = expired.with_for_update(skip_locked=True)
    return connection.execute(tasks.delete().where(tasks.c.pk.in_(expired))).rowcount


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
