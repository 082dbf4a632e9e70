"""The FastAPI application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI
from starlette.concurrency import run_in_threadpool

from service import problems
from service.context import Service
from service.editing import Editor
from service.prediction import Predictor
from service.routes import examples, health, initializations, predictions, tasks
from service.waiting import Waiters
from store.settings import Settings
from worker.catalog import Catalog, open_database
from worker.delivery import Embedded, ThroughCelery


def create_app(settings: Settings, host: str = "127.0.0.1") -> FastAPI:
    """`host` is the address that the app will be served on."""
    catalog = Catalog(settings, open_database(settings))
    catalog.preload()

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        waiters, predictor = Waiters(), Predictor(catalog)
        delivery = (ThroughCelery if settings.redis_url else Embedded)(catalog, waiters.wake)
        await run_in_threadpool(delivery.start)
        editor = Editor(catalog, delivery.send)
        app.state.service = Service(settings, catalog.database, editor, predictor, waiters)
        yield
        await run_in_threadpool(delivery.stop)
        predictor.stop()
        catalog.database.engine.dispose()

    app = FastAPI(
        title="kshot",
        summary="Post a few labelled examples, and predict by task ID.",
        version=version("kshot"),
        lifespan=lifespan,
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.settings, app.state.host = settings, host
    problems.install(app)
    for routes in (tasks, predictions, examples, initializations, health):
        app.include_router(routes.router)
    return app
