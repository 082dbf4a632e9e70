"""Reading the inputs to predict for, one at a time, so that a file of any length can be read.

Every row becomes a query. One that is blank or broken has an error in place of its input.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from kshot.models.data.reading.cells import ColumnFormat, as_cell
from kshot.models.data.reading.dataset import EMPTY, errors_naming
from kshot.models.data.reading.folders import Listing, list_files
from kshot.models.data.reading.formats import open_table
from kshot.models.data.reading.roles import ColumnNames, Roles
from kshot.models.data.reading.rows import BLANK, UNNAMED, RowSource, as_text
from kshot.models.errors import InputError
from kshot.models.examples import Cell, Input
from kshot.models.modalities import MODALITIES

SCANNED_ROWS = 1000
CUT_SHORT = "the row has fewer cells than the header"
ReadInput = Callable[[Sequence[Any]], Input]


class Query(NamedTuple):
    place: str
    """This is a file's path, or a row's number."""
    cells: Sequence[Any]
    id: str | None
    input: Input | None
    error: str | None


@dataclass(frozen=True)
class Queries:
    kind: str
    names: list[str]
    """These are the columns of each query's `cells`."""
    count: int
    read: Callable[[int], Iterator[Query]]
    """It skips the given number of queries, and yields the others."""
    files: Callable[[], Iterator[Path]]
    """It yields the files that the queries are read from."""


def open_queries(
    path: Path, names: ColumnNames, kind: str | None = None, numeric: Collection[str] = ()
) -> Queries:
    """Open a table, a folder or an image. `kind` and the `numeric` columns are the task's."""
    with errors_naming(path):
        listing = list_files(path, kind)
        queries = from_files(listing) if listing else from_table(path, names, kind, numeric)
        if listing and not queries.count:
            raise InputError(EMPTY)
        if kind and queries.kind != kind:
            raise InputError(f"the task takes {kind}, not {queries.kind}")
    return queries


def attempt(read: Callable[[Any], Input], source: Any) -> tuple[Input | None, str | None]:
    """Return an input, or else why there is none."""
    try:
        value = read(source)
    except InputError as error:
        return None, str(error)
    except (OSError, ValueError) as error:
        return None, f"the file can't be read: {getattr(error, 'strerror', None) or error}"
    return (None, "the text is blank") if value == "" else (value, None)


def from_files(listing: Listing) -> Queries:
    root, modality, files = listing

    def read(skipped: int) -> Iterator[Query]:
        for file in islice(files, skipped, None):
            yield Query(file, [file], None, *attempt(modality.from_file, root / file))

    return Queries(modality.name, ["input"], len(files), read, lambda: map(root.joinpath, files))


def from_table(
    path: Path, names: ColumnNames, kind: str | None, numeric: Collection[str]
) -> Queries:
    takes_lists = kind == "features" and not names.features
    source = open_table(path, () if takes_lists else names.wanted())
    roles = Roles.find(source.names, names)
    kind = kind or ("features" if names.features else next(iter(roles.sources), "features"))
    read_input: ReadInput
    if kind == "features":
        read_input, count = row_reader(source, roles.features, numeric)
    elif kind in roles.sources:
        modality, position = MODALITIES[kind], source.names.index(roles.sources[kind])
        count = sum(1 for _ in source.rows())

        def read_input(cells: Sequence[Any]) -> Input:
            return modality.from_cell(cells[position], path.parent)
    else:
        raise InputError(
            f"the task takes {kind}, and none of the columns {', '.join(source.names)} is named "
            f"{names.input_columns()[kind]}; `{kind}_column` names another"
        )
    used = roles.features.values() if kind == "features" else [roles.sources[kind]]
    last = max((source.names.index(n) for n in used if not n.startswith(UNNAMED)), default=0)
    spare = len(source.names) - 1 - last
    id_column = names.find(source.names, names.id)
    id_position = source.names.index(id_column) if id_column else None

    def read(skipped: int) -> Iterator[Query]:
        with errors_naming(path):
            for number, row in islice(enumerate(source.rows(), 1), skipped, None):
                id = None if id_position is None else as_text(row.cells[id_position])
                problem = row.problem or (CUT_SHORT if row.missing > spare else "")
                outcome = (None, problem) if problem else attempt(read_input, row.cells)
                yield Query(f"row {number}", row.cells, id, *outcome)

    return Queries(kind, source.names, count, read, lambda: iter([path]))


def row_reader(
    source: RowSource, features: dict[str, str], numeric: Collection[str]
) -> tuple[ReadInput, int]:
    """Scan the table for its number formats. Return what reads a row's features, and the count."""
    formats, count, rows = [ColumnFormat() for _ in source.names], 0, source.rows()
    while chunk := list(islice(rows, SCANNED_ROWS)):
        count += len(chunk)
        columns = zip(*(row.cells for row in chunk if not row.problem), strict=True)
        for format, cells in zip(formats, columns if source.delimiter else (), strict=False):
            format.see(cells)
    marks = {mark for format in formats for mark in format.marks}
    positions = {name: source.names.index(own) for name, own in features.items()}
    for name, position in list(positions.items()):
        is_filled = formats[position].has_numbers or formats[position].has_text
        if source.delimiter and name.startswith(UNNAMED) and not is_filled:
            del positions[name]

    def read_cell(name: str, cell: Any) -> Cell:
        if not source.delimiter:
            return as_cell(cell)
        try:
            return formats[positions[name]].read(cell, marks, source.delimiter, name in numeric)
        except InputError as error:
            raise error.within(f"column {name}") from None

    def read(cells: Sequence[Any]) -> Input:
        if not any(map(as_text, cells)):
            raise InputError(BLANK)
        return {name: read_cell(name, cells[position]) for name, position in positions.items()}

    return read, count
