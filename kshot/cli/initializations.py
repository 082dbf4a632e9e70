"""`kshot initializations`: moving them, and their encoders, between machines."""

from pathlib import Path
from typing import Annotated

import typer

from kshot.cli import options

app = typer.Typer(help="List, import and export initializations.", no_args_is_help=True)


@app.command("list")
def list_initializations(
    tenant: options.Tenant = "default", data_dir: options.DataDir = None
) -> None:
    """List the version that each name stands for."""
    from kshot.cli.storage import open_store
    from kshot.cli.terminal import show_table
    from kshot.store import initializations

    with open_store(data_dir)[1].read() as connection:
        rows = [
            (r.name, r.version, r.card["kind"], r.card["learner"]["name"], r.tenant or "(shared)")
            for r in initializations.current(connection, tenant)
        ]
    show_table(["name", "version", "input", "learner", "tenant"], rows)


@app.command("import")
def import_initialization(
    file: Path,
    tenant: options.Tenant = "default",
    shared: options.Shared = False,
    data_dir: options.DataDir = None,
) -> None:
    """Register a file under the name in its card."""
    from kshot.cli.storage import open_store
    from kshot.runtime.registry import register

    print(register(open_store(data_dir)[1], None if shared else tenant, file.read_bytes()))


@app.command("export")
def export_initialization(
    name: str, file: Path, tenant: options.Tenant = "default", data_dir: options.DataDir = None
) -> None:
    """Write an initialization to a file."""
    from kshot.cli.storage import read_initialization

    file.write_bytes(read_initialization(name, data_dir, tenant))


@app.command()
def fetch(
    names: Annotated[list[str] | None, typer.Argument(help="By default, text and image.")] = None,
    tenant: options.Tenant = "default",
    data_dir: options.DataDir = None,
) -> None:
    """Download initializations' encoders into the Hugging Face cache, for use offline."""
    from kshot.cli.destinations import find_initialization
    from kshot.cli.environment import set_up
    from kshot.models.encoders import pretrained
    from kshot.models.encoders.preprocess_only import PreprocessOnly

    for name in names or ["text", "image"]:
        encoder = find_initialization(name, data_dir, tenant, set_up("cpu", data_dir)).encoder
        encoder = encoder.inner if isinstance(encoder, PreprocessOnly) else encoder
        if isinstance(encoder, pretrained.PretrainedEncoder):
            print(*(f"{name}: {folder}" for folder in encoder.folders()), sep="\n")
        else:
            print(f"{name}: needs no download")
