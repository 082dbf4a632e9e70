"""For load balancers and container health checks."""

from fastapi import APIRouter

from service.context import Running
from service.problems import DOCUMENTED

router = APIRouter(tags=["Health"], responses=DOCUMENTED)


@router.get("/healthz")
async def alive() -> dict[str, str]:
    """The process answers."""
    return {"status": "ok"}


@router.get("/readyz")
def ready(service: Running) -> dict[str, str]:
    """The database answers too. Redis need not: tasks are kept until it is back."""
    service.database.ping()
    return {"status": "ok"}
