"""What a table's cells mean, as spreadsheets write them."""

import math
import re
import unicodedata
from collections.abc import Iterable

from kshot.models.errors import InputError
from kshot.models.examples import Cell

NULLS = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?"}
NULLS |= {"#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}
INFINITIES = {"inf", "infinity", "∞"}
BOOLEANS = {"true": True, "false": False}
DECORATION = re.compile(r"^[$€£¥]\s*|(?<=^-)[$€£¥]|\s*[$€£¥%]$|(?<=\d)[\s'’](?=\d{3}\b)")  # noqa: RUF001
TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt):?", re.IGNORECASE)
GROUPING = {".": ",", ",": "."}
NUMBER = {
    mark: re.compile(
        rf"[-+]?(?=[{mark}]?\d)([1-9]\d{{0,2}}([{group}]\d{{3}})+|\d*)([{mark}]\d*)?([eE][-+]?\d+)?",
        re.ASCII,
    )
    for mark, group in GROUPING.items()
}


def read_number(text: str, mark: str) -> float | None:
    """The number in `text` if `mark` is the decimal mark, or `None`."""
    text = unicodedata.normalize("NFKC", text).strip().replace("\N{MINUS SIGN}", "-")
    if text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1]
    elif text.endswith("-"):
        text = "-" + text[:-1]
    digits = DECORATION.sub("", text)
    if not NUMBER[mark].fullmatch(digits):
        return None
    number = float(digits.replace(GROUPING[mark], "").replace(mark, "."))
    return number / 100 if text.endswith("%") else number


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """The marks that some cell proves to be decimal: `1,5` does, and `1,500` does not."""
    marks = set()
    for text in cells:
        readable = [mark for mark in NUMBER if read_number(text, mark) is not None]
        if len(readable) == 1:
            marks.add(readable[0])
    return marks


def ends_in_total(columns: Iterable[list[str]]) -> bool:
    """Whether the last row says that it is a total, and holds the sum of a column."""

    def adds_up(cells: list[str], mark: str) -> bool:
        *parts, last = (read_number(text, mark) or 0 for text in cells)
        return bool(last) and math.isclose(sum(parts), last, rel_tol=1e-3)

    columns = [cells for cells in columns if len(cells) > 2]
    says_so = any(TOTAL.fullmatch(cells[-1].strip()) for cells in columns)
    return says_so and any(adds_up(cells, mark) for cells in columns for mark in NUMBER)


def is_free_text(cells: list[Cell]) -> bool:
    """As categories, sentences that hardly ever repeat would tell nothing."""
    texts = [cell for cell in cells if isinstance(cell, str)]
    words = sum(len(text.split()) for text in texts)
    return len(set(texts)) > max(3, 0.8 * len(cells)) and words > 3 * len(texts)


def read_column(name: str, cells: list[str], table_marks: set[str], delimiter: str) -> list[Cell]:
    """Numbers, booleans and nulls where the cells spell them, and strings otherwise."""
    distinct = set(cells)
    marks = decimal_marks(distinct) or table_marks

    def read(text: str) -> Cell:
        readings = {mark: read_number(text, mark) for mark in NUMBER}
        numbers = {number for number in readings.values() if number is not None}
        if len(numbers) < 2:
            return numbers.pop() if numbers else BOOLEANS.get(text.strip().lower(), text.strip())
        if len(marks) == 1 or (delimiter == "," and "." in text):
            return readings[min(marks) if len(marks) == 1 else "."]
        raise InputError(
            f"{text.strip()} could be {min(numbers):g} or {max(numbers):g}; "
            "save the table without thousands separators, with commas between its columns",
            f"row {cells.index(text) + 1}, column {name}",
        )

    values = {text: read(text) for text in sorted(distinct)}
    # NA is a gap among numbers, but may be a category among words.
    numeric = any(not isinstance(value, str) for value in values.values())
    infinite = [text for text in distinct if text.strip().lstrip("+-").lower() in INFINITIES]
    if numeric and infinite:
        place = f"row {min(map(cells.index, infinite)) + 1}, column {name}"
        raise InputError("infinity can't be used; leave the cell empty", place)
    nulls = NULLS if numeric else {""}
    return [None if text.strip().lower() in nulls else values[text] for text in cells]
