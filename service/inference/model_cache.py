"""Tasks' adapted models in memory, bounded in bytes."""

import asyncio
from contextlib import suppress
from weakref import WeakSet

from cachetools import RRCache
from sqlalchemy.exc import SQLAlchemyError
from starlette.concurrency import run_in_threadpool

from kshot.models.artifacts.initialization import Initialization
from kshot.models.errors import KshotError
from kshot.models.inference.adapted_model import AdaptedModel
from kshot.runtime.process import release_omp_threads
from kshot.runtime.registry import ModelRegistry
from kshot.service import metrics
from kshot.service.batching import Batcher
from kshot.store import versions
from kshot.store.errors import GoneError, StoreError

MODEL_OVERHEAD_BYTES = 16_384
MAX_READS = 32
PURGE_SECONDS = 5


def size_of(model: AdaptedModel) -> int:
    return MODEL_OVERHEAD_BYTES + model.nbytes


class ModelCache:
    """Keyed by the version's `pk`, which is never reused, so an entry can't be stale.

    It evicts at random: by age, tasks that are used in turn would all miss once they don't fit.
    """

    def __init__(self, registry: ModelRegistry) -> None:
        self.registry = registry
        self._models: RRCache[int, AdaptedModel] = RRCache(
            registry.settings.cache_bytes, getsizeof=size_of
        )
        self._loading: dict[int, asyncio.Future[AdaptedModel]] = {}
        self._purging = asyncio.ensure_future(self._purge())
        self._reader = Batcher(self._read_all, MAX_READS)
        self._usable: WeakSet[Initialization] = WeakSet()

    def stop(self) -> None:
        self._purging.cancel()
        self._reader.stop()

    def _read_all(self, pks: list[int]) -> list[AdaptedModel | Exception]:
        with self.registry.database.read() as connection:
            rows = versions.weights(connection, pks)

        def model(pk: int) -> AdaptedModel | Exception:
            if (row := rows.get(pk)) is None:
                return GoneError("the version was deleted or pruned just now")
            try:
                return AdaptedModel.from_bytes(
                    row.content, self.registry.load(row.initialization_pk)
                )
            except (KshotError, StoreError) as error:
                return error

        return [model(pk) for pk in pks]

    async def read(self, version_pk: int) -> AdaptedModel:
        """From the store."""
        model: AdaptedModel = await self._reader.submit(version_pk)
        return model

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
        def load_encoder() -> None:
            model.encoder.load(self.registry.device)
            release_omp_threads()

        try:
            model = await self.read(version_pk)
            # A download can take minutes, which other tasks' reads must not wait for.
            if model.initialization not in self._usable:
                await run_in_threadpool(load_encoder)
                self._usable.add(model.initialization)
        finally:
            del self._loading[version_pk]
        if size_of(model) <= self._models.maxsize:
            self._models[version_pk] = model
        return model

    async def _purge(self) -> None:
        """Drop what any replica has deleted. It could not be served, but it is users' data."""

        def erased(pks: list[int]) -> set[int]:
            with self.registry.database.read() as connection:
                return set(pks) - versions.existing(connection, pks)

        while True:
            await asyncio.sleep(PURGE_SECONDS)
            with suppress(SQLAlchemyError):
                for pk in await run_in_threadpool(erased, list(self._models)):
                    self._models.pop(pk, None)
            metrics.CACHE_BYTES.set(self._models.currsize)
