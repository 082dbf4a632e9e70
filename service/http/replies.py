"""Large replies: pages of bounded size, and sending at the pace of the client."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any

from fastapi import Response
from pydantic_core import to_json
from starlette.types import Receive, Scope, Send

from kshot.runtime.settings import MEBIBYTE
from kshot.service.http.admission import Ticket

JSON = "application/json"
SEND_BYTES = 2**18
FULL_PAGE_BYTES = 16 * MEBIBYTE
ROWS_PER_READ = 16


class PacedResponse(Response):
    """This sends a response in slices, and keeps its ticket until the client has taken them."""

    def __init__(self, response: Response, ticket: Ticket) -> None:
        self.response = response
        self.ticket = ticket

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        status, headers = self.response.status_code, self.response.raw_headers
        body = memoryview(self.response.body)
        try:
            await send({"type": "http.response.start", "status": status, "headers": headers})
            for start in range(0, len(body), SEND_BYTES):
                piece = bytes(body[start : start + SEND_BYTES])
                await send({"type": "http.response.body", "body": piece, "more_body": True})
                await asyncio.sleep(0)  # Sending to a fast client never waits by itself.
            await send({"type": "http.response.body"})
        finally:
            self.ticket.close()


def json_with_list(fields: dict[str, Any], name: str, items: Sequence[bytes]) -> Response:
    """Return a JSON object of `fields` and a list, whose `items` are serialised already."""
    separated = [part for item in items for part in (b",", item)][1:]
    opening = to_json(fields | {name: []}).removesuffix(b"]}")
    return Response(b"".join([opening, *separated, b"]}"]), media_type=JSON)


def page(
    read: Callable[[int, int], Sequence[Any]],
    describe: Callable[[Any], Any],
    cursor: str | None,
    limit: int,
) -> Response:
    """Return a page of up to `limit` items, which ends early once it is full.

    `read(pk, count)` gives up to `count` rows that follow `pk`, or the first ones if that is 0.
    """
    items: list[bytes] = []
    size, last = 0, int(cursor or 0)
    while rows := read(last, min(ROWS_PER_READ, limit + 1 - len(items))):
        for row in rows:
            if len(items) == limit or size >= FULL_PAGE_BYTES:
                return json_with_list({"next_cursor": str(last)}, "items", items)
            items.append(to_json(describe(row)))
            size, last = size + len(items[-1]), row.pk
    return json_with_list({"next_cursor": None}, "items", items)
