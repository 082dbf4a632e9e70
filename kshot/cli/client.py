"""The command line's side of the HTTP API."""

import json
import os
import re
import time
from collections.abc import Sequence
from typing import Any

import httpx

from kshot.cli.terminal import errors
from kshot.models.errors import KshotError
from kshot.models.examples import Input
from kshot.models.modalities import MODALITIES
from kshot.models.progress import Progress, silent

WAIT_SECONDS = 2
MAX_BUSY_SECONDS = 60


def as_json(kind: str, value: Input) -> dict[str, Any]:
    return {kind: MODALITIES[kind].to_json(value)}


class ForbiddenError(KshotError):
    """The key may not do this."""


class Client:
    def __init__(self, url: str) -> None:
        self.http = httpx.Client(base_url=url, timeout=httpx.Timeout(600, connect=5))
        self.http.headers["Content-Type"] = "application/json"
        # Not an option, which other users of the machine could read from the process list.
        if key := os.environ.get("KSHOT_API_KEY"):
            self.http.headers["Authorization"] = f"Bearer {key.strip()}"

    def call(self, method: str, path: str, body: Any = None, places: Sequence[str] = ()) -> Any:
        """`places` are the user's names for the body's items, to use in messages."""
        deadline, told = time.monotonic() + MAX_BUSY_SECONDS, False
        while (reply := self.send(method, path, body)).status_code == httpx.codes.TOO_MANY_REQUESTS:
            if time.monotonic() > deadline:
                break
            if not told:
                errors.print(f"The service is busy; trying again for {MAX_BUSY_SECONDS} s.")
                told = True
            time.sleep(1)
        if reply.is_success:
            return reply.json()
        if reply.status_code == httpx.codes.UNAUTHORIZED:
            raise KshotError("the service needs a valid key; put one in KSHOT_API_KEY")
        is_problem = "problem+json" in reply.headers.get("content-type", "")
        detail = reply.json()["detail"] if is_problem else f"the reply was {reply.status_code}"
        kind = ForbiddenError if reply.status_code == httpx.codes.FORBIDDEN else KshotError
        raise kind(with_places(detail, places))

    def send(self, method: str, path: str, body: Any) -> httpx.Response:
        # Unlike httpx's own, this encoder lets NaN through to the service, which names its place.
        content = None if body is None else json.dumps(body)
        try:
            return self.http.request(method, f"/v1{path}?wait={WAIT_SECONDS}", content=content)
        except httpx.TransportError as error:
            where = self.http.base_url
            raise KshotError(f"no service answers at {where} ({error}); run kshot serve") from None

    def settled(self, task: dict[str, Any], progress: Progress = silent) -> dict[str, Any]:
        while task["status"] in ("queued", "running"):
            if step := task["progress"]:
                progress(step["stage"].capitalize(), step["done"], step["total"])
            task = self.call("GET", f"/tasks/{task['id']}")
        return task


def with_places(message: str, places: Sequence[str]) -> str:
    """Rewrite places in a message, so that `support[3].image` becomes `cats/4.jpg, image`."""

    def place(match: re.Match[str]) -> str:
        index = int(match[1])
        return places[index] + (", " if match[2] else "") if index < len(places) else match[0]

    return re.sub(r"(?:support|inputs)\[(\d+)\](\.)?", place, message)
