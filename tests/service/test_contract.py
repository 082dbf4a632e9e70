"""Rules that hold for all routes, and the types of stored reports."""

import json

import pytest
from pydantic import TypeAdapter

from harness.samples import character, texts, wave
from kshot.service.http.guard import create_router
from kshot.service.schemas.initializations import InitializationReply, TrainingRecord
from kshot.service.schemas.reports import Quality, Scores, Timings

SINUSOID = {"initialization": "sinusoid-maml", "support": wave(0)[0]}


def test_a_route_that_states_no_scope_cannot_be_added():
    with pytest.raises(TypeError, match="must state its scope"):
        create_router("New").get("/new")(lambda: None)


def test_every_route_refuses_an_unknown_query_parameter(embedded):
    for path, operations in embedded.http.get("/openapi.json").json()["paths"].items():
        for method in operations if path.startswith("/v1") else ():
            reply = embedded.http.request(method, path, params={"wiat": 1})
            assert (reply.status_code, reply.json()["detail"][:5]) == (422, "wiat:")


def test_a_put_keeps_the_expiry_unless_it_names_one(embedded):
    def put(**fields):
        return embedded.http.put("/v1/tasks/expiring", json=SINUSOID | fields).json()["expires_at"]

    expiry = put(ttl_seconds=600)
    assert put() == put(support=wave(1)[0]) == expiry
    assert put(ttl_seconds=900) > expiry
    assert put(ttl_seconds=None) is None


def test_a_task_named_predictions_can_be_sent_as_a_form(embedded):
    files = [(label, ("1.png", character(n, 0))) for n, label in enumerate(["a", "é"])]
    reply = embedded.http.put(
        "/v1/tasks/predictions?wait=60", files=files, data={"initialization": "omniglot"}
    )
    assert (reply.status_code, reply.json()["labels"]) == (201, ["a", "é"])


def test_a_form_that_is_cut_short_is_refused(embedded):
    files = [(label, ("1.png", character(n, 0))) for n, label in enumerate("abc")]
    whole = embedded.http.build_request("POST", "/v1/tasks", files=files)
    headers = {"Content-Type": whole.headers["Content-Type"]}
    reply = embedded.http.post("/v1/tasks", content=whole.read()[:-100], headers=headers)
    assert (reply.status_code, "multipart" in reply.json()["detail"]) == (422, True)


def test_openapi_lists_the_forms(embedded):
    paths = embedded.http.get("/openapi.json").json()["paths"]
    content = paths["/v1/tasks/{task_id}/predictions"]["post"]["requestBody"]["content"]
    assert {"files", "top_k"} <= content["multipart/form-data"]["schema"]["properties"].keys()
    assert "multipart/form-data" in paths["/v1/tasks"]["post"]["requestBody"]["content"]


def test_reports_and_cards_match_their_documented_types(embedded):
    for support in (texts(), wave(0)[0]):
        task = embedded.adapt(support)
        TypeAdapter(Quality).validate_python(task["quality"])
        TypeAdapter(Timings).validate_python(task["timings"])
    for card in embedded.http.get("/v1/initializations").json()["items"]:
        TypeAdapter(Scores).validate_python(card["scores"])
        TypeAdapter(TrainingRecord).validate_python(card["training"])


@pytest.mark.parametrize(
    "scores", [{}, {"shots": 1, "other": [1]}, {"methods": "none", "ways": "5"}]
)
def test_a_stored_card_is_served_whole_whatever_it_holds(embedded, scores):
    card = embedded.http.get("/v1/initializations/sinusoid-maml").json() | {"scores": scores}
    assert json.loads(InitializationReply(**card).model_dump_json(warnings="error")) == card


def test_the_playgrounds_scripts_have_their_media_type(embedded):
    media_type = embedded.http.get("/playground/main.js").headers["Content-Type"]
    assert media_type.startswith("text/javascript")
