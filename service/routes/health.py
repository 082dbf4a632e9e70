"""For load balancers, container health checks and Prometheus."""

from contextlib import suppress

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from sqlalchemy.exc import SQLAlchemyError

from kshot.service import metrics
from kshot.service.http.context import service_of
from kshot.service.http.problems import DOCUMENTED
from kshot.store import keys, queue

router = APIRouter(tags=["Health"], responses=DOCUMENTED)


@router.get("/healthz")
async def alive() -> dict[str, str]:
    """The process answers."""
    return {"status": "ok"}


@router.get("/readyz")
async def ready(request: Request) -> dict[str, str]:
    """The database answers too. Redis need not: tasks are kept until it is back."""
    await service_of(request).reader(keys.ever_made)
    return {"status": "ok"}


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
async def measurements(request: Request) -> Response:
    with suppress(SQLAlchemyError):
        for status in ("queued", "running"):
            metrics.QUEUE_DEPTH.labels(status).set(
                await service_of(request).reader(queue.depth, status)
            )
    return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)
