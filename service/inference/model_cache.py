"""A cache of adapted models, bounded in bytes."""

import asyncio
from contextlib import suppress
from weakref import WeakSet

from cachetools import RRCache
from sqlalchemy.exc import SQLAlchemyError
from starlette.concurrency import run_in_threadpool

from kshot.models.artifacts.initialization import Initialization
from kshot.models.inference.adapted_model import AdaptedModel
from kshot.runtime.process import release_omp_threads
from kshot.runtime.registry import ModelRegistry
from kshot.service import metrics
from kshot.service.batching import Batcher
from kshot.service.http.admission import Ticket
from kshot.store import versions
from kshot.store.database import Row
from kshot.store.errors import GoneError

MODEL_OVERHEAD_BYTES = 16_384
MAX_READS = 32
MAX_BATCHED_BYTES = 2**20
"""A larger model is read on a thread of its own, so that small ones do not wait for it."""
COPIES_WHILE_READING = 3
PURGE_SECONDS = 5


def size_of(model: AdaptedModel) -> int:
    return MODEL_OVERHEAD_BYTES + model.nbytes


class ModelCache:
    """The key is the version's `pk`, which is never reused, so an entry cannot be stale.

    Eviction is random. If it went by age, tasks that are used in turn would all miss as soon as
    they no longer fit.
    """

    def __init__(self, registry: ModelRegistry) -> None:
        self.registry = registry
        self._models: RRCache[int, AdaptedModel] = RRCache(
            registry.settings.cache_bytes, getsizeof=size_of
        )
        self._loading: dict[int, asyncio.Future[AdaptedModel]] = {}
        self._purging = asyncio.ensure_future(self._purge())
        self._reader = Batcher(self._read_all, MAX_READS)
        self._encoder_loaded: WeakSet[Initialization] = WeakSet()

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
            except Exception as error:  # A damaged model must not fail those read with it.
                return error

        return [model(pk) for pk in pks]

    def read(self, version_pk: int) -> AdaptedModel:
        """Read a model from the store, past the cache. This blocks."""
        (model,) = self._read_all([version_pk])
        if isinstance(model, Exception):
            raise model
        return model

    async def get(self, version: Row, ticket: Ticket) -> AdaptedModel:
        """Return a model whose encoder is loaded. Requests that miss together share one read."""
        if model := self._models.get(version.pk):
            metrics.CACHE_HITS.inc()
            return model
        metrics.CACHE_MISSES.inc()
        if version.pk not in self._loading:
            ticket.reserve(COPIES_WHILE_READING * version.size)
            self._loading[version.pk] = asyncio.ensure_future(self._load(version, ticket))
        return await asyncio.shield(self._loading[version.pk])

    async def _load(self, version: Row, ticket: Ticket) -> AdaptedModel:
        def load_encoder() -> None:
            model.encoder.load(self.registry.device)
            release_omp_threads()

        try:
            if version.size > MAX_BATCHED_BYTES:
                model = await ticket.run(self.read, version.pk)
            else:
                model = await self._reader.submit(version.pk, ticket.account)
            # A download can take minutes, which other tasks' reads must not wait for.
            if model.initialization not in self._encoder_loaded:
                await run_in_threadpool(load_encoder)
                self._encoder_loaded.add(model.initialization)
        finally:
            del self._loading[version.pk]
        if size_of(model) <= self._models.maxsize:
            self._models[version.pk] = model
        return model

    async def _purge(self) -> None:
        """Drop the models that any replica has deleted, since they derive from users' data."""

        def erased(pks: list[int]) -> set[int]:
            with self.registry.database.read() as connection:
                return set(pks) - versions.existing(connection, pks)

        while True:
            await asyncio.sleep(PURGE_SECONDS)
            with suppress(SQLAlchemyError):
                for pk in await run_in_threadpool(erased, list(self._models)):
                    self._models.pop(pk, None)
            metrics.CACHE_BYTES.set(self._models.currsize)
