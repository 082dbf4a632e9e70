"""Routes that create, replace, change, read, list and delete tasks."""

import uuid
from collections.abc import Sequence
from typing import Annotated, Any

from fastapi import Query, Request, Response

from kshot.runtime.events import topic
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
    service_of,
    ticket_of,
)
from kshot.service.http.guard import create_router
from kshot.service.http.replies import page
from kshot.service.schemas.base import Page
from kshot.service.schemas.tasks import PatchBody, TaskBody, TaskReply
from kshot.service.tasks.transactions import Edit, etag
from kshot.store import tasks
from kshot.store.database import Row

router = create_router("Tasks")
ACCEPTED: dict[int | str, dict[str, Any]] = {
    202: {"model": TaskReply, "description": "The task is stored but not ready; see `status`."}
}
Prefix = Annotated[str, Query(pattern=r"^[ -~]{0,255}$", description="The start of their IDs.")]


def is_settled(task: Row) -> bool:
    return task.status in ("ready", "failed")


async def settled_task(request: Request, task_id: str, wait: float) -> Row:
    """Return the task once it is ready or has failed, or as it is after `wait` seconds."""
    service, tenant = caller(request)
    return await service.waiters.until(
        topic(tenant, task_id), lambda: service.reader(tasks.get, tenant, task_id), is_settled, wait
    )


async def reply_to_edit(
    request: Request, edited: Row, wait: float, response: Response, ready_status: int = 200
) -> TaskReply:
    """Wait until the edit's version or a later one is ready, and describe the task."""

    def is_ready(task: Row) -> bool:
        return bool((task.ready_version or 0) >= edited.version)

    service, task = service_of(request), edited
    request.state.task_id = task.id
    if wait and not is_settled(task):
        await request.close()  # The examples are stored, so they need not stay in memory.
        task = await service.waiters.until(
            topic(task.tenant, task.id),
            lambda: service.reader(tasks.get, edited.tenant, edited.id),
            lambda task: is_ready(task) or is_settled(task),
            wait,
        )
    response.status_code = ready_status if is_ready(task) else 202
    response.headers.update({"Location": f"/v1/tasks/{task.id}", "ETag": etag(task)})
    return TaskReply.of(task)


@router.post("/tasks", status_code=201, responses=ACCEPTED)
@requires(Scope.WRITE)
async def create_task(
    body: TaskBody,
    request: Request,
    response: Response,
    wait: Wait = 0,
    idempotency_key: IdempotencyKey = None,
) -> TaskReply:
    """Store a support set and queue its adaptation.

    Images can also come as multipart files, each in a field named by its label.
    """
    service, tenant = caller(request)
    edit = Edit(tenant, uuid.uuid4().hex, key=idempotency_key, is_new=True)
    task = await ticket_of(request).run(service.task_service.put, edit, body)
    return await reply_to_edit(request, task, wait, response, 201)


@router.put("/tasks/{task_id}", status_code=201, responses=ACCEPTED)
@requires(Scope.WRITE)
async def put_task(
    task_id: PathId,
    body: TaskBody,
    request: Request,
    response: Response,
    wait: Wait = 0,
    erase: Erase = False,
    if_match: IfMatch = None,
) -> TaskReply:
    """Create or replace the task with this ID.

    Sending the same examples and options again changes nothing, except that it retries a task
    that has failed.
    """
    service, tenant = caller(request)
    edit = Edit(tenant, task_id, if_match, erase=erase)
    task = await ticket_of(request).run(service.task_service.put, edit, body)
    return await reply_to_edit(request, task, wait, response, 201)


@router.patch("/tasks/{task_id}", responses=ACCEPTED)
@requires(Scope.WRITE)
async def patch_task(
    task_id: PathId,
    body: PatchBody,
    request: Request,
    response: Response,
    wait: Wait = 0,
    erase: Erase = False,
    if_match: IfMatch = None,
) -> TaskReply:
    """Change options, rename labels, pin a version, or move to another initialization."""
    service, tenant = caller(request)
    edit = Edit(tenant, task_id, if_match, erase=erase)
    task = await ticket_of(request).run(service.task_service.patch, edit, body)
    return await reply_to_edit(request, task, wait, response)


@router.get("/tasks/{task_id}")
@requires(Scope.READ)
async def get_task(
    task_id: PathId, request: Request, response: Response, wait: Wait = 0
) -> TaskReply:
    """Read a task. With `wait`, the reply comes once it is ready or has failed."""
    task = await settled_task(request, task_id, wait)
    response.headers["ETag"] = etag(task)
    return TaskReply.of(task)


@router.get("/tasks", response_model=Page[TaskReply])
@requires(Scope.READ)
async def list_tasks(
    request: Request, cursor: Cursor = None, limit: Limit = 50, prefix: Prefix = ""
) -> Response:
    """List your tasks, the newest first."""
    service, tenant = caller(request)

    def read(before: int, count: int) -> Sequence[Row]:
        with service.database.read() as connection:
            return tasks.page(connection, tenant, before, count, prefix)

    return await ticket_of(request).run(page, read, TaskReply.of, cursor, limit)


@router.delete("/tasks/{task_id}", status_code=204)
@requires(Scope.WRITE)
async def delete_task(task_id: PathId, request: Request, if_match: IfMatch = None) -> None:
    """Erase the task with its examples and weights. This also cancels its adaptation."""
    service, tenant = caller(request)
    await ticket_of(request).run(service.task_service.delete, Edit(tenant, task_id, if_match))
    service.waiters.wake(topic(tenant, task_id))
