"""Predicting in the API process. Requests for different tasks share an encoder batch."""

import threading
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Any

from cachetools import LRUCache

from models.adapted import AdaptedModel
from models.card import Json
from models.examples import Input
from store import versions
from worker.catalog import Catalog

MODEL_OVERHEAD_BYTES = 16_384


@dataclass(frozen=True)
class Queries:
    model: AdaptedModel
    prepared: list[Any]
    top_k: int | None
    threshold: float
    answers: Future[list[Json]] = field(default_factory=Future)


def size_of(model: AdaptedModel) -> int:
    return MODEL_OVERHEAD_BYTES + sum(weight.nbytes for weight in model.phi.values())


class Predictor:
    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        # Keyed by the version's `pk`, which is never reused, so an entry can't be stale.
        self._models: LRUCache[int, AdaptedModel] = LRUCache(catalog.settings.cache_bytes, size_of)
        self._lock = threading.Lock()
        self._waiting: SimpleQueue[Queries | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._waiting.put(None)
        self._thread.join()

    def model(self, version_pk: int) -> AdaptedModel:
        with self._lock:
            model = self._models.get(version_pk)
        if model is None:
            with self.catalog.database.read() as connection:
                row = versions.weights(connection, version_pk)
            model = AdaptedModel.from_bytes(row.content, self.catalog.load(row.initialization_pk))
            if size_of(model) <= self._models.maxsize:
                with self._lock:
                    self._models[version_pk] = model
        return model

    def submit(
        self, version_pk: int, inputs: Sequence[Input], top_k: int | None, threshold: float
    ) -> Future[list[Json]]:
        """Whatever can be one request's fault, or slow, happens on the caller's thread."""
        model = self.model(version_pk)
        queries = Queries(model, model.prepare(inputs), top_k, threshold)
        model.encoder.load(self.catalog.device)
        self._waiting.put(queries)
        return queries.answers

    def _serve(self) -> None:
        """A batch is what came in during the last one, so a lone request never waits."""
        while True:
            batch = [self._waiting.get() for _ in range(max(1, self._waiting.qsize()))]
            by_encoder = defaultdict(list)
            for queries in filter(None, batch):
                if queries.answers.set_running_or_notify_cancel():
                    by_encoder[queries.model.encoder.key].append(queries)
            for group in by_encoder.values():
                self._answer(group)
            if None in batch:
                return

    def _answer(self, group: list[Queries]) -> None:
        try:
            prepared = [item for queries in group for item in queries.prepared]
            x = group[0].model.encoder.encode(prepared, self.catalog.device)
            for queries, own in zip(group, x.split([len(q.prepared) for q in group]), strict=True):
                queries.answers.set_result(
                    queries.model.answer(own, queries.top_k, queries.threshold)
                )
        except Exception as error:
            for queries in group:
                if not queries.answers.done():
                    queries.answers.set_exception(error)
