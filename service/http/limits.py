"""The stated limits on what a request and a task may hold."""

from kshot.models.errors import InputError
from kshot.models.modalities import MODALITIES
from kshot.runtime.settings import MEBIBYTE, Settings

INPUT_LISTS = ("support", "unlabeled", "upsert", "examples", "inputs")
MAX_FIELDS = 100
MAX_ITEM_BYTES = 64 * MEBIBYTE
"""This bounds one example or query as it is sent."""
MAX_SUMMARY_BYTES = 4 * MEBIBYTE
"""This bounds a task's labels, column names and options, which every read of it returns."""
MAX_SLOW_EXAMPLES = 2000
MAX_SLOW_COST = 40_000
"""The deep learner keeps hidden states for all tokens. In `text-deep`, 960,000 characters fit."""


def at_most(count: int, limit: int, things: str, place: str) -> None:
    if count > limit:
        raise InputError(f"{count:,} {things} are more than the limit of {limit:,}", place)


def check_length(field: str, length: int, settings: Settings) -> None:
    """Refuse a top-level field of a body that has too many items."""
    if field in ("support", "examples"):
        at_most(length, settings.max_examples, "examples", field)
    elif field == "unlabeled":
        at_most(length, settings.max_unlabeled, "unlabelled examples", field)
    elif field in ("upsert", "remove"):
        at_most(length, settings.max_examples + settings.max_unlabeled, "examples", field)
    elif field == "column_types":
        at_most(length, settings.max_features, "columns", field)
    elif field == "inputs":
        at_most(length, settings.max_queries, "queries", field)
    elif field in ("classes", "descriptions", "labels", "priors", "remove_labels"):
        at_most(length, settings.max_classes, "labels", field)


def check_counts(document: object, settings: Settings) -> None:
    """Check the sizes in plain JSON, so that a body past a limit is refused before validation."""
    if not isinstance(document, dict):
        return
    at_most(len(document), MAX_FIELDS, "fields", "body")
    for field, items in document.items():
        if isinstance(items, list | dict):
            check_length(field, len(items), settings)
        if field in INPUT_LISTS and isinstance(items, list):
            for index, item in enumerate(items):
                if isinstance(item, dict):
                    check_item(item, f"{field}[{index}]", settings)


def check_item(item: dict[str, object], place: str, settings: Settings) -> None:
    at_most(len(item), MAX_FIELDS, "fields", place)
    for kind, modality in MODALITIES.items():
        if isinstance(value := item.get(kind), list | dict):
            at_most(len(value), settings.max_features, "values", f"{place}.{kind}")
        elif isinstance(value, str) and not modality.binary:
            at_most(len(value), settings.max_text_length, "characters", f"{place}.{kind}")
