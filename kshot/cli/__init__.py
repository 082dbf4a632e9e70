"""The `kshot` command. Commands import what they need when they run, so help is instant."""

import inspect
import io
import re
import sys
from typing import Annotated, cast

import typer

import kshot
from kshot.cli import initializations, keys, tasks
from kshot.cli.adapt import adapt
from kshot.cli.backup import backup
from kshot.cli.evaluate import evaluate
from kshot.cli.predict import predict
from kshot.cli.serve import serve, worker
from kshot.cli.train import train
from kshot.models.errors import KshotError
from kshot.store.errors import StoreError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
COMMANDS = (serve, worker, adapt, predict, train, evaluate, backup)
for command in COMMANDS:
    app.command()(command)
app.add_typer(tasks.app, name="tasks")
app.add_typer(initializations.app, name="initializations")
app.add_typer(keys.app, name="keys")


def show_version(asked: bool) -> None:
    if asked:
        print(f"kshot {kshot.__version__}")
        raise typer.Exit


@app.callback()
def common_options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Few-shot adaptation as a service."""


def with_flags(message: str) -> str:
    """Spell the options that a message names as flags, so that `step_size` becomes --step-size."""
    options = {name for command in COMMANDS for name in inspect.signature(command).parameters}
    return re.sub(
        r"`(\w+)`", lambda m: "--" + m[1].replace("_", "-") if m[1] in options else m[0], message
    )


def main() -> None:
    cast(io.TextIOWrapper, sys.stdout).reconfigure(errors="backslashreplace")
    try:
        app()
    except (KshotError, StoreError, OSError) as error:
        sys.exit(f"kshot: {with_flags(str(error))}")
