"""The command line's side of the HTTP API."""

import base64
import re
from collections.abc import Sequence
from typing import Any

import httpx

from models.errors import KshotError
from models.examples import Input, kind_of

WAIT_SECONDS = 5


def as_json(value: Input) -> dict[str, Any]:
    return {kind_of(value): base64.b64encode(value).decode() if isinstance(value, bytes) else value}


class Client:
    def __init__(self, url: str) -> None:
        self.http = httpx.Client(base_url=url, timeout=httpx.Timeout(600, connect=5))

    def call(self, method: str, path: str, body: Any = None, places: Sequence[str] = ()) -> Any:
        """`places` are the user's names for the body's items, to use in messages."""
        try:
            reply = self.http.request(
                method, f"/v1{path}", json=body, params={"wait": WAIT_SECONDS}
            )
        except httpx.TransportError as error:
            where = self.http.base_url
            raise KshotError(f"no service answers at {where} ({error}); run kshot serve") from None
        if reply.is_success:
            return reply.json()
        is_problem = "problem+json" in reply.headers.get("content-type", "")
        detail = reply.json()["detail"] if is_problem else f"the reply was {reply.status_code}"
        raise KshotError(with_places(detail, places))

    def settled(self, task: dict[str, Any]) -> dict[str, Any]:
        while task["status"] in ("queued", "running"):
            task = self.call("GET", f"/tasks/{task['id']}")
        return task


def with_places(message: str, places: Sequence[str]) -> str:
    """`support[3].image` as `cats/4.jpg, image`."""

    def place(match: re.Match[str]) -> str:
        index = int(match[1])
        return places[index] + (", " if match[2] else "") if index < len(places) else match[0]

    return re.sub(r"(?:support|inputs)\[(\d+)\](\.)?", place, message)
