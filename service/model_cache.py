"""Tasks' adapted models in memory, bounded in bytes."""

import asyncio
from contextlib import suppress

from cachetools import LRUCache
from sqlalchemy.exc import SQLAlchemyError
from starlette.concurrency import run_in_threadpool

from models.adapted import AdaptedModel
from models.devices import dismiss_threads
from service import metrics
from store import versions
from worker.catalog import Catalog

MODEL_OVERHEAD_BYTES = 16_384
PURGE_SECONDS = 5


def size_of(model: AdaptedModel) -> int:
    return MODEL_OVERHEAD_BYTES + sum(weight.nbytes for weight in model.phi.values())


class ModelCache:
    """Keyed by the version's `pk`, which is never reused, so an entry can't be stale."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self._models: LRUCache[int, AdaptedModel] = LRUCache(catalog.settings.cache_bytes, size_of)
        self._loading: dict[int, asyncio.Future[AdaptedModel]] = {}
        self._purging = asyncio.ensure_future(self._purge())
        self.stop = self._purging.cancel

    def read(self, version_pk: int) -> AdaptedModel:
        """From the store. It blocks."""
        with self.catalog.database.read() as connection:
            row = versions.weights(connection, version_pk)
        return AdaptedModel.from_bytes(row.content, self.catalog.load(row.initialization_pk))

    async def get(self, version_pk: int) -> AdaptedModel:
        """With its encoder loaded. Requests that miss together share one read."""
        if model := self._models.get(version_pk):
            metrics.CACHE_HITS.inc()
            return model
        metrics.CACHE_MISSES.inc()
        if version_pk not in self._loading:
            self._loading[version_pk] = asyncio.ensure_future(self._load(version_pk))
        return await asyncio.shield(self._loading[version_pk])

    async def _load(self, version_pk: int) -> AdaptedModel:
        def ready_to_use() -> AdaptedModel:
            model = self.read(version_pk)
            model.encoder.load(self.catalog.device)
            dismiss_threads()
            return model

        try:
            model = await run_in_threadpool(ready_to_use)
        finally:
            del self._loading[version_pk]
        if size_of(model) <= self._models.maxsize:
            self._models[version_pk] = model
        return model

    async def _purge(self) -> None:
        """Drop what any replica has deleted. It could not be served, but it is users' data."""

        def erased(pks: list[int]) -> set[int]:
            with self.catalog.database.read() as connection:
                return set(pks) - versions.existing(connection, pks)

        while True:
            await asyncio.sleep(PURGE_SECONDS)
            with suppress(SQLAlchemyError):
                for pk in await run_in_threadpool(erased, list(self._models)):
                    self._models.pop(pk, None)
            metrics.CACHE_BYTES.set(self._models.currsize)
