"""The current tables. The scripts in `migrations/` bring an older database to this schema.

Times are seconds since the epoch. No `pk` is ever reused, so that caches and late workers can't
mistake a new row for a deleted one.
"""

from typing import Any

import sqlalchemy as sa

DEFAULT_TENANT = "default"

metadata = sa.MetaData()


def primary_key() -> sa.Column[int]:
    return sa.Column("pk", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True)


def required(name: str, kind: Any, *constraints: Any, **options: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, *constraints, nullable=False, **options)


def task_reference() -> sa.Column[Any]:
    return required("task_pk", sa.BigInteger, sa.ForeignKey("tasks.pk", ondelete="CASCADE"))


def initialization_reference() -> sa.Column[Any]:
    reference = sa.ForeignKey("initializations.pk")
    return required("initialization_pk", sa.BigInteger, reference, index=True)


def sparse_index(table: str, column: str) -> sa.Index:
    """Index only the rows where the column is not null, so that the others cost no writes."""
    given = sa.text(f"{column} IS NOT NULL")
    return sa.Index(f"ix_{table}_{column}", column, sqlite_where=given, postgresql_where=given)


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
    primary_key(),
    sa.Column("tenant", sa.Text, sa.ForeignKey("tenants.name")),  # It is null for a shared one.
    required("name", sa.Text, index=True),
    required("version", sa.Text),
    required("card", sa.JSON),
    sa.Column("named_at", sa.Double),  # This is when the bare name moved to it, if it ever did.
    required("content", sa.LargeBinary),
    sqlite_autoincrement=True,
)

tasks = sa.Table(
    "tasks",
    metadata,
    primary_key(),
    required("tenant", sa.Text, sa.ForeignKey("tenants.name")),
    required("id", sa.Text),
    initialization_reference(),
    required("version", sa.Integer),  # The newest version, which may not be adapted yet.
    sa.Column("ready_version", sa.Integer),  # The newest version that has been adapted.
    sa.Column("live_version", sa.Integer),  # If it is set, it answers in place of that one.
    required("revision", sa.Integer, server_default="1"),  # Every edit increases it.
    sa.Column("metadata", sa.JSON),
    required("kind", sa.Text),
    required("example_count", sa.Integer),
    required("summary", sa.JSON),  # The newest version's labels, options and warnings.
    required("created_at", sa.Double),
    sa.Column("expires_at", sa.Double, index=True),
    required("removed_in", sa.Integer, server_default="0"),  # The last version to remove examples.
    required("erased_in", sa.Integer, server_default="0"),  # No older version may be stored.
    sa.Column("erase_at", sa.Double),  # When the next remains of a removed example are erased.
    required("kept_from", sa.Integer, server_default="0"),  # Older versions are to be pruned.
    sa.Column("prune_at", sa.Double),  # When those that were in use are pruned after all.
    sa.UniqueConstraint("tenant", "id"),
    sa.Index("ix_tasks_listing", "tenant", "pk"),
    sparse_index("tasks", "erase_at"),
    sparse_index("tasks", "prune_at"),
    sqlite_autoincrement=True,
)

examples = sa.Table(
    "examples",
    metadata,
    primary_key(),
    task_reference(),
    required("id", sa.Text),
    required("digest", sa.Text),
    sa.Column("label", sa.Text),  # It is JSON, which tells 1 from "1" and can hold a NUL.
    sa.Column("target", sa.Double),
    required("content", sa.LargeBinary),
    required("added_in", sa.Integer, server_default="1"),  # The first version that holds it.
    required("suggested", sa.Boolean, server_default=sa.false()),  # It was once unlabelled.
    sa.UniqueConstraint("task_pk", "id"),
    sqlite_autoincrement=True,
)

embeddings = sa.Table(
    "embeddings",
    metadata,
    task_reference(),
    required("encoder", sa.Text),
    required("digest", sa.Text),
    required("content", sa.LargeBinary),
    sa.PrimaryKeyConstraint("task_pk", "encoder", "digest"),
)

versions = sa.Table(
    "versions",
    metadata,
    primary_key(),
    task_reference(),
    required("number", sa.Integer),
    initialization_reference(),
    required("content", sa.LargeBinary),
    sa.Column("expires_at", sa.Double),  # It is set once the version holds a removed example.
    sa.Column("created_at", sa.Double),  # This and the next three are null if 0.1.0 stored it.
    sa.Column("example_count", sa.Integer),
    sa.Column("quality", sa.JSON),
    sa.Column("suggestions", sa.JSON),  # The IDs of the examples to label next, the best first.
    sa.UniqueConstraint("task_pk", "number"),
    sqlite_autoincrement=True,
)

# A row says that a version answered. It has no foreign key, so that writing it locks no version.
uses = sa.Table(
    "uses",
    metadata,
    required("version_pk", sa.BigInteger, index=True),
    required("used_at", sa.Double, index=True),
)

requests = sa.Table(
    "requests",
    metadata,
    required("tenant", sa.Text, sa.ForeignKey("tenants.name")),
    required("idempotency_key", sa.Text),
    required("digest", sa.Text),
    task_reference(),
    sa.PrimaryKeyConstraint("tenant", "idempotency_key"),
    sa.Index("ix_requests_task", "task_pk"),
)

trainings = sa.Table(
    "trainings",
    metadata,
    primary_key(),
    required("tenant", sa.Text, sa.ForeignKey("tenants.name")),
    required("id", sa.Text),
    required("request", sa.JSON),
    required("created_at", sa.Double),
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

# Each task and each training has exactly one job, which an edit of the task queues again.
jobs = sa.Table(
    "jobs",
    metadata,
    primary_key(),
    required("queue", sa.Text),  # It is "adapt" or "train".
    required("tenant", sa.Text),
    sa.Column("task_pk", sa.BigInteger, sa.ForeignKey("tasks.pk", ondelete="CASCADE")),
    sa.Column("training_pk", sa.BigInteger, sa.ForeignKey("trainings.pk", ondelete="CASCADE")),
    required("status", sa.Text),
    required("queued_at", sa.Double),
    required("cost", sa.Double),  # An estimate of the work that is left.
    required("virtual_finish_time", sa.Double),  # The job with the lowest runs next.
    required("isolated", sa.Boolean),  # It runs in no batch, so a crash can be attributed to it.
    required("crashes", sa.Integer),
    required("lost_leases", sa.Integer),
    sa.Column("lease", sa.Text),
    sa.Column("lease_expires_at", sa.Double),
    sa.Column("outcome", sa.JSON),  # It holds the progress, the result or the error.
    sa.Index("ix_jobs_task_pk", "task_pk", unique=True),
    sparse_index("jobs", "training_pk"),
    sa.Index("ix_jobs_order", "status", "queue", "virtual_finish_time"),
    sa.Index("ix_jobs_backlog", "status", "queue", "tenant", "virtual_finish_time"),
    sqlite_autoincrement=True,
)
