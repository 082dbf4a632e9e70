"""A task's support set: list, add and remove. The old version serves until the new is ready."""

from fastapi import Request, Response
from starlette.concurrency import run_in_threadpool

from kshot.models.modalities import MODALITIES
from kshot.service.http import context
from kshot.service.http.context import Cursor, IdempotencyKey, Limit, PathId, Wait, caller
from kshot.service.routes.tasks import ACCEPTED, reply_to_edit
from kshot.service.schemas.base import Page
from kshot.service.schemas.examples import ExampleReply, ExamplesBody
from kshot.service.schemas.tasks import TaskReply
from kshot.store import examples, tasks
from kshot.store.examples import StoredExample

router = context.router("Examples")


def example_reply(kind: str, example: StoredExample) -> ExampleReply:
    shown = MODALITIES[kind].to_json(MODALITIES[kind].from_bytes(example.content))
    answer = {"target": example.target} if example.label is None else {"label": example.label}
    return ExampleReply.model_validate({"id": example.id, kind: shown, **answer})


@router.get("/tasks/{task_id}/examples", response_model_exclude_unset=True)
def list_examples(
    task_id: PathId, request: Request, cursor: Cursor = None, limit: Limit = 100
) -> Page[ExampleReply]:
    """In the order that they were added. A page holds up to 32 MiB of inputs."""
    service, tenant = caller(request)
    with service.database.read() as connection:
        task = tasks.get(connection, tenant, task_id)
        limit = examples.fitting(connection, task.pk, int(cursor or 0), limit)
        rows = examples.read(connection, task.pk, after=int(cursor or 0), limit=limit + 1)
    return Page.of(rows, limit, lambda row: example_reply(task.kind, row))


@router.post("/tasks/{task_id}/examples", status_code=201, responses=ACCEPTED)
async def add_examples(
    task_id: PathId,
    body: ExamplesBody,
    request: Request,
    response: Response,
    wait: Wait = 0,
    idempotency_key: IdempotencyKey = None,
) -> TaskReply:
    service, tenant = caller(request)
    task = await run_in_threadpool(service.task_service.add, tenant, task_id, body, idempotency_key)
    return await reply_to_edit(request, task, wait, response, 201)


@router.delete("/tasks/{task_id}/examples/{example_id}", responses=ACCEPTED)
async def remove_example(
    task_id: PathId, example_id: PathId, request: Request, response: Response, wait: Wait = 0
) -> TaskReply:
    service, tenant = caller(request)
    task = await run_in_threadpool(service.task_service.remove, tenant, task_id, example_id)
    return await reply_to_edit(request, task, wait, response)
