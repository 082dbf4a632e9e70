"""Using a task's model: predict with it, or take it away as a file."""

import asyncio

from fastapi import HTTPException, Response
from pydantic_core import to_json
from starlette.concurrency import run_in_threadpool

from service import context
from service.context import PathId, Running, Service, Tenant, Wait
from service.limits import at_most, check_sizes
from service.problems import RETRY
from service.schemas import PredictionsReply, QueriesBody
from store import versions
from store.database import Row
from store.signals import topic

router = context.router("Predictions")
FILE = "application/octet-stream"


async def ready_version(
    service: Service, tenant: str, id: str, number: int | None, wait: float
) -> Row:
    def read() -> Row:
        with service.database.read() as connection:
            return versions.serving(connection, tenant, id, number)

    version = await service.waiters.until(
        topic(tenant, id), read, lambda row: row.pk is not None or row.status == "failed", wait
    )
    if version.pk is not None:
        return version
    if version.status == "failed":
        raise HTTPException(409, "the task failed; its `error` says why")
    raise HTTPException(409, f"the task is {version.status}; try again, or use ?wait=", RETRY)


@router.post("/tasks/{task_id}/predictions", response_model=PredictionsReply)
async def predict(
    task_id: PathId, body: QueriesBody, service: Running, tenant: Tenant, wait: Wait
) -> Response:
    """Answer queries. Pictures can also come as multipart files."""
    at_most(len(body.inputs), service.settings.max_queries, "queries", "inputs")
    inputs = [query.input for query in body.inputs]
    check_sizes(inputs, service.settings, "inputs")
    version = await ready_version(service, tenant, task_id, body.version, wait)
    answers = await run_in_threadpool(
        service.predictor.submit, version.pk, inputs, body.top_k, body.unknown_threshold
    )
    reply = {"task_id": task_id, "version": version.number}
    content = to_json(reply | {"predictions": await asyncio.wrap_future(answers)})
    return Response(content, media_type="application/json")


@router.get(
    "/tasks/{task_id}/export", response_class=Response, responses={200: {"content": {FILE: {}}}}
)
async def export_task(task_id: PathId, service: Running, tenant: Tenant, wait: Wait) -> Response:
    """The newest ready version as safetensors with its card, for `kshot predict FILE`."""
    version = await ready_version(service, tenant, task_id, None, wait)
    content = await run_in_threadpool(lambda: service.predictor.model(version.pk).export())
    disposition = {"Content-Disposition": f'attachment; filename="{task_id}.safetensors"'}
    return Response(content, media_type=FILE, headers=disposition)
