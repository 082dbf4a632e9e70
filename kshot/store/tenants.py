"""Tenants own tasks, trainings, initializations and keys."""

import re

import sqlalchemy as sa

from kshot.store.database import advisory_lock
from kshot.store.errors import StoreError
from kshot.store.tables import tenants


def ensure(connection: sa.Connection, name: str) -> None:
    """Create the tenant unless it exists."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}", name):
        raise StoreError(
            "a tenant's name has up to 64 letters, digits, dots, dashes and underscores"
        )
    advisory_lock(connection, "tenant", name)
    if not connection.scalar(sa.select(tenants).where(tenants.c.name == name)):
        connection.execute(tenants.insert().values(name=name))
