"""How long work says where it is."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Told the stage's name, the work done, and the work in all."""


def silent(stage: str, done: int, total: int) -> None:
    """Reports progress to nobody."""
