"""The stated limits on what a request holds."""

from kshot.models.errors import InputError
from kshot.models.learners.kernel.confidence import MAX_MEASURED
from kshot.runtime.settings import Settings

MAX_FIELDS = 100
MAX_SLOW_EXAMPLES = MAX_MEASURED
"""The deep learner needs every example measured, and past this the head takes a sample."""


def at_most(count: int, most: int, things: str, place: str) -> None:
    if count > most:
        raise InputError(f"{count:,} {things} are more than the limit of {most:,}", place)


def check_counts(document: object, settings: Settings) -> None:
    """On the plain JSON, so that a body far past a limit is refused before it is gone through."""
    limits = {
        "support": (settings.max_examples, "examples"),
        "inputs": (settings.max_queries, "queries"),
        "descriptions": (settings.max_classes, "labels"),
        "labels": (settings.max_classes, "labels"),
    }
    if not isinstance(document, dict):
        return
    at_most(len(document), MAX_FIELDS, "fields", "body")
    for field, (most, things) in limits.items():
        if isinstance(items := document.get(field), list | dict):
            at_most(len(items), most, things, field)
    for field in ("support", "inputs"):
        for index, item in enumerate(
            items if isinstance(items := document.get(field), list) else ()
        ):
            if isinstance(item, dict):
                at_most(len(item), MAX_FIELDS, "fields", f"{field}[{index}]")
                if isinstance(row := item.get("features"), list | dict):
                    at_most(len(row), settings.max_features, "values", f"{field}[{index}].features")
                if isinstance(text := item.get("text"), str):
                    at_most(
                        len(text), settings.max_text_length, "characters", f"{field}[{index}].text"
                    )
