"""The predictor and its batches, on real models."""

import asyncio
import json
import threading
from dataclasses import replace
from types import SimpleNamespace

import pytest

from kshot.models.artifacts.initialization import Initialization, shipped
from kshot.models.examples import Example
from kshot.models.inference.adaptation import Task, adapt
from kshot.runtime.settings import Settings
from kshot.service.batching import Batcher
from kshot.service.http.admission import Admission
from kshot.service.inference.prediction import Predictor, Queries, ReplyOptions, answer_batch
from kshot.service.schemas.predictions import QueriesBody
from kshot.store.errors import BusyError


@pytest.fixture(scope="module")
def model():
    initialization = Initialization.from_bytes(shipped()["sinusoid-maml"].read_bytes())
    return adapt(initialization, [Task([Example([1.0], target=2.0)])])[0][0]


def test_one_models_exception_leaves_its_batch_mates_answered(model):
    broken = replace(model, phi=None)
    batch = [
        Queries(each, model.prepare([[1.0]]), [None], ReplyOptions())
        for each in (model, broken, model)
    ]
    first, failure, last = answer_batch(batch)
    assert isinstance(failure, Exception)
    assert [json.loads(first)] == [json.loads(last)] == model.predict([[1.0]])


def test_a_cheap_request_is_answered_while_a_costly_one_is_being_encoded(model, monkeypatch):
    encoding, release, encode = threading.Event(), threading.Event(), type(model.encoder).encode

    def slow_encode(self, prepared, device):
        if len(prepared) > 1:
            encoding.set()
            release.wait(30)
        return encode(self, prepared, device)

    async def main():
        async def get(version, ticket):
            return model

        predictor, admission = Predictor(SimpleNamespace(get=get)), Admission(Settings())

        def predict(count):
            items = QueriesBody(inputs=[{"features": [1]}] * count).inputs
            return predictor.predict(
                admission.admit(count), SimpleNamespace(size=0), items, ReplyOptions()
            )

        costly = asyncio.ensure_future(predict(500))
        await asyncio.to_thread(encoding.wait)
        await predict(1)
        assert not costly.done()
        release.set()
        await costly
        predictor.stop()

    monkeypatch.setattr(type(model.encoder), "encode", slow_encode)
    asyncio.run(main())


def test_an_item_whose_request_was_cancelled_is_never_worked_on():
    seen, release = [], threading.Event()

    def work(items):
        release.wait(30)
        seen.extend(items)
        return items

    async def main():
        batcher = Batcher(work, 1)
        _, cancelled, last = map(batcher.submit, "abc")
        cancelled.cancel()
        release.set()
        await last
        batcher.stop()

    asyncio.run(main())
    assert seen == ["a", "c"]


def test_a_quiet_caller_is_admitted_while_others_fill_the_service():
    admission = Admission(Settings(max_open_requests=32))
    for tenant in "abcd" * 32:
        admission.admit(tenant)
    admission.admit("quiet")
    with pytest.raises(BusyError, match="the service is at its limit"):
        admission.admit("quiet")
