"""Tasks: create, replace, change, read, list and delete."""

from typing import Any

from fastapi import Request, Response
from starlette.concurrency import run_in_threadpool

from kshot.runtime.events import topic
from kshot.service.http import context
from kshot.service.http.context import (
    Cursor,
    IdempotencyKey,
    Limit,
    PathId,
    Wait,
    caller,
    service_of,
)
from kshot.service.schemas.base import Page
from kshot.service.schemas.tasks import PatchBody, TaskBody, TaskReply
from kshot.store import tasks
from kshot.store.database import Row

router = context.router("Tasks")
ACCEPTED: dict[int | str, dict[str, Any]] = {
    202: {"model": TaskReply, "description": "Stored, and not ready: see `status`."}
}


def is_settled(task: Row) -> bool:
    return task.status in ("ready", "failed")


async def reply_to_edit(
    request: Request, edited: Row, wait: float, response: Response, ready_status: int = 200
) -> TaskReply:
    """Any version from the edit's own on satisfies its waiter."""

    def is_ready(task: Row) -> bool:
        return bool((task.ready_version or 0) >= edited.version)

    service, task = service_of(request), edited
    request.state.task_id = task.id
    if wait and not is_settled(task):
        task = await service.waiters.until(
            topic(task.tenant, task.id),
            lambda: service.reader(tasks.get, edited.tenant, edited.id),
            lambda task: is_ready(task) or is_settled(task),
            wait,
        )
    response.status_code = ready_status if is_ready(task) else 202
    response.headers["Location"] = f"/v1/tasks/{task.id}"
    return TaskReply.of(task)


@router.post("/tasks", status_code=201, responses=ACCEPTED)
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
    task = await run_in_threadpool(service.task_service.put, tenant, None, body, idempotency_key)
    return await reply_to_edit(request, task, wait, response, 201)


@router.put("/tasks/{task_id}", status_code=201, responses=ACCEPTED)
async def put_task(
    task_id: PathId, body: TaskBody, request: Request, response: Response, wait: Wait = 0
) -> TaskReply:
    """The same under your own ID. The current support set changes nothing, or retries a failure."""
    service, tenant = caller(request)
    task = await run_in_threadpool(service.task_service.put, tenant, task_id, body)
    return await reply_to_edit(request, task, wait, response, 201)


@router.patch("/tasks/{task_id}", responses=ACCEPTED)
async def patch_task(
    task_id: PathId, body: PatchBody, request: Request, response: Response, wait: Wait = 0
) -> TaskReply:
    """Rename labels, or adapt the stored examples from another initialization."""
    service, tenant = caller(request)
    task = await run_in_threadpool(service.task_service.patch, tenant, task_id, body)
    return await reply_to_edit(request, task, wait, response)


@router.get("/tasks/{task_id}")
async def get_task(task_id: PathId, request: Request, wait: Wait = 0) -> TaskReply:
    service, tenant = caller(request)
    task = await service.waiters.until(
        topic(tenant, task_id),
        lambda: service.reader(tasks.get, tenant, task_id),
        is_settled,
        wait,
    )
    return TaskReply.of(task)


@router.get("/tasks")
def list_tasks(request: Request, cursor: Cursor = None, limit: Limit = 50) -> Page[TaskReply]:
    """The newest first."""
    service, tenant = caller(request)
    with service.database.read() as connection:
        rows = tasks.page(connection, tenant, int(cursor or 0), limit + 1)
    return Page.of(rows, limit, TaskReply.of)


@router.delete("/tasks/{task_id}", status_code=204)
def delete_task(task_id: PathId, request: Request) -> None:
    """Erase the task with its examples and weights. This also cancels its adaptation."""
    service, tenant = caller(request)
    service.task_service.delete(tenant, task_id)
    service.waiters.wake(topic(tenant, task_id))
