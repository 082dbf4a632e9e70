"""Every error is sent as `application/problem+json` (RFC 9457), and none quotes the body."""

from http import HTTPStatus
from typing import Any

import structlog
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from sqlalchemy import exc
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from kshot.models.errors import InputError, KshotError
from kshot.store.errors import (
    BusyError,
    ConflictError,
    GoneError,
    KeyReusedError,
    NotFoundError,
    PreconditionError,
)

MEDIA_TYPE = "application/problem+json"
MAX_CAUSES = 3
RETRY = {"Retry-After": "1"}
STATUSES: dict[type[Exception], int] = {
    NotFoundError: 404,
    ConflictError: 409,
    GoneError: 410,
    PreconditionError: 412,
    InputError: 422,
    KeyReusedError: 422,
    BusyError: 429,
    KshotError: 503,  # An encoder or an operator's network can't be loaded.
}

log = structlog.get_logger()


class Problem(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: str


PROBLEM_SCHEMA = {"$ref": "#/components/schemas/Problem"}
DOCUMENTED: dict[int | str, dict[str, Any]] = {
    status: {"description": text, "content": {MEDIA_TYPE: {"schema": PROBLEM_SCHEMA}}}
    for status, text in [("4XX", "The request is at fault."), ("5XX", "Try again later.")]
}


def problem(status: int, detail: str, headers: Any = None) -> JSONResponse:
    detail = detail.encode(errors="backslashreplace").decode()
    body = Problem(title=HTTPStatus(status).phrase, status=status, detail=detail)
    return JSONResponse(body.model_dump(), status, headers, MEDIA_TYPE)


def describe_error(error: dict[str, Any]) -> str:
    """Describe one of pydantic's errors by its place, as in `support[3].image: …`."""
    steps = [f"[{step}]" if isinstance(step, int) else f".{step[:64]}" for step in error["loc"][1:]]
    place = "".join(steps).lstrip(".") or error["loc"][0]
    if isinstance(inner := error.get("ctx", {}).get("error"), InputError):
        return str(inner.within(place))
    return f"{place}: {error['msg']}"


def install(app: FastAPI) -> None:
    async def known(request: Request, error: Exception) -> JSONResponse:
        status = next(status for kind, status in STATUSES.items() if isinstance(error, kind))
        return problem(status, str(error), RETRY if status in (429, 503) else None)

    for kind in STATUSES:
        app.add_exception_handler(kind, known)

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> JSONResponse:
        return problem(422, "; ".join(map(describe_error, error.errors()[:MAX_CAUSES])))

    @app.exception_handler(HTTPException)
    async def refused(request: Request, error: HTTPException) -> JSONResponse:
        return problem(error.status_code, error.detail, error.headers)

    @app.exception_handler(ClientDisconnect)
    async def disconnected(request: Request, error: ClientDisconnect) -> JSONResponse:
        return problem(400, "the client left before the request was answered")

    @app.exception_handler(exc.IntegrityError)
    async def conflicted(request: Request, error: Exception) -> JSONResponse:
        return problem(409, "another request changed what this one uses; try again", RETRY)

    @app.exception_handler(exc.OperationalError)
    @app.exception_handler(exc.InterfaceError)
    @app.exception_handler(exc.TimeoutError)
    async def unavailable(request: Request, error: Exception) -> JSONResponse:
        log.warning("the database is unavailable", cause=str(getattr(error, "orig", error)))
        return problem(503, "the database is unavailable or full; try again", RETRY)
