"""Meta-training jobs: queued -> running -> ready or failed. A lapsed lease frees one to resume."""

import time
import uuid
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from kshot.store.database import Row, hold
from kshot.store.errors import BusyError, NotFoundError
from kshot.store.tables import checkpoints
from kshot.store.tables import trainings as table

MAX_UNFINISHED = 10
MAX_ATTEMPTS = 5
"""In a row, with no checkpoint between them."""

UNFINISHED = table.c.status.in_(["queued", "running"])


def create(connection: sa.Connection, tenant: str, request: dict[str, Any]) -> Row:
    hold(connection, "trainings", tenant)
    count = sa.select(sa.func.count()).where(table.c.tenant == tenant, UNFINISHED)
    if connection.execute(count).scalar_one() >= MAX_UNFINISHED:
        raise BusyError(f"{MAX_UNFINISHED} of your trainings are unfinished, which is the limit")
    row: dict[str, Any] = {
        "tenant": tenant,
        "id": uuid.uuid4().hex,
        "request": request,
        "status": "queued",
    }
    row |= {"attempts": 0, "created_at": time.time(), "due_at": time.time(), "report": {}}
    return connection.execute(table.insert().returning(table), row).one()


def get(connection: sa.Connection, tenant: str, id: str) -> Row:
    if (
        row := connection.execute(sa.select(table).filter_by(tenant=tenant, id=id)).first()
    ) is None:
        raise NotFoundError("there is no such training")
    return row


def page(connection: sa.Connection, tenant: str, before: int, limit: int) -> Sequence[Row]:
    query = sa.select(table).filter_by(tenant=tenant).order_by(table.c.pk.desc()).limit(limit)
    return connection.execute(query.where(table.c.pk < before) if before else query).all()


def delete(connection: sa.Connection, tenant: str, id: str) -> None:
    connection.execute(table.delete().where(table.c.pk == get(connection, tenant, id).pk))


def due() -> sa.Select[Any]:
    return sa.select(table).where(table.c.due_at <= time.time()).order_by(table.c.due_at).limit(1)


def any_due(connection: sa.Connection) -> bool:
    return connection.execute(due()).first() is not None


def claim(connection: sa.Connection, lease: str, seconds: float) -> Row | None:
    while row := connection.execute(due().with_for_update(skip_locked=True)).first():
        state = {"status": "running", "lease": lease, "attempts": row.attempts + 1}
        connection.execute(table.update().where(table.c.pk == row.pk), state)
        if row.attempts < MAX_ATTEMPTS:
            renew(connection, lease, seconds, row.report)
            return row
        settle(connection, lease, "failed", {"error": f"the training died {row.attempts} times"})
    return None


def renew(connection: sa.Connection, lease: str, seconds: float, report: dict[str, Any]) -> bool:
    """False if the job was cancelled, or another process has it."""
    values = {"due_at": time.time() + seconds, "report": report}
    return connection.execute(table.update().filter_by(lease=lease), values).rowcount == 1


def settle(connection: sa.Connection, lease: str, status: str, report: dict[str, Any]) -> bool:
    values = {"status": status, "report": report, "lease": None, "due_at": None}
    pk = connection.scalar(
        table.update().filter_by(lease=lease).values(values).returning(table.c.pk)
    )
    connection.execute(checkpoints.delete().filter_by(training_pk=pk))
    return pk is not None


def read_checkpoint(connection: sa.Connection, pk: int, number: int) -> bytes | None:
    query = sa.select(checkpoints.c.content).filter_by(training_pk=pk, number=number)
    return connection.execute(query).scalar_one_or_none()


def write_checkpoint(connection: sa.Connection, lease: str, number: int, content: bytes) -> None:
    held = table.update().filter_by(lease=lease).values(attempts=1).returning(table.c.pk)
    if pk := connection.scalar(held):
        connection.execute(checkpoints.delete().filter_by(training_pk=pk, number=number))
        connection.execute(
            checkpoints.insert().values(training_pk=pk, number=number, content=content)
        )
