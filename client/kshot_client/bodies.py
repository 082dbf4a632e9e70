"""Writing request bodies from items that were encoded one by one, so that their size is known."""

import base64
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .inputs import file_content, is_file, plain
from .results import Json

PLACE = re.compile(r"\b(\w+)\[(\d+)\]")


class Item(NamedTuple):
    """An input or an example is at `field[number]` among all those that the caller gave."""

    field: str
    number: int
    content: bytes


def as_base64(value: Any) -> str:
    if not is_file(value):
        raise TypeError(f"a value of the type {type(value).__name__} can't be sent")
    return base64.b64encode(file_content(value)).decode()


ENCODER = json.JSONEncoder(separators=(",", ":"), default=as_base64)
"""Unlike httpx's encoder, this lets infinity through to the service, which names its place."""


def encode(value: Any) -> bytes:
    return ENCODER.encode(value).encode()


def json_body(options: Json, items: Sequence[Item] = ()) -> bytes:
    """Return one JSON object with the options, and with each item in the list of its field."""
    members = [encode(name) + b":" + encode(plain(value)) for name, value in options.items()]
    for field, own in by_field(items).items():
        members.append(b"%b:[%b]" % (encode(field), b",".join(item.content for item in own)))
    return b"{%b}" % b",".join(members)


def by_field(items: Sequence[Item]) -> Mapping[str, list[Item]]:
    fields: dict[str, list[Item]] = {}
    for item in items:
        fields.setdefault(item.field, []).append(item)
    return fields


def renumbered(message: str, items: Sequence[Item]) -> str:
    """Rewrite the places in a message about one request as places among all the caller's items."""
    fields = by_field(items)

    def place(match: re.Match[str]) -> str:
        own, position = fields.get(match[1], []), int(match[2])
        return f"{match[1]}[{own[position].number}]" if position < len(own) else match[0]

    return PLACE.sub(place, message)
