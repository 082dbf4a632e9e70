"""SQLite's files: privacy, erasing beside a reader or on a full disk, and backups."""

import resource
import sqlite3
import subprocess
import threading
from contextlib import closing

import pytest
from typer.testing import CliRunner

from kshot.cli import app
from kshot.store.database import Database
from kshot.store.errors import StoreError

SECRET = b"zq-secret-"


@pytest.fixture
def store(tmp_path):
    database = Database(tmp_path)
    with database.write() as connection:
        connection.exec_driver_sql("CREATE TABLE notes (content)")
    yield database
    database.engine.dispose()


def insert(database, content):
    with database.write() as connection:
        connection.exec_driver_sql("INSERT INTO notes VALUES (?)", (content,))


def erase_all(database):
    database.erase(lambda connection: connection.exec_driver_sql("DELETE FROM notes WHERE true"))


def is_full(database):
    with database.read() as connection:
        return database.is_full(connection)


def is_on_disk(folder):
    """Another process reads the files, because closing one here would drop SQLite's locks."""
    return subprocess.run(["grep", "-rqa", SECRET, folder]).returncode == 0


def test_the_files_are_private_in_a_folder_that_exists_even_if_they_were_not(tmp_path, store):
    def modes():
        return {path.name: path.stat().st_mode & 0o777 for path in tmp_path.iterdir()}

    store.file.maintain()
    private = {f"kshot.db{suffix}": 0o600 for suffix in ("", "-wal", "-shm", "-reserve")}
    assert modes() == private
    for suffix in ("", "-wal", "-shm"):
        (tmp_path / f"kshot.db{suffix}").chmod(0o644)
    Database(tmp_path)
    assert modes() == private


def test_a_deletion_beside_a_reader_stalls_nobody_and_is_erased_when_it_leaves(tmp_path, store):
    insert(store, SECRET)
    with closing(sqlite3.connect(tmp_path / "kshot.db", isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM notes").fetchall()
        deletion = threading.Thread(target=erase_all, args=[store])
        deletion.start()
        deletion.join(10)
        assert not deletion.is_alive()
        insert(store, b"another")
        store.file.maintain()
        assert is_on_disk(tmp_path)
        reader.execute("COMMIT")
        store.file.maintain()
        assert not is_on_disk(tmp_path)


def test_more_can_be_erased_than_the_log_has_room_for(tmp_path, store):
    for size in [1, 30, 300] * 20 + [500_000]:
        insert(store, SECRET * size)
    store.file.maintain()
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (store.file.path.stat().st_size + 8192, before[1]))
    try:
        assert is_full(store)
        erase_all(store)
        assert not is_full(store)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert not (tmp_path / "kshot.db-reserve").exists() and not is_on_disk(tmp_path)


def test_a_backup_finishes_beside_steady_writes_and_overwrites_nothing(tmp_path, store):
    insert(store, SECRET * 500_000)
    done, copy = threading.Event(), tmp_path / "copy.db"

    def write_steadily():
        while not done.is_set():
            insert(store, b"more")

    def back_up(folder):
        return CliRunner().invoke(app, ["backup", str(copy), "--data-dir", str(folder)]).exception

    assert "no database" in str(back_up(tmp_path / "misspelt"))
    writer = threading.Thread(target=write_steadily)
    writer.start()
    errors = [back_up(tmp_path), back_up(tmp_path)]
    done.set()
    writer.join()
    assert errors[0] is None and "exists already" in str(errors[1])
    assert copy.stat().st_mode & 0o777 == 0o600
    with closing(sqlite3.connect(copy)) as restored:
        assert restored.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert restored.execute("SELECT * FROM notes").fetchone() == (SECRET * 500_000,)


def test_an_old_sqlite_is_refused_by_its_version(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(StoreError, match=r"3\.35 or later"):
        Database(tmp_path)
