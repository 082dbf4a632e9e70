"""Stored examples in the form that the models take."""

from kshot.models.examples import Example
from kshot.models.modalities import MODALITIES
from kshot.store.examples import StoredExample


def as_example(kind: str, stored: StoredExample) -> Example:
    value = MODALITIES[kind].from_bytes(stored.content)
    return Example(value, stored.label, stored.target, stored.id, stored.digest, stored.suggested)
