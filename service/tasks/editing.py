"""Making and changing tasks. Every change is checked, then committed, then queued."""

import hashlib
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection

from kshot.models.errors import InputError
from kshot.models.examples import Example
from kshot.models.inference.adaptation import check_examples
from kshot.models.modalities import MODALITIES
from kshot.runtime.examples import as_example
from kshot.runtime.registry import ModelRegistry
from kshot.service.http.limits import MAX_SLOW_EXAMPLES, at_most
from kshot.service.schemas.examples import ExamplesBody
from kshot.service.schemas.tasks import PatchBody, TaskBody
from kshot.service.tasks.support_sets import describe, is_unchanged, kind_of, received, to_store
from kshot.store import examples, tasks
from kshot.store.database import Row
from kshot.store.errors import NotFoundError
from kshot.store.examples import StoredExample
from kshot.store.fairness import SLOW

COST_OF_ENCODED = 0.25


def expiry(seconds: float | None) -> dict[str, Any]:
    return {"expires_at": seconds and time.time() + seconds}


def first_example(connection: Connection, task: Row) -> Example:
    if not (stored := examples.read(connection, task.pk, limit=1)):
        raise NotFoundError("there is no such task")
    return as_example(task.kind, stored[0])


@dataclass(frozen=True)
class TaskService:
    registry: ModelRegistry
    notify: Callable[[], None]

    def put(self, tenant: str, id: str | None, body: TaskBody, key: str | None = None) -> Row:
        """Create or replace a task. Without an `id` it is always a new one."""
        support = received(body)
        # Under overload, a task that would be refused must not cost the decoding of its images.
        if isinstance(support[0].input, bytes) and not key:
            with self.registry.database.read() as connection:
                if not (id and tasks.find(connection, tenant, id)):
                    self.queued(connection, tenant, 0)
        kind, first = kind_of(body), support[0].input
        initialization = self.initialization(
            tenant,
            body.initialization
            or MODALITIES[kind].choose_initialization([e.input for e in support]),
        )
        stored = [to_store(example) for example in support]
        basis = {"columns": sorted(first) if isinstance(first, dict) else None}
        values = describe(stored, basis, body.descriptions, self.registry.settings)
        values |= {"kind": kind, "initialization_pk": initialization, **expiry(body.ttl_seconds)}
        effort = self.checked(initialization, support, support[0])
        effort = self.scheduled(initialization, len(support), effort)
        task_id = id or uuid.uuid4().hex

        def change(connection: Connection) -> None:
            task = tasks.find(connection, tenant, task_id, lock=True) if id else None
            if task is None:
                state = self.queued(connection, tenant, effort)
                examples.add(
                    connection, tasks.create(connection, tenant, task_id, values | state), stored
                )
            elif (
                task.initialization_pk != initialization
                or task.summary["descriptions"] != values["summary"]["descriptions"]
                or not is_unchanged(support, examples.read(connection, task.pk, content=False))
            ):
                state = self.queued(connection, tenant, effort) | {"version": task.version + 1}
                examples.remove(connection, task.pk)
                examples.add(connection, task.pk, stored)
                tasks.update(connection, task.pk, values | state)
            else:
                state = self.queued(connection, tenant, effort) if task.status == "failed" else {}
                tasks.update(connection, task.pk, state | expiry(body.ttl_seconds))

        return self.commit(tenant, task_id, change, key, [id, body])

    def add(self, tenant: str, id: str, body: ExamplesBody, key: str | None = None) -> Row:
        support = received(body)
        new = [to_store(example) for example in support]
        # Images take long to check, so that happens before the task is locked.
        with self.registry.database.read() as connection:
            seen = tasks.get(connection, tenant, id)
            like = first_example(connection, seen)
        checked = self.checked(seen.initialization_pk, support, like)

        def change(connection: Connection) -> None:
            task, effort = tasks.get(connection, tenant, id, lock=True), checked
            if (task.pk, task.version) != (seen.pk, seen.version):
                effort = self.checked(
                    task.initialization_pk, support, first_example(connection, task)
                )
            old = examples.read(connection, task.pk, content=False)
            descriptions = task.summary["descriptions"] | body.descriptions
            self.advance(connection, task, [*new, *old], descriptions, effort, sent=len(new))
            examples.add(connection, task.pk, new)

        return self.commit(tenant, id, change, key, [id, body])

    def remove(self, tenant: str, id: str, example_id: str) -> Row:
        def change(connection: Connection) -> None:
            task = tasks.get(connection, tenant, id, lock=True)
            old = examples.read(connection, task.pk, content=False)
            if len(rest := [e for e in old if e.id != example_id]) == len(old):
                raise NotFoundError("the task has no such example")
            self.advance(connection, task, rest, task.summary["descriptions"])
            examples.remove(connection, task.pk, example_id)

        task = self.commit(tenant, id, change)
        self.registry.database.scrub()
        return task

    def patch(self, tenant: str, id: str, body: PatchBody) -> Row:
        initialization = (
            self.initialization(tenant, body.initialization) if body.initialization else None
        )

        def change(connection: Connection) -> None:
            task, effort = tasks.get(connection, tenant, id, lock=True), 0.0
            moves = initialization is not None and initialization != task.initialization_pk
            old = examples.read(connection, task.pk, content=moves)
            if body.labels.keys() - {str(label) for label in task.summary["labels"] or ()}:
                raise InputError("a label to rename is not one of the task's", "labels")
            if initialization and moves:
                support = [as_example(task.kind, example) for example in old]
                effort = self.checked(initialization, support, support[0])
                tasks.update(connection, task.pk, {"initialization_pk": initialization})
                task = tasks.get(connection, tenant, id)
            new = [e._replace(label=body.labels.get(str(e.label), e.label)) for e in old]
            if new != old:
                examples.relabel(connection, new)
            if new != old or moves:
                descriptions = task.summary["descriptions"].items()
                renamed = {str(body.labels.get(label, label)): text for label, text in descriptions}
                self.advance(connection, task, new, renamed, effort)
            if "ttl_seconds" in body.model_fields_set:
                tasks.update(connection, task.pk, expiry(body.ttl_seconds))

        return self.commit(tenant, id, change)

    def delete(self, tenant: str, id: str) -> None:
        with self.registry.database.write() as connection:
            tasks.delete(connection, tasks.get(connection, tenant, id, lock=True).pk)
        self.registry.database.scrub()

    def initialization(self, tenant: str, reference: str) -> int:
        try:
            return self.registry.find(tenant, reference)
        except NotFoundError as error:
            raise InputError(str(error), "initialization") from None

    def checked(self, initialization_pk: int, support: Sequence[Example], like: Example) -> float:
        """Refuse examples that can't join `like`. Gives the effort of encoding them."""
        initialization = self.registry.load(initialization_pk)
        check_examples(initialization, support, like)
        return sum(initialization.encoder.cost(len(example.input)) for example in support)

    def scheduled(self, initialization_pk: int, examples: int, effort: float) -> float:
        """The effort to queue a task with. Refuses more examples than a slow learner takes."""
        initialization = self.registry.load(initialization_pk)
        if not initialization.learner.slow:
            return effort
        at_most(examples, MAX_SLOW_EXAMPLES, f"examples for {initialization.card.name}", "support")
        return SLOW

    def queued(self, connection: Connection, tenant: str, effort: float) -> dict[str, Any]:
        return tasks.queued(connection, tenant, effort, self.registry.settings.max_queued_tasks)

    def advance(
        self,
        connection: Connection,
        task: Row,
        support: Sequence[StoredExample],
        descriptions: Mapping[str, str],
        effort: float = 0,
        sent: int = 0,
    ) -> None:
        """Queue the task's next version, whose new inputs take `effort` to encode."""
        values = describe(support, task.summary, descriptions, self.registry.settings, sent)
        unfinished = task.status != "ready" and task.effort < SLOW
        effort += task.effort if unfinished else COST_OF_ENCODED * len(support)
        effort = self.scheduled(task.initialization_pk, len(support), effort)
        values |= self.queued(connection, task.tenant, effort) | {"version": task.version + 1}
        tasks.update(connection, task.pk, values)

    def commit(
        self,
        tenant: str,
        id: str,
        change: Callable[[Connection], None],
        key: str | None = None,
        request: object = None,
    ) -> Row:
        """Make the change, unless a request with this idempotency `key` has made it."""
        digest = hashlib.sha256(repr(request).encode()).hexdigest() if key else ""
        with self.registry.database.write() as connection:
            if key and (earlier := tasks.replayed(connection, tenant, key, digest)):
                return earlier
            change(connection)
            task = tasks.get(connection, tenant, id)
            if key:
                tasks.remember(connection, task, key, digest)
        if task.status == "queued":
            self.notify()
        return task
