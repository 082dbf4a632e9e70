"""Opening a table by its suffix: CSV, JSON, JSON Lines, Parquet or an Excel workbook."""

import atexit
import json
import shutil
import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager, suppress
from itertools import islice
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any
from zipfile import BadZipFile

from kshot.models.data.reading.delimited import open_delimited
from kshot.models.data.reading.rows import (
    BLANK,
    MAX_TITLE_ROWS,
    Row,
    RowSource,
    header_rank,
    no_header,
    under_header,
    without_trailing_lines,
)
from kshot.models.data.reading.text_files import encoding_of, read_lines, read_text
from kshot.models.errors import InputError

PARQUET_BATCH_ROWS = 256
NOT_AN_OBJECT = "each row must be one JSON object"


def open_table(path: Path, wanted: Collection[str]) -> RowSource:
    """Open a table. The header of a CSV file or a sheet has at least one of the `wanted` names."""
    if path.exists() and not path.is_file():
        path = temporary_copy(path)
    match path.suffix.lower():
        case ".parquet":
            return open_parquet(path)
        case ".xlsx" | ".xlsm":
            return open_workbook(path, wanted)
        case ".xls" | ".ods" | ".numbers":
            raise InputError("this kind of workbook is not read; save it as .xlsx or as CSV")
        case ".json":
            return open_json(path)
        case ".jsonl" | ".ndjson":
            return open_json_lines(path)
    return open_delimited(path, wanted)


def temporary_copy(pipe: Path) -> Path:
    """A table is read more than once, so a pipe is copied to a file, which goes at exit."""
    with pipe.open("rb") as source, NamedTemporaryFile(suffix=pipe.suffix, delete=False) as copy:
        atexit.register(Path(copy.name).unlink)
        shutil.copyfileobj(source, copy)
    return Path(copy.name)


def open_parquet(path: Path) -> RowSource:
    import pyarrow.parquet

    @contextmanager
    def opened() -> Iterator[Any]:
        try:
            with path.open("rb") as file:
                yield pyarrow.parquet.ParquetFile(file, buffer_size=2**20)
        except pyarrow.ArrowException as error:
            raise InputError(f"the Parquet file can't be read: {error}") from None

    def rows() -> Iterator[Row]:
        with opened() as file:
            batches = (each.to_pydict() for each in file.iter_batches(PARQUET_BATCH_ROWS))
            cells = (row for batch in batches for row in zip(*batch.values(), strict=True))
            yield from (Row(number, row) for number, row in enumerate(cells, 1))

    with opened() as file:
        return RowSource(file.schema_arrow.names, rows)


def open_workbook(path: Path, wanted: Collection[str]) -> RowSource:
    """Read the first sheet whose header has the most wanted names."""
    import openpyxl

    @contextmanager
    def sheets() -> Iterator[list[Any]]:
        try:
            with warnings.catch_warnings(action="ignore"):  # They are about styles.
                workbook = openpyxl.load_workbook(path, read_only=True, data_only=True)
            with closing(workbook):
                for sheet in workbook.worksheets:
                    sheet.reset_dimensions()  # Some programs record a wrong size.
                yield workbook.worksheets
        except (BadZipFile, KeyError, SyntaxError, ValueError) as error:
            raise InputError(f"the workbook can't be read: {error}") from None

    with sheets() as found:
        candidates = [
            (header_rank(cells, wanted), -index, -line, cells)
            for index, sheet in enumerate(found)
            for line, cells in enumerate(islice(sheet.values, MAX_TITLE_ROWS), 1)
        ]
    if not candidates or not max(candidates)[0]:
        raise no_header(wanted)
    _, negative_index, negative_line, header = max(candidates)

    def read() -> Iterator[Row]:
        with sheets() as found:
            numbered = enumerate(found[-negative_index].values, 1)
            for line, cells in islice(numbered, -negative_line, None):
                yield Row(line, cells if any(cell is not None for cell in cells) else ())

    return under_header(header, read)


def open_json(path: Path) -> RowSource:
    """Read an array of objects, which may be the only array in an object, or else JSON Lines."""
    try:
        document = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        if error.msg == "Extra data":
            return open_json_lines(path)
        raise InputError(f"the JSON is broken: {error.msg}", f"line {error.lineno}") from None
    if isinstance(document, dict):
        arrays = [v for v in document.values() if isinstance(v, list) and v and type(v[0]) is dict]
        document = arrays[0] if len(arrays) == 1 else [document]
    if not isinstance(document, list) or not all(isinstance(each, dict) for each in document):
        raise InputError("the JSON must be an array of objects, one for each row")
    return from_objects(lambda: (Row(n, [each]) for n, each in enumerate(document, 1)))


def open_json_lines(path: Path) -> RowSource:
    encoding = encoding_of(path)

    def objects() -> Iterator[Row]:
        for number, line in enumerate(read_lines(path, encoding), 1):
            value = None
            with suppress(ValueError, RecursionError):
                value = json.loads(line)
            yield Row(number, [value] if line.strip() else ())

    return from_objects(objects)


def from_objects(objects: Callable[[], Iterator[Row]]) -> RowSource:
    """Return the table of rows that each hold one object. Its `features` become columns too."""

    def flat(row: Row) -> dict[str, Any]:
        fields = dict(row.cells[0]) if row.cells and isinstance(row.cells[0], dict) else {}
        if isinstance(features := fields.get("features"), list | dict):
            del fields["features"]
            cells = features.items() if isinstance(features, dict) else enumerate(features)
            fields |= {str(name): cell for name, cell in cells}
        return fields

    names = list(dict.fromkeys(name for row in objects() for name in flat(row)))

    def rows() -> Iterator[Row]:
        for row in without_trailing_lines(objects()):
            problem = "" if (fields := flat(row)) else NOT_AN_OBJECT if row.cells else BLANK
            yield Row(row.line, [*map(fields.get, names)], problem, is_filler=not row.cells)

    return RowSource(names, rows)
