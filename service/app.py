"""This module assembles the FastAPI application from the service's parts."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI
from fastapi.middleware.cors import CORSMiddleware
from starlette.concurrency import run_in_threadpool

from kshot.runtime.dispatch import DispatcherFactory
from kshot.runtime.registry import ModelRegistry, open_database
from kshot.runtime.settings import Settings
from kshot.service.http import openapi, problems
from kshot.service.http.access import Access
from kshot.service.http.admission import Admission
from kshot.service.http.context import Service
from kshot.service.http.reader import BatchedReader
from kshot.service.http.tracing import Tracing
from kshot.service.http.waiting import Waiters
from kshot.service.inference.model_cache import ModelCache
from kshot.service.inference.prediction import Predictor
from kshot.service.inference.version_uses import VersionUses
from kshot.service.routes import (
    examples,
    health,
    initializations,
    playground,
    predictions,
    tasks,
    trainings,
    versions,
)
from kshot.service.tasks.editing import TaskService


def create_app(
    settings: Settings, create_dispatcher: DispatcherFactory, host: str = "127.0.0.1"
) -> FastAPI:
    """Build the app for `server.Server`. `host` is the address that it will be served on."""
    database = open_database(settings)
    registry = ModelRegistry(settings, database)
    registry.preload()

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        waiters, reader = Waiters(settings.max_wait_seconds), BatchedReader(database)
        predictor, uses = Predictor(ModelCache(registry)), VersionUses(database)
        dispatcher = create_dispatcher(registry, waiters.wake)
        await run_in_threadpool(dispatcher.start)
        guards = Access(settings, host, reader), Admission(settings)
        task_service = TaskService(registry, dispatcher.notify)
        app.state.service = Service(
            settings, database, reader, *guards, task_service, predictor, uses, waiters
        )
        yield
        predictor.models.stop()
        for part in (dispatcher, predictor, uses, reader):
            await run_in_threadpool(part.stop)
        database.engine.dispose()

    app = FastAPI(
        title="kshot",
        summary="Post a few labelled examples, and predict by task ID.",
        version=version("kshot"),
        lifespan=lifespan,
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
    )
    problems.install(app)
    modules = predictions, tasks, examples, versions, initializations, trainings, health, playground
    routers = [module.router for module in modules]
    for router in routers:
        app.include_router(router)
    app.add_middleware(Tracing)
    if settings.origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=settings.origins,
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=["ETag", "Location", "Retry-After", "X-Request-ID"],
        )
    openapi.install(app, routers)
    return app
