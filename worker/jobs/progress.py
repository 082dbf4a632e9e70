"""Reporting how far a long job is, and stopping it when nobody wants its result any more."""

import time
from contextlib import suppress
from dataclasses import dataclass, field

from sqlalchemy.exc import SQLAlchemyError

from kshot.store import queue, versions
from kshot.store.database import Database, Row

REPORT_SECONDS = 0.25


class JobStoppedError(Exception):
    """The job was deleted, has yielded its turn, or has been given to another worker."""


@dataclass
class ProgressReporter:
    """This `Progress` callback stores what it is told, and raises `JobStoppedError`."""

    database: Database
    job: Row
    lease: str
    reported_at: float = field(default_factory=time.monotonic)

    def __call__(self, stage: str, done: int, total: int) -> None:
        if time.monotonic() - self.reported_at < REPORT_SECONDS:
            return
        outcome = {"progress": {"stage": stage, "done": done, "total": total}}
        # The work goes on while the database is down, as it may be back in time for the result.
        with suppress(SQLAlchemyError), self.database.write(durable=False) as connection:
            wanted = queue.update(connection, self.job, self.lease, {"outcome": outcome})
            if not wanted and self.job.queue == "adapt":
                wanted = versions.is_superseded_but_wanted(connection, self.job)
            if not wanted:
                raise JobStoppedError
        self.reported_at = time.monotonic()
