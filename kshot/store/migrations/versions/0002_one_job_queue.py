"""Move all queue state into one table, track removed examples, and let versions be pinned."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

MOVE = """
    INSERT INTO jobs (
        queue, tenant, task_pk, training_pk, status, queued_at, cost, virtual_finish_time,
        isolated, crashes, lost_leases, lease, lease_expires_at, outcome
    )
"""
FROM_TASKS = """
    SELECT 'adapt', tenant, pk, NULL, status, queued_at, effort, turn,
        alone, crashes, restarts, lease, due_at, outcome
    FROM tasks ORDER BY pk
"""
FROM_TRAININGS = """
    SELECT 'train', tenant, NULL, pk, status, created_at, 0, 0,
        TRUE, 0, 0, lease, CASE WHEN status = 'running' THEN due_at END, report
    FROM trainings ORDER BY pk
"""
OLD_INDEXES = {
    "tasks": ["due_at", "lease", "queue", "backlog"],
    "trainings": ["due_at", "lease"],
}
OLD_COLUMNS = {
    "tasks": "status outcome queued_at lease due_at effort turn alone crashes restarts",
    "trainings": "status report attempts lease due_at",
}
NEW_NULLABLE_COLUMNS: dict[str, dict[str, Any]] = {
    "tasks": {
        "erase_at": sa.Double,
        "prune_at": sa.Double,
        "live_version": sa.Integer,
        "metadata": sa.JSON,
    },
    "versions": {
        "expires_at": sa.Double,
        "created_at": sa.Double,
        "example_count": sa.Integer,
        "quality": sa.JSON,
        "suggestions": sa.JSON,
    },
}


def create_sparse_index(table: str, column: str) -> None:
    given = sa.text(f"{column} IS NOT NULL")
    op.create_index(
        f"ix_{table}_{column}", table, [column], sqlite_where=given, postgresql_where=given
    )


def upgrade() -> None:
    op.create_table(
        "jobs",
        sa.Column("pk", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        sa.Column("queue", sa.Text(), nullable=False),
        sa.Column("tenant", sa.Text(), nullable=False),
        sa.Column("task_pk", sa.BigInteger(), sa.ForeignKey("tasks.pk", ondelete="CASCADE")),
        sa.Column(
            "training_pk", sa.BigInteger(), sa.ForeignKey("trainings.pk", ondelete="CASCADE")
        ),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("queued_at", sa.Double(), nullable=False),
        sa.Column("cost", sa.Double(), nullable=False),
        sa.Column("virtual_finish_time", sa.Double(), nullable=False),
        sa.Column("isolated", sa.Boolean(), nullable=False),
        sa.Column("crashes", sa.Integer(), nullable=False),
        sa.Column("lost_leases", sa.Integer(), nullable=False),
        sa.Column("lease", sa.Text()),
        sa.Column("lease_expires_at", sa.Double()),
        sa.Column("outcome", sa.JSON()),
        sa.Index("ix_jobs_task_pk", "task_pk", unique=True),
        sa.Index("ix_jobs_order", "status", "queue", "virtual_finish_time"),
        sa.Index("ix_jobs_backlog", "status", "queue", "tenant", "virtual_finish_time"),
        sqlite_autoincrement=True,
    )
    create_sparse_index("jobs", "training_pk")
    op.execute(MOVE + FROM_TASKS)
    op.execute(MOVE + FROM_TRAININGS)
    # Columns are dropped in place. Copying a table would cascade to the rows that refer to it.
    for table, columns in OLD_COLUMNS.items():
        for index in OLD_INDEXES[table]:
            op.drop_index(f"ix_{table}_{index}", table)
        for column in columns.split():
            op.drop_column(table, column)

    for table, column, default in [
        ("tasks", "removed_in", "0"),
        ("tasks", "erased_in", "0"),
        ("tasks", "revision", "1"),
        ("tasks", "kept_from", "0"),
        ("examples", "added_in", "1"),
    ]:
        op.add_column(table, sa.Column(column, sa.Integer, nullable=False, server_default=default))
    suggested = sa.Column("suggested", sa.Boolean, nullable=False, server_default=sa.false())
    op.add_column("examples", suggested)
    for table, kinds in NEW_NULLABLE_COLUMNS.items():
        for column, kind in kinds.items():
            op.add_column(table, sa.Column(column, kind))
    create_sparse_index("tasks", "erase_at")
    create_sparse_index("tasks", "prune_at")
    op.create_table(
        "uses",
        sa.Column("version_pk", sa.BigInteger(), nullable=False, index=True),
        sa.Column("used_at", sa.Double(), nullable=False, index=True),
    )
