"""Listing, pinning and comparing the versions of a task."""

import uuid

import numpy as np
import pytest

from harness.samples import inputs_of, texts, wave
from kshot.models.examples import Example
from kshot.models.inference.adapted_model import AdaptedModel
from kshot.service.inference.evaluation import score_versions

QUERY = {"inputs": [{"features": [1]}]}


class Waves:
    """A task whose every version is another sinusoid."""

    def __init__(self, api, count):
        self.http, self.path, self.count = api.http, f"/v1/tasks/{uuid.uuid4().hex}", 0
        self.edit(count)

    def put(self, support):
        body = {"support": support, "initialization": "sinusoid-maml"}
        return self.http.put(f"{self.path}?wait=60", json=body).json()

    def edit(self, count):
        for _ in range(count):
            self.count += 1
            self.put(wave(self.count)[0])

    def ask(self, **parameters):
        return self.http.post(f"{self.path}/predictions", json=QUERY, params=parameters)

    def pin(self, number):
        return self.http.patch(self.path, json={"live_version": number})

    def versions(self):
        items = self.http.get(f"{self.path}/versions").json()["items"]
        return {item["version"]: item["live"] for item in items}


def test_a_pinned_version_answers_through_edits_and_is_not_pruned(api):
    task = Waves(api, 2)
    assert (task.pin(1).json()["live_version"], task.versions()) == (1, {2: False, 1: True})
    task.edit(6)
    assert list(task.versions()) == [8, 7, 6, 5, 4, 1]
    assert [task.pin(number).status_code for number in (2, 9)] == [410, 404]
    assert task.ask().json()["version"] == 1
    assert [(task.pin(n), task.ask().json()["version"])[1] for n in (5, None)] == [5, 8]


def test_a_version_that_has_just_answered_on_any_replica_is_not_pruned(api):
    task = Waves(api, 3)
    other = getattr(api, "other", api).http
    newest = other.post(f"{task.path}/predictions", json=QUERY).json()
    older = other.post(f"{task.path}/predictions?version=1", json=QUERY).json()
    task.edit(5)
    assert list(task.versions()) == [8, 7, 6, 5, 4, 3, 1]
    assert [task.ask(version=number).json() for number in (1, 3)] == [older, newest]
    assert [task.ask(version=number).status_code for number in (2, 9)] == [410, 404]


def test_a_reply_says_when_the_newest_version_failed(embedded):
    task = Waves(embedded, 1)
    assert "warnings" not in task.ask().json()
    assert task.put([{"features": [1e5], "target": 1e5}])["status"] == "failed"
    assert "version 2 failed, so version 1 answered" in task.ask().json()["warnings"][0]
    assert "warnings" not in task.ask(version=1).json()
    assert task.pin(2).status_code == 409


def test_any_version_can_be_exported(embedded):
    task = Waves(embedded, 2)
    model = AdaptedModel.from_export(task.http.get(f"{task.path}/export?version=1").content)
    (expected,) = task.ask(version=1).json()["predictions"]
    assert model.predict([[1.0]])[0]["value"] == pytest.approx(expected["value"], abs=1e-4)
    both = task.http.post(f"{task.path}/predictions?version=1", json=QUERY | {"version": 2})
    assert both.status_code == 422


def test_the_ids_of_inputs_are_echoed_across_chunks(embedded):
    inputs = [{"features": [n / 100], "id": n if n % 2 else f"q {n}"} for n in range(600)]
    task = embedded.adapt(wave(0)[0], "sinusoid-maml")
    *named, plain = embedded.predict(task, [*inputs, {"features": [1]}])
    assert ([each["id"] for each in named], "id" in plain) == ([q["id"] for q in inputs], False)


def test_an_evaluation_compares_versions_on_the_same_examples(api):
    task, tests = api.adapt(texts()), texts()
    path = f"/v1/tasks/{task['id']}"
    api.http.patch(path, json={"live_version": 1})
    task = api.http.patch(f"{path}/examples?wait=60", json={"remove_labels": ["login"]}).json()
    new, old = api.http.get(f"{path}/versions").json()["items"]
    assert (old["example_count"], new["example_count"], new["quality"]) == (9, 6, task["quality"])
    assert old["created_at"] < new["created_at"] < old["expires_at"]

    def evaluate(**body):
        return api.http.post(f"{path}/evaluations", json={"examples": tests} | body)

    first, second = evaluate().json()["items"]
    assert first == {"version": 1, "accuracy": 1, "interval": [0.7008, 1], "unseen": 0}
    assert second == second | {"accuracy": 0.6667, "difference": -0.3333, "unseen": 3, "broken": 3}
    assert [item.get("fixed") for item in evaluate(versions=[2, 1]).json()["items"]] == [None, 3]
    assert evaluate(versions=[1, 3]).status_code == 404
    for bad in ({"label": None}, {"target": 1}, {"text": None, "features": [1], "label": "a"}):
        detail = evaluate(examples=[inputs_of(tests)[0] | bad]).json()["detail"]
        assert "examples[0]" in detail
    assert api.settled(task) == task


def test_an_evaluation_of_targets_gives_their_rmse(embedded):
    task, (_, queries, truth) = Waves(embedded, 2), wave(2)
    examples = [query | {"target": y} for query, y in zip(queries, truth.tolist(), strict=True)]
    body = {"examples": examples, "versions": [1, 2]}
    first, second = task.http.post(f"{task.path}/evaluations", json=body).json()["items"]
    answers = task.http.post(f"{task.path}/predictions", json={"inputs": queries}).json()
    errors = [each["value"] for each in answers["predictions"]] - truth
    assert second["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)), abs=1e-4)
    low, high = second["difference_interval"]
    assert low < second["rmse"] - first["rmse"] < high < 0


@pytest.mark.parametrize("count", [20, 200])
def test_the_interval_of_a_paired_difference_holds_the_truth_95_times_in_100(count):
    random, examples, hits = np.random.default_rng(0), [Example("", "yes")] * count, []
    outcomes = np.array([["yes", "yes"], ["no", "no"], ["no", "yes"], ["yes", "no"]])
    for _ in range(500):
        labels = random.choice(outcomes, count, p=[0.7, 0.15, 0.1, 0.05]).T
        scores = score_versions(examples, [[{"label": a} for a in own] for own in labels])
        low, high = scores[1]["difference_interval"]
        hits.append(low <= 0.05 <= high)
    assert 0.93 <= np.mean(hits) <= 0.995
