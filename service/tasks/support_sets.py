"""Converting support sets from requests to the store, and the rules that one must meet."""

import hashlib
import secrets
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic_core import to_json

from kshot.models.errors import InputError
from kshot.models.examples import (
    Example,
    Label,
    check_labels,
    sorted_labels,
    support_warnings,
    to_bytes,
)
from kshot.runtime.settings import Settings
from kshot.service.cancellation import CancellableList
from kshot.service.http.limits import MAX_SUMMARY_BYTES, at_most
from kshot.service.schemas.examples import ExamplesBody
from kshot.store.errors import ConflictError
from kshot.store.examples import StoredExample

NO_EXAMPLES = "it is empty; at least two labels are needed, or one example with a target"


def examples_of(body: ExamplesBody) -> list[Example]:
    if not body.support:
        raise InputError(NO_EXAMPLES, "support")
    support = [example.example() for example in body.support]
    if body.descriptions and body.support[0].kind != "text":
        raise InputError("only text tasks take them", "descriptions")
    return support


def to_store(support: Sequence[Example]) -> list[StoredExample]:
    return [
        StoredExample(e.id or secrets.token_hex(8), e.digest, e.label, e.target, to_bytes(e.input))
        for e in CancellableList(support)
    ]


def request_digest(task_id: str | None, body: ExamplesBody, support: Sequence[Example]) -> str:
    """Return what identifies a request for idempotency. Inputs count by their own digests."""
    options = body.model_dump(exclude={"support"}, exclude_defaults=True)
    examples = [(e.id, e.digest, e.label, e.target) for e in support]
    return hashlib.sha256(to_json([task_id, options, examples])).hexdigest()


def is_unchanged(sent: Sequence[Example], stored: Sequence[StoredExample]) -> bool:
    """Compare in any order. An example that is sent without an ID matches one with any ID."""
    old = Counter((e.digest, e.label, e.target) for e in stored)
    new = Counter((e.digest, e.label, e.target) for e in sent)
    named = {(e.id, e.digest, e.label, e.target) for e in stored}
    return old == new and all((e.id, e.digest, e.label, e.target) in named for e in sent if e.id)


def describe(
    support: Sequence[StoredExample],
    basis: Mapping[str, Any],
    descriptions: Mapping[str, str],
    settings: Settings,
    sent: int | None = None,
) -> dict[str, Any]:
    """Check a whole support set, and return the task's columns that describe it.

    The first `sent` examples come from this request. By default all of them do.
    """
    if not support:
        raise InputError(NO_EXAMPLES, "support")
    at_most(len(support), settings.max_examples, "examples", "support")
    ids = Counter(example.id for example in support)
    if repeated := [index for index, example in enumerate(support) if ids[example.id] > 1]:
        if sent and len({e.id for e in support[:sent]}) == sent:
            raise ConflictError(f"support[{repeated[0]}].id: the task has this ID already")
        raise InputError("another example has this ID", f"support[{repeated[0]}].id")
    labelled: list[tuple[str, str, Label]] = [
        (f"support[{i}]" if sent is None or i < sent else f"example {e.id}", e.digest, e.label)
        for i, e in enumerate(support)
        if e.label is not None
    ]
    labels = sorted_labels(label for _, _, label in labelled)
    at_most(len(labels), settings.max_classes, "labels", "support")
    if len(labelled) == len(support):
        check_labels([label for _, _, label in labelled])
    described = descriptions.keys() & map(str, labels)
    summary = {
        "labels": labels or None,
        "descriptions": {label: descriptions[label] for label in sorted(described)},
        "warnings": support_warnings(labelled),
    }
    size = len(to_json([basis.get("columns"), labels, summary["descriptions"]]))
    at_most(size, MAX_SUMMARY_BYTES, "bytes of labels, descriptions and column names", "body")
    return {"example_count": len(support), "summary": {**basis, **summary}}
