"""`kshot keys`."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kshot.cli import options

if TYPE_CHECKING:
    from sqlalchemy import Connection

app = typer.Typer(help="Create, list and revoke API keys.", no_args_is_help=True)


@contextmanager
def transaction(data_dir: Path | None) -> "Iterator[Connection]":
    from kshot.cli.storage import explained, read_settings
    from kshot.store.database import Database
    from kshot.store.keys import STALE_SECONDS

    with explained():
        settings = read_settings(data_dir)
        database = Database(settings.data_dir, settings.database_url)
        database.migrate()
        with database.write() as connection:
            yield connection
    time.sleep(STALE_SECONDS)


@app.command()
def create(
    tenant: Annotated[str, typer.Argument(help="Work done without a key belongs to `default`.")],
    predict_only: Annotated[
        bool, typer.Option("--predict-only", help="The key may only predict.")
    ] = False,
    data_dir: options.DataDir = None,
) -> None:
    """Print a new key. From then on, every call to the API needs one."""
    from kshot.store import keys

    with transaction(data_dir) as connection:
        key = keys.create(connection, tenant, predict_only)
    print(key)


@app.command("list")
def list_keys(data_dir: options.DataDir = None) -> None:
    """List the keys by ID, which is the part between a key's two underscores."""
    from kshot.cli.terminal import show_table
    from kshot.store import keys

    def when(seconds: float | None) -> str:
        return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M}" if seconds else "-"

    with transaction(data_dir) as connection:
        rows = [
            (
                k.id,
                k.tenant,
                "predict" if k.predict_only else "all",
                when(k.created_at),
                when(k.revoked_at),
            )
            for k in keys.listed(connection)
        ]
    show_table(["id", "tenant", "may", "created (UTC)", "revoked"], rows)


@app.command()
def revoke(
    key: Annotated[str, typer.Argument(help="A key, or its ID.")], data_dir: options.DataDir = None
) -> None:
    """Refuse this key from now on, on every replica."""
    from kshot.store import keys

    with transaction(data_dir) as connection:
        keys.revoke(connection, key)
