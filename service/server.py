"""The app under uvicorn."""

import gc
import socket

import uvicorn

from kshot.runtime.dispatch import DispatcherFactory
from kshot.runtime.settings import Settings
from kshot.service.app import create_app

DRAIN_SECONDS = 20


class Server(uvicorn.Server):
    def __init__(
        self, settings: Settings, create_dispatcher: DispatcherFactory, host: str, port: int
    ) -> None:
        self.app = create_app(settings, create_dispatcher, host)
        config = uvicorn.Config(self.app, host, port, ws="none", log_config=None, access_log=False)
        config.timeout_graceful_shutdown = DRAIN_SECONDS
        super().__init__(config)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        if self.started:
            gc.freeze()
            port = self.servers[0].sockets[0].getsockname()[1]
            print(f"kshot is at http://{self.config.host}:{port}", flush=True)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Requests that only wait are answered now, so that they don't hold up the drain."""
        self.app.state.service.waiters.dismiss()
        await super().shutdown(sockets)
