"""Meta-training on the support sets that a tenant has sent: queue it, follow it, cancel it."""

from fastapi import Request, Response
from starlette.concurrency import run_in_threadpool

from kshot.models.errors import InputError, KshotError
from kshot.models.learners import learner_class
from kshot.service.http import context
from kshot.service.http.context import Cursor, Limit, PathId, Service, Wait, caller
from kshot.service.schemas.base import Page
from kshot.service.schemas.trainings import MAX_TASKS, TrainingBody, TrainingReply
from kshot.store import initializations, tasks, trainings
from kshot.store.database import Row
from kshot.store.errors import NotFoundError

router = context.router("Trainings")


def queue_training(service: Service, tenant: str, body: TrainingBody) -> Row:
    try:
        if body.learner:
            learner_class(body.learner)
    except KshotError as error:
        raise InputError(str(error), "learner") from None
    with service.database.read() as connection:
        try:
            base = initializations.find(connection, tenant, body.base)
        except NotFoundError as error:
            raise InputError(str(error), "base") from None
        kind, ids = (
            initializations.card(connection, base.pk)["kind"],
            [] if body.tasks == "all" else body.tasks,
        )
        found = tasks.of_kind(connection, tenant, kind, ids, MAX_TASKS)
    if missing := [f"tasks[{index}]" for index, id in enumerate(ids) if id not in found]:
        raise InputError(f"there is no such task that takes {kind}", missing[0])
    if not found:
        raise InputError(f"you have none that takes {kind}", "tasks")
    request = body.model_dump(exclude={"tasks"}) | {"base": f"{base.name}@{base.version}"}
    with service.database.write() as connection:
        return trainings.create(
            connection, tenant, request | {"task_pks": [*found.values()], "chosen": bool(ids)}
        )


async def settled(service: Service, tenant: str, id: str, wait: float) -> TrainingReply:
    row = await service.waiters.until(
        id, lambda: service.reader(trainings.get, tenant, id), lambda row: row.due_at is None, wait
    )
    return TrainingReply.of(row)


@router.post("/initializations", status_code=202, responses={201: {"model": TrainingReply}})
async def create_training(
    body: TrainingBody, request: Request, response: Response, wait: Wait = 0
) -> TrainingReply:
    """Queue meta-training on your tasks. `Location` says where to follow it."""
    service, tenant = caller(request)
    row = await run_in_threadpool(queue_training, service, tenant, body)
    reply = await settled(service, tenant, row.id, wait)
    response.status_code = 201 if reply.status == "ready" else 202
    response.headers["Location"] = f"/v1/trainings/{row.id}"
    return reply


@router.get("/trainings/{training_id}")
async def get_training(training_id: PathId, request: Request, wait: Wait = 0) -> TrainingReply:
    return await settled(*caller(request), training_id, wait)


@router.get("/trainings")
def list_trainings(
    request: Request, cursor: Cursor = None, limit: Limit = 50
) -> Page[TrainingReply]:
    """The newest first."""
    service, tenant = caller(request)
    with service.database.read() as connection:
        return Page.of(
            trainings.page(connection, tenant, int(cursor or 0), limit + 1), limit, TrainingReply.of
        )


@router.delete("/trainings/{training_id}", status_code=204)
def delete_training(training_id: PathId, request: Request) -> None:
    """Cancel it, or forget a finished one. What it has produced stays."""
    service, tenant = caller(request)
    with service.database.write() as connection:
        trainings.delete(connection, tenant, training_id)
