"""This middleware gives each request an ID, a log line and a latency measurement."""

import re
import secrets
import time

import structlog
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from kshot.service import metrics
from kshot.service.http.problems import problem

HEADER = b"x-request-id"
ACCEPTED_ID = re.compile(rb"[\w.:-]{1,64}")

log = structlog.get_logger()


class Tracing:
    """It also turns an unexpected exception into a 500, so that those replies are traced too."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        started, status = time.perf_counter(), 0
        given = dict(scope["headers"]).get(HEADER, b"")
        id = given.decode() if ACCEPTED_ID.fullmatch(given) else secrets.token_hex(8)
        state = scope.setdefault("state", {})

        async def traced(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], (HEADER, id.encode())]
            await send(message)

        try:
            await self.app(scope, receive, traced)
        except Exception as error:
            log.error("a request raised", request_id=id, exc_info=error)
            if not status:
                reply = problem(500, "something went wrong; the service's log has the details")
                await reply(scope, receive, traced)
        seconds, route = time.perf_counter() - started, getattr(scope.get("route"), "name", "other")
        metrics.REQUESTS.labels(route, status).observe(seconds)
        if scope["path"].startswith("/v1/"):
            task_id = state.get("task_id") or scope.get("path_params", {}).get("task_id")
            ids = {
                "request_id": id,
                "tenant": state.get("tenant"),
                "task_id": task_id and task_id[:128],
            }
            log.info("request", **ids, route=route, status=status, seconds=round(seconds, 4))
