"""Running the app under uvicorn."""

import asyncio
import gc
import socket
from functools import partial
from typing import Any

import uvicorn

from kshot.runtime.dispatch import DispatcherFactory
from kshot.runtime.process import release_freed_memory
from kshot.runtime.settings import Settings
from kshot.service.app import create_app
from kshot.service.http.connection import Connection

DRAIN_SECONDS = 20
TICKS_PER_RELEASE = 20
"""Uvicorn ticks ten times a second."""
KEEP_ALIVE_SECONDS = 620
"""A proxy must close an idle connection first, and the most patient ones wait for 600 s."""


class Server(uvicorn.Server):
    def __init__(
        self, settings: Settings, create_dispatcher: DispatcherFactory, host: str, port: int
    ) -> None:
        self.app = create_app(settings, create_dispatcher, host)
        protocol: Any = partial(Connection, settings.stall_seconds)
        config = uvicorn.Config(
            self.app, host, port, http=protocol, ws="none", log_config=None, access_log=False
        )
        config.timeout_keep_alive = KEEP_ALIVE_SECONDS
        config.timeout_graceful_shutdown = DRAIN_SECONDS
        super().__init__(config)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        if self.started:
            gc.freeze()
            port = self.servers[0].sockets[0].getsockname()[1]
            print(f"kshot is at http://{self.config.host}:{port}", flush=True)

    async def on_tick(self, counter: int) -> bool:
        if counter % TICKS_PER_RELEASE == 0:
            await asyncio.to_thread(release_freed_memory)
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Answer the requests that only wait, so that they do not hold up the drain."""
        self.app.state.service.waiters.dismiss()
        await super().shutdown(sockets)
