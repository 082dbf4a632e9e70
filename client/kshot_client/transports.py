"""The only code that differs between the blocking client and the asynchronous one.

All logic is written once, as coroutines that await a transport. The blocking transport never
suspends, so such a coroutine runs to its end in one step, without an event loop.
"""

import threading
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import wraps
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar, overload

import httpx

from .errors import ClientError

Result = TypeVar("Result")
Result_co = TypeVar("Result_co", covariant=True)
Arguments = ParamSpec("Arguments")
Steps = Coroutine[Any, Any, Result]

MAX_THREADS = 32


class Blocking:
    def __init__(self, **options: Any) -> None:
        self.http = httpx.Client(**options)
        self._threads = ThreadPoolExecutor(MAX_THREADS)
        self._closed = threading.Event()

    async def send(self, request: httpx.Request) -> httpx.Response:
        return self.http.send(request)

    async def sleep(self, seconds: float) -> None:
        if self._closed.wait(seconds):
            raise ClientError("the client was closed")

    def start(self, work: Callable[[], Steps[Result]]) -> Future[Result]:
        """Begin work in the background. `finish` returns its result."""
        return self._threads.submit(lambda: self.call(work()))

    async def finish(self, started: Any) -> Any:
        return started.result()

    async def close(self) -> None:
        self._closed.set()
        self._threads.shutdown(wait=False, cancel_futures=True)
        self.http.close()

    def call(self, steps: Awaitable[Any]) -> Any:
        try:
            next(steps.__await__())
        except StopIteration as end:
            return end.value
        raise RuntimeError("the blocking client awaited something other than its transport")

    def iterate(self, values: AsyncGenerator[Any, None]) -> Any:
        try:
            while (value := self.call(anext(values, None))) is not None:
                yield value
        finally:
            self.call(values.aclose())


class Asynchronous:
    """It imports asyncio only when it is used, so that a blocking program starts sooner."""

    def __init__(self, **options: Any) -> None:
        import asyncio

        self.http = httpx.AsyncClient(**options)
        self.send, self.close = self.http.send, self.http.aclose
        self.sleep, self._create_task = asyncio.sleep, asyncio.create_task

    def start(self, work: Callable[[], Steps[Result]]) -> Any:
        task = self._create_task(work())
        # After one request fails, nobody awaits the others, and asyncio would log their errors.
        task.add_done_callback(lambda task: task.cancelled() or task.exception())
        return task

    async def finish(self, started: Any) -> Any:
        return await started

    def call(self, steps: Awaitable[Any]) -> Any:
        return steps

    def iterate(self, values: AsyncGenerator[Any, None]) -> Any:
        return values


Mode = TypeVar("Mode", Blocking, Asynchronous)


class UsesTransport(Generic[Mode]):
    """The methods of a subclass block or are awaited, depending on its transport."""

    @property
    def _transport(self) -> Mode:
        raise NotImplementedError


class Operation(Protocol[Arguments, Result_co]):
    @overload
    def __get__(self, on: UsesTransport[Blocking], _: Any) -> Callable[Arguments, Result_co]: ...
    @overload
    def __get__(
        self, on: UsesTransport[Asynchronous], _: Any
    ) -> Callable[Arguments, Steps[Result_co]]: ...


class Stream(Protocol[Arguments, Result_co]):
    @overload
    def __get__(
        self, on: UsesTransport[Blocking], _: Any
    ) -> Callable[Arguments, Iterator[Result_co]]: ...
    @overload
    def __get__(
        self, on: UsesTransport[Asynchronous], _: Any
    ) -> Callable[Arguments, AsyncIterator[Result_co]]: ...


def operation(
    method: Callable[Concatenate[Any, Arguments], Steps[Result]],
) -> Operation[Arguments, Result]:
    """Make a coroutine method return its result in the blocking client."""

    @wraps(method)
    def run(self: Any, *arguments: Any, **options: Any) -> Any:
        return self._transport.call(method(self, *arguments, **options))

    return run


def stream(
    method: Callable[Concatenate[Any, Arguments], AsyncGenerator[Result, None]],
) -> Stream[Arguments, Result]:
    """Make a method that returns an asynchronous generator return a plain one when blocking."""

    @wraps(method)
    def run(self: Any, *arguments: Any, **options: Any) -> Any:
        return self._transport.iterate(method(self, *arguments, **options))

    return run
