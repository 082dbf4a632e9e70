"""The meta-training job. It runs in a `JobProcess`, so that it never holds up adaptation."""

import time
from dataclasses import dataclass, field

import structlog
from sqlalchemy import Connection
from sqlalchemy.exc import SQLAlchemyError

from kshot.models.artifacts.initialization import Initialization, version_of
from kshot.models.training.options import TrainOptions
from kshot.models.training.pipeline import TrainingPipeline, beats_its_base
from kshot.runtime.registry import ModelRegistry
from kshot.store import fairness, initializations, queue, trainings
from kshot.store.database import Row, check_blob
from kshot.worker.dispatch.leases import LeaseHeartbeat
from kshot.worker.jobs.failures import reason_for
from kshot.worker.jobs.history import read_history
from kshot.worker.jobs.progress import JobStoppedError, ProgressReporter

MIN_TURN_SECONDS = 5
"""A training runs at least this long before it yields, because resuming takes time."""
MAX_UNSAVED_SECONDS = 30
"""A stage without checkpoints, such as encoding, can be made to yield after this long."""

log = structlog.get_logger()


@dataclass
class TrainJob:
    """This is one turn of a training. `read` and `write` make it the `CheckpointStore` too."""

    registry: ModelRegistry
    row: Row
    lease: str
    started_at: float = field(default_factory=time.monotonic)
    charged_seconds: float = 0
    saved_seconds: float = 0
    """This is how far into the turn the last checkpoint was written."""

    def read(self, number: int) -> bytes | None:
        with self.registry.database.read() as connection:
            return trainings.read_checkpoint(connection, self.row.pk, number)

    def write(self, number: int, content: bytes) -> None:
        """Store a checkpoint, and yield if a tenant that has had far less time is waiting."""
        with self.registry.database.write() as connection:
            held = trainings.write_checkpoint(connection, self.row, self.lease, number, content)
            yields = self.charge(connection) and self.charged_seconds >= MIN_TURN_SECONDS
            if yields:
                queue.yield_turn(connection, self.row, self.lease)
        self.saved_seconds = self.charged_seconds
        if yields or not held:
            raise JobStoppedError

    def yield_if_overdue(self) -> None:
        """Yield in a long stage that has no checkpoints, although that stage must start again.

        Each turn may last as long as all earlier ones together, so the stage ends in one of them.
        """
        unsaved = time.monotonic() - self.started_at - self.saved_seconds
        if unsaved < max(MAX_UNSAVED_SECONDS, self.row.virtual_finish_time):
            return
        with self.registry.database.write() as connection:
            yields = self.charge(connection) and queue.yield_turn(connection, self.row, self.lease)
        if yields:
            raise JobStoppedError

    def charge(self, connection: Connection) -> bool:
        """Add the time since the last charge to the tenant's. Return whether another is behind."""
        before, self.charged_seconds = self.charged_seconds, time.monotonic() - self.started_at
        return fairness.charge(connection, self.row.tenant, self.charged_seconds - before)

    def train(self) -> Initialization:
        registry, tenant, request = self.registry, self.row.tenant, self.row.request
        report = ProgressReporter(registry.database, self.row, self.lease)

        def progress(stage: str, done: int, total: int) -> None:
            report(stage, done, total)
            self.yield_if_overdue()

        base = registry.load(registry.find(tenant, request["base"]))
        data = read_history(
            registry.database, tenant, request["task_pks"], base.card, request["chosen"]
        )
        options = TrainOptions(request["learner"], steps=request["steps"])
        pipeline = TrainingPipeline(request["name"], [data], options, registry.device, base)
        return pipeline.run(self, progress, {"command": "POST /v1/initializations"})

    def run(self) -> None:
        database, tenant = self.registry.database, self.row.tenant
        try:
            trained = self.train()
            card, content = trained.card, check_blob(trained.to_bytes(), "initialization")
            version, promoted = version_of(content), beats_its_base(card.scores)
            outcome = {"initialization": f"{card.name}@{version}", "promoted": promoted}
            outcome["scores"] = card.scores
        except JobStoppedError:
            return
        except SQLAlchemyError:
            raise  # The lease expires, and the training resumes.
        except Exception as error:
            outcome = {"error": reason_for(error, "training", self.registry.device)}
        status = "failed" if "error" in outcome else "ready"
        with database.write() as connection:
            self.charge(connection)
            if queue.finish(connection, self.lease, [(self.row, outcome)]) and status == "ready":
                naming: initializations.Naming = "always" if promoted else "never"
                initializations.add(connection, tenant, version, card.to_json(), content, naming)
        ids = {"tenant": tenant, "training_id": self.row.id}
        log.info("training", **ids, status=status, promoted=outcome.get("promoted"))


def run_trainings(registry: ModelRegistry, lease: str) -> None:
    """Give turns to the waiting trainings, until none is left."""
    database, seconds = registry.database, registry.settings.lease_seconds
    with LeaseHeartbeat(database, seconds).holding(lease):
        while True:
            with database.write() as connection:
                rows = fairness.next_training(connection)
                queue.claim(connection, rows, lease, seconds)
            if not rows:
                return
            TrainJob(registry, rows[0], lease).run()
