"""Reporting the progress of long work."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""It is called with the stage's name, the work done so far, and the total work."""


def silent(stage: str, done: int, total: int) -> None:
    """Ignore the progress."""
