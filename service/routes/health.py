"""For load balancers, container health checks and Prometheus."""

from contextlib import suppress

from fastapi import APIRouter, HTTPException, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from sqlalchemy.exc import SQLAlchemyError

from kshot.service import metrics
from kshot.service.http.context import service_of
from kshot.service.http.problems import DOCUMENTED, RETRY
from kshot.store import keys, queue

router = APIRouter(tags=["Health"], responses=DOCUMENTED)


@router.get("/healthz")
async def alive() -> dict[str, str]:
    """The process answers."""
    return {"status": "ok"}


@router.get("/readyz")
async def ready(request: Request) -> dict[str, str]:
    """The database answers and has room. Redis need not: tasks are kept until it is back."""
    service = service_of(request)
    await service.reader(keys.ever_made)
    if await service.reader(service.database.is_full):
        raise HTTPException(503, "the database's disk is full; free some, or delete tasks", RETRY)
    return {"status": "ok"}


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
async def measurements(request: Request) -> Response:
    with suppress(SQLAlchemyError):
        for status in ("queued", "running"):
            metrics.QUEUE_DEPTH.labels(status).set(
                await service_of(request).reader(queue.depth, status)
            )
    return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)
