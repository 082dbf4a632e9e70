"""Atomic edits of examples, corrections, filters, and edits that depend on an `ETag`."""

import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.samples import texts, wave

SUPPORT = [example | {"id": f"e{n}"} for n, example in enumerate(texts())]
POOL = [{"id": "u0", "text": "my invoice is wrong"}, {"id": "u1", "text": "the box was empty"}]


class Remote:
    """A task on a service."""

    def __init__(self, api, support=SUPPORT, **options):
        self.http, self.path = api.http, f"/v1/tasks/{api.adapt(support, **options)['id']}"

    def send(self, method, suffix="/examples", headers=None, **body):
        url = f"{self.path}{suffix}?wait=60"
        return self.http.request(method, url, json=body or None, headers=headers)

    def labels(self, **filters):
        items = self.http.get(f"{self.path}/examples", params=filters).json()["items"]
        return {item["id"]: item.get("label") for item in items}


def ids_of(label):
    return [example["id"] for example in SUPPORT if example["label"] == label]


def test_many_changes_make_one_version(api):
    task, (moved, *_), (dropped, replaced, kept) = (
        Remote(api, unlabeled=POOL),
        ids_of("login"),
        ids_of("billing"),
    )
    upsert = [
        {"id": moved, "label": "delivery"},
        {"id": replaced, "text": "refund me", "label": "billing"},
        {"id": "u0", "label": "billing"},
        {"id": "u2", "text": "hello"},
    ]
    reply = task.send("PATCH", upsert=upsert, remove=[dropped], remove_labels=["login"]).json()
    assert (reply["ready_version"], reply["labels"]) == (2, ["billing", "delivery"])
    assert (reply["example_count"], reply["unlabeled_count"]) == (7, 2)
    assert task.labels(label="billing").keys() == {kept, replaced, "u0"}
    assert task.labels(unlabeled=True) == {"u1": None, "u2": None}
    assert moved in task.labels(label="delivery", unlabeled=False)
    assert task.http.get(f"{task.path}/examples/{replaced}").json() == upsert[1]
    assert task.http.get(f"{task.path}/examples/{dropped}").status_code == 404
    assert task.send("PATCH", upsert=[upsert[1], *POOL]).json()["version"] == 2


@pytest.mark.parametrize(
    ("edit", "place"),
    [
        ({"remove": ["e1", "nothing"]}, "remove[1]"),
        ({"remove": ["e0"]}, "remove[0]"),
        ({"remove_labels": ["nothing"]}, "remove_labels[0]"),
        ({"upsert": [{"id": "nothing", "label": "login"}]}, "upsert[0].id"),
        ({"upsert": [{"id": "e1"}]}, "upsert[0]"),
        ({"upsert": [{"id": "e1", "target": 1}]}, "upsert[0]"),
        ({"upsert": [{"features": [1], "label": "login"}]}, "upsert[0]"),
        ({"upsert": [{"id": "e1", "label": 1}, {"id": "e2", "label": "1"}]}, "upsert[0].label"),
        ({"upsert": [], "remove_labels": ["login", "billing"]}, "support"),
    ],
)
def test_an_edit_with_one_bad_part_changes_nothing(embedded, edit, place):
    task = Remote(embedded)
    before = task.labels()
    reply = task.send("PATCH", **{"upsert": [{"id": "e0", "label": "other"}]} | edit)
    assert (reply.status_code, reply.json()["detail"].split(": ")[0]) == (422, place)
    assert (task.labels(), task.send("GET", "").json()["version"]) == (before, 1)


@pytest.mark.parametrize("id", [None, "e0", "new"])
def test_a_known_text_with_a_new_label_is_a_correction(embedded, id):
    task, text = Remote(embedded), SUPPORT[0]["text"]
    reply = task.send("POST", support=[{"id": id, "text": text, "label": "other"}]).json()
    assert task.labels(label="other").keys() == {"e0", id or "e0"}
    assert ["corrected" in warning for warning in reply["warnings"]] == [True] * (id != "e0")
    assert embedded.predict(reply, [{"text": text}])[0]["label"] == "other"


def test_posting_an_unlabelled_text_with_a_label_labels_it(embedded):
    task = Remote(embedded)
    assert task.send("POST", unlabeled=POOL).json()["unlabeled_count"] == 2
    reply = task.send("POST", support=[{"text": POOL[0]["text"], "label": "billing"}]).json()
    assert (reply["unlabeled_count"], reply["warnings"], task.labels()["u0"]) == (1, [], "billing")


def test_a_row_that_repeats_with_another_label_is_one_more_observation(embedded):
    rows = [{"features": [n % 2], "label": n % 2} for n in range(4)]
    task = Remote(embedded, rows)
    reply = task.send("POST", support=[rows[0] | {"label": 1}]).json()
    assert (reply["warnings"], list(task.labels().values())) == ([], [0, 1, 0, 1, 1])
    assert len(task.labels(label="1")) == 3


def test_patching_unlabeled_replaces_only_the_unlabelled_examples(embedded):
    task = Remote(embedded, unlabeled=POOL)
    assert (
        task.send("PATCH", "", unlabeled=[{"text": POOL[1]["text"]}, POOL[0]]).json()["version"]
        == 1
    )
    assert task.send("PATCH", "", unlabeled=[POOL[0] | {"id": "e0"}]).status_code == 409
    assert task.send("PATCH", "", unlabeled=[]).json()["unlabeled_count"] == 0
    assert len(task.labels()) == len(SUPPORT)


def test_every_edit_changes_the_etag_and_honours_if_match(api):
    task, new = Remote(api), [{"text": "hello", "label": "login"}]
    tags = [task.send("GET", "").headers["ETag"]]
    for method, suffix, body in [
        ("PATCH", "", {"metadata": 1}),
        ("PATCH", "", {"live_version": 1}),
        ("POST", "/examples", {"support": new}),
        ("PATCH", "/examples", {"remove": ["e0"]}),
        ("DELETE", "/examples/e1", {}),
        ("PUT", "", {"support": SUPPORT}),
    ]:
        assert task.send(method, suffix, {"If-Match": '"0-0"'}, **body).status_code == 412
        reply = task.send(method, suffix, {"If-Match": f'"0-0", {tags[-1]}'}, **body)
        assert reply.is_success
        assert reply.headers["ETag"] not in tags
        tags.append(reply.headers["ETag"])
    assert task.send("PUT", "", {"If-Match": "*"}, support=SUPPORT).headers["ETag"] == tags[-1]
    assert task.http.delete(task.path, headers={"If-Match": tags[0]}).status_code == 412
    assert task.http.delete(task.path, headers={"If-Match": f"W/{tags[-1]}"}).status_code == 204
    assert task.send("PUT", "", {"If-Match": "*"}, support=SUPPORT).status_code == 412
    assert task.send("PUT", "", support=SUPPORT).headers["ETag"] not in tags


def test_of_racing_edits_with_one_etag_exactly_one_wins(api):
    task = Remote(api, wave(0)[0], initialization="sinusoid-maml")
    headers = {"If-Match": task.send("GET", "").headers["ETag"]}

    def add(example):
        return task.send("PATCH", headers=headers, upsert=[example]).status_code

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(add, wave(1)[0][:4])) == [200, 412, 412, 412]


def test_tasks_are_listed_by_the_exact_prefix_of_their_id(api):
    start, body = uuid.uuid4().hex, {"support": wave(0)[0], "initialization": "sinusoid-maml"}
    for end in ("a_1", "a_2", "A_3", "ab"):
        api.http.put(f"/v1/tasks/{start}{end}", json=body)
    items = api.http.get("/v1/tasks", params={"prefix": f"{start}a_"}).json()["items"]
    assert [task["id"] for task in items] == [f"{start}a_2", f"{start}a_1"]
