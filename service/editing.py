"""Making and changing tasks. Every change is checked, then committed, then queued."""

import hashlib
import uuid
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection

from models.adaptation import check_examples
from models.errors import InputError
from models.examples import (
    Example,
    Label,
    check_labels,
    kind_of,
    sorted_labels,
    support_warnings,
    to_bytes,
)  # fmt: skip
from models.initialization import DEFAULTS
from service.limits import at_most, check_sizes
from service.schemas import ExamplesBody, PatchBody, TaskBody
from store import examples, tasks
from store.database import Row
from store.errors import ConflictError, NotFoundError
from store.examples import StoredExample
from worker.adapt import as_example
from worker.catalog import Catalog

NO_EXAMPLES = "it is empty; at least two labels are needed, or one example with a target"


def to_store(example: Example) -> StoredExample:
    id = example.id or uuid.uuid4().hex[:16]
    return StoredExample(id, example.digest, example.label, example.target, to_bytes(example.input))


def is_unchanged(sent: Sequence[Example], stored: Sequence[StoredExample]) -> bool:
    """Whatever the order. An example sent without an ID matches one with any."""
    old, new = (Counter((e.digest, e.label, e.target) for e in part) for part in (stored, sent))
    named = {(e.id, e.digest, e.label, e.target) for e in stored}
    return old == new and all((e.id, e.digest, e.label, e.target) in named for e in sent if e.id)


@dataclass(frozen=True)
class Editor:
    catalog: Catalog
    send: Callable[[int], None]

    def put(self, tenant: str, id: str | None, body: TaskBody, key: str | None = None) -> Row:
        """Create or replace a task. Without an `id` it is always a new one."""
        support = self.received(body)
        kind, first = kind_of(support[0].input), support[0].input
        start = self.initialization(tenant, body.initialization or DEFAULTS[kind])
        stored = [to_store(example) for example in support]
        basis = {"kind": kind, "columns": sorted(first) if isinstance(first, dict) else None}
        values = self.describe(stored, basis, body.descriptions) | {"initialization_pk": start}
        check_examples(self.catalog.load(start), support, support[0])
        task_id = id or uuid.uuid4().hex

        def change(connection: Connection) -> None:
            task = tasks.find(connection, tenant, task_id, lock=True) if id else None
            if task is None:
                examples.add(
                    connection, tasks.create(connection, tenant, task_id, **values), stored
                )
            elif (
                task.initialization_pk != start
                or task.summary["descriptions"] != values["summary"]["descriptions"]
                or not is_unchanged(support, examples.read(connection, task.pk, content=False))
            ):
                examples.remove(connection, task.pk)
                examples.add(connection, task.pk, stored)
                tasks.requeue(connection, task.pk, version=task.version + 1, **values)
            elif task.status == "failed":
                tasks.requeue(connection, task.pk)

        return self.commit(tenant, task_id, change, key, [id, body])

    def add(self, tenant: str, id: str, body: ExamplesBody, key: str | None = None) -> Row:
        support = self.received(body)

        def change(connection: Connection) -> None:
            task = tasks.get(connection, tenant, id, lock=True)
            like = as_example(task.summary["kind"], examples.read(connection, task.pk, limit=1)[0])
            check_examples(self.catalog.load(task.initialization_pk), support, like)
            new = [to_store(example) for example in support]
            old = examples.read(connection, task.pk, content=False)
            descriptions = task.summary["descriptions"] | body.descriptions
            self.advance(connection, task, [*new, *old], descriptions, sent=len(new))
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

        return self.commit(tenant, id, change)

    def patch(self, tenant: str, id: str, body: PatchBody) -> Row:
        start = self.initialization(tenant, body.initialization) if body.initialization else None

        def change(connection: Connection) -> None:
            task = tasks.get(connection, tenant, id, lock=True)
            moves = start is not None and start != task.initialization_pk
            old = examples.read(connection, task.pk, content=moves)
            if body.labels.keys() - {str(label) for label in task.summary["labels"] or ()}:
                raise InputError("a label to rename is not one of the task's", "labels")
            if start and moves:
                support = [as_example(task.summary["kind"], example) for example in old]
                check_examples(self.catalog.load(start), support, support[0])
            new = [e._replace(label=body.labels.get(str(e.label), e.label)) for e in old]
            if new != old:
                examples.relabel(connection, new)
            if new != old or moves:
                descriptions = task.summary["descriptions"].items()
                renamed = {str(body.labels.get(label, label)): text for label, text in descriptions}
                self.advance(connection, task, new, renamed, start=start)

        return self.commit(tenant, id, change)

    def delete(self, tenant: str, id: str) -> None:
        with self.catalog.database.write() as connection:
            tasks.delete(connection, tasks.get(connection, tenant, id, lock=True).pk)

    def received(self, body: ExamplesBody) -> list[Example]:
        settings = self.catalog.settings
        if not body.support:
            raise InputError(NO_EXAMPLES, "support")
        at_most(len(body.support), settings.max_examples, "examples", "support")
        support = [example.example() for example in body.support]
        check_sizes((example.input for example in support), settings, "support")
        check_sizes(body.descriptions.values(), settings, "descriptions")
        if body.descriptions and kind_of(support[0].input) != "text":
            raise InputError("only text tasks take them", "descriptions")
        return support

    def initialization(self, tenant: str, reference: str) -> int:
        try:
            return self.catalog.find(tenant, reference)
        except NotFoundError as error:
            raise InputError(str(error), "initialization") from None

    def describe(
        self,
        support: Sequence[StoredExample],
        basis: Mapping[str, Any],
        descriptions: Mapping[str, str],
        sent: int | None = None,
    ) -> dict[str, Any]:
        """Check a whole support set, of which the first `sent` are this request's, or all."""
        settings = self.catalog.settings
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
        return {"example_count": len(support), "summary": {**basis, **summary}}

    def advance(
        self,
        connection: Connection,
        task: Row,
        support: Sequence[StoredExample],
        descriptions: Mapping[str, str],
        sent: int = 0,
        start: int | None = None,
    ) -> None:
        """Queue the task's next version."""
        values = self.describe(support, task.summary, descriptions, sent)
        values |= {
            "version": task.version + 1,
            "initialization_pk": start or task.initialization_pk,
        }
        tasks.requeue(connection, task.pk, **values)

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
        with self.catalog.database.write() as connection:
            if key and (earlier := tasks.replayed(connection, tenant, key, digest)):
                return earlier
            change(connection)
            task = tasks.get(connection, tenant, id)
            if key:
                tasks.remember(connection, task, key, digest)
        if task.status == "queued":
            self.send(task.pk)
        return task
