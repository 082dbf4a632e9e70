"""What routes are given: the running service's parts, and a request's common parameters."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Depends, Header, HTTPException, Path, Query, Request

from service.bodies import BodyRoute
from service.editing import Editor
from service.prediction import Predictor
from service.problems import DOCUMENTED
from service.values import ID
from service.waiting import Waiters
from store.database import Database
from store.settings import Settings
from store.tables import DEFAULT_TENANT

LOOPBACK = ("127.0.0.1", "localhost", "::1")


@dataclass(frozen=True)
class Service:
    settings: Settings
    database: Database
    editor: Editor
    predictor: Predictor
    waiters: Waiters


async def running_service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


async def tenant_of(request: Request) -> str:
    """Web pages from elsewhere can reach a local port through a browser, so they are refused."""
    origin = request.headers.get("origin")
    if origin and origin.partition("://")[2] != request.headers.get("host"):
        raise HTTPException(403, "requests from pages of another Origin are refused")
    if request.app.state.host in LOOPBACK and request.url.hostname not in LOOPBACK:
        raise HTTPException(403, "on loopback, the Host header must be localhost or 127.0.0.1")
    return DEFAULT_TENANT


async def seconds_to_wait(
    request: Request,
    wait: Annotated[
        float, Query(ge=0, allow_inf_nan=False, description="Seconds to wait for adaptation.")
    ] = 0,
) -> float:
    return float(min(wait, request.app.state.settings.max_wait_seconds))


def router(tag: str) -> APIRouter:
    return APIRouter(prefix="/v1", tags=[tag], route_class=BodyRoute, responses=DOCUMENTED)


Running = Annotated[Service, Depends(running_service)]
Tenant = Annotated[str, Depends(tenant_of)]
Wait = Annotated[float, Depends(seconds_to_wait)]
PathId = Annotated[str, Path(pattern=ID)]
Cursor = Annotated[str | None, Query(pattern=r"^[0-9]{1,18}$", description="A `next_cursor`.")]
Limit = Annotated[int, Query(ge=1, le=1000)]
IdempotencyKey = Annotated[str | None, Header(pattern=r"^[ -~]{1,255}$")]
