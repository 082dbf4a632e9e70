"""A task's examples as they were sent, and their embeddings."""

import json
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from store.tables import embeddings
from store.tables import examples as table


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
    connection.execute(table.insert(), rows)


def read(
    connection: sa.Connection,
    task_pk: int,
    content: bool = True,
    after: int = 0,
    limit: int | None = None,
) -> list[StoredExample]:
    """In the order that they were added."""
    body = table.c.content if content else sa.literal(b"", sa.LargeBinary)
    query = sa.select(table.c.id, table.c.digest, table.c.label, table.c.target, body, table.c.pk)
    query = query.where(table.c.task_pk == task_pk, table.c.pk > after).order_by(table.c.pk)
    return [
        StoredExample(id, digest, label and json.loads(label), *rest)
        for id, digest, label, *rest in connection.execute(query.limit(limit))
    ]


def remove(connection: sa.Connection, task_pk: int, id: str | None = None) -> None:
    """One example, or all."""
    query = table.delete().where(table.c.task_pk == task_pk)
    connection.execute(query if id is None else query.where(table.c.id == id))


def relabel(connection: sa.Connection, examples: Sequence[StoredExample]) -> None:
    query = table.update().where(table.c.pk == sa.bindparam("row"))
    connection.execute(query, [{"row": e.pk, "label": json.dumps(e.label)} for e in examples])


def read_embeddings(connection: sa.Connection, task_pk: int, encoder: str) -> dict[str, bytes]:
    query = sa.select(embeddings.c.digest, embeddings.c.content)
    rows = connection.execute(query.filter_by(task_pk=task_pk, encoder=encoder))
    return {row.digest: row.content for row in rows}


def keep_embeddings(
    connection: sa.Connection,
    task_pk: int,
    encoder: str,
    new: Mapping[str, bytes],
    used: Collection[str],
) -> None:
    """Store the `new` ones, and erase all that the task has no `used` digest for."""
    mine = embeddings.c.task_pk == task_pk
    stored = connection.execute(
        sa.select(embeddings.c.encoder, embeddings.c.digest).where(mine)
    ).all()
    if stale := [{"e": e, "d": d} for e, d in stored if e != encoder or d not in used or d in new]:
        that = embeddings.c.encoder == sa.bindparam("e"), embeddings.c.digest == sa.bindparam("d")
        connection.execute(embeddings.delete().where(mine, *that), stale)
    if new:
        rows = [{"digest": digest, "content": content} for digest, content in new.items()]
        connection.execute(embeddings.insert().values(task_pk=task_pk, encoder=encoder), rows)
