"""The rules that a whole task must meet, and the summary that is stored with it."""

from dataclasses import asdict, replace
from typing import Any

from pydantic_core import to_json

from kshot.models.errors import InputError
from kshot.models.examples import MAX_WARNINGS, Label, sorted_labels, support_warnings
from kshot.models.modalities import MODALITIES
from kshot.models.task_types import TASK_TYPES, task_type_for
from kshot.runtime.settings import Settings
from kshot.service.http.limits import MAX_SUMMARY_BYTES, at_most
from kshot.service.tasks.draft import Draft
from kshot.service.tasks.options import restricted
from kshot.store.examples import StoredExample

WAYS_OUT = "add an example of another label, or name another in `classes`"


def summarize(
    draft: Draft, columns: list[str] | None, settings: Settings, priors_sent: bool
) -> dict[str, Any]:
    """Check the draft, complete its options, and return the task's columns that describe it."""
    labelled = [example for example in draft.examples.values() if example.is_labelled]
    unlabeled_count = len(draft.examples) - len(labelled)
    at_most(len(labelled), settings.max_examples, "examples", "support")
    at_most(unlabeled_count, settings.max_unlabeled, "unlabelled examples", "unlabeled")
    type = check_type(draft, labelled)
    labels = check_labels(draft, settings) if TASK_TYPES[type].has_classes else []
    options = replace(draft.options, type=type, classes=sorted_labels(draft.options.classes))
    draft.options = restricted(options, labels, priors_sent)
    # Rows that repeat with different labels are ordinary observations, so each counts as its own.
    repeats_count = MODALITIES[draft.kind].repeats_count
    warnings = support_warnings(
        [
            (draft.place(e), e.id if repeats_count else e.digest, e.label)
            for e in labelled
            if e.label is not None
        ]
    )
    summary = {"columns": columns, "labels": labels or None, **asdict(draft.options)}
    things = "bytes of labels, column names and options"
    at_most(len(to_json(summary)), MAX_SUMMARY_BYTES, things, "body")
    summary["warnings"] = (draft.warnings + warnings)[:MAX_WARNINGS]
    summary["unlabeled_count"] = unlabeled_count
    return {"example_count": len(labelled), "summary": summary}


def check_type(draft: Draft, labelled: list[StoredExample]) -> str:
    """Return the task's type. Unless it has one, that follows from its first answer."""

    def answer_of(example: StoredExample) -> str:
        return "target" if example.label is None else "label"

    options = draft.options
    if not labelled and not options.classes:
        raise InputError(
            f"it has no answers{blank_note(draft)}; at least two labels are needed, in examples "
            "or in `classes`, or one target",
            "support",
        )
    type = options.type or task_type_for(answer_of(labelled[0]) if labelled else "label").name
    answer = TASK_TYPES[type].answer
    for example in labelled:
        if answer_of(example) != answer:
            reason = f"the task's type is {type}, so this needs a {answer}"
            raise InputError(reason, draft.place(example))
    if options.classes and not TASK_TYPES[type].has_classes:
        raise InputError(f"the task's type is {type}, which has none", "classes")
    return type


def check_labels(draft: Draft, settings: Settings) -> list[Label]:
    labels = sorted_labels(draft.label_counts())
    at_most(len(labels), settings.max_classes, "labels", "support")
    if len(labels) < 2:
        reason = f"at least two labels are needed, and there is 1{blank_note(draft)}; {WAYS_OUT}"
        raise InputError(reason, "support")
    if twice := {str(label) for label in labels if isinstance(label, int)}.intersection(labels):
        alike = [e for e in draft.examples.values() if str(e.label) in twice]
        sent = [e for e in alike if e.id in draft.places] or alike
        sent.sort(key=lambda e: isinstance(e.label, str))
        raise InputError(
            "this label is both an integer and a string in the task; use one of the two",
            f"{draft.place(sent[0])}.label" if sent else "classes",
        )
    return labels


def blank_note(draft: Draft) -> str:
    """Point to the first example that was sent in `support` with a blank answer, if any."""
    blank = (draft.place(e) for e in draft.examples.values() if not e.is_labelled)
    return next((f" ({place} is unlabelled)" for place in blank if place.startswith("support")), "")
