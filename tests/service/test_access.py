import json
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from harness.faults import body
from harness.samples import wave
from harness.servers import Api, eventually

PAGE = "https://app.example"
QUERY = {"inputs": wave(0)[1]}


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "elsewhere.example"}, 403),
        ({"Origin": PAGE}, 403),
        ({"Origin": "null"}, 403),
        ({"X-Forwarded-For": "203.0.113.9"}, 401),
        ({"X-Forwarded-For": "127.0.0.1"}, 401),
        ({"X-Forwarded-Proto": "https"}, 401),
        ({"Forwarded": "for=203.0.113.9"}, 401),
        ({"X-Real-IP": "203.0.113.9"}, 401),
        ({"Via": "1.1 proxy"}, 401),
        ({"Authorization": "Bearer wrong"}, 401),
        ({"Host": "localhost:1", "Origin": "http://localhost:1"}, 200),
        ({"Host": "[::1]:8000"}, 200),
    ],
)
def test_without_keys_only_this_machine_is_answered(embedded, headers, status):
    assert embedded.http.get("/v1/tasks", headers=headers).status_code == status


def test_without_keys_a_request_as_nginx_passes_it_on_by_default_is_refused(embedded):
    request = f"GET /v1/tasks HTTP/1.0\r\nHost: 127.0.0.1:{embedded.port}\r\nConnection: close"
    with socket.create_connection(("127.0.0.1", embedded.port)) as client:
        client.sendall(request.encode() + b"\r\n\r\n")
        assert client.recv(12) == b"HTTP/1.1 401"


def test_on_another_address_a_key_is_needed_even_before_one_exists(tmp_path):
    with Api(tmp_path, host="0.0.0.0") as api:
        reply = api.http.get("/v1/tasks")
        assert (reply.status_code, reply.headers["WWW-Authenticate"]) == (401, "Bearer")


@pytest.fixture(scope="module")
def keyed(stalled_settings, tmp_path_factory):
    """A service with a task from before its keys, and a client for each key."""
    limits = {"max_queued_tasks": 3, "max_open_requests": 4, "max_body_bytes": 50_000}
    with Api(
        tmp_path_factory.mktemp("keyed"), cors_origins=PAGE, **limits, **stalled_settings
    ) as api:
        assert (
            api.http.put("/v1/tasks/early", json=body(0), headers={"Origin": PAGE}).status_code
            == 202
        )

        def client(*arguments):
            key = api.run("keys", "create", *arguments).stdout.removesuffix("\n")
            return httpx.Client(
                base_url=api.url, headers={"Authorization": f"Bearer {key}"}, timeout=60
            )

        api.client = client
        api.default, api.acme, api.flood = map(client, ("default", "acme", "flood"))
        yield api


@pytest.fixture(scope="module")
def stalled_settings(postgresql):
    """Its Redis never answers, so tasks stay queued."""
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        yield {
            "database_url": postgresql.new_database(),
            "redis_url": f"redis://127.0.0.1:{deaf.getsockname()[1]}",
        }


def test_once_a_key_exists_every_route_needs_one(keyed):
    paths = keyed.http.get("/openapi.json").json()["paths"]
    routes = [(method, path) for path in paths for method in paths[path] if path.startswith("/v1")]
    assert {keyed.http.request(method, path).status_code for method, path in routes} == {401}
    assert keyed.default.get("/v1/tasks/early").status_code == 200


def test_another_tenants_task_is_invisible_and_its_id_is_free(keyed):
    bodies = {"/predictions": QUERY, "/examples": {"support": wave(0)[0]}}
    replies = [keyed.acme.get(f"/v1/tasks/early{end}") for end in ("", "/examples", "/export")]
    replies += [keyed.acme.post(f"/v1/tasks/early{end}", json=sent) for end, sent in bodies.items()]
    replies += [keyed.acme.patch("/v1/tasks/early", json={}), keyed.acme.delete("/v1/tasks/early")]
    assert {reply.status_code for reply in replies} == {404}
    assert keyed.acme.put("/v1/tasks/early", json=body(1)).json()["version"] == 1
    key = {"Idempotency-Key": "same"}
    ids = {
        client.post("/v1/tasks", json=body(2), headers=key).json()["id"]
        for client in (keyed.acme, keyed.default)
    }
    assert len(ids - {task["id"] for task in keyed.acme.get("/v1/tasks").json()["items"]}) == 1


def test_a_tenants_initialization_shadows_a_shared_one_for_it_alone(keyed, tmp_path):
    keyed.run("initializations", "export", "sinusoid-fomaml", tmp_path / "file")
    keyed.run("initializations", "import", tmp_path / "file", "--tenant", "acme")
    path = "/v1/initializations/sinusoid-fomaml"
    assert [client.get(path).json()["shared"] for client in (keyed.acme, keyed.default)] == [
        False,
        True,
    ]
    task = keyed.acme.post("/v1/tasks", json=body(0) | {"initialization": "sinusoid-fomaml"})
    assert keyed.acme.delete(path).status_code == 409
    keyed.acme.delete(task.headers["Location"])
    assert keyed.acme.delete(path).status_code == 204


def test_a_training_reaches_no_other_tenants_tasks_and_is_seen_by_none(keyed):
    keyed.default.put("/v1/tasks/private", json=body(0))
    wish = {"name": "mine", "base": "sinusoid-maml", "tasks": ["private"]}
    assert keyed.acme.post("/v1/initializations", json=wish).status_code == 422
    path = keyed.default.post("/v1/initializations", json=wish).headers["Location"]
    assert [keyed.acme.request(method, path).status_code for method in ("GET", "DELETE")] == [
        404,
        404,
    ]
    keyed.default.delete("/v1/tasks/private")


def test_a_predicting_key_does_nothing_else_and_stops_when_revoked(keyed):
    client = keyed.client("default", "--predict-only")
    key = client.headers["Authorization"].split()[1]
    assert client.post("/v1/tasks/early/predictions", json=QUERY).status_code == 409
    others = [
        client.get("/v1/tasks/early/examples"),
        client.delete("/v1/tasks/early"),
        client.get("/v1/tasks"),
    ]
    assert {reply.status_code for reply in others} == {403}
    listing = keyed.run("keys", "list").stdout
    assert key.split("_")[1] in listing
    assert key not in listing + keyed.log.read_text()
    keyed.run("keys", "revoke", key.split("_")[1])
    assert client.post("/v1/tasks/early/predictions", json=QUERY).status_code == 401


def test_only_listed_origins_pass_a_preflight(keyed):
    asked = {
        "Access-Control-Request-Method": "PUT",
        "Access-Control-Request-Headers": "authorization",
    }
    replies = [
        keyed.http.options("/v1/tasks/a", headers=asked | {"Origin": o})
        for o in (PAGE, "https://other.example")
    ]
    assert [reply.headers.get("Access-Control-Allow-Origin") for reply in replies] == [PAGE, None]


def test_a_tenant_past_its_limits_gets_429_and_the_others_do_not(keyed):
    replies = [keyed.flood.put(f"/v1/tasks/n{n}", json=body(n)) for n in range(4)]
    assert [reply.status_code for reply in replies] == [202, 202, 202, 429]
    assert replies[-1].headers["Retry-After"] == "1"
    assert keyed.flood.get("/v1/tasks/n3").status_code == 404
    with ThreadPoolExecutor(6) as pool:
        waits = [pool.submit(keyed.flood.get, "/v1/tasks/n0?wait=3") for _ in range(6)]
        eventually(lambda: any(wait.done() for wait in waits))
        assert keyed.default.put("/v1/tasks/calm", json=body(0)).status_code == 202
    assert sorted(wait.result().status_code for wait in waits) == [200] * 4 + [429] * 2


def test_waits_that_their_clients_abandon_free_the_tenants_quota(keyed):
    client = keyed.client("impatient")
    client.put("/v1/tasks/never", json=body(0))
    for _ in range(6):  # The limit is 4, so the last ones would get 429 at once.
        with pytest.raises(httpx.ReadTimeout):
            client.get("/v1/tasks/never?wait=300", timeout=0.1)
    eventually(lambda: client.get("/v1/tasks/never").status_code == 200)


def test_a_predicting_key_reaches_exactly_the_routes_that_state_its_scope(keyed):
    client = keyed.client("scoped", "--predict-only")
    for path, operations in keyed.http.get("/openapi.json").json()["paths"].items():
        for method, operation in operations.items() if path.startswith("/v1") else ():
            allowed = {"key": ["predict"]} in operation["security"]
            assert allowed == path.endswith("/predictions")
            assert (client.request(method, path).status_code == 403) != allowed


def test_a_body_past_the_limit_is_refused_whether_or_not_it_says_its_length(keyed):
    headers = {"Content-Type": "application/json"}
    for content in (b" " * 50_001, iter([b" " * 30_000] * 2)):
        reply = keyed.acme.post("/v1/tasks", content=content, headers=headers)
        assert (reply.status_code, "50,000 bytes" in reply.json()["detail"]) == (413, True)


def test_logs_are_json_with_ids_and_metrics_count_the_work(distributed):
    reply = distributed.http.post(
        "/v1/tasks?wait=60", json=body(0), headers={"X-Request-ID": "trace-1"}
    )
    distributed.predict(reply.json(), QUERY["inputs"])

    def lines(process, **wanted):
        logged = [
            json.loads(line)
            for line in process.log.read_text().splitlines()
            if line.startswith("{")
        ]
        return [line for line in logged if wanted.items() <= line.items()]

    assert reply.headers["X-Request-ID"] == "trace-1"
    assert eventually(lambda: lines(distributed, request_id="trace-1", task_id=reply.json()["id"]))
    assert eventually(lambda: lines(distributed.worker, task_id=reply.json()["id"], status="ready"))
    served = distributed.http.get("/metrics").text
    assert 'kshot_request_seconds_count{route="predict",status="200"}' in served
    assert 'kshot_queue_depth{status="queued"}' in served
    assert 'kshot_adaptations_total{status="ready"}' in distributed.worker.metrics()
