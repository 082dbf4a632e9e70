"""`kshot adapt`."""

import json
import re
import sys
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

import typer

from kshot.cli import options
from kshot.models.errors import KshotError

MAX_SHOWN_COLUMNS = 5
PRIORS = typer.Option(
    help="How common the classes are: observed (the default), equal, or LABEL=SHARE,LABEL=SHARE."
)


def read_priors(text: str) -> str | dict[str, float]:
    """A label may hold commas and equals signs, since only a number ends a pair."""
    if text in ("observed", "equal"):
        return text
    *parts, rest = re.split(r"=\s*(\d*\.?\d+(?:e-?\d+)?)\s*(?:,\s*|$)", text)
    if rest or not parts:
        reason = "write observed, equal, or shares such as fraud=0.02,ok=0.98"
        raise typer.BadParameter(reason, param_hint="--priors")
    return dict(zip(parts[::2], map(float, parts[1::2]), strict=True))


def adapt(
    data: Annotated[Path, typer.Argument(help="A table of examples, or a folder for each class.")],
    id: Annotated[str | None, typer.Option(help="Create or replace the task of this ID.")] = None,
    initialization: Annotated[str | None, typer.Option(help="By default, by the input.")] = None,
    url: options.Url = "http://127.0.0.1:8000",
    text_column: options.TextColumn = "text",
    image_column: options.ImageColumn = "image",
    label_column: options.LabelColumn = "label",
    target_column: options.TargetColumn = "target",
    ignore_column: options.Ignored = None,
    column_type: options.ColumnTypes = None,
    priors: Annotated[str | None, PRIORS] = None,
) -> None:
    """Make a task on a running service. Prints a summary, or the task as JSON when piped."""
    from kshot.cli.client import Client, as_json, with_places
    from kshot.cli.terminal import errors, progress_bar, sanitize
    from kshot.models.data.reading.dataset import ColumnNames, read_dataset

    task_options: dict[str, Any] = {"column_types": options.read_column_types(column_type)}
    if priors is not None:
        task_options["priors"] = read_priors(priors)
    client, mixed = Client(url), True
    if initialization:
        card = client.call("GET", f"/initializations/{quote(initialization, safe='')}")
        mixed = card["kind"] == "features"
    names = ColumnNames(
        text_column, image_column, label_column, target_column,
        ignored=ignore_column or (), mixed=mixed,
    )  # fmt: skip
    dataset = read_dataset(data, names)
    for note in dataset.notes:
        errors.print(sanitize(note))
    if dataset.text_column and not initialization:
        task_options["column_types"].setdefault(dataset.text_column, "text")
    support = [
        as_json(dataset.kind, e.input) | {"label": e.label, "target": e.target, "id": e.id}
        for e in dataset.examples()
    ]
    places = dataset.places
    if blank := dataset.unlabelled:
        rows = zip(blank.inputs, blank.example_ids(), strict=True)
        support += [as_json(blank.kind, value) | {"label": None, "id": id} for value, id in rows]
        places = places + blank.places
    body = {"support": support, "initialization": initialization, **task_options}
    method, path = ("PUT", f"/tasks/{quote(id, safe='')}") if id else ("POST", "/tasks")
    with progress_bar(f"Adapting to {len(support):,} examples") as progress:
        task = client.settled(client.call(method, path, body, places), progress)
    if task["status"] == "failed":
        raise KshotError(f"the task {task['id']} failed: {task['error']}")
    for warning in task["warnings"]:
        errors.print(sanitize(f"warning: {with_places(warning, places)}"))
    if sys.stdout.isatty():
        summarise(task)
    else:
        print(json.dumps(task))


def summarise(task: dict[str, Any]) -> None:
    from kshot.cli.terminal import show_table

    def percent(share: float | None) -> str:
        return "-" if share is None else f"{share:.0%}"

    quality = task["quality"] or {}
    if "classes" in quality:
        rows = [(c["label"], c["examples"], percent(c["accuracy"])) for c in quality["classes"]]
        show_table(["label", "examples", "held-out accuracy"], rows)
    if quality.get("accuracy") is not None:
        low, high = map(percent, quality["interval"])
        print(f"Held-out accuracy: {percent(quality['accuracy'])} ({low} to {high})")
    if quality.get("rmse") is not None:
        print(f"Held-out error (RMSE): {quality['rmse']:.4g}")
    if (baseline := quality.get("baseline")) is not None and "classes" in quality:
        print(f"Always answering the commonest class: {percent(baseline)}")
    elif baseline is not None:
        print(f"Always answering the mean: {baseline:.4g}")
    if columns := quality.get("columns"):
        rows = [
            (c["name"], task["column_types"][c["name"]], percent(c["importance"])) for c in columns
        ]
        show_table(["column", "type", "importance"], rows[:MAX_SHOWN_COLUMNS])
    print(f"Ready, from {task['initialization']}. Next: kshot predict {task['id']} DATA")
