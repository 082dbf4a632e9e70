"""Reading numbers as people and spreadsheets write them, and scaling them robustly."""

import re
import unicodedata
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

NULLS = {"", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "-", "?"}
NULLS |= {"#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}
"""These spellings mean null among numbers and dates. Among words they may be categories."""
INFINITIES = {"inf", "infinity", "∞"}
LEADING_ZERO = re.compile(r"0\d+", re.ASCII)
DECORATION = re.compile(r"^[$€£¥]\s*|(?<=^-)[$€£¥]|\s*[$€£¥%]$|(?<=\d)[\s'’](?=\d{3}\b)")  # noqa: RUF001
GROUPING = {".": ",", ",": "."}
"""The thousands separator that goes with each decimal mark."""
NUMBER = {
    mark: re.compile(
        rf"[-+]?(?=[{mark}]?\d)([1-9]\d{{0,2}}([{group}]\d{{3}})+|\d*)([{mark}]\d*)?([eE][-+]?\d+)?",
        re.ASCII,
    )
    for mark, group in GROUPING.items()
}
MAX_NUMBER_LENGTH = 64
WINSOR_RANGES = 3
"""Values further than this many interdecile ranges from the median don't widen the scale."""


def is_null(text: str) -> bool:
    return text.strip().lower() in NULLS


def is_infinity(text: str) -> bool:
    return text.strip().lstrip("+-").lower() in INFINITIES


def read_number(text: str, mark: str) -> float | None:
    """Return the number in `text`, given its decimal mark, or `None` if it holds none."""
    text = text.strip()
    if len(text) > MAX_NUMBER_LENGTH:
        return None
    text = unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-")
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
    """Return the marks that some cell proves to be decimal: `1,5` does, and `1,500` does not."""
    marks = set()
    for text in cells:
        readable = [mark for mark in NUMBER if read_number(text, mark) is not None]
        if len(readable) == 1:
            marks.add(readable[0])
    return marks


def robust_scale(values: ArrayLike) -> tuple[float, float]:
    """Return the mean and standard deviation of the values, after clipping far outliers."""
    array = np.sort(np.asarray(values, dtype=np.float64))
    if array[0] == array[-1]:
        return float(array[0]), abs(float(array[0])) or 1.0
    tail = max(1, len(array) // 10) if len(array) > 4 else 0
    low, median, high = array[[tail, len(array) // 2, -1 - tail]]
    if reach := WINSOR_RANGES * (high - low):
        array = array.clip(median - reach, median + reach)
    return float(array.mean()), float(array.std()) or 1.0
