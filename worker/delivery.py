"""The two ways to run jobs. They differ only in how "run this" and "this is done" travel."""

import logging
import threading
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue

from filelock import FileLock, Timeout

from store import queue
from store.signals import Listener, RedisSignals
from worker.adapt import Adapter
from worker.catalog import Catalog
from worker.celery_app import ADAPT, create_app

SWEEP_SECONDS = 1

log = logging.getLogger(__name__)


class Delivery(ABC):
    """Sends queued tasks to be adapted, and tells `listener` the topic of each that settles."""

    def __init__(self, catalog: Catalog, listener: Listener) -> None:
        self.catalog = catalog
        self.listener = listener
        self.stopping = threading.Event()
        self.outbox: SimpleQueue[int | None] = SimpleQueue()
        self.threads: list[threading.Thread] = []

    def send(self, pk: int) -> None:
        """Never blocks and never fails: the task is committed, and the sweep would find it."""
        self.outbox.put(pk)

    @abstractmethod
    def deliver(self, pk: int) -> None: ...

    def start(self) -> None:
        self.spawn(self._drain)
        self.spawn(self._sweep)

    def stop(self) -> None:
        """Lets the batch in hand finish. Queued tasks wait for the next start."""
        self.stopping.set()
        self.outbox.put(None)
        for thread in self.threads:
            thread.join()

    def spawn(self, work: Callable[[], None]) -> None:
        self.threads.append(threading.Thread(target=work, daemon=True))
        self.threads[-1].start()

    def _drain(self) -> None:
        while (pk := self.outbox.get()) is not None and not self.stopping.is_set():
            try:
                self.deliver(pk)
            except Exception as error:
                log.warning("a task waits for the next sweep: %r", error)

    def _sweep(self) -> None:
        while not self.stopping.wait(SWEEP_SECONDS):
            try:
                with self.catalog.database.write() as connection:
                    overdue = queue.sweep(connection)
            except Exception as error:
                log.warning("the sweep failed: %s", type(error).__name__)
                continue
            # While messages still wait here, copies would only pile up behind them.
            for pk in overdue if self.outbox.empty() else ():
                self.send(pk)


class Embedded(Delivery):
    """Adapts on a thread of this process, which shares its encoders."""

    def start(self) -> None:
        self.adapter = Adapter(self.catalog, self.listener)
        self.presence = FileLock(self.catalog.settings.data_dir / "serve.lock", thread_local=False)
        # Running tasks are a dead predecessor's, unless another service has this folder.
        if self.catalog.database.sqlite:
            with suppress(Timeout):
                self.presence.acquire(blocking=False)
                with self.catalog.database.write() as connection:
                    queue.release(connection, None)
        super().start()
        self.send(0)

    def stop(self) -> None:
        super().stop()
        self.presence.release()

    def deliver(self, pk: int) -> None:
        while not self.stopping.is_set() and self.adapter.run(None, uuid.uuid4().hex):
            pass


class ThroughCelery(Delivery):
    def start(self) -> None:
        self.celery = create_app(self.catalog.settings)
        signals = RedisSignals(str(self.catalog.settings.redis_url))
        self.spawn(lambda: signals.listen(self.listener, self.stopping))
        super().start()

    def deliver(self, pk: int) -> None:
        self.celery.send_task(ADAPT, [pk])
