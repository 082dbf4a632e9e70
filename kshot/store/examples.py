"""The examples of a task's newest version, as they were sent."""

import json
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

import sqlalchemy as sa

from kshot.store.database import Row
from kshot.store.tables import embeddings, tasks
from kshot.store.tables import examples as table

FIELDS = table.c.id, table.c.digest, table.c.label, table.c.target, table.c.added_in
ITS_EMBEDDING = sa.and_(
    embeddings.c.task_pk == table.c.task_pk,
    embeddings.c.encoder == sa.bindparam("key"),
    embeddings.c.digest == table.c.digest,
)
NOTHING = sa.literal(b"", sa.LargeBinary)
OF_VERSION = (
    sa.select(
        *FIELDS,
        sa.case((embeddings.c.digest.is_(None), table.c.content), else_=NOTHING),
        table.c.pk,
    )
    .add_columns(embeddings.c.content)
    .join_from(table, tasks)
    .outerjoin(embeddings, ITS_EMBEDDING)
    .where(tasks.c.pk == sa.bindparam("task"), tasks.c.version == sa.bindparam("version"))
    .order_by(table.c.pk)
)
MAX_LISTED_BYTES = 2**25
INSERT = table.insert()


class StoredExample(NamedTuple):
    id: str
    digest: str
    label: str | int | None
    target: float | None
    content: bytes = b""
    pk: int = 0
    added_in: int = 1
    """This is the first version that holds the example."""

    @property
    def pair(self) -> tuple[str, str | int | None, float | None]:
        """Return what a model learns from the example: its input's digest and its answer."""
        return self.digest, self.label, self.target


def add(connection: sa.Connection, task_pk: int, examples: Sequence[StoredExample]) -> None:
    rows = [
        {"task_pk": task_pk, "id": e.id, "digest": e.digest, "target": e.target}
        | {"added_in": e.added_in}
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
    """Return the examples whose `pk` is above `after`, in the order that they were added."""
    body = table.c.content if content else NOTHING
    query = sa.select(*FIELDS, body, table.c.pk).order_by(table.c.pk).limit(limit)
    return decode(connection.execute(query.where(table.c.task_pk == task_pk, table.c.pk > after)))


def sizes(
    connection: sa.Connection, task_pk: int, after: int = 0, limit: int | None = None
) -> list[int]:
    """Return the length in bytes of each example's input, in the order of `read`."""
    query = sa.select(sa.func.length(table.c.content)).order_by(table.c.pk).limit(limit)
    return list(connection.scalars(query.where(table.c.task_pk == task_pk, table.c.pk > after)))


def fitting(connection: sa.Connection, task_pk: int, after: int, limit: int) -> int:
    """Return how many of the next `limit` examples fit on one page."""
    totals = accumulate(sizes(connection, task_pk, after, limit))
    return max(1, sum(total <= MAX_LISTED_BYTES for total in totals))


def of_version(
    connection: sa.Connection, task_pk: int, version: int, encoder: str
) -> tuple[list[StoredExample], dict[str, bytes]]:
    """Return the examples, and their stored embeddings by digest.

    The content of an example that has an embedding is not read. There are no examples if
    `version` is no longer the task's newest.
    """
    rows = connection.execute(
        OF_VERSION, {"task": task_pk, "version": version, "key": encoder}
    ).all()
    return decode(rows), {row.digest: row[-1] for row in rows if row[-1]}


def decode(rows: Iterable[Row]) -> list[StoredExample]:
    return [
        StoredExample(id, digest, label and json.loads(label), target, content, pk, added_in)
        for id, digest, label, target, added_in, content, pk, *_ in rows
    ]


def contents(connection: sa.Connection, pks: Sequence[int]) -> dict[str, bytes]:
    """Return the inputs of these examples, by their digests."""
    rows = connection.execute(sa.select(table.c.digest, table.c.content).where(table.c.pk.in_(pks)))
    return {row.digest: row.content for row in rows}


def relabel(connection: sa.Connection, examples: Sequence[StoredExample]) -> None:
    query = table.update().where(table.c.pk == sa.bindparam("row"))
    connection.execute(query, [{"row": e.pk, "label": json.dumps(e.label)} for e in examples])
