"""Authentication and scopes. Until a key exists, only direct callers on this machine are served."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from enum import StrEnum
from functools import lru_cache
from ipaddress import ip_address
from typing import Any, NamedTuple, TypeVar

from cachetools import TTLCache
from fastapi import HTTPException, Request

from kshot.runtime.settings import Settings
from kshot.service.http.reader import BatchedReader
from kshot.store import keys
from kshot.store.tables import DEFAULT_TENANT

Endpoint = TypeVar("Endpoint", bound=Callable[..., Any])

CHALLENGE = {"WWW-Authenticate": "Bearer"}
MAX_CACHED_READS = 1024
PROXY_HEADERS = (b"forwarded", b"x-forwarded-", b"x-real-ip", b"via")
"""A header whose name starts with one of these shows that a proxy passed the request on."""


class Scope(StrEnum):
    """A scope is a kind of action that a key may be allowed."""

    PREDICT = "predict"
    READ = "read"
    WRITE = "write"


TENANT_SCOPES = frozenset({Scope.PREDICT, Scope.READ, Scope.WRITE})
PREDICT_SCOPES = frozenset({Scope.PREDICT})


def requires(scope: Scope) -> Callable[[Endpoint], Endpoint]:
    """State the scope that a route needs. This goes below the router's decorator."""

    def mark(endpoint: Endpoint) -> Endpoint:
        endpoint.scope = scope  # type: ignore[attr-defined]
        return endpoint

    return mark


class Principal(NamedTuple):
    """A principal is the caller of a request, with what its key allows."""

    tenant: str
    scopes: frozenset[Scope]

    def authorize(self, scope: Scope) -> None:
        if scope not in self.scopes:
            allowed = ", ".join(sorted(self.scopes))
            raise HTTPException(403, f"this needs the scope {scope}; the key has only {allowed}")


@lru_cache(256)
def is_loopback(host: str | None) -> bool:
    with suppress(ValueError):
        return host == "localhost" or ip_address(host or "").is_loopback
    return False


def is_direct_and_local(request: Request) -> bool:
    """By default nginx adds no header to a request that it passes on, but it speaks HTTP/1.0."""
    return (
        is_loopback(request.client and request.client.host)
        and request.scope["http_version"] != "1.0"
        and not any(name.startswith(PROXY_HEADERS) for name, _ in request.scope["headers"])
    )


class Access:
    def __init__(self, settings: Settings, host: str, reader: BatchedReader) -> None:
        """`host` is the address that the service listens on."""
        self.origins = settings.origins
        self.reader = reader
        self.needs_keys = not is_loopback(host)
        self.reads: TTLCache[Any, Any] = TTLCache(MAX_CACHED_READS, keys.STALE_SECONDS)

    async def cached_read(self, read: Callable[..., Any], *arguments: str) -> Any:
        """Let requests that come close together share a read, whose age counts from its start."""
        if (reading := self.reads.get((read, arguments))) is None:
            reading = self.reads[read, arguments] = self.reader(read, *arguments)
        return reading.result() if reading.done() else await asyncio.shield(reading)

    async def authenticate(self, request: Request) -> Principal:
        if credentials := request.headers.get("authorization"):
            scheme, _, secret = credentials.partition(" ")
            key = scheme.lower() == "bearer" and await self.cached_read(keys.find, secret.strip())
            if not key:
                raise HTTPException(401, "the key is wrong or has been revoked", CHALLENGE)
            return Principal(key.tenant, PREDICT_SCOPES if key.predict_only else TENANT_SCOPES)
        if not self.needs_keys and await self.cached_read(keys.ever_made):
            self.needs_keys = True
        if self.needs_keys or not is_direct_and_local(request):
            reason = (
                "" if self.needs_keys else "a call through a proxy or in HTTP/1.0 needs a key: "
            )
            detail = "send Authorization: Bearer KEY; kshot keys create makes a key"
            raise HTTPException(401, reason + detail, CHALLENGE)
        self.refuse_foreign_pages(request)
        return Principal(DEFAULT_TENANT, TENANT_SCOPES)

    def refuse_foreign_pages(self, request: Request) -> None:
        """Refuse web pages of other origins, which can reach a local port through a browser."""
        host, origin = request.headers.get("host", ""), request.headers.get("origin")
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        if not is_loopback(name.lower()):
            raise HTTPException(
                403, "without a key, the Host header must be localhost or 127.0.0.1"
            )
        if origin and origin.partition("://")[2] != host and not {origin, "*"} & {*self.origins}:
            raise HTTPException(403, "this Origin is not among KSHOT_CORS_ORIGINS")
