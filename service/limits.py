"""The stated limits on what a request holds."""

from collections.abc import Iterable

from models.errors import InputError
from models.examples import Input, each
from store.settings import Settings


def at_most(count: int, most: int, things: str, place: str) -> None:
    if count > most:
        raise InputError(f"{count:,} {things} are more than the limit of {most:,}", place)


def check_sizes(inputs: Iterable[Input], settings: Settings, place: str) -> None:
    def check(value: Input) -> None:
        if isinstance(value, str):
            at_most(len(value), settings.max_text_length, "characters", "text")
        elif not isinstance(value, bytes):
            at_most(len(value), settings.max_features, "values", "features")

    each(check, inputs, place)
