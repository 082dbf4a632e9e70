"""Routes for a task's examples. After an edit, the old version answers until the new is ready."""

from functools import partial
from typing import Annotated, Any

from fastapi import Query, Request, Response
from pydantic_core import to_json

from kshot.models.modalities import MODALITIES
from kshot.service.http.access import Scope, requires
from kshot.service.http.context import (
    Cursor,
    Erase,
    IdempotencyKey,
    IfMatch,
    Limit,
    PathId,
    Wait,
    caller,
    ticket_of,
)
from kshot.service.http.guard import create_router
from kshot.service.http.replies import JSON, json_with_list, page
from kshot.service.routes.predictions import ready_version
from kshot.service.routes.tasks import ACCEPTED, reply_to_edit, settled_task
from kshot.service.schemas.base import Page
from kshot.service.schemas.examples import ExampleEditsBody, ExampleReply, ExamplesBody, Suggestions
from kshot.service.schemas.tasks import TaskReply
from kshot.service.tasks.transactions import Edit, etag
from kshot.store import examples, tasks, versions
from kshot.store.errors import NotFoundError
from kshot.store.examples import StoredExample

router = create_router("Examples")
LabelFilter = Annotated[str | None, Query(description="List only the examples of this label.")]
UnlabeledFilter = Annotated[
    bool | None, Query(description="List only those without an answer, or only the others.")
]


def describe_example(kind: str, example: StoredExample) -> dict[str, Any]:
    modality = MODALITIES[kind]
    shown = modality.to_json(modality.from_bytes(example.content))
    fields = {"id": example.id, kind: shown, "label": example.label, "target": example.target}
    return {name: value for name, value in fields.items() if value is not None}


@router.get("/tasks/{task_id}/examples", response_model=Page[ExampleReply])  # type: ignore[valid-type]
@requires(Scope.READ)
async def list_examples(
    task_id: PathId,
    request: Request,
    cursor: Cursor = None,
    limit: Limit = 100,
    label: LabelFilter = None,
    unlabeled: UnlabeledFilter = None,
) -> Response:
    """List the examples in the order that they were added."""
    service, tenant = caller(request)
    task = await service.reader(tasks.get, tenant, task_id)

    def read(after: int, count: int) -> list[StoredExample]:
        with service.database.read() as connection:
            where = examples.matching(label, unlabeled)
            return examples.page(connection, task.pk, after, count, where)

    describe = partial(describe_example, task.kind)
    response = await ticket_of(request).run(page, read, describe, cursor, limit)
    response.headers["ETag"] = etag(task)
    return response


@router.get("/tasks/{task_id}/examples/{example_id}", response_model=ExampleReply)
@requires(Scope.READ)
async def get_example(task_id: PathId, example_id: PathId, request: Request) -> Response:
    """Read one example. The `ETag` is the task's."""
    service, tenant = caller(request)
    task = await service.reader(tasks.get, tenant, task_id)

    def read() -> bytes:
        with service.database.read() as connection:
            found = examples.read(connection, task.pk, where=examples.matching(ids=[example_id]))
        if not found:
            raise NotFoundError("the task has no such example")
        return to_json(describe_example(task.kind, found[0]))

    content = await ticket_of(request).run(read)
    return Response(content, media_type=JSON, headers={"ETag": etag(task)})


@router.get("/tasks/{task_id}/suggestions", response_model=Suggestions)
@requires(Scope.READ)
async def suggest_examples(
    task_id: PathId, request: Request, count: Limit = 10, wait: Wait = 0
) -> Response:
    """List the unlabelled examples that are most worth labelling next, the best first."""
    service, _ = caller(request)
    task = await settled_task(request, task_id, wait)
    version = await ready_version(request, task_id, task.ready_version, 0)

    def read() -> Response:
        with service.database.read() as connection:
            ids = versions.suggestions(connection, version.pk)
            chosen = examples.unlabeled_among(connection, task.pk, ids, count)
        items = [to_json(describe_example(task.kind, example)) for example in chosen]
        return json_with_list({}, "items", items)

    response = await ticket_of(request).run(read)
    response.headers["ETag"] = etag(task)
    return response


@router.post("/tasks/{task_id}/examples", status_code=201, responses=ACCEPTED)
@requires(Scope.WRITE)
async def add_examples(
    task_id: PathId,
    body: ExamplesBody,
    request: Request,
    response: Response,
    wait: Wait = 0,
    idempotency_key: IdempotencyKey = None,
    if_match: IfMatch = None,
) -> TaskReply:
    """Add examples as a new version. A known text or image with a new label is a correction."""
    service, tenant = caller(request)
    edit = Edit(tenant, task_id, if_match, idempotency_key)
    task = await ticket_of(request).run(service.task_service.add, edit, body)
    return await reply_to_edit(request, task, wait, response, 201)


@router.patch("/tasks/{task_id}/examples", responses=ACCEPTED)
@requires(Scope.WRITE)
async def edit_examples(
    task_id: PathId,
    body: ExampleEditsBody,
    request: Request,
    response: Response,
    wait: Wait = 0,
    erase: Erase = False,
    idempotency_key: IdempotencyKey = None,
    if_match: IfMatch = None,
) -> TaskReply:
    """Add, relabel and remove examples and whole classes, all as one version."""
    service, tenant = caller(request)
    edit = Edit(tenant, task_id, if_match, idempotency_key, erase)
    task = await ticket_of(request).run(service.task_service.edit_examples, edit, body)
    return await reply_to_edit(request, task, wait, response)


@router.delete("/tasks/{task_id}/examples/{example_id}", responses=ACCEPTED)
@requires(Scope.WRITE)
async def remove_example(
    task_id: PathId,
    example_id: PathId,
    request: Request,
    response: Response,
    wait: Wait = 0,
    erase: Erase = False,
    if_match: IfMatch = None,
) -> TaskReply:
    """Remove one example as a new version."""
    service, tenant = caller(request)
    edit = Edit(tenant, task_id, if_match, erase=erase)
    task = await ticket_of(request).run(service.task_service.remove, edit, example_id)
    return await reply_to_edit(request, task, wait, response)
