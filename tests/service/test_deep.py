"""Tasks whose adapters are tuned inside the encoder."""

import pytest
import torch

from harness.samples import characters, inputs_of, texts, wave
from harness.servers import eventually
from kshot.models.artifacts.initialization import CPU, Initialization, shipped
from kshot.models.examples import Example
from kshot.models.inference.adaptation import Task, adapt
from kshot.models.inference.adapted_model import AdaptedModel, outputs_of

THINGS = "invoice parcel password order account refund courier payment address ticket".split()  # noqa: SIM905
TOPICS = ["on my phone", "since last week", "for our office", "in the shop", "after the update"]


def by_detail(first=0):
    """The class hangs on one small word, which frozen embeddings hardly hold."""
    return [
        {"text": f"{word} {thing} {TOPICS[(row + number) % 5]}", "label": f"class_{number}"}
        for number, word in enumerate(["the", "a", "this", "that"])
        for row, thing in enumerate(THINGS[first:] if first else THINGS[:7])
    ]


def adapted(name, support):
    start = Initialization.from_bytes(shipped()[name].read_bytes())
    return adapt(start, [Task([Example(e["text"], e["label"]) for e in support])])[0]


def chance_of_the_truth(predictions, examples):
    return sum(
        score["probability"]
        for prediction, example in zip(predictions, examples, strict=True)
        for score in prediction["scores"]
        if score["label"] == example["label"]
    ) / len(examples)


def test_it_learns_what_frozen_features_miss_and_exports_it(api):
    deep, default = (api.adapt(by_detail(), name) for name in ("text-deep", "text"))
    queries = by_detail(7)
    served = api.predict(deep, inputs_of(queries))
    assert deep["strength"] > 0 and deep["progress"] is None
    assert deep["quality"]["accuracy"] > default["quality"]["accuracy"]
    assert chance_of_the_truth(served, queries) > 0.1 + chance_of_the_truth(
        api.predict(default, inputs_of(queries)), queries
    )
    assert api.predict(deep, [{"text": "Bake the dough for forty minutes"}])[0]["unknown"]
    export = api.http.get(f"/v1/tasks/{deep['id']}/export").content
    offline = AdaptedModel.from_export(export).predict([query["text"] for query in queries])
    assert [p["confidence"] for p in offline] == pytest.approx(
        [p["confidence"] for p in served], abs=0.03
    )


def test_with_too_little_to_hold_out_it_answers_as_the_default_does():
    (deep, report), (default, _) = (adapted(name, texts()[::3]) for name in ("text-deep", "text"))
    queries = ["you billed me two times", "no sign of the box " * 100]
    assert report["strength"] == 0
    for ours, theirs in zip(deep.predict(queries), default.predict(queries), strict=True):
        assert ours["confidence"] == pytest.approx(theirs["confidence"], abs=0.03)


def test_labels_that_mean_nothing_earn_no_quality():
    sentences = [example["text"] for example in by_detail()]
    order = torch.randperm(28, generator=torch.Generator().manual_seed(0)).tolist()
    support = [{"text": sentences[row], "label": place % 4} for place, row in enumerate(order)]
    assert adapted("text-deep", support)[1]["quality"]["accuracy"] < 0.5


def test_tasks_share_a_pass_without_touching_each_other_and_order_changes_nothing():
    supports = by_detail(), by_detail()[:14], by_detail()[::-1]
    models = [adapted("text-deep", support)[0] for support in supports]
    queries = ["that refund in the shop", "a ticket"]
    x = models[0].encoder.encode(queries * 3, CPU)
    together = [output.values.softmax(1) for output in outputs_of(models, x, [2] * 3)]
    for model, shared in zip(models, together, strict=True):
        assert torch.allclose(
            shared, outputs_of([model], x[:2], [2])[0].values.softmax(1), atol=0.03
        )
    assert models[0].to_bytes() == models[2].to_bytes()


def test_an_image_task_reports_progress_and_lets_quick_ones_through(api):
    body = {"support": characters([4] * 4), "initialization": "image-deep"}
    slow = api.http.post("/v1/tasks", json=body).json()
    progress = eventually(lambda: api.settled(slow, 0)["progress"])
    assert progress["stage"] == "tuning" and progress["done"] < progress["total"]
    api.adapt(wave(0)[0], "sinusoid-maml")
    assert api.settled(slow, 0)["status"] == "running"
    assert api.settled(slow, 100)["status"] == "ready"
    answers = api.predict(slow, inputs_of(characters([1] * 4, hand=9)))
    assert [answer["label"] for answer in answers] == ["c0", "c1", "c2", "c3"]
    assert len(api.http.get(f"/v1/tasks/{slow['id']}/export").content) < 2e6


def test_a_task_can_move_to_it_and_be_edited_within_its_limits(embedded):
    path = f"/v1/tasks/{embedded.adapt(by_detail())['id']}"
    moved = embedded.http.patch(f"{path}?wait=100", json={"initialization": "text-deep"}).json()
    assert moved["strength"] > 0
    more = embedded.http.post(f"{path}/examples?wait=100", json={"support": texts()}).json()
    assert embedded.predict(more, [{"text": "I was billed twice"}])[0]["label"] == "billing"
    many = [{"text": f"note {number}", "label": "login"} for number in range(2000)]
    reply = embedded.http.post(f"{path}/examples", json={"support": many})
    assert reply.status_code == 422 and "text-deep" in reply.json()["detail"]
    body = {"support": [{"text": "good", "target": 1}], "initialization": "text-deep"}
    assert "label" in embedded.http.post("/v1/tasks", json=body).json()["detail"]


def test_different_initializations_on_one_encoder_share_its_batch():
    one, other = (adapted("text", support)[0] for support in (texts(), by_detail()))
    assert one.initialization is not other.initialization
    models, x = [one, other, one], one.encoder.encode(["a refund", "that parcel", "hello"], CPU)
    for model, row, shared in zip(models, x, outputs_of(models, x, [1] * 3), strict=True):
        assert torch.allclose(
            shared.values, outputs_of([model], row[None], [1])[0].values, atol=1e-4
        )
