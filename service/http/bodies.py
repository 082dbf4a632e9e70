"""What a body may be: JSON or a multipart form of images, within the stated size."""

import json
from collections.abc import Callable
from typing import Any

from fastapi import HTTPException, Request
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile
from starlette.types import Message

from kshot.models.errors import InputError
from kshot.runtime.settings import Settings
from kshot.service.http.limits import check_counts

NUMBER_FIELDS = ("top_k", "version", "unknown_threshold", "ttl_seconds")
SMALL_BYTES = 16_384
"""Checking a body of up to this size takes less time than handing it to a thread."""


def limited(request: Request, most: int, reserve: Callable[[int], None]) -> Request:
    """Starlette's own limit answers in plain text, and doesn't say what the limit is."""
    received = 0

    def allow(size: int) -> None:
        if size > most:
            raise HTTPException(413, f"the body is larger than the limit of {most:,} bytes")
        reserve(size)

    async def receive() -> Message:
        nonlocal received
        message = await request.receive()
        received += len(message.get("body", b""))
        allow(received)
        return message

    allow(int(request.headers.get("content-length", 0)))
    return Request(request.scope, receive)


async def read_form(request: Request, settings: Settings) -> dict[str, Any]:
    """Each file is an image. In a support set, its field's name is its label."""
    queries = request.url.path.endswith("/predictions")
    images: list[dict[str, Any]] = []
    body: dict[str, Any] = {}
    async with request.form(max_files=settings.max_examples) as form:
        for name, value in form.multi_items():
            if isinstance(value, UploadFile):
                images.append({"image": await value.read()} | ({} if queries else {"label": name}))
            elif (
                name in NUMBER_FIELDS and len(value) < 20 and value.replace(".", "", 1).isdecimal()
            ):
                body[name] = float(value) if "." in value else int(value)
            else:
                body[name] = value
    return body | {"inputs" if queries else "support": images}


def read_json(content: bytes) -> Any:
    try:
        return json.loads(content)
    except json.JSONDecodeError as error:
        raise InputError(f"the body is not JSON: {error.msg} at character {error.pos}") from None
    except RecursionError:
        raise InputError("the body is nested too deeply; no field goes past 4 levels") from None
    except ValueError:
        raise InputError(
            "the body is not JSON in UTF-8, or has a number that is too long"
        ) from None


def validated(document: Any, schema: type[BaseModel], settings: Settings) -> BaseModel:
    check_counts(document, settings)
    try:
        return schema.model_validate(document)
    except ValidationError as error:
        causes = error.errors(include_input=False, include_url=False)
        raise RequestValidationError([c | {"loc": ("body", *c["loc"])} for c in causes]) from None


async def read_body(request: Request, schema: type[BaseModel], settings: Settings) -> BaseModel:
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if media_type == "multipart/form-data":
        return await run_in_threadpool(
            validated, await read_form(request, settings), schema, settings
        )
    if not media_type.endswith(("/json", "+json")):
        raise HTTPException(415, "send JSON with the header Content-Type: application/json")
    content = await request.body()

    def parse() -> BaseModel:
        return validated(read_json(content), schema, settings)

    return parse() if len(content) <= SMALL_BYTES else await run_in_threadpool(parse)


class Parsed(Request):
    """A request whose body has been read and checked, which FastAPI then takes as it is."""

    def __init__(self, request: Request, parsed: BaseModel) -> None:
        headers = [pair for pair in request.scope["headers"] if pair[0] != b"content-type"]
        request.scope["headers"] = [*headers, (b"content-type", b"application/json")]
        super().__init__(request.scope, request.receive)
        self.parsed = parsed

    async def body(self) -> bytes:
        return b"{}"

    async def json(self) -> BaseModel:
        return self.parsed
