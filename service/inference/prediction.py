"""Predicting in the API process. Requests for different tasks share an encoder batch."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from pydantic_core import to_json
from torch import Tensor

from kshot.models.errors import InputError
from kshot.models.examples import Label
from kshot.models.inference.adapted_model import AdaptedModel, outputs_of
from kshot.models.task_types.base import UNKNOWN_THRESHOLD, Output
from kshot.runtime.process import sharing_the_gil
from kshot.service import metrics
from kshot.service.batching import Batcher
from kshot.service.cancellation import CancellableList
from kshot.service.http.admission import Ticket
from kshot.service.inference.model_cache import ModelCache
from kshot.service.schemas.examples import ExampleBody, InputBody, check_kind
from kshot.store.database import Row

BATCH_COST = 128
"""Costs are in the unit of `Encoder.cost`, where encoding one sentence takes 1."""
MAX_INTERACTIVE_COST = 32
"""A request that costs more goes to a second thread, so that it delays no cheap one."""
MAX_INLINE_SIZE = 1000
"""Preparing this many characters or cells takes less time than handing them to a thread."""
SCORES_PER_COST = 500
MODEL_BYTES_PER_COST = 2**22
SCORE_BYTES = 48
"""A score in a reply has up to this many bytes besides its label."""
NEIGHBOR_BYTES = 256
LINGER_SECONDS = 0.002
"""Under load, a batch that starts early is small, and competes with the requests being read."""


class ReplyOptions(NamedTuple):
    top_k: int | None = None
    threshold: float = UNKNOWN_THRESHOLD
    explain: int = 0


class Queries(NamedTuple):
    model: AdaptedModel
    prepared: list[Any]
    ids: list[Label | None]
    options: ReplyOptions

    def reply(self, output: Output, x: Tensor, end: int) -> bytes:
        """Return the predictions' JSON objects, joined by commas.

        The encoded queries are the rows of the batch `x` that come just before `end`.
        """
        answers = self.model.answer(output, self.options.top_k, self.options.threshold)
        if self.options.explain:
            neighbors = self.model.neighbors(x[end - len(answers) : end], self.options.explain)
            answers = [a | {"neighbors": own} for a, own in zip(answers, neighbors, strict=True)]
        pairs = zip(self.ids, answers, strict=True)
        return to_json([each if id is None else {"id": id, **each} for id, each in pairs])[1:-1]


def answer_together(group: list[Queries]) -> list[bytes | Exception]:
    """Answer requests that share an encoder."""
    models = [queries.model for queries in group]
    prepared = [item for queries in group for item in queries.prepared]
    metrics.PREDICTION_BATCH.observe(len(prepared))
    try:
        x = models[0].encoder.encode(prepared, models[0].initialization.device)
        sizes = [len(queries.prepared) for queries in group]
        parts = zip(group, outputs_of(models, x, sizes), accumulate(sizes), strict=True)
        return [queries.reply(output, x, end) for queries, output, end in parts]
    except Exception as error:
        if len(group) == 1:
            return [error]
    # Each request is tried alone, so that only the one at fault fails.
    return [answer_together([queries])[0] for queries in group]


def answer_batch(batch: list[Queries]) -> list[bytes | Exception]:
    by_encoder = defaultdict(list)
    for index, queries in enumerate(batch):
        by_encoder[queries.model.encoder.key].append(index)
    answers: dict[int, bytes | Exception] = {}
    for indices in by_encoder.values():
        answers.update(zip(indices, answer_together([batch[i] for i in indices]), strict=True))
    return [answers[index] for index in range(len(batch))]


class Predictor:
    def __init__(self, models: ModelCache) -> None:
        self.models = models
        self._interactive = Batcher(answer_batch, BATCH_COST, LINGER_SECONDS)
        self._bulk = Batcher(sharing_the_gil()(answer_batch), BATCH_COST, LINGER_SECONDS)

    def stop(self) -> None:
        self._interactive.stop()
        self._bulk.stop()

    async def predict(
        self,
        ticket: Ticket,
        version: Row,
        items: Sequence[InputBody | ExampleBody],
        options: ReplyOptions,
        place: str = "inputs",
    ) -> list[bytes]:
        """Return the predictions as runs of JSON objects.

        A large request goes through the encoder in chunks, between which others get their turn.
        Errors name the items as being in the list `place`.
        """
        model = await self.models.get(version, ticket)
        check_kind(items, model.encoder.kind, "the task", place)
        inputs, labels = [query.input for query in items], model.task_type.classes
        encoder = model.encoder
        sizes = [encoder.size(value) for value in inputs]
        scores = min(options.top_k or len(labels), len(labels))
        self._reserve_reply(ticket, labels, len(inputs), scores, options.explain)
        answer_cost = scores / SCORES_PER_COST + version.size / MODEL_BYTES_PER_COST
        if options.explain:
            model.check_explains()
            answer_cost = 2 * answer_cost + options.explain / SCORES_PER_COST
        encoding_cost = sum(map(encoder.cost, sizes))
        cost = encoding_cost + len(inputs) * answer_cost
        batcher = self._interactive if cost <= MAX_INTERACTIVE_COST else self._bulk
        answers = []
        for part in encoder.chunks(sizes, BATCH_COST * encoding_cost / cost):
            if sum(sizes[part]) <= MAX_INLINE_SIZE and not model.initialization.modality.binary:
                prepared = model.prepare(inputs[part], part.start, place)
            else:
                chunk = CancellableList(inputs[part])
                prepared = await ticket.run(model.prepare, chunk, part.start, place)
            weight = sum(encoder.cost(size) + answer_cost for size in sizes[part])
            queries = Queries(model, prepared, [query.id for query in items[part]], options)
            answers.append(await batcher.submit(queries, ticket.account, weight))
        return answers

    def _reserve_reply(
        self, ticket: Ticket, labels: Sequence[Label], queries: int, scores: int, neighbors: int
    ) -> None:
        """Refuse a reply that would be too large, before any of it is computed."""
        if queries * (scores + neighbors) <= SCORES_PER_COST:
            return
        longest = sorted(len(to_json(label)) for label in labels)[-scores:] or [0]
        size = queries * (sum(longest) + longest[-1] + scores * SCORE_BYTES)
        size += queries * neighbors * (longest[-1] + NEIGHBOR_BYTES)
        if size > (limit := self.models.registry.settings.max_reply_bytes):
            raise InputError(
                f"the reply could have {size:,} bytes, more than the limit of {limit:,}; "
                "ask for fewer scores or neighbors, or send fewer queries in a call",
                "top_k",
            )
        ticket.reserve(2 * size)  # The runs are in memory beside the joined reply.
