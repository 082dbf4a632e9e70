"""Running jobs in a child process, whose death is seen and counted against its job."""

import os
import subprocess
import sys
import threading
import uuid
from contextlib import suppress

from sqlalchemy.exc import SQLAlchemyError

from kshot.runtime.process import share_of_cores
from kshot.runtime.settings import Settings
from kshot.store import queue
from kshot.store.database import Database
from kshot.store.fairness import Queue
from kshot.worker import metrics


def requeue(database: Database, lease: str, crashed: bool) -> None:
    """Requeue a dead worker's jobs at once. If the database is down, the lease expires instead."""
    with suppress(SQLAlchemyError), database.write() as connection:
        metrics.REQUEUED.inc(queue.requeue(connection, lease, crashed))


class JobProcess:
    """At most one process runs a queue's isolated jobs. It ends with them, or with its parent."""

    def __init__(self, settings: Settings, database: Database, queue_name: Queue) -> None:
        self.settings = settings
        self.database = database
        self.queue_name = queue_name
        self.supervisor = threading.Thread()

    def is_running(self) -> bool:
        return self.supervisor.is_alive()

    def start(self) -> None:
        if not self.is_running():
            self.supervisor = threading.Thread(target=self._supervise, daemon=True)
            self.supervisor.start()

    def _supervise(self) -> None:
        given = self.settings.model_dump(mode="json", exclude_none=True)
        given.setdefault("threads", share_of_cores(2))
        environment = {f"KSHOT_{name.upper()}": str(value) for name, value in given.items()}
        lease = uuid.uuid4().hex
        # Like the `kshot` command, the child imports nothing from the current folder unasked.
        command = [sys.executable, "-P", "-m", "kshot.worker.jobs", self.queue_name, lease]
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, env=os.environ | environment
        ) as child:
            if child.wait():
                requeue(self.database, lease, crashed=True)
