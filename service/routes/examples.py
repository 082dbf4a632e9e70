"""Routes for a task's examples. After an edit, the old version answers until the new is ready."""

from functools import partial
from typing import Any

from fastapi import Request, Response

from kshot.models.modalities import MODALITIES
from kshot.service.http.access import Scope, requires
from kshot.service.http.context import (
    Cursor,
    Erase,
    IdempotencyKey,
    Limit,
    PathId,
    Wait,
    caller,
    ticket_of,
)
from kshot.service.http.guard import create_router
from kshot.service.http.replies import page
from kshot.service.routes.tasks import ACCEPTED, reply_to_edit
from kshot.service.schemas.base import Page
from kshot.service.schemas.examples import ExampleReply, ExamplesBody
from kshot.service.schemas.tasks import TaskReply
from kshot.store import examples, tasks
from kshot.store.examples import StoredExample

router = create_router("Examples")


def describe_example(kind: str, example: StoredExample) -> dict[str, Any]:
    modality = MODALITIES[kind]
    shown = modality.to_json(modality.from_bytes(example.content))
    answer = {"target": example.target} if example.label is None else {"label": example.label}
    return {"id": example.id, kind: shown, **answer}


@router.get("/tasks/{task_id}/examples", response_model=Page[ExampleReply])  # type: ignore[valid-type]
@requires(Scope.READ)
async def list_examples(
    task_id: PathId, request: Request, cursor: Cursor = None, limit: Limit = 100
) -> Response:
    """List the examples in the order that they were added."""
    service, tenant = caller(request)
    task = await service.reader(tasks.get, tenant, task_id)

    def read(after: int, count: int) -> list[StoredExample]:
        with service.database.read() as connection:
            count = examples.fitting(connection, task.pk, after, count)
            return examples.read(connection, task.pk, after=after, limit=count)

    describe = partial(describe_example, task.kind)
    return await ticket_of(request).run(page, read, describe, cursor, limit)


@router.post("/tasks/{task_id}/examples", status_code=201, responses=ACCEPTED)
@requires(Scope.WRITE)
async def add_examples(
    task_id: PathId,
    body: ExamplesBody,
    request: Request,
    response: Response,
    wait: Wait = 0,
    idempotency_key: IdempotencyKey = None,
) -> TaskReply:
    """Add examples as a new version. Only their inputs are encoded."""
    service, tenant = caller(request)
    task = await ticket_of(request).run(
        service.task_service.add, tenant, task_id, body, idempotency_key
    )
    return await reply_to_edit(request, task, wait, response, 201)


@router.delete("/tasks/{task_id}/examples/{example_id}", responses=ACCEPTED)
@requires(Scope.WRITE)
async def remove_example(
    task_id: PathId,
    example_id: PathId,
    request: Request,
    response: Response,
    wait: Wait = 0,
    erase: Erase = False,
) -> TaskReply:
    """Remove one example as a new version."""
    service, tenant = caller(request)
    task = await ticket_of(request).run(
        service.task_service.remove, tenant, task_id, example_id, erase
    )
    return await reply_to_edit(request, task, wait, response)
