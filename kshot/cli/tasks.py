"""`kshot tasks`: listing, reading, exporting, pinning and deleting the tasks of a service."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from kshot.cli import options
from kshot.cli.options import DEFAULT_URL

app = typer.Typer(help="List, show, export, pin and delete tasks.")
Id = Annotated[str, typer.Argument(help="The task's ID.")]


@app.callback(invoke_without_command=True)
def list_by_default(context: typer.Context, url: options.Url = DEFAULT_URL) -> None:
    if (command := context.invoked_subcommand) is None:
        list_tasks(url=url)
    else:
        context.default_map = {command: {"url": url}}


@app.command("list")
def list_tasks(
    prefix: Annotated[str, typer.Option(help="The start of their IDs.")] = "",
    url: options.Url = DEFAULT_URL,
) -> None:
    """List the tasks, the newest first, as a table, or as JSON Lines when piped."""
    from kshot.cli.service import connect
    from kshot.cli.terminal import show_table

    with connect(url) as client:
        tasks = client.tasks(prefix or None)
        if not sys.stdout.isatty():
            sys.stdout.writelines(json.dumps(task) + "\n" for task in tasks)
            return
        rows = [
            (t.id, t.status, t.version, t.example_count, t.initialization.partition("@")[0])
            for t in tasks
        ]
    show_table(["id", "status", "version", "examples", "initialization"], rows)


@app.command()
def show(id: Id, url: options.Url = DEFAULT_URL) -> None:
    """Show a task's quality and versions, or the task as JSON when piped."""
    from kshot.cli.service import connect
    from kshot.cli.summaries import show_task
    from kshot.cli.terminal import sanitize, show_table

    with connect(url) as client:
        task = client.task(id)
        versions = list(task.versions())
    if not sys.stdout.isatty():
        print(json.dumps(task | {"versions": versions}))
        return
    show_task(task)
    for warning in task.warnings:
        print(sanitize(f"warning: {warning}"))
    rows = [(v.version, "live" * v.live, v.example_count, v.initialization) for v in versions]
    show_table(["version", "", "examples", "initialization"], rows)


@app.command()
def export(
    id: Id,
    file: Annotated[Path | None, typer.Argument(help="By default ID.safetensors.")] = None,
    version: Annotated[int | None, typer.Option(min=1, help="By default the live one.")] = None,
    url: options.Url = DEFAULT_URL,
) -> None:
    """Write a task to a file, which `kshot predict` and `kshot.load` use without a service."""
    from kshot.cli.service import connect

    with connect(url) as client:
        print(client.task(id).export(file or f"{id}.safetensors", version=version))


@app.command()
def pin(id: Id, version: int, url: options.Url = DEFAULT_URL) -> None:
    """Let this version answer, whatever edits follow."""
    from kshot.cli.service import connect

    with connect(url) as client:
        client.task(id).configure(live_version=version)


@app.command()
def unpin(id: Id, url: options.Url = DEFAULT_URL) -> None:
    """Let the newest ready version answer."""
    from kshot.cli.service import connect

    with connect(url) as client:
        client.task(id).configure(live_version=None)


@app.command()
def delete(
    ids: Annotated[list[str], typer.Argument(help="The tasks' IDs.")],
    url: options.Url = DEFAULT_URL,
) -> None:
    """Erase tasks with their examples and versions. If one is not found, none is erased."""
    from kshot.cli.service import connect

    with connect(url) as client:
        for task in [client.task(id) for id in dict.fromkeys(ids)]:
            task.delete()
