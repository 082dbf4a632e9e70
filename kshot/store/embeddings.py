"""A task's encoded inputs are stored, so that an edit encodes only what is new."""

from collections.abc import Mapping

import sqlalchemy as sa

from kshot.store.tables import embeddings as table
from kshot.store.tables import examples

OF_TASK = table.c.task_pk == sa.bindparam("task")
OF_NAMES = sa.select(table.c.digest, table.c.content).where(
    OF_TASK,
    table.c.encoder == sa.bindparam("key"),
    table.c.digest.not_in(sa.select(examples.c.digest).filter_by(task_pk=sa.bindparam("task"))),
)
STORED = sa.select(table.c.encoder, table.c.digest).where(OF_TASK)
ERASE = table.delete().where(
    OF_TASK, table.c.encoder == sa.bindparam("key"), table.c.digest == sa.bindparam("input")
)
INSERT = table.insert()


def of_names(connection: sa.Connection, task_pk: int, encoder: str) -> dict[str, bytes]:
    """Return the embeddings of the labels' names, by each name's digest."""
    rows = connection.execute(OF_NAMES, {"task": task_pk, "key": encoder})
    return {row.digest: row.content for row in rows}


def missing(connection: sa.Connection, task_pk: int, encoder: str) -> dict[int, int]:
    """Return the size in bytes of each example that has no embedding, by the example's `pk`."""
    done = sa.select(table.c.digest).filter_by(task_pk=task_pk, encoder=encoder)
    query = sa.select(examples.c.pk, sa.func.length(examples.c.content))
    query = query.where(examples.c.task_pk == task_pk, examples.c.digest.not_in(done))
    return {row[0]: row[1] for row in connection.execute(query.order_by(examples.c.pk))}


def add(connection: sa.Connection, task_pk: int, encoder: str, new: Mapping[str, bytes]) -> None:
    """Store those embeddings that are not stored yet. The caller has locked the task."""
    stored = set(map(tuple, connection.execute(STORED, {"task": task_pk})))
    if rows := [
        {"task_pk": task_pk, "encoder": encoder, "digest": digest, "content": content}
        for digest, content in new.items()
        if (encoder, digest) not in stored
    ]:
        connection.execute(INSERT, rows)


def keep_only(
    connection: sa.Connection, task_pk: int, encoder: str, wanted: Mapping[str, bytes]
) -> None:
    """Make `wanted` the only embeddings of the task."""
    if stale := [
        {"task": task_pk, "key": key, "input": digest}
        for key, digest in connection.execute(STORED, {"task": task_pk})
        if key != encoder or digest not in wanted
    ]:
        connection.execute(ERASE, stale)
    add(connection, task_pk, encoder, wanted)
