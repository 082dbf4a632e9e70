"""Opening the store for a command."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import ValidationError
from sqlalchemy.exc import OperationalError

from kshot.models.errors import KshotError
from kshot.runtime.settings import Settings
from kshot.store import initializations

if TYPE_CHECKING:
    from kshot.store.database import Database


@contextmanager
def explained() -> Iterator[None]:
    """Turn the database's failures into messages rather than tracebacks."""
    try:
        yield
    except OperationalError as error:
        raise KshotError(f"the database can't be used: {error.orig}") from error


def read_settings(data_dir: Path | None) -> Settings:
    try:
        return Settings.overridden(data_dir=data_dir)
    except ValidationError as error:
        first = error.errors()[0]
        raise KshotError(f"KSHOT_{str(first['loc'][0]).upper()}: {first['msg']}") from None


def open_store(data_dir: Path | None) -> "tuple[Settings, Database]":
    from kshot.runtime.registry import open_database

    settings = read_settings(data_dir)
    with explained():
        return settings, open_database(settings)


def read_initialization(name: str, data_dir: Path | None, tenant: str) -> bytes:
    _, database = open_store(data_dir)
    with explained(), database.read() as connection:
        return initializations.content(
            connection, initializations.find(connection, tenant, name).pk
        )
