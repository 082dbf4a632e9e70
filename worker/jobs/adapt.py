"""The job: claim waiting tasks, adapt them as one batch, and store each result."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import structlog

from kshot.models.artifacts.initialization import Initialization
from kshot.models.encoders.pretrained import PretrainedEncoder
from kshot.models.errors import EncoderUnavailableError, KshotError
from kshot.models.examples import Json
from kshot.models.inference.adaptation import Task, adapt
from kshot.models.inference.adapted_model import AdaptedModel
from kshot.models.modalities import MODALITIES
from kshot.models.progress import Progress, silent
from kshot.runtime.events import topic
from kshot.runtime.examples import as_example
from kshot.runtime.registry import ModelRegistry
from kshot.store import embeddings, examples, queue
from kshot.store.database import Row
from kshot.store.fairness import LONGEST_TURN
from kshot.worker import metrics
from kshot.worker.dispatch.leases import LeaseHeartbeat
from kshot.worker.jobs.cooperative_yield import CooperativeYield

Result = tuple[AdaptedModel, Json] | str
"""A model with its report, or why there is none."""

GPU_SPEEDUP = 16

log = structlog.get_logger()


def adapt_each(
    initialization: Initialization, tasks: Sequence[Task], progress: Progress = silent
) -> Sequence[Result]:
    """As one batch. If that fails, or memory runs out, in halves: a bad task fails alone."""
    try:
        return adapt(initialization, tasks, progress)
    except Exception as error:
        if len(tasks) == 1 or isinstance(error, EncoderUnavailableError):
            return [reason_for(error)] * len(tasks)
    half = len(tasks) // 2
    return [*adapt_each(initialization, tasks[:half]), *adapt_each(initialization, tasks[half:])]


def reason_for(error: Exception) -> str:
    if isinstance(error, KshotError):
        return str(error)
    log.error("adaptation raised", exc_info=error)
    return f"adaptation failed with {type(error).__name__}; the worker's log has the details"


@dataclass(frozen=True)
class AdaptJob:
    registry: ModelRegistry
    announce: Callable[[str], None]

    @cached_property
    def heartbeat(self) -> LeaseHeartbeat:
        return LeaseHeartbeat(self.registry.database, self.registry.settings.lease_seconds)

    @property
    def cost(self) -> int:
        """How much to take on before others get a turn."""
        return LONGEST_TURN * (GPU_SPEEDUP if self.registry.device.type == "cuda" else 1)

    def run(self, lease: str) -> bool:
        """Work on the tasks whose turn it is. False if none was waiting."""
        with self.heartbeat.holding(lease):
            return self.take_turn(lease)

    def take_turn(self, lease: str, quick: bool = False) -> bool:
        seconds = self.registry.settings.lease_seconds
        with self.registry.database.write(durable=False) as connection:
            rows = queue.claim(connection, lease, seconds, self.cost, quick)
        if not rows:
            return False
        if rows[0].effort <= self.cost or not self.encode_part(rows[0], lease):
            self.adapt(rows, lease)
        for row in rows:
            self.announce(topic(row.tenant, row.id))
        return True

    def encode_part(self, row: Row, lease: str) -> bool:
        """One turn's worth of a large task's inputs. False if the rest fits in this turn."""
        database = self.registry.database
        try:
            encoder = self.registry.load(row.initialization_pk).encoder
            if not isinstance(encoder, PretrainedEncoder):
                return False
            with database.read() as connection:
                sizes = embeddings.missing(connection, row.pk, encoder.key)
                part = encoder.chunks(list(sizes.values()), self.cost)[0]
                if part.stop >= len(sizes):
                    return False
                contents = examples.contents(connection, list(sizes)[part])
            inputs = [
                encoder.prepare(MODALITIES[encoder.kind].from_bytes(c)) for c in contents.values()
            ]
            x = encoder.encode(inputs, self.registry.device)
        except KshotError:
            return False  # Adapting meets the same error, and records it.
        rest = sum(map(encoder.cost, list(sizes.values())[part.stop :]))
        with database.write(durable=False) as connection:
            if queue.give_way(connection, row, lease, max(rest, self.cost + 1)):
                new = dict(zip(contents, map(encoder.to_bytes, x), strict=True))
                embeddings.add(connection, row.pk, encoder.key, new)
        return True

    def adapt(self, rows: list[Row], lease: str) -> None:
        started = time.time()
        # In a fixed order, so that two workers can't deadlock.
        rows = sorted(rows, key=lambda row: row.pk)
        try:
            initialization = self.registry.load(rows[0].initialization_pk)
        except KshotError as error:
            self.store([(row, str(error), None) for row in rows], lease, started)
            return
        tasks = self.read(rows, initialization)
        run_quick = partial(self.take_turn, lease, quick=True)
        progress = CooperativeYield(self.registry.database, rows[0], lease, run_quick)
        results = adapt_each(initialization, list(tasks.values()), progress) if tasks else []
        current = [row for row in rows if row.pk in tasks]
        self.store(list(zip(current, results, tasks.values(), strict=True)), lease, started)

    def read(self, rows: list[Row], initialization: Initialization) -> dict[int, Task]:
        """By the task's key. Those edited or deleted since they were claimed are left out."""
        encoder, tasks = initialization.encoder, {}
        with self.registry.database.read() as connection:
            for row in rows:
                support, stored = examples.of_version(connection, row.pk, row.version, encoder.key)
                if not support:
                    continue
                task = Task(
                    [as_example(encoder.kind, e) for e in support], row.summary["descriptions"]
                )
                if isinstance(encoder, PretrainedEncoder):
                    stored |= embeddings.of_names(connection, row.pk, encoder.key)
                    task.embeddings.update({d: encoder.from_bytes(x) for d, x in stored.items()})
                tasks[row.pk] = task
        return tasks

    def store(
        self, done: list[tuple[Row, Result, Task | None]], lease: str, started: float
    ) -> None:
        seconds, kept = time.time() - started, self.registry.settings.kept_versions
        timings = {"adapt_seconds": round(seconds, 4), "batch_size": len(done)}
        with self.registry.database.write() as connection:
            for row, result, task in done:
                if isinstance(result, str):
                    queue.settle(connection, row.pk, lease, "failed", {"error": result})
                    continue
                (model, report), encoder = result, result[0].encoder
                waited = {"queue_seconds": round(max(started - row.queued_at, 0), 4)}
                outcome = report | {"timings": timings | waited}
                if queue.succeed(connection, row, lease, model.to_bytes(), outcome, kept):
                    wanted = {}
                    if task and isinstance(encoder, PretrainedEncoder):
                        wanted = {d: encoder.to_bytes(x) for d, x in task.embeddings.items()}
                    if wanted or row.version > 1:
                        embeddings.keep_only(connection, row.pk, encoder.key, wanted)
        metrics.ADAPTATION.observe(seconds)
        metrics.BATCH_SIZE.observe(len(done))
        for row, result, _ in done:
            status = "failed" if isinstance(result, str) else "ready"
            metrics.QUEUE_WAIT.observe(max(started - row.queued_at, 0))
            metrics.SETTLED.labels(status).inc()
            ids = {"tenant": row.tenant, "task_id": row.id, "version": row.version}
            log.info("adaptation", **ids, status=status, **timings)
