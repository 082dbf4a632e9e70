"""The two ways to run jobs. They differ only in how "run this" and "this is done" travel."""

import threading
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import structlog
from filelock import FileLock, Timeout

from kshot.runtime.events import Listener, RedisSignals
from kshot.runtime.process import release_omp_threads
from kshot.runtime.registry import ModelRegistry
from kshot.store import queue, tasks, trainings
from kshot.worker import metrics
from kshot.worker.dispatch.trainer import Trainer
from kshot.worker.jobs.adapt import AdaptJob

SWEEP_SECONDS = 1
STOP_SECONDS = 20

log = structlog.get_logger()


class BaseDispatcher(ABC):
    """Has queued tasks adapted, and tells `listener` the topic of each that changes."""

    def __init__(self, registry: ModelRegistry, listener: Listener) -> None:
        self.registry = registry
        self.listener = listener
        self.stopping = threading.Event()
        self.work_waits = threading.Event()
        self.threads: list[threading.Thread] = []

    def notify(self) -> None:
        """Never blocks and never fails: the task is committed, and the sweep would find it."""
        self.work_waits.set()

    @abstractmethod
    def deliver(self) -> None: ...

    @abstractmethod
    def deliver_training(self) -> None: ...

    def start(self) -> None:
        self.start_dispatch_thread()
        self.spawn(self._sweep_now_and_then)
        self.notify()

    def stop(self) -> None:
        """Lets the batch in hand finish. Queued tasks wait for the next start."""
        self.stopping.set()
        self.notify()
        for thread in (self.dispatch_thread, *self.threads):
            thread.join(STOP_SECONDS)

    def start_dispatch_thread(self) -> None:
        """The thread that delivers. An earlier one ends after the delivery that it is on."""
        self.dispatch_thread = threading.Thread(target=self._deliver_when_rung, daemon=True)
        self.dispatch_thread.start()

    def spawn(self, work: Callable[[], None]) -> None:
        self.threads.append(threading.Thread(target=work, daemon=True))
        self.threads[-1].start()

    def sweep(self) -> None:
        """Recover what was lost, and erase what has expired."""
        database = self.registry.database
        with database.write(durable=False) as connection:
            metrics.TAKEN_BACK.inc(len(queue.release_lapsed(connection)))
            expired, waiting = tasks.delete_expired(connection), queue.depth(connection)
            training_waits = trainings.any_due(connection)
        if waiting:
            self.notify()
        if expired:
            database.scrub()
        if training_waits:
            self.deliver_training()

    def _deliver_when_rung(self) -> None:
        while self.work_waits.wait() and not self.stopping.is_set():
            self.work_waits.clear()
            try:
                self.deliver()
            except Exception as error:
                log.warning("tasks wait for the next sweep", exc_info=error)
            if self.dispatch_thread is not threading.current_thread() or self.stopping.is_set():
                return

    def _sweep_now_and_then(self) -> None:
        while not self.stopping.wait(SWEEP_SECONDS):
            try:
                self.sweep()
            except Exception as error:
                log.warning("the sweep failed", error=type(error).__name__)


class EmbeddedDispatcher(BaseDispatcher):
    """Adapts on a thread of this process, which shares its encoders."""

    def start(self) -> None:
        self.adapter = AdaptJob(self.registry, self.listener)
        self.trainer = Trainer(self.registry.settings)
        self.deadlines: dict[str, float] = {}
        self.presence = FileLock(self.registry.settings.data_dir / "serve.lock", thread_local=False)
        # Running tasks are a dead predecessor's, unless another service has this folder.
        with suppress(Timeout):
            self.presence.acquire(blocking=False)
            with self.registry.database.write() as connection:
                queue.release(connection, None)
        super().start()

    def stop(self) -> None:
        super().stop()
        self.presence.release()

    def deliver(self) -> None:
        lease = uuid.uuid4().hex
        self.deadlines[lease] = time.monotonic() + self.registry.settings.job_seconds
        try:
            if self.adapter.run(lease):
                self.notify()
            else:
                release_omp_threads()
        finally:
            self.deadlines.pop(lease, None)

    def deliver_training(self) -> None:
        self.trainer.start()

    def sweep(self) -> None:
        """A thread can't be killed, so one that overruns its time is left behind."""
        for lease, deadline in list(self.deadlines.items()):
            if time.monotonic() > deadline:
                with self.registry.database.write() as connection:
                    metrics.TAKEN_BACK.inc(len(queue.release(connection, lease, crashed=True)))
                self.deadlines.pop(lease, None)
                self.start_dispatch_thread()
        super().sweep()


class CeleryDispatcher(BaseDispatcher):
    def start(self) -> None:
        from kshot.worker.dispatch import broker

        celery = broker.create_app(self.registry.settings)
        signals = RedisSignals(str(self.registry.settings.redis_url))
        self.call_adapter = partial(broker.notify, celery, signals, broker.ADAPT)
        self.call_trainer = partial(broker.notify, celery, signals, broker.TRAIN)
        self.spawn(lambda: signals.listen(self.listener, self.stopping))
        super().start()

    def deliver(self) -> None:
        self.call_adapter()

    def deliver_training(self) -> None:
        self.call_trainer()
