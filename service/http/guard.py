"""The steps around every `/v1` route: access, admission, the body, and cancellation."""

from collections.abc import Callable, Coroutine
from typing import Any, cast

from fastapi import APIRouter, Request, Response
from fastapi.routing import APIRoute

from kshot.models.errors import InputError
from kshot.service.http.access import Scope
from kshot.service.http.admission import Ticket
from kshot.service.http.bodies import ParsedRequest, read_body
from kshot.service.http.context import service_of
from kshot.service.http.problems import DOCUMENTED
from kshot.service.http.replies import SEND_BYTES, PacedResponse
from kshot.service.schemas.base import Body

Handler = Callable[[Request], Coroutine[Any, Any, Response]]


class GuardedRoute(APIRoute):
    """This route checks the key and the load before it reads a byte of the body."""

    @property
    def required_scope(self) -> Scope:
        if not hasattr(self.endpoint, "scope"):
            raise TypeError(f"the route {self.name} must state its scope with @requires")
        return Scope(self.endpoint.scope)

    @property
    def body_schema(self) -> type[Body] | None:
        return cast(Any, self.body_field and self.body_field.field_info.annotation) or None

    def get_route_handler(self) -> Handler:
        handle, scope, schema = super().get_route_handler(), self.required_scope, self.body_schema
        parameters = [field.alias for field in self.dependant.query_params]

        async def respond(request: Request, ticket: Ticket) -> Response:
            if schema:
                body = await read_body(request, schema, ticket, service_of(request).settings)
                request = ParsedRequest(request, body, ticket)
            try:
                with request.state.connection.cancel_on_loss():
                    return await handle(request)
            finally:
                await request.close()

        async def guarded(request: Request) -> Response:
            service = service_of(request)
            principal = await service.access.authenticate(request)
            request.state.tenant = principal.tenant
            principal.authorize(scope)
            if request.scope["query_string"]:
                refuse_unknown_parameters(request, parameters)
            # Keys with fewer scopes cannot use up the quota of those with more, and no other
            # request can keep a tenant from deleting its data.
            account = principal, request.method == "DELETE"
            ticket = request.state.ticket = service.admission.admit(account)
            ticket.cpu_bound = request.method == "GET"  # Pages and exports are built in Python.
            try:
                response = await respond(request, ticket)
                if len(response.body) > SEND_BYTES:
                    ticket.release_memory()
                    # A request that may have changed something must get its answer.
                    ticket.reserve(len(response.body), may_refuse=request.method == "GET")
                    return PacedResponse(response, ticket)
            except BaseException:
                ticket.close()
                raise
            ticket.close()
            return response

        return guarded


def refuse_unknown_parameters(request: Request, known: list[str]) -> None:
    for name in request.query_params:
        if name not in known:
            takes = ", ".join(known) or "none"
            raise InputError(f"there is no such query parameter; this takes {takes}", name[:64])


def create_router(tag: str) -> APIRouter:
    return APIRouter(
        prefix="/v1",
        tags=[tag],
        route_class=GuardedRoute,
        responses=DOCUMENTED,
        strict_content_type=False,
    )
