"""The types of column. Each is fitted to the examples' cells, and then reads any cell."""

import hashlib
import math
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import ClassVar

from kshot.models.columns import dates, numbers
from kshot.models.errors import InputError
from kshot.models.examples import MAX_NUMBER, Cell, check_number

MAX_DEVIATIONS = 1e6
TRUTH_VALUES = dict.fromkeys(["yes", "y", "true", "t", "1"], "1")
TRUTH_VALUES |= dict.fromkeys(["no", "n", "false", "f", "0"], "0")
DAYS_PER_YEAR = 365.2425
MIN_SEASONAL_DAYS = 300
"""Over a shorter span, the season can't be told apart from the trend."""


def spelling(cell: Cell) -> str:
    """Return a cell as text, whatever its case, spacing and JSON type. Null is empty."""
    if isinstance(cell, str):
        return " ".join(unicodedata.normalize("NFKC", cell).casefold().replace("\0", "").split())
    if isinstance(cell, bool):
        return "true" if cell else "false"
    return "" if cell is None else f"{cell:.16g}"


def digest(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=6).hexdigest()


def aliases(text: str) -> list[str]:
    """Return the other spellings under which a category is found, if they name no other."""
    if text in TRUTH_VALUES:
        return [f"={TRUTH_VALUES[text]}"]
    number = numbers.read_number(text, ".")
    return [] if number is None else [f"={spelling(number)}"]


def as_number(cell: Cell, mark: str) -> float | None:
    if not isinstance(cell, str):
        return cell
    number = numbers.read_number(cell, mark)
    if number is None and (truth := TRUTH_VALUES.get(spelling(cell))):
        return float(truth)
    return math.inf if number is None and numbers.is_infinity(cell) else number


def is_blank(cell: Cell) -> bool:
    return cell is None or (isinstance(cell, str) and numbers.is_null(cell))


@dataclass(frozen=True)
class Column:
    """A column that is ignored, and the base of the other types."""

    name: str
    type: ClassVar[str] = "ignore"

    @property
    def slots(self) -> list[int]:
        """The number of categories in each slot that `read` fills, or 0 for a number."""
        return []

    def read(self, cell: Cell) -> Sequence[float]:
        return ()


@dataclass(frozen=True)
class TextColumn(Column):
    """Free text, which the table's encoder passes to a text encoder."""

    views: int = 1
    """How many of the text encoder's layers are used, the last one first."""
    type = "text"


@dataclass(frozen=True)
class NumberColumn(Column):
    mean: float
    spread: float
    decimal_mark: str
    lenient: bool
    """Whether the examples held strings. A string that is no number is then read as null."""
    type = "number"

    @classmethod
    def fit(cls, name: str, cells: Sequence[Cell]) -> tuple["NumberColumn", list[Cell]]:
        """Return the column, and the cells that are neither numbers nor null."""
        texts = {cell for cell in cells if isinstance(cell, str)}
        if not texts:
            values = [
                cell for cell in cells if isinstance(cell, int | float) and abs(cell) <= MAX_NUMBER
            ]
            return cls(name, *numbers.robust_scale(values or [0]), ".", False), []
        mark = "," if numbers.decimal_marks(t for t in texts if "," in t) == {","} else "."
        read = {cell: as_number(cell, mark) for cell in set(cells) if not is_blank(cell)}
        usable = {c: n for c, n in read.items() if n is not None and abs(n) <= MAX_NUMBER}
        others = [cell for cell in cells if cell in read and cell not in usable]
        values = [usable[cell] for cell in cells if cell in usable]
        return cls(name, *numbers.robust_scale(values or [0]), mark, bool(texts)), others

    @property
    def slots(self) -> list[int]:
        return [0]

    def read(self, cell: Cell) -> Sequence[float]:
        number = as_number(cell, self.decimal_mark)
        if number is not None and abs(number) <= MAX_NUMBER:
            return (max(-MAX_DEVIATIONS, min(MAX_DEVIATIONS, (number - self.mean) / self.spread)),)
        if is_blank(cell) or (self.lenient and isinstance(cell, str)):
            return (math.nan,)
        check_number(number or 0)
        raise InputError("this column takes numbers or null")


@dataclass(frozen=True)
class CategoryColumn(Column):
    indices: dict[str, int]
    """Each category's index by the digest of its spelling, so that no cell is stored."""
    type = "category"

    @classmethod
    def fit(cls, name: str, cells: Sequence[Cell], limit: int) -> "CategoryColumn":
        """Keep the commonest categories. Null is one of them if the examples have it."""
        counts: Counter[str] = Counter()
        for cell, count in Counter(cells).items():
            counts[spelling(cell)] += count
        if counts.keys() - {""} <= TRUTH_VALUES.keys():
            merged = {text: "".join(aliases(text)) for text in counts}
            order = {key: index for index, key in enumerate(sorted(set(merged.values())))}
            return cls(name, {digest(key): index for key, index in order.items()})
        common = sorted(counts, key=lambda text: (-counts[text], digest(text)))[:limit]
        indices = {text: index for index, text in enumerate(common)}
        found = [(alias, indices[text]) for text in common for alias in aliases(text)]
        uses = Counter(alias for alias, _ in found)
        indices = {alias: index for alias, index in found if uses[alias] == 1} | indices
        return cls(name, {digest(text): index for text, index in indices.items()})

    @property
    def slots(self) -> list[int]:
        return [max(self.indices.values()) + 1]

    def read(self, cell: Cell) -> Sequence[float]:
        index = self.indices.get(digest(text := spelling(cell)))
        if index is None and (others := aliases(text)):
            index = self.indices.get(digest(others[0]))
        return (math.nan if index is None else index,)


def days_since_epoch(date: datetime) -> float:
    return (date - dates.EPOCH).total_seconds() / 86400


def on_circle(turns: float) -> list[float]:
    """Return a point with unit variance, so that December lies beside January."""
    return [math.sqrt(2) * wave(math.tau * turns) for wave in (math.sin, math.cos)]


@dataclass(frozen=True)
class DateColumn(Column):
    """A date fills slots for the trend, the weekday and, where they vary, the season and hour."""

    mean: float
    spread: float
    day_first: bool
    seasonal: bool
    hourly: bool
    lenient: bool
    type = "date"

    @staticmethod
    def parse(cell: Cell, day_first: bool) -> datetime | None:
        if date := dates.read_date(cell, day_first):
            return date
        number = as_number(cell, ".")
        return None if number is None else dates.read_timestamp(number)

    @classmethod
    def fit(
        cls, name: str, cells: Sequence[Cell], day_first: bool
    ) -> tuple["DateColumn", list[Cell]]:
        """Return the column, and the cells that are neither dates nor null."""
        read = {cell: cls.parse(cell, day_first) for cell in set(cells) if not is_blank(cell)}
        others = [cell for cell in cells if cell in read and not read[cell]]
        days = [days_since_epoch(date) for cell in cells if (date := read.get(cell))] or [0]
        seasonal, hourly = (
            max(days) - min(days) >= MIN_SEASONAL_DAYS,
            len({d % 1 for d in days}) > 1,
        )
        scale = numbers.robust_scale(days)
        return cls(name, *scale, day_first, seasonal, hourly, bool(others)), others

    @property
    def slots(self) -> list[int]:
        return [0, 7] + [0, 0] * self.seasonal + [0, 0, 0] * self.hourly

    def read(self, cell: Cell) -> Sequence[float]:
        date = self.parse(cell, self.day_first)
        if date is None and (self.lenient or is_blank(cell)):
            return [math.nan] * len(self.slots)
        if date is None:
            usual = "DD/MM/YYYY" if self.day_first else "MM/DD/YYYY"
            raise InputError(f"this column takes dates, such as YYYY-MM-DD or {usual}, or null")
        days = days_since_epoch(date)
        season = on_circle(days / DAYS_PER_YEAR) * self.seasonal
        hour = [(days % 1 - 0.5) * math.sqrt(12), *on_circle(days)] * self.hourly
        return [(days - self.mean) / self.spread, date.weekday(), *season, *hour]


COLUMNS = {c.type: c for c in (Column, TextColumn, NumberColumn, CategoryColumn, DateColumn)}
