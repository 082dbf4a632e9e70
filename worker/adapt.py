"""The job: claim waiting tasks, adapt them as one batch, and store each result."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import safetensors.torch
from sqlalchemy.exc import SQLAlchemyError

from models.adaptation import Task, adapt
from models.adapted import AdaptedModel
from models.card import Json
from models.errors import KshotError
from models.examples import Example, from_bytes
from models.initialization import Initialization
from store import examples, queue
from store.database import Row
from store.examples import StoredExample
from store.signals import topic
from worker.catalog import Catalog

Result = tuple[AdaptedModel, Json | None] | str
"""A model with its quality, or why there is none."""

log = logging.getLogger(__name__)


def as_example(kind: str, stored: StoredExample) -> Example:
    return Example(from_bytes(kind, stored.content), stored.label, stored.target, stored.id)


def adapt_each(start: Initialization, tasks: Sequence[Task]) -> Sequence[Result]:
    """As one batch. If that fails, in halves, so that a bad task fails alone."""
    try:
        return adapt(start, tasks)
    except Exception as error:
        if len(tasks) == 1:
            return [reason_for(error)]
    half = len(tasks) // 2
    return [*adapt_each(start, tasks[:half]), *adapt_each(start, tasks[half:])]


def reason_for(error: Exception) -> str:
    if isinstance(error, KshotError):
        return str(error)
    log.error("a task could not be adapted", exc_info=error)
    return f"adaptation failed with {type(error).__name__}; the worker's log has the details"


@dataclass(frozen=True)
class Adapter:
    catalog: Catalog
    announce: Callable[[str], None]

    def run(self, pk: int | None, lease: str) -> bool:
        """Adapt the task `pk`, or the oldest, and its batch mates. False if none was waiting."""
        database, settings = self.catalog.database, self.catalog.settings
        with database.write() as connection:
            rows = queue.claim(connection, pk, lease, settings.lease_seconds)
            # Read while the tasks are locked, so that these are the claimed version's examples.
            supports = [examples.read(connection, row.pk) for row in rows]
        if rows:
            with self.renewing(lease):
                self.adapt(rows, supports, lease)
            for row in rows:
                self.announce(topic(row.tenant, row.id))
        return bool(rows)

    def adapt(self, rows: list[Row], supports: list[list[StoredExample]], lease: str) -> None:
        database, started = self.catalog.database, time.time()
        start = self.catalog.load(rows[0].initialization_pk)
        encoder = start.encoder
        with database.read() as connection:
            known = [
                examples.read_embeddings(connection, row.pk, encoder.key)
                if encoder.pretrained
                else {}
                for row in rows
            ]
        tasks = [
            Task(
                [as_example(start.card.kind, example) for example in support],
                row.summary["descriptions"],
                {digest: safetensors.torch.load(x)["x"] for digest, x in embeddings.items()},
            )
            for row, support, embeddings in zip(rows, supports, known, strict=True)
        ]
        results = adapt_each(start, tasks)
        timings = {"adapt_seconds": round(time.time() - started, 4), "batch_size": len(rows)}
        with database.write() as connection:
            # In a fixed order, so that two workers can't deadlock.
            for row, task, result, old in sorted(
                zip(rows, tasks, results, known, strict=True), key=lambda each: each[0].pk
            ):
                if isinstance(result, str):
                    queue.settle(connection, row.pk, lease, "failed", {"error": result})
                    continue
                model, quality = result
                waited = {"queue_seconds": round(max(started - row.queued_at, 0), 4)}
                outcome = {"quality": quality, "timings": timings | waited}
                kept = self.catalog.settings.kept_versions
                stored = queue.succeed(connection, row, lease, model.to_bytes(), outcome, kept)
                if stored and encoder.pretrained:
                    new = {
                        digest: safetensors.torch.save({"x": task.embeddings[digest].clone()})
                        for digest in task.embeddings.keys() - old.keys()
                    }
                    examples.keep_embeddings(connection, row.pk, encoder.key, new, task.embeddings)

    @contextmanager
    def renewing(self, lease: str) -> Iterator[None]:
        done, seconds = threading.Event(), self.catalog.settings.lease_seconds

        def renew() -> None:
            while not done.wait(seconds / 4):
                try:
                    with self.catalog.database.write() as connection:
                        queue.renew(connection, lease, seconds)
                except SQLAlchemyError as error:
                    log.warning("a lease was not renewed: %s", type(error).__name__)

        threading.Thread(target=renew, daemon=True).start()
        try:
            yield
        finally:
            done.set()
