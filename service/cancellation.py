"""Stopping a request's work on a thread once its client has left."""

from collections.abc import Iterator
from contextlib import suppress
from typing import TypeVar

from anyio import NoEventLoopError, from_thread

Item = TypeVar("Item")


def check_cancelled() -> None:
    """Raise if the request that started this thread is cancelled. Elsewhere this does nothing."""
    with suppress(NoEventLoopError):
        from_thread.check_cancelled()


class CancellableList(list[Item]):
    """Iterating over this list calls `check_cancelled` before each item."""

    def __iter__(self) -> Iterator[Item]:
        for item in super().__iter__():
            check_cancelled()
            yield item
