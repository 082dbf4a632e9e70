"""Admission control: the requests, memory and threads that each caller may have at once."""

import os
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import TypeVar, TypeVarTuple

from anyio import CapacityLimiter, to_thread

from kshot.runtime.process import sharing_the_gil
from kshot.runtime.settings import Settings
from kshot.store.errors import BusyError

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")

TOTAL_REQUESTS_FACTOR = 4
TOTAL_BYTES_FACTOR = 1.5
"""All accounts together may use these multiples of what one account may."""
GUARANTEED_SHARE = 1 / 32
"""An account may use this share of its own limit even when the total is reached."""
FREE_BYTES = 2**18
"""Each request may use this much memory uncounted, so that small ones pass beside large ones."""
THREADS_PER_ACCOUNT = max(4, os.cpu_count() or 1)


class Quota:
    """A quota counts one resource for each account and for all of them together."""

    def __init__(self, limit: int, total_factor: float, unit: str) -> None:
        self.limit = limit
        self.total_limit = limit * total_factor
        self.unit = unit
        self.used: dict[Hashable, int] = defaultdict(int)
        self.total = 0

    def check(self, account: Hashable, amount: int) -> None:
        wanted = self.used[account] + amount
        if wanted > self.limit:
            raise BusyError(f"your open requests are at the limit of {self.limit:,} {self.unit}")
        if self.total + amount > self.total_limit and wanted > GUARANTEED_SHARE * self.limit:
            raise BusyError("the service is at its limit; try again")

    def add(self, account: Hashable, amount: int) -> None:
        self.used[account] += amount
        self.total += amount


class Admission:
    """An account is any key that groups requests. Only the event loop uses this class."""

    def __init__(self, settings: Settings) -> None:
        self.requests = Quota(settings.max_open_requests, TOTAL_REQUESTS_FACTOR, "requests")
        self.memory = Quota(settings.max_open_bytes, TOTAL_BYTES_FACTOR, "bytes of memory")
        self.threads: dict[Hashable, CapacityLimiter] = defaultdict(
            lambda: CapacityLimiter(THREADS_PER_ACCOUNT)
        )
        self.single_thread: dict[Hashable, CapacityLimiter] = defaultdict(
            lambda: CapacityLimiter(1)
        )

    def admit(self, account: Hashable) -> "Ticket":
        self.requests.check(account, 1)
        self.requests.add(account, 1)
        return Ticket(self, account)


@dataclass
class Ticket:
    """A ticket holds one request's share of the quotas until it is closed."""

    admission: Admission
    account: Hashable
    cpu_bound: bool = False
    """An account's CPU-bound requests take turns, as more threads would only fight for the GIL."""
    _estimate: int = field(default=0, init=False)
    _charged: int = field(default=0, init=False)

    def reserve(self, size: int, may_refuse: bool = True) -> None:
        """Count `size` more bytes of memory. Any request fits when it is the only one."""
        memory = self.admission.memory
        self._estimate += size
        if (extra := min(self._estimate - FREE_BYTES, memory.limit) - self._charged) > 0:
            if may_refuse:
                memory.check(self.account, extra)
            memory.add(self.account, extra)
            self._charged += extra

    def release_memory(self) -> None:
        self.admission.memory.add(self.account, -self._charged)
        self._estimate = self._charged = 0

    async def run(self, function: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
        """Call `function` on one of the account's threads.

        A cancelled request waits for the call to end, so its memory is counted until it is free.
        A long function should call `check_cancelled` now and then.
        """
        limiters = self.admission.single_thread if self.cpu_bound else self.admission.threads
        with sharing_the_gil():
            return await to_thread.run_sync(function, *arguments, limiter=limiters[self.account])

    def close(self) -> None:
        self.release_memory()
        self.admission.requests.add(self.account, -1)
