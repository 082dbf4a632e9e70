"""The meta-training job. It runs as a process of its own, until no job is due."""

import os
import threading
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass, field

import structlog
from sqlalchemy.exc import SQLAlchemyError

from kshot.models.artifacts.initialization import Initialization, version_of
from kshot.models.errors import KshotError
from kshot.models.examples import Json
from kshot.models.training.options import TrainOptions
from kshot.models.training.pipeline import TrainingPipeline, beats_its_base
from kshot.runtime import logs
from kshot.runtime.registry import ModelRegistry
from kshot.runtime.settings import Settings
from kshot.store import initializations, trainings
from kshot.store.database import Database, Row
from kshot.store.errors import StoreError
from kshot.worker.jobs.history import read_history

REPORT_SECONDS = 0.5

log = structlog.get_logger()


class CancelledError(Exception):
    """The job was deleted, or its lease has gone to another process."""


@dataclass
class Job:
    registry: ModelRegistry
    row: Row
    lease: str
    report: Json = field(default_factory=dict)
    held: bool = True

    def read(self, number: int) -> bytes | None:
        with self.registry.database.read() as connection:
            return trainings.read_checkpoint(connection, self.row.pk, number)

    def write(self, number: int, content: bytes) -> None:
        with self.registry.database.write() as connection:
            trainings.write_checkpoint(connection, self.lease, number, content)

    def progress(self, stage: str, done: int, total: int) -> None:
        if not self.held:
            raise CancelledError
        self.report = {"progress": {"stage": stage, "done": done, "total": total}}

    def keep_reporting(self) -> None:
        seconds = self.registry.settings.lease_seconds
        while self.held:
            time.sleep(REPORT_SECONDS)
            with (
                suppress(SQLAlchemyError),
                self.registry.database.write(durable=False) as connection,
            ):
                self.held = trainings.renew(
                    connection, self.lease, seconds, self.report or self.row.report
                )

    def teach(self) -> Initialization:
        registry, tenant, request = self.registry, self.row.tenant, self.row.request
        base = registry.load(registry.find(tenant, request["base"]))
        data = read_history(
            registry.database, tenant, request["task_pks"], base.card, request["chosen"]
        )
        choices = TrainOptions(request["learner"], steps=request["steps"])
        pipeline = TrainingPipeline(request["name"], [data], choices, registry.device, base)
        return pipeline.run(self, self.progress, {"command": "POST /v1/initializations"})

    def run(self) -> None:
        threading.Thread(target=self.keep_reporting, daemon=True).start()
        ids = {"tenant": self.row.tenant, "training_id": self.row.id}
        try:
            trained = self.teach()
        except CancelledError:
            return
        except SQLAlchemyError:
            raise  # The lease lapses, and the job resumes.
        except Exception as error:
            log.warning("a training failed", **ids, exc_info=error)
            known = isinstance(error, KshotError | StoreError)
            reason = str(error) if known else f"training failed with {type(error).__name__}"
            with self.registry.database.write() as connection:
                trainings.settle(connection, self.lease, "failed", {"error": reason})
            return
        card, content = trained.card, trained.to_bytes()
        version, better = version_of(content), beats_its_base(card.scores)
        report = {
            "initialization": f"{card.name}@{version}",
            "promoted": better,
            "scores": card.scores,
        }
        with self.registry.database.write() as connection:
            if trainings.settle(connection, self.lease, "ready", report):
                naming: initializations.Naming = "always" if better else "never"
                initializations.add(
                    connection, self.row.tenant, version, card.to_json(), content, naming
                )
        log.info("training", **ids, promoted=better)


def end_with_parent() -> None:
    """The parent holds the other end of standard input, which closes however it dies."""
    os.read(0, 1)
    os._exit(0)


def main() -> None:
    threading.Thread(target=end_with_parent, daemon=True).start()
    os.nice(10)
    settings = Settings()
    logs.configure(settings.log_level)
    registry = ModelRegistry(settings, Database(settings.data_dir, settings.database_url))
    while True:
        lease = uuid.uuid4().hex
        with registry.database.write() as connection:
            row = trainings.claim(connection, lease, settings.lease_seconds)
        if row is None:
            return
        Job(registry, row, lease).run()


if __name__ == "__main__":
    main()
