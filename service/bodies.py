"""What a body may be: JSON or a multipart form of pictures, within the stated size."""

import base64
import json
from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import HTTPException, Request, Response
from fastapi.routing import APIRoute
from starlette.datastructures import UploadFile
from starlette.types import Message

from store.settings import Settings

NUMBER_FIELDS = ("top_k", "version", "unknown_threshold")


async def form_as_json(request: Request, settings: Settings) -> bytes:
    """Each file is a picture. In a support set, its field's name is its label."""
    queries = request.url.path.endswith("/predictions")
    pictures: list[dict[str, str]] = []
    body: dict[str, Any] = {}
    async with request.form(max_files=settings.max_examples) as form:
        for name, value in form.multi_items():
            if isinstance(value, UploadFile):
                image = {"image": base64.b64encode(await value.read()).decode()}
                pictures.append(image if queries else image | {"label": name})
            elif name in NUMBER_FIELDS and value.replace(".", "", 1).isdecimal():
                body[name] = float(value) if "." in value else int(value)
            else:
                body[name] = value
    return json.dumps(body | {"inputs" if queries else "support": pictures}).encode()


def limited(request: Request, most: int) -> Request:
    """Starlette's own limit answers in plain text, and doesn't say what the limit is."""
    too_large = HTTPException(413, f"the body is larger than {most:,} bytes")
    if int(request.headers.get("content-length", 0)) > most:
        raise too_large
    received = 0

    async def receive() -> Message:
        nonlocal received
        message = await request.receive()
        received += len(message.get("body", b""))
        if received > most:
            raise too_large
        return message

    return Request(request.scope, receive)


def with_json(request: Request, body: bytes) -> Request:
    async def receive() -> Message:
        return {"type": "http.request", "body": body}

    headers = [pair for pair in request.scope["headers"] if pair[0] != b"content-type"]
    headers.append((b"content-type", b"application/json"))
    return Request({**request.scope, "headers": headers}, receive)


class BodyRoute(APIRoute):
    """Hands routes JSON alone."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_body(request: Request) -> Response:
            settings: Settings = request.app.state.settings
            request = limited(request, settings.max_body_bytes)
            media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
            if media_type == "multipart/form-data":
                request = with_json(request, await form_as_json(request, settings))
            elif not media_type.endswith(("/json", "+json")):
                raise HTTPException(415, "send JSON with the header Content-Type: application/json")
            return await handle(request)

        return handle_body if self.body_field else handle
