"""The workers' side of a task: queued -> running -> ready or failed, or back to queued.

A running task is held under a lease that its worker renews. An edit queues the task again and
voids the lease, so a late worker can never speak for a newer version.
"""

import time
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from store import versions
from store.database import Row
from store.tables import tasks
from store.tasks import RESEND_SECONDS

MOST_TASKS = 64
MOST_EXAMPLES = 1024
MOST_CRASHES = 3
MOST_RESTARTS = 20
MOST_RESENT = 100

QUEUED = sa.select(tasks).where(tasks.c.status == "queued").order_by(tasks.c.queued_at)
FREE = QUEUED.with_for_update(skip_locked=True)


def claim(connection: sa.Connection, pk: int | None, lease: str, seconds: float) -> list[Row]:
    """The task `pk`, or else the oldest, with others that can be adapted in its batch."""
    wanted = FREE if pk is None else QUEUED.where(tasks.c.pk == pk).with_for_update()
    first = connection.execute(wanted.limit(1)).first()
    if first is None:
        return []
    batch, room = [first], MOST_EXAMPLES - first.example_count
    if not first.alone:
        mates = FREE.filter_by(initialization_pk=first.initialization_pk, alone=False)
        for task in connection.execute(mates.where(tasks.c.pk != first.pk).limit(MOST_TASKS - 1)):
            if task.example_count <= room:
                batch.append(task)
                room -= task.example_count
    running = {"status": "running", "lease": lease, "due_at": time.time() + seconds}
    connection.execute(tasks.update().where(tasks.c.pk.in_([t.pk for t in batch])), running)
    return batch


def renew(connection: sa.Connection, lease: str, seconds: float) -> None:
    held = sa.select(tasks.c.pk).filter_by(lease=lease).with_for_update(skip_locked=True)
    connection.execute(
        tasks.update().where(tasks.c.pk.in_(held)), {"due_at": time.time() + seconds}
    )


def settle(connection: sa.Connection, pk: int, lease: str, status: str, outcome: Any) -> None:
    values = {"status": status, "outcome": outcome, "lease": None, "due_at": None}
    connection.execute(tasks.update().where(tasks.c.pk == pk, tasks.c.lease == lease), values)


def succeed(
    connection: sa.Connection, task: Row, lease: str, weights: bytes, outcome: Any, kept: int
) -> bool:
    """Store the result of the claimed `task`, unless it is deleted or has one as new.

    After an edit the result still serves until the next is ready, so steady edits can't keep a
    task from ever answering. Returns whether it was stored.
    """
    older = sa.func.coalesce(tasks.c.ready_version, 0) < task.version
    serve = tasks.update().where(tasks.c.pk == task.pk, older).values(ready_version=task.version)
    stored = connection.execute(serve).rowcount == 1
    if stored:
        versions.add(connection, task, weights, kept)
    settle(connection, task.pk, lease, "ready", outcome)
    return stored


def release(connection: sa.Connection, lease: str | None, crashed: bool = False) -> Sequence[Row]:
    """Take back a dead worker's tasks, or with no `lease` all running ones."""
    held = tasks.c.status == "running" if lease is None else tasks.c.lease == lease
    return take_back(connection, held, crashed)


def take_back(
    connection: sa.Connection, which: sa.ColumnElement[bool], crashed: bool
) -> Sequence[Row]:
    """Each runs alone next, as only then can a crash be laid at its door."""
    lost = connection.execute(sa.select(tasks).where(which).with_for_update(skip_locked=True)).all()
    for task in lost:
        crashes = task.crashes + (crashed and (task.alone or len(lost) == 1))
        restarts = task.restarts + (not crashed)
        if crashes >= MOST_CRASHES or restarts >= MOST_RESTARTS:
            error = f"the worker died or ran out of time on this task {crashes + restarts} times"
            settle(connection, task.pk, task.lease, "failed", {"error": error})
            continue
        again = {"status": "queued", "lease": None, "alone": True, "due_at": time.time()}
        counts = {"crashes": crashes, "restarts": restarts}
        connection.execute(tasks.update().where(tasks.c.pk == task.pk), again | counts)
    return lost


def sweep(connection: sa.Connection) -> Sequence[int]:
    """Take back lapsed leases, and give the tasks whose messages may have been lost."""
    take_back(connection, (tasks.c.status == "running") & (tasks.c.due_at <= time.time()), False)
    overdue = FREE.with_only_columns(tasks.c.pk).where(tasks.c.due_at <= time.time())
    pks = connection.scalars(overdue.limit(MOST_RESENT)).all()
    if pks:
        later = {"due_at": time.time() + RESEND_SECONDS}
        connection.execute(tasks.update().where(tasks.c.pk.in_(pks)), later)
    return pks
