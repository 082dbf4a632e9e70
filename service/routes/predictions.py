"""Routes that use a task's model: they predict with it, or export it as a file."""

from fastapi import HTTPException, Request, Response

from kshot.runtime.events import topic
from kshot.service.http.access import Scope, requires
from kshot.service.http.context import PathId, Service, Wait, caller, ticket_of
from kshot.service.http.guard import create_router
from kshot.service.http.problems import RETRY
from kshot.service.http.replies import json_with_list
from kshot.service.schemas.predictions import PredictionsReply, QueriesBody
from kshot.store import versions
from kshot.store.database import Row

router = create_router("Predictions")
FILE = "application/octet-stream"
COPIES_WHILE_EXPORTING = 4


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
@requires(Scope.PREDICT)
async def predict(task_id: PathId, body: QueriesBody, request: Request, wait: Wait = 0) -> Response:
    """Answer queries. Images can also come as multipart files."""
    service, tenant = caller(request)
    version = await ready_version(service, tenant, task_id, body.version, wait)
    ticket = ticket_of(request)
    runs = await service.predictor.predict(ticket, version, body)
    fields = {"task_id": task_id, "version": version.number}
    if len(runs) > 1:
        return await ticket.run(json_with_list, fields, "predictions", runs)
    return json_with_list(fields, "predictions", runs)


@router.get(
    "/tasks/{task_id}/export", response_class=Response, responses={200: {"content": {FILE: {}}}}
)
@requires(Scope.READ)
async def export_task(task_id: PathId, request: Request, wait: Wait = 0) -> Response:
    """Download the newest ready version as a safetensors file, for `kshot predict FILE`."""
    service, tenant = caller(request)
    version = await ready_version(service, tenant, task_id, None, wait)
    ticket = ticket_of(request)
    ticket.reserve(COPIES_WHILE_EXPORTING * version.size)
    content = await ticket.run(lambda: service.predictor.models.read(version.pk).export())
    disposition = {"Content-Disposition": f'attachment; filename="{task_id}.safetensors"'}
    return Response(content, media_type=FILE, headers=disposition)
