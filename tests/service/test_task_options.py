"""A task's options through create, PUT and PATCH, and what they do to its answers."""

import json
import uuid

import numpy as np
import pytest

from harness.samples import character, texts, wave

QUERY = [{"text": "something is wrong"}]


def new_path():
    return f"/v1/tasks/{uuid.uuid4().hex}"


def patch(api, task, suffix="", **body):
    return api.http.patch(f"/v1/tasks/{task['id']}{suffix}?wait=60", json=body)


def probabilities(api, task):
    (answer,) = api.predict(task, QUERY)
    return {score["label"]: score["probability"] for score in answer["scores"]}


def test_only_an_option_that_affects_the_model_makes_a_version(api):
    path, support = new_path(), {"support": texts()}

    def send(method, **body):
        return api.http.request(method, f"{path}?wait=60", json=body).json()

    task = send("PUT", **support, metadata={"team": ["a", 1]})
    assert (task["type"], task["priors"], task["descriptions"]) == (
        "classification",
        "observed",
        {},
    )
    ids = api.http.get(f"{path}/examples").json()
    assert send("PUT", **support, type="classification", priors="observed") == task
    assert send("PATCH", priors=None, descriptions={"login": None}, column_types={}) == task
    assert send("PATCH", metadata=[1, 2]) == task | {"metadata": [1, 2]}
    assert send("PUT", **support, priors="equal")["version"] == 2
    task = send("PATCH", descriptions={"login": "passwords"})
    assert (task["version"], task["priors"], task["metadata"]) == (3, "equal", [1, 2])
    assert len(send("PATCH", descriptions={"billing": "money"})["descriptions"]) == 2
    task = send("PUT", **support)
    assert (task["version"], task["priors"], task["descriptions"]) == (5, "observed", {})
    assert api.http.get(f"{path}/examples").json() == ids


def test_stated_priors_multiply_the_odds(embedded):
    task = embedded.adapt(texts())
    even = probabilities(embedded, task)
    patch(embedded, task, priors={"billing": 0.9})
    skewed = probabilities(embedded, task)
    odds = [shares["billing"] / shares["login"] for shares in (even, skewed)]
    assert odds[1] / odds[0] == pytest.approx(18, rel=1e-3)


def test_probabilities_of_rows_follow_the_base_rate(embedded):
    rows = [{"features": row} for row in np.random.default_rng(0).normal(size=(300, 2)).tolist()]
    task = embedded.adapt([row | {"label": int(n < 10)} for n, row in enumerate(rows[:200])])

    def mean_probability():
        scores = [s for answer in embedded.predict(task, rows[200:]) for s in answer["scores"]]
        return np.mean([score["probability"] for score in scores if score["label"] == 1])

    assert mean_probability() == pytest.approx(0.05, abs=0.03)
    patch(embedded, task, priors="equal")
    assert mean_probability() > 0.3


def test_shares_and_descriptions_follow_their_labels(embedded):
    support = [*texts(), {"text": "the app crashes", "label": "bug"}]
    priors = {"billing": 0.1, "bug": 0.2, "delivery": 0.3, "login": 0.4}
    descriptions = {"billing": "money", "bug": "crashes", "login": "passwords"}
    task = embedded.adapt(support, priors=priors, descriptions=descriptions)
    task = patch(embedded, task, labels={"login": "bug", "billing": 7}).json()
    assert task["priors"] == pytest.approx({"7": 0.1, "bug": 0.6, "delivery": 0.3})
    assert task["descriptions"] == {"7": "money", "bug": "crashes"}
    task = patch(embedded, task, "/examples", remove_labels=["bug"]).json()
    assert task["priors"] == pytest.approx({"7": 0.25, "delivery": 0.75})
    assert task["descriptions"] == {"7": "money"}
    new = [{"text": "buy cheap watches", "label": "spam"}]
    assert "nothing for the label 'spam'" in patch(embedded, task, "/examples", upsert=new).text
    reply = patch(embedded, task, "/examples", upsert=new, priors={"spam": 0.01})
    assert reply.json()["labels"] == [7, "delivery", "spam"]


ROWS = [{"features": {"zip": "north", "n": n}, "target": n} for n in range(4)]
REFUSED = [
    (texts(), {"priors": "even"}, "priors"),
    (texts(), {"priors": {"login": 0}}, "priors.login"),
    (texts(), {"priors": {"logon": 0.1}}, "priors.logon"),
    (texts(), {"priors": {"login": 1}}, "priors"),
    (texts(), {"column_types": {"a": "date"}}, "column_types"),
    (texts(), {"type": "ranking"}, "type"),
    (texts(), {"metadata": "é" * 2048}, "metadata"),
    (texts(), {"metadata": [float("nan")]}, "metadata"),
    (texts(), {"metadata": "\ud83d"}, "metadata"),
    (texts(), {"metadata": json.loads("[" * 300 + "]" * 300)}, "metadata"),
    (texts(), {"target_precision": 1}, "target_precision"),
    (texts(), {"classes": [17]}, "classes"),
    (ROWS, {"target_precision": 0.9}, "target_precision"),
    (ROWS, {"classes": ["a"]}, "classes"),
    (ROWS, {"priors": "equal"}, "priors"),
    (
        [{"features": [0], "label": "a"}, {"features": [1], "label": "b"}],
        {"descriptions": {"a": "b"}},
        "descriptions",
    ),
    (ROWS, {"column_types": {"zip": "colour"}}, "column_types.zip"),
]


@pytest.mark.parametrize(("support", "options", "place"), REFUSED)
def test_a_bad_option_is_refused_by_its_place_and_changes_nothing(
    embedded, support, options, place
):
    task = embedded.adapt(support)
    for method, body in (("PUT", {"support": support} | options), ("PATCH", options)):
        reply = embedded.http.request(
            method,
            f"/v1/tasks/{task['id']}",
            content=json.dumps(body),
            headers={"Content-Type": "application/json"},
        )
        assert (reply.status_code, reply.json()["detail"].split(": ")[0]) == (422, place)
    assert embedded.settled(task) == task


def test_a_type_that_the_examples_contradict_is_refused(embedded):
    reply = embedded.http.post("/v1/tasks", json={"support": texts(), "type": "regression"})
    assert (
        reply.json()["detail"]
        == "support[0]: the task's type is regression, so this needs a target"
    )


def test_blank_answers_make_unlabelled_examples_which_are_counted(embedded):
    support, queries, _ = wave(0)
    blank = [queries[0] | {"target": None}, queries[1] | {"label": " "}]
    task = embedded.adapt([*blank, *support], "sinusoid-maml", unlabeled=queries[2:3])
    assert (task["example_count"], task["unlabeled_count"], task["priors"]) == (10, 3, None)
    plain = embedded.adapt(support, "sinusoid-maml")
    assert embedded.predict(task, queries) == embedded.predict(plain, queries)


def test_a_form_takes_options_as_json_and_unlabelled_files(embedded):
    files = [(name, ("1.png", character(n, 0))) for n, name in enumerate(["a", "b", "unlabeled"])]
    options = {"priors": {"a": 0.2}, "metadata": {"from": ["form"]}}
    data = {name: json.dumps(value) for name, value in options.items()}
    path = f"{new_path()}?wait=60"
    task = embedded.http.put(path, files=files, data=data | {"initialization": "omniglot"}).json()
    assert task == task | options | {"labels": ["a", "b"], "unlabeled_count": 1, "status": "ready"}
    data = {"initialization": "omniglot", "priors": "equal"}
    assert embedded.http.put(path, files=files, data=data).json()["priors"] == "equal"


def test_the_command_line_sends_priors(embedded, tmp_path):
    (tmp_path / "a.csv").write_text('text,label\nyes,"a,b=c"\nno,d\n')
    done = embedded.run("adapt", tmp_path / "a.csv", "--priors", "a,b=c=0.2, d=.8")
    assert json.loads(done.stdout)["priors"] == {"a,b=c": 0.2, "d": 0.8}
