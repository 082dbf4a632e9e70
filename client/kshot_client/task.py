"""A task in the service, with the routes under its path as methods."""

import os
from collections.abc import AsyncGenerator, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal, cast

import httpx

from .connection import Connection, OnProgress, new_key, path_of
from .inputs import as_examples, as_input, each_input
from .predicting import WAIT_SECONDS, PredictionRun
from .results import Evaluation, Example, Json, Label, Prediction, TaskFields, Version
from .transports import Asynchronous, Blocking, Mode, UsesTransport, operation, stream
from .uploading import Upload, whole_body

Errors = Literal["raise", "return"]


class BaseTask(TaskFields, UsesTransport[Mode]):
    """Its fields are as they were last read. An edit refreshes them, and returns the task.

    An edit waits for its version unless `wait` is false. With `if_match=task.etag`, it raises
    `PreconditionError` if somebody else has edited the task since it was read.
    """

    def __init__(self, connection: Connection, fields: Json) -> None:
        super().__init__(fields)
        self._connection = connection
        self._path = path_of("tasks", fields["id"])
        self.etag: str | None = None

    def __repr__(self) -> str:
        shown = [f"{name}={self[name]!r}" for name in ("id", "status", "version") if name in self]
        return f"Task({', '.join(shown)})"

    @property
    def _transport(self) -> Mode:
        return cast(Mode, self._connection.transport)

    @operation
    async def predict(
        self,
        /,
        inputs: Any,
        *,
        version: int | None = None,
        errors: Errors = "raise",
        **options: Any,
    ) -> list[Prediction]:
        """Return a prediction for each input, all from one version.

        With `errors="return"`, an input that can't be used gets a prediction that has only an
        `error`. `options` are further fields of the request, such as `top_k` and `explain`.
        """
        return [each async for each in self._predictions(inputs, version, errors, options)]

    @stream
    def predict_iter(
        self,
        /,
        inputs: Any,
        *,
        version: int | None = None,
        errors: Errors = "raise",
        **options: Any,
    ) -> AsyncGenerator[Prediction, None]:
        """Yield what `predict` returns. It reads only a few requests' worth of inputs ahead."""
        return self._predictions(inputs, version, errors, options)

    @operation
    async def evaluate(
        self,
        examples: Any,
        *,
        labels: Any = None,
        targets: Any = None,
        versions: Sequence[int] | None = None,
    ) -> list[Evaluation]:
        """Score versions on test examples, and compare each with the first."""
        items = self._examples(examples, "examples", labels, targets)
        body = whole_body({"versions": versions}, {"examples": items})
        path = f"{self._path}/evaluations"
        reply = await self._connection.request("POST", path, body, repeatable=True)
        return [Evaluation(item) for item in reply.json()["items"]]

    @operation
    async def export(self, path: str | os.PathLike[str], *, version: int | None = None) -> Path:
        """Write a version to a file, which `kshot.load` reads."""
        reply = await self._connection.request("GET", f"{self._path}/export", version=version)
        Path(path).write_bytes(reply.content)
        return Path(path)

    @stream
    async def examples(
        self, *, label: Label | None = None, unlabeled: bool | None = None
    ) -> AsyncGenerator[Example, None]:
        """Yield the examples in the order that they were added."""
        path = f"{self._path}/examples"
        async for item in self._connection.pages(path, label=label, unlabeled=unlabeled):
            yield Example(item)

    @operation
    async def example(self, id: str) -> Example:
        return Example(await self._connection.get(path_of("tasks", self.id, "examples", id)))

    @operation
    async def suggestions(self, count: int | None = None) -> list[Example]:
        """Return the unlabelled examples that are most worth labelling next."""
        page = await self._connection.get(
            f"{self._path}/suggestions", count=count, wait=WAIT_SECONDS
        )
        return [Example(item) for item in page["items"]]

    @stream
    async def versions(self) -> AsyncGenerator[Version, None]:
        """Yield the versions that can answer, the newest first."""
        async for item in self._connection.pages(f"{self._path}/versions"):
            yield Version(item)

    @operation
    async def add(
        self,
        /,
        examples: Any = (),
        *,
        labels: Any = None,
        targets: Any = None,
        unlabeled: Any = (),
        wait: bool = True,
        if_match: str | None = None,
        idempotency_key: str | None = None,
        **options: Any,
    ) -> "BaseTask[Mode]":
        """Add any number of examples. `options` are those about labels, such as `descriptions`."""
        lists = {
            "support": self._examples(examples, "support", labels, targets),
            "unlabeled": self._examples(unlabeled, "unlabeled"),
        }
        key = idempotency_key or new_key()
        upload = Upload(self._connection, lists, options, self.id, if_match, key)
        return await self._after_upload(upload, await upload.add(), wait)

    @operation
    async def edit(
        self,
        /,
        upsert: Any = (),
        remove: Iterable[str] = (),
        remove_labels: Iterable[Label] = (),
        *,
        erase: bool | None = None,
        wait: bool = True,
        if_match: str | None = None,
        idempotency_key: str | None = None,
        **options: Any,
    ) -> "BaseTask[Mode]":
        """Add, relabel and remove examples and whole classes, all as one version."""
        options |= {"remove": [*each_input(remove)], "remove_labels": [*each_input(remove_labels)]}
        body = whole_body(options, {"upsert": self._examples(upsert, "upsert")})
        path, key = f"{self._path}/examples", idempotency_key or new_key()
        reply = await self._connection.request(
            "PATCH", path, body, key=key, if_match=if_match, erase=erase
        )
        return await self._after_edit(reply, wait)

    @operation
    async def remove(
        self, id: str, *, erase: bool | None = None, wait: bool = True, if_match: str | None = None
    ) -> "BaseTask[Mode]":
        """Remove the example with this ID."""
        path = path_of("tasks", self.id, "examples", id)
        reply = await self._connection.request("DELETE", path, if_match=if_match, erase=erase)
        return await self._after_edit(reply, wait)

    @operation
    async def configure(
        self,
        /,
        *,
        erase: bool | None = None,
        wait: bool = True,
        if_match: str | None = None,
        **options: Any,
    ) -> "BaseTask[Mode]":
        """Change options, such as `live_version`, or rename labels with `labels={old: new}`."""
        if "unlabeled" in options:
            options["unlabeled"] = self._examples(options["unlabeled"], "unlabeled")
        repeatable = not if_match and "labels" not in options
        reply = await self._connection.request(
            "PATCH",
            self._path,
            whole_body(options, {}),
            if_match=if_match,
            repeatable=repeatable,
            erase=erase,
        )
        # Pinning an older version must work even if the newest has failed or is still running.
        return await self._after_edit(reply, wait and options.keys() != {"live_version"})

    @operation
    async def refresh(self) -> "BaseTask[Mode]":
        """Read the task's fields again."""
        return self._read(await self._connection.request("GET", self._path))

    @operation
    async def wait(
        self, timeout: float | None = None, progress: OnProgress | None = None
    ) -> "BaseTask[Mode]":
        """Wait until the version that was last read is ready, or raise `JobFailedError`."""
        reply = await self._connection.settled(self._path, timeout, progress, self.version)
        return self._read(reply)

    @operation
    async def delete(self, *, if_match: str | None = None) -> None:
        """Erase the task with its examples and versions."""
        await self._connection.request("DELETE", self._path, if_match=if_match)

    def _predictions(
        self, inputs: Any, version: int | None, errors: Errors, options: Json
    ) -> AsyncGenerator[Prediction, None]:
        path = f"{self._path}/predictions"
        run = PredictionRun(self._connection, path, options, errors == "return", version)
        as_item = partial(as_input, kind=self.kind, columns=self.columns)
        return run.predictions(each_input(inputs), as_item)

    def _examples(
        self, examples: Any, place: str, labels: Any = None, targets: Any = None
    ) -> list[Json]:
        return as_examples(examples, place, labels, targets, self.kind, self.columns)

    def _read(self, reply: httpx.Response) -> "BaseTask[Mode]":
        self.update(reply.json())
        self.etag = reply.headers.get("ETag")
        return self

    async def _after_edit(
        self, reply: httpx.Response, wait: bool, progress: OnProgress | None = None
    ) -> "BaseTask[Mode]":
        """The wait is a request of its own, so that an interrupted one repeats no edit."""
        if self._read(reply).status != "ready" and wait:
            self._read(await self._connection.settled(self._path, None, progress, self.version))
        return self

    async def _after_upload(
        self, upload: Upload, reply: httpx.Response, wait: bool
    ) -> "BaseTask[Mode]":
        await self._after_edit(reply, wait, upload.progress)
        later = [each for each in self.warnings if each not in reply.json()["warnings"]]
        self["warnings"] = list(dict.fromkeys(upload.warnings + later))
        return self


Task = BaseTask[Blocking]
AsyncTask = BaseTask[Asynchronous]
