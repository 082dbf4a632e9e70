"""The job queue, and the one state machine for adapting tasks and for trainings.

    queued --claim--> running --finish--> ready or failed
    running --yield_turn or requeue--> queued

A running job is held under a lease, which its worker renews. Every change that a worker makes
names that lease. Editing a task queues its job again and voids the lease, so a late worker can't
report on a newer version. A `job` argument is a row with the columns in `fairness.JOB`.
"""

import time
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from kshot.store import fairness
from kshot.store.database import Row
from kshot.store.errors import BusyError
from kshot.store.fairness import JOB, Queue
from kshot.store.tables import checkpoints, jobs

MAX_CRASHES = 3
MAX_LOST_LEASES = 20
"""A job fails when it reaches either count without having saved any progress in between."""

RUNNING = jobs.c.status == "running"
NO_LEASE = {"lease": None, "lease_expires_at": None}
NO_INTERRUPTIONS = {"crashes": 0, "lost_leases": 0}
INSERT = jobs.insert()
UPDATE = jobs.update().where(jobs.c.pk == sa.bindparam("job"))
UPDATE_ALL = jobs.update().where(jobs.c.pk.in_(sa.bindparam("pks", expanding=True)))
UPDATE_IF_HELD = UPDATE.where(jobs.c.lease == sa.bindparam("held"))


def admit(
    connection: sa.Connection, queue: Queue, tenant: str, cost: float, max_backlog: int
) -> dict[str, Any]:
    """Return the state of a newly queued job, unless its tenant has too many already."""
    finish_time, backlog = fairness.place(connection, queue, tenant, cost)
    if backlog >= max_backlog:
        which = "tasks are waiting" if queue == "adapt" else "trainings are unfinished"
        raise BusyError(f"{backlog:,} of your {which}, which is the limit; try again")
    state = {"queue": queue, "tenant": tenant, "status": "queued", "queued_at": time.time()}
    state |= {"cost": cost, "virtual_finish_time": finish_time, "isolated": queue == "train"}
    return state | NO_LEASE | NO_INTERRUPTIONS | {"outcome": None}


def add(connection: sa.Connection, state: dict[str, Any], **owner: int) -> None:
    """Create the job of a `task_pk` or a `training_pk`, in the state that `admit` returned."""
    connection.execute(INSERT, state | owner)


def restart(connection: sa.Connection, job: Row, state: dict[str, Any]) -> None:
    """Put a job in the state that `admit` returned, whatever its present state is."""
    connection.execute(UPDATE, state | {"job": job.job_pk})


def claim(connection: sa.Connection, batch: Sequence[Row], lease: str, seconds: float) -> None:
    """Lease the jobs that `fairness` has chosen in this transaction."""
    if batch:
        state = {"status": "running", "lease": lease, "lease_expires_at": time.time() + seconds}
        connection.execute(UPDATE_ALL, state | {"pks": [job.job_pk for job in batch]})


def renew(connection: sa.Connection, lease: str, seconds: float) -> None:
    held = sa.select(jobs.c.pk).where(RUNNING, jobs.c.lease == lease)
    query = jobs.update().where(jobs.c.pk.in_(held.with_for_update(skip_locked=True)))
    connection.execute(query, {"lease_expires_at": time.time() + seconds})


def update(connection: sa.Connection, job: Row, lease: str, state: dict[str, Any]) -> bool:
    """Change a running job. Return False, and change nothing, if the lease is void."""
    held = {"job": job.job_pk, "held": lease}
    return connection.execute(UPDATE_IF_HELD, state | held).rowcount == 1


def queued_again(connection: sa.Connection, job: Row, cost: float) -> dict[str, Any]:
    finish_time, _ = fairness.place(connection, job.queue, job.tenant, cost)
    return {"status": "queued", "cost": cost, "virtual_finish_time": finish_time} | NO_LEASE


def yield_turn(connection: sa.Connection, job: Row, lease: str, cost: float = 0) -> bool:
    """Queue a job that has saved its progress and has `cost` left, if the lease is valid."""
    return update(connection, job, lease, queued_again(connection, job, cost) | NO_INTERRUPTIONS)


def finish(
    connection: sa.Connection, lease: str, outcomes: Sequence[tuple[Row, dict[str, Any]]]
) -> int:
    """End each job with its outcome, as failed if that has an `error`.

    Jobs whose lease is void are left as they are. Return the number of the others.
    """
    states = [
        {"job": job.job_pk, "held": lease, "status": "failed" if "error" in outcome else "ready"}
        | {"outcome": outcome, **NO_LEASE}
        for job, outcome in outcomes
    ]
    finished = connection.execute(UPDATE_IF_HELD, states).rowcount if states else 0
    for job, _ in outcomes:
        if job.training_pk and finished:
            connection.execute(checkpoints.delete().filter_by(training_pk=job.training_pk))
    return finished


def requeue(connection: sa.Connection, lease: str | None, crashed: bool = False) -> int:
    """Queue again the jobs of a worker that has died, or without a `lease` all running jobs.

    `crashed` says that the worker was seen to die or to overrun its time while its supervisor
    lived on. Return the number of jobs.
    """
    return requeue_where(connection, jobs.c.lease == lease if lease else sa.true(), crashed)


def requeue_expired(connection: sa.Connection) -> int:
    return requeue_where(connection, jobs.c.lease_expires_at <= time.time(), crashed=False)


def requeue_where(connection: sa.Connection, which: sa.ColumnElement[bool], crashed: bool) -> int:
    """Retry each job on its own, so that another crash can be attributed to one job."""
    query = sa.select(jobs.c.tenant, *JOB).where(RUNNING, which).with_for_update(skip_locked=True)
    lost = connection.execute(query).all()
    for job in lost:
        crashes = job.crashes + (crashed and job.isolated)
        lost_leases = job.lost_leases + (not crashed)
        if crashes >= MAX_CRASHES or lost_leases >= MAX_LOST_LEASES:
            error = f"the worker died or ran out of time on this job {crashes + lost_leases} times"
            finish(connection, job.lease, [(job, {"error": error})])
            continue
        state = {"isolated": True, "crashes": crashes, "lost_leases": lost_leases, "outcome": None}
        update(connection, job, job.lease, state | queued_again(connection, job, job.cost))
    return len(lost)


def depth(connection: sa.Connection, status: str = "queued", queue: Queue = "adapt") -> int:
    query = sa.select(sa.func.count()).where(jobs.c.status == status, jobs.c.queue == queue)
    return connection.execute(query).scalar_one()


def has_waiting(connection: sa.Connection, queue: Queue, lane: fairness.Lane = "any") -> bool:
    query = sa.exists().where(fairness.waiting(queue), fairness.LANES[lane]).select()
    return bool(connection.scalar(query))
