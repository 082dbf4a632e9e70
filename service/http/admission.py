"""How much a process takes on at once. Past that it refuses, rather than grow or slow down."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from kshot.runtime.settings import Settings
from kshot.store.errors import BusyError

TENANTS_AT_FULL_LOAD = 4
"""All tenants together may have this many times what one may."""


class Allowance:
    def __init__(self, most: int, things: str) -> None:
        self.most = most
        self.things = things
        self.used: Counter[str] = Counter()
        self.total = 0

    def take(self, tenant: str, amount: int) -> None:
        if self.used[tenant] + amount > self.most:
            raise BusyError(f"your open requests are at the limit of {self.most:,} {self.things}")
        if self.total + amount > TENANTS_AT_FULL_LOAD * self.most:
            raise BusyError("the service is at its limit; try again")
        self.add(tenant, amount)

    def add(self, tenant: str, amount: int) -> None:
        self.used[tenant] += amount
        self.total += amount


class Admission:
    """Used on the event loop alone."""

    def __init__(self, settings: Settings) -> None:
        self.requests = Allowance(settings.max_open_requests, "requests")
        # Small bodies fit beside one of the largest size.
        self.bytes = Allowance(settings.max_body_bytes * 3 // 2 + 2**24, "bytes")

    @contextmanager
    def admitted(self, tenant: str) -> Iterator[Callable[[int], None]]:
        """For the length of a request. Gives the function that reserves bytes for its body."""
        reserved = 0

        def reserve(size: int) -> None:
            nonlocal reserved
            if size > reserved:
                self.bytes.take(tenant, size - reserved)
                reserved = size

        self.requests.take(tenant, 1)
        try:
            yield reserve
        finally:
            self.requests.add(tenant, -1)
            self.bytes.add(tenant, -reserved)
