"""Starting from names, labelling what is suggested, accepting answers and explaining them."""

from concurrent.futures import ThreadPoolExecutor

from harness.samples import inputs_of, texts, wave

CLASSES = ["billing", "delivery", "login"]
SUPPORT = [example | {"id": f"e{n}"} for n, example in enumerate(texts())]
POOL = [{"id": example["id"], "text": example["text"]} for example in SUPPORT]


def edit(api, task, suffix="", **body):
    return api.http.patch(f"/v1/tasks/{task['id']}{suffix}?wait=60", json=body)


def test_a_task_starts_from_names_and_its_classes_outlast_their_examples(api):
    task = api.adapt([], classes=CLASSES)
    assert (task["kind"], task["labels"], task["example_count"]) == ("text", CLASSES, 0)
    assert api.predict(task, [{"text": "my parcel is late"}])[0]["label"] == "delivery"
    assert edit(api, task, "/examples", upsert=SUPPORT[:1]).json()["ready_version"] == 2
    assert edit(api, task, "/examples", remove=["e0"]).json()["labels"] == CLASSES
    edit(api, task, labels={"login": "passwords"})
    task = edit(api, task, "/examples", remove_labels=["billing"]).json()
    assert (task["status"], task["classes"]) == ("ready", ["delivery", "passwords"])
    assert edit(api, task, labels={"passwords": 17}).status_code == 422


def test_the_refusal_of_one_label_names_the_ways_out(embedded):
    reply = embedded.http.post("/v1/tasks", json={"support": SUPPORT[:1]})
    assert "another label" in reply.json()["detail"]
    assert "`classes`" in reply.json()["detail"]
    assert embedded.adapt(SUPPORT[:1], classes=["weather"])["example_count"] == 1


def test_suggestions_are_the_unlabelled_examples_until_each_has_a_label(api):
    task = api.adapt([], classes=CLASSES, unlabeled=POOL, metadata=1)
    assert "suggestions" not in task
    path, seen = f"/v1/tasks/{task['id']}", []
    api.http.patch(path, json={"live_version": 1})
    labels = {example["id"]: example["label"] for example in SUPPORT}
    while items := api.http.get(f"{path}/suggestions?count=4").json()["items"]:
        assert len(items) == min(4, len(POOL) - len(seen))
        seen += items
        upsert = [{"id": item["id"], "label": labels[item["id"]]} for item in items]
        assert api.http.patch(f"{path}/examples", json={"upsert": upsert}).is_success
    assert sorted(seen, key=lambda item: item["id"]) == POOL


def test_a_task_with_too_little_evidence_accepts_nothing(embedded):
    task, queries = embedded.adapt(SUPPORT), inputs_of(texts())
    assert "accept" not in embedded.predict(task, queries)[0]
    quality = edit(embedded, task, target_precision=0.95).json()["quality"]
    assert (quality["threshold"], quality["coverage"]) == (None, 0)
    assert quality["labels_needed"] > 0
    assert {answer["accept"] for answer in embedded.predict(task, queries)} == {False}
    reply = embedded.http.post(f"/v1/tasks/{task['id']}/evaluations", json={"examples": SUPPORT})
    (scores,) = reply.json()["items"]
    assert (scores["coverage"], scores["precision"]) == (0, None)


def test_each_query_in_a_shared_batch_gets_its_own_neighbors(embedded):
    task = embedded.adapt(SUPPORT)

    def nearest(examples):
        answers = embedded.predict(task, [{"text": e["text"]} for e in examples], explain=2)
        assert {len(answer["neighbors"]) for answer in answers} == {2}
        return [(a["neighbors"][0]["example_id"], a["neighbors"][0]["label"]) for a in answers]

    parts = [SUPPORT[start : start + 2] for start in range(len(SUPPORT))]
    with ThreadPoolExecutor(len(parts)) as pool:
        assert list(pool.map(nearest, parts)) == [[(e["id"], e["label"]) for e in p] for p in parts]


def test_a_model_that_keeps_no_examples_refuses_to_explain(embedded):
    task = embedded.adapt(wave(0)[0], "sinusoid-maml")
    body = {"inputs": [{"features": [1]}], "explain": 1}
    reply = embedded.http.post(f"/v1/tasks/{task['id']}/predictions", json=body)
    assert (reply.status_code, reply.json()["detail"][:8]) == (422, "explain:")
