"""Parsing a multipart form into the document that a JSON body would have given."""

import math
from io import BytesIO
from pathlib import PurePath
from typing import Any, cast

from python_multipart import FormParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import Field, File, parse_options_header

from kshot.models.errors import InputError
from kshot.models.modalities import MODALITIES
from kshot.runtime.settings import Settings
from kshot.service.cancellation import check_cancelled
from kshot.service.http.limits import MAX_FIELDS, MAX_ITEM_BYTES, at_most, check_length

MEDIA_TYPE = "multipart/form-data"
NUMBER_FIELDS = ("top_k", "version", "unknown_threshold", "ttl_seconds")
MAX_NUMBER_LENGTH = 20
PARSE_BYTES = 2**16
CONFIG = {"MAX_MEMORY_FILE_SIZE": math.inf, "MAX_FIELDS": MAX_FIELDS, "MAX_FIELD_SIZE": 2**16}


def decode(raw: bytes | None) -> str:
    """Read UTF-8, or else Latin-1, which older clients use for the names of fields."""
    try:
        return (raw or b"").decode()
    except UnicodeDecodeError:
        return (raw or b"").decode("latin-1")


def kind_of_file(file: File, files_field: str) -> str:
    """A query's field may name its modality. Else the suffix decides, and else the first."""
    kinds = [kind for kind, modality in MODALITIES.items() if modality.binary]
    if files_field != "support" and (name := decode(file.field_name)) in kinds:
        return name
    suffix = PurePath(decode(file.file_name)).suffix.lower()
    return next((kind for kind in kinds if suffix in MODALITIES[kind].suffixes), kinds[0])


def parse(
    content: bytearray, content_type: str, files_field: str, settings: Settings
) -> dict[str, Any]:
    """Each file becomes an item of `files_field`. In a support set, its name is its label."""
    items: list[dict[str, Any]] = []
    document: dict[str, Any] = {}
    ended: list[bool] = []

    def on_file(file: File) -> None:
        check_length(files_field, len(items) + 1, settings)
        at_most(file.size, MAX_ITEM_BYTES, "bytes", f"{files_field}[{len(items)}]")
        label = {"label": decode(file.field_name)} if files_field == "support" else {}
        items.append(
            {kind_of_file(file, files_field): cast(BytesIO, file.file_object).getvalue(), **label}
        )

    def on_field(field: Field) -> None:
        name, value = decode(field.field_name), decode(field.value)
        is_number = len(value) < MAX_NUMBER_LENGTH and value.replace(".", "", 1).isdecimal()
        if name in NUMBER_FIELDS and is_number:
            document[name] = float(value) if "." in value else int(value)
        else:
            document[name] = value

    boundary = parse_options_header(content_type)[1].get(b"boundary")
    try:
        parser = FormParser(
            MEDIA_TYPE, on_field, on_file, lambda: ended.append(True), boundary, config=CONFIG
        )
        for start in range(0, len(content), PARSE_BYTES):
            check_cancelled()
            parser.write(bytes(content[start : start + PARSE_BYTES]))
    except FormParserError:
        ended.clear()
    if not ended:
        raise InputError("the body is not a whole multipart form, or its fields are too large")
    return document | {files_field: items}
