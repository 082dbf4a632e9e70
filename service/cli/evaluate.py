"""`kshot evaluate`."""

from typing import Annotated

import typer

from service.cli import options
from service.cli.train import read_data


def repeatable(help: str, least: int) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(help=f"{help} Can be repeated.", min=least)
    return option


def evaluate(
    name: Annotated[str, typer.Argument(help="An initialization's name, or its file.")],
    data: Annotated[str, typer.Argument(help="As for train. What it trained on is left out.")],
    ways: Annotated[int, typer.Option(min=2, help="Classes in a task.")] = 5,
    shots: Annotated[list[int] | None, repeatable("Examples of each class.", 1)] = None,
    steps: Annotated[list[int] | None, repeatable("Adaptation steps, if not as served.", 0)] = None,
    queries: Annotated[int, typer.Option(min=1, help="Queries for each class.")] = 15,
    episodes: Annotated[int, typer.Option(min=2, help="Tasks to score.")] = 600,
    hold_out: Annotated[int | None, typer.Option(min=1, help="Score the last N classes.")] = None,
    transductive: Annotated[
        bool, typer.Option("--transductive", help="Normalise queries together, as papers do.")
    ] = False,
    seed: options.Seed = 0,
    text_column: options.TextColumn = "text",
    image_column: options.ImageColumn = "image",
    label_column: options.LabelColumn = "label",
    target_column: options.TargetColumn = "target",
    task_column: options.TaskColumn = "task",
    group_column: options.GroupColumn = "",
    ignore_column: options.Ignored = None,
    skip_label: options.Skipped = None,
    tenant: options.Tenant = "default",
    data_dir: options.DataDir = None,
    device: options.Device = "auto",
    cache: options.Cache = None,
) -> None:
    """Score an initialization on unseen tasks, with 95% intervals."""
    from models import evaluation
    from models.data.dataset import ColumnNames
    from models.data.episodes import Shape
    from models.data.material import unseen_material
    from models.devices import pick_device
    from service.cli.shelf import find_initialization
    from service.cli.terminal import progress_bar, show_table

    columns = ColumnNames(
        text_column, image_column, label_column, target_column, task_column,
        group=group_column, ignored=ignore_column or (),
    )  # fmt: skip
    start = find_initialization(name, data_dir, tenant, pick_device(device))
    methods = {
        "as served" if count is None else f"{count} steps": evaluation.adapted(
            start, count, transductive
        )
        for count in steps or [None]
    }
    sizes = shots or ([5, 10, 20] if start.card.answers == ["target"] else [1, 5])
    rows: list[list[object]] = []
    with progress_bar() as progress:
        material = unseen_material(start, read_data(data, columns, skip_label), hold_out)
        material = material.encoded(start, cache, progress)
        source, spread = material.source(start, "test"), material.scale.spread
        for size in sizes:
            progress("Scoring", len(rows), len(sizes))
            tasks = evaluation.draw(source, Shape(ways, size, queries), episodes, seed)
            rows.append([size, *(evaluation.score(m, tasks, spread) for m in methods.values())])
    support = tasks[0].support
    measure = (
        "Mean squared error" if support.regression else f"{support.y.shape[1]}-way accuracy (%)"
    )
    show_table(["shots", *methods], rows, f"{measure} over {episodes} tasks")
