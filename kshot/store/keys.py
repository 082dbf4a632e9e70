"""API keys. Only their hashes are kept; a key is random enough to need no slow hash."""

import hashlib
import secrets
import time
from collections.abc import Sequence

import sqlalchemy as sa

from kshot.store import tenants
from kshot.store.database import Row
from kshot.store.errors import NotFoundError
from kshot.store.tables import keys

STALE_SECONDS = 0.1
"""A replica may cache a key for this long, so whoever changes keys waits this long."""
LIVE = keys.c.revoked_at.is_(None)
BY_DIGEST = sa.select(keys.c.tenant, keys.c.predict_only).where(
    keys.c.digest == sa.bindparam("digest"), LIVE
)
ANY = sa.select(keys.c.id).limit(1)


def digest_of(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()


def create(connection: sa.Connection, tenant: str, predict_only: bool = False) -> str:
    """Return a new key of the form `kshot_<id>_<secret>`. It can't be read again."""
    tenants.ensure(connection, tenant)
    id = secrets.token_hex(6)
    key = f"kshot_{id}_{secrets.token_hex(24)}"
    row = {"id": id, "tenant": tenant, "digest": digest_of(key), "predict_only": predict_only}
    connection.execute(keys.insert(), row | {"created_at": time.time()})
    return key


def find(connection: sa.Connection, key: str) -> Row | None:
    return connection.execute(BY_DIGEST, {"digest": digest_of(key)}).first()


def ever_made(connection: sa.Connection) -> bool:
    """Return whether a key was ever created, so that revoking all doesn't open the service."""
    return connection.scalar(ANY) is not None


def listed(connection: sa.Connection) -> Sequence[Row]:
    return connection.execute(sa.select(keys).order_by(keys.c.created_at)).all()


def revoke(connection: sa.Connection, id_or_key: str) -> None:
    that = sa.or_(keys.c.id == id_or_key, keys.c.digest == digest_of(id_or_key))
    when = sa.func.coalesce(keys.c.revoked_at, time.time())
    if not connection.execute(keys.update().where(that).values(revoked_at=when)).rowcount:
        raise NotFoundError("there is no such key; kshot keys list shows their IDs")
