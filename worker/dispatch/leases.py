"""A thread that renews leases for as long as their jobs run."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import structlog
from sqlalchemy.exc import SQLAlchemyError

from kshot.store import queue
from kshot.store.database import Database

RENEWALS_PER_LEASE = 4

log = structlog.get_logger()


class LeaseHeartbeat:
    def __init__(self, database: Database, seconds: float) -> None:
        self.database = database
        self.seconds = seconds
        self.held: set[str] = set()
        threading.Thread(target=self._renew, daemon=True).start()

    @contextmanager
    def holding(self, lease: str) -> Iterator[None]:
        self.held.add(lease)
        try:
            yield
        finally:
            self.held.discard(lease)

    def _renew(self) -> None:
        while True:
            time.sleep(self.seconds / RENEWALS_PER_LEASE)
            for lease in list(self.held):
                try:
                    with self.database.write(durable=False) as connection:
                        queue.renew(connection, lease, self.seconds)
                except SQLAlchemyError as error:
                    log.warning("a lease was not renewed", error=type(error).__name__)
