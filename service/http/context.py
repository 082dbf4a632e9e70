"""What a route is given: the parts of the service, its caller, and the common parameters."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Header, Path, Query, Request

from kshot.models.artifacts.names import ID
from kshot.runtime.settings import Settings
from kshot.service.http.access import Access
from kshot.service.http.admission import Admission, Ticket
from kshot.service.http.reader import BatchedReader
from kshot.service.http.waiting import Waiters
from kshot.service.inference.prediction import Predictor
from kshot.service.inference.version_uses import VersionUses
from kshot.service.schemas.values import MAX_COUNT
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
    uses: VersionUses
    waiters: Waiters


def service_of(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


def caller(request: Request) -> tuple[Service, str]:
    """Return the service and the tenant. FastAPI dependencies would be slower than this lookup."""
    return service_of(request), request.state.tenant


def ticket_of(request: Request) -> Ticket:
    ticket: Ticket = request.state.ticket
    return ticket


Wait = Annotated[
    float, Query(ge=0, allow_inf_nan=False, description="Seconds to wait for adaptation.")
]
Erase = Annotated[
    bool,
    Query(
        description="Erase the versions that hold a removed or replaced example now, not in a day. "
        "The task may then not answer until its new version is ready."
    ),
]
PathId = Annotated[str, Path(pattern=ID)]
Cursor = Annotated[str | None, Query(pattern=r"^[0-9]{1,18}$", description="A `next_cursor`.")]
Limit = Annotated[int, Query(ge=1, le=1000)]
IfMatch = Annotated[
    str | None, Header(description="Edit the task only if this is still its `ETag`; else 412.")
]
Version = Annotated[int | None, Query(ge=1, le=MAX_COUNT, description="By default the live one.")]
IdempotencyKey = Annotated[str | None, Header(pattern=r"^[ -~]{1,255}$")]
