"""Predicting in the API process. Requests for different tasks share an encoder batch."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from starlette.concurrency import run_in_threadpool

from kshot.models.examples import Input, Json
from kshot.models.inference.adapted_model import AdaptedModel, outputs_of
from kshot.service import metrics
from kshot.service.batching import Batcher
from kshot.service.inference.model_cache import ModelCache

BATCH_COST = 128
LINGER_SECONDS = 0.002
"""Under load, a batch that starts early is small, and competes with the requests being read."""


class Queries(NamedTuple):
    model: AdaptedModel
    prepared: list[Any]
    top_k: int | None
    threshold: float


def answer_all(batch: list[Queries]) -> list[list[Json] | Exception]:
    """An encoder's failure reaches only the requests that share it."""
    answers: list[list[Json] | Exception] = [[] for _ in batch]
    by_encoder = defaultdict(list)
    for index, queries in enumerate(batch):
        by_encoder[queries.model.encoder.key].append(index)
    for group in by_encoder.values():
        models = [batch[index].model for index in group]
        prepared = [item for index in group for item in batch[index].prepared]
        metrics.PREDICTION_BATCH.observe(len(prepared))
        try:
            x = models[0].encoder.encode(prepared, models[0].initialization.device)
            outputs = outputs_of(models, x, [len(batch[index].prepared) for index in group])
            for index, own in zip(group, outputs, strict=True):
                model, _, top_k, threshold = batch[index]
                answers[index] = model.answer(own, top_k, threshold)
        except Exception as error:
            for index in group:
                answers[index] = answers[index] or error
    return answers


class Predictor:
    def __init__(self, models: ModelCache) -> None:
        self.models = models
        self._batcher = Batcher(answer_all, BATCH_COST, LINGER_SECONDS)
        self.stop = self._batcher.stop

    async def predict(
        self,
        tenant: str,
        version_pk: int,
        inputs: Sequence[Input],
        top_k: int | None,
        threshold: float,
    ) -> list[Json]:
        """A large request goes in portions, between which the others get their turn."""
        model = await self.models.get(version_pk)
        encoder, sizes = model.encoder, [len(value) for value in inputs]
        answers = []
        for part in encoder.chunks(sizes, BATCH_COST):
            if encoder.kind == "text":  # Nothing to decode, so not worth a thread.
                prepared = model.prepare(inputs[part], part.start)
            else:
                prepared = await run_in_threadpool(model.prepare, inputs[part], part.start)
            effort = sum(map(encoder.cost, sizes[part]))
            answers += await self._batcher.submit(
                Queries(model, prepared, top_k, threshold), tenant, effort
            )
        return answers
