"""A second thread that adapts small tasks while a worker's own thread is busy with a long job.

It shares the process's encoders, and takes only tasks that fit in one turn. So a process never
holds more than one large task in memory.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

import structlog

from kshot.runtime.process import release_omp_threads

POLL_SECONDS = 0.1

log = structlog.get_logger()


@cache
def scheduled_threads() -> dict[threading.Thread, float]:
    """Return threads by the time at which a watcher starts them, unless they are removed first.

    Most turns end before their lane is due, and starting a thread for each would slow them down.
    """
    scheduled: dict[threading.Thread, float] = {}

    def start_when_due() -> None:
        while True:
            time.sleep(POLL_SECONDS)
            for thread, due in scheduled.copy().items():
                if due <= time.monotonic() and scheduled.pop(thread, 0.0) > 0:
                    thread.start()

    threading.Thread(target=start_when_due, daemon=True).start()
    return scheduled


@contextmanager
def express_lane(take_turn: Callable[[], bool], delay: float, limit: float) -> Iterator[None]:
    """Call `take_turn` repeatedly, from `delay` until `limit` seconds into the `with` block."""
    closed, busy, deadline = threading.Event(), threading.Event(), time.monotonic() + limit

    def try_turn() -> bool:
        try:
            return take_turn()
        except Exception as error:
            log.warning("the express lane failed", exc_info=error)
            return False

    def serve() -> None:
        pause = 0.0
        while not closed.wait(pause) and time.monotonic() < deadline:
            busy.set()
            pause = 0 if not closed.is_set() and try_turn() else POLL_SECONDS
            busy.clear()
            if pause:
                release_omp_threads()

    thread = threading.Thread(target=serve, daemon=True)
    scheduled_threads()[thread] = time.monotonic() + delay
    try:
        yield
    finally:
        scheduled_threads().pop(thread, None)
        closed.set()
        # The lane's last batch needs this turn's lease. If it proves long, the threads swap roles.
        while busy.is_set() and time.monotonic() < deadline:
            thread.join(POLL_SECONDS)
            while busy.is_set() and try_turn():
                pass
