"""Receiving, parsing and validating a request's body, within the request's share of memory."""

import asyncio
from collections.abc import Iterable
from typing import Any

from anyio import CancelScope
from fastapi import HTTPException, Request
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError

from kshot.runtime.settings import Settings
from kshot.service.http import form_body, json_body
from kshot.service.http.admission import Ticket
from kshot.service.http.limits import check_counts
from kshot.service.schemas.base import Body

SMALL_BYTES = 16_384
"""Parsing a body of up to this size takes less time than handing it to a thread."""
MEMORY_PER_BYTE = 3
"""A body is in memory as it was sent, as it is parsed, and as it is stored."""
MEMORY_PER_VALUE = 100
CPU_BOUND_VALUES = 20_000
MIN_UPLOAD_RATE = 8192
"""An upload that stays below this many bytes a second counts as stalled."""


async def receive(request: Request, ticket: Ticket, settings: Settings) -> bytearray:
    """Read the body. Memory is counted as it arrives, so a declared length alone costs nothing."""
    content, loop = bytearray(), asyncio.get_running_loop()
    declared = int(request.headers.get("content-length", 0))
    deadline = loop.time() + settings.stall_seconds

    def check_size(size: int) -> None:
        if size > (limit := settings.max_body_bytes):
            raise HTTPException(413, f"the body is larger than the limit of {limit:,} bytes")

    check_size(declared)
    if 0 < declared <= SMALL_BYTES and request.state.connection.has_whole_body:
        return bytearray(await request.body())
    try:
        async with asyncio.timeout_at(deadline) as timeout:
            async for chunk in request.stream():
                check_size(len(content) + len(chunk))
                ticket.reserve(MEMORY_PER_BYTE * len(chunk))
                content += chunk
                deadline += len(chunk) / MIN_UPLOAD_RATE
                deadline = min(deadline, loop.time() + settings.stall_seconds)
                timeout.reschedule(deadline)
    except TimeoutError:
        raise HTTPException(408, "the body stopped arriving", {"Connection": "close"}) from None
    except BaseException:
        content.clear()  # The traceback would keep it in memory until it is collected.
        raise
    return content


def validate(document: Any, schema: type[Body], settings: Settings) -> Body:
    try:
        check_counts(document, settings)
        return schema.model_validate(document)
    except ValidationError as error:
        causes = error.errors(include_input=False, include_url=False)
        raise RequestValidationError([c | {"loc": ("body", *c["loc"])} for c in causes]) from None
    finally:
        if isinstance(document, dict):
            empty_lists(document.values())


def empty_lists(values: Iterable[Any]) -> None:
    """Free the items one by one. Freeing millions of objects at once would hold the GIL."""
    for value in values:
        while isinstance(value, list) and value:
            value.pop()


async def read_body(
    request: Request, schema: type[Body], ticket: Ticket, settings: Settings
) -> Body:
    """Return the validated body. Work on a large one stops if the client leaves."""
    content_type = request.headers.get("content-type", "")
    media_type = content_type.partition(";")[0].strip().lower()
    files_field = schema.files_field if media_type == form_body.MEDIA_TYPE else None
    if not files_field and not media_type.endswith(("/json", "+json")):
        raise HTTPException(415, "send JSON with the header Content-Type: application/json")
    content = await receive(request, ticket, settings)
    if len(content) <= SMALL_BYTES and not files_field:
        return validate(json_body.loads(content), schema, settings)
    try:
        with request.state.connection.cancel_on_loss():
            if files_field:
                document = await ticket.run(
                    form_body.parse, content, content_type, files_field, settings
                )
            else:
                outline = await ticket.run(json_body.scan, content, settings)
                values = outline.cells + outline.other_values
                ticket.reserve(MEMORY_PER_VALUE * values)
                ticket.cpu_bound = values > CPU_BOUND_VALUES
                document = await ticket.run(json_body.parse, content, outline, settings)
            content.clear()
            return await ticket.run(validate, document, schema, settings)
    finally:
        content.clear()


class ParsedRequest(Request):
    """This request hands FastAPI a body that has been read and validated already."""

    def __init__(self, request: Request, parsed: Body, ticket: Ticket) -> None:
        # Without this header, FastAPI goes straight to `json`.
        request.scope["headers"] = [h for h in request.scope["headers"] if h[0] != b"content-type"]
        super().__init__(request.scope, request.receive)
        self.parsed = parsed
        self.ticket = ticket

    async def body(self) -> bytes:
        return b"{}"

    async def json(self) -> Body:
        return self.parsed

    async def close(self) -> None:
        """Free the body's examples or queries, and give their memory back to the account."""
        if self.ticket.cpu_bound:
            self.ticket.cpu_bound = False
            with CancelScope(shield=True):
                await self.ticket.run(empty_lists, vars(self.parsed).values())
        empty_lists(vars(self.parsed).values())
        self.ticket.release_memory()
