"""The event loop's quick database reads. Reads that wait together share a connection."""

import asyncio
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

from sqlalchemy import Connection

from kshot.service.batching import Batcher
from kshot.store.database import Database
from kshot.store.errors import StoreError

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Read = tuple[Callable[..., Any], tuple[Any, ...]]

MAX_READS = 64


class BatchedReader:
    def __init__(self, database: Database) -> None:
        self.database = database
        self._batcher = Batcher(self._read_all, MAX_READS)
        self.stop = self._batcher.stop

    def __call__(
        self,
        read: Callable[Concatenate[Connection, Arguments], Result],
        *arguments: Arguments.args,
        **_: Arguments.kwargs,
    ) -> asyncio.Future[Result]:
        """Queue a read. It starts after this call, so it sees all that was committed before."""
        return self._batcher.submit((read, arguments))

    def _read_all(self, reads: list[Read]) -> list[Any]:
        results = dict.fromkeys(reads)
        with self.database.read() as connection:
            for read, arguments in results:
                try:
                    results[read, arguments] = read(connection, *arguments)
                except StoreError as error:
                    results[read, arguments] = error
        return [results[read] for read in reads]
