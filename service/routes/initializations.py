"""Initializations: list them, read a card, and erase one of your own."""

from typing import Annotated, Any

from fastapi import Path, Request

from kshot.service.http.access import Scope, requires
from kshot.service.http.context import caller
from kshot.service.http.guard import create_router
from kshot.service.schemas.base import Page
from kshot.service.schemas.initializations import InitializationReply
from kshot.service.schemas.values import REFERENCE
from kshot.store import initializations
from kshot.store.database import Row

router = create_router("Initializations")
Name = Annotated[str, Path(pattern=REFERENCE, description="`name` or `name@version`.")]


def reply(row: Row, card: dict[str, Any]) -> InitializationReply:
    return InitializationReply(version=row.version, shared=row.tenant is None, **card)


@router.get("/initializations")
@requires(Scope.READ)
def list_initializations(request: Request) -> Page[InitializationReply]:
    service, tenant = caller(request)
    with service.database.read() as connection:
        return Page(items=[reply(r, r.card) for r in initializations.current(connection, tenant)])


@router.get("/initializations/{name}")
@requires(Scope.READ)
def get_initialization(name: Name, request: Request) -> InitializationReply:
    service, tenant = caller(request)
    with service.database.read() as connection:
        row = initializations.find(connection, tenant, name)
        return reply(row, initializations.card(connection, row.pk))


@router.delete("/initializations/{name}", status_code=204)
@requires(Scope.WRITE)
def delete_initialization(name: Name, request: Request) -> None:
    """409 while a task uses it, or if it is shared."""
    service, tenant = caller(request)
    service.database.erase(lambda connection: initializations.delete(connection, tenant, name))
