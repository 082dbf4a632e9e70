"""PostgreSQL's time limits. The URLs shorten them, as an operator may."""

import os
import signal
from contextlib import contextmanager

import pytest
from sqlalchemy.exc import DBAPIError, OperationalError

from harness.servers import eventually
from kshot.store import postgresql as postgresql_module
from kshot.store.database import Database, advisory_lock


@pytest.fixture
def connect(postgresql, tmp_path):
    url = postgresql.new_database()
    return lambda limit="": Database(tmp_path, url + (limit and f"?options=-c%20{limit}"))


def backend_pid(connection):
    return connection.exec_driver_sql("SELECT pg_backend_pid()").scalar_one()


@contextmanager
def frozen(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def test_every_connection_has_the_limits_unless_the_url_sets_its_own(connect):
    expected = postgresql_module.SERVER_LIMITS | {"lock_timeout": "7s", "tcp_user_timeout": "15000"}
    with connect("lock_timeout%3D7s").read() as connection:
        shown = {name: connection.exec_driver_sql(f"SHOW {name}").scalar() for name in expected}
    assert shown == expected


def test_a_frozen_replica_holds_its_locks_only_for_a_while(connect):
    stuck, other = connect("idle_in_transaction_session_timeout%3D1s"), connect("lock_timeout%3D50")

    def lock(name):
        with other.write() as connection:
            advisory_lock(connection, name)
        return True

    with pytest.raises(DBAPIError), stuck.write() as connection:
        advisory_lock(connection, "a task")
        with pytest.raises(OperationalError, match="lock timeout"):
            lock("a task")
        assert lock("another task")
        eventually(lambda: lock("a task"), 20, [OperationalError])


def test_a_frozen_server_process_hangs_neither_a_statement_nor_the_pool(connect, monkeypatch):
    monkeypatch.setattr(postgresql_module, "PING_SECONDS", 0.5)
    database = connect("statement_timeout%3D500")
    with (
        database.read() as connection,
        frozen(backend_pid(connection)),
        pytest.raises(OperationalError),
    ):
        backend_pid(connection)
    with database.read() as connection:
        pooled = backend_pid(connection)
    with frozen(pooled), database.read() as connection:
        assert backend_pid(connection) != pooled
