"""Stored initializations. They never change; a name points to the version that last took it."""

import time
from collections.abc import Sequence
from typing import Any, Literal

import sqlalchemy as sa

from kshot.store import tenants
from kshot.store.database import Row, advisory_lock, check_blob
from kshot.store.errors import ConflictError, NotFoundError
from kshot.store.tables import initializations as table
from kshot.store.tables import tasks, versions

Naming = Literal["always", "if new", "never"]

SUMMARY = (table.c.pk, table.c.tenant, table.c.name, table.c.version, table.c.named_at)
PRECEDENCE = (table.c.tenant.is_(None), table.c.named_at.desc())


def visible(tenant: object) -> sa.ColumnElement[bool]:
    return sa.or_(table.c.tenant == tenant, table.c.tenant.is_(None))


VERSIONS = (
    sa.select(*SUMMARY)
    .where(visible(sa.bindparam("tenant")), table.c.name == sa.bindparam("name"))
    .order_by(*PRECEDENCE)
)


def named(reference: str) -> sa.ColumnElement[bool]:
    name, pinned, version = reference.partition("@")
    return sa.and_(table.c.name == name, table.c.version == version if pinned else sa.true())


def add(
    connection: sa.Connection,
    tenant: str | None,
    version: str,
    card: dict[str, Any],
    content: bytes,
    naming: Naming,
) -> None:
    """Store an initialization unless it is there. `naming` says whether its name moves to it."""
    check_blob(content, "initialization")
    advisory_lock(connection, "initializations")
    if tenant is not None:
        tenants.ensure(connection, tenant)
    same = sa.and_(
        table.c.tenant == tenant, table.c.name == card["name"], table.c.version == version
    )
    if not connection.scalar(sa.select(table.c.pk).where(same)):
        row = {"tenant": tenant, "name": card["name"], "version": version, "card": card}
        named_at = None if naming == "never" else time.time()
        connection.execute(table.insert(), row | {"content": content, "named_at": named_at})
    elif naming == "always":
        connection.execute(table.update().where(same).values(named_at=time.time()))


def find(connection: sa.Connection, tenant: str | None, reference: str) -> Row:
    """Look up `name` or `name@version`. The tenant's own initialization shadows a shared one."""
    name, _, version = reference.partition("@")
    for row in connection.execute(VERSIONS, {"tenant": tenant, "name": name}).all():
        if version == row.version or (not version and row.named_at):
            return row
    raise NotFoundError("there is no such initialization")


def card(connection: sa.Connection, pk: int) -> dict[str, Any]:
    return dict(connection.execute(sa.select(table.c.card).where(table.c.pk == pk)).scalar_one())


def content(connection: sa.Connection, pk: int) -> bytes:
    stored = connection.scalar(sa.select(table.c.content).where(table.c.pk == pk))
    if stored is None:
        raise NotFoundError("the initialization has been deleted")
    return bytes(stored)


def current(connection: sa.Connection, tenant: str | None) -> Sequence[Row]:
    """Return the initialization that each name means to this tenant, sorted by name."""
    query = (
        sa.select(*SUMMARY, table.c.card)
        .where(visible(tenant), table.c.named_at.is_not(None))
        .order_by(*PRECEDENCE)
    )
    by_name = {row.name: row for row in reversed(connection.execute(query).all())}
    return [by_name[name] for name in sorted(by_name)]


def delete(connection: sa.Connection, tenant: str, reference: str) -> None:
    """Delete one version of a tenant's own initialization, or all versions of a bare name."""
    own = sa.select(table.c.pk).where(table.c.tenant == tenant, named(reference))
    if not connection.scalar(own.limit(1)) and find(connection, tenant, reference):
        raise ConflictError("this initialization is shared by all tenants, so it stays")
    for users in (tasks, versions):
        using = sa.select(users.c.pk).where(users.c.initialization_pk.in_(own))
        if connection.scalar(using.limit(1)):
            raise ConflictError("tasks use this initialization; delete them first")
    connection.execute(table.delete().where(table.c.pk.in_(own)))
