"""Sending one request with its retries, and the loops that page through lists and await jobs."""

import logging
import random
import time
import uuid
from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass
from itertools import count
from typing import Any
from urllib.parse import quote

import httpx

from .errors import (
    ClientError,
    JobFailedError,
    UnreachableError,
    WaitTimeoutError,
    error_of,
)
from .results import Json
from .transports import Asynchronous, Blocking

FIRST_DELAY_SECONDS = 0.1
MAX_DELAY_SECONDS = 2.5
MAX_RETRY_AFTER_SECONDS = 60
RETRIES_BEFORE_CONTACT = 3
"""A service that has never answered is probably not running, so the client soon gives up."""
POLL_SECONDS = 2
PAGE_SIZE = 500
REFUSED = (408, 429, 503)
"""A request with one of these statuses changed nothing, and may succeed later."""
LOST = (502, 504)
"""With these statuses, a proxy can't say whether the service received the request."""
NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)
INTERRUPTED = (httpx.NetworkError, httpx.RemoteProtocolError, httpx.TimeoutException)

log = logging.getLogger("kshot.client")
OnProgress = Callable[[str, int, int], object]
"""It is called with a stage's name, the work done so far, and the total work."""


def path_of(*segments: str) -> str:
    """Return a route's path. Dots are escaped, since httpx would resolve an ID such as `..`."""
    return "/v1/" + "/".join(quote(each, safe="").replace(".", "%2E") for each in segments)


def new_key() -> str:
    return uuid.uuid4().hex


@dataclass
class Connection:
    transport: Blocking | Asynchronous
    retries: int
    concurrency: int
    has_answered: bool = False

    async def request(
        self,
        method: str,
        path: str,
        body: bytes | None = None,
        *,
        key: str | None = None,
        if_match: str | None = None,
        repeatable: bool = False,
        **query: Any,
    ) -> httpx.Response:
        """Return the successful reply, or raise its error once the retries are used up.

        A request whose reply was lost may have been carried out. It is sent again only if that
        does no harm: if it is a GET, has an idempotency `key`, or is `repeatable`.
        """
        headers = {"Content-Type": body and "application/json", "Idempotency-Key": key}
        request = self.transport.http.build_request(
            method,
            path,
            content=body,
            params={name: value for name, value in query.items() if value is not None},
            headers={k: str(v) for k, v in (headers | {"If-Match": if_match}).items() if v},
        )
        repeatable = repeatable or method == "GET" or key is not None
        for attempt in count():
            delay = min(FIRST_DELAY_SECONDS * 2 ** min(attempt, 10), MAX_DELAY_SECONDS)
            delay *= random.uniform(0.5, 1)
            error: ClientError
            try:
                reply = await self.transport.send(request)
            except httpx.TransportError as cause:
                where = self.transport.http.base_url.copy_with(userinfo=b"")
                error = UnreachableError(f"no service answers at {where} ({cause or repr(cause)})")
                may_retry = isinstance(cause, INTERRUPTED if repeatable else NEVER_SENT)
                if isinstance(cause, NEVER_SENT) and not self.has_answered:
                    may_retry = attempt < RETRIES_BEFORE_CONTACT
            else:
                self.has_answered = True
                if reply.is_success:
                    return reply
                error, asked = error_of(reply), reply.headers.get("Retry-After", "")
                may_retry = bool(asked) or error.status in REFUSED + LOST * repeatable
                if asked.isdecimal():
                    delay = max(delay, min(int(asked), MAX_RETRY_AFTER_SECONDS))
            if not may_retry or attempt >= self.retries:
                break
            if attempt == RETRIES_BEFORE_CONTACT:
                log.warning("%s; trying again up to %d times", error, self.retries - attempt)
            await self.transport.sleep(delay)
        raise error

    async def get(self, path: str, **query: Any) -> Json:
        document: Json = (await self.request("GET", path, **query)).json()
        return document

    async def pages(self, path: str, **query: Any) -> AsyncGenerator[Json, None]:
        """Yield every item of a list."""
        cursor = None
        while True:
            page = await self.get(path, cursor=cursor, limit=PAGE_SIZE, **query)
            for item in page["items"]:
                yield item
            if not (cursor := page["next_cursor"]):
                return

    async def settled(
        self,
        path: str,
        timeout: float | None = None,
        progress: OnProgress | None = None,
        version: int | None = None,
    ) -> httpx.Response:
        """Read a task or a training once it is ready, or once a task's `version` is."""
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        while True:
            seconds = round(max(0, min(POLL_SECONDS, deadline - time.monotonic())), 3)
            job = (reply := await self.request("GET", path, wait=seconds)).json()
            if job["status"] == "ready" or (version and (job["ready_version"] or 0) >= version):
                return reply
            if job["status"] == "failed":
                raise JobFailedError(f"{job['id']} failed: {job['error']}")
            if time.monotonic() >= deadline:
                raise WaitTimeoutError(f"{job['id']} is still {job['status']} after {timeout} s")
            if progress and (step := job["progress"]):
                progress(step["stage"], step["done"], step["total"])
