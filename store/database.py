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

from store.settings import Settings

Row = sa.Row[*tuple[Any, ...]]
PRAGMAS = ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON", "secure_delete=ON")


def hold(connection: sa.Connection, *name: str) -> None:
    """Keep others that hold this name waiting until the transaction ends.

    It covers rows that don't exist yet. SQLite has one writer at a time anyway.
    """
    if connection.dialect.name == "postgresql":
        connection.execute(
            sa.select(sa.func.pg_advisory_xact_lock(zlib.crc32(repr(name).encode())))
        )


class Database:
    def __init__(self, settings: Settings) -> None:
        if not settings.database_url:
            settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        default = sa.URL.create("sqlite", database=str(settings.data_dir / "kshot.db"))
        url = sa.make_url(settings.database_url or default)
        self.sqlite = url.get_backend_name() == "sqlite"
        self.engine = sa.create_engine(
            url if self.sqlite else url.set(drivername="postgresql+psycopg"),
            connect_args={"timeout": 30} if self.sqlite else {"connect_timeout": 5},
            pool_pre_ping=not self.sqlite,
            pool_size=10,
            hide_parameters=True,
        )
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
        return self.engine.connect()

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        """A transaction that is durable once the block has ended."""
        if not self.sqlite:
            with self.engine.begin() as connection:
                yield connection
            return
        with self._writer, self.engine.begin() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def migrate(self) -> None:
        config = Config()
        folder = str(Path(__file__).with_name("migrations"))
        config.set_main_option("script_location", folder.replace("%", "%%"))
        with self.write() as connection:
            hold(connection, "migrations")
            config.attributes["connection"] = connection
            command.upgrade(config, "head")

    def ping(self) -> None:
        with self.read() as connection:
            connection.execute(sa.select(1))
