"""The examples of a task's newest version, as they were sent."""

import json
import re
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import sqlalchemy as sa

from kshot.store.database import Row
from kshot.store.tables import embeddings, tasks
from kshot.store.tables import examples as table

Filter = sa.ColumnElement[bool]

ALL: Filter = sa.true()
FIELDS = (
    *(table.c[name] for name in ("id", "digest", "label", "target", "pk", "added_in", "suggested")),
    sa.func.length(table.c.content),
)
IS_UNLABELED = sa.and_(table.c.label.is_(None), table.c.target.is_(None))
ITS_EMBEDDING = sa.and_(
    embeddings.c.task_pk == table.c.task_pk,
    embeddings.c.encoder == sa.bindparam("key"),
    embeddings.c.digest == table.c.digest,
)
NOTHING = sa.literal(b"", sa.LargeBinary)
OF_VERSION = (
    sa.select(*FIELDS, sa.case((embeddings.c.digest.is_(None), table.c.content), else_=NOTHING))
    .add_columns(embeddings.c.content)
    .outerjoin_from(tasks, table)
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
    suggested: bool = False
    """Whether it got its answer after it had been unlabelled in its task."""
    size: int = 0
    """This is the length of its content, even if that has not been read."""

    @property
    def is_labelled(self) -> bool:
        return self.label is not None or self.target is not None

    @property
    def pair(self) -> tuple[str, str | int | None, float | None]:
        """Return what a model learns from the example: its input's digest and its answer."""
        return self.digest, self.label, self.target


def answer_columns(example: StoredExample) -> dict[str, Any]:
    label = None if example.label is None else json.dumps(example.label)
    return {"label": label, "target": example.target, "suggested": example.suggested}


def add(connection: sa.Connection, task_pk: int, examples: Sequence[StoredExample]) -> None:
    if rows := [
        {"task_pk": task_pk, "id": e.id, "digest": e.digest, "content": e.content}
        | {"added_in": e.added_in, **answer_columns(e)}
        for e in examples
    ]:
        connection.execute(INSERT, rows)


def set_answers(connection: sa.Connection, examples: Sequence[StoredExample]) -> None:
    if rows := [{"row": example.pk, **answer_columns(example)} for example in examples]:
        connection.execute(table.update().where(table.c.pk == sa.bindparam("row")), rows)


def matching(
    label: str | None = None, unlabeled: bool | None = None, ids: Sequence[str] | None = None
) -> Filter:
    """Return a filter for `read` and `page`. The label `"7"` matches the integer 7 too."""
    conditions: list[Filter] = []
    if label is not None:
        is_integer = re.fullmatch(r"-?[0-9]+", label) is not None
        conditions.append(table.c.label.in_([json.dumps(label), *[label] * is_integer]))
    if unlabeled is not None:
        conditions.append(IS_UNLABELED if unlabeled else ~IS_UNLABELED)
    if ids is not None:
        conditions.append(table.c.id.in_(ids))
    return sa.and_(ALL, *conditions)


def read(
    connection: sa.Connection,
    task_pk: int,
    content: bool = True,
    after: int = 0,
    limit: int | None = None,
    where: Filter = ALL,
) -> list[StoredExample]:
    """Return the examples whose `pk` is above `after`, in the order that they were added."""
    query = sa.select(*FIELDS, table.c.content if content else NOTHING)
    query = query.where(table.c.task_pk == task_pk, table.c.pk > after, where)
    return decode(connection.execute(query.order_by(table.c.pk).limit(limit)))


def fitting(examples: Iterable[StoredExample]) -> int:
    """Return how many of these examples fit on one page."""
    totals = accumulate(example.size for example in examples)
    return max(1, sum(total <= MAX_LISTED_BYTES for total in totals))


def page(
    connection: sa.Connection, task_pk: int, after: int, limit: int | None, where: Filter = ALL
) -> list[StoredExample]:
    """Return as many of the next `limit` examples as fit on one page."""
    count = fitting(read(connection, task_pk, False, after, limit, where))
    return read(connection, task_pk, True, after, count, where)


def unlabeled_among(
    connection: sa.Connection, task_pk: int, ids: Sequence[str], limit: int
) -> list[StoredExample]:
    """Return the first of `ids` that are unlabelled, as many of `limit` as fit on one page."""

    def in_order(wanted: Sequence[str], content: bool) -> list[StoredExample]:
        where = matching(unlabeled=True, ids=wanted)
        found = {e.id: e for e in read(connection, task_pk, content, where=where)}
        return [found[id] for id in wanted if id in found]

    first = in_order(ids, content=False)[:limit]
    return in_order([example.id for example in first[: fitting(first)]], content=True)


def of_version(
    connection: sa.Connection, task_pk: int, version: int, encoder: str
) -> tuple[list[StoredExample], dict[str, bytes]] | None:
    """Return the examples, and their stored embeddings by digest.

    The content of an example that has an embedding is not read. The result is `None` if `version`
    is no longer the task's newest.
    """
    rows = connection.execute(
        OF_VERSION, {"task": task_pk, "version": version, "key": encoder}
    ).all()
    if not rows:
        return None
    return decode(row for row in rows if row.pk), {row.digest: row[-1] for row in rows if row[-1]}


def decode(rows: Iterable[Row]) -> list[StoredExample]:
    return [
        StoredExample(id, digest, label and json.loads(label), target, content, pk, *rest)
        for id, digest, label, target, pk, *rest, content in (
            row[: len(FIELDS) + 1] for row in rows
        )
    ]


def contents(connection: sa.Connection, pks: Sequence[int]) -> dict[str, bytes]:
    """Return the inputs of these examples, by their digests."""
    rows = connection.execute(sa.select(table.c.digest, table.c.content).where(table.c.pk.in_(pks)))
    return {row.digest: row.content for row in rows}
