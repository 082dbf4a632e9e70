"""Parsing a multipart form into the document that a JSON body would have given."""

import math
from contextlib import suppress
from io import BytesIO
from pathlib import PurePath
from typing import Any, cast

from pydantic_core import from_json
from python_multipart import FormParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import Field, File, parse_options_header

from kshot.models.errors import InputError
from kshot.models.modalities import MODALITIES
from kshot.runtime.settings import Settings
from kshot.service.cancellation import check_cancelled
from kshot.service.http.limits import MAX_FIELDS, MAX_ITEM_BYTES, at_most, check_length

MEDIA_TYPE = "multipart/form-data"
TEXT_FIELDS = ("initialization",)
"""Any other field that is not a file is read as JSON, if it is JSON."""
LABELLED = ("support", "examples")
"""In these lists, the name of a file's field is its label."""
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
    if files_field not in LABELLED and (name := decode(file.field_name)) in kinds:
        return name
    suffix = PurePath(decode(file.file_name)).suffix.lower()
    return next((kind for kind in kinds if suffix in MODALITIES[kind].suffixes), kinds[0])


def parse(
    content: bytearray, content_type: str, files_field: str, settings: Settings
) -> dict[str, Any]:
    """Each file becomes an item of `files_field`, or of `unlabeled` if its field is named so."""
    lists: dict[str, list[dict[str, Any]]] = {files_field: []}
    document: dict[str, Any] = {}
    ended: list[bool] = []

    def on_file(file: File) -> None:
        name = decode(file.field_name)
        field = name if (files_field, name) == ("support", "unlabeled") else files_field
        items = lists.setdefault(field, [])
        check_length(field, len(items) + 1, settings)
        at_most(file.size, MAX_ITEM_BYTES, "bytes", f"{field}[{len(items)}]")
        label = {"label": name} if field in LABELLED else {}
        items.append(
            {kind_of_file(file, files_field): cast(BytesIO, file.file_object).getvalue(), **label}
        )

    def on_field(field: Field) -> None:
        name = decode(field.field_name)
        document[name] = decode(field.value)
        if name not in TEXT_FIELDS:
            with suppress(ValueError):
                document[name] = from_json(document[name])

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
    return document | lists
