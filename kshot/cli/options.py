"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any, get_args

import typer

DEFAULT_URL = "http://127.0.0.1:8000"


def column(help: str) -> Any:
    return typer.Option(help=help, rich_help_panel="Columns", metavar="NAME")


DataDir = Annotated[
    Path | None, typer.Option(help="Where the SQLite database is; also KSHOT_DATA_DIR.")
]
Tenant = Annotated[str, typer.Option(help="Whose initializations these are.")]
Shared = Annotated[bool, typer.Option("--shared", help="For all tenants.")]
Device = Annotated[str, typer.Option(envvar="KSHOT_DEVICE", help="auto, cpu, cuda or cuda:N.")]
Cache = Annotated[Path | None, typer.Option(help="A folder that keeps encoded data between runs.")]
Url = Annotated[str, typer.Option(envvar="KSHOT_URL", help="Where the service is.")]
Seed = Annotated[int, typer.Option(min=0, help="The same seed gives the same result.")]

TextColumn = Annotated[str, column("Holds the texts.")]
ImageColumn = Annotated[str, column("Holds the images, or their paths.")]
LabelColumn = Annotated[str, column("Holds the classes.")]
TargetColumn = Annotated[str, column("Holds the numbers to predict.")]
TaskColumn = Annotated[str, column("Says which task a row belongs to.")]
GroupColumn = Annotated[str, column("Rows of one group are never both examples and queries.")]
Ignored = Annotated[list[str] | None, column("Is not a feature. Can be repeated.")]
ColumnTypes = Annotated[
    list[str] | None,
    typer.Option(
        help="TYPE is number, category, date, date-dmy, date-mdy, text or ignore. Can be repeated.",
        rich_help_panel="Columns",
        metavar="NAME=TYPE",
    ),
]
ClassDepth = Annotated[
    int,
    typer.Option(
        min=1, help="This many levels of folders name a class.", rich_help_panel="Columns"
    ),
]
Skipped = Annotated[list[str] | None, column("A label whose rows to leave out. Can be repeated.")]


def read_column_types(pairs: list[str] | None) -> dict[str, Any]:
    from kshot.models.columns.inference import ColumnType

    parts = [pair.rpartition("=") for pair in pairs or ()]
    if not all(name and type in get_args(ColumnType) for name, _, type in parts):
        reason = f"write NAME=TYPE, where TYPE is one of {', '.join(get_args(ColumnType))}"
        raise typer.BadParameter(reason, param_hint="--column-type")
    return {name: type for name, _, type in parts}
