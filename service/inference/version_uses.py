"""Recording which versions answer, so that no worker prunes one in the middle of a batch."""

import time
from contextlib import suppress

from sqlalchemy.exc import SQLAlchemyError

from kshot.service.batching import Batcher
from kshot.service.http.admission import Ticket
from kshot.store import pruning, versions
from kshot.store.database import Database, Row

MAX_RECORDS = 1000
LINGER_SECONDS = 0.02


class VersionUses:
    """A record that can't be written, such as on a full disk, never fails a prediction."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self._recorded: set[int] = set()
        self._forget_at = 0.0
        self._writer = Batcher(self._record_all, MAX_RECORDS, LINGER_SECONDS)
        self.stop = self._writer.stop

    async def note(self, version: Row, ticket: Ticket) -> None:
        """Note that a version from `versions.serving` is about to answer.

        The newest and the pinned version can't be pruned yet, so their records are not awaited.
        """
        if (now := time.monotonic()) > self._forget_at:
            self._recorded, self._forget_at = set(), now + pruning.RECORD_SECONDS
        if version.pk in self._recorded:
            return
        if version.number in (version.ready_version, version.live_version):
            self._recorded.add(version.pk)
            self._writer.submit(version.pk)
        else:
            await ticket.run(self._hold, version)

    def _hold(self, version: Row) -> None:
        with suppress(SQLAlchemyError):
            with self.database.write(durable=False) as connection:
                versions.hold(connection, version)
            self._recorded.add(version.pk)

    def _record_all(self, pks: list[int]) -> list[None]:
        try:
            with self.database.write(durable=False) as connection:
                pruning.record_uses(connection, set(pks))
        except SQLAlchemyError:
            self._recorded.difference_update(pks)
        return [None] * len(pks)
