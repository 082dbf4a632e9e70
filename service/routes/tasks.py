"""Tasks: create, replace, change, read, list and delete."""

from typing import Any

from fastapi import Response
from starlette.concurrency import run_in_threadpool

from service import context
from service.context import Cursor, IdempotencyKey, Limit, PathId, Running, Service, Tenant, Wait
from service.schemas import Page, PatchBody, TaskBody, TaskReply
from store import tasks
from store.database import Row
from store.signals import topic

router = context.router("Tasks")
ACCEPTED: dict[int | str, dict[str, Any]] = {
    202: {"model": TaskReply, "description": "Stored, and not ready: see `status`."}
}


def is_settled(task: Row) -> bool:
    return task.status in ("ready", "failed")


def read(service: Service, tenant: str, id: str) -> Row:
    with service.database.read() as connection:
        return tasks.get(connection, tenant, id)


async def reply_to_edit(
    service: Service, edited: Row, wait: float, response: Response, ready_status: int = 200
) -> TaskReply:
    """Any version from the edit's own on satisfies its waiter."""

    def is_ready(task: Row) -> bool:
        return bool((task.ready_version or 0) >= edited.version)

    task = edited
    if wait and not is_settled(task):
        task = await service.waiters.until(
            topic(task.tenant, task.id),
            lambda: read(service, edited.tenant, edited.id),
            lambda task: is_ready(task) or is_settled(task),
            wait,
        )
    response.status_code = ready_status if is_ready(task) else 202
    response.headers["Location"] = f"/v1/tasks/{task.id}"
    return TaskReply.of(task)


@router.post("/tasks", status_code=201, responses=ACCEPTED)
async def create_task(
    body: TaskBody,
    service: Running,
    tenant: Tenant,
    wait: Wait,
    response: Response,
    idempotency_key: IdempotencyKey = None,
) -> TaskReply:
    """Store a support set and queue its adaptation.

    Pictures can also come as multipart files, each in a field named by its label.
    """
    task = await run_in_threadpool(service.editor.put, tenant, None, body, idempotency_key)
    return await reply_to_edit(service, task, wait, response, 201)


@router.put("/tasks/{task_id}", status_code=201, responses=ACCEPTED)
async def put_task(
    task_id: PathId,
    body: TaskBody,
    service: Running,
    tenant: Tenant,
    wait: Wait,
    response: Response,
) -> TaskReply:
    """The same under your own ID. The current support set changes nothing, or retries a failure."""
    task = await run_in_threadpool(service.editor.put, tenant, task_id, body)
    return await reply_to_edit(service, task, wait, response, 201)


@router.patch("/tasks/{task_id}", responses=ACCEPTED)
async def patch_task(
    task_id: PathId,
    body: PatchBody,
    service: Running,
    tenant: Tenant,
    wait: Wait,
    response: Response,
) -> TaskReply:
    """Rename labels, or adapt the stored examples from another initialization."""
    task = await run_in_threadpool(service.editor.patch, tenant, task_id, body)
    return await reply_to_edit(service, task, wait, response)


@router.get("/tasks/{task_id}")
async def get_task(task_id: PathId, service: Running, tenant: Tenant, wait: Wait) -> TaskReply:
    task = await service.waiters.until(
        topic(tenant, task_id), lambda: read(service, tenant, task_id), is_settled, wait
    )
    return TaskReply.of(task)


@router.get("/tasks")
def list_tasks(
    service: Running, tenant: Tenant, cursor: Cursor = None, limit: Limit = 50
) -> Page[TaskReply]:
    """The newest first."""
    with service.database.read() as connection:
        rows = tasks.page(connection, tenant, int(cursor or 0), limit + 1)
    following = str(rows[limit - 1].pk) if len(rows) > limit else None
    return Page(items=[TaskReply.of(row) for row in rows[:limit]], next_cursor=following)


@router.delete("/tasks/{task_id}", status_code=204)
def delete_task(task_id: PathId, service: Running, tenant: Tenant) -> None:
    """Erase the task with its examples and weights. This also cancels its adaptation."""
    service.editor.delete(tenant, task_id)
    service.waiters.wake(topic(tenant, task_id))
