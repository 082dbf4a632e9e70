"""A task's examples as they were sent."""

import json
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from store.database import Row
from store.tables import examples as table
from store.tables import tasks

FIELDS = table.c.id, table.c.digest, table.c.label, table.c.target
OF_VERSION = (
    sa.select(*FIELDS, table.c.content, table.c.pk)
    .join_from(table, tasks)
    .where(tasks.c.pk == sa.bindparam("task"), tasks.c.version == sa.bindparam("version"))
    .order_by(table.c.pk)
)
INSERT = table.insert()


class StoredExample(NamedTuple):
    id: str
    digest: str
    label: str | int | None
    target: float | None
    content: bytes = b""
    pk: int = 0


def add(connection: sa.Connection, task_pk: int, examples: Sequence[StoredExample]) -> None:
    rows = [
        {"task_pk": task_pk, "id": e.id, "digest": e.digest, "target": e.target}
        | {"label": None if e.label is None else json.dumps(e.label), "content": e.content}
        for e in examples
    ]
    connection.execute(INSERT, rows)


def read(
    connection: sa.Connection,
    task_pk: int,
    content: bool = True,
    after: int = 0,
    limit: int | None = None,
) -> list[StoredExample]:
    """In the order that they were added."""
    body = table.c.content if content else sa.literal(b"", sa.LargeBinary)
    query = sa.select(*FIELDS, body, table.c.pk).order_by(table.c.pk).limit(limit)
    return decoded(connection.execute(query.where(table.c.task_pk == task_pk, table.c.pk > after)))


def of_version(connection: sa.Connection, task_pk: int, version: int) -> list[StoredExample]:
    """None at all if `version` is no longer the task's newest."""
    return decoded(connection.execute(OF_VERSION, {"task": task_pk, "version": version}))


def decoded(rows: Iterable[Row]) -> list[StoredExample]:
    return [
        StoredExample(id, digest, label and json.loads(label), target, content, pk)
        for id, digest, label, target, content, pk in rows
    ]


def contents(connection: sa.Connection, pks: Sequence[int]) -> dict[str, bytes]:
    """These examples' inputs, by their digests."""
    rows = connection.execute(sa.select(table.c.digest, table.c.content).where(table.c.pk.in_(pks)))
    return {row.digest: row.content for row in rows}


def remove(connection: sa.Connection, task_pk: int, id: str | None = None) -> None:
    """One example, or all."""
    query = table.delete().where(table.c.task_pk == task_pk)
    connection.execute(query if id is None else query.where(table.c.id == id))


def relabel(connection: sa.Connection, examples: Sequence[StoredExample]) -> None:
    query = table.update().where(table.c.pk == sa.bindparam("row"))
    connection.execute(query, [{"row": e.pk, "label": json.dumps(e.label)} for e in examples])
