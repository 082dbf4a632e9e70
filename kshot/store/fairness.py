"""Whose task is adapted next: self-clocked fair queueing among tenants.

A task's turn comes after its tenant's other waiting tasks, by as much as it takes effort. So a
tenant with nothing waiting goes nearly first, however much the others have queued.
"""

from typing import Any

import sqlalchemy as sa

from kshot.store.tables import tasks

LONGEST_TURN = 512
"""In effort, whose unit is encoding one sentence. Larger tasks take several turns."""
SLOW = 1e6
"""The effort of a task that can't be done in turns, and so is never part of a batch."""

WAITING = tasks.c.status == "queued"
BACKLOG = sa.select(
    sa.func.count(),
    sa.func.max(tasks.c.turn),
    sa.select(sa.func.min(tasks.c.turn)).where(WAITING).correlate(None).scalar_subquery(),
).where(WAITING, tasks.c.tenant == sa.bindparam("tenant"))


def next_turn(connection: sa.Connection, tenant: str, effort: float) -> tuple[dict[str, Any], int]:
    """The state of a task that joins the queue, and how many of its tenant's wait already."""
    waiting, own_last, first = connection.execute(BACKLOG, {"tenant": tenant}).one()
    turn = (own_last or first or 0) + min(effort, LONGEST_TURN)
    return {
        "status": "queued",
        "lease": None,
        "due_at": None,
        "turn": turn,
        "effort": effort,
    }, waiting
