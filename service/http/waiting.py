"""Long polling: a request with `?wait=` sleeps until a signal says that its task has changed."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

State = TypeVar("State")
REREAD_SECONDS = 1.0
"""A signal can be lost, so a waiting request also reads the database this often."""


class Waiters:
    def __init__(self, max_seconds: float) -> None:
        self._max_seconds = max_seconds
        self._dismissed = False
        self._loop = asyncio.get_running_loop()
        self._events: dict[str, set[asyncio.Event]] = defaultdict(set)

    def wake(self, topic: str) -> None:
        """Wake the requests that wait on `topic`. Any thread may call this."""
        self._loop.call_soon_threadsafe(self._wake, topic)

    def dismiss(self) -> None:
        """End all waits, and let later ones return at once."""
        self._dismissed = True
        for topic in self._events:
            self._wake(topic)

    def _wake(self, topic: str) -> None:
        for event in self._events.get(topic, ()):
            event.set()

    async def until(
        self,
        topic: str,
        read: Callable[[], Awaitable[State]],
        done: Callable[[State], bool],
        seconds: float,
    ) -> State:
        """Return what `read` gives once that is `done`, or when the time is up."""
        deadline, event = self._loop.time() + min(seconds, self._max_seconds), asyncio.Event()
        self._events[topic].add(event)
        try:
            while True:
                event.clear()
                state = await read()
                left = deadline - self._loop.time()
                if done(state) or left <= 0 or self._dismissed:
                    return state
                with suppress(TimeoutError):
                    async with asyncio.timeout(min(left, REREAD_SECONDS)):
                        await event.wait()
        finally:
            self._events[topic].discard(event)
            if not self._events[topic]:
                del self._events[topic]
