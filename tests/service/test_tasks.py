import uuid

import numpy as np
import pytest

from harness.samples import characters, inputs_of, texts, wave
from harness.servers import eventually

SINUSOID = "sinusoid-maml"


def sinusoid(seed):
    return {"initialization": SINUSOID, "support": wave(seed)[0]}


def new_path():
    return f"/v1/tasks/{uuid.uuid4().hex}"


def test_sinusoids_are_learned_from_ten_points(api):
    errors = []
    for support, queries, truth in map(wave, range(40)):
        predictions = api.predict(api.adapt(support, SINUSOID), queries)
        errors.append(np.mean((np.array([p["value"] for p in predictions]) - truth) ** 2))
    assert np.mean(errors) <= 0.35


@pytest.mark.parametrize("initialization", ["omniglot-maml", "omniglot"])
@pytest.mark.parametrize("shots", [[1] * 5, [1, 4, 2], [1, 2, 3] * 4])
def test_characters_are_learned_for_any_ways_and_shots(api, initialization, shots):
    queries = characters([2] * len(shots), hand=100)
    predictions = api.predict(api.adapt(characters(shots), initialization), inputs_of(queries))
    assert (
        np.mean([p["label"] == q["label"] for p, q in zip(predictions, queries, strict=True)])
        >= 0.9
    )


def test_a_task_is_accepted_at_once_and_found_at_its_location(api):
    reply = api.http.post("/v1/tasks", json=sinusoid(0))
    assert (reply.status_code, reply.json()["status"], reply.json()["ready_version"]) == (
        202,
        "queued",
        None,
    )
    task = api.http.get(reply.headers["Location"], params={"wait": 60}).json()
    assert (task["status"], task["version"], task["ready_version"]) == ("ready", 1, 1)
    assert task["initialization"].startswith(f"{SINUSOID}@")


def test_an_idempotency_key_makes_one_task_and_refuses_another_body(api):
    key = {"Idempotency-Key": uuid.uuid4().hex}
    first, again, other = (
        api.http.post("/v1/tasks", json=sinusoid(n), headers=key) for n in (1, 1, 2)
    )
    assert first.json()["id"] == again.json()["id"]
    assert other.status_code == 422
    assert "Idempotency-Key" in other.json()["detail"]


def test_put_makes_a_version_only_for_another_support_set(api):
    path, reordered = new_path(), sinusoid(1)
    reordered["support"].reverse()
    bodies = (sinusoid(1), reordered, sinusoid(2))
    assert [api.http.put(f"{path}?wait=60", json=b).json()["ready_version"] for b in bodies] == [
        1,
        1,
        2,
    ]


def test_no_replica_answers_from_a_replaced_or_deleted_task(distributed):
    one, other, task = distributed, distributed.other, {"id": uuid.uuid4().hex}
    path, queries = f"/v1/tasks/{task['id']}", wave(0)[1]
    for seed in (1, 2, 3):
        one.http.put(f"{path}?wait=60", json=sinusoid(seed))
        assert other.predict(task, queries) == one.predict(
            one.adapt(wave(seed)[0], SINUSOID), queries
        )
        if seed == 2:
            assert one.http.delete(path).status_code == 204
            assert (
                other.http.post(f"{path}/predictions", json={"inputs": queries}).status_code == 404
            )


def test_listing_by_cursor_gives_every_task_once(api):
    made = [api.http.post("/v1/tasks", json=sinusoid(seed)).json()["id"] for seed in range(5)]
    first = api.http.get("/v1/tasks?limit=3").json()
    second = api.http.get("/v1/tasks", params={"limit": 3, "cursor": first["next_cursor"]}).json()
    assert [task["id"] for task in first["items"] + second["items"]][:5] == made[::-1]


def test_a_task_is_erased_when_its_time_to_live_is_over(api):
    doomed, spared = (api.adapt(wave(0)[0], SINUSOID, ttl_seconds=600) for _ in range(2))
    assert doomed["expires_at"] > doomed["created_at"]
    assert (
        api.http.patch(f"/v1/tasks/{spared['id']}", json={"ttl_seconds": None}).json()["expires_at"]
        is None
    )
    api.http.patch(f"/v1/tasks/{doomed['id']}", json={"ttl_seconds": 0.2})
    eventually(lambda: api.http.get(f"/v1/tasks/{doomed['id']}").status_code == 404)
    assert api.settled(spared)["status"] == "ready"


def test_a_deleted_text_is_nowhere_in_the_data_folder(embedded):
    secret = f"my passport is {uuid.uuid4().hex}"
    task = embedded.adapt([*texts(), {"text": secret, "label": "login"}])

    def is_on_disk():
        return any(
            secret.encode() in path.read_bytes() for path in embedded.settings["data_dir"].iterdir()
        )

    assert is_on_disk()
    embedded.http.delete(f"/v1/tasks/{task['id']}")
    assert not is_on_disk()
    assert secret not in embedded.log.read_text()


def test_examples_are_added_listed_and_removed(api):
    task = api.adapt(texts())
    path, query = f"/v1/tasks/{task['id']}/examples", [{"text": "the app keeps crashing"}]
    body = {"support": [{"id": "new", "text": "the app crashes on start", "label": "bug"}]}
    key = {"Idempotency-Key": uuid.uuid4().hex}
    added = [api.http.post(f"{path}?wait=60", json=body, headers=key).json() for _ in range(2)]
    assert [reply["ready_version"] for reply in added] == [2, 2]
    assert api.predict(task, query)[0]["label"] == "bug"
    assert api.http.get(path).json()["items"][-1] == body["support"][0]
    assert api.http.post(path, json=body).status_code == 409
    assert api.http.delete(f"{path}/new?wait=60").json()["labels"] == task["labels"]
    assert api.predict(task, query) == api.predict(task, query, version=1)


def test_an_edit_that_leaves_one_label_changes_nothing(api):
    task = api.adapt([{"id": "a", "text": "yes", "label": 1}, {"text": "no", "label": 0}])
    path = f"/v1/tasks/{task['id']}"
    replies = [
        api.http.delete(f"{path}/examples/a"),
        api.http.patch(path, json={"labels": {"1": 0}}),
    ]
    assert [reply.status_code for reply in replies] == [422, 422]
    assert api.settled(task) == task


def test_patch_renames_labels_and_moves_to_another_initialization(api):
    task = api.adapt(characters([1, 1, 1]), "omniglot-maml")
    body = {"labels": {"c0": "first"}, "initialization": "omniglot"}
    patched = api.http.patch(f"/v1/tasks/{task['id']}?wait=60", json=body).json()
    assert patched["initialization"].startswith("omniglot@")
    assert api.predict(task, inputs_of(characters([1], hand=9)))[0]["label"] == "first"


def test_initializations_are_listed_with_their_cards(api):
    cards = {card["name"]: card for card in api.http.get("/v1/initializations").json()["items"]}
    assert {"text", "image", "tabular", "text-multilingual", "omniglot", SINUSOID} <= cards.keys()
    assert all(card["training"]["command"].startswith("kshot train") for card in cards.values())
    assert (
        api.http.get(f"/v1/initializations/text@{cards['text']['version']}").json() == cards["text"]
    )
    assert api.http.delete("/v1/initializations/text").status_code == 409
