"""Tenants: the owners of tasks, initializations and keys."""

import re

import sqlalchemy as sa

from kshot.store.database import hold
from kshot.store.errors import StoreError
from kshot.store.tables import tenants


def ensure(connection: sa.Connection, name: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}", name):
        raise StoreError(
            "a tenant's name has up to 64 letters, digits, dots, dashes and underscores"
        )
    hold(connection, "tenant", name)
    if not connection.scalar(sa.select(tenants).where(tenants.c.name == name)):
        connection.execute(tenants.insert().values(name=name))
