"""What the service needs from whatever runs its jobs."""

from collections.abc import Callable
from typing import Protocol

from kshot.runtime.events import Listener
from kshot.runtime.registry import ModelRegistry


class Dispatcher(Protocol):
    """A dispatcher has queued jobs run, and tells its listener the topic of each finished task."""

    def start(self) -> None: ...

    def stop(self) -> None: ...

    def notify(self) -> None:
        """Say that a job has been queued. This never blocks and never fails."""


DispatcherFactory = Callable[[ModelRegistry, Listener], Dispatcher]
