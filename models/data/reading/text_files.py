"""Opening text files in the encodings that editors and spreadsheets save."""

import unicodedata
from collections.abc import Iterator
from pathlib import Path

import charset_normalizer

from kshot.models.errors import InputError

ENCODINGS = ["utf_8", "utf_16", "cp1252"]
SAMPLE_BYTES = 2**20
NOT_TEXT = "the file is not text; save it as CSV in UTF-8"


def encoding_of(path: Path) -> str:
    """Detect the encoding from the first block that is not ASCII, since only that can show it."""
    with path.open("rb") as file:
        while (sample := file.read(SAMPLE_BYTES)).isascii():
            if not sample:
                return "utf_8"
        while not sample[-2:].isascii() and (more := file.read(2)):
            sample += more  # The sample must not end inside a character.
    match = charset_normalizer.from_bytes(
        sample, cp_isolation=ENCODINGS, threshold=1, preemptive_behaviour=False
    ).best()
    if match is None:
        raise InputError(NOT_TEXT)
    return "utf_8_sig" if match.encoding == "utf_8" else match.encoding


def read_lines(path: Path, encoding: str) -> Iterator[str]:
    """Yield the lines in Unicode's composed form. A stray byte spoils only its own line."""
    try:
        with path.open(encoding=encoding, errors="surrogateescape") as file:
            for line in file:
                yield unicodedata.normalize("NFC", line)
    except UnicodeError:
        raise InputError(NOT_TEXT) from None


def read_text(path: Path) -> str:
    return "".join(read_lines(path, encoding_of(path)))
