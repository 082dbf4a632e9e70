"""Creating and changing tasks. Every change is checked, then committed, then queued."""

import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection

from kshot.models.errors import InputError
from kshot.models.modalities import MODALITIES
from kshot.runtime.examples import as_example
from kshot.runtime.registry import ModelRegistry
from kshot.service.cancellation import CancellableList, check_cancelled
from kshot.service.schemas.examples import ExamplesBody, check_kind
from kshot.service.schemas.tasks import PatchBody, TaskBody
from kshot.service.tasks.costs import check_and_estimate, check_task_size
from kshot.service.tasks.support_sets import (
    describe,
    examples_of,
    is_unchanged,
    request_digest,
    to_store,
)
from kshot.store import erasure, examples, queue, tasks
from kshot.store.database import Row
from kshot.store.errors import NotFoundError
from kshot.store.examples import StoredExample
from kshot.store.fairness import SLOW

COST_OF_ENCODED = 0.25
"""This is the cost of adapting to an example whose embedding is stored."""


class StaleCheckError(Exception):
    """The task changed between a slow check and the transaction, so the check must be repeated."""


def expiry(body: TaskBody | PatchBody) -> dict[str, Any]:
    """Return the change to the task's expiry. A body without `ttl_seconds` makes none."""
    if "ttl_seconds" not in body.model_fields_set:
        return {}
    return {"expires_at": body.ttl_seconds and time.time() + body.ttl_seconds}


def first_examples(connection: Connection, task: Row, limit: int) -> list[StoredExample]:
    if not (stored := examples.read(connection, task.pk, limit=limit)):
        raise NotFoundError("there is no such task")
    return stored


@dataclass(frozen=True)
class TaskService:
    """Decoding inputs can take long, so they are always checked outside the transaction."""

    registry: ModelRegistry
    notify: Callable[[], None]

    def put(
        self,
        tenant: str,
        id: str | None,
        body: TaskBody,
        key: str | None = None,
        erase: bool = False,
    ) -> Row:
        """Create or replace a task. Without an `id` it is always a new one."""
        support, settings = examples_of(body), self.registry.settings
        kind, first = body.support[0].kind, support[0].input
        # Under overload, a task that would be refused must not cost the decoding of its files.
        if MODALITIES[kind].binary and not key:
            with self.registry.database.read() as connection:
                if not (id and tasks.find(connection, tenant, id)):
                    self.admit(connection, tenant, 0)
        name = body.initialization or MODALITIES[kind].choose_initialization(
            CancellableList(e.input for e in support)
        )
        initialization_pk = self.find_initialization(tenant, name)
        initialization = self.registry.load(initialization_pk)
        check_kind(body.support, initialization.card.kind, initialization.card.name, "support")
        stored = to_store(support)
        basis = {"columns": sorted(first) if isinstance(first, dict) else None}
        values = describe(stored, basis, body.descriptions, settings)
        values |= {"kind": kind, "initialization_pk": initialization_pk, **expiry(body)}
        check_task_size(initialization, [len(e.content) for e in stored], first, settings)
        cost = check_and_estimate(initialization, support, support[0])
        cost = self.queue_cost(initialization_pk, cost)
        task_id = id or uuid.uuid4().hex

        def change(connection: Connection) -> None:
            task = tasks.find(connection, tenant, task_id, lock=True) if id else None
            if task is None:
                job = self.admit(connection, tenant, cost)
                pk = tasks.create(connection, tenant, task_id, values, job)
                examples.add(connection, pk, stored)
            elif (
                task.initialization_pk != initialization_pk
                or task.summary["descriptions"] != values["summary"]["descriptions"]
                or not is_unchanged(support, examples.read(connection, task.pk, content=False))
            ):
                queue.restart(connection, task, self.admit(connection, tenant, cost))
                erasure.replace_examples(connection, task, stored)
                tasks.update(connection, task.pk, values | {"version": task.version + 1})
            else:
                if task.status == "failed":
                    queue.restart(connection, task, self.admit(connection, tenant, cost))
                if changes := expiry(body):
                    tasks.update(connection, task.pk, changes)
            if task and erase:
                erasure.erase_now(connection, task.pk)

        digest = request_digest(id, body, support) if key else ""
        return self.commit(tenant, task_id, change, key, digest, erases=erase)

    def add(self, tenant: str, id: str, body: ExamplesBody, key: str | None = None) -> Row:
        support = examples_of(body)
        new = to_store(support)
        digest = request_digest(id, body, support) if key else ""

        def change(connection: Connection) -> None:
            task = tasks.get(connection, tenant, id, lock=True)
            old = examples.read(connection, task.pk, content=False)
            if (task.initialization_pk, old[0].pk) != (seen.initialization_pk, first.pk):
                raise StaleCheckError
            descriptions = task.summary["descriptions"] | body.descriptions
            self.advance(connection, task, [*new, *old], descriptions, cost, sent=len(new))
            sizes = examples.sizes(connection, task.pk) + [len(e.content) for e in new]
            check_task_size(initialization, sizes, like.input, self.registry.settings)
            examples.add(connection, task.pk, [e._replace(added_in=task.version + 1) for e in new])

        while True:
            with self.registry.database.read() as connection:
                seen = tasks.get(connection, tenant, id)
                (first,) = first_examples(connection, seen, 1)
            initialization = self.registry.load(seen.initialization_pk)
            check_kind(body.support, seen.kind, "the task", "support")
            like = as_example(seen.kind, first)
            cost = check_and_estimate(initialization, support, like)
            with suppress(StaleCheckError):
                return self.commit(tenant, id, change, key, digest)

    def remove(self, tenant: str, id: str, example_id: str, erase: bool = False) -> Row:
        def change(connection: Connection) -> None:
            task = tasks.get(connection, tenant, id, lock=True)
            old = examples.read(connection, task.pk, content=False)
            if len(rest := [e for e in old if e.id != example_id]) == len(old):
                raise NotFoundError("the task has no such example")
            self.advance(connection, task, rest, task.summary["descriptions"])
            erasure.remove_example(connection, task, example_id)
            if erase:
                erasure.erase_now(connection, task.pk)

        return self.commit(tenant, id, change, erases=True)

    def patch(self, tenant: str, id: str, body: PatchBody) -> Row:
        target = self.find_initialization(tenant, body.initialization) if body.initialization else 0

        def change(connection: Connection) -> None:
            task = tasks.get(connection, tenant, id, lock=True)
            moves = target and target != task.initialization_pk
            old = examples.read(connection, task.pk, content=False)
            if body.labels.keys() - {str(label) for label in task.summary["labels"] or ()}:
                raise InputError("a label to rename is not one of the task's", "labels")
            if moves:
                if (task.pk, task.version) != checked_version:
                    raise StaleCheckError
                tasks.update(connection, task.pk, {"initialization_pk": target})
                task = tasks.get(connection, tenant, id)
            new = [e._replace(label=body.labels.get(str(e.label), e.label)) for e in old]
            if new != old:
                examples.relabel(connection, new)
            if new != old or moves:
                descriptions = task.summary["descriptions"].items()
                renamed = {str(body.labels.get(label, label)): text for label, text in descriptions}
                self.advance(connection, task, new, renamed, cost)
            if changes := expiry(body):
                tasks.update(connection, task.pk, changes)

        while True:
            checked_version, cost = self.check_move(tenant, id, target) if target else (None, 0)
            with suppress(StaleCheckError):
                return self.commit(tenant, id, change)

    def check_move(
        self, tenant: str, id: str, initialization_pk: int
    ) -> tuple[tuple[int, int] | None, float]:
        """Check that a task suits another initialization. Return its key and version, and a cost.

        All of its inputs have been checked before, so only the first page of them is read.
        """
        with self.registry.database.read() as connection:
            task = tasks.get(connection, tenant, id)
            if task.initialization_pk == initialization_pk:
                return None, 0
            sizes = examples.sizes(connection, task.pk)
            count = examples.fitting(connection, task.pk, 0, len(sizes))
            support = [as_example(task.kind, e) for e in first_examples(connection, task, count)]
        initialization = self.registry.load(initialization_pk)
        if (card := initialization.card).kind != task.kind:
            raise InputError(f"{card.name} takes {card.kind}, not {task.kind}", "initialization")
        check_task_size(initialization, sizes, support[0].input, self.registry.settings)
        cost = check_and_estimate(initialization, support, support[0])
        return (task.pk, task.version), cost * len(sizes) / len(support)

    def delete(self, tenant: str, id: str) -> None:
        self.registry.database.erase(lambda connection: tasks.delete(connection, tenant, id))

    def find_initialization(self, tenant: str, reference: str) -> int:
        try:
            return self.registry.find(tenant, reference)
        except NotFoundError as error:
            raise InputError(str(error), "initialization") from None

    def queue_cost(self, initialization_pk: int, cost: float) -> float:
        """Return the cost to queue a task with. A slow learner's task is never part of a batch."""
        return SLOW if self.registry.load(initialization_pk).learner.slow else cost

    def admit(self, connection: Connection, tenant: str, cost: float) -> dict[str, Any]:
        return queue.admit(
            connection, "adapt", tenant, cost, self.registry.settings.max_queued_tasks
        )

    def advance(
        self,
        connection: Connection,
        task: Row,
        support: Sequence[StoredExample],
        descriptions: Mapping[str, str],
        cost: float = 0,
        sent: int = 0,
    ) -> None:
        """Queue the task's next version. `cost` is that of encoding its new inputs."""
        values = describe(support, task.summary, descriptions, self.registry.settings, sent)
        unfinished = task.status != "ready" and task.cost < SLOW
        cost += task.cost if unfinished else COST_OF_ENCODED * len(support)
        cost = self.queue_cost(task.initialization_pk, cost)
        queue.restart(connection, task, self.admit(connection, task.tenant, cost))
        tasks.update(connection, task.pk, values | {"version": task.version + 1})

    def commit(
        self,
        tenant: str,
        id: str,
        change: Callable[[Connection], None],
        key: str | None = None,
        digest: str = "",
        erases: bool = False,
    ) -> Row:
        """Make the change, unless a request with this idempotency `key` has made it."""

        def apply(connection: Connection) -> Row:
            if key and (earlier := tasks.replayed(connection, tenant, key, digest)):
                return earlier
            change(connection)
            task = tasks.get(connection, tenant, id)
            if key:
                tasks.remember(connection, task, key, digest)
            return task

        check_cancelled()
        if erases:
            task = self.registry.database.erase(apply)
        else:
            with self.registry.database.write() as connection:
                task = apply(connection)
        if task.status == "queued":
            self.notify()
        return task
