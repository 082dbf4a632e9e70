"""`kshot predict`."""

import sys
from contextlib import ExitStack, suppress
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kshot.cli import options
from kshot.models.errors import KshotError

if TYPE_CHECKING:
    from kshot.client import Task
    from kshot.local_model import LocalModel


class Format(StrEnum):
    table = "table"
    jsonl = "jsonl"
    csv = "csv"
    tsv = "tsv"
    html = "html"


def choose_format(format: Format | None, out: Path | None) -> Format:
    if out is None:
        return format or (Format.table if sys.stdout.isatty() else Format.jsonl)
    format = format or Format.__members__.get(out.suffix.lower().removeprefix("."))
    if format is None or format == Format.table:
        raise KshotError("`out` must end in .csv, .tsv, .jsonl or .html, or have such a `format`")
    return format


def predict(
    task: Annotated[str, typer.Argument(help="A task's ID, or an exported file.")],
    data: Annotated[Path, typer.Argument(help="A table, a folder, or one image.")],
    out: Annotated[
        Path | None, typer.Option(help="Write this file. If interrupted, the same command resumes.")
    ] = None,
    format: Annotated[
        Format | None, typer.Option(help="By default as --out ends, a table, or jsonl if piped.")
    ] = None,
    restart: Annotated[
        bool, typer.Option("--restart", help="Overwrite an unfinished --out.")
    ] = False,
    strict: Annotated[
        bool, typer.Option("--strict", help="Exit with 1 if a row has an error.")
    ] = False,
    version: Annotated[int | None, typer.Option(min=1, help="By default the live one.")] = None,
    top_k: Annotated[int | None, typer.Option(min=1, help="Scores for each row.")] = None,
    explain: Annotated[int, typer.Option(min=0, help="Nearest examples for each row.")] = 0,
    unknown_threshold: Annotated[
        float | None, typer.Option(min=0, max=1, help="The novelty above which a row is unknown.")
    ] = None,
    url: options.Url = options.DEFAULT_URL,
    text_column: options.TextColumn = "text",
    image_column: options.ImageColumn = "image",
    ignore_column: options.Ignored = None,
    device: options.Device = "auto",
    data_dir: options.DataDir = None,
) -> None:
    """Predict for every row or image, from a running service or from an exported task."""
    from kshot.cli.prediction_run import PredictionRun
    from kshot.cli.service import connect
    from kshot.cli.task_data import names_for
    from kshot.cli.terminal import errors, sanitize
    from kshot.models.data.reading.dataset import ColumnNames
    from kshot.models.data.reading.queries import open_queries

    format = choose_format(format, out)
    if out and out.exists() and any(p.exists() and out.samefile(p) for p in (data, Path(task))):
        raise KshotError("`out` would overwrite a file that is being read")
    given = {"top_k": top_k, "explain": explain or None, "unknown_threshold": unknown_threshold}
    request: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    with ExitStack() as stack:
        model: Task | LocalModel
        if Path(task).is_file() or task.endswith(".safetensors"):
            if version:
                raise KshotError("an exported file has one version, so leave `version` out")
            model, identity = open_export(Path(task), device, data_dir)
        else:
            model = stack.enter_context(connect(url)).task(task)
            identity = f"{task} {model.get('created_at')}"
            if not version:
                await_newest(model)
        names = ColumnNames(text_column, image_column, ignored=ignore_column or (), answers=False)
        numeric = [name for name, type in (model.column_types or {}).items() if type == "number"]
        queries = open_queries(data, names_for(model, names), model.kind, numeric)
        run = PredictionRun(model, queries, format, request, version)
        done = run.write(data, out, (identity, names), restart, f"{task} on {data.name}")
    if done.errors:
        counted = f"{done.errors:,} of {done.rows:,} rows have an error"
        errors.print(sanitize(f"{counted}, first {done.first_error}"))
        raise typer.Exit(int(strict))


def open_export(path: Path, device: str, data_dir: Path | None) -> "tuple[LocalModel, str]":
    """Return the model, and what identifies the file."""
    from kshot.cli.environment import set_up
    from kshot.local_model import LocalModel
    from kshot.models.artifacts.initialization import version_of
    from kshot.models.inference.adapted_model import AdaptedModel

    content = path.read_bytes()
    model = AdaptedModel.from_export(content, set_up(device, data_dir))
    return LocalModel(model), version_of(content)


def await_newest(task: "Task") -> None:
    """Wait for an edit that is about to go live. If it fails, an older version may answer."""
    from kshot.cli.terminal import progress_bar
    from kshot.client import JobFailedError

    if task.status in ("queued", "running") and not task.live_version:
        with progress_bar("Adapting") as progress, suppress(JobFailedError):
            task.wait(progress=progress)
