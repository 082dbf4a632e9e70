"""What the modalities whose inputs are files have in common."""

import base64
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar, cast

from kshot.models.errors import InputError
from kshot.models.examples import Input, Json
from kshot.models.modalities.base import Modality

DATA_URI = re.compile(r"^\s*data:[^,]*,", re.IGNORECASE)
TO_STANDARD_ALPHABET = bytes.maketrans(b"-_", b"+/")
DECODE_CHARACTERS = 2**18


def decode_base64(text: str, start: int) -> bytes:
    """Decode `text[start:]` in blocks, so that a large file does not hold the GIL for long."""
    parts, digits = [], b""
    for position in range(start, len(text), DECODE_CHARACTERS):
        block = text[position : position + DECODE_CHARACTERS].encode()
        digits += block.translate(TO_STANDARD_ALPHABET, b" \t\r\n")
        whole = len(digits.rstrip(b"=")) // 4 * 4
        parts.append(base64.b64decode(digits[:whole], validate=True))
        digits = digits[whole : whole + 4]  # Any more is padding.
    digits = digits.rstrip(b"=")
    return b"".join([*parts, base64.b64decode(digits + b"=" * (-len(digits) % 4), validate=True)])


class BinaryModality(Modality):
    """An input is a file's bytes, which travel in JSON as base64."""

    schema: ClassVar[Json] = {"type": "string", "description": "Base64, or a data: URI."}
    value_types = (bytes,)
    binary = True

    def from_json(self, value: Any) -> bytes:
        """Accept either alphabet, line breaks and missing padding, or a form's file as it is."""
        if isinstance(value, bytes):
            return value
        if isinstance(value, str) and value.isascii():
            prefix = DATA_URI.match(value)
            with suppress(ValueError):
                return decode_base64(value, prefix.end() if prefix else 0)
        raise InputError("must be a file in base64 or a data: URI; URLs are not fetched")

    def to_json(self, value: Input) -> str:
        return base64.b64encode(cast(bytes, value)).decode()

    def from_bytes(self, content: bytes) -> bytes:
        return content

    def from_cell(self, cell: Any, folder: Path) -> bytes:
        """A cell holds the bytes, a path, or Hugging Face's `{bytes, path}`."""
        source = (cell.get("bytes") or cell.get("path")) if isinstance(cell, dict) else cell
        if not source:
            raise InputError(f"the {self.name} is missing")
        if isinstance(source, bytes):
            return source
        return (folder / str(source).strip().replace("\\", "/")).read_bytes()
