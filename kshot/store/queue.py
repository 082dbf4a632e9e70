"""The workers' side of a task: queued -> running -> ready or failed, or back to queued.

A running task is held under a lease that its worker renews. An edit queues the task again and
voids the lease, so a late worker can never speak for a newer version.
"""

import time
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from kshot.store import versions
from kshot.store.database import Row
from kshot.store.fairness import WAITING, next_turn
from kshot.store.tables import tasks

MAX_TASKS = 64
MAX_CRASHES = 3
MAX_RESTARTS = 20

NEXT = sa.select(tasks).where(WAITING).order_by(tasks.c.turn).limit(MAX_TASKS)
NEXT = NEXT.with_for_update(skip_locked=True)
QUICK = NEXT.where(tasks.c.effort <= sa.bindparam("effort"), ~tasks.c.alone)
CLAIMED = tasks.update().where(tasks.c.pk.in_(sa.bindparam("pks", expanding=True)))
HELD = tasks.update().where(
    tasks.c.pk == sa.bindparam("task"), tasks.c.lease == sa.bindparam("held")
)
OLDER = tasks.update().where(
    tasks.c.pk == sa.bindparam("task"),
    sa.func.coalesce(tasks.c.ready_version, 0) < sa.bindparam("newer"),
)


def claim(
    connection: sa.Connection, lease: str, seconds: float, effort: float, quick: bool = False
) -> list[Row]:
    """The task whose turn it is, and those of the next that fit in its batch of this `effort`.

    With `quick`, those that take more, or must run alone, are passed over.
    """
    waiting = connection.execute(QUICK if quick else NEXT, {"effort": effort}).all()
    if not waiting:
        return []
    first, *others = waiting
    batch, room = [first], effort - first.effort
    for task in [] if first.alone else others:
        if (
            task.initialization_pk == first.initialization_pk
            and task.effort <= room
            and not task.alone
        ):
            batch.append(task)
            room -= task.effort
    running = {"status": "running", "lease": lease, "due_at": time.time() + seconds}
    connection.execute(CLAIMED, running | {"pks": [task.pk for task in batch]})
    return batch


def renew(connection: sa.Connection, lease: str, seconds: float) -> None:
    held = sa.select(tasks.c.pk).filter_by(lease=lease).with_for_update(skip_locked=True)
    connection.execute(
        tasks.update().where(tasks.c.pk.in_(held)), {"due_at": time.time() + seconds}
    )


def give_way(connection: sa.Connection, task: Row, lease: str, effort: float) -> bool:
    """Queue a partly done task behind the others. False if the lease is void."""
    state, _ = next_turn(connection, task.tenant, effort)
    return connection.execute(HELD, state | {"task": task.pk, "held": lease}).rowcount == 1


def report(connection: sa.Connection, pk: int, lease: str, outcome: Any) -> None:
    connection.execute(HELD, {"outcome": outcome, "task": pk, "held": lease})


def settle(connection: sa.Connection, pk: int, lease: str, status: str, outcome: Any) -> None:
    values = {"status": status, "outcome": outcome, "lease": None, "due_at": None}
    connection.execute(HELD, values | {"task": pk, "held": lease})


def succeed(
    connection: sa.Connection, task: Row, lease: str, weights: bytes, outcome: Any, kept: int
) -> bool:
    """Store the result of the claimed `task`, unless it is deleted or has one as new.

    After an edit the result still serves until the next is ready, so steady edits can't keep a
    task from ever answering. Returns whether it was stored.
    """
    serve = {"task": task.pk, "newer": task.version, "ready_version": task.version}
    stored = connection.execute(OLDER, serve).rowcount == 1
    if stored:
        versions.add(connection, task, weights, kept)
    settle(connection, task.pk, lease, "ready", outcome)
    return stored


def release(connection: sa.Connection, lease: str | None, crashed: bool = False) -> Sequence[Row]:
    """Take back a dead worker's tasks, or with no `lease` all running ones."""
    held = tasks.c.status == "running" if lease is None else tasks.c.lease == lease
    return take_back(connection, held, crashed)


def release_lapsed(connection: sa.Connection) -> Sequence[Row]:
    return take_back(connection, tasks.c.due_at <= time.time(), crashed=False)


def take_back(
    connection: sa.Connection, which: sa.ColumnElement[bool], crashed: bool
) -> Sequence[Row]:
    """Each runs alone next, as only then can a crash be laid at its door."""
    lost = connection.execute(sa.select(tasks).where(which).with_for_update(skip_locked=True)).all()
    for task in lost:
        crashes = task.crashes + (crashed and task.alone)
        restarts = task.restarts + (not crashed)
        if crashes >= MAX_CRASHES or restarts >= MAX_RESTARTS:
            error = f"the worker died or ran out of time on this task {crashes + restarts} times"
            settle(connection, task.pk, task.lease, "failed", {"error": error})
            continue
        state, _ = next_turn(connection, task.tenant, task.effort)
        state |= {"alone": True, "crashes": crashes, "restarts": restarts, "outcome": None}
        connection.execute(tasks.update().where(tasks.c.pk == task.pk), state)
    return lost


def depth(connection: sa.Connection, status: str = "queued") -> int:
    return connection.scalar(sa.select(sa.func.count()).where(tasks.c.status == status)) or 0
