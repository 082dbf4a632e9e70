"""What every edit of a task shares: its transaction, idempotency, `If-Match` and settings."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

from sqlalchemy import Connection

from kshot.service.cancellation import check_cancelled
from kshot.service.schemas.base import Body
from kshot.service.schemas.options import TaskSettings
from kshot.store import erasure, tasks, versions
from kshot.store.database import Database, Row
from kshot.store.errors import NotFoundError, PreconditionError

Change = Callable[[Connection, Row | None], dict[str, Any]]
"""A change gets the locked task, if there is one, and returns new values for its columns."""


class Edit(NamedTuple):
    """This says which task a request edits, and what its headers and parameters ask for."""

    tenant: str
    id: str
    if_match: str | None = None
    key: str | None = None
    """A request that repeats an earlier one's idempotency key changes nothing."""
    erase: bool = False
    is_new: bool = False
    """The ID has just been made up, so no task has it."""


def etag(task: Row) -> str:
    """The `pk` tells a task from a deleted one that had the same ID."""
    return f'"{task.pk}-{task.revision}"'


def check_match(task: Row | None, if_match: str | None) -> None:
    """A weak tag counts too, since a proxy that compresses replies marks their tags as weak."""
    if if_match is None:
        return
    if task is None:
        raise PreconditionError("If-Match: there is no such task")
    tags = {tag.strip().removeprefix("W/") for tag in if_match.split(",")}
    if tags.isdisjoint(("*", etag(task))):
        raise PreconditionError("If-Match: the task has been edited; read it again for its ETag")


def setting_values(connection: Connection, task: Row | None, body: Body) -> dict[str, Any]:
    """Return the task's columns that the body's `TaskSettings` change."""
    values: dict[str, Any] = {}
    if not isinstance(body, TaskSettings):
        return values
    if "ttl_seconds" in body.model_fields_set:
        values["expires_at"] = body.ttl_seconds and time.time() + body.ttl_seconds
    if "metadata" in body.model_fields_set:
        values["metadata"] = body.metadata
    if task is None:
        if body.live_version:
            raise NotFoundError("live_version: a new task has no version to pin yet")
        return values
    if "live_version" in body.model_fields_set and body.live_version != task.live_version:
        versions.pin(connection, task, body.live_version)
        values["live_version"] = body.live_version
    # Python takes 1 and True for equal, and JSON does not.
    return {name: new for name, new in values.items() if repr(new) != repr(getattr(task, name))}


def commit(
    database: Database, edit: Edit, change: Change, digest: str = "", removes: bool = False
) -> Row:
    """Make the change in one transaction, and return the task. `digest` identifies the request.

    A change that `removes` examples also removes their bytes from the database's files.
    """

    def apply(connection: Connection) -> Row:
        if edit.key and (earlier := tasks.replayed(connection, edit.tenant, edit.key, digest)):
            return earlier
        before = None if edit.is_new else tasks.find(connection, edit.tenant, edit.id, lock=True)
        check_match(before, edit.if_match)
        values = change(connection, before)
        if before and values:
            tasks.update(connection, before.pk, values | {"revision": before.revision + 1})
        if before and edit.erase:
            erasure.erase_now(connection, before.pk)
        task = tasks.get(connection, edit.tenant, edit.id)
        if edit.key:
            tasks.remember(connection, task, edit.key, digest)
        return task

    check_cancelled()
    if removes or edit.erase:
        return database.erase(apply)
    with database.write() as connection:
        return apply(connection)
