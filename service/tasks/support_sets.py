"""Converting the examples of a request to the form in which they are stored."""

import hashlib
import secrets
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from pydantic_core import to_json

from kshot.models.errors import InputError
from kshot.models.examples import to_bytes
from kshot.service.cancellation import CancellableList
from kshot.service.schemas.base import Body
from kshot.service.schemas.examples import UnlabeledBody, check_kind
from kshot.store.examples import StoredExample

EXAMPLE_FIELDS = ("support", "unlabeled", "upsert")


class SentExample(NamedTuple):
    place: str
    """This is how a message names it, such as `support[3]`."""
    body: UnlabeledBody
    stored: StoredExample
    """It has a random ID if none was sent, and an empty digest if no input was sent."""


def sent_examples(body: Body) -> list[SentExample]:
    sent = []
    for field in EXAMPLE_FIELDS:
        for index, item in enumerate(CancellableList(getattr(body, field, ()))):
            example = item.example()
            id, content = example.id or secrets.token_hex(8), to_bytes(example.input)
            digest = example.digest if item.input_count else ""
            stored = StoredExample(
                id, digest, example.label, example.target, content, size=len(content)
            )
            sent.append(SentExample(f"{field}[{index}]", item, stored))
    ids = Counter(each.stored.id for each in sent)
    if repeated := [each.place for each in sent if ids[each.stored.id] > 1]:
        raise InputError("another example has this ID", f"{repeated[0]}.id")
    return sent


def check_kinds(body: Body, kind: str, taker: str) -> None:
    for field in EXAMPLE_FIELDS:
        check_kind(getattr(body, field, ()), kind, taker, field)


def request_digest(task_id: str | None, body: Body, sent: Sequence[SentExample]) -> str:
    """Return what identifies a request for idempotency. Inputs count by their own digests."""
    options = body.model_dump(exclude=set(EXAMPLE_FIELDS), exclude_defaults=True)
    examples = [(each.body.id, *each.stored.pair) for each in sent]
    return hashlib.sha256(to_json([task_id, options, examples])).hexdigest()


def is_unchanged(sent: Sequence[SentExample], stored: Sequence[StoredExample]) -> bool:
    """Compare in any order. An example that is sent without an ID matches one with any ID."""
    if Counter(each.stored.pair for each in sent) != Counter(e.pair for e in stored):
        return False
    named = {(e.id, e.pair) for e in stored}
    return all((each.body.id, each.stored.pair) in named for each in sent if each.body.id)
