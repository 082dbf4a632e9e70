"""Dynamic batching: the event loop submits items, and a thread works on them in batches."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from kshot.runtime.process import release_omp_threads

Item = TypeVar("Item")
IDLE_SECONDS = 0.1


class Entry(NamedTuple, Generic[Item]):
    item: Item
    weight: float
    future: asyncio.Future[Any]


class Batcher(Generic[Item]):
    """A batch holds the items that came during the last one, so a lone item never waits.

    `work` returns a result or an exception for each item. Owners take turns in filling a batch
    up to `max_weight`, so that one's backlog does not hold up another. Items whose futures have
    been cancelled are dropped. While fewer items wait than there were after the last batch, the
    next batch also takes those that come within `linger` seconds of each other.
    """

    def __init__(
        self, work: Callable[[list[Item]], Sequence[Any]], max_weight: float, linger: float = 0
    ) -> None:
        self._work = work
        self._max_weight = max_weight
        self._linger = linger
        self._recent_load = 0
        self._loop = asyncio.get_running_loop()
        self._waiting: dict[Hashable, deque[Entry[Item]]] = {}
        self._changed = threading.Condition()
        self._stopped = False
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def submit(self, item: Item, owner: Hashable = "", weight: float = 1) -> asyncio.Future[Any]:
        entry = Entry(item, weight, self._loop.create_future())
        with self._changed:
            self._waiting.setdefault(owner, deque()).append(entry)
            self._changed.notify()
        return entry.future

    def stop(self) -> None:
        with self._changed:
            self._stopped = True
            self._changed.notify()
        self._thread.join()

    def _should_wake(self) -> bool:
        return bool(self._waiting) or self._stopped

    def _count(self) -> int:
        return sum(map(len, self._waiting.values()))

    def _take(self) -> list[Entry[Item]]:
        batch, weight = [], 0.0
        with self._changed:
            if not self._changed.wait_for(self._should_wake, IDLE_SECONDS):
                release_omp_threads()
                self._changed.wait_for(self._should_wake)
            while (
                self._linger
                and self._count() < self._recent_load
                and self._changed.wait(self._linger)
            ):
                pass
            while self._waiting and weight < self._max_weight and not self._stopped:
                owner = next(iter(self._waiting))
                entries = self._waiting.pop(owner)
                if not (entry := entries.popleft()).future.cancelled():
                    batch.append(entry)
                    weight += entry.weight
                if entries:
                    self._waiting[owner] = entries
        return batch

    def _serve(self) -> None:
        while not self._stopped:
            if not (batch := self._take()):
                continue
            try:
                results = self._work([entry.item for entry in batch])
            except Exception as error:
                results = [error] * len(batch)
            with self._changed:
                self._recent_load = len(batch) + self._count()
            self._loop.call_soon_threadsafe(self._finish, batch, results)
            del batch, results  # Users' inputs must not outlast their request while this idles.

    @staticmethod
    def _finish(batch: list[Entry[Item]], results: Sequence[Any]) -> None:
        for entry, result in zip(batch, results, strict=True):
            if entry.future.done():
                continue
            if isinstance(result, Exception):
                entry.future.set_exception(result)
            else:
                entry.future.set_result(result)
