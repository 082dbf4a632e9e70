"""Clients that ask for too much, leave or stall, against a service with small limits."""

import json
import socket
from contextlib import ExitStack, suppress

import httpx
import pytest
from PIL import Image

from harness.samples import as_input, saved, wave
from harness.servers import Api, eventually
from kshot.store import keys
from kshot.store.database import Database

OPEN_REQUESTS = 4
STALL_SECONDS = 3
QUERY = {"inputs": [{"features": [1]}]}
SINUSOID = {"initialization": "sinusoid-maml", "support": wave(0)[0]}


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    limits = {"max_open_requests": OPEN_REQUESTS, "stall_seconds": STALL_SECONDS, "max_cells": 100}
    sizes = {"max_open_bytes": 25_000_000, "max_reply_bytes": 2**20, "max_task_bytes": 2**18}
    with Api(tmp_path_factory.mktemp("limits"), threads=1, **limits, **sizes) as api:
        yield api


class Tenant:
    """A new tenant with a ready task `wave`, and raw connections that close after the test."""

    def __init__(self, service, name, stack):
        self.service, self.stack = service, stack
        with Database(service.settings["data_dir"]).write() as connection:
            self.key, self.predict_key = (keys.create(connection, name, p) for p in (False, True))
        self.http, self.predictor = (
            httpx.Client(base_url=f"{service.url}/v1", headers=self.bearer(key), timeout=60)
            for key in (self.key, self.predict_key)
        )
        assert self.http.put("/tasks/wave?wait=60", json=SINUSOID).status_code == 201

    @staticmethod
    def bearer(key):
        return {"Authorization": f"Bearer {key}"}

    def connect(self):
        client = self.stack.enter_context(socket.socket())
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        client.settimeout(60)
        client.connect(("127.0.0.1", self.service.port))
        return client

    def start(self, method, path, content=b"", length=None, key=None):
        """Send a request, or only its beginning if `length` is larger, and read nothing."""
        client = self.connect()
        head = (
            f"{method} /v1{path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
            f"Authorization: Bearer {key or self.key}\r\nContent-Length: {length or len(content)}"
        )
        client.sendall(head.encode() + b"\r\nExpect: 100-continue\r\n\r\n")
        if content or length:  # The service asks for the body once it has admitted the request.
            assert client.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
            client.sendall(content)
        return client

    def status(self):
        return self.http.get("/tasks/wave").status_code

    def fill(self, *request, **options):
        """Take all of a quota with requests that stay open."""
        return [self.start(*request, **options) for _ in range(OPEN_REQUESTS)]


@pytest.fixture
def tenant(service, request):
    with ExitStack() as stack:
        yield Tenant(service, f"t{abs(hash(request.node.name))}", stack)


def huge_images(count):
    """These tiny files take minutes to decode."""
    image = as_input(saved(Image.new("1", (6000, 6000))))
    return [image | {"label": index % 2} for index in range(count)]


def test_stalled_uploads_from_a_predict_only_key_lock_nobody_else_out_and_get_408(tenant):
    path = "/tasks/wave/predictions"
    clients = tenant.fill("POST", path, b"{", length=1000, key=tenant.predict_key)
    assert tenant.predictor.post(path, json=QUERY).status_code == 429
    assert tenant.http.post(path, json=QUERY).status_code == 200
    assert {client.recv(12) for client in clients} == {b"HTTP/1.1 408"}
    assert tenant.predictor.post(path, json=QUERY).status_code == 200


def test_delete_is_served_while_the_tenant_is_at_its_limit(tenant):
    tenant.fill("POST", "/tasks", b"{", length=1000)
    assert tenant.status() == 429
    assert tenant.http.delete("/tasks/wave").status_code == 204


def test_memory_is_counted_when_a_body_arrives_and_not_when_it_is_declared(tenant):
    def status():
        content = json.dumps(QUERY).encode() + b" " * 2**20
        headers = {"Content-Type": "application/json"}
        return tenant.http.post("/tasks/wave/predictions", content=content, headers=headers)

    clients = [tenant.start("POST", "/tasks", length=2**27) for _ in range(2)]
    assert status().status_code == 200
    clients[0].sendall(b" " * 2**24)
    eventually(lambda: "bytes of memory" in status().text)
    assert tenant.http.post("/tasks/wave/predictions", json=QUERY).status_code == 200
    clients[0].close()
    eventually(lambda: status().status_code == 200)


def test_work_stops_when_its_client_leaves_and_nothing_is_stored(tenant):
    content = json.dumps({"support": huge_images(150) * 2, "initialization": "image"}).encode()
    clients = tenant.fill("PUT", "/tasks/left", content)
    assert tenant.status() == 429
    for client in clients:
        client.close()
    eventually(lambda: tenant.service.log.read_text().count('"task_id": "left"') == len(clients))
    assert tenant.http.get("/tasks/left").status_code == 404


def test_an_unread_reply_counts_as_memory_until_its_client_is_dropped(tenant):
    row = {f"{n:0>9000}": 1 for n in range(25)}
    for _ in range(80):
        body = {"support": [{"features": row, "target": 1}]}
        assert tenant.http.post("/tasks", json=body).status_code == 202
    pages = [tenant.http.get("/tasks?limit=100").json()]
    while cursor := pages[-1]["next_cursor"]:
        pages.append(tenant.http.get("/tasks", params={"cursor": cursor}).json())
    assert len(pages[0]["items"]) < 80
    assert sum(len(page["items"]) for page in pages) == 81
    client = tenant.start("GET", "/tasks?limit=100")
    assert client.recv(12) == b"HTTP/1.1 200"
    assert tenant.http.get("/tasks?limit=100").status_code == 429
    eventually(lambda: tenant.http.get("/tasks?limit=100").status_code == 200)


def test_headers_that_never_end_close_the_connection(tenant):
    silent, endless = tenant.connect(), tenant.connect()
    with pytest.raises(ConnectionError):
        endless.sendall(b"GET / HTTP/1.1\r\nA: " + b"a" * 2**26)
    with suppress(ConnectionResetError):
        assert silent.recv(1) == b""


def test_a_table_cannot_grow_past_the_limit_on_cells(tenant):
    def rows(count):
        return {"support": [{"features": [n] * 10, "target": n} for n in range(count)]}

    assert "110 cells" in tenant.http.put("/tasks/table", json=rows(11)).json()["detail"]
    assert tenant.http.put("/tasks/table", json=rows(10)).status_code == 202
    assert "110 cells" in tenant.http.post("/tasks/table/examples", json=rows(1)).json()["detail"]
    assert tenant.http.get("/tasks/table").json()["example_count"] == 10


def test_only_a_task_that_is_read_whole_has_a_limit_on_its_bytes(tenant):
    support = [as_input(saved(Image.new("L", (400, 400)), "BMP")) | {"label": n} for n in (0, 1)]
    reply = tenant.http.post("/tasks", json={"support": support, "initialization": "omniglot"})
    assert (reply.status_code, "262,144" in reply.json()["detail"]) == (422, True)


def test_a_reply_past_the_limit_is_refused_and_top_k_is_the_way_out(tenant):
    support = [{"features": [n], "label": f"{n:0>500}"} for n in range(20)]
    assert tenant.http.put("/tasks/long?wait=60", json={"support": support}).status_code == 201
    body = {"inputs": [{"features": [n]} for n in range(100)]}
    reply = tenant.http.post("/tasks/long/predictions", json=body)
    assert (reply.status_code, reply.json()["detail"][:6]) == (422, "top_k:")
    reply = tenant.http.post("/tasks/long/predictions", json=body | {"top_k": 10})
    assert [len(each["scores"]) for each in reply.json()["predictions"]] == [10] * 100
