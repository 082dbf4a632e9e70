"""PostgreSQL, with time limits so that neither a frozen replica nor a frozen server hangs us."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
import sqlalchemy as sa

SERVER_LIMITS = {
    "lock_timeout": "2s",
    "statement_timeout": "30s",
    "idle_in_transaction_session_timeout": "15s",
    "tcp_user_timeout": "15s",  # This ends a client that stops reading in the middle of a reply.
}
"""Each applies unless the server, the role or the URL sets a limit of its own."""
SET_LIMIT = "SELECT set_config(%(name)s, %(limit)s, false) WHERE current_setting(%(name)s) = '0'"
STATEMENT_LIMIT = "SELECT setting::int / 1000.0 FROM pg_settings WHERE name = 'statement_timeout'"
PING_SECONDS = 3
CONNECT_OPTIONS = {"connect_timeout": 5, "keepalives_idle": 10, "tcp_user_timeout": 20_000}


class TimedConnection(psycopg.Connection[Any]):
    """A connection that closes itself when a reply takes longer than `timeout` seconds.

    TCP can't detect a frozen server, because that server's kernel still acknowledges packets.
    """

    timeout: float | None = PING_SECONDS

    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        try:
            return super().wait(gen, interval, timeout or self.timeout)
        except psycopg.OperationalError as error:
            if error.sqlstate is None:  # The server did not send this error.
                self.pgconn.finish()
            raise


def connect(_: Any, record: Any, arguments: Any, options: Any) -> TimedConnection:
    connection = TimedConnection.connect(*arguments, **CONNECT_OPTIONS | options)
    for name, limit in SERVER_LIMITS.items():
        connection.execute(SET_LIMIT, {"name": name, "limit": limit})
    ((seconds,),) = connection.execute(STATEMENT_LIMIT)
    record.info["timeout"] = float(seconds) + PING_SECONDS
    connection.commit()
    return connection


class PostgreSQLServer:
    def __init__(self, url: sa.URL, options: dict[str, Any]) -> None:
        url = url.set(drivername="postgresql+psycopg")
        self.engine = sa.create_engine(url, pool_pre_ping=True, **options)
        sa.event.listen(self.engine, "do_connect", connect)

        # The pool pings a connection between these two events, and a ping gets less time.
        @sa.event.listens_for(self.engine, "checkin")
        def shorten_timeout(connection: TimedConnection | None, record: Any) -> None:
            if connection:
                connection.timeout = PING_SECONDS

        @sa.event.listens_for(self.engine, "checkout")
        def lengthen_timeout(connection: TimedConnection, record: Any, _: Any) -> None:
            connection.timeout = record.info["timeout"]

    @contextmanager
    def write(self, durable: bool, unlimited: bool = False) -> Iterator[sa.Connection]:
        """Begin a transaction. In an `unlimited` one, statements may take any time."""
        with self.engine.begin() as connection:
            if not durable:
                connection.exec_driver_sql("SET LOCAL synchronous_commit = off")
            if unlimited:
                connection.exec_driver_sql("SET LOCAL lock_timeout = 0")
                connection.exec_driver_sql("SET LOCAL statement_timeout = 0")
                driver: Any = connection.connection.driver_connection
                driver.timeout = None
            yield connection
