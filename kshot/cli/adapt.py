"""`kshot adapt`."""

import json
import re
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kshot.cli import options
from kshot.models.errors import KshotError

if TYPE_CHECKING:
    from kshot.client import Task
    from kshot.models.data.reading.dataset import ColumnNames, Dataset

SHARES = re.compile(r"=\s*(\d*\.?\d+(?:e-?\d+)?)\s*(?:,\s*|$)")


def task_option(*names: str, help: str, **settings: Any) -> Any:
    return typer.Option(*names, help=help, rich_help_panel="Task", **settings)


def read_priors(text: str) -> str | dict[str, float]:
    """A label may hold commas and equals signs, since only a number ends a pair."""
    if text in ("observed", "equal"):
        return text
    *parts, rest = SHARES.split(text)
    if rest or not parts:
        reason = "write observed, equal, or shares such as fraud=0.02,ok=0.98"
        raise typer.BadParameter(reason, param_hint="--priors")
    return dict(zip(parts[::2], map(float, parts[1::2]), strict=True))


def read_descriptions(pairs: list[str]) -> dict[str, str]:
    if not all("=" in pair for pair in pairs):
        raise typer.BadParameter("write LABEL=TEXT", param_hint="--description")
    return {label: text for label, _, text in (pair.partition("=") for pair in pairs)}


def read_metadata(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise typer.BadParameter(f"it is not JSON: {error}", param_hint="--metadata") from None


def adapt(
    data: Annotated[
        Path | None, typer.Argument(help="A table of examples, or a folder for each class.")
    ] = None,
    id: Annotated[str | None, typer.Option(help="Create or replace the task of this ID.")] = None,
    initialization: Annotated[str | None, task_option(help="By default, by the input.")] = None,
    classes: Annotated[
        list[str] | None,
        task_option("--class", "--classes", help="A label that needs no example. Repeat it."),
    ] = None,
    description: Annotated[
        list[str] | None, task_option(help="What a label means. Repeat it.", metavar="LABEL=TEXT")
    ] = None,
    unlabeled: Annotated[
        Path | None, task_option(help="A table or a folder of inputs that have no answer.")
    ] = None,
    priors: Annotated[
        str | None,
        task_option(
            help="How common the classes are: observed, equal, or LABEL=SHARE,LABEL=SHARE."
        ),
    ] = None,
    target_precision: Annotated[
        float | None, task_option(help="The share of accepted answers that must be right.")
    ] = None,
    type: Annotated[str | None, task_option(help="By default the examples decide.")] = None,
    metadata: Annotated[str | None, task_option(help="Your own JSON.")] = None,
    ttl_seconds: Annotated[float | None, task_option(help="Erase the task after this.")] = None,
    url: options.Url = options.DEFAULT_URL,
    text_column: options.TextColumn = "text",
    image_column: options.ImageColumn = "image",
    label_column: options.LabelColumn = "label",
    target_column: options.TargetColumn = "target",
    ignore_column: options.Ignored = None,
    column_type: options.ColumnTypes = None,
    class_depth: options.ClassDepth = 1,
) -> None:
    """Make a task on a running service. It prints a summary, or the task as JSON when piped."""
    from kshot.cli.service import connect, with_places
    from kshot.cli.summaries import show_task
    from kshot.cli.task_data import as_items
    from kshot.cli.terminal import errors, progress_bar, sanitize
    from kshot.models.data.reading.dataset import ColumnNames

    if data is None and not classes:
        raise KshotError("give a table or a folder of examples, or name the classes with --class")
    column_types = options.read_column_types(column_type)
    given = {
        "initialization": initialization,
        "type": type,
        "classes": classes or None,
        "descriptions": read_descriptions(description or []) or None,
        "priors": priors and read_priors(priors),
        "target_precision": target_precision,
        "metadata": metadata and read_metadata(metadata),
        "ttl_seconds": ttl_seconds,
    }
    places: dict[str, list[str]] = {}
    with connect(url, places) as client:
        names = ColumnNames(
            text_column, image_column, label_column, target_column, ignored=ignore_column or (),
            mixed=not initialization or client.initialization(initialization).kind == "features",
            blank_allowed=bool(classes), class_depth=class_depth, lazy=True,
        )  # fmt: skip
        support, pools, test = read_parts(data, unlabeled, names)
        if support and support.text_column and not initialization:
            column_types.setdefault(support.text_column, "text")
        if support and support.labels and all(isinstance(each, int) for each in support.labels):
            given["classes"] = [int(c) if re.fullmatch(r"-?\d+", c) else c for c in classes or ()]
        examples = as_items(support) if support else []
        pool = with_distinct_ids([item for each in pools for item in as_items(each)], examples)
        places["support"] = support.places if support else []
        places["unlabeled"] = [f"{each.name}, {place}" for each in pools for place in each.places]
        chosen: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
        with progress_bar(f"Adapting to {len(examples):,} examples") as progress:
            task = client.adapt(
                examples, id, unlabeled=pool, progress=progress, column_types=column_types, **chosen
            )
        for warning in task.warnings:
            errors.print(sanitize(f"warning: {with_places(warning, places)}"))
        if task.live_version not in (None, task.version):
            errors.print(f"Version {task.live_version} answers until: kshot tasks unpin {task.id}")
        if test:
            places["examples"] = places["inputs"] = test.places
            score_test_rows(task, test)
    if sys.stdout.isatty():
        show_task(task)
        print(f"Next: kshot predict {task.id} DATA")
    else:
        print(json.dumps(task))


def read_parts(
    data: Path | None, unlabeled: Path | None, names: "ColumnNames"
) -> "tuple[Dataset | None, list[Dataset], Dataset | None]":
    """Return the examples to learn from, the unlabelled inputs, and the test examples."""
    from kshot.cli.terminal import errors, sanitize
    from kshot.models.data.reading.dataset import read_dataset

    def without_test(dataset: "Dataset") -> "Dataset":
        return dataset.where([s != "test" for s in dataset.splits]) if dataset.splits else dataset

    support = test = None
    pools: list[Dataset] = []
    if data:
        dataset = read_dataset(data, names)
        for note in dataset.notes:
            errors.print(sanitize(note))
        if not names.blank_allowed:
            dataset.require_answers()
        if set(dataset.splits) == {"test"}:
            raise KshotError("all examples are in the test split; `ignore_column` split uses them")
        if dataset.labels or dataset.targets:
            support, pools = without_test(dataset), [*filter(None, [dataset.unlabelled])]
            test = dataset.where([s == "test" for s in dataset.splits]) if dataset.splits else None
        else:
            pools = [dataset]
        first = dataset.inputs[0]
        names = replace(names, features=list(first) if isinstance(first, dict) else ())
    pools = [*map(without_test, pools)]
    if unlabeled:
        pools.append(read_dataset(unlabeled, replace(names, answers=False)))
    return support, pools, test if test and test.inputs else None


def with_distinct_ids(pool: list[Any], examples: list[Any]) -> list[Any]:
    """Two files may number their rows alike, and then the service names the unlabelled ones."""
    ids = [item["id"] for item in examples + pool if item["id"]]
    return pool if len(set(ids)) == len(ids) else [item | {"id": None} for item in pool]


def score_test_rows(task: "Task", test: "Dataset") -> None:
    """Report the new version's score, and add it to the task as `test`."""
    from kshot.cli.summaries import describe_score
    from kshot.cli.task_scores import score
    from kshot.cli.terminal import errors

    result = "none has a label that the task knows, so they are not scored"
    if not test.labels or {*map(str, test.labels)} & {*map(str, task.labels or ())}:
        (task["test"],) = score(task, test, [task.version])
        result = f"{'accuracy' if test.labels else 'RMSE'} on them: {describe_score(task['test'])}"
    errors.print(f"The {len(test.inputs):,} test examples were not learned from; {result}.")
