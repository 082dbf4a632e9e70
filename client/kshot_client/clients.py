"""The two clients, and the routes that belong to no single task."""

import os
from collections.abc import AsyncGenerator
from typing import Any, Self, cast

import httpx

from .bodies import json_body
from .connection import Connection, OnProgress, new_key, path_of
from .errors import ForbiddenError, UnavailableError, UnreachableError
from .inputs import as_examples
from .results import Initialization, Training
from .task import BaseTask
from .transports import Asynchronous, Blocking, Mode, UsesTransport, operation, stream
from .uploading import Upload

DEFAULT_URL = "http://127.0.0.1:8000"
RETRIES = 40
"""These retries take about a minute, which outlasts a restart of the service."""
CONCURRENCY = 3
TIMEOUT = httpx.Timeout(600, connect=5)


class BaseClient(UsesTransport[Mode]):
    transport_class: type[Mode]

    def __init__(
        self,
        url: str | None = None,
        key: str | None = None,
        *,
        retries: int = RETRIES,
        concurrency: int = CONCURRENCY,
        **httpx_options: Any,
    ) -> None:
        """`url` and `key` default to the variables KSHOT_URL and KSHOT_API_KEY.

        `concurrency` is the number of requests that one call to `predict` keeps in flight.
        `httpx_options`, such as `timeout` and `verify`, go to httpx's client.
        """
        url = url or os.environ.get("KSHOT_URL") or DEFAULT_URL
        base_url = url if "://" in url else f"http://{url}"
        transport = self.transport_class(base_url=base_url, **{"timeout": TIMEOUT} | httpx_options)
        if key := (key or os.environ.get("KSHOT_API_KEY", "")).strip():
            transport.http.headers["Authorization"] = f"Bearer {key}"
        self._connection = Connection(transport, retries, concurrency)

    @property
    def _transport(self) -> Mode:
        return cast(Mode, self._connection.transport)

    @operation
    async def adapt(
        self,
        /,
        examples: Any = (),
        id: str | None = None,
        *,
        labels: Any = None,
        targets: Any = None,
        unlabeled: Any = (),
        wait: bool = True,
        progress: OnProgress | None = None,
        erase: bool | None = None,
        if_match: str | None = None,
        idempotency_key: str | None = None,
        **options: Any,
    ) -> BaseTask[Mode]:
        """Create a task, or replace the one with this `id`, and return it once it is ready.

        The examples hold their answers, or else `labels` or `targets` gives them, as a sequence or
        as a column's name. `options` are the task's, such as `initialization` and `classes`.
        """
        lists = {
            "support": as_examples(examples, "support", labels, targets),
            "unlabeled": as_examples(unlabeled, "unlabeled"),
        }
        key = idempotency_key or new_key()
        upload = Upload(self._connection, lists, options, id, if_match, key, progress)
        reply = await upload.create(erase)
        return await self._task(reply.json())._after_upload(upload, reply, wait)

    @operation
    async def task(self, id: str) -> BaseTask[Mode]:
        """Read a task. For a key that may only predict, it has no field but its `id`."""
        task = self._task({"id": id})
        try:
            return task._read(await self._connection.request("GET", path_of("tasks", id)))
        except ForbiddenError:
            return task

    @stream
    async def tasks(self, prefix: str | None = None) -> AsyncGenerator[BaseTask[Mode], None]:
        """Yield the tasks whose IDs start with `prefix`, the newest first."""
        async for item in self._connection.pages(path_of("tasks"), prefix=prefix):
            yield self._task(item)

    @operation
    async def initializations(self) -> list[Initialization]:
        page = await self._connection.get(path_of("initializations"))
        return [Initialization(item) for item in page["items"]]

    @operation
    async def initialization(self, name: str) -> Initialization:
        """Read the card of `name` or `name@version`."""
        return Initialization(await self._connection.get(path_of("initializations", name)))

    @operation
    async def delete_initialization(self, name: str) -> None:
        await self._connection.request("DELETE", path_of("initializations", name))

    @operation
    async def train(
        self,
        /,
        name: str,
        base: str,
        *,
        wait: bool = True,
        progress: OnProgress | None = None,
        **options: Any,
    ) -> Training:
        """Meta-train an initialization on your tasks. `options` include `tasks` and `steps`."""
        body = json_body({"name": name, "base": base} | options)
        reply = await self._connection.request("POST", path_of("initializations"), body)
        if wait:
            path = path_of("trainings", reply.json()["id"])
            reply = await self._connection.settled(path, None, progress)
        return Training(reply.json())

    @operation
    async def training(self, id: str) -> Training:
        return Training(await self._connection.get(path_of("trainings", id)))

    @stream
    async def trainings(self) -> AsyncGenerator[Training, None]:
        async for item in self._connection.pages(path_of("trainings")):
            yield Training(item)

    @operation
    async def delete_training(self, id: str) -> None:
        """Cancel a training, or forget a finished one."""
        await self._connection.request("DELETE", path_of("trainings", id))

    @operation
    async def is_alive(self) -> bool:
        """Say whether the service's process answers, without retrying."""
        return await self._answers("/healthz")

    @operation
    async def is_ready(self) -> bool:
        """Say whether the service and its database answer, without retrying."""
        return await self._answers("/readyz")

    @operation
    async def metrics(self) -> str:
        """Return the service's metrics in Prometheus's text format."""
        return (await self._connection.request("GET", "/metrics")).text

    @operation
    async def close(self) -> None:
        await self._connection.transport.close()

    def _task(self, fields: dict[str, Any]) -> BaseTask[Mode]:
        return BaseTask(self._connection, fields)

    async def _answers(self, path: str) -> bool:
        try:
            await Connection(self._connection.transport, retries=0, concurrency=1).get(path)
        except (UnreachableError, UnavailableError):
            return False
        return True


class Client(BaseClient[Blocking]):
    """A client whose methods block. Threads may share one."""

    transport_class = Blocking

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(BaseClient[Asynchronous]):
    """A client for asyncio. Its methods are awaited, and its lists are read with `async for`."""

    transport_class = Asynchronous

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
