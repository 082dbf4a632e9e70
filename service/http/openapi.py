"""The parts of the OpenAPI document that FastAPI cannot see in the routes' signatures."""

from collections.abc import Iterable
from typing import Any

from fastapi import APIRouter, FastAPI

from kshot.service.http import form_body
from kshot.service.http.guard import GuardedRoute
from kshot.service.http.problems import Problem
from kshot.service.schemas.base import Body

FILE = {"type": "string", "format": "binary"}


def form_field(field: dict[str, Any]) -> dict[str, Any]:
    """Return the schema of a field in a form, where a list or an object is a string of JSON."""
    first, *others = [each for each in field.get("anyOf", [field]) if each.get("type") != "null"]
    is_scalar = not others and first.get("type") in ("string", "number", "integer")
    return first if is_scalar else {"type": "string", "description": "The value as JSON."}


def form_schema(body: type[Body]) -> dict[str, Any]:
    """Return the schema of the multipart form that can stand for this JSON body."""
    fields = body.model_json_schema()["properties"]
    scalars = {
        name: form_field(field) for name, field in fields.items() if field.get("type") != "array"
    }
    if body.files_field in form_body.LABELLED:
        description = "Each file is an example. Its field's name is its label, and may repeat."
        files: dict[str, Any] = {"properties": scalars, "additionalProperties": FILE}
    else:
        description = "Each file is a query, whatever the name of its field."
        files = {"properties": {"files": {"type": "array", "items": FILE}, **scalars}}
    return {"title": f"{body.__name__}Form", "type": "object", "description": description, **files}


def install(app: FastAPI, routers: Iterable[APIRouter]) -> None:
    """Add the keys, each route's scope and the multipart forms to the app's document."""
    generate = app.openapi
    routes = [r for router in routers for r in router.routes if isinstance(r, GuardedRoute)]

    def extended() -> dict[str, Any]:
        document = generate()
        document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        document["components"]["schemas"]["Problem"] = Problem.model_json_schema()
        for route in routes:
            for method in route.methods or ():
                operation = document["paths"][route.path_format][method.lower()]
                operation["security"] = [{"key": [route.required_scope.value]}, {}]
                if route.body_schema and route.body_schema.files_field:
                    form = {"schema": form_schema(route.body_schema)}
                    operation["requestBody"]["content"][form_body.MEDIA_TYPE] = form
        return document

    app.openapi = extended  # type: ignore[method-assign]
