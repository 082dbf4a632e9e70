import itertools
import os
import signal

import pytest

from harness.samples import history, texts, wave
from harness.servers import Api, eventually, is_running


def post_history(api, seed):
    ids = []
    for name, rows in itertools.groupby(
        history(seed, tasks=60, rows=20), lambda row: row.pop("task")
    ):
        support = [{"target": row.pop("target"), "features": row} for row in rows]
        ids.append(api.http.put(f"/v1/tasks/{seed}-{name}", json={"support": support}).json()["id"])
    return ids, support


def train(api, wait=100, **body):
    return api.http.post(f"/v1/initializations?wait={wait}", json=body)


def test_a_tenants_tasks_train_an_initialization_that_takes_the_name_if_it_is_better(api):
    ids, support = post_history(api, 1)
    before = api.settled({"id": ids[0]})
    reply = train(api, name="ours", base="tabular", tasks=ids, steps=300)
    assert (reply.status_code, reply.json()["promoted"]) == (201, True), reply.text
    scores = api.http.get("/v1/initializations/ours").json()["scores"]["methods"]
    assert scores["after adaptation"]["mean"] < 0.64 * scores["base"]["mean"]
    assert api.adapt(support, "ours")["initialization"] == reply.json()["initialization"]
    assert api.settled(before) == before


def test_a_result_that_is_no_better_is_kept_by_its_version_alone(embedded):
    ids = [embedded.adapt(wave(seed)[0], "sinusoid-maml")["id"] for seed in range(8)]
    done = train(embedded, name="same", base="sinusoid-maml", tasks=ids, steps=0).json()
    assert (done["status"], done["promoted"]) == ("ready", False), done
    assert embedded.http.get("/v1/initializations/same").status_code == 404
    assert embedded.adapt(wave(9)[0], done["initialization"])["status"] == "ready"


def test_a_mixture_trained_from_a_plain_base_reports_responsibilities(embedded):
    ids = [embedded.adapt(wave(seed)[0], "sinusoid-maml")["id"] for seed in range(8)]
    done = train(
        embedded, name="mixed", base="sinusoid-maml", tasks=ids, learner="mixture", steps=0
    ).json()
    responsibilities = embedded.adapt(wave(9)[0], done["initialization"])["responsibilities"]
    assert (len(responsibilities), sum(responsibilities)) == (3, pytest.approx(1))


@pytest.mark.parametrize(
    ("fields", "place"),
    [
        ({"base": "nothing"}, "base"),
        ({"learner": "magic"}, "learner"),
        ({"tasks": ["none"]}, "tasks[0]"),
    ],
)
def test_a_training_that_can_not_start_is_refused_by_its_place(embedded, fields, place):
    reply = train(embedded, **{"name": "a", "base": "text"} | fields)
    assert (reply.status_code, reply.json()["detail"].partition(":")[0]) == (422, place)


def test_training_on_text_tasks_gives_an_initialization_and_too_few_fail_with_the_reason(embedded):
    ids = [embedded.adapt(texts()[n % 2 :])["id"] for n in range(6)]
    done = train(embedded, name="desk", base="text", tasks=ids, steps=2).json()
    task = embedded.adapt(texts(), done["initialization"])
    assert embedded.predict(task, [{"text": "my parcel is lost"}])[0]["label"] == "delivery"
    assert "too few" in train(embedded, name="desk", base="text", tasks=ids[:1]).json()["error"]


def test_a_training_resumes_after_a_crash_holds_nothing_up_and_can_be_cancelled(tmp_path):
    with Api(tmp_path, lease_seconds=2) as api:
        _, support = post_history(api, 2)
        path = train(api, 0, name="long", base="tabular", learner="maml", steps=2000).headers[
            "Location"
        ]

        def step():
            progress = api.http.get(path).json()["progress"]
            return progress["done"] if progress and "Training" in progress["stage"] else 0

        eventually(lambda: step() > 100)  # Past the first validation, which leaves a checkpoint.
        assert api.adapt(support)["status"] == "ready"
        (first,) = api.children()
        os.kill(first, signal.SIGKILL)
        eventually(lambda: api.children() not in ([], [first]))
        stalled = step()
        assert eventually(lambda: (now := step()) != stalled and now) > 100
        assert api.http.delete(path).status_code == 204
        (second,) = api.children()
        eventually(lambda: not is_running(second))
        assert api.http.get("/v1/trainings").json()["items"] == []
        assert api.http.get("/v1/initializations/long").status_code == 404
