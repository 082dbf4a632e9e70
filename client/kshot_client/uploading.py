"""Sending examples to a task, in several requests if they don't fit in one."""

from collections import deque
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import httpx

from .bodies import Item, encode, json_body, renumbered
from .connection import Connection, OnProgress, new_key, path_of
from .errors import ClientError, InvalidRequestError, NotFoundError
from .inputs import UNUSABLE
from .results import Json

PART_BYTES = 64 * 2**20
LABEL_OPTIONS = ("descriptions", "priors")
"""These may name any label of the task, so they go with the last part."""
MIN_FIRST_PART = 2
"""The request that creates a task needs two labels."""

Lists = Mapping[str, Sequence[Json]]
"""These are the lists of a body by their fields, such as `support` and `unlabeled`."""
Send = Callable[[list[Item], bool], Awaitable[httpx.Response]]
"""It sends a part, and is told whether that is the last one."""


def encoded(lists: Lists, field: str, number: int) -> Item:
    try:
        return Item(field, number, encode(lists[field][number]))
    except UNUSABLE as error:
        raise InvalidRequestError(f"{field}[{number}]: {error}") from None


def whole_body(options: Json, lists: Lists) -> bytes:
    items = [encoded(lists, name, n) for name, own in lists.items() for n in range(len(own))]
    return json_body(options, items)


@dataclass
class Upload:
    """Files are read as their part is sent, so only one part is in memory at a time."""

    connection: Connection
    lists: Lists
    options: Json
    id: str | None = None
    if_match: str | None = None
    key: str = field(default_factory=new_key)
    progress: OnProgress | None = None
    sent_parts: int = 0
    warnings: list[str] = field(default_factory=list)
    """These are the warnings about all parts, with the caller's own places."""

    async def add(self) -> httpx.Response:
        """Add the examples to the task `id`. Each part makes a version."""
        return await self.send_parts(self.add_part, 1)

    async def create(self, erase: bool | None) -> httpx.Response:
        """Create or replace the task.

        While further parts are sent, a task that is being replaced is pinned to its old version.
        A new task is deleted again if one of them is refused.
        """
        old: Json = {}
        pinned = None

        async def send(part: list[Item], is_last: bool) -> httpx.Response:
            nonlocal old, pinned
            if self.sent_parts:
                return await self.add_part(part, is_last)
            options = {k: v for k, v in self.options.items() if is_last or k not in LABEL_OPTIONS}
            if self.id is None:
                body = json_body(options, part)
                return await self.connection.request("POST", path_of("tasks"), body, key=self.key)
            if not is_last:
                with suppress(NotFoundError):
                    old = await self.connection.get(self.path)
                if old and (old | options)["live_version"] is None:
                    pinned = options["live_version"] = old["live_version"] or old["ready_version"]
            body, if_match = json_body(options, part), self.if_match
            return await self.connection.request(
                "PUT", self.path, body, if_match=if_match, repeatable=not if_match, erase=erase
            )

        try:
            reply = await self.send_parts(send, MIN_FIRST_PART)
            if pinned:
                await self.connection.settled(self.path, None, self.progress)
                body = json_body({"live_version": None})
                reply = await self.connection.request("PATCH", self.path, body, repeatable=True)
            return reply
        except ClientError as error:
            if self.sent_parts and pinned:
                error.detail += f"; version {pinned} answers until `live_version` is set to null"
            elif self.sent_parts and not old and isinstance(error, InvalidRequestError):
                await self.connection.request("DELETE", self.path)
            raise

    @property
    def path(self) -> str:
        return path_of("tasks", str(self.id))

    async def add_part(self, part: list[Item], is_last: bool) -> httpx.Response:
        options = self.options if is_last else {}
        if self.sent_parts:
            options = {name: value for name, value in options.items() if name in LABEL_OPTIONS}
        return await self.connection.request(
            "POST",
            f"{self.path}/examples",
            json_body(options, part),
            key=f"{self.key}-{self.sent_parts}" if self.sent_parts else self.key,
            if_match=None if self.sent_parts else self.if_match,
        )

    async def send_parts(self, send: Send, least: int) -> httpx.Response:
        """Send all examples. If the service or a proxy finds a part too large, halve the size."""
        places = [(name, number) for name, own in self.lists.items() for number in range(len(own))]
        waiting, limit, is_ordered = deque(places), PART_BYTES, least == 1
        while True:
            part: list[Item] = []
            size = 0
            while waiting and (size < limit or len(part) < least):
                part.append(encoded(self.lists, *waiting.popleft()))
                size += len(part[-1].content)
            if waiting and not is_ordered:
                waiting, is_ordered = deque(self.every_label_first(places)), True
                continue
            try:
                reply = await send(part, not waiting)
            except ClientError as error:
                if error.status != httpx.codes.REQUEST_ENTITY_TOO_LARGE or len(part) <= least:
                    error.detail = renumbered(error.detail, part)
                    raise
                waiting.extendleft((item.field, item.number) for item in reversed(part))
                limit = min(size // 2, size - len(part[-1].content))
                continue
            task, least = reply.json(), 1
            self.id, self.sent_parts = task["id"], self.sent_parts + 1
            self.warnings += [renumbered(warning, part) for warning in task["warnings"]]
            if not waiting:
                return reply
            if self.progress:
                self.progress("uploading", len(places) - len(waiting), len(places))

    def every_label_first(self, places: list[tuple[str, int]]) -> list[tuple[str, int]]:
        """Move an example of each label to the front, so that the first part is a valid task."""
        firsts: dict[str, tuple[str, int]] = {}
        for name, number in places:
            example = self.lists[name][number]
            if example.get("label") is not None or example.get("target") is not None:
                firsts.setdefault(str(example.get("label")), (name, number))
        return list(dict.fromkeys([*firsts.values(), *places]))
