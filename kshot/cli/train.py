"""`kshot train`."""

import shlex
import sys
from os.path import lexists
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kshot.cli import options

if TYPE_CHECKING:
    from kshot.models.data.reading.dataset import ColumnNames
    from kshot.models.data.sampling.distributions import Data
    from kshot.models.training.options import TrainOptions


def model(help: str, **limits: Any) -> Any:
    return typer.Option(help=help, rich_help_panel="Model (chosen by the data)", **limits)


def plan(*names: str, help: str, **limits: Any) -> Any:
    return typer.Option(*names, help=help, rich_help_panel="Training", **limits)


def read_data(name: str, columns: "ColumnNames", skipped: list[str] | None) -> "Data":
    from kshot.cli.terminal import errors, sanitize
    from kshot.models.data.reading.dataset import read_dataset
    from kshot.models.data.synthetic.families import FAMILIES

    if name in FAMILIES and not Path(name).exists():
        return name
    dataset = read_dataset(Path(name), columns)
    for note in dataset.notes:
        errors.print(sanitize(f"{dataset.name}: {note}"))
    if skipped and dataset.labels:
        return dataset.where([str(label) not in skipped for label in dataset.labels])
    return dataset


def warn_about_columns(data: "Data", choices: "TrainOptions") -> None:
    """Show the warnings that a task with these rows would have."""
    from kshot.cli.terminal import errors, sanitize
    from kshot.models.encoders.table import TableEncoder

    if not isinstance(data, str) and data.kind == TableEncoder.kind:
        encoder = TableEncoder().with_types(choices.column_types or {})
        for warning in encoder.fit(data.inputs).warnings:
            errors.print(sanitize(f"warning: {warning}"))


def command_line() -> str:
    """Return the command as it was typed, without the folders of this machine."""
    # Unlike `Path.exists`, `lexists` accepts a word that is too long for a file's name.
    words = [Path(w).name if w.startswith(("/", ".")) or lexists(w) else w for w in sys.argv[1:]]
    return shlex.join(["kshot", *words])


def train(
    data: Annotated[
        list[str],
        typer.Argument(help="Tables, folders of classes, or generated tasks such as sinusoid."),
    ],
    name: Annotated[str, typer.Option(help="What tasks will call the initialization.")],
    out: Annotated[
        Path | None, typer.Option(help="Write this file instead of registering.")
    ] = None,
    base: Annotated[str | None, model("Start from this initialization: a name or a file.")] = None,
    learner: Annotated[
        str | None,
        model(
            "kernel-ridge, gaussian-process, deep, bayes-linear, maml, fomaml, meta-sgd, reptile, "
            "anil, protonet, proto-maml, pooled, llama, mixture or dp-mixture."
        ),
    ] = None,
    network: Annotated[
        str | None, model("linear, mlp, omniglot, miniimagenet, wide, or module:factory.")
    ] = None,
    encoder: Annotated[str | None, model("A Hugging Face model[@revision], or a folder.")] = None,
    encoder_steps: Annotated[
        int | None,
        plan(help="Steps that meta-train the encoder's upper layers; 0 for none.", min=0),
    ] = None,
    inner_steps: Annotated[int | None, model("Gradient steps in adaptation.", min=0)] = None,
    step_size: Annotated[float | None, model("The size of those steps.", min=0)] = None,
    minibatch: Annotated[int | None, model("Examples in one of Reptile's steps.", min=1)] = None,
    test_steps: Annotated[int | None, model("Steps when serving, if others.", min=0)] = None,
    inner_learner: Annotated[str | None, model("The gradient learner inside a mixture.")] = None,
    components: Annotated[
        int | None, model("A mixture's; the most, for dp-mixture.", min=1)
    ] = None,
    steps: Annotated[int | None, plan(help="The most meta-training steps.", min=0)] = None,
    tasks: Annotated[int | None, plan(help="Tasks in a step.", min=1)] = None,
    ways: Annotated[list[int] | None, plan(help="Classes in a task; repeat to mix.", min=2)] = None,
    shots: Annotated[list[int] | None, plan(help="Examples; repeat to mix.", min=1)] = None,
    queries: Annotated[int | None, plan(help="Queries for each class.", min=1)] = None,
    rate: Annotated[float | None, plan(help="The outer learning rate.", min=0)] = None,
    patience: Annotated[int | None, plan(help="Validations to wait for a best.", min=1)] = None,
    hold_out: Annotated[
        int | None, plan(help="Test on the last N classes or tasks.", min=1)
    ] = None,
    turn: Annotated[bool, plan("--turn", help="Make new classes by quarter turns.")] = False,
    distort: Annotated[float, plan(help="With --turn: mirror, and distort this much.")] = 0.0,
    bfloat16: Annotated[bool, plan("--bfloat16", help="Train faster, where supported.")] = False,
    credit: Annotated[str, typer.Option(help="The data's authors and licence, for the card.")] = "",
    seed: options.Seed = 0,
    text_column: options.TextColumn = "text",
    image_column: options.ImageColumn = "image",
    label_column: options.LabelColumn = "label",
    target_column: options.TargetColumn = "target",
    task_column: options.TaskColumn = "task",
    group_column: options.GroupColumn = "",
    ignore_column: options.Ignored = None,
    column_type: options.ColumnTypes = None,
    skip_label: options.Skipped = None,
    tenant: options.Tenant = "default",
    shared: options.Shared = False,
    data_dir: options.DataDir = None,
    device: options.Device = "auto",
    cache: options.Cache = None,
) -> None:
    """Meta-train an initialization. After an interrupt, the same command resumes."""
    from kshot.cli.destinations import FileDestination, StoreDestination, find_initialization
    from kshot.cli.environment import set_up
    from kshot.cli.terminal import progress_bar, show_table
    from kshot.models.artifacts import allowlist
    from kshot.models.artifacts.initialization import version_of
    from kshot.models.artifacts.names import check_name
    from kshot.models.data.reading.dataset import ColumnNames
    from kshot.models.evaluation.scoring import Score
    from kshot.models.training.options import TrainOptions
    from kshot.models.training.pipeline import TrainingPipeline

    check_name(name)
    choices = TrainOptions(
        column_types=options.read_column_types(column_type) or None,
        learner=learner, network=network, encoder=encoder, inner_steps=inner_steps,
        step_size=step_size, minibatch=minibatch, test_steps=test_steps, steps=steps, tasks=tasks,
        ways=ways or None, shots=shots or None, queries=queries, rate=rate, patience=patience,
        bfloat16=bfloat16, seed=seed, hold_out=hold_out, turn=turn, distort=distort,
        inner_learner=inner_learner, components=components, encoder_steps=encoder_steps,
    )  # fmt: skip
    columns = ColumnNames(
        text_column, image_column, label_column, target_column, task_column,
        group=group_column, ignored=ignore_column or (), mixed=bool(column_type),
    )  # fmt: skip
    processor = set_up(device, data_dir)
    if network and ":" in network:
        allowlist.record(network)
    if encoder and Path(encoder).is_dir():
        allowlist.record(str(Path(encoder).resolve()))
    destination = (
        FileDestination(out)
        if out
        else StoreDestination(data_dir, None if shared else tenant, name)
    )
    initialization = find_initialization(base, data_dir, tenant, processor) if base else None
    with progress_bar() as progress:
        parts = [read_data(part, columns, skip_label) for part in data]
        warn_about_columns(parts[0], choices)
        pipeline = TrainingPipeline(
            name, parts, choices, processor, initialization, cache
        ).with_default_base()
        trained = pipeline.run(
            destination.checkpoints, progress, {"command": command_line(), "credit": credit}
        )
    content, scores = trained.to_bytes(), trained.card.scores
    destination.put(content)
    destination.checkpoints.clear()
    how = f"{trained.card.learner['name']}, {trained.card.network['name']}"
    size = (f"{scores['ways']}-way " if "ways" in scores else "") + f"{scores['shots']}-shot"
    rows = [(method, Score(**value)) for method, value in scores["methods"].items()]
    show_table(["", scores["measure"]], rows, f"On held-out {size} tasks")
    print(f"{name}@{version_of(content)} ({how}) is {destination}")
