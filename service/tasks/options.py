"""Changing a task's options, and keeping those that name labels in step with its labels."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

from kshot.models.errors import InputError
from kshot.models.examples import Label
from kshot.models.task_options import DEFAULT_OPTIONS, TaskOptions, class_shares
from kshot.service.schemas.base import Body
from kshot.store.database import Row
from kshot.store.tasks import stored_summary

MERGED = ("descriptions", "column_types")
"""A request changes only those keys of these options that it sends. Null removes a key."""
MIN_REMAINING_SHARE = 1e-9


def stored_options(task: Row) -> TaskOptions:
    """Return the options that the task's next version has unless a request changes them."""
    return TaskOptions.from_json({"type": stored_summary(task)["type"]} | task.summary)


def is_changed(task: Row, options: TaskOptions, body: Body) -> bool:
    """A version from 0.1.0 has equal priors, which only an edit or an explicit request changes."""
    asks_for_priors = "priors" in body.model_fields_set and "priors" not in task.summary
    return asks_for_priors or options != stored_options(task)


def sent_options(body: Body) -> dict[str, Any]:
    names = body.model_fields_set & {field.name for field in fields(TaskOptions)}
    return {name: getattr(body, name) for name in names}


def updated(options: TaskOptions, sent: Mapping[str, Any]) -> TaskOptions:
    changes = dict(sent)
    for name, value in sent.items():
        if value is None:
            changes[name] = getattr(DEFAULT_OPTIONS, name)
        elif name in MERGED:
            merged = {**getattr(options, name), **value}
            changes[name] = {key: merged[key] for key in sorted(merged) if merged[key] is not None}
    return replace(options, **changes)


def renamed(
    options: TaskOptions, names: Mapping[str, Label], counts: Mapping[Label, int]
) -> TaskOptions:
    """Rename labels. Merged classes add their shares, and keep the description of their name.

    `counts` holds the number of examples of every label before the renaming.
    """

    def new_name(label: Label) -> Label:
        return names.get(str(label), label)

    renamed_first = sorted(options.descriptions.items(), key=lambda item: item[0] not in names)
    descriptions = {str(new_name(label)): text for label, text in renamed_first}
    classes = [*map(new_name, options.classes)]
    if isinstance(priors := options.priors, Mapping):
        stated = {str(new_name(label)) for label in priors}
        totals: dict[str, float] = defaultdict(float)
        for label, share in class_shares(priors, counts).items():
            totals[str(new_name(label))] += priors.get(str(label), share)
        priors = {label: totals[label] for label in sorted(stated)}
    return replace(options, descriptions=descriptions, classes=classes, priors=priors)


def restricted(options: TaskOptions, labels: Sequence[Label], priors_sent: bool) -> TaskOptions:
    """Drop what the options say of labels that the task lacks, and check the rest."""
    names, priors = set(map(str, labels)), options.priors
    if not labels and priors != DEFAULT_OPTIONS.priors:
        raise InputError("only a task with labels takes them", "priors")
    if isinstance(priors, Mapping):
        if priors_sent and (unknown := priors.keys() - names):
            raise InputError("the task has no such label", f"priors.{min(unknown)[:64]}")
        shares = {label: share for label, share in priors.items() if label in names}
        total = sum(shares.values())
        if shares.keys() != names and total > 1 - MIN_REMAINING_SHARE:
            raise InputError(
                f"the shares leave nothing for the label {min(names - shares.keys())[:64]!r}; "
                "send `priors` with a share for it, or with shares that add up to less than 1",
                "priors",
            )
        if shares.keys() == names and len(shares) < len(priors):
            shares = {label: share / total for label, share in shares.items()}
        priors = shares or DEFAULT_OPTIONS.priors
    descriptions = {label: text for label, text in options.descriptions.items() if label in names}
    return replace(options, descriptions=descriptions, priors=priors)
