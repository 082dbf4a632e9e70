"""`kshot backup`."""

from pathlib import Path
from typing import Annotated

import typer

from kshot.cli import options
from kshot.models.errors import KshotError


def backup(
    file: Annotated[Path, typer.Argument(help="The copy to write. It must not exist yet.")],
    data_dir: options.DataDir = None,
) -> None:
    """Copy the SQLite database to one file, while the service goes on running."""
    from kshot.cli.storage import explained, read_settings
    from kshot.store.database import FILE_NAME, Database

    settings = read_settings(data_dir)
    if file.exists():
        raise KshotError(f"{file} exists already; choose a new name for the backup")
    if not settings.database_url and not (settings.data_dir / FILE_NAME).exists():
        raise KshotError(f"there is no database in {settings.data_dir}")
    # The database is not migrated, so a backup from before an upgrade suits the older release.
    database = Database(settings.data_dir, settings.database_url)
    if not database.file:
        raise KshotError("the database is PostgreSQL; back it up with pg_dump")
    with explained():
        database.file.back_up(file)
    print(f"{file} holds {file.stat().st_size:,} bytes")
