"""Between the steps of a slow adaptation: say how far it is, and let quick tasks through."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from sqlalchemy.exc import SQLAlchemyError

from kshot.models.errors import KshotError
from kshot.store import queue, tasks
from kshot.store.database import Database, Row

SECONDS_APART = 0.1


@dataclass
class CooperativeYield:
    """A `Progress`. Quick tasks get as much time as the slow one has just had."""

    database: Database
    task: Row
    lease: str
    run_quick: Callable[[], bool]
    resumed: float = field(default_factory=time.monotonic)

    def __call__(self, stage: str, done: int, total: int) -> None:
        paused = time.monotonic()
        if paused - self.resumed < SECONDS_APART:
            return
        # Storing the result meets a database that is still down, and then the lease lapses.
        with suppress(SQLAlchemyError):
            with self.database.write(durable=False) as connection:
                if not tasks.id_of(connection, self.task.tenant, self.task.pk):
                    raise KshotError("the task was deleted")
                progress = {"stage": stage, "done": done, "total": total}
                queue.report(connection, self.task.pk, self.lease, {"progress": progress})
            while self.run_quick() and time.monotonic() - paused < paused - self.resumed:
                pass
        self.resumed = time.monotonic()
