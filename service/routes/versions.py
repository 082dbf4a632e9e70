"""Routes that list a task's versions, and compare them on test examples."""

import json
from collections.abc import Sequence

from fastapi import Request, Response

from kshot.models.errors import InputError
from kshot.models.examples import Json
from kshot.service.cancellation import CancellableList
from kshot.service.http.access import Scope, requires
from kshot.service.http.context import Cursor, Limit, PathId, Wait, caller, ticket_of
from kshot.service.http.guard import create_router
from kshot.service.http.replies import page
from kshot.service.inference.evaluation import score_versions
from kshot.service.inference.prediction import ReplyOptions
from kshot.service.routes.predictions import ready_version
from kshot.service.schemas.base import Page
from kshot.service.schemas.versions import EvaluationBody, EvaluationReply, VersionReply
from kshot.store import tasks, versions
from kshot.store.database import Row

router = create_router("Versions")
MEMORY_PER_PREDICTION = 1500


@router.get("/tasks/{task_id}/versions", response_model=Page[VersionReply])
@requires(Scope.READ)
async def list_versions(
    task_id: PathId, request: Request, cursor: Cursor = None, limit: Limit = 100
) -> Response:
    """List the versions that can answer, the newest first."""
    service, tenant = caller(request)
    task = await service.reader(tasks.get, tenant, task_id)

    def read(before: int, count: int) -> Sequence[Row]:
        with service.database.read() as connection:
            return versions.page(connection, task.pk, before, count)

    def describe(row: Row) -> VersionReply:
        fields = row._asdict() | {"live": row.version == (task.live_version or task.ready_version)}
        if row.created_at is None and row.version == task.version:  # Release 0.1.0 stored it.
            quality = (task.outcome or {}).get("quality")
            fields |= {"example_count": task.example_count, "quality": quality}
        return VersionReply(**fields)

    return await ticket_of(request).run(page, read, describe, cursor, limit)


@router.post("/tasks/{task_id}/evaluations", response_model_exclude_unset=True)
@requires(Scope.READ)
async def evaluate_versions(
    task_id: PathId, body: EvaluationBody, request: Request, wait: Wait = 0
) -> EvaluationReply:
    """Score versions on labelled test examples, which are not stored."""
    (service, _), ticket = caller(request), ticket_of(request)
    numbers: Sequence[int | None] = body.versions or [None]
    chosen = [await ready_version(request, task_id, number, wait) for number in numbers]
    if not body.versions and (newest := chosen[0].ready_version) not in (None, chosen[0].number):
        chosen.append(await ready_version(request, task_id, newest, wait))
    ticket.reserve(MEMORY_PER_PREDICTION * len(body.examples) * len(chosen))
    examples = [item.example() for item in body.examples]
    items: list[Json] = []
    for version in chosen:
        task_type = (await service.predictor.models.get(version, ticket)).task_type
        for index, example in enumerate(examples):
            if example.answer != task_type.answer:
                reason = f"version {version.number} needs examples with a {task_type.answer}"
                raise InputError(reason, f"examples[{index}]")
        items.append({"version": version.number})
        if known := set(map(str, task_type.classes)):
            items[-1]["unseen"] = sum(str(example.label) not in known for example in examples)
    options = ReplyOptions(top_k=1)
    runs = [
        await service.predictor.predict(ticket, version, body.examples, options, "examples")
        for version in chosen
    ]

    def score() -> list[Json]:
        answers = [
            [each for run in CancellableList(own) for each in json.loads(b"[%b]" % run)]
            for own in runs
        ]
        return score_versions(examples, answers)

    scores = await ticket.run(score)
    return EvaluationReply.model_validate({"items": [*map(dict.__or__, items, scores)]})
