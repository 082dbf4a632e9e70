"""Blocking work for the event loop, done in batches on a thread of its own."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

Item = TypeVar("Item")


class Entry(NamedTuple, Generic[Item]):
    item: Item
    weight: float
    future: asyncio.Future[Any]


class Batcher(Generic[Item]):
    """A batch is what came in during the last one, so a lone item never waits.

    `work` gives a result or an exception for each item. Owners take turns in filling a batch
    up to the weight `most`, so that one's backlog doesn't hold up another.
    """

    def __init__(self, work: Callable[[list[Item]], Sequence[Any]], most: float) -> None:
        self._work = work
        self._most = most
        self._loop = asyncio.get_running_loop()
        self._waiting: dict[str, deque[Entry[Item]]] = {}
        self._changed = threading.Condition()
        self._stopped = False
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def submit(self, item: Item, owner: str = "", weight: float = 1) -> asyncio.Future[Any]:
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

    def _take(self) -> list[Entry[Item]]:
        batch, weight = [], 0.0
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._stopped)
            while self._waiting and weight < self._most and not self._stopped:
                owner = next(iter(self._waiting))
                entries = self._waiting.pop(owner)
                batch.append(entries.popleft())
                weight += batch[-1].weight
                if entries:
                    self._waiting[owner] = entries
        return batch

    def _serve(self) -> None:
        while batch := self._take():
            try:
                results = self._work([entry.item for entry in batch])
            except Exception as error:
                results = [error] * len(batch)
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
