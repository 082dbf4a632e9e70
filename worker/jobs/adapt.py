"""The adaptation job: it claims waiting tasks, adapts them as one batch, and stores the results."""

import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from functools import cached_property

import structlog
from sqlalchemy.exc import OperationalError, SQLAlchemyError

from kshot.models.artifacts.initialization import Initialization
from kshot.models.encoders.pretrained import PretrainedEncoder
from kshot.models.errors import EncoderUnavailableError
from kshot.models.examples import Json
from kshot.models.inference.adaptation import Task, adapt
from kshot.models.modalities import MODALITIES
from kshot.models.progress import Progress, silent
from kshot.models.task_options import TaskOptions
from kshot.runtime.events import topic
from kshot.runtime.examples import as_example
from kshot.runtime.process import sharing_the_gil
from kshot.runtime.registry import ModelRegistry
from kshot.store import embeddings, examples, fairness, queue, tasks, versions
from kshot.store.database import Row, check_blob
from kshot.store.fairness import QUANTUM, Lane
from kshot.worker import metrics
from kshot.worker.dispatch.express_lane import express_lane
from kshot.worker.dispatch.leases import LeaseHeartbeat
from kshot.worker.jobs.failures import DeviceLostError, reason_for
from kshot.worker.jobs.progress import JobStoppedError, ProgressReporter

GPU_SPEEDUP = 16
TURN_SECONDS = 2
"""A turn should end within this time. If it does not, the express lane opens beside it."""

log = structlog.get_logger()


@dataclass(frozen=True)
class Result:
    """This is what adapting a task gave, serialized before the transaction that stores it."""

    task: Row
    outcome: Json
    weights: bytes | None = None
    encoder: str = ""
    embeddings: dict[str, bytes] = field(default_factory=dict)
    suggestions: list[str] | None = None


@dataclass(frozen=True)
class AdaptJob:
    registry: ModelRegistry
    announce: Callable[[str], None]

    @cached_property
    def heartbeat(self) -> LeaseHeartbeat:
        return LeaseHeartbeat(self.registry.database, self.registry.settings.lease_seconds)

    @property
    def quantum(self) -> int:
        """Return the cost to take on before other tasks get a turn."""
        return QUANTUM * (GPU_SPEEDUP if self.registry.device.type == "cuda" else 1)

    def run(self, lease: str, lane: Lane = "any") -> bool:
        """Work on the tasks whose turn it is. Return False if none was waiting."""
        if not (rows := self.claim(lease, lane)):
            return False

        def take_express_turn() -> bool:
            return self.work_on(self.claim(lease, "express"), lease)

        limit = self.registry.settings.job_seconds
        delay = 0.0 if rows[0].cost > self.quantum else TURN_SECONDS
        if lane == "isolated":  # A process that exists to isolate a task runs nothing beside it.
            delay = limit
        sharing = sharing_the_gil() if rows[0].cost > self.quantum else nullcontext()
        with sharing, self.heartbeat.holding(lease), express_lane(take_express_turn, delay, limit):
            return self.work_on(rows, lease)

    def claim(self, lease: str, lane: Lane) -> list[Row]:
        with self.registry.database.write(durable=False) as connection:
            rows = fairness.next_batch(connection, self.quantum, lane)
            queue.claim(connection, rows, lease, self.registry.settings.lease_seconds)
        # All workers lock tasks in this order, so that they can't deadlock.
        return sorted(rows, key=lambda row: row.pk)

    def work_on(self, rows: list[Row], lease: str) -> bool:
        """Take one turn on the claimed tasks, and return whether there were any."""
        if not rows:
            return False
        started = time.time()
        try:
            initialization = self.registry.load(rows[0].initialization_pk)
            if rows[0].cost > self.quantum and self.encode_part(initialization, rows[0], lease):
                return True
            progress = ProgressReporter(self.registry.database, rows[0], lease)
            batch = self.read(rows, initialization)
            results = self.adapt(initialization, batch, progress if len(rows) == 1 else silent)
        except (SQLAlchemyError, DeviceLostError):
            raise  # The lease expires, and the tasks are tried again.
        except Exception as error:
            results = self.failed(rows, error)
        self.finish(results, lease, started)
        return True

    def encode_part(self, initialization: Initialization, row: Row, lease: str) -> bool:
        """Encode and store one turn's share of a large task. Return False if none is left."""
        database, encoder = self.registry.database, initialization.encoder
        if not isinstance(encoder, PretrainedEncoder):
            return False
        with database.read() as connection:
            sizes = embeddings.missing(connection, row.pk, encoder.key)
            part = encoder.chunks(list(sizes.values()), self.quantum)[0]
            contents = examples.contents(connection, list(sizes)[part])
        inputs, deadline = [], time.monotonic() + TURN_SECONDS
        for content in contents.values():
            inputs.append(encoder.prepare(MODALITIES[encoder.kind].from_bytes(content)))
            if time.monotonic() > deadline:  # A small file can take long to decode.
                break
        if not inputs:
            return False
        while True:
            try:
                x = encoder.encode(inputs, self.registry.device)
                break
            except (MemoryError, RuntimeError):  # PyTorch runs out of memory with the latter.
                if not (inputs := inputs[: len(inputs) // 2]):
                    raise
        new = dict(zip(contents, map(encoder.to_bytes, x), strict=False))
        rest = sum(map(encoder.cost, list(sizes.values())[len(new) :]))
        with database.write(durable=False) as connection:
            tasks.lock_row(connection, row.pk)
            # The task stays large, because its solve may be.
            if queue.yield_turn(connection, row, lease, max(rest, self.quantum + 1)):
                embeddings.add(connection, row.pk, encoder.key, new)
        return True

    def read(self, rows: list[Row], initialization: Initialization) -> list[tuple[Row, Task]]:
        """Read the support sets. Tasks edited or deleted since they were claimed are left out."""
        encoder, batch = initialization.encoder, []
        with self.registry.database.read() as connection:
            for row in rows:
                found = examples.of_version(connection, row.pk, row.version, encoder.key)
                if not found:
                    continue
                (support, stored), options = found, TaskOptions.from_json(row.summary)
                task = Task([as_example(encoder.kind, e) for e in support], options)
                if isinstance(encoder, PretrainedEncoder):
                    stored |= embeddings.of_names(connection, row.pk, encoder.key)
                    task.embeddings.update({d: encoder.from_bytes(x) for d, x in stored.items()})
                batch.append((row, task))
        return batch

    def adapt(
        self, initialization: Initialization, batch: list[tuple[Row, Task]], progress: Progress
    ) -> list[Result]:
        """Adapt the tasks together. If that raises, retry in halves, so a bad task fails alone."""
        encoder, results = initialization.encoder, []
        try:
            adapted = adapt(initialization, [task for _, task in batch], progress) if batch else []
            for (row, task), (model, report) in zip(batch, adapted, strict=True):
                weights, kept = check_blob(model.to_bytes(), "adapted model"), {}
                if isinstance(encoder, PretrainedEncoder):
                    kept = {digest: encoder.to_bytes(x) for digest, x in task.embeddings.items()}
                suggestions = report.pop("suggestions", None)
                results.append(Result(row, report, weights, encoder.key, kept, suggestions))
            return results
        except Exception as error:
            if len(batch) == 1 or isinstance(error, EncoderUnavailableError):
                return self.failed([row for row, _ in batch], error)
        halves = batch[: len(batch) // 2], batch[len(batch) // 2 :]
        return [result for half in halves for result in self.adapt(initialization, half, silent)]

    def failed(self, rows: list[Row], error: Exception) -> list[Result]:
        if isinstance(error, JobStoppedError):
            return []
        reason = reason_for(error, "adaptation", self.registry.device)
        return [Result(row, {"error": reason}) for row in rows]

    def finish(self, results: list[Result], lease: str, started: float) -> None:
        """Store the results, wake those who wait for them, and record the measurements."""
        seconds = time.time() - started
        timings = {"adapt_seconds": round(seconds, 4), "batch_size": len(results)}
        for result in results:
            waited = max(started - result.task.queued_at, 0)
            metrics.QUEUE_WAIT.observe(waited)
            if result.weights:
                result.outcome["timings"] = timings | {"queue_seconds": round(waited, 4)}
        try:
            self.store(results, lease)
        except OperationalError:
            if len(results) == 1:
                raise
            # One task may be locked by a frozen replica, or be too large for the disk.
            batch, results = results, []
            for result in batch:
                with suppress(OperationalError):
                    self.store([result], lease)
                    results.append(result)
        metrics.ADAPTATION.observe(seconds)
        metrics.BATCH_SIZE.observe(len(results))
        for result in results:
            row, status = result.task, "ready" if result.weights else "failed"
            self.announce(topic(row.tenant, row.id))
            metrics.FINISHED.labels(status).inc()
            ids = {"tenant": row.tenant, "task_id": row.id, "version": row.version}
            log.info("adaptation", **ids, status=status, **timings)

    def store(self, results: Sequence[Result], lease: str) -> None:
        kept = self.registry.settings.kept_versions
        with self.registry.database.write() as connection:
            for result in results:
                row, weights = result.task, result.weights
                report = {
                    "quality": result.outcome.get("quality"),
                    "suggestions": result.suggestions,
                }
                stored = weights and versions.add(connection, row, weights, kept, **report)
                if stored and (result.embeddings or row.version > 1):
                    embeddings.keep_only(connection, row.pk, result.encoder, result.embeddings)
            queue.finish(connection, lease, [(result.task, result.outcome) for result in results])
