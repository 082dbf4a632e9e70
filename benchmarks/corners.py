"""The corners of the limits, for `benchmarks.limits`.

A corner is a generator. It builds its bodies, yields once, and then yields what happened.
"""

import json
import socket
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache

import httpx
import numpy as np
from PIL import Image

from harness.samples import TICKETS, as_input, saved, shapes, texts
from harness.servers import eventually
from kshot.store import keys
from kshot.store.database import Database

FULL_BODY = 255 * 2**20
JSON = "application/json"
FORM = "multipart/form-data; boundary=cut"
BOUNDED_SECONDS = 8
"""Work that would take minutes is measured for this long, and then cancelled."""
WORDS = " ".join(text for group in TICKETS.values() for text in group).split()
CORNERS = {}


class Tenant:
    def __init__(self, api, name):
        self.port, self.sockets = api.port, []
        with Database(api.settings["data_dir"]).write() as connection:
            self.key = keys.create(connection, name)
        headers = {"Authorization": f"Bearer {self.key}", "Content-Type": JSON}
        self.http = httpx.Client(
            base_url=f"{api.url}/v1", headers=headers, timeout=400, trust_env=False
        )

    def start(self, method, path, content=b"", media_type=JSON, length=None):
        """Send a request, or only its beginning if `length` is larger, and read nothing."""
        client = socket.create_connection(("127.0.0.1", self.port))
        self.sockets.append(client)
        head = (
            f"{method} /v1{path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: {media_type}\r\n"
            f"Authorization: Bearer {self.key}\r\nContent-Length: {length or len(content)}\r\n\r\n"
        )
        client.sendall(head.encode())
        client.sendall(content)
        return client

    def send(self, method, path, content, media_type=JSON):
        """Return the status, and how long after the body's last byte it came."""
        client = self.start(method, path, content, media_type)
        started = time.perf_counter()
        if not (line := client.recv(12)):
            raise ConnectionResetError
        client.close()
        return f"{int(line[9:])} in {time.perf_counter() - started:.2f} s"

    def adapt(self, id, body):
        content = body if isinstance(body, bytes) else encode(body)
        started = time.perf_counter()
        reply = self.http.put(f"/tasks/{id}?wait=300", content=content).json()
        cause = reply.get("error") or reply.get("detail")
        return f"{reply['status']} in {time.perf_counter() - started:.1f} s" + (
            f" ({cause})" if cause else ""
        )

    def together(self, count, method, path, content=b""):
        def call(_):
            with self.http.stream(method, path, content=content) as reply:
                for _ in reply.iter_raw():
                    pass
            return reply.status_code

        started = time.perf_counter()
        with ThreadPoolExecutor(count) as pool:
            statuses = Counter(pool.map(call, range(count)))
        counts = " and ".join(f"{n} of {status}" for status, n in sorted(statuses.items()))
        return f"{counts} in {time.perf_counter() - started:.1f} s"

    def is_refused(self, size=0):
        """Return whether a request with a body of this size gets 429 now."""
        content = b'{"inputs": [{"text": "a"}]}' + b" " * size
        return self.http.post("/tasks/none/predictions", content=content).status_code == 429

    def recovery(self, size=0):
        started = time.perf_counter()
        while self.is_refused(size) and time.perf_counter() - started < 120:
            time.sleep(0.2)
        return f"capacity back in {time.perf_counter() - started:.1f} s"

    def leave(self):
        while self.sockets:
            self.sockets.pop().close()

    def close(self):
        self.leave()
        while tasks := self.http.get("/tasks").json()["items"]:
            for task in tasks:
                self.http.delete(f"/tasks/{task['id']}")


def corner(function):
    CORNERS[function.__name__.replace("_", "-")] = function
    return function


def encode(body):
    return json.dumps(body, separators=(",", ":"), ensure_ascii=False).encode()


def sentence(seed, words):
    return " ".join(np.random.default_rng(seed).choice(WORDS, words))


def long_texts(count):
    """One emoji makes Python use four bytes for each character of a text."""
    text = sentence(0, 25_000)[:99_990]
    return [{"text": f"{index} 😀 {text}"} for index in range(count)]


def labelled(inputs):
    return {"support": [each | {"label": index % 2} for index, each in enumerate(inputs)]}


def numeric_table(rows, columns, named=False):
    x = np.random.default_rng(0).normal(size=(rows, columns)).round(4)
    names = [f"column_{index}" for index in range(columns)]
    cells = [dict(zip(names, row, strict=True)) if named else row for row in x.tolist()]
    targets = x[:, :3].sum(1).tolist()
    return {"support": [{"features": f, "target": t} for f, t in zip(cells, targets, strict=True)]}


def form(files):
    head = '--cut\r\nContent-Disposition: form-data; name="{}"; filename="f"\r\n\r\n'
    parts = [head.format(n % 2).encode() + file + b"\r\n" for n, file in enumerate(files)]
    return b"".join([*parts, b"--cut--\r\n"])


@cache
def huge_image(shade=0):
    return as_input(saved(Image.new("RGBA", (8900, 8900), (shade, 0, 0, 128)), compress_level=3))


@corner
def idle(tenant):
    yield
    time.sleep(3)
    yield "nothing else is sent"


@corner
def oversized_bodies(tenant):
    row = b'{"features":[' + b"0," * 4095 + b'0],"target":1}'
    part = form([b""]).removesuffix(b"--cut--\r\n")
    bodies = {
        "255 MiB of `{}`": (b'{"support":[' + b"{}," * (FULL_BODY // 3) + b"{}]}", JSON),
        "one string": (b'{"support":[{"text":"' + b"a" * FULL_BODY + b'"}]}', JSON),
        "10,000 x 4,096 cells": (b'{"support":[' + b",".join([row] * 10_000) + b"]}", JSON),
        "empty files": (part * (FULL_BODY // len(part)), FORM),
        "one file": (form([bytes(FULL_BODY)]), FORM),
    }
    yield
    for name, (content, media_type) in bodies.items():
        yield f"{name}: {tenant.send('POST', '/tasks', content, media_type)}"


@corner
def string_columns(tenant):
    rows = [{"features": [f"{row}-{column}" for column in range(800)]} for row in range(50)]
    yield
    yield f"50 x 800 strings: {tenant.adapt('table', labelled(rows))}"


@corner
def long_table(tenant):
    content = encode(numeric_table(10_000, 500))
    yield
    yield f"10,000 x 500: {tenant.adapt('table', content)}"


@corner
def wide_table(tenant):
    body = numeric_table(1220, 4096, named=True)
    queries = encode({"inputs": [{"features": e["features"]} for e in body["support"][:1000]]})
    content = encode(body)
    del body
    yield
    yield f"1,220 x 4,096 named: {tenant.adapt('table', content)}"
    yield f"1,000 queries: {tenant.send('POST', '/tasks/table/predictions', queries)}"


@corner
def many_classes(tenant):
    support = [{"text": sentence(n, 4), "label": f"{n % 1000:0>500}"} for n in range(10_000)]
    queries = [{"text": sentence(n, 3)} for n in range(1000)]
    path, allowed = "/tasks/classes", encode({"inputs": queries[:480]})
    yield
    yield f"10,000 texts, 1,000 long labels: {tenant.adapt('classes', {'support': support})}"
    refused = tenant.send("POST", f"{path}/predictions", encode({"inputs": queries}))
    yield f"all scores of 1,000 queries: {refused}"
    yield f"of 480, four at once: {tenant.together(4, 'POST', f'{path}/predictions', allowed)}"
    yield f"exports: {tenant.together(16, 'GET', f'{path}/export')}"


@corner
def large_pages(tenant):
    descriptions = {str(label): "a" * 10_000 for label in range(400)}
    support = [{"text": "a", "label": label} for label in descriptions]
    for _ in range(8):
        tenant.http.post("/tasks", json={"support": support, "descriptions": descriptions})
    yield
    yield f"lists of tasks of 4 MB: {tenant.together(16, 'GET', '/tasks?limit=1000')}"


@corner
def huge_images(tenant):
    tenant.adapt("shapes", {"support": shapes(1)})
    query, support = encode({"inputs": [huge_image()]}), labelled([huge_image(), huge_image(99)])
    yield
    path = "/tasks/shapes/predictions"
    yield f"12 queries of 79 megapixels: {tenant.together(12, 'POST', path, query)}"
    yield f"a task of two: {tenant.adapt('huge', support)}"


@corner
def large_files(tenant):
    noise = np.random.default_rng(0).integers(0, 256, (4000, 3950, 3), np.uint8)
    files = [saved(Image.fromarray(noise + n), "BMP") for n in range(5)]
    as_form, as_json = form(files), encode(labelled(map(as_input, files[:4])))
    yield
    yield f"five of 47 MB in a form: {tenant.send('POST', '/tasks?wait=100', as_form, FORM)}"
    yield f"four in JSON: {tenant.adapt('files', as_json)}"


@corner
def long_queries(tenant):
    tenant.adapt("tickets", {"support": texts()})
    one, many = (encode({"inputs": long_texts(count)}) for count in (1, 1000))
    path = "/tasks/tickets/predictions"
    yield
    yield f"ten of 100,000 characters: {tenant.together(10, 'POST', path, one)}"
    for _ in range(3):
        tenant.start("POST", path, many)
    time.sleep(BOUNDED_SECONDS)
    assert tenant.is_refused(2**26)
    tenant.leave()
    yield f"three calls of 1,000, left after {BOUNDED_SECONDS} s: {tenant.recovery(2**26)}"


@corner
def long_examples(tenant):
    content = encode(labelled(long_texts(2670)))
    yield
    yield f"2,670 of 100,000 characters: {tenant.send('PUT', '/tasks/long', content)}"
    for _ in range(256):
        tenant.start("GET", "/tasks/long?wait=300")
    time.sleep(BOUNDED_SECONDS)
    assert tenant.is_refused()
    tenant.leave()
    yield f"encoded for {BOUNDED_SECONDS} s while 256 calls wait and leave: {tenant.recovery()}"
    yield f"DELETE: {tenant.send('DELETE', '/tasks/long', b'')}"


@corner
def deep_task(tenant):
    body = labelled({"text": sentence(n, 400)[:470]} for n in range(2000))
    content = encode(body | {"initialization": "text-deep"})
    yield
    yield f"2,000 texts of 470 characters: {tenant.send('PUT', '/tasks/deep', content)}"
    time.sleep(BOUNDED_SECONDS)
    yield f"DELETE after {BOUNDED_SECONDS} s: {tenant.send('DELETE', '/tasks/deep', b'')}"


@corner
def stalled_clients(tenant):
    tenant.adapt("files", labelled([{"features": ["a" * 9000] * 100}] * 20))
    yield
    for _ in range(2):
        tenant.start("POST", "/tasks", length=FULL_BODY)
    yield f"two bodies declared and not sent: {tenant.recovery(2**24)}"
    for _ in range(100):
        with suppress(ConnectionError):
            tenant.start("GET", "/tasks/files/examples")
    for _ in range(256):
        tenant.start("POST", "/tasks", b"{", length=1000)
    eventually(tenant.is_refused)
    started = time.perf_counter()
    time.sleep(BOUNDED_SECONDS)
    tenant.recovery(2**27)
    seconds = time.perf_counter() - started
    yield f"100 unread pages and 256 stalled uploads: capacity back in {seconds:.0f} s"
