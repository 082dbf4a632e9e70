"""The tables as they are now. `migrations/` brings any older database here.

Times are seconds since the epoch. No `pk` is ever reused, so caches and late workers can't
mistake a new row for a deleted one.
"""

from typing import Any

import sqlalchemy as sa

DEFAULT_TENANT = "default"

metadata = sa.MetaData()


def key() -> sa.Column[int]:
    return sa.Column("pk", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True)


def required(name: str, kind: Any, *constraints: Any, **options: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, *constraints, nullable=False, **options)


def of_task() -> sa.Column[Any]:
    return required("task_pk", sa.BigInteger, sa.ForeignKey("tasks.pk", ondelete="CASCADE"))


def of_initialization() -> sa.Column[Any]:
    reference = sa.ForeignKey("initializations.pk")
    return required("initialization_pk", sa.BigInteger, reference, index=True)


tenants = sa.Table("tenants", metadata, sa.Column("name", sa.Text, primary_key=True))

keys = sa.Table(
    "keys",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    required("tenant", sa.Text, sa.ForeignKey("tenants.name")),
    required("digest", sa.Text, unique=True),
    required("predict_only", sa.Boolean),
    required("created_at", sa.Double),
    sa.Column("revoked_at", sa.Double),
)

initializations = sa.Table(
    "initializations",
    metadata,
    key(),
    sa.Column("tenant", sa.Text, sa.ForeignKey("tenants.name")),  # Null: shared by all.
    required("name", sa.Text, index=True),
    required("version", sa.Text),
    required("card", sa.JSON),
    sa.Column("named_at", sa.Double),  # When the bare name moved to it, if ever.
    required("content", sa.LargeBinary),
    sqlite_autoincrement=True,
)

tasks = sa.Table(
    "tasks",
    metadata,
    key(),
    required("tenant", sa.Text, sa.ForeignKey("tenants.name")),
    required("id", sa.Text),
    of_initialization(),
    required("status", sa.Text),
    required("version", sa.Integer),
    sa.Column("ready_version", sa.Integer),
    required("kind", sa.Text),
    required("example_count", sa.Integer),
    required("summary", sa.JSON),  # Of the newest support set: labels, descriptions, warnings.
    sa.Column("outcome", sa.JSON),  # Of adapting it: quality and timings, or the error.
    required("created_at", sa.Double),
    required("queued_at", sa.Double),
    sa.Column("lease", sa.Text, index=True),
    sa.Column("due_at", sa.Double, index=True),  # When the lease lapses.
    sa.Column("expires_at", sa.Double, index=True),
    required("effort", sa.Double),  # Still to be spent on the newest version.
    required("turn", sa.Double),
    required("alone", sa.Boolean),
    required("crashes", sa.Integer),
    required("restarts", sa.Integer),
    sa.UniqueConstraint("tenant", "id"),
    sa.Index("ix_tasks_listing", "tenant", "pk"),
    sa.Index("ix_tasks_queue", "status", "turn"),
    sa.Index("ix_tasks_backlog", "status", "tenant", "turn"),
    sqlite_autoincrement=True,
)

examples = sa.Table(
    "examples",
    metadata,
    key(),
    of_task(),
    required("id", sa.Text),
    required("digest", sa.Text),
    sa.Column("label", sa.Text),  # As JSON, which keeps 1 from "1" and can hold a NUL.
    sa.Column("target", sa.Double),
    required("content", sa.LargeBinary),
    sa.UniqueConstraint("task_pk", "id"),
    sqlite_autoincrement=True,
)

embeddings = sa.Table(
    "embeddings",
    metadata,
    of_task(),
    required("encoder", sa.Text),
    required("digest", sa.Text),
    required("content", sa.LargeBinary),
    sa.PrimaryKeyConstraint("task_pk", "encoder", "digest"),
)

versions = sa.Table(
    "versions",
    metadata,
    key(),
    of_task(),
    required("number", sa.Integer),
    of_initialization(),
    required("content", sa.LargeBinary),
    sa.UniqueConstraint("task_pk", "number"),
    sqlite_autoincrement=True,
)

requests = sa.Table(
    "requests",
    metadata,
    required("tenant", sa.Text, sa.ForeignKey("tenants.name")),
    required("idempotency_key", sa.Text),
    required("digest", sa.Text),
    of_task(),
    sa.PrimaryKeyConstraint("tenant", "idempotency_key"),
    sa.Index("ix_requests_task", "task_pk"),
)

trainings = sa.Table(
    "trainings",
    metadata,
    key(),
    required("tenant", sa.Text, sa.ForeignKey("tenants.name")),
    required("id", sa.Text),
    required("request", sa.JSON),
    required("status", sa.Text),
    required("report", sa.JSON),  # The progress, the result or the error.
    required("attempts", sa.Integer),
    required("created_at", sa.Double),
    sa.Column("lease", sa.Text, index=True),
    sa.Column("due_at", sa.Double, index=True),  # When it is free to claim, if not finished.
    sa.UniqueConstraint("tenant", "id"),
    sqlite_autoincrement=True,
)

checkpoints = sa.Table(
    "checkpoints",
    metadata,
    required("training_pk", sa.BigInteger, sa.ForeignKey("trainings.pk", ondelete="CASCADE")),
    required("number", sa.Integer),
    required("content", sa.LargeBinary),
    sa.PrimaryKeyConstraint("training_pk", "number"),
)
