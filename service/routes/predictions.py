"""Routes that use a task's model: they predict with it, or export it as a file."""

from fastapi import HTTPException, Request, Response

from kshot.models.errors import InputError
from kshot.runtime.events import topic
from kshot.service.http.access import Scope, requires
from kshot.service.http.context import PathId, Version, Wait, caller, service_of, ticket_of
from kshot.service.http.guard import create_router
from kshot.service.http.problems import RETRY
from kshot.service.http.replies import json_with_list
from kshot.service.inference.prediction import ReplyOptions
from kshot.service.schemas.predictions import PredictionsReply, QueriesBody
from kshot.store import versions
from kshot.store.database import Row

router = create_router("Predictions")
FILE = "application/octet-stream"
COPIES_WHILE_EXPORTING = 4


async def ready_version(request: Request, id: str, number: int | None, wait: float) -> Row:
    """Return the version with this number, or the live one, and spare it from pruning."""
    service, tenant = caller(request)
    version = await service.waiters.until(
        topic(tenant, id),
        lambda: service.reader(versions.serving, tenant, id, number),
        lambda row: row.pk is not None or row.status == "failed",
        wait,
    )
    if version.pk is not None:
        await service.uses.note(version, ticket_of(request))
        return version
    if version.status == "failed":
        raise HTTPException(409, "the task failed; its `error` says why")
    raise HTTPException(409, f"the task is {version.status}; try again, or use ?wait=", RETRY)


@router.post("/tasks/{task_id}/predictions", response_model=PredictionsReply)
@requires(Scope.PREDICT)
async def predict(
    task_id: PathId, body: QueriesBody, request: Request, wait: Wait = 0, version: Version = None
) -> Response:
    """Answer queries. Images can also come as multipart files."""
    if version and body.version and version != body.version:
        raise InputError("the body and the query string name different versions", "version")
    number, ticket = version or body.version, ticket_of(request)
    found = await ready_version(request, task_id, number, wait)
    options = ReplyOptions(body.top_k, body.unknown_threshold, body.explain)
    runs = await service_of(request).predictor.predict(ticket, found, body.inputs, options)
    fields = {"task_id": task_id, "version": found.number}
    if found.status == "failed" and not (number or found.live_version):
        fields["warnings"] = [
            f"version {found.version} failed, so version {found.number} answered; "
            "the task's `error` says why"
        ]
    if len(runs) > 1:
        return await ticket.run(json_with_list, fields, "predictions", runs)
    return json_with_list(fields, "predictions", runs)


@router.get(
    "/tasks/{task_id}/export", response_class=Response, responses={200: {"content": {FILE: {}}}}
)
@requires(Scope.READ)
async def export_task(
    task_id: PathId, request: Request, wait: Wait = 0, version: Version = None
) -> Response:
    """Download a version as a safetensors file, for `kshot predict FILE`."""
    models, ticket = service_of(request).predictor.models, ticket_of(request)
    found = await ready_version(request, task_id, version, wait)
    ticket.reserve(COPIES_WHILE_EXPORTING * found.size)
    content = await ticket.run(lambda: models.read(found.pk).export())
    disposition = {"Content-Disposition": f'attachment; filename="{task_id}.safetensors"'}
    return Response(content, media_type=FILE, headers=disposition)
