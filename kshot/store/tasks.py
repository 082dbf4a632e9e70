"""Tasks, as clients read and change them. `queue` has the states of a task's job."""

import time
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from kshot.store import queue
from kshot.store.database import Row, advisory_lock
from kshot.store.errors import KeyReusedError, NotFoundError
from kshot.store.fairness import JOB
from kshot.store.tables import initializations, jobs, requests, tasks

REFERENCE = (initializations.c.name + "@" + initializations.c.version).label("initialization")
DESCRIBED = (
    sa.select(tasks, *JOB, REFERENCE).join_from(tasks, initializations).join_from(tasks, jobs)
)
BY_ID = DESCRIBED.where(tasks.c.tenant == sa.bindparam("tenant"), tasks.c.id == sa.bindparam("id"))
INSERT = tasks.insert().returning(tasks.c.pk)


def find(connection: sa.Connection, tenant: str, id: str, lock: bool = False) -> Row | None:
    """Return the task with its job. With `lock`, nobody else changes or creates it meanwhile."""
    if lock:
        advisory_lock(connection, "task", tenant, id)
        # Locking in the join would drop a task whose initialization has just changed.
        connection.execute(sa.select(tasks.c.pk).filter_by(tenant=tenant, id=id).with_for_update())
    return connection.execute(BY_ID, {"tenant": tenant, "id": id}).first()


def lock_row(connection: sa.Connection, pk: int) -> None:
    """Lock a task. Whoever needs both locks takes this one before its job's, to avoid deadlock."""
    connection.execute(sa.select(tasks.c.pk).filter_by(pk=pk).with_for_update())


def get(connection: sa.Connection, tenant: str, id: str, lock: bool = False) -> Row:
    if (task := find(connection, tenant, id, lock)) is None:
        raise NotFoundError("there is no such task")
    return task


def stored_summary(task: Row) -> dict[str, Any]:
    """Return the task's `summary`, with the options that 0.1.0 implied and did not store."""
    type = "classification" if task.summary["labels"] else "regression"
    return {"type": type, "priors": "equal", **task.summary}


def page(
    connection: sa.Connection, tenant: str, before: int | None, limit: int, prefix: str = ""
) -> Sequence[Row]:
    """Return the tenant's tasks whose `pk` is below `before`, the newest first."""
    query = DESCRIBED.where(tasks.c.tenant == tenant).order_by(tasks.c.pk.desc()).limit(limit)
    if prefix:  # LIKE would ignore case in SQLite.
        query = query.where(sa.func.substr(tasks.c.id, 1, len(prefix)) == prefix)
    return connection.execute(query.where(tasks.c.pk < before) if before else query).all()


def of_kind(
    connection: sa.Connection, tenant: str, kind: str, ids: Sequence[str], limit: int
) -> dict[str, int]:
    """Return the `pk` by ID of the tasks with these `ids`, or of all, the newest first."""
    query = sa.select(tasks.c.id, tasks.c.pk).order_by(tasks.c.pk.desc()).limit(limit)
    query = query.where(tasks.c.tenant == tenant, tasks.c.kind == kind)
    return {
        row.id: row.pk
        for row in connection.execute(query.where(tasks.c.id.in_(ids)) if ids else query)
    }


def id_of(connection: sa.Connection, tenant: str, pk: int) -> str | None:
    return connection.execute(
        sa.select(tasks.c.id).filter_by(tenant=tenant, pk=pk)
    ).scalar_one_or_none()


def create(
    connection: sa.Connection, tenant: str, id: str, values: dict[str, Any], job: dict[str, Any]
) -> int:
    """Store a task and its `job`, which is from `queue.admit`. Return the task's `pk`."""
    row = values | {"tenant": tenant, "id": id, "version": 1, "created_at": time.time()}
    pk: int = connection.execute(INSERT, row).scalar_one()
    queue.add(connection, job, task_pk=pk)
    return pk


def update(connection: sa.Connection, pk: int, values: dict[str, Any]) -> None:
    connection.execute(tasks.update().where(tasks.c.pk == pk), values)


def delete(connection: sa.Connection, pk: int) -> None:
    """Delete the task with its job, examples, embeddings and versions."""
    connection.execute(tasks.delete().filter_by(pk=pk))


def replayed(connection: sa.Connection, tenant: str, key: str, digest: str) -> Row | None:
    """Return the task that an earlier request with this idempotency key made or changed.

    Once the request's digest has been erased, any request with its key counts as a repeat.
    """
    advisory_lock(connection, "request", tenant, key)
    query = DESCRIBED.add_columns(requests.c.digest).join(
        requests, requests.c.task_pk == tasks.c.pk
    )
    mine = query.where(requests.c.tenant == tenant, requests.c.idempotency_key == key)
    task = connection.execute(mine).first()
    if task and task.digest not in (digest, ""):
        raise KeyReusedError("Idempotency-Key: it was used before with another request")
    return task


def remember(connection: sa.Connection, task: Row, key: str, digest: str) -> None:
    row = {"tenant": task.tenant, "idempotency_key": key, "digest": digest, "task_pk": task.pk}
    connection.execute(requests.insert(), row)
