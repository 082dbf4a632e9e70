"""Creating and changing tasks. Every change is checked, then committed, then queued."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import Connection

from kshot.models.artifacts.initialization import Initialization
from kshot.models.errors import InputError
from kshot.models.examples import Input
from kshot.models.inference.adaptation import check_options
from kshot.models.modalities import MODALITIES
from kshot.models.task_options import DEFAULT_OPTIONS
from kshot.runtime.examples import as_example
from kshot.runtime.registry import ModelRegistry
from kshot.service.cancellation import CancellableList
from kshot.service.schemas.base import Body
from kshot.service.schemas.examples import ExampleEditsBody, ExamplesBody
from kshot.service.schemas.tasks import PatchBody, TaskBody
from kshot.service.tasks.costs import check_and_estimate, check_task_size, cost_of_kept
from kshot.service.tasks.draft import Draft
from kshot.service.tasks.options import is_changed, sent_options, stored_options, updated
from kshot.service.tasks.summary import summarize
from kshot.service.tasks.support_sets import (
    SentExample,
    check_kinds,
    is_unchanged,
    request_digest,
    sent_examples,
)
from kshot.service.tasks.transactions import Change, Edit, check_match, commit, setting_values
from kshot.store import erasure, examples, queue, tasks
from kshot.store.database import Row
from kshot.store.errors import NotFoundError
from kshot.store.fairness import SLOW


class StaleCheckError(Exception):
    """The task changed between a slow check and the transaction, so the check must be repeated."""


class Checked(NamedTuple):
    """This is what the slow check of an edit found."""

    basis: tuple[int, ...]
    """The check holds while `basis_of` the task is the same."""
    initialization_pk: int
    initialization: Initialization
    like: Input | None
    cost: float


def basis_of(task: Row, stored: Sequence[examples.StoredExample]) -> tuple[int, ...]:
    """Replacing a task's examples, which alone can change their form, replaces its first one."""
    return task.pk, task.initialization_pk, *(first.pk for first in stored[:1])


@dataclass(frozen=True)
class TaskService:
    """Decoding inputs can take long, so they are always checked outside the transaction."""

    registry: ModelRegistry
    notify: Callable[[], None]

    def put(self, edit: Edit, body: TaskBody) -> Row:
        """Create or replace a task."""
        sent, options, settings = sent_examples(body), sent_options(body), self.registry.settings
        inputs = [(each.place, each.body.input) for each in sent]
        like = inputs[0][1] if inputs else None
        pk = self.choose_initialization(edit, body, sent)
        initialization = self.registry.load(pk)
        kind = initialization.card.kind
        check_kinds(body, kind, initialization.card.name)
        draft = Draft(kind, updated(DEFAULT_OPTIONS, options))
        draft.add(sent)
        columns = sorted(like) if isinstance(like, dict) else None
        values = summarize(draft, columns, settings, "priors" in options)
        values |= {"kind": kind, "initialization_pk": pk}
        stored = list(draft.examples.values())
        check_task_size(initialization, stored, like, settings)
        cost = check_and_estimate(initialization, inputs, like)
        labelled = [each.body.input for each in sent if each.stored.is_labelled]
        draft.check_options(initialization, labelled)

        def change(connection: Connection, task: Row | None) -> dict[str, Any]:
            changes = setting_values(connection, task, body)
            if task is None:
                job = self.admit(connection, edit.tenant, initialization, cost)
                created = tasks.create(connection, edit.tenant, edit.id, values | changes, job)
                examples.add(connection, created, stored)
                return {}
            same_examples = is_unchanged(sent, examples.read(connection, task.pk, content=False))
            if not same_examples:
                erasure.replace_examples(connection, task, stored)
            same_model = task.initialization_pk == pk and not is_changed(task, draft.options, body)
            if not (same_examples and same_model):
                changes |= values | {"version": task.version + 1}
            if "version" in changes or task.status == "failed":
                job = self.admit(connection, edit.tenant, initialization, cost)
                queue.restart(connection, task, job)
            return changes

        return self.commit(edit, change, request_digest(None, body, sent) if edit.key else "")

    def choose_initialization(self, edit: Edit, body: TaskBody, sent: list[SentExample]) -> int:
        modality = MODALITIES[sent[0].body.kind if sent else "text"]
        # Under overload, a task that would be refused must not cost the decoding of its files.
        if modality.binary and not edit.key:
            with self.registry.database.read() as connection:
                if not tasks.find(connection, edit.tenant, edit.id):
                    limit = self.registry.settings.max_queued_tasks
                    queue.admit(connection, "adapt", edit.tenant, 0, limit)
        names = [(body.descriptions or {}).get(str(c)) or str(c) for c in body.classes or ()]
        inputs = CancellableList([each.body.input for each in sent] or names)
        name = body.initialization or modality.choose_initialization(inputs)
        return self.find_initialization(edit.tenant, name)

    def add(self, edit: Edit, body: ExamplesBody) -> Row:
        if not body.support and not body.unlabeled:
            raise InputError("it is empty, and so is `unlabeled`", "support")
        return self.revise(edit, body, Draft.add)

    def edit_examples(self, edit: Edit, body: ExampleEditsBody) -> Row:
        def apply(draft: Draft, sent: Sequence[SentExample]) -> None:
            draft.edit(sent, body.remove, body.remove_labels)

        return self.revise(edit, body, apply, removes=bool(body.remove or body.remove_labels))

    def remove(self, edit: Edit, example_id: str) -> Row:
        return self.revise(edit, Body(), lambda draft, _: draft.remove_one(example_id), True)

    def patch(self, edit: Edit, body: PatchBody) -> Row:
        def apply(draft: Draft, sent: Sequence[SentExample]) -> None:
            if body.labels:
                draft.rename(body.labels)
            if "unlabeled" in body.model_fields_set:
                draft.replace_unlabeled(sent)

        return self.revise(edit, body, apply, removes="unlabeled" in body.model_fields_set)

    def delete(self, edit: Edit) -> None:
        def change(connection: Connection) -> None:
            task = tasks.get(connection, edit.tenant, edit.id, lock=True)
            check_match(task, edit.if_match)
            tasks.delete(connection, task.pk)

        self.registry.database.erase(change)

    def revise(
        self,
        edit: Edit,
        body: Body,
        apply: Callable[[Draft, Sequence[SentExample]], None],
        removes: bool = False,
    ) -> Row:
        """Let `apply` edit the task's examples, and queue a version if its model would differ."""
        sent, options, settings = sent_examples(body), sent_options(body), self.registry.settings

        def change(connection: Connection, task: Row | None) -> dict[str, Any]:
            old = examples.read(connection, task.pk, content=False) if task else []
            if task is None or basis_of(task, old) != checked.basis:
                raise StaleCheckError
            changes = setting_values(connection, task, body)
            stored = {example.id: example for example in old}
            draft = Draft(task.kind, stored_options(task), dict(stored))
            apply(draft, sent)
            draft.options = updated(draft.options, options)
            values = summarize(draft, task.summary["columns"], settings, "priors" in options)
            moves = checked.initialization_pk != task.initialization_pk
            if not (moves or draft.examples != stored or is_changed(task, draft.options, body)):
                return changes
            draft.check_options(checked.initialization)
            check_task_size(checked.initialization, draft.examples.values(), checked.like, settings)
            cost = checked.cost + cost_of_kept(task, len(draft.examples))
            job = self.admit(connection, task.tenant, checked.initialization, cost)
            queue.restart(connection, task, job)
            erasure.change_examples(connection, task, old, list(draft.examples.values()))
            version = {"version": task.version + 1, "initialization_pk": checked.initialization_pk}
            return changes | values | version

        digest = request_digest(edit.id, body, sent) if edit.key else ""
        while True:
            checked = self.check(edit, body, sent)
            with suppress(StaleCheckError):
                return self.commit(edit, change, digest, removes)

    def check(self, edit: Edit, body: Body, sent: Sequence[SentExample]) -> Checked:
        """Check the inputs that were sent, and the stored ones if they will be read in a new way.

        Stored inputs have been checked before, so only the first page of them is read.
        """
        reference, options = getattr(body, "initialization", None), sent_options(body)
        target = reference and self.find_initialization(edit.tenant, reference)
        with self.registry.database.read() as connection:
            task = tasks.get(connection, edit.tenant, edit.id)
            pk = target or task.initialization_pk
            rereads = pk != task.initialization_pk or "column_types" in options
            stored = examples.page(connection, task.pk, 0, None if rereads else 1)
        initialization = self.registry.load(pk)
        if (card := initialization.card).kind != task.kind:
            raise InputError(f"{card.name} takes {card.kind}, not {task.kind}", "initialization")
        check_kinds(body, task.kind, "the task")
        kept = [as_example(task.kind, example) for example in stored]
        inputs = [(each.place, each.body.input) for each in sent if each.stored.digest]
        like = kept[0].input if kept else inputs[0][1] if inputs else None
        cost = check_and_estimate(initialization, inputs, like)
        if rereads and kept:
            total = max(len(kept), task.example_count + task.summary.get("unlabeled_count", 0))
            inputs = [(f"example {example.id}", example.input) for example in kept]
            cost += check_and_estimate(initialization, inputs, like) * total / len(kept)
            labelled = [e.input for e in kept if e.is_labelled] if len(kept) == total else []
            check_options(initialization, updated(stored_options(task), options), labelled)
        return Checked(basis_of(task, stored), pk, initialization, like, cost)

    def find_initialization(self, tenant: str, reference: str) -> int:
        try:
            return self.registry.find(tenant, reference)
        except NotFoundError as error:
            raise InputError(str(error), "initialization") from None

    def admit(
        self, connection: Connection, tenant: str, initialization: Initialization, cost: float
    ) -> dict[str, Any]:
        """Return the state of a newly queued job. A slow learner's is never part of a batch."""
        cost = SLOW if initialization.learner.slow else cost
        return queue.admit(
            connection, "adapt", tenant, cost, self.registry.settings.max_queued_tasks
        )

    def commit(self, edit: Edit, change: Change, digest: str, removes: bool = False) -> Row:
        task = commit(self.registry.database, edit, change, digest, removes)
        if task.status == "queued":
            self.notify()
        return task
