"""Connections, transactions and migrations, with one interface for SQLite and PostgreSQL."""

import json
import zlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.util import CommandError

from kshot.store.errors import StoreError, TooLargeError
from kshot.store.sqlite import SQLiteFile

Row = sa.Row[*tuple[Any, ...]]
Result = TypeVar("Result")

FILE_NAME = "kshot.db"
MAX_BLOB_BYTES = 500 * 10**6
"""PostgreSQL sends a value as two characters a byte, in a message of at most 1 GiB."""


def check_blob(content: bytes, name: str) -> bytes:
    """Return `content`, unless it is too large to be read back once it is stored."""
    if len(content) > MAX_BLOB_BYTES:
        raise TooLargeError(
            f"the {name} takes {len(content):,} bytes, and the limit is {MAX_BLOB_BYTES:,}"
        )
    return content


def to_json(value: Any) -> str:
    """Serialize NaN and infinity as null, because JSON has no such numbers."""
    try:
        return json.dumps(value, allow_nan=False)
    except ValueError:
        return json.dumps(from_json(json.dumps(value)))


def from_json(text: str | bytes) -> Any:
    return json.loads(text, parse_constant=lambda _: None)


def advisory_lock(connection: sa.Connection, *name: str) -> None:
    """Make other transactions that lock this name wait until this one ends.

    Unlike a row lock, it covers rows that don't exist yet. SQLite needs none, because it has one
    writer at a time.
    """
    if connection.dialect.name == "postgresql":
        key = zlib.crc32(repr(name).encode())
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(key)))


class Database:
    """The SQLite file in `data_dir`, or the database at `database_url` if that is given."""

    def __init__(self, data_dir: Path, database_url: str | None = None) -> None:
        default = sa.URL.create("sqlite", database=str(data_dir / FILE_NAME))
        url = sa.make_url(database_url or default)
        options: dict[str, Any] = {"pool_size": 10, "hide_parameters": True}
        options |= {"json_serializer": to_json, "json_deserializer": from_json}
        self.file = SQLiteFile(url, options) if url.get_backend_name() == "sqlite" else None
        if self.file:
            self.engine = self._reader = self.file.engine
            self._write = self.file.write
        else:
            from kshot.store.postgresql import PostgreSQLServer

            server = PostgreSQLServer(url, options)
            self.engine, self._write = server.engine, server.write
            self._reader = self.engine.execution_options(isolation_level="AUTOCOMMIT")

    def read(self) -> sa.Connection:
        """Return a connection on which each statement sees all that was committed before it."""
        return self._reader.connect()

    def write(self, durable: bool = True) -> AbstractContextManager[sa.Connection]:
        """Begin a transaction. If it is not `durable`, a power cut may undo all of it."""
        return self._write(durable)

    def erase(self, change: Callable[[sa.Connection], Result]) -> Result:
        """Run a transaction that deletes users' data, and remove that data from SQLite's files.

        It works on a full disk too. There `change` runs a second time, after a rollback.
        """
        if self.file:
            return self.file.erase(change)
        with self.write() as connection:
            return change(connection)

    def is_full(self, connection: sa.Connection) -> bool:
        """Return whether SQLite's disk has no room for new data."""
        return bool(self.file and self.file.is_full(connection))

    def migrate(self, revision: str = "head") -> None:
        """Bring the tables to this revision. Processes that start together wait for each other."""
        config = Config()
        folder = str(Path(__file__).with_name("migrations"))
        config.set_main_option("script_location", folder.replace("%", "%%"))
        with self._write(durable=True, unlimited=True) as connection:
            advisory_lock(connection, "migrations")
            config.attributes["connection"] = connection
            try:
                command.upgrade(config, revision)
            except CommandError as error:
                raise StoreError(f"the database is from a newer kshot ({error})") from error
