"""Using a task's model: predict with it, or take it away as a file."""

from fastapi import HTTPException, Request, Response
from pydantic_core import to_json
from starlette.concurrency import run_in_threadpool

from kshot.runtime.events import topic
from kshot.service.http import context
from kshot.service.http.context import PathId, Service, Wait, caller
from kshot.service.http.problems import RETRY
from kshot.service.schemas.predictions import PredictionsReply, QueriesBody
from kshot.store import versions
from kshot.store.database import Row

router = context.router("Predictions")
FILE = "application/octet-stream"


async def ready_version(
    service: Service, tenant: str, id: str, number: int | None, wait: float
) -> Row:
    version = await service.waiters.until(
        topic(tenant, id),
        lambda: service.reader(versions.serving, tenant, id, number),
        lambda row: row.pk is not None or row.status == "failed",
        wait,
    )
    if version.pk is not None:
        return version
    if version.status == "failed":
        raise HTTPException(409, "the task failed; its `error` says why")
    raise HTTPException(409, f"the task is {version.status}; try again, or use ?wait=", RETRY)


@router.post("/tasks/{task_id}/predictions", response_model=PredictionsReply)
async def predict(task_id: PathId, body: QueriesBody, request: Request, wait: Wait = 0) -> Response:
    """Answer queries. Images can also come as multipart files."""
    service, tenant = caller(request)
    version = await ready_version(service, tenant, task_id, body.version, wait)
    inputs = [query.input for query in body.inputs]
    predictions = await service.predictor.predict(
        tenant, version.pk, inputs, body.top_k, body.unknown_threshold
    )
    content = to_json({"task_id": task_id, "version": version.number, "predictions": predictions})
    return Response(content, media_type="application/json")


@router.get(
    "/tasks/{task_id}/export", response_class=Response, responses={200: {"content": {FILE: {}}}}
)
async def export_task(task_id: PathId, request: Request, wait: Wait = 0) -> Response:
    """The newest ready version as safetensors with its card, for `kshot predict FILE`."""
    service, tenant = caller(request)
    version = await ready_version(service, tenant, task_id, None, wait)
    model = await service.predictor.models.read(version.pk)
    content = await run_in_threadpool(model.export)
    disposition = {"Content-Disposition": f'attachment; filename="{task_id}.safetensors"'}
    return Response(content, media_type=FILE, headers=disposition)
