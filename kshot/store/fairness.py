"""The order in which jobs run, which keeps one tenant from holding up another.

Tasks follow self-clocked fair queueing. A task's virtual finish time lies its own cost after that
of its tenant's last waiting task, so a tenant with nothing waiting goes nearly first.

Nobody knows in advance what a training will cost, so trainings follow least attained service.
Their virtual time is the number of seconds for which their tenant's unfinished ones have run.
"""

from typing import Any, Literal

import sqlalchemy as sa

from kshot.store.database import Row
from kshot.store.tables import jobs, tasks, trainings

Queue = Literal["adapt", "train"]

QUANTUM = 512
"""This is the cost of one turn, where encoding a sentence costs 1. A larger task takes several."""
SLOW = 1e6
"""This cost stands for a task whose learner is slow whatever its size."""
MAX_BATCH = 64

JOB = (jobs.c.pk.label("job_pk"), *(c for c in jobs.c if c.name not in ("pk", "tenant")))
"""These columns of a job accompany the row of its task or training."""
TIME = jobs.c.virtual_finish_time
UNFINISHED_TRAININGS = sa.and_(
    jobs.c.status.in_(["queued", "running"]),
    jobs.c.queue == "train",
    jobs.c.tenant == sa.bindparam("owner"),
)


def waiting(queue: Queue) -> sa.ColumnElement[bool]:
    return sa.and_(jobs.c.status == "queued", jobs.c.queue == queue)


BACKLOG = sa.select(
    sa.func.count(),
    sa.func.max(TIME),
    sa.select(sa.func.min(TIME)).where(waiting("adapt")).correlate(None).scalar_subquery(),
).where(waiting("adapt"), jobs.c.tenant == sa.bindparam("owner"))
SERVICE = sa.select(sa.func.count(), sa.func.max(TIME)).where(UNFINISHED_TRAININGS)


def place(connection: sa.Connection, queue: Queue, tenant: str, cost: float) -> tuple[float, int]:
    """Return the virtual finish time of a job that is queued now, and its tenant's backlog."""
    if queue == "train":
        backlog, seconds = connection.execute(SERVICE, {"owner": tenant}).one()
        return seconds or 0, backlog
    backlog, own_last, first = connection.execute(BACKLOG, {"owner": tenant}).one()
    return (own_last or first or 0) + min(cost, QUANTUM), backlog


Lane = Literal["any", "batched", "express", "isolated"]
LANES: dict[Lane, sa.ColumnElement[bool]] = {
    "any": sa.true(),
    "batched": ~jobs.c.isolated,
    "express": sa.and_(~jobs.c.isolated, jobs.c.cost <= sa.bindparam("quantum")),
    "isolated": jobs.c.isolated,
}
"""A lane says which of the waiting tasks a worker may take."""


def next_in(queue: Queue, table: sa.Table, limit: int) -> sa.Select[*tuple[Any, ...]]:
    """Both rows are locked, so that they can't be from either side of a concurrent edit."""
    query = sa.select(table, *JOB).join_from(jobs, table).where(waiting(queue))
    return query.order_by(TIME, jobs.c.pk).limit(limit).with_for_update(skip_locked=True)


NEXT_TASKS = {lane: next_in("adapt", tasks, MAX_BATCH).where(LANES[lane]) for lane in LANES}


def next_batch(connection: sa.Connection, quantum: float, lane: Lane) -> list[Row]:
    """Return the next task, and those after it that fit with it in a batch of cost `quantum`."""
    candidates = connection.execute(NEXT_TASKS[lane], {"quantum": quantum}).all()
    if not candidates:
        return []
    first, *others = candidates
    batch, room = [first], quantum - first.cost
    for task in [] if first.isolated else others:
        alike = task.initialization_pk == first.initialization_pk
        if alike and task.cost <= room and not task.isolated:
            batch.append(task)
            room -= task.cost
    return batch


def next_training(connection: sa.Connection) -> list[Row]:
    return list(connection.execute(next_in("train", trainings, 1)))


def charge(connection: sa.Connection, tenant: str, seconds: float) -> bool:
    """Add to a tenant's training time. Return whether one that had under half as much waits.

    Two long trainings thus alternate in turns that double, and resume only a few times.
    """
    own = sa.select(jobs.c.pk).where(UNFINISHED_TRAININGS).with_for_update(skip_locked=True)
    charged = jobs.update().where(jobs.c.pk.in_(own)).values(virtual_finish_time=TIME + seconds)
    connection.execute(charged, {"owner": tenant})
    attained, _ = place(connection, "train", tenant, 0)
    behind = sa.exists().where(waiting("train"), jobs.c.tenant != tenant, attained / 2 > TIME)
    return bool(connection.scalar(behind.select()))
