"""Routes that queue, follow and cancel meta-training on a tenant's own tasks."""

from collections.abc import Sequence

from fastapi import Request, Response

from kshot.models.errors import InputError, KshotError
from kshot.models.learners import learner_class
from kshot.service.http.access import Scope, requires
from kshot.service.http.context import Cursor, Limit, PathId, Service, Wait, caller, ticket_of
from kshot.service.http.guard import create_router
from kshot.service.http.replies import page
from kshot.service.schemas.base import Page
from kshot.service.schemas.trainings import MAX_TASKS, TrainingBody, TrainingReply
from kshot.store import initializations, tasks, trainings
from kshot.store.database import Row
from kshot.store.errors import NotFoundError

router = create_router("Trainings")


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


async def wait_for_training(service: Service, tenant: str, id: str, wait: float) -> TrainingReply:
    row = await service.waiters.until(
        id,
        lambda: service.reader(trainings.get, tenant, id),
        lambda row: row.status in ("ready", "failed"),
        wait,
    )
    return TrainingReply.of(row)


@router.post("/initializations", status_code=202, responses={201: {"model": TrainingReply}})
@requires(Scope.WRITE)
async def create_training(
    body: TrainingBody, request: Request, response: Response, wait: Wait = 0
) -> TrainingReply:
    """Queue meta-training on your tasks. `Location` says where to follow it."""
    service, tenant = caller(request)
    row = await ticket_of(request).run(queue_training, service, tenant, body)
    reply = await wait_for_training(service, tenant, row.id, wait)
    response.status_code = 201 if reply.status == "ready" else 202
    response.headers["Location"] = f"/v1/trainings/{row.id}"
    return reply


@router.get("/trainings/{training_id}")
@requires(Scope.READ)
async def get_training(training_id: PathId, request: Request, wait: Wait = 0) -> TrainingReply:
    """Read a training. With `wait`, the reply comes once it has ended."""
    return await wait_for_training(*caller(request), training_id, wait)


@router.get("/trainings", response_model=Page[TrainingReply])
@requires(Scope.READ)
async def list_trainings(request: Request, cursor: Cursor = None, limit: Limit = 50) -> Response:
    """List your trainings, the newest first."""
    service, tenant = caller(request)

    def read(before: int, count: int) -> Sequence[Row]:
        with service.database.read() as connection:
            return trainings.page(connection, tenant, before, count)

    return await ticket_of(request).run(page, read, TrainingReply.of, cursor, limit)


@router.delete("/trainings/{training_id}", status_code=204)
@requires(Scope.WRITE)
def delete_training(training_id: PathId, request: Request) -> None:
    """Cancel a training, or forget a finished one. An initialization that it made stays."""
    service, tenant = caller(request)
    service.database.erase(lambda connection: trainings.delete(connection, tenant, training_id))
