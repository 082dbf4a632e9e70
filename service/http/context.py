"""What happens before every `/v1` route, and what routes are given."""

from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Annotated, Any, cast

from fastapi import APIRouter, Header, Path, Query, Request, Response
from fastapi.routing import APIRoute

from kshot.models.artifacts.names import ID
from kshot.runtime.settings import Settings
from kshot.service.http.access import Access
from kshot.service.http.admission import Admission
from kshot.service.http.bodies import Parsed, limited, read_body
from kshot.service.http.problems import DOCUMENTED
from kshot.service.http.reader import BatchedReader
from kshot.service.http.waiting import Waiters
from kshot.service.inference.prediction import Predictor
from kshot.service.tasks.editing import TaskService
from kshot.store.database import Database


@dataclass(frozen=True)
class Service:
    settings: Settings
    database: Database
    reader: BatchedReader
    access: Access
    admission: Admission
    task_service: TaskService
    predictor: Predictor
    waiters: Waiters


def service_of(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


def caller(request: Request) -> tuple[Service, str]:
    """The service and the tenant. As FastAPI dependencies, they would cost more than a lookup."""
    return service_of(request), request.state.tenant


class GuardedRoute(APIRoute):
    """Checks the key and the load before it reads a byte of the body."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        schema = self.body_field and cast(Any, self.body_field.field_info.annotation)

        async def guarded(request: Request) -> Response:
            service = service_of(request)
            tenant = await service.access.tenant_of(request, self.name == "predict")
            request.state.tenant = tenant
            with service.admission.admitted(tenant) as reserve:
                if schema:
                    most = service.settings.max_body_bytes
                    body = await read_body(
                        limited(request, most, reserve), schema, service.settings
                    )
                    request = Parsed(request, body)
                return await handle(request)

        return guarded


def router(tag: str) -> APIRouter:
    return APIRouter(prefix="/v1", tags=[tag], route_class=GuardedRoute, responses=DOCUMENTED)


Wait = Annotated[
    float, Query(ge=0, allow_inf_nan=False, description="Seconds to wait for adaptation.")
]
PathId = Annotated[str, Path(pattern=ID)]
Cursor = Annotated[str | None, Query(pattern=r"^[0-9]{1,18}$", description="A `next_cursor`.")]
Limit = Annotated[int, Query(ge=1, le=1000)]
IdempotencyKey = Annotated[str | None, Header(pattern=r"^[ -~]{1,255}$")]
