"""SQLite's files: who may read them, how deleted data leaves them, and a disk that fills up."""

import os
import shutil
import sqlite3
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy as sa
from cachetools.func import ttl_cache

from kshot.store.errors import StoreError

Result = TypeVar("Result")

MIN_VERSION = (3, 35)
"""This version brought RETURNING and DROP COLUMN."""
PRAGMAS = ("journal_mode=WAL", "foreign_keys=ON", "secure_delete=ON")
BUSY_MILLISECONDS = 30_000
CHECKPOINT_MILLISECONDS = 50
"""A checkpoint waits this long for readers, and all writers wait with it."""
PAGE_BYTES = 4096
MAX_PAGES = 2**30 - 1
STEP_BYTES = 2**20
"""Free pages are overwritten in steps of this size. With less room, the database counts as full."""
RESERVE_BYTES = 2**23
"""This much of the disk is left free, and a file holds as much again for deletions."""
OWNER_ONLY = 0o600
NO_SPACE = ("SQLITE_FULL", "SQLITE_IOERR")


class SQLiteFile:
    def __init__(self, url: sa.URL, options: dict[str, Any]) -> None:
        if sqlite3.sqlite_version_info < MIN_VERSION:
            raise StoreError(
                f"this Python has SQLite {sqlite3.sqlite_version}, and 3.35 or later is needed; "
                "use a newer Python, or PostgreSQL through KSHOT_DATABASE_URL"
            )
        self.path = Path(str(url.database)).resolve()
        self._reserve = Path(f"{self.path}-reserve")
        self._make_private()
        timeout = {"timeout": BUSY_MILLISECONDS / 1000}
        self.engine = sa.create_engine(url, connect_args=timeout, **options)
        sa.event.listen(self.engine, "connect", self._configure)
        # Threads queue on this lock, because SQLite itself waits by sleeping and retrying.
        self._writer = threading.Lock()
        self._recent_max_size = ttl_cache(ttl=1)(self._max_size)
        # An earlier process may have died between a deletion and its checkpoint.
        self._needs_checkpoint, self._needs_overwrite = True, False

    def _make_private(self) -> None:
        """SQLite gives the side files that it creates the permissions of the main file."""
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with suppress(FileExistsError):
            self.path.touch(OWNER_ONLY, exist_ok=False)
        for suffix in ("", "-wal", "-shm"):
            with suppress(FileNotFoundError, PermissionError):
                Path(f"{self.path}{suffix}").chmod(OWNER_ONLY)

    @staticmethod
    def _configure(connection: Any, _: Any) -> None:
        connection.isolation_level = None
        for text in PRAGMAS:
            connection.execute(f"PRAGMA {text}")

    def _max_size(self) -> int:
        """Return how many bytes the disk allows the database to have.

        A new page needs room twice, in the write-ahead log and in the main file. Were it only to
        fit in the log, the log could never be emptied, and nothing could be deleted.
        """
        room = max(0, shutil.disk_usage(self.path).free - RESERVE_BYTES) // 2
        return self.path.stat().st_size + room

    @contextmanager
    def write(self, durable: bool, unlimited: bool = False) -> Iterator[sa.Connection]:
        """Begin a transaction. An `unlimited` one may use all of the disk."""
        pragmas = {
            f"synchronous={'FULL' if durable else 'NORMAL'}",
            f"max_page_count={MAX_PAGES if unlimited else page_limit(self._recent_max_size())}",
        }
        try:
            with self._writer, self.engine.begin() as connection:
                for text in pragmas - connection.info.get("pragmas", set()):
                    connection.exec_driver_sql(f"PRAGMA {text}").close()
                connection.info["pragmas"] = pragmas
                connection.exec_driver_sql("BEGIN IMMEDIATE")
                yield connection
        except sa.exc.OperationalError:
            self._needs_checkpoint = True  # What was rolled back may have filled the disk.
            raise

    def erase(self, change: Callable[[sa.Connection], Result]) -> Result:
        """Run `change`, and then remove what it deleted from the main file and from the log."""
        try:
            with self.write(durable=True) as connection:
                result = change(connection)
        except sa.exc.OperationalError as error:
            if not getattr(error.orig, "sqlite_errorname", "").startswith(NO_SPACE):
                raise
            # Overwriting in the same transaction needs as much room as is being deleted.
            self._reserve.unlink(missing_ok=True)
            self._checkpoint_wal()
            with self._write_without_overwriting() as connection:
                result = change(connection)
            self._needs_overwrite = True
        self._needs_checkpoint = True
        with suppress(sa.exc.OperationalError):
            self._finish_erasing()
        return result

    def maintain(self) -> None:
        """Finish erasing what a reader or a full disk has delayed, and restore the reserve."""
        self._finish_erasing()
        if not self._reserve.exists() and shutil.disk_usage(self.path).free > 3 * RESERVE_BYTES:
            self._reserve.touch(OWNER_ONLY)
            # A file system that compresses would keep no room for zeros.
            self._reserve.write_bytes(os.urandom(RESERVE_BYTES))

    def is_full(self, connection: sa.Connection) -> bool:
        used = pragma(connection, "page_count") - (free := pragma(connection, "freelist_count"))
        room = max(page_limit(self._max_size()) - used, free) * PAGE_BYTES
        return min(room, shutil.disk_usage(self.path).free) < STEP_BYTES

    def _finish_erasing(self) -> None:
        if self._needs_overwrite:
            self._overwrite_free_pages()
        if self._needs_checkpoint:
            self._checkpoint_wal()

    def _checkpoint_wal(self) -> None:
        """Empty the write-ahead log, which holds deleted rows, unless a reader still needs it."""
        with self._writer, self.engine.connect() as connection, suppress(sa.exc.OperationalError):
            pragma(connection, f"busy_timeout={CHECKPOINT_MILLISECONDS}")
            try:
                self._needs_checkpoint = True
                self._needs_checkpoint = bool(pragma(connection, "wal_checkpoint(TRUNCATE)"))
            finally:
                pragma(connection, f"busy_timeout={BUSY_MILLISECONDS}")

    @contextmanager
    def _write_without_overwriting(self) -> Iterator[sa.Connection]:
        with self.write(durable=True, unlimited=True) as connection:
            pragma(connection, "secure_delete=FAST")
            try:
                yield connection
            finally:
                pragma(connection, "secure_delete=ON")

    def _overwrite_free_pages(self) -> None:
        """Fill the free pages with zeros, in steps that fit in the reserve, and free them again."""
        while True:
            with self.write(durable=True, unlimited=True) as connection:
                connection.exec_driver_sql("CREATE TABLE IF NOT EXISTS zeros (content)")
                if not (free := pragma(connection, "freelist_count")):
                    break
                size = min(free * PAGE_BYTES, STEP_BYTES)
                connection.exec_driver_sql("INSERT INTO zeros VALUES (zeroblob(?))", (size,))
            self._checkpoint_wal()
        with self._write_without_overwriting() as connection:
            connection.exec_driver_sql("DROP TABLE IF EXISTS zeros")
        self._needs_checkpoint, self._needs_overwrite = True, False

    def back_up(self, destination: Path) -> None:
        """Write a consistent copy without deleted data, while others go on writing."""
        partial = destination.with_name(f"{destination.name}.partial")
        partial.unlink(missing_ok=True)
        partial.touch(OWNER_ONLY)
        try:
            with self.engine.connect() as connection, partial.open("rb") as copy:
                connection.exec_driver_sql("VACUUM INTO ?", (str(partial),))
                os.fsync(copy.fileno())
            partial.replace(destination)
        finally:
            partial.unlink(missing_ok=True)


def page_limit(size: int) -> int:
    """Return how many pages fit in `size` bytes, and under the current limit on a file's size."""
    if sys.platform != "win32":
        import resource

        file_limit, _ = resource.getrlimit(resource.RLIMIT_FSIZE)
        if file_limit != resource.RLIM_INFINITY:
            size = min(size, file_limit - STEP_BYTES)  # A deletion may need a few new pages.
    return min(max(size // PAGE_BYTES, 1), MAX_PAGES)


def pragma(connection: sa.Connection, text: str) -> int:
    """Run a PRAGMA, and return the first number of its result."""
    return int(connection.exec_driver_sql(f"PRAGMA {text}").scalar_one())
