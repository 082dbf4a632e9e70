"""Meta-trainings and their checkpoints. `queue` has the states that a training goes through."""

import time
import uuid
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from kshot.store import queue
from kshot.store.database import Row, advisory_lock, check_blob
from kshot.store.errors import NotFoundError
from kshot.store.fairness import JOB
from kshot.store.tables import checkpoints, jobs, trainings

MAX_UNFINISHED = 10

WITH_JOB = sa.select(trainings, *JOB).join_from(trainings, jobs)


def create(connection: sa.Connection, tenant: str, request: dict[str, Any]) -> Row:
    """Store a training, and queue its job."""
    advisory_lock(connection, "trainings", tenant)
    state, id = queue.admit(connection, "train", tenant, 0, MAX_UNFINISHED), uuid.uuid4().hex
    row = {"tenant": tenant, "id": id, "request": request, "created_at": time.time()}
    pk = connection.execute(trainings.insert().returning(trainings.c.pk), row).scalar_one()
    queue.add(connection, state, training_pk=pk)
    return get(connection, tenant, id)


def get(connection: sa.Connection, tenant: str, id: str) -> Row:
    query = WITH_JOB.where(trainings.c.tenant == tenant, trainings.c.id == id)
    if (row := connection.execute(query).first()) is None:
        raise NotFoundError("there is no such training")
    return row


def page(connection: sa.Connection, tenant: str, before: int, limit: int) -> Sequence[Row]:
    """Return the tenant's trainings whose `pk` is below `before`, the newest first."""
    query = WITH_JOB.where(trainings.c.tenant == tenant).order_by(trainings.c.pk.desc())
    query = query.where(trainings.c.pk < before) if before else query
    return connection.execute(query.limit(limit)).all()


def delete(connection: sa.Connection, tenant: str, id: str) -> None:
    """Delete the training with its job and its checkpoints."""
    connection.execute(trainings.delete().filter_by(pk=get(connection, tenant, id).pk))


def read_checkpoint(connection: sa.Connection, pk: int, number: int) -> bytes | None:
    query = sa.select(checkpoints.c.content).filter_by(training_pk=pk, number=number)
    return connection.execute(query).scalar_one_or_none()


def write_checkpoint(
    connection: sa.Connection, training: Row, lease: str, number: int, content: bytes
) -> bool:
    """Replace the checkpoint with this number. Return False if the lease is void."""
    # A deletion locks the training before its job, and the other order could deadlock with it.
    connection.execute(sa.select(trainings.c.pk).filter_by(pk=training.pk).with_for_update())
    if held := queue.update(connection, training, lease, queue.NO_INTERRUPTIONS):
        key = {"training_pk": training.pk, "number": number}
        connection.execute(checkpoints.delete().filter_by(**key))
        row = key | {"content": check_blob(content, "checkpoint")}
        connection.execute(checkpoints.insert(), row)
    return held
