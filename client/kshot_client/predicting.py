"""Answering any number of inputs in order, from one version, with several requests in flight."""

import re
from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from .bodies import Item, encode, json_body, renumbered
from .connection import Connection, log
from .errors import InvalidRequestError, TooLargeError
from .inputs import UNUSABLE
from .results import Json, Prediction

BATCH_INPUTS = 256
BATCH_BYTES = 4 * 2**20
WAIT_SECONDS = 30
"""A request waits this long for a task's first version, and is then retried."""
ITEM_ERROR = re.compile(r"inputs\[(\d+)\](?:\.|: )?(.*?)(?:; inputs\[.*)?", re.DOTALL)

Batch = list[Item | Prediction]
"""An input that can't be sent is in its batch as a prediction with an `error`."""


@dataclass
class PredictionRun:
    connection: Connection
    path: str
    options: Json
    keeps_errors: bool
    version: int | None
    """If the caller names no version, the first reply does."""
    batch_inputs: int = BATCH_INPUTS
    warned: set[str] = field(default_factory=set)

    async def predictions(
        self, inputs: Iterable[Any], as_item: Callable[[Any], Json]
    ) -> AsyncGenerator[Prediction, None]:
        transport, started = self.connection.transport, deque[Any]()
        try:
            for batch in self.batches(inputs, as_item):
                if self.version is None:
                    ready = await self.answer(batch)
                else:
                    started.append(transport.start(partial(self.answer, batch)))
                    is_full = len(started) >= self.connection.concurrency
                    ready = await transport.finish(started.popleft()) if is_full else []
                for prediction in ready:
                    yield prediction
            while started:
                for prediction in await transport.finish(started.popleft()):
                    yield prediction
        finally:
            for each in started:
                each.cancel()

    def batches(self, inputs: Iterable[Any], as_item: Callable[[Any], Json]) -> Iterator[Batch]:
        batch: Batch = []
        size = 0
        for number, value in enumerate(inputs):
            try:
                content = encode(as_item(value))
            except UNUSABLE as error:
                if not self.keeps_errors:
                    raise InvalidRequestError(f"inputs[{number}]: {error}") from None
                batch.append(Prediction(error=str(error)))
            else:
                batch.append(Item("inputs", number, content))
                size += len(content)
            if len(batch) >= self.batch_inputs or size >= BATCH_BYTES:
                yield batch
                batch, size = [], 0
        if batch:
            yield batch

    async def answer(self, batch: Batch) -> list[Prediction]:
        """Send a batch. If it is refused, send its halves, or the inputs around the bad one."""
        answers: dict[int, Prediction] = {}
        parts = [[each for each in batch if isinstance(each, Item)]]
        while parts:
            if not (part := parts.pop()):
                continue
            try:
                answers |= await self.send(part)
            except InvalidRequestError as error:
                is_too_large = isinstance(error, TooLargeError)
                if is_too_large and (half := len(part) // 2):
                    parts += [part[half:], part[:half]]
                    self.batch_inputs = min(self.batch_inputs, len(part) - half)
                    continue
                if is_too_large:
                    error.detail = f"inputs[0]: {error.detail}"
                if not (self.keeps_errors and (found := ITEM_ERROR.fullmatch(error.detail))):
                    error.detail = renumbered(error.detail, part)
                    raise
                position = int(found[1])
                answers[part[position].number] = Prediction(error=found[2])
                parts += [part[position + 1 :], part[:position]]
        return [answers[each.number] if isinstance(each, Item) else each for each in batch]

    async def send(self, items: list[Item]) -> dict[int, Prediction]:
        body = json_body(self.options | {"version": self.version}, items)
        reply = await self.connection.request(
            "POST", self.path, body, repeatable=True, wait=WAIT_SECONDS
        )
        document = reply.json()
        self.version = document["version"]
        for warning in set(document.get("warnings", ())) - self.warned:
            self.warned.add(warning)
            log.warning(warning)
        pairs = zip(items, document["predictions"], strict=True)
        return {item.number: Prediction(each, version=self.version) for item, each in pairs}
