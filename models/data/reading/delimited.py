"""Reading CSV and TSV files, in which one stray quote must not swallow the rows after it."""

import csv
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from kshot.models.data.reading.rows import (
    MAX_TITLE_ROWS,
    Row,
    RowSource,
    header_rank,
    no_header,
    under_header,
)
from kshot.models.data.reading.text_files import encoding_of, read_lines

TAB = "\t"
DELIMITERS = ",;\t|"
MAX_CELL_LENGTH = 2**23


def parse(lines: Iterable[str], delimiter: str, strict: bool = False) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def open_delimited(path: Path, wanted: Collection[str]) -> RowSource:
    """The delimiter is not guessed: it is the one under which the header has the wanted names."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_LENGTH))
    encoding, usual = encoding_of(path), TAB if path.suffix.lower() in (".tsv", ".tab") else ","
    top = [line[:MAX_CELL_LENGTH] for line in islice(read_lines(path, encoding), MAX_TITLE_ROWS)]
    candidates = [
        (
            header_rank(cells, wanted),
            -reader.line_num,
            len(cells),
            delimiter == usual,
            delimiter,
            cells,
        )
        for delimiter in DELIMITERS
        for reader in [parse(top, delimiter)]
        for cells in reader
    ]
    if not candidates or not max(candidates)[0]:
        raise no_header(wanted)
    _, negative_line, _, _, delimiter, header = max(candidates)

    def read() -> Iterator[Row]:
        lines = islice(read_lines(path, encoding), -negative_line, None)
        return records(lines, 1 - negative_line, delimiter, len(header))

    return under_header(header, read, delimiter)


def records(lines: Iterator[str], number: int, delimiter: str, width: int) -> Iterator[Row]:
    """Yield the rows of `width` cells in the lines, of which the first has this number.

    After a row with a misplaced quote, reading goes on from that row's second line. Many programs
    write TSV without any quoting, so there such a quote is part of the text.
    """
    taken: list[str] = []
    returned: deque[str] = deque()

    def next_line() -> str:
        taken.append(returned.popleft() if returned else next(lines))
        return taken[-1]

    reader = parse(iter(next_line, None), delimiter, strict=True)
    while True:
        taken.clear()
        try:
            cells, problem = next(reader), ""
        except StopIteration:
            return
        except csv.Error as error:
            cells, problem = [], f"a quote is out of place ({error})"
        spans_whole_rows = (
            delimiter == TAB
            and len(taken) > 1 < width
            and all(line.count(TAB) == width - 1 for line in taken if line.strip())
        )
        if problem or spans_whole_rows or len(cells) > width == 1:
            if len(taken) > 1:
                returned.extendleft(reversed(taken[1:]))
                del taken[1:]
            reader = parse(iter(next_line, None), delimiter, strict=True)
            line = taken[0].rstrip("\n")
            cells = [line] if width == 1 else line.split(delimiter)
            problem = "" if delimiter == TAB or width == 1 else problem
        yield Row(number, cells, problem)
        number += len(taken)
