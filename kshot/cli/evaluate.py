"""`kshot evaluate`."""

from pathlib import Path
from typing import Annotated

import typer

from kshot.cli import options
from kshot.cli.train import read_data
from kshot.models.errors import KshotError
from kshot.store.errors import NotFoundError

EPISODE_OPTIONS = (
    *("ways", "shots", "steps", "queries", "episodes", "ceiling_episodes", "plot", "hold_out"),
    *("transductive", "seed", "task_column", "group_column", "skip_label", "tenant", "cache"),
)
"""Only the evaluation of an initialization takes these options."""


def is_task(context: typer.Context, name: str, data: str, url: str) -> bool:
    """Unless the arguments show that `name` is an initialization, ask the service."""
    sources = map(context.get_parameter_source, EPISODE_OPTIONS)
    if any(source and source.name == "COMMANDLINE" for source in sources):
        return False
    if Path(name).is_file() or not (Path(data).exists() or Path(data).suffix):
        return False
    from kshot.cli.task_scores import names_a_task

    return names_a_task(name, url)


def repeatable(help: str, least: int) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(help=f"{help} Can be repeated.", min=least)
    return option


def evaluate(
    context: typer.Context,
    name: Annotated[str, typer.Argument(help="A task's ID, or an initialization's name or file.")],
    data: Annotated[
        str, typer.Argument(help="Test examples; for an initialization, as for train.")
    ],
    version: Annotated[
        list[int] | None, repeatable("A task's version, to compare with the first one given.", 1)
    ] = None,
    task: Annotated[
        bool, typer.Option("--task", help="Score the task, if an initialization has its name.")
    ] = False,
    url: options.Url = options.DEFAULT_URL,
    ways: Annotated[int, typer.Option(min=2, help="Classes in a task.")] = 5,
    shots: Annotated[list[int] | None, repeatable("Examples of each class.", 1)] = None,
    steps: Annotated[list[int] | None, repeatable("Adaptation steps to score.", 0)] = None,
    queries: Annotated[int | None, typer.Option(min=1, help="15 a class, or 100 targets.")] = None,
    episodes: Annotated[int, typer.Option(min=2, help="Tasks to score.")] = 600,
    ceiling_episodes: Annotated[
        int, typer.Option(min=0, help="Tasks trained on all their data.")
    ] = 10,
    plot: Annotated[Path | None, typer.Option(help="Draw the scores: a PNG, SVG or PDF.")] = None,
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
    class_depth: options.ClassDepth = 1,
    skip_label: options.Skipped = None,
    tenant: options.Tenant = "default",
    data_dir: options.DataDir = None,
    device: options.Device = "auto",
    cache: options.Cache = None,
) -> None:
    """Score a task's versions on test examples, or an initialization on unseen tasks."""
    from kshot.models.data.reading.dataset import ColumnNames

    if task or version or is_task(context, name, data, url):
        from kshot.cli.task_scores import evaluate_task

        names = ColumnNames(
            text_column, image_column, label_column, target_column,
            ignored=ignore_column or (), class_depth=class_depth,
        )  # fmt: skip
        evaluate_task(name, Path(data), names, version or (), url)
        return

    from kshot.cli.destinations import find_initialization
    from kshot.cli.environment import set_up
    from kshot.cli.terminal import progress_bar, show_table
    from kshot.models.data.sampling.distributions import unseen_distribution
    from kshot.models.data.sampling.samplers import EpisodeSpec
    from kshot.models.evaluation.sweep import stages, sweep

    try:
        initialization = find_initialization(name, data_dir, tenant, set_up(device, data_dir))
    except NotFoundError as error:
        raise KshotError(f"{error}; to score a task on a running service, add `task`") from None
    columns = ColumnNames(
        text_column, image_column, label_column, target_column, task_column,
        group=group_column, ignored=ignore_column or (),
        mixed=initialization.card.kind == "features",
    )  # fmt: skip
    methods = stages(initialization, steps or (), transductive)
    regression = initialization.card.answers == ["target"]
    sizes = sorted(shots or ([5, 10, 20] if regression else [1, 5]))
    specs = [EpisodeSpec(ways, size, queries or (100 if regression else 15)) for size in sizes]
    with progress_bar() as progress:
        unseen = unseen_distribution(initialization, read_data(data, columns, skip_label), hold_out)
        sampler = unseen.encoded(initialization, cache, progress).sampler(initialization, "test")
        counts = episodes, ceiling_episodes
        sweeps = sweep(initialization, sampler, specs, methods, counts, seed, progress)
    for found in sweeps:
        bound = {"upper bound": found.upper_bound} if found.upper_bound else {}
        rows = [[size, *row.values(), *bound.values()] for size, row in found.scores.items()]
        show_table(["shots", *methods, *bound], rows, f"{found.measure} over {found.count} tasks")
    if plot:
        from kshot.models.evaluation import plots

        plots.plot(sweeps, initialization, plot)
