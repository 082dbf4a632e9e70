"""The two clients against a real service."""

import asyncio
import inspect
import io
import json
import re
from datetime import date, datetime

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import kshot
from harness.samples import character, texts, wave
from kshot.client import (
    AsyncClient,
    Client,
    InvalidRequestError,
    NotFoundError,
    PreconditionError,
    connection,
)
from kshot.client.inputs import as_examples, as_input


@pytest.fixture
def client(embedded):
    with Client(embedded.url) as client:
        yield client


async def result(value):
    """Return what a method of either client gives, with a list for an iterator."""
    if inspect.isasyncgen(value):
        return [each async for each in value]
    if inspect.isgenerator(value):
        return list(value)
    return await value if inspect.isawaitable(value) else value


async def use_every_route(client, id):
    pool = [{"id": "u1", "text": "I was billed again"}, {"id": "u2", "text": "no parcel yet"}]
    task = await result(client.adapt(texts(), id, unlabeled=pool, metadata={"team": 7}))
    assert (task.status, task.example_count, task.metadata) == ("ready", 9, {"team": 7})
    assert isinstance(task.created_at, datetime)
    assert task.quality.classes[0].label == "billing"
    (answer,) = await result(task.predict({"id": 5, "text": "where is my parcel?"}, explain=1))
    assert (answer.id, answer.label, answer.value, answer.version) == (5, "delivery", None, 1)
    assert answer.scores[0].label == answer.neighbors[0].label == "delivery"
    assert {each.id for each in await result(task.suggestions(2))} == {"u1", "u2"}

    stale = task.etag
    await result(task.edit([{"id": "u1", "label": "billing"}], if_match=stale))
    with pytest.raises(PreconditionError):
        await result(task.remove("u2", if_match=stale))
    await result(task.add(["my code is rejected"], labels=["login"]))
    await result(task.remove("u2"))
    await result(task.configure(labels={"login": "access"}))
    assert (await result(task.example("u1"))).label == "billing"
    assert len(await result(task.examples(label="access"))) == 4
    assert [each.version for each in await result(task.versions())] == [5, 4, 3, 2, 1]
    old, new = await result(task.evaluate(texts(), versions=[1, 5]))
    assert (old.accuracy, new.unseen, new.broken) == (1, 3, 3)
    path = await result(task.export(f"{id}.safetensors", version=1))
    assert path.stat().st_size

    other = await result(client.adapt(wave(0)[0], initialization="sinusoid-maml", wait=False))
    assert (await result(other.wait())).status == "ready"
    assert [each.id for each in await result(client.tasks(prefix=id))] == [id]
    assert "text" in {each.name for each in await result(client.initializations())}
    assert (await result(client.initialization("text"))).kind == "text"
    training = await result(client.train(id, "sinusoid-maml", tasks=[other.id], wait=False))
    assert (await result(client.training(training.id))).name == id
    assert training.id in {each.id for each in await result(client.trainings())}
    await result(client.delete_training(training.id))
    with pytest.raises(NotFoundError):
        await result(client.delete_initialization("absent"))
    assert await result(client.is_alive())
    assert await result(client.is_ready())
    assert "kshot" in await result(client.metrics())
    await result(task.delete())
    with pytest.raises(NotFoundError) as caught:
        await result(task.refresh())
    assert (caught.value.status, "no such task" in caught.value.detail) == (404, True)
    await result(client.close())


@pytest.mark.parametrize("kind", [Client, AsyncClient])
def test_each_client_covers_every_route_of_the_openapi_document(
    embedded, kind, monkeypatch, tmp_path
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(connection, "PAGE_SIZE", 2)
    sent = set()

    def record(request):
        sent.add(f"{request.method} {request.url.path}")
        return result(None) if kind is AsyncClient else None

    client = kind(embedded.url, event_hooks={"request": [record]})
    asyncio.run(use_every_route(client, f"routes-{kind.__name__}"))
    paths = embedded.http.get("/openapi.json").json()["paths"]
    routes = [f"{method.upper()} {path}" for path in paths for method in paths[path]]
    patterns = {route: re.compile(re.sub(r"\{\w+\}", "[^/]+", route)) for route in routes}
    assert [route for route in routes if not any(map(patterns[route].fullmatch, sent))] == []


def test_an_image_gets_one_answer_in_every_form_from_the_service_and_its_export(client, tmp_path):
    for name in range(2):
        (tmp_path / f"{name}.png").write_bytes(character(name, 0))
    task = client.adapt(sorted(tmp_path.iterdir()), labels=np.arange(2), initialization="omniglot")
    content = character(1, 5)
    (path := tmp_path / "query").write_bytes(content)
    image = Image.open(io.BytesIO(content))
    turned = image.transpose(Image.Transpose.ROTATE_90)
    turned.getexif()[0x0112] = 6
    forms = [content, path, image, image.convert("CMYK"), turned, {"image": path, "note": 1}]
    for model in (task, kshot.load(task.export(tmp_path / "task"))):
        answers = model.predict(forms)
        assert [answer.label for answer in answers] == [1] * len(forms)
        assert np.ptp([answer.confidence for answer in answers]) < 0.03
        bad = [str(tmp_path / "0.png"), tmp_path / "absent", b"junk", None, content]
        *refused, good = model.predict(bad, errors="return")
        assert "pathlib.Path" in refused[0].error
        assert all(each.error and each.label is None for each in refused)
        assert good.label == 1


def test_a_data_frame_is_a_table_whose_answers_do_not_leak(client):
    frame = pd.DataFrame(
        {
            "spend": [1.0, 2, None, 4, 20, 21, 22, 23],
            "plan": pd.array(["a", "b", None, "a"] * 2, "string"),
            "churned": [False] * 4 + [True] * 4,
        }
    )
    task = client.adapt(frame, labels=frame["churned"])
    assert (task.columns, task.labels) == (["plan", "spend"], [0, 1])
    assert [answer.label for answer in task.predict(frame.iloc[[0, -1]])] == [False, True]
    assert json.loads(json.dumps(task))["id"] == task.id


def test_many_inputs_keep_their_order_and_an_error_names_the_callers_place(client):
    task = client.adapt(wave(0)[0], initialization="sinusoid-maml")
    inputs = [{"id": number, "features": [number / 200]} for number in range(1000)]
    assert [answer.id for answer in task.predict_iter(iter(inputs))] == [*range(1000)]
    inputs[700], inputs[701], inputs[999] = [1, 2], [float("inf")], object()
    answers = task.predict(inputs, errors="return")
    assert [n for n, answer in enumerate(answers) if answer.id != n] == [700, 701, 999]
    assert "finite" in answers[701].error
    with pytest.raises(InvalidRequestError, match=r"^inputs\[700\]"):
        task.predict(inputs[:701])
    assert task.predict([]) == []


def test_an_id_of_dots_names_no_other_route(client):
    task = client.adapt(wave(0)[0], initialization="sinusoid-maml")
    with pytest.raises(InvalidRequestError):
        task.remove("..")
    assert task.refresh().status == "ready"


@pytest.mark.parametrize(
    ("value", "kind", "item"),
    [
        (np.str_("hello"), None, {"text": "hello"}),
        ({"text": "a", "price": np.int64(3)}, None, {"features": {"text": "a", "price": 3}}),
        ({"text": "a", "price": 3, "id": 1.0}, "text", {"id": 1, "text": "a"}),
        (
            {"day": date(2025, 1, 2), "n": pd.NaT},
            None,
            {"features": {"day": "2025-01-02", "n": None}},
        ),
        (np.array([1, np.nan]), None, {"features": [1, None]}),
        ({"audio": b"RIFF"}, None, {"audio": b"RIFF"}),
        (b"RIFF", "audio", {"audio": b"RIFF"}),
    ],
)
def test_python_values_become_the_apis_inputs(value, kind, item):
    assert as_input(value, kind) == item


def test_answers_of_a_kind_that_the_client_does_not_know_pass_through():
    examples = [{"text": "a", "labels": ["x", "y"]}, {"trajectory": {"rewards": [1]}}]
    assert as_examples(examples, "support") == examples
