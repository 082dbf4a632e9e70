"""Who is calling. With no keys only this machine may, and with keys only their holders."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from ipaddress import ip_address
from typing import Any

from cachetools import TTLCache
from fastapi import HTTPException, Request

from kshot.runtime.settings import Settings
from kshot.service.http.reader import BatchedReader
from kshot.store import keys
from kshot.store.tables import DEFAULT_TENANT

CHALLENGE = {"WWW-Authenticate": "Bearer"}
MAX_RECENT = 1024


@lru_cache(256)
def is_loopback(host: str | None) -> bool:
    with suppress(ValueError):
        return host == "localhost" or ip_address(host or "").is_loopback
    return False


class Access:
    def __init__(self, settings: Settings, host: str, reader: BatchedReader) -> None:
        """`host` is the address that the service listens on."""
        self.origins = settings.origins
        self.reader = reader
        self.needs_keys = not is_loopback(host)
        self.recent: TTLCache[Any, Any] = TTLCache(MAX_RECENT, keys.STALE_SECONDS)

    async def recently(self, read: Callable[..., Any], *arguments: str) -> Any:
        """Requests that come close together share a read, whose age counts from its start."""
        if (reading := self.recent.get((read, arguments))) is None:
            reading = self.recent[read, arguments] = self.reader(read, *arguments)
        return reading.result() if reading.done() else await asyncio.shield(reading)

    async def tenant_of(self, request: Request, predicts: bool) -> str:
        if credentials := request.headers.get("authorization"):
            scheme, _, secret = credentials.partition(" ")
            key = (
                await self.recently(keys.find, secret.strip())
                if scheme.lower() == "bearer"
                else None
            )
            if key is None:
                raise HTTPException(401, "the key is wrong or has been revoked", CHALLENGE)
            if key.predict_only and not predicts:
                raise HTTPException(403, "this key is for predicting only")
            return str(key.tenant)
        if not self.needs_keys and await self.recently(keys.ever_made):
            self.needs_keys = True
        # Behind a proxy on this machine, the client is the one that X-Forwarded-For names.
        if self.needs_keys or not is_loopback(request.client and request.client.host):
            detail = "send Authorization: Bearer KEY; kshot keys create makes a key"
            raise HTTPException(401, detail, CHALLENGE)
        self.refuse_foreign_pages(request)
        return DEFAULT_TENANT

    def refuse_foreign_pages(self, request: Request) -> None:
        """A page from anywhere can reach a local port through the user's browser."""
        host, origin = request.headers.get("host", ""), request.headers.get("origin")
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        if not is_loopback(name.lower()):
            raise HTTPException(
                403, "without a key, the Host header must be localhost or 127.0.0.1"
            )
        if origin and origin.partition("://")[2] != host and not {origin, "*"} & {*self.origins}:
            raise HTTPException(403, "this Origin is not among KSHOT_CORS_ORIGINS")
