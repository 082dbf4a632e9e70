"""What the modalities whose inputs are files have in common."""

import base64
import re
from pathlib import Path
from typing import Any, ClassVar, cast

from kshot.models.errors import InputError
from kshot.models.examples import Input, Json
from kshot.models.modalities.base import Modality

DATA_URI = re.compile(r"^\s*data:[^,]*,", re.IGNORECASE)
TO_STANDARD_ALPHABET = bytes.maketrans(b"-_", b"+/")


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
            encoded = DATA_URI.sub("", value, count=1).encode()
            digits = encoded.translate(TO_STANDARD_ALPHABET, b" \t\r\n").rstrip(b"=")
            try:
                return base64.b64decode(digits + b"=" * (-len(digits) % 4), validate=True)
            except ValueError:
                pass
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
