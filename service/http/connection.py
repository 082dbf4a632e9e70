"""One client's connection, with the time limits that uvicorn does not have."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from anyio import CancelScope
from starlette.requests import ClientDisconnect
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEAD_BYTES = 2**16


class Connection(HttpToolsProtocol):
    """This protocol drops a client that stalls while it sends headers or reads a reply.

    Each request finds its connection in `request.state.connection`.
    """

    def __init__(self, stall_seconds: float, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.app_state = self.app_state | {"connection": self}
        self._stall_seconds = stall_seconds
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._in_head = True
        self._head_bytes = 0
        self.has_whole_body = False
        self._cancel_scope: CancelScope | None = None

    @contextmanager
    def cancel_on_loss(self) -> Iterator[None]:
        """Cancel the block and raise `ClientDisconnect` if the client leaves.

        The request's body must have been read.
        """
        if not self.transport.is_closing():
            self.flow.resume_reading()  # A socket that is not being read never reports its end.
            with CancelScope() as self._cancel_scope:
                yield
                return
        raise ClientDisconnect

    def _start_timer(self, name: str) -> None:
        if name not in self._timers:
            self._timers[name] = self.loop.call_later(self._stall_seconds, self.transport.abort)

    def _stop_timer(self, name: str) -> None:
        if timer := self._timers.pop(name, None):
            timer.cancel()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_timer("head")

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        for name in list(self._timers):
            self._stop_timer(name)
        if self._cancel_scope:
            self._cancel_scope.cancel()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self._in_head:
            self._start_timer("head")
            # The first read may end one request and begin the next, so it counts as one byte.
            self._head_bytes += len(data) if self._head_bytes else 1
            if self._head_bytes > MAX_HEAD_BYTES:
                self.send_400_response(f"The headers are longer than {MAX_HEAD_BYTES:,} bytes.")

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._in_head, self.has_whole_body = True, False

    def on_headers_complete(self) -> None:
        self._stop_timer("head")
        self._in_head, self._head_bytes = False, 0
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        super().on_message_complete()
        self.has_whole_body = True

    def pause_writing(self) -> None:
        super().pause_writing()
        self._start_timer("reply")

    def resume_writing(self) -> None:
        super().resume_writing()
        self._stop_timer("reply")
