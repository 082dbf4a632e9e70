"""The two ways to run jobs: on a thread of the service's own process, or on Celery workers."""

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
from kshot.store import erasure, queue
from kshot.store.sqlite import OWNER_ONLY
from kshot.worker import metrics
from kshot.worker.dispatch.job_process import JobProcess, requeue
from kshot.worker.jobs.adapt import AdaptJob

SWEEP_SECONDS = 1
STOP_SECONDS = 20

log = structlog.get_logger()


class BaseDispatcher(ABC):
    """A dispatcher has queued jobs run, and tells `listener` the topic of each finished task."""

    def __init__(self, registry: ModelRegistry, listener: Listener) -> None:
        self.registry = registry
        self.database = registry.database
        self.listener = listener
        self.stopping = threading.Event()
        self.notified = threading.Event()
        self.threads: list[threading.Thread] = []

    def notify(self) -> None:
        """Say that a task is queued. This never blocks or fails, as the sweep would find it too."""
        self.notified.set()

    @abstractmethod
    def dispatch_tasks(self) -> None: ...

    @abstractmethod
    def dispatch_trainings(self) -> None: ...

    def start(self) -> None:
        self.start_dispatch_thread()
        self.spawn(self._sweep_periodically)
        self.notify()

    def stop(self) -> None:
        """Let the running batch finish. Queued jobs wait for the next start."""
        self.stopping.set()
        self.notify()
        for thread in (self.dispatch_thread, *self.threads):
            thread.join(STOP_SECONDS)

    def start_dispatch_thread(self) -> None:
        """Start the thread that dispatches tasks. An earlier one ends after its current turn."""
        self.dispatch_thread = threading.Thread(target=self._dispatch_when_notified, daemon=True)
        self.dispatch_thread.start()

    def spawn(self, work: Callable[[], None]) -> None:
        self.threads.append(threading.Thread(target=work, daemon=True))
        self.threads[-1].start()

    def sweep(self) -> None:
        """Make up for dead workers and lost messages, and erase what has expired."""
        if self.database.file:
            self.database.file.maintain()
        with self.database.read() as connection:
            is_due = erasure.is_due(connection)
        if is_due:
            self.database.erase(erasure.erase_due)
        with self.database.write(durable=False) as connection:
            metrics.REQUEUED.inc(queue.requeue_expired(connection))
            tasks_wait = queue.has_waiting(connection, "adapt")
            trainings_wait = queue.has_waiting(connection, "train")
            trainings_wait = trainings_wait and not self.database.is_full(connection)
        if tasks_wait:
            self.notify()
        if trainings_wait:
            self.dispatch_trainings()

    def _dispatch_when_notified(self) -> None:
        while self.notified.wait() and not self.stopping.is_set():
            self.notified.clear()
            try:
                self.dispatch_tasks()
            except Exception as error:
                log.warning("tasks wait for the next sweep", exc_info=error)
            if self.dispatch_thread is not threading.current_thread() or self.stopping.is_set():
                return

    def _sweep_periodically(self) -> None:
        while not self.stopping.wait(SWEEP_SECONDS):
            try:
                self.sweep()
            except Exception as error:
                log.warning("the sweep failed", error=type(error).__name__)


class EmbeddedDispatcher(BaseDispatcher):
    """This adapts tasks on a thread of the service, whose encoders it shares.

    A task that was running when the service died may be what killed it. So it is retried in a
    child process, where another crash counts against it and leaves the service alive.
    """

    def start(self) -> None:
        settings = self.registry.settings
        self.adapt_job = AdaptJob(self.registry, self.listener)
        self.retrier = JobProcess(settings, self.database, "adapt")
        self.trainer = JobProcess(settings, self.database, "train")
        self.retries_wait = False
        self.deadlines: dict[str, float] = {}
        lock = settings.data_dir / "serve.lock"
        self.folder_lock = FileLock(lock, mode=OWNER_ONLY, thread_local=False)
        # Running jobs are a dead predecessor's, unless another service uses this folder.
        with suppress(Timeout):
            self.folder_lock.acquire(blocking=False)
            with self.database.write() as connection:
                queue.requeue(connection, None)
                self.retries_wait = queue.has_waiting(connection, "adapt", "isolated")
        super().start()

    def stop(self) -> None:
        super().stop()
        self.folder_lock.release()

    def dispatch_tasks(self) -> None:
        # The child starts between turns, and then only small tasks run beside it. So there is
        # still at most one large task in memory.
        if self.retries_wait:
            self.retries_wait = False
            self.retrier.start()
        lease = uuid.uuid4().hex
        self.deadlines[lease] = time.monotonic() + self.registry.settings.job_seconds
        try:
            if self.adapt_job.run(lease, "express" if self.retrier.is_running() else "batched"):
                self.notify()
            else:
                release_omp_threads()
        finally:
            self.deadlines.pop(lease, None)

    def dispatch_trainings(self) -> None:
        self.trainer.start()

    def sweep(self) -> None:
        """A thread can't be killed, so one that overruns its time is abandoned."""
        for lease, deadline in list(self.deadlines.items()):
            if time.monotonic() > deadline:
                requeue(self.database, lease, crashed=True)
                self.deadlines.pop(lease, None)
                self.start_dispatch_thread()
        with self.database.read() as connection:
            waiting = queue.has_waiting(connection, "adapt", "isolated")
            self.retries_wait = waiting and not self.database.is_full(connection)
        super().sweep()


class CeleryDispatcher(BaseDispatcher):
    """This tells Celery workers through Redis that jobs are waiting."""

    def start(self) -> None:
        from kshot.worker.dispatch import broker

        celery = broker.create_app(self.registry.settings)
        signals = RedisSignals(str(self.registry.settings.redis_url))
        self.notify_adapt_queue = partial(broker.notify, celery, signals, broker.ADAPT)
        self.notify_train_queue = partial(broker.notify, celery, signals, broker.TRAIN)
        self.spawn(lambda: signals.listen(self.listener, self.stopping))
        super().start()

    def dispatch_tasks(self) -> None:
        self.notify_adapt_queue()

    def dispatch_trainings(self) -> None:
        self.notify_train_queue()
