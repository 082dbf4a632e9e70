"""`kshot predict`."""

import csv
import json
import sys
from collections.abc import Callable, Iterator, Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

import typer

from kshot.cli import options
from kshot.models.errors import InputError, KshotError
from kshot.models.examples import Input

Record = dict[str, Any]
Ask = Callable[[str, Sequence[Input], Sequence[str]], list[Record]]
"""It takes a modality's name, inputs and their places, and returns predictions."""

MAX_QUERIES = 256
MAX_BYTES = 2**25
SHOWN = ("id", "input", "label", "confidence", "unknown", "value", "stddev")


class Format(StrEnum):
    table = "table"
    jsonl = "jsonl"
    csv = "csv"


def from_file(
    path: Path, top_k: int | None, device: str, data_dir: Path | None
) -> tuple[Ask, Sequence[str]]:
    """Return the function that asks an exported task, and the columns that the task takes."""
    from kshot.cli.client import with_places
    from kshot.cli.environment import set_up
    from kshot.models.inference.adapted_model import AdaptedModel

    model = AdaptedModel.from_export(path.read_bytes(), set_up(device, data_dir))

    def ask(kind: str, inputs: Sequence[Input], places: Sequence[str]) -> list[Record]:
        if kind != model.initialization.card.kind:
            raise KshotError(f"the task takes {model.initialization.card.kind}, not {kind}")
        try:
            return model.predict(inputs, top_k)
        except InputError as error:
            raise KshotError(with_places(str(error), places)) from None

    layout = getattr(model.encoder, "layout", None)
    names = layout.names if layout and layout.takes_objects else ()
    return ask, [name for name in names if name not in layout.optional] if layout else ()


def from_service(task: str, top_k: int | None, url: str) -> tuple[Ask, Sequence[str]]:
    """All rows get their answers from one version, even if the task changes meanwhile."""
    from kshot.cli.client import Client, ForbiddenError, as_json

    client, path = Client(url), f"/tasks/{quote(task, safe='')}"
    try:
        described = client.settled(client.call("GET", path))
    except ForbiddenError:  # A key for predicting only.
        described = {"ready_version": None, "columns": None}

    def ask(kind: str, inputs: Sequence[Input], places: Sequence[str]) -> list[Record]:
        body = {
            "inputs": [as_json(kind, value) for value in inputs],
            "top_k": top_k,
            "version": described["ready_version"],
        }
        return list(client.call("POST", f"{path}/predictions", body, places)["predictions"])

    types = described.get("column_types") or {}
    return ask, [name for name in described["columns"] or () if types.get(name) != "ignore"]


def chunks(inputs: Sequence[Input]) -> Iterator[slice]:
    start = size = 0
    for index, value in enumerate(inputs):
        if index > start and (index - start == MAX_QUERIES or size + len(value) > MAX_BYTES):
            yield slice(start, index)
            start, size = index, 0
        size += len(value)
    yield slice(start, None)


def escape_formula(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell


def write(records: Sequence[Record], form: Format) -> None:
    from kshot.cli.terminal import show_table

    header = [name for name in SHOWN if name in records[0]]
    rows = [[record[name] for name in header] for record in records]
    if form == Format.jsonl:
        sys.stdout.writelines(json.dumps(record) + "\n" for record in records)
    elif form == Format.csv:
        csv.writer(sys.stdout).writerows([header, *(map(escape_formula, row) for row in rows)])
    else:
        show_table(header, ([f"{c:.4g}" if isinstance(c, float) else c for c in r] for r in rows))


def predict(
    task: Annotated[str, typer.Argument(help="A task's ID, or an exported file.")],
    data: Annotated[Path, typer.Argument(help="A table, a folder, or one image.")],
    format: Annotated[
        Format | None, typer.Option(help="By default a table, or jsonl if piped.")
    ] = None,
    top_k: Annotated[int | None, typer.Option(min=1, help="Scores in each JSON line.")] = None,
    url: options.Url = "http://127.0.0.1:8000",
    text_column: options.TextColumn = "text",
    image_column: options.ImageColumn = "image",
    ignore_column: options.Ignored = None,
    device: options.Device = "auto",
    data_dir: options.DataDir = None,
) -> None:
    """Predict for every row or image, from a running service or from an exported task."""
    from kshot.cli.terminal import progress_bar
    from kshot.models.data.reading.dataset import ColumnNames, read_dataset

    exported = Path(task).is_file() or task.endswith(".safetensors")
    ask, columns = (
        from_file(Path(task), top_k, device, data_dir)
        if exported
        else from_service(task, top_k, url)
    )
    names = ColumnNames(
        text_column, image_column, features=columns, ignored=ignore_column or (), answers=False
    )
    dataset = read_dataset(data, names)
    predictions: list[Record] = []
    with progress_bar() as progress:
        for rows in chunks(dataset.inputs):
            predictions += ask(dataset.kind, dataset.inputs[rows], dataset.places[rows])
            progress("Predicting", len(predictions), len(dataset.inputs))
    shown = dataset.inputs if dataset.kind == "text" else dataset.places
    records = [
        ({"id": dataset.ids[row]} if dataset.ids else {}) | {"input": shown[row]} | prediction
        for row, prediction in enumerate(predictions)
    ]
    write(records, format or (Format.table if sys.stdout.isatty() else Format.jsonl))
