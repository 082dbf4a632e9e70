import json
import struct
import zlib

import pytest
from PIL import Image

from harness.samples import as_input, saved, shape, texts, wave

GOOD = as_input(saved(shape("disc", 0))) | {"label": "a"}


def claiming_to_be_huge():
    content = saved(Image.new("1", (8, 8)))
    header = b"IHDR" + struct.pack(">II", 50_000, 50_000) + content[24:29]
    return content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]


def with_text(**fields):
    return [{"text": "one", "label": "1"}, {"text": "two", "label": "b"} | fields]


def with_row(**fields):
    return [{"features": {"age": 1}, "target": 1}, {"features": {"age": 2}, "target": 2} | fields]


def with_image(content):
    return [
        GOOD,
        (as_input(content) if isinstance(content, bytes) else {"image": content}) | {"label": "b"},
    ]


REFUSED = {
    "no examples": ([], "two labels"),
    "one label": (with_text(label="1"), "two labels"),
    "1 beside '1'": (with_text(label=1), "support[1].label"),
    "true as a label": (with_text(label=True), "support[1].label"),
    "1.5 as a label": (with_text(label=1.5), "support[1].label"),
    "no answer": (with_text(label=None), "support[1]"),
    "no answer field": ([*with_text(), {"text": "three"}], "support[2]: needs a label"),
    "a target among labels": (with_text(label=None, target=1), "support[1]"),
    "an unknown field": (with_text(lable="x"), "support[1].lable"),
    "an empty text": (with_text(text=""), "support[1].text"),
    "a blank text": (with_text(text=" \n"), "support[1].text"),
    "a lone surrogate": (with_text(text="\ud83d"), "support[1].text"),
    "a text past the limit": (with_text(text="x" * 100_001), "support[1].text"),
    "a row among texts": (with_text(text=None, features=[1]), "support[1]"),
    "NaN in a row": (with_row(features={"age": float("nan")}), "support[1].features.age"),
    "an infinite target": (with_row(target=float("inf")), "support[1].target"),
    "other keys": (with_row(features={"height": 2}), "support[1].features"),
    "a nested row": (with_row(features={"age": [2]}), "support[1].features.age"),
    "too many values": (with_row(features=[0] * 4097), "support[1].features"),
    "not base64": (with_image("what?!"), "support[1].image"),
    "a URL": (with_image("http://localhost/cat.png"), "URLs are not fetched"),
    "not an image": (with_image(b"plain words"), "support[1].image"),
    "a PNG cut short": (with_image(saved(shape("box", 0))[:-60]), "support[1].image"),
    "a JPEG cut short": (with_image(saved(shape("box", 0), "JPEG")[:-300]), "support[1].image"),
    "50,000 pixels a side": (with_image(claiming_to_be_huge()), "pixels"),
    "too many examples": ([{}] * 10_001, "limit of 10,000"),
    "too many classes": ([{"text": "x", "label": n} for n in range(1001)], "limit of 1,000"),
}


def post(api, path, content, media_type="application/json"):
    reply = api.http.post(path, content=content, headers={"Content-Type": media_type})
    assert reply.headers["Content-Type"] == "application/problem+json"
    assert reply.json()["status"] == reply.status_code
    return reply.status_code, reply.json()["detail"]


@pytest.mark.parametrize("case", REFUSED)
def test_a_bad_support_set_is_refused_by_its_place_and_nothing_is_queued(api, case):
    support, words = REFUSED[case]
    before = [task["id"] for task in api.http.get("/v1/tasks?limit=1").json()["items"]]
    status, detail = post(api, "/v1/tasks", json.dumps({"support": support}))
    assert status == 422
    assert words in detail
    assert [task["id"] for task in api.http.get("/v1/tasks?limit=1").json()["items"]] == before


@pytest.mark.parametrize(
    "content", [b"", b"{", b"[]", b"null", b"\xff\xfe\xfd", b"[" * 100_000, b"1" * 9000]
)
def test_a_body_that_is_no_json_object_is_refused(embedded, content):
    status, detail = post(embedded, "/v1/tasks", content)
    assert status == 422
    assert "body" in detail


def test_json_sent_as_curl_does_by_default_names_the_header(embedded):
    body = json.dumps({"support": texts()})
    status, detail = post(embedded, "/v1/tasks", body, "application/x-www-form-urlencoded")
    assert status == 415
    assert "Content-Type: application/json" in detail


def test_an_error_never_quotes_the_payload(embedded):
    body = json.dumps({"support": [{"text": ["my secret"], "label": "a"}]})
    assert "secret" not in post(embedded, "/v1/tasks", body)[1]


@pytest.mark.parametrize(
    ("query", "words"),
    [({"text": "hello"}, "takes features"), ({"features": [1, 2]}, "list of 1 value")],
)
def test_a_query_of_another_kind_or_width_is_told_what_the_task_takes(embedded, query, words):
    task = embedded.adapt(wave(0)[0], "sinusoid-maml")
    body = json.dumps({"inputs": [{"features": [1]}] * 700 + [query]})
    status, detail = post(embedded, f"/v1/tasks/{task['id']}/predictions", body)
    assert status == 422
    assert detail.startswith("inputs[700]")
    assert words in detail


def test_an_unknown_initialization_or_task_is_named_as_such(embedded):
    body = json.dumps({"support": texts(), "initialization": "nothing"})
    assert post(embedded, "/v1/tasks", body) == (
        422,
        "initialization: there is no such initialization",
    )
    assert post(embedded, "/v1/tasks/nothing/predictions", '{"inputs": [{"text": "a"}]}')[0] == 404


def test_a_nul_is_kept_alike_on_both_databases(api):
    support = [{"text": "left\0right", "label": "a\0"}, {"text": "something else", "label": "b"}]
    task = api.adapt(support, descriptions={"b": "x\0y"})
    assert api.predict(task, [{"text": "left\0right"}])[0]["label"] == "a\0"
    assert (
        api.http.get(f"/v1/tasks/{task['id']}/examples").json()["items"][0]["text"] == "left\0right"
    )
