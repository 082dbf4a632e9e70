"""Connections and transactions, alike on SQLite and PostgreSQL."""

import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.util import CommandError

from kshot.store.errors import StoreError

Row = sa.Row[*tuple[Any, ...]]
PRAGMAS = ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON", "secure_delete=ON")
# A server that vanishes without closing its connections is given up on after about 20 s.
POSTGRESQL_OPTIONS = {"connect_timeout": 5, "keepalives_idle": 10, "tcp_user_timeout": 20_000}


def hold(connection: sa.Connection, *name: str) -> None:
    """Keep others that hold this name waiting until the transaction ends.

    It covers rows that don't exist yet. SQLite has one writer at a time anyway.
    """
    if connection.dialect.name == "postgresql":
        connection.execute(
            sa.select(sa.func.pg_advisory_xact_lock(zlib.crc32(repr(name).encode())))
        )


class Database:
    def __init__(self, data_dir: Path, database_url: str | None = None) -> None:
        if not database_url:
            data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        default = sa.URL.create("sqlite", database=str(data_dir / "kshot.db"))
        url = sa.make_url(database_url or default)
        self.sqlite = url.get_backend_name() == "sqlite"
        self.engine = sa.create_engine(
            url if self.sqlite else url.set(drivername="postgresql+psycopg"),
            connect_args={"timeout": 30} if self.sqlite else POSTGRESQL_OPTIONS,
            pool_pre_ping=not self.sqlite,
            pool_size=10,
            hide_parameters=True,
        )
        self._reader = self.engine
        if not self.sqlite:
            self._reader = self.engine.execution_options(isolation_level="AUTOCOMMIT")
        # Threads queue here, since SQLite's own waiting is a sleep.
        self._writer = threading.Lock()
        if self.sqlite:
            sa.event.listen(self.engine, "connect", self._configure_sqlite)

    @staticmethod
    def _configure_sqlite(connection: Any, _: Any) -> None:
        connection.isolation_level = None
        for pragma in PRAGMAS:
            connection.execute(f"PRAGMA {pragma}")

    def read(self) -> sa.Connection:
        """Each statement sees the database as it is when that statement starts."""
        return self._reader.connect()

    @contextmanager
    def write(self, durable: bool = True) -> Iterator[sa.Connection]:
        """A transaction. One that isn't `durable` may be undone, whole, by a power cut."""
        if not self.sqlite:
            with self.engine.begin() as connection:
                if not durable:
                    connection.exec_driver_sql("SET LOCAL synchronous_commit = off")
                yield connection
            return
        with self._writer, self.engine.begin() as connection:
            connection.exec_driver_sql(f"PRAGMA synchronous={'FULL' if durable else 'NORMAL'}")
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def scrub(self) -> None:
        """Deleted rows are overwritten in SQLite's file, but its log keeps copies until this."""
        if self.sqlite:
            with self._writer, self.engine.connect() as connection:
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    def migrate(self, revision: str = "head") -> None:
        config = Config()
        folder = str(Path(__file__).with_name("migrations"))
        config.set_main_option("script_location", folder.replace("%", "%%"))
        with self.write() as connection:
            hold(connection, "migrations")
            config.attributes["connection"] = connection
            try:
                command.upgrade(config, revision)
            except CommandError as error:
                raise StoreError(f"the database is from a newer kshot ({error})") from error
