"""Reading dates and times in their usual spellings."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime, timedelta

from dateutil import parser

from kshot.models.examples import Cell

EPOCH = datetime(1970, 1, 1)
SERIAL_EPOCH = datetime(1899, 12, 30)
SERIAL_DAYS = (10_000, 80_000)
"""Spreadsheets count days from `SERIAL_EPOCH`. These are the years 1927 to 2119."""
MAX_DATE_LENGTH = 64
UNIX_TIMES = (3e8, 4e12)
MIN_EPOCH_MILLISECONDS = 1e11
MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
COMPACT = r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])"
YEAR_LAST = re.compile(r"([a-z]+,? )?(?P<a>\d\d?)([-/.]) ?(?P<b>\d\d?)\3 ?(\d{4}|\d\d)\b", re.I)
"""The only spelling in which day and month can be confused, as in 03/04/2025."""
DATE_LIKE = re.compile(
    rf"(1[6-9]|2[01])\d\d([-/.]\d\d?[-/.]\d|[-/]\d\d$)|\d\d?[-/](19|20)\d\d$|{COMPACT}($|[T ]\d)"
    rf"|([a-z]+,? )?\d\d?([-/]\d\d?[-/]\d\d|\. ?\d\d?\. ?\d{{4}})|\d\d\.\d\d\.\d\d\b(?!\.)"
    rf"|(.*[-\d ])?{MONTH}[-/ ,]*\d\d?(st|nd|rd|th)?[-/ ,]*\d|\d{{4}}[-/ ]{MONTH}|\d\d?:\d\d",
    re.I,
)
"""dateutil finds a date in nearly anything, such as `may` or `3`, so a text must match this."""
CJK_DATE = re.compile(r"(\d{4})[年년] ?(\d\d?)[月월] ?(\d\d?)[日일]")


def read_date(cell: Cell, day_first: bool) -> datetime | None:
    """Return the local time that a cell spells, without its time zone, or `None`."""
    if isinstance(cell, float | int):
        cell = f"{cell:.15g}"
    text = CJK_DATE.sub(r"\1-\2-\3", (cell or "").strip())
    if len(text) > MAX_DATE_LENGTH or not DATE_LIKE.match(text):
        return None
    with suppress(ValueError):
        return datetime.fromisoformat(text).replace(tzinfo=None)
    try:
        parts = YEAR_LAST.match(text)
        date = parser.parse(text, default=EPOCH, ignoretz=True, dayfirst=day_first and bool(parts))
    except (ValueError, OverflowError):
        return None
    # dateutil swaps day and month when the given order fails, which would mix both in a column.
    return None if parts and date.day != int(parts["a" if day_first else "b"]) else date


def is_timestamp(number: float) -> bool:
    """Say whether a number could be a recent time, as spreadsheets or Unix count it."""
    return SERIAL_DAYS[0] <= number <= SERIAL_DAYS[1] or UNIX_TIMES[0] <= number <= UNIX_TIMES[1]


def read_timestamp(number: float) -> datetime | None:
    """Return the time for a spreadsheet's day number, or for Unix seconds or milliseconds."""
    with suppress(OverflowError):
        if SERIAL_DAYS[0] <= number <= SERIAL_DAYS[1]:
            return SERIAL_EPOCH + timedelta(number)
        return EPOCH + timedelta(seconds=number / (1 if number < MIN_EPOCH_MILLISECONDS else 1000))
    return None


def day_comes_first(texts: Iterable[str]) -> tuple[bool, str | None]:
    """Return whether the day precedes the month, and an example if the texts don't prove it."""
    found = [parts for text in sorted(texts) if (parts := YEAR_LAST.match(text.strip()))]
    firsts, seconds = ([int(parts[key]) for parts in found] for key in "ab")
    if lead := sum(a > 12 for a in firsts) - sum(b > 12 for b in seconds):
        return lead > 0, None
    unclear = next((parts for parts in found if int(parts["a"]) != int(parts["b"])), None)
    if unclear is None:
        return False, None
    # Dots are written after the day, and a monthly series keeps its day.
    return unclear[3] == "." or len(set(firsts)) == 1 < len(set(seconds)), unclear.string
